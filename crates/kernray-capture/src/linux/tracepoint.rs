//! Tracepoints, as tracefs describes them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::{Error, procfs};

pub const MOUNTS: [&str; 2] = ["/sys/kernel/tracing", "/sys/kernel/debug/tracing"];

#[derive(Clone, Debug)]
pub struct Tracepoint {
    pub id: u64,
    /// Each hit adds a duration to the event's count, and not 1.
    pub counts_nanoseconds: bool,
    pub system: String,
    pub name: String,
    format: String,
    /// The folder that holds every system.
    events: PathBuf,
}

impl Tracepoint {
    /// Both may have wildcards. There is at least one, and they are in the order of their names.
    pub fn find(system: &str, name: &str) -> Result<Vec<Self>, Error> {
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
        let matching = |folder: &Path, pattern| match fs::read_dir(folder) {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => Err(forbidden(&events)),
            entries => {
                let entries = entries.into_iter().flatten().flatten();
                let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
                Ok(BTreeSet::from_iter(names.filter(|name| procfs::matches(pattern, name))))
            }
        };
        let mut found = Vec::new();
        for system in matching(&events, system)? {
            for name in matching(&events.join(&system), name)? {
                found.extend(Self::read(&events, &system, name)?);
            }
        }
        if found.is_empty() {
            return Err(Error::Usage(format!(
                "there is no tracepoint {system}:{name}; the folders in {shown} list them"
            )));
        }
        Ok(found)
    }

    /// `None` for the other files beside the events, and for events that only ftrace may use.
    fn read(events: &Path, system: &str, name: String) -> Result<Option<Self>, Error> {
        let read = |file| fs::read_to_string(events.join(system).join(&name).join(file));
        let (id, format) = match read("id").and_then(|id| Ok((id, read("format")?))) {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                return Err(forbidden(events));
            }
            Err(_) => return Ok(None),
            Ok(files) => files,
        };
        let counts_nanoseconds = system == "sched" && name.starts_with("sched_stat_");
        let (system, events) = (system.into(), events.into());
        let id = id.trim().parse().ok();
        Ok(id.map(|id| Self { id, counts_nanoseconds, system, name, format, events }))
    }

    /// The names that a filter may use.
    pub fn fields(&self) -> Vec<&str> {
        let declarations = self.format.lines().filter_map(|it| it.trim().strip_prefix("field:"));
        let names = declarations.filter_map(|it| it.split(';').next()?.rsplit(' ').next());
        names.filter_map(|name| name.split('[').next()).collect()
    }
}

fn forbidden(events: &Path) -> Error {
    let shown = events.display();
    Error::Refused(format!("only root may read the tracepoints in {shown}; record with `sudo`"))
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
    // A field may point to one of the kernel's constant strings.
    let points = systems.values().flatten().any(|it| it.format.contains("field:const char *"));
    let strings = points.then(|| fs::read(any.events.with_file_name("printk_formats")).ok());
    let (symbols, strings) = (count(0), strings.flatten().unwrap_or_default());
    data.extend(symbols.into_iter().chain(count(strings.len())).chain(strings));
    data
}
