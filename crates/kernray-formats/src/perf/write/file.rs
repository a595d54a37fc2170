use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};

use super::description::RECORDS_SIZE_AT;
use super::{Batch, Description, Fields, RawRecord};
use crate::perf::abi::kind;

/// Even bytes that do not shrink must fit into one record.
const MAX_UNCOMPRESSED: usize = 60 << 10;

/// Writes a recording that is sound after every batch, whatever then happens to the recorder.
pub struct Writer {
    file: File,
    description: Description,
    /// `None` for a pipe, or anything else that cannot be gone back in.
    records_start: Option<u64>,
    /// Of the head and the whole records.
    len: u64,
    compressor: Option<zstd::Encoder<'static, Vec<u8>>>,
}

impl Writer {
    /// `file` must be empty unless `is_pipe`.
    pub fn new(mut file: File, is_pipe: bool, description: Description) -> io::Result<Self> {
        let head = if is_pipe { description.pipe_head()? } else { description.file_head(0, &[]) };
        file.write_all(&head)?;
        let compressor = description.compression_level.map(|it| zstd::Encoder::new(Vec::new(), it));
        let (len, compressor) = (head.len() as u64, compressor.transpose()?);
        let records_start = (!is_pipe).then_some(len);
        let mut writer = Self { file, description, records_start, len, compressor };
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
        let outcome = self.file.write_all(records);
        let Some(start) = self.records_start else {
            self.len += records.len() as u64;
            return outcome;
        };
        self.len += match outcome {
            Ok(()) => records.len() as u64,
            Err(_) => {
                let written = &records[..(self.file.stream_position()? - self.len) as usize];
                RawRecord::split(written).map(|record| record.bytes.len() as u64).sum()
            }
        };
        outcome.and(self.write_at(RECORDS_SIZE_AT, &(self.len - start).to_ne_bytes()))
    }

    fn write_at(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.file.seek(SeekFrom::Start(offset))?;
        self.file.write_all(bytes)?;
        self.file.seek(SeekFrom::Start(self.len)).map(drop)
    }

    pub fn finish(&mut self) -> io::Result<()> {
        self.append(&self.description.end())?;
        let Some(start) = self.records_start else { return Ok(()) };
        let features = self.description.features();
        let (mut table, mut sections) = (Fields::default(), Vec::<u8>::new());
        for (_, bytes) in &features {
            let offset = self.len + (16 * features.len() + sections.len()) as u64;
            table = table.u64(offset).u64(bytes.len() as u64);
            sections.extend(bytes);
        }
        self.file.write_all(&table.bytes(&sections).0)?;
        self.write_at(0, &self.description.file_head(self.len - start, &features))
    }
}
