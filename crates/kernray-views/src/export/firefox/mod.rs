//! The Firefox Profiler's "processed" format.

mod columns;
mod tables;

use std::io::{self, Write};

use indexmap::IndexMap;
use itertools::Itertools;
use kernray_model::query::Selection;
use kernray_model::{CommId, EventId, MachineId, Profile, Recording, Role, Sample, Task};
use rayon::prelude::*;
use rustc_hash::{FxBuildHasher, FxHashMap};
use serde_json::{Value, json};

use self::columns::{write_column, write_numbers};
use self::tables::{CATEGORIES, Tables};
use super::{push_thousandths, when};
use crate::text::escaped;

/// The first in which threads share their tables. The viewer upgrades it as it loads.
const VERSION: u32 = 60;
/// That of Firefox's raw format at the time, which the viewer wants too.
const GECKO_VERSION: u32 = 32;
/// Tracks that are formatted in parallel.
const BATCH: usize = 256;
const SAME_IN_ALL_THREADS: &str = concat!(
    r#""processType":"default","pausedRanges":[],"processStartupTime":0,"#,
    r#""processShutdownTime":null,"registerTime":0,"unregisterTime":null,"#,
    r#""markers":{"length":0,"data":[],"name":[],"startTime":[],"endTime":[],"#,
    r#""phase":[],"category":[]}"#,
);

/// What gets a track. A thread gets a new one with each new name; without threads, a CPU gets one.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct TrackKey {
    machine: MachineId,
    pid: i32,
    tid: i32,
    cpu: i32,
    comm: CommId,
}

/// Each track's samples by their indices, in time order; never none.
type Tracks = IndexMap<TrackKey, Vec<u32>, FxBuildHasher>;

/// The recording must have been read with a timeline.
pub fn write(out: &mut dyn Write, selection: &Selection, event: EventId) -> io::Result<()> {
    let (profile, samples) = (selection.profile, &selection.profile.recording.samples);
    let mut tables = Tables::new(profile);
    let mut nodes = vec![0; samples.len()];
    let wanted = || selection.indexed(Some(event));
    let ((), tracks) = rayon::join(
        || wanted().for_each(|(index, sample)| nodes[index] = tables.node(sample.stack)),
        || tracks(&profile.recording, wanted()),
    );

    // Without a clock, samples are a millisecond apart.
    let times = samples.first().zip(samples.last()).map(|(first, last)| (first.time, last.time));
    let origin = times.filter(|(first, last)| first < last).map(|(first, _)| first);
    let microseconds = |index: u32| match origin {
        Some(origin) => samples[index as usize].time.saturating_sub(origin) / 1000,
        None => u64::from(index) * 1000,
    };

    let is_interval =
        profile.recording.events.get(event.index()).is_some_and(|it| it.interval.is_some());
    let thread = |(track, about): (&Vec<u32>, String)| -> io::Result<Vec<u8>> {
        let mut text = br#"{"samples":{"#.to_vec();
        let indices = track.iter().copied();
        write_numbers(&mut text, "stack", indices.clone().map(|it| Some(nodes[it as usize])))?;
        // Intervals differ in length, so each weighs its milliseconds.
        let weight_type = if is_interval { "tracing-ms" } else { "samples" };
        if is_interval {
            let lengths = indices.clone().map(|it| samples[it as usize].period as f64 / 1e6);
            write_column(&mut text, "weight", lengths, |text, it| {
                text.extend(it.to_string().bytes())
            })?;
        } else {
            text.extend_from_slice(br#""weight":null,"#);
        }
        let gaps = indices
            .map(microseconds)
            .scan(0, |before, time| Some(time.saturating_sub(std::mem::replace(before, time))));
        write_column(&mut text, "timeDeltas", gaps, push_thousandths)?;
        let length = track.len();
        write!(text, r#""weightType":"{weight_type}","length":{length}}},{about}}}"#)?;
        Ok(text)
    };
    write!(out, r#"{{"threads":["#)?;
    let mut separator = "";
    for batch in &tracks.values().zip(describe(profile, &tracks)).chunks(BATCH) {
        let batch: Vec<_> = batch.collect();
        for text in batch.into_par_iter().map(thread).collect::<io::Result<Vec<_>>>()? {
            out.write_all(std::mem::replace(&mut separator, ",").as_bytes())?;
            out.write_all(&text)?;
        }
    }
    write!(out, "],")?;
    tables.write(out)?;
    writeln!(out, r#""meta":{}}}"#, meta(profile, event, interval(&tracks, &microseconds)))
}

fn tracks<'a>(recording: &Recording, samples: impl Iterator<Item = (usize, &'a Sample)>) -> Tracks {
    let (mut tracks, mut latest) = (Tracks::default(), None);
    for (index, sample) in samples {
        // Looking at each sample's frame would mostly miss the cache.
        let is_alone = recording.machines.len() == 1;
        let machine = if is_alone { MachineId(0) } else { recording.owner(sample.stack) };
        let key = (machine, sample.task);
        let (_, number) = latest.filter(|&(latest, _)| latest == key).unwrap_or_else(|| {
            let Task { comm, pid, tid, cpu, .. } = *recording.task(sample);
            // Each CPU has an idle thread of its own, and all are numbered 0.
            let owner = TrackKey { machine, pid, tid, cpu: if tid <= 0 { cpu } else { -1 }, comm };
            let entry = tracks.entry(owner);
            let number = entry.index();
            entry.or_default();
            (key, number)
        });
        latest = Some((key, number));
        tracks[number].push(index as u32);
    }
    tracks
}

/// The fields that each thread has beside its samples.
fn describe(profile: &Profile, tracks: &Tracks) -> impl Iterator<Item = String> {
    let recording = &profile.recording;
    // The viewer wants at most one main thread in a process, and no two threads with one id.
    let owners = tracks.keys().copied();
    let leaders = owners.clone().filter(|owner| owner.pid > 0 && owner.tid == owner.pid);
    let leaders: FxHashMap<_, _> = leaders.map(|it| ((it.machine, it.pid), it)).collect();
    let mut uses = FxHashMap::<i32, u32>::default();
    owners.map(move |owner| {
        let TrackKey { machine, pid, tid, cpu, comm } = owner;
        let leader = leaders.get(&(machine, pid));
        let role = recording.machines[machine].role;
        let (process, process_name) = match role {
            Role::Guest(_) => (role.to_string(), role.to_string()),
            _ if pid < 0 => (role.to_string(), role.to_string()),
            _ => (pid.to_string(), recording.comms[leader.unwrap_or(&owner).comm].clone()),
        };
        let earlier = uses.entry(tid).and_modify(|count| *count += 1).or_default();
        let tid = if *earlier == 0 { json!(tid) } else { json!(format!("{tid}.{earlier}")) };
        let on_cpu = if cpu < 0 { String::new() } else { format!(" on CPU {cpu}") };
        let name = json!(format!("{}{on_cpu}", escaped(&recording.comms[comm])));
        let (process_name, is_main) = (json!(escaped(&process_name)), leader == Some(&owner));
        format!(
            r#""name":{name},"processName":{process_name},"pid":"{process}","tid":{tid},"isMainThread":{is_main},{SAME_IN_ALL_THREADS}"#
        )
    })
}

/// The median microseconds between two samples of the busiest track, which is how wide the viewer
/// draws one.
fn interval(tracks: &Tracks, microseconds: &dyn Fn(u32) -> u64) -> u64 {
    let busiest = tracks.values().map(Vec::as_slice).max_by_key(|all| all.len());
    let pairs = busiest.unwrap_or_default().windows(2).take(10_000);
    let gap = |pair: &[u32]| microseconds(pair[1]).saturating_sub(microseconds(pair[0]));
    let gaps = pairs.map(gap).sorted_unstable().collect_vec();
    gaps.get(gaps.len() / 2).map_or(1000, |&gap| gap.max(1))
}

fn meta(profile: &Profile, event: EventId, interval: u64) -> Value {
    let recording = &profile.recording;
    let event = recording.events.get(event.index()).map_or("", |event| &event.name);
    let category =
        |(name, color)| json!({ "name": name, "color": color, "subcategories": ["Other"] });
    let entry = |label: &str, text: &str| json!({ "label": label, "format": "string", "value": escaped(text) });
    let facts = recording.header.facts.iter().map(|(title, value)| entry(title, value));
    let notes = profile.notes().into_iter().map(|note| entry(note.code, &note.message));
    json!({
        "version": GECKO_VERSION, "preprocessedProfileVersion": VERSION,
        "product": format!("kernray: {}", escaped(event)),
        "startTime": when(recording).start / 1_000_000, "interval": interval as f64 / 1000.0,
        "processType": 0, "stackwalk": 1, "markerSchema": [],
        "symbolicated": true, "symbolicationNotSupported": true,
        "usesOnlyOneStackType": true, "sourceCodeIsNotOnSearchfox": true,
        "categories": CATEGORIES.map(category),
        "extra": [{ "label": "Recording", "entries": facts.chain(notes).collect::<Value>() }],
    })
}
