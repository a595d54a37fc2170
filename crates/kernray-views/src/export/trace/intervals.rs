//! Intervals as trace events.
//!
//! A viewer wants the events of one track to nest, and those of different kinds do not. So a
//! thread's own track has its phases, and each kind of interval has another beside it.

use std::collections::hash_map::Entry;
use std::io::{self, Write};

use itertools::Itertools;
use kernray_model::query::{Key, Selection};
use kernray_model::{Detail, Event, IntervalKind, Profile, Sample, Task, TimedSample};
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
    /// Each track's process and thread in the trace.
    ids: FxHashMap<Track, (i64, i64)>,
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
    let mut writer = Writer { out, profile, ids: FxHashMap::default(), spare, text: Vec::new() };

    for stretch in selection.stretches() {
        let Task { pid, tid, .. } = stretch.task;
        let (pid, tid) = writer.track(Track::Phases { pid, tid }, &stretch.task)?;
        let name = stretch.phase.name();
        let head = format!(r#"{{"ph":"X","cat":"phase","name":"{name}","pid":{pid},"tid":{tid}"#);
        writer.slice(&head, stretch.start, stretch.length)?;
    }
    let mut heads = FxHashMap::default();
    selection.read_timeline(None, |TimedSample { sample, .. }| {
        let Some(kind) = recording.events[sample.event].interval else { return Ok(()) };
        let head = match heads.entry((sample.event, sample.task, sample.stack.leaf)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(writer.head(kind, sample)?),
        };
        writer.slice(head, sample.time, sample.period)
    })?;
    writeln!(writer.out, "\n]}}")
}

impl Writer<'_> {
    /// Names a track when it is first used.
    fn track(&mut self, track: Track, task: &Task) -> io::Result<(i64, i64)> {
        if let Some(&ids) = self.ids.get(&track) {
            return Ok(ids);
        }
        let (comm, made_up) =
            (&self.profile.recording.comms[task.comm], self.spare + 1 + self.ids.len() as i64);
        let (pid, tid, name) = match track {
            Track::Phases { pid, tid } => (pid.max(0).into(), tid.into(), comm.clone()),
            Track::Intervals { pid, tid, kind } => {
                (pid.max(0).into(), made_up, format!("{comm} {tid}: {}", kind.name()))
            }
            Track::Cpu { cpu, kind } => {
                (self.spare, made_up, format!("CPU {cpu}: {}", kind.name()))
            }
        };
        super::name_thread(self.out, pid, tid, &name)?;
        self.ids.insert(track, (pid, tid));
        Ok((pid, tid))
    }

    /// All of an event up to its time.
    fn head(&mut self, kind: IntervalKind, sample: &Sample) -> io::Result<String> {
        let Profile { recording, names } = self.profile;
        let task @ &Task { pid, tid, cpu, labels, .. } = recording.task(sample);
        let is_of_cpu = tid <= 0 || kind == IntervalKind::Irq && cpu >= 0;
        let track =
            if is_of_cpu { Track::Cpu { cpu, kind } } else { Track::Intervals { pid, tid, kind } };
        let (pid, tid) = self.track(track, task)?;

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
        Ok(format!(
            r#"{{"ph":"X","cat":"{category}","name":{name},"args":{args},"pid":{pid},"tid":{tid}"#
        ))
    }

    fn slice(&mut self, head: &str, start: u64, length: u64) -> io::Result<()> {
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
