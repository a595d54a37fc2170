//! The Firefox Profiler's "processed" format.

mod columns;
mod tables;
mod tracks;

use std::io::{self, Write};

use kernray_model::query::Selection;
use kernray_model::{EventId, Profile, Role};
use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use self::tables::{CATEGORIES, Tables};
use self::tracks::{Track, TrackKey, Tracks};
use super::when;
use crate::text::escaped;

/// The first in which threads share their tables. The viewer upgrades it as it loads.
const VERSION: u32 = 60;
/// That of Firefox's raw format at the time, which the viewer wants too.
const GECKO_VERSION: u32 = 32;
const SAME_IN_ALL_THREADS: &str = concat!(
    r#""processType":"default","pausedRanges":[],"processStartupTime":0,"#,
    r#""processShutdownTime":null,"registerTime":0,"unregisterTime":null,"#,
    r#""markers":{"length":0,"data":[],"name":[],"startTime":[],"endTime":[],"#,
    r#""phase":[],"category":[]}"#,
);

/// The recording must have been read with a timeline.
pub fn write(out: &mut dyn Write, selection: &Selection, event: EventId) -> io::Result<()> {
    let profile = selection.profile;
    let mut tables = Tables::new(profile);
    let tracks = tracks::gather(selection, event, &mut tables)?;
    write!(out, r#"{{"threads":["#)?;
    let mut separator = "";
    for (track, about) in tracks.values().zip(describe(profile, &tracks)) {
        write!(out, r#"{}{{"samples":{{"#, std::mem::replace(&mut separator, ","))?;
        track.write(out)?;
        write!(out, "}},{about}}}")?;
    }
    write!(out, "],")?;
    tables.write(out)?;
    writeln!(out, r#""meta":{}}}"#, meta(profile, event, interval(&tracks)?))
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

/// How many milliseconds wide the viewer draws a sample.
fn interval(tracks: &Tracks) -> io::Result<f64> {
    let busiest = tracks.values().max_by_key(|track| track.len);
    Ok(busiest.map_or(Ok(None), Track::median_gap)?.map_or(1.0, |gap| gap.max(0.001)))
}

fn meta(profile: &Profile, event: EventId, interval: f64) -> Value {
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
        "startTime": when(recording).start / 1_000_000, "interval": interval,
        "processType": 0, "stackwalk": 1, "markerSchema": [],
        "symbolicated": true, "symbolicationNotSupported": true,
        "usesOnlyOneStackType": true, "sourceCodeIsNotOnSearchfox": true,
        "categories": CATEGORIES.map(category),
        "extra": [{ "label": "Recording", "entries": facts.chain(notes).collect::<Value>() }],
    })
}

#[cfg(test)]
mod tests {
    use kernray_model::query::Filter;
    use kernray_model::{Sample, Task, TaskId};

    use super::*;
    use crate::fixture;

    #[test]
    fn long_tracks_keep_their_samples_in_order() {
        let mut profile = fixture::profile(&[("f", 1), ("g", 1)]);
        profile.recording.tasks = [7, 8].map(|tid| Task { tid, ..Task::default() }).into();
        // The threads take turns every 125 microseconds, and each alternates between the functions.
        let sample = |n: u32| {
            let (task, time) = (TaskId(n % 2), 125_000 * u64::from(n));
            (n / 2 % 2, Sample { task, time, count: 1, ..Sample::default() })
        };
        fixture::set_timeline(&mut profile, (0..30_000).rev().map(sample));
        let text = fixture::text(|out| write(out, &Filter::default().select(&profile), EventId(0)));
        let written: Value = serde_json::from_str(&text).unwrap();
        for (thread, first) in [(0, json!(0)), (1, json!(0.125))] {
            let samples = &written["threads"][thread]["samples"];
            assert_eq!(samples["stack"], json!([0, 1].repeat(7500)));
            assert_eq!(
                samples["timeDeltas"],
                json!([vec![first], vec![json!(0.25); 14_999]].concat())
            );
        }
        assert_eq!(written["meta"]["interval"], 0.25);
    }
}
