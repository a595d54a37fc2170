//! Intervals as trace events.
//!
//! A viewer wants the events of one track to nest, and those of different kinds do not. So a
//! thread's own track has its phases, and each kind of interval has another beside it.

use std::collections::hash_map::Entry;
use std::io::{self, Write};

use itertools::Itertools;
use kernray_model::query::{Key, Selection};
use kernray_model::{
    CommId, Detail, Event, Interner, IntervalKind, Profile, Sample, Task, TimedSample,
};
use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use crate::export::{function_name, push_thousandths};
use crate::text::escaped;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Track {
    Phases {
        pid: i32,
        tid: i32,
    },
    Intervals {
        pid: i32,
        tid: i32,
        kind: IntervalKind,
    },
    /// Interrupts, and the intervals of idle or unknown threads.
    Cpu {
        cpu: i32,
        kind: IntervalKind,
    },
}

struct Writer<'a> {
    out: &'a mut dyn Write,
    profile: &'a Profile,
    tracks: Interner<Track>,
    /// Each thread's latest command, with its time.
    comms: FxHashMap<(i32, i32), (u64, CommId)>,
    /// The id of the process that stands for the CPUs. Those above it are made-up threads.
    spare: i64,
    /// A reused scratch buffer.
    text: Vec<u8>,
}

/// Adds what a reader must keep of these events, if they are intervals.
pub fn require(events: &[Event], detail: &mut Detail) {
    for event in events {
        let Some(kind) = event.interval else { continue };
        // That label would split each interval, and the phases have a track of their own.
        let is_kept = |name: &&String| *name != "phase" || kind == IntervalKind::Wall;
        event.labels.iter().filter(is_kept).for_each(|name| detail.labels.add(name));
        detail.timeline = true;
    }
}

pub fn write(out: &mut dyn Write, selection: &Selection) -> io::Result<()> {
    let profile @ Profile { recording, .. } = selection.profile;
    let tasks = recording.tasks.iter().chain(recording.stretches.iter().map(|it| &it.task));
    let spare = tasks.map(|task| i64::from(task.pid.max(task.tid))).fold(0, i64::max) + 1;
    super::start(out, spare)?;
    let (tracks, comms, text) = Default::default();
    let mut writer = Writer { out, profile, tracks, comms, spare, text };

    for stretch in selection.stretches() {
        let Task { pid, tid, .. } = stretch.task;
        let (pid, tid) = writer.ids(Track::Phases { pid, tid });
        let name = stretch.phase.name();
        let head = format!(r#"{{"ph":"X","cat":"phase","name":"{name}","pid":{pid},"tid":{tid}"#);
        writer.slice(&head, &stretch.task, stretch.start, stretch.length)?;
    }
    let mut heads = FxHashMap::default();
    selection.read_timeline(None, |TimedSample { sample, .. }| {
        let Some(kind) = recording.events[sample.event].interval else { return Ok(()) };
        let head = match heads.entry((sample.event, sample.task, sample.stack.leaf)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(writer.head(kind, sample)),
        };
        writer.slice(head, recording.task(sample), sample.time, sample.period)
    })?;
    writer.name_tracks()?;
    writeln!(writer.out, "\n]}}")
}

impl Writer<'_> {
    /// A track's process and thread in the trace.
    fn ids(&mut self, track: Track) -> (i64, i64) {
        let made_up = self.spare + 1 + self.tracks.intern(track) as i64;
        match track {
            Track::Phases { pid, tid } => (pid.max(0).into(), tid.into()),
            Track::Intervals { pid, .. } => (pid.max(0).into(), made_up),
            Track::Cpu { .. } => (self.spare, made_up),
        }
    }

    /// A thread goes by its last command, since its first is only its parent's.
    fn name_tracks(&mut self) -> io::Result<()> {
        for track in Vec::from_iter(self.tracks.iter().copied()) {
            let comm = |pid, tid| &self.profile.recording.comms[self.comms[&(pid, tid)].1];
            let name = match track {
                Track::Phases { pid, tid } => comm(pid, tid).clone(),
                Track::Intervals { pid, tid, kind } => {
                    format!("{} {tid}: {}", comm(pid, tid), kind.name())
                }
                Track::Cpu { cpu, kind } => format!("CPU {cpu}: {}", kind.name()),
            };
            let (pid, tid) = self.ids(track);
            super::name_thread(self.out, pid, tid, &name)?;
        }
        Ok(())
    }

    /// All of an event up to its time.
    fn head(&mut self, kind: IntervalKind, sample: &Sample) -> String {
        let Profile { recording, names } = self.profile;
        let &Task { pid, tid, cpu, labels, .. } = recording.task(sample);
        let is_of_cpu = tid <= 0 || kind == IntervalKind::Irq && cpu >= 0;
        let track =
            if is_of_cpu { Track::Cpu { cpu, kind } } else { Track::Intervals { pid, tid, kind } };
        let (pid, tid) = self.ids(track);

        let function = function_name(names, names.leaf(sample.stack.leaf));
        let word = |key: &Key| match key {
            Key::Sym => Some(function.clone()),
            Key::Label(name) => recording.label(sample, name).map(ToString::to_string),
            _ => None,
        };
        let name = kind.keys().iter().filter_map(word).join(" ");
        let labels = recording.labels.of(labels).map(|(name, it)| (name, it.to_string()));
        let args = labels.chain([("function", function.clone())]);
        let args: Value = args.map(|(name, text)| (name, escaped(&text).into_owned())).collect();
        let (category, name) = (kind.name(), if name.is_empty() { kind.name() } else { &name });
        let name = json!(escaped(name));
        format!(
            r#"{{"ph":"X","cat":"{category}","name":{name},"args":{args},"pid":{pid},"tid":{tid}"#
        )
    }

    fn slice(&mut self, head: &str, task: &Task, start: u64, length: u64) -> io::Result<()> {
        let latest = self.comms.entry((task.pid, task.tid)).or_insert((start, task.comm));
        if latest.0 < start {
            *latest = (start, task.comm);
        }
        let text = &mut self.text;
        text.clear();
        write!(text, ",\n{head},\"ts\":")?;
        push_thousandths(text, start);
        text.extend_from_slice(br#","dur":"#);
        push_thousandths(text, length);
        text.push(b'}');
        self.out.write_all(text)
    }
}
