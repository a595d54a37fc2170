use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};

use super::description::RECORDS_SIZE_AT;
use super::{Batch, Description, Fields, RawRecord};
use crate::perf::abi::kind;

/// Even bytes that do not shrink must fit into one record.
const MAX_UNCOMPRESSED: usize = 60 << 10;

pub enum Sink {
    /// It must be empty.
    File(File),
    /// Or anything else that cannot seek.
    Pipe(Box<dyn Write>),
}

/// Writes a recording that is valid after every batch, whatever then happens to the recorder.
pub struct Writer {
    sink: Sink,
    description: Description,
    records_start: u64,
    /// Of the head and the whole records.
    len: u64,
    compressor: Option<zstd::Encoder<'static, Vec<u8>>>,
}

impl Writer {
    pub fn new(mut sink: Sink, description: Description) -> io::Result<Self> {
        let (out, head): (&mut dyn Write, _) = match &mut sink {
            Sink::File(file) => (file, description.file_head(0, &[])),
            Sink::Pipe(pipe) => (pipe, description.pipe_head()?),
        };
        out.write_all(&head)?;
        let compressor = description.compression_level.map(|it| zstd::Encoder::new(Vec::new(), it));
        let (len, compressor) = (head.len() as u64, compressor.transpose()?);
        let mut writer = Self { sink, description, records_start: len, len, compressor };
        writer.append(&writer.description.start())?;
        Ok(writer)
    }

    pub fn bytes_written(&self) -> u64 {
        self.len
    }

    /// After an error the whole records that were written can be read, and no more may be added.
    pub fn write(&mut self, batch: &Batch) -> io::Result<()> {
        self.append(&batch.extras)?;
        let Some(compressor) = &mut self.compressor else { return self.append(&batch.records) };
        let mut compressed = Vec::new();
        for piece in batch.records.chunks(MAX_UNCOMPRESSED) {
            compressor.write_all(piece)?;
            compressor.flush()?;
            let block = Fields(std::mem::take(compressor.get_mut()));
            block.into_record(kind::COMPRESSED, 0, &mut compressed);
        }
        self.append(&compressed)
    }

    fn append(&mut self, records: &[u8]) -> io::Result<()> {
        if records.is_empty() {
            return Ok(());
        }
        let file = match &mut self.sink {
            Sink::File(file) => file,
            Sink::Pipe(pipe) => {
                return pipe.write_all(records).inspect(|()| self.len += records.len() as u64);
            }
        };
        let outcome = file.write_all(records);
        self.len += match outcome {
            Ok(()) => records.len() as u64,
            Err(_) => {
                let written = &records[..(file.stream_position()? - self.len) as usize];
                RawRecord::split(written).map(|record| record.bytes.len() as u64).sum()
            }
        };
        file.seek(SeekFrom::Start(RECORDS_SIZE_AT))?;
        let sized = file.write_all(&(self.len - self.records_start).to_ne_bytes());
        file.seek(SeekFrom::Start(self.len))?;
        outcome.and(sized)
    }

    pub fn finish(&mut self) -> io::Result<()> {
        self.append(&self.description.end())?;
        let Sink::File(file) = &mut self.sink else { return Ok(()) };
        let features = self.description.features();
        let (mut table, mut sections) = (Fields::default(), Vec::<u8>::new());
        for (_, bytes) in &features {
            let offset = self.len + (16 * features.len() + sections.len()) as u64;
            table = table.u64(offset).u64(bytes.len() as u64);
            sections.extend(bytes);
        }
        file.write_all(&table.bytes(&sections).0)?;
        file.rewind()?;
        file.write_all(&self.description.file_head(self.len - self.records_start, &features))
    }
}
