//! The events that this machine offers, as `-e` spells them.

use std::path::Path;

use kernray_formats::perf::abi::flag;
use kernray_formats::perf::event_name::{self, HARDWARE, SOFTWARE};
use kernray_formats::perf::write::EventAttr;
use rustix::io::Errno;

use super::event::ALIASES;
use super::pmu::PMUS;
use super::procfs::{self, entries};
use super::sys;
use super::tracepoint::MOUNTS;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum EventKind {
    Hardware,
    Software,
    Cache,
    Pmu,
    Tracepoint,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct ListedEvent {
    pub kind: EventKind,
    name: String,
    alias: Option<&'static str>,
}

impl ListedEvent {
    pub fn spellings(&self) -> impl Iterator<Item = &str> {
        [&*self.name].into_iter().chain(self.alias)
    }

    /// With wildcards a pattern must match a whole name, and without them any part of one.
    pub fn matches(&self, pattern: &str) -> bool {
        self.spellings().any(|name| name.contains(pattern) || procfs::matches(pattern, name))
    }
}

/// By kind and name. Tracepoints are there only for a user who may read tracefs.
pub fn list_events() -> Vec<ListedEvent> {
    let mut events = Vec::new();
    let mut add = |kind, name: String| {
        let alias = ALIASES.iter().find(|(_, own)| *own == name).map(|(alias, _)| *alias);
        events.push(ListedEvent { kind, name, alias });
    };
    for (name, kind, config) in event_name::generic() {
        match kind {
            SOFTWARE => add(EventKind::Software, name),
            _ if !is_counted(kind, config) => {}
            HARDWARE => add(EventKind::Hardware, name),
            _ => add(EventKind::Cache, name),
        }
    }
    for pmu in entries(PMUS) {
        // `NAME.scale` and the like describe the event `NAME`.
        let names = entries(Path::new(PMUS).join(&pmu).join("events"));
        names
            .filter(|it| !it.contains('.'))
            .for_each(|it| add(EventKind::Pmu, format!("{pmu}/{it}/")));
    }
    let mut folders = MOUNTS.iter().map(|mount| Path::new(mount).join("events"));
    if let Some(folder) = folders.find(|folder| folder.exists()) {
        for system in entries(&folder) {
            let folder = folder.join(&system);
            let names = entries(&folder).filter(|name| folder.join(name).join("id").exists());
            names.for_each(|name| add(EventKind::Tracepoint, format!("{system}:{name}")));
        }
    }
    events.sort();
    events
}

/// Whether the processor has it. A user who may open no event is shown them all.
fn is_counted(kind: u32, config: u64) -> bool {
    let flags = flag::DISABLED | flag::EXCLUDE_KERNEL;
    let attr = EventAttr { kind, config: [config, 0, 0], flags, ..EventAttr::default() };
    matches!(
        sys::open_event(&attr, sys::Subject::Thread(0), -1, None),
        Ok(_) | Err(Errno::ACCESS | Errno::PERM)
    )
}
