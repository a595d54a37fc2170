//! The forms in which perf stores a recording.

use std::io::Write;

use super::{Bytes, FIRST_HYBRID, FIRST_TRACEPOINT, PERIOD, PerfData};

const MAGIC: u64 = u64::from_le_bytes(*b"PERFILE2");
const HEADER_SIZE: u64 = 104;
const ATTR: u32 = 64;
const BUILD_ID: u32 = 67;
const FEATURE: u32 = 80;
const COMPRESSED: u32 = 81;
const COMPRESSED2: u32 = 83;

impl PerfData {
    /// A header, the events' ids, their attributes, the records, and last the features.
    pub fn file(&self) -> Vec<u8> {
        let mut features = self.all_features();
        features.extend((!self.build_ids.is_empty()).then(|| (2, self.build_ids.concat())));
        features.sort();
        let numbers: Vec<u64> = features.iter().map(|&(number, _)| number).collect();
        let records = self.records.concat();
        let mut file = self.start_of_file(records.len() as u64, &numbers).raw(&records);
        let mut offset = file.len() + 16 * features.len() as u64;
        for (_, section) in &features {
            file = file.u64s(&[offset, section.len() as u64]);
            offset += section.len() as u64;
        }
        features.iter().fold(file, |file, (_, section)| file.raw(section)).data
    }

    /// What is left when the recorder is killed: no size in the header, and no features.
    pub fn killed_file(&self) -> Vec<u8> {
        self.start_of_file(0, &[2, 3, 4, 6]).raw(&self.records.concat()).data
    }

    /// Where a record starts in the file form.
    pub fn offset_of(&self, record: usize) -> usize {
        self.start_of_file(0, &[]).data.len() + self.records[..record].concat().len()
    }

    /// What `perf record -o -` writes: everything is a record.
    pub fn pipe(&self) -> Vec<u8> {
        let mut pipe = self.target.bytes().u64s(&[MAGIC, 16]);
        for (id, &event) in (1..).zip(&self.events) {
            pipe = pipe.raw(&self.record(ATTR, 0, self.attr(event).u64(id)));
        }
        for (number, section) in self.all_features() {
            let body = self.target.bytes().u64(number).raw(&section);
            pipe = pipe.raw(&self.record(FEATURE, 0, body));
        }
        for entry in &self.build_ids {
            pipe = pipe.u32(BUILD_ID).raw(&entry[4..]);
        }
        pipe.raw(&self.records.concat()).data
    }

    /// As `perf record -z`: one endless stream in many records. It is flushed after every `step`
    /// bytes of the original, and a record holds at most half as many of the stream.
    pub fn compressed(&self, kind: u32, step: usize) -> Self {
        let mut compressed = Self { records: Vec::new(), ..self.clone() };
        let mut stream = zstd::Encoder::new(Vec::new(), 1).unwrap();
        for original in self.records.concat().chunks(step) {
            stream.write_all(original).and_then(|()| stream.flush()).unwrap();
            for piece in std::mem::take(stream.get_mut()).chunks(step / 2) {
                let body = match kind {
                    COMPRESSED => self.target.bytes().raw(piece),
                    _ => self.target.bytes().u64(piece.len() as u64).raw(piece).align(8),
                };
                compressed.push(kind, 0, body);
            }
        }
        let (version, zstd, level, ratio, buffer) = (0, 1, 1, 2, 1 << 19);
        let section = self.target.bytes().u32(version).u32(zstd).u32(level).u32(ratio).u32(buffer);
        compressed.features.push((27, section.data));
        compressed
    }

    /// Both kinds of compressed record.
    pub const COMPRESSIONS: [u32; 2] = [COMPRESSED, COMPRESSED2];

    fn start_of_file(&self, records_size: u64, features: &[u64]) -> Bytes {
        let (count, entry_size) = (self.events.len() as u64, u64::from(self.attr_size) + 16);
        let (attrs, attrs_size) = (HEADER_SIZE + 8 * count, entry_size * count);
        let mut bitmap = [0; 4];
        for number in features {
            bitmap[(number / 64) as usize] |= 1 << (number % 64);
        }
        let sections = [attrs, attrs_size, attrs + attrs_size, records_size, 0, 0];
        let header = self.target.bytes().u64s(&[MAGIC, HEADER_SIZE, entry_size]).u64s(&sections);
        let mut file = (1..=count).fold(header.u64s(&bitmap), |file, id| file.u64(id));
        for (index, &event) in (0..).zip(&self.events) {
            file = file.raw(&self.attr(event).data).u64s(&[HEADER_SIZE + 8 * index, 8]);
        }
        file
    }

    fn attr(&self, event: u64) -> Bytes {
        const HARDWARE: u32 = 0;
        const SOFTWARE: u32 = 1;
        const TRACEPOINT: u32 = 2;
        const RAW: u64 = 1 << 10;
        const SAMPLE_ID_ALL: u64 = 1 << 18;
        let flags = self.flags | SAMPLE_ID_ALL;
        let flags = if self.target.is_big_endian { flags.reverse_bits() } else { flags };
        let (kind, period, fields) = match event {
            FIRST_HYBRID.. => (HARDWARE, PERIOD, self.fields),
            FIRST_TRACEPOINT.. => (TRACEPOINT, 1, self.fields | RAW),
            _ => (SOFTWARE, PERIOD, self.fields),
        };
        let attr = self.target.bytes().u32(kind).u32(self.attr_size);
        let attr = attr.u64s(&[event, period, fields, self.read_format, flags]);
        let attr = attr.pad_to(72).u64s(&[self.branch_format, self.user_registers]);
        let mut attr = attr.u32(self.user_stack_size);
        attr.data.resize(self.attr_size as usize, 0);
        attr
    }

    fn all_features(&self) -> Vec<(u64, Vec<u8>)> {
        let text = |text| self.target.bytes().u32(128).text(text, 128).data;
        let usual =
            [(3, text(&self.hostname)), (4, text(&self.release)), (6, text(self.target.uname))];
        [&usual[..], &self.features].concat()
    }
}
