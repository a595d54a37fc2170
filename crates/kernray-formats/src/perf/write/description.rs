//! All of a perf.data but its records: the header, the events and the features.

use std::io;

use kernray_model::BuildId;

use super::{Batch, EventAttr, Fields};
use crate::perf::abi::{feature, kind, misc};
use crate::perf::extra::Item;

const MAGIC: u64 = u64::from_le_bytes(*b"PERFILE2");
const HEADER_SIZE: u64 = 104;
const ENTRY_SIZE: u64 = EventAttr::SIZE as u64 + 16;
/// Where the header says how long the records are.
pub(super) const RECORDS_SIZE_AT: u64 = 48;

#[derive(Clone, Default)]
pub struct Description {
    pub events: Vec<RecordedEvent>,
    pub host: Host,
    pub command: Vec<String>,
    /// The formats of the tracepoints, as perf lays them out. Empty if there is none.
    pub tracing_data: Vec<u8>,
    /// Of zstd, if the records are compressed.
    pub compression_level: Option<i32>,
}

#[derive(Clone)]
pub struct RecordedEvent {
    pub name: String,
    pub attr: EventAttr,
    /// The kernel's number for each time that it was opened.
    pub ids: Vec<u64>,
    /// It is in one group with the event before it.
    pub is_member: bool,
}

#[derive(Clone, Default)]
pub struct Host {
    pub name: String,
    pub release: String,
    /// As `uname -m` prints it.
    pub arch: String,
    pub cpus_available: u32,
    pub cpus_online: u32,
    pub kernel_id: Option<BuildId>,
    pub vdso_id: Option<BuildId>,
}

impl Description {
    pub fn batch(&self) -> Batch {
        Batch::new(self.events.len() > 1)
    }

    /// A whole recording in memory, with no features. The records must not be compressed.
    pub fn file(&self, records: &[&[u8]]) -> Vec<u8> {
        let (start, end) = (self.start(), self.end());
        let records = [&[&start[..]], records, &[&end[..]]].concat();
        let head = self.file_head(records.iter().map(|part| part.len() as u64).sum(), &[]);
        [&[&head[..]], &records[..]].concat().concat()
    }

    pub(super) fn start(&self) -> Vec<u8> {
        let Host { name: hostname, release, arch, .. } = self.host.clone();
        let events = self.events.iter().map(|event| event.name.clone()).collect();
        let mut batch = self.batch();
        batch.item(&Item::Start { hostname, release, arch, events });
        if !self.tracing_data.is_empty() {
            batch.data(&self.tracing_data);
            batch.item(&Item::TracingData);
        }
        batch.extras
    }

    pub(super) fn end(&self) -> Vec<u8> {
        let mut batch = self.batch();
        batch.item(&Item::End);
        batch.extras
    }

    /// What stands before the records of a file. Its length depends on neither argument.
    pub(super) fn file_head(&self, records_size: u64, features: &[(u64, Vec<u8>)]) -> Vec<u8> {
        let (mut ids, mut entries) = (Fields::default(), Fields::default());
        for event in &self.events {
            let section = [HEADER_SIZE + ids.0.len() as u64, 8 * event.ids.len() as u64];
            entries = entries.bytes(&event.attr.to_bytes()).words(&section);
            ids = ids.words(&event.ids);
        }
        let (entries_at, entries_size) = (HEADER_SIZE + ids.0.len() as u64, entries.0.len() as u64);
        let bitmap: usize = features.iter().map(|(number, _)| 1 << number).sum();
        let header = Fields::default()
            .words(&[MAGIC, HEADER_SIZE, ENTRY_SIZE, entries_at, entries_size])
            .words(&[entries_at + entries_size, records_size, 0, 0])
            .padded(&bitmap.to_ne_bytes(), 32);
        header.bytes(&ids.0).bytes(&entries.0).0
    }

    /// A pipe has its events and features first, as records.
    pub(super) fn pipe_head(&self) -> io::Result<Vec<u8>> {
        let mut out = Fields::default().words(&[MAGIC, 16]).0;
        for event in &self.events {
            let fields = Fields::default().bytes(&event.attr.to_bytes()).words(&event.ids);
            fields.into_record(kind::ATTR, 0, &mut out).ok_or_else(|| {
                io::Error::other("a pipe cannot describe so many threads; write to a file")
            })?;
        }
        for (number, bytes) in self.features() {
            if number == feature::BUILD_ID {
                out.extend(bytes);
            } else if number == feature::TRACING_DATA {
                let Fields(data) = Fields::default().aligned(&bytes);
                let size = Fields::default().u32(data.len() as u32).u32(0);
                size.into_record(kind::TRACING_DATA, 0, &mut out);
                out.extend(data);
            } else {
                let fields = Fields::default().u64(number).aligned(&bytes);
                fields.into_record(kind::FEATURE, 0, &mut out);
            }
        }
        Ok(out)
    }

    /// In the order of their numbers.
    pub(super) fn features(&self) -> Vec<(u64, Vec<u8>)> {
        let (host, new) = (&self.host, Fields::default);
        let text = |text: &str| new().sized_string(text);
        let command = (self.command.iter())
            .fold(new().u32(self.command.len() as u32), |fields, word| fields.sized_string(word));
        let names = self.events.iter().fold(
            new().u32(self.events.len() as u32).u32(EventAttr::SIZE as u32),
            |fields, event| fields.bytes(&event.attr.to_bytes()).u32(0).sized_string(&event.name),
        );
        // The version, the method, its level, the ratio, and the room that one record may need.
        let compression = |level| new().u32(0).u32(1).i32(level).u32(0).u32(512 << 10);
        let features = [
            (feature::TRACING_DATA, new().bytes(&self.tracing_data)),
            (feature::BUILD_ID, self.build_ids()),
            (feature::HOSTNAME, text(&host.name)),
            (feature::OS_RELEASE, text(&host.release)),
            (feature::VERSION, text(concat!("kernray ", env!("CARGO_PKG_VERSION")))),
            (feature::ARCH, text(&host.arch)),
            (feature::CPU_COUNT, new().u32(host.cpus_available).u32(host.cpus_online)),
            (feature::COMMAND, command),
            (feature::EVENT_NAMES, names),
            (feature::GROUPS, self.groups()),
            (feature::COMPRESSED, self.compression_level.map(compression).unwrap_or_default()),
        ];
        let present = features.into_iter().filter(|(_, fields)| !fields.0.is_empty());
        present.map(|(number, fields)| (number, fields.0)).collect()
    }

    /// Each with its leader's index and its size. Empty if there is none.
    fn groups(&self) -> Fields {
        let (mut count, mut entries, mut leader) = (0, Fields::default(), 0);
        for group in self.events.chunk_by(|_, next| next.is_member) {
            if group.len() > 1 {
                count += 1;
                entries = entries.sized_string("{anon_group}").u32(leader).u32(group.len() as u32);
            }
            leader += group.len() as u32;
        }
        if count == 0 { entries } else { Fields::default().u32(count).bytes(&entries.0) }
    }

    /// Other files have theirs in their maps.
    fn build_ids(&self) -> Fields {
        let mut table = Vec::new();
        for (id, cpumode, path) in [
            (self.host.kernel_id, misc::KERNEL, "[kernel.kallsyms]"),
            (self.host.vdso_id, misc::USER, "[vdso]"),
        ] {
            let Some(id) = id else { continue };
            let entry = Fields::default().i32(-1).padded(id.bytes(), 20);
            let entry = entry.padded(&[id.bytes().len() as u8], 4).padded(path.as_bytes(), 68);
            entry.into_record(kind::BUILD_ID, cpumode | misc::BUILD_ID_SIZE, &mut table);
        }
        Fields(table)
    }
}
