//! Deals the samples out to their tracks, as the text of each track's columns.

use std::io::{self, Write};

use indexmap::IndexMap;
use kernray_model::query::Selection;
use kernray_model::{CommId, EventId, MachineId, Recording, Sample, Task};
use rustc_hash::FxBuildHasher;

use super::tables::Tables;
use crate::digits::push_decimal;
use crate::export::push_thousandths;
use crate::spilled::SpillBuffer;

/// The tracks spill their text after so many samples, unless it is shorter than `LEAST_PIECE`.
const ROUND: usize = if cfg!(test) { 256 } else { 1 << 17 };
const LEAST_PIECE: usize = 256;

/// What gets a track. A thread gets a new one with each new name; without threads, a CPU gets one.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct TrackKey {
    pub machine: MachineId,
    pub pid: i32,
    pub tid: i32,
    pub cpu: i32,
    pub comm: CommId,
}

/// It has at least one sample.
#[derive(Default)]
pub struct Track {
    pub len: usize,
    /// In microseconds.
    latest: u64,
    stacks: SpillBuffer,
    time_deltas: SpillBuffer,
    /// Intervals differ in length, so each weighs its milliseconds.
    weights: Option<SpillBuffer>,
}

pub type Tracks = IndexMap<TrackKey, Track, FxBuildHasher>;

/// Adds the samples' stacks to the tables.
pub fn gather(selection: &Selection, event: EventId, tables: &mut Tables) -> io::Result<Tracks> {
    let recording @ Recording { timeline, machines, .. } = &selection.profile.recording;
    let is_interval = recording.events.get(event.index()).is_some_and(|it| it.interval.is_some());
    let origin = timeline.span().filter(|span| span.start() < span.end()).map(|it| *it.start());
    let mut tracks = Tracks::default();
    let mut track_of_task = vec![None; recording.tasks.len()];
    let (mut count, mut next_round) = (0, ROUND);
    recording.read_timeline(|batch| {
        let samples = (count as u64..).zip(batch.iter().map(|it| &it.sample));
        let samples: Vec<_> = samples.filter(|(_, it)| selection.has_of(Some(event), it)).collect();
        let nodes = tables.nodes(&Vec::from_iter(samples.iter().map(|(_, it)| it.stack)));
        for ((index, sample), node) in samples.into_iter().zip(nodes) {
            // Looking at each sample's frame would mostly miss the cache.
            let machine =
                if machines.len() == 1 { MachineId(0) } else { recording.owner(sample.stack) };
            let known = &mut track_of_task[sample.task.index()];
            known.take_if(|(owner, _)| *owner != machine);
            let &mut (_, track) = known.get_or_insert_with(|| {
                let entry = tracks.entry(TrackKey::of(machine, recording.task(sample)));
                let track = entry.index();
                entry.or_insert_with(|| Track::new(is_interval));
                (machine, track)
            });
            // Without a clock, samples are a millisecond apart.
            let time = origin.map_or(index * 1000, |origin| (sample.time - origin) / 1000);
            tracks[track].add(sample, node, time);
        }
        count += batch.len();
        if count >= next_round {
            next_round = count + ROUND.max(tracks.len());
            let columns = tracks.values_mut().flat_map(Track::columns);
            columns.for_each(|column| column.spill(&timeline.spill, LEAST_PIECE));
        }
        Ok(())
    })?;
    Ok(tracks)
}

impl TrackKey {
    fn of(machine: MachineId, &Task { comm, pid, tid, cpu, .. }: &Task) -> Self {
        // Each CPU has an idle thread of its own, and all are numbered 0.
        Self { machine, pid, tid, cpu: if tid <= 0 { cpu } else { -1 }, comm }
    }
}

impl Track {
    fn new(is_interval: bool) -> Self {
        Self { weights: is_interval.then(SpillBuffer::default), ..Self::default() }
    }

    fn columns(&mut self) -> impl Iterator<Item = &mut SpillBuffer> {
        [&mut self.stacks, &mut self.time_deltas].into_iter().chain(&mut self.weights)
    }

    #[inline]
    fn add(&mut self, sample: &Sample, node: u32, microseconds: u64) {
        if self.len > 0 {
            self.stacks.tail.push(b',');
            self.time_deltas.tail.push(b',');
            self.weights.iter_mut().for_each(|weights| weights.tail.push(b','));
        }
        push_decimal(&mut self.stacks.tail, node.into(), 0, b' ');
        push_thousandths(&mut self.time_deltas.tail, microseconds - self.latest);
        if let Some(weights) = &mut self.weights {
            weights.tail.extend((sample.period as f64 / 1e6).to_string().bytes());
        }
        (self.len, self.latest) = (self.len + 1, microseconds);
    }

    /// Writes the fields of a thread's table of samples.
    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut column = |name: &str, items: Option<&SpillBuffer>| {
            let Some(items) = items else { return write!(out, r#""{name}":null,"#) };
            write!(out, r#""{name}":["#)?;
            items.write_to(out)?;
            write!(out, "],")
        };
        column("stack", Some(&self.stacks))?;
        column("weight", self.weights.as_ref())?;
        column("timeDeltas", Some(&self.time_deltas))?;
        let weight_type = if self.weights.is_some() { "tracing-ms" } else { "samples" };
        write!(out, r#""weightType":"{weight_type}","length":{}"#, self.len)
    }

    /// The median milliseconds between two of its first samples, unless it has only one.
    pub fn median_gap(&self) -> io::Result<Option<f64>> {
        const MOST: usize = 10_000;
        let mut deltas = Vec::new();
        for piece in self.time_deltas.pieces() {
            let piece = piece?;
            let text = String::from_utf8_lossy(&piece);
            deltas.extend(text.split(',').filter_map(|it| it.parse::<f64>().ok()).take(MOST + 1));
            if deltas.len() > MOST {
                break;
            }
        }
        // The first is from the start of the recording.
        let mut gaps: Vec<_> = deltas.into_iter().skip(1).take(MOST).collect();
        gaps.sort_by(f64::total_cmp);
        Ok(gaps.get(gaps.len() / 2).copied())
    }
}
