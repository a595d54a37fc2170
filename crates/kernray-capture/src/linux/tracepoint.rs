//! Tracepoints, as tracefs describes them.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::Error;

const MOUNTS: [&str; 2] = ["/sys/kernel/tracing", "/sys/kernel/debug/tracing"];

#[derive(Clone, Debug)]
pub struct Tracepoint {
    pub id: u64,
    /// Each hit adds a duration to the event's count, and not 1.
    pub counts_nanoseconds: bool,
    system: String,
    format: String,
    /// The folder that holds every system.
    events: PathBuf,
}

impl Tracepoint {
    pub fn find(system: &str, name: &str) -> Result<Self, Error> {
        let folders = MOUNTS.map(|mount| Path::new(mount).join("events"));
        let is_mounted = |folder: &PathBuf| folder.try_exists().unwrap_or(true);
        let events = folders.into_iter().find(is_mounted).ok_or_else(|| {
            Error::Refused(format!(
                "{system}:{name} would be a tracepoint, but tracefs is not mounted; run \
                 `sudo mount -t tracefs nodev {}`",
                MOUNTS[0]
            ))
        })?;
        let shown = events.display();
        let path = events.join(system).join(name).join("format");
        let format = fs::read_to_string(path).map_err(|error| match error.kind() {
            ErrorKind::PermissionDenied => Error::Refused(format!(
                "only root may read the tracepoints in {shown}; record with `sudo`"
            )),
            _ => Error::Usage(format!(
                "there is no tracepoint {system}:{name}; the folders in {shown} list them"
            )),
        })?;
        let id = format.lines().find_map(|line| line.strip_prefix("ID: ")?.parse().ok());
        let id = id.ok_or_else(|| Error::Refused(format!("{system}:{name} has no id")))?;
        let counts_nanoseconds = system == "sched" && name.starts_with("sched_stat_");
        Ok(Self { id, counts_nanoseconds, system: system.into(), format, events })
    }
}

/// The `TRACING_DATA` feature: the format files, which perf needs to read the samples.
pub fn tracing_data<'a>(tracepoints: impl Iterator<Item = &'a Tracepoint>) -> Vec<u8> {
    let mut systems = BTreeMap::<&str, Vec<&Tracepoint>>::new();
    for tracepoint in tracepoints {
        systems.entry(&tracepoint.system).or_default().push(tracepoint);
    }
    let Some(any) = systems.values().flatten().next() else { return Vec::new() };
    let count = |count: usize| (count as u32).to_ne_bytes();
    let file = |bytes: &[u8]| [&(bytes.len() as u64).to_ne_bytes(), bytes].concat();

    let mut data = b"\x17\x08\x44tracing0.5\0".to_vec();
    data.extend([u8::from(cfg!(target_endian = "big")), size_of::<usize>() as u8]);
    data.extend(count(rustix::param::page_size()));
    for name in ["header_page", "header_event"] {
        data.extend(name.bytes().chain([0]));
        data.extend(file(&fs::read(any.events.join(name)).unwrap_or_default()));
    }
    let ftrace_events = count(0);
    data.extend(ftrace_events.into_iter().chain(count(systems.len())));
    for (system, tracepoints) in &systems {
        data.extend(system.bytes().chain([0]).chain(count(tracepoints.len())));
        data.extend(tracepoints.iter().flat_map(|it| file(it.format.as_bytes())));
    }
    let (symbols, printk_formats) = (count(0), count(0));
    data.extend(symbols.into_iter().chain(printk_formats));
    data
}
