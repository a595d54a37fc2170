//! What a recording says about itself: its machine, its events' names and its build ids.

use std::sync::Arc;

use kernray_model::{Arch, BuildId, Header, Note};
use rustc_hash::FxHashMap;

use super::abi::{feature, misc};
use super::cursor::Cursor;
use super::simpleperf;
use crate::tracepoint::{self, Format};

#[derive(Default)]
pub struct Features {
    pub header: Header,
    pub arch: Option<Arch>,
    /// In the order of the attributes.
    pub event_names: Vec<String>,
    pub tracepoint_names: FxHashMap<u64, String>,
    pub formats: FxHashMap<u64, Arc<Format>>,
    pub build_ids: Vec<BuildIdRecord>,
    pub simpleperf_files: Vec<simpleperf::File>,
    pub notes: Vec<Note>,
}

pub struct BuildIdRecord {
    pub pid: i32,
    pub cpumode: u16,
    pub path: String,
    pub id: BuildId,
}

impl Features {
    /// Takes in one section. Samples do not depend on any, so a malformed one is passed over.
    pub fn add(&mut self, number: u64, mut body: Cursor) -> Option<()> {
        let fact = match number {
            feature::TRACING_DATA => return self.add_tracepoints(body.rest()),
            feature::BUILD_ID => return self.add_build_ids(body),
            feature::EVENT_NAMES => return self.add_event_names(body),
            simpleperf::FILES | simpleperf::FILES_2 => {
                self.simpleperf_files.extend(simpleperf::files(number, body));
                return Some(());
            }
            feature::HOSTNAME => {
                ("hostname", self.header.hostname.insert(body.sized_string()?).clone())
            }
            feature::OS_RELEASE => {
                ("os release", self.header.release.insert(body.sized_string()?).clone())
            }
            feature::ARCH => {
                let name = body.sized_string()?;
                self.arch = Arch::from_uname(&name);
                ("arch", name)
            }
            feature::VERSION => ("perf version", body.sized_string()?),
            feature::CPU_COUNT => {
                let (available, online) = (body.u32()?, body.u32()?);
                ("cpus", format!("{online} online of {available}"))
            }
            feature::CPU_NAME => ("cpudesc", body.sized_string()?),
            feature::CPU_ID => ("cpuid", body.sized_string()?),
            feature::MEMORY => ("total memory", format!("{} kB", body.u64()?)),
            feature::COMMAND => {
                let words: Option<Vec<_>> = (0..body.u32()?).map(|_| body.sized_string()).collect();
                ("cmdline", words?.join(" "))
            }
            _ => return None,
        };
        self.header.facts.push(fact);
        Some(())
    }

    fn add_event_names(&mut self, mut body: Cursor) -> Option<()> {
        let (count, attr_size) = (body.u32()?, body.u32()?);
        let name = |_| {
            body.take(attr_size.into())?;
            let (ids, name) = (body.u32()?, body.sized_string()?);
            body.words(ids.into()).map(|_| name)
        };
        self.event_names = (0..count).map(name).collect::<Option<_>>()?;
        Some(())
    }

    fn add_build_ids(&mut self, mut table: Cursor) -> Option<()> {
        const FIXED: u64 = 28;
        let mut is_well_formed = true;
        while let (Some(_), Some(misc), Some(size)) = (table.u32(), table.u16(), table.u16()) {
            let name_len =
                table.rest().iter().skip(FIXED as usize).take_while(|&&byte| byte != 0).count()
                    as u64;
            let (stated, padded) =
                (u64::from(size).saturating_sub(8), FIXED + (name_len + 1).next_multiple_of(64));
            let ends_there = |len: u64| {
                let mut after = table;
                after.take(len).is_some() && (after.rest().is_empty() || starts_build_id(after))
            };
            // Some writers state a size that leaves out the padding that they write.
            let agrees = stated > FIXED + name_len && ends_there(stated);
            is_well_formed &= agrees;
            let Some(record) = table.take(if agrees { stated } else { padded }) else { break };
            self.add_build_id(misc, table.endian().cursor(record));
        }
        if !is_well_formed {
            let message =
                "the recording's table of build ids is malformed, so some files cannot be verified";
            self.notes.push(Note::info("bad-build-ids", message));
        }
        Some(())
    }

    pub fn add_build_id(&mut self, flags: u16, mut body: Cursor) -> Option<()> {
        let (pid, id) = (body.i32()?, body.take(24)?);
        let len = if flags & misc::BUILD_ID_SIZE != 0 { id[20].min(20) } else { 20 };
        let id = BuildId::new(&id[..usize::from(len)])?;
        self.build_ids.push(BuildIdRecord {
            pid,
            cpumode: flags & misc::CPUMODE,
            path: body.c_string(),
            id,
        });
        Some(())
    }

    /// Takes in a copy of the tracepoints' format files.
    pub fn add_tracepoints(&mut self, data: &[u8]) -> Option<()> {
        for format in tracepoint::formats(data) {
            self.tracepoint_names.insert(format.id, format.name.clone());
            self.formats.insert(format.id, format.into());
        }
        Some(())
    }
}

fn starts_build_id(mut record: Cursor) -> bool {
    matches!((record.u32(), record.u16(), record.u16()), (Some(0 | 67), Some(1..), Some(37..)))
}
