//! One entry for each sample, laid out as `perf script` does, for the tools that read that.

mod frames;
mod layout;

use std::collections::hash_map::Entry;
use std::io::{self, Write};
use std::ops::Range;

use itertools::Itertools;
use kernray_model::query::Selection;
use kernray_model::{
    Batch, CallersId, DATA_ADDRESS, Event, EventId, Interner, Jagged, PayloadId, Profile,
    Recording, Stack, Task, TimedSample, Value,
};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use self::frames::FrameLines;
pub(crate) use self::frames::guest_spelling;
use self::layout::Fields;
pub use self::layout::{Choice, Field, Layout};
use crate::digits::{push_decimal, push_hex};
use crate::text::escaped;

/// About so many frames are formatted by one thread at a time.
const BLOCK: usize = 16_384;

pub fn write(out: &mut dyn Write, selection: &Selection, layout: &Layout) -> io::Result<()> {
    let printer = Printer::new(selection, layout);
    let recording @ Recording { callers, .. } = printer.recording;
    let block = BLOCK.div_ceil(4 + callers.items().len() / callers.len().max(1));
    let blocks = 4 * rayon::current_num_threads();
    let (mut ready, mut next) = (vec![Vec::new(); blocks], vec![Vec::new(); blocks]);
    // Each round is written while the one after it is formatted; an empty one flushes the last.
    let mut print = |batch: &Batch, samples: &[TimedSample]| {
        rayon::in_place_scope(|scope| {
            scope.spawn(|_| {
                next.iter_mut().for_each(Vec::clear);
                let blocks =
                    samples.par_chunks(samples.len().div_ceil(blocks).max(1)).zip(&mut next);
                blocks.for_each(|(samples, text)| printer.print_block(batch, samples, text));
            });
            ready.iter().try_for_each(|text| out.write_all(text))
        })?;
        std::mem::swap(&mut ready, &mut next);
        Ok(())
    };
    recording.read_timeline(|batch| {
        let rounds = (batch.len() / (blocks * block)).max(1);
        batch.chunks(batch.len().div_ceil(rounds).max(1)).try_for_each(|round| print(batch, round))
    })?;
    print(&Batch::default(), &[])
}

/// Holds all text that recurs, so that a sample costs only a few numbers and some copying.
struct Printer<'a> {
    recording: &'a Recording,
    selection: &'a Selection<'a>,
    layout: &'a Layout,
    events: Vec<EventText>,
    /// These two have an entry for each choice of fields that some event has.
    tasks: Vec<Jagged<u8>>,
    frames: Vec<FrameLines<'a>>,
}

/// Where in a block's text each of these was first printed. Most come again and again.
#[derive(Default)]
struct Printed {
    payloads: FxHashMap<(EventId, PayloadId), Range<usize>>,
    /// By the index of their [`FrameLines`].
    callers: FxHashMap<(usize, CallersId), Range<usize>>,
}

struct EventText {
    name: String,
    fields: Fields,
    has_chains: bool,
    /// Indices in the printer's lists.
    tasks: usize,
    frames: usize,
}

impl<'a> Printer<'a> {
    fn new(selection: &'a Selection, layout: &'a Layout) -> Self {
        let profile @ Profile { recording, .. } = selection.profile;
        let width = recording.events.iter().map(|event| event.name.len()).max().unwrap_or(0);
        // Formatting panics at a greater width.
        let width = width.min(u16::MAX.into());
        let (mut tasks, mut frames) = (Interner::default(), Interner::default());
        let text = |event: &Event| {
            let (fields, has_chains) = (layout.fields(event), layout.has_chains(event));
            let of_tasks = fields.among(&[Field::Comm, Field::Pid, Field::Tid, Field::Cpu]);
            EventText {
                name: format!("{:>width$}: ", escaped(&event.name)),
                fields,
                has_chains,
                tasks: tasks.intern((of_tasks, has_chains)),
                frames: frames.intern(fields.among(frames::FIELDS)),
            }
        };
        let events = recording.events.iter().map(text).collect();
        let of_all_tasks = |&(fields, has_chains): &(Fields, bool)| {
            let text = |task| task_text(recording, task, fields, has_chains).into_bytes();
            recording.tasks.iter().map(text).collect()
        };
        let tasks = tasks.iter().map(of_all_tasks).collect();
        let frames = frames.iter().map(|&fields| FrameLines::new(profile, fields)).collect();
        Self { recording, selection, layout, events, tasks, frames }
    }

    fn print_block(&self, batch: &Batch, block: &[TimedSample], text: &mut Vec<u8>) {
        self.prefetch(block);
        let mut printed = Printed::default();
        printed.callers.reserve(block.len() / 2);
        for timed in block.iter().filter(|it| self.selection.has(&it.sample)) {
            self.print(timed, batch.strays(timed), &mut printed, text);
        }
    }

    /// Touches the scattered text first, so that the cache misses overlap.
    fn prefetch(&self, block: &[TimedSample]) {
        let Some(event) = self.events.iter().find(|it| it.fields.has(Field::Ip)) else { return };
        let stacks = block.iter().map(|it| it.sample.stack);
        let callers: Vec<_> = stacks.clone().map(|stack| self.recording.callers(stack)).collect();
        let outermost = callers.iter().filter_map(|callers| callers.last().copied());
        let frames: Vec<_> = stacks.map(|stack| stack.leaf).chain(outermost).collect();
        let lines: Vec<_> =
            frames.into_iter().map(|it| self.frames[event.frames].get(it)).collect();
        std::hint::black_box(lines.iter().fold(0, |all, it| all ^ it[0] ^ it[it.len() - 1]));
    }

    fn print(
        &self,
        timed: &TimedSample,
        strays: &[u64],
        printed: &mut Printed,
        text: &mut Vec<u8>,
    ) {
        let sample = &timed.sample;
        let EventText { name, fields, has_chains, tasks, frames } =
            &self.events[sample.event.index()];
        text.extend_from_slice(self.tasks[*tasks].get(sample.task.index()));
        if fields.has(Field::Time) {
            let fraction = sample.time % 1_000_000_000;
            let (fraction, digits) =
                if self.layout.nanoseconds { (fraction, 9) } else { (fraction / 1000, 6) };
            push_decimal(text, sample.time / 1_000_000_000, 5, b' ');
            text.push(b'.');
            push_decimal(text, fraction, digits, b'0');
            text.extend_from_slice(b": ");
        }
        if fields.has(Field::Period) {
            push_decimal(text, sample.period, 10, b' ');
            text.push(b' ');
        }
        if fields.has(Field::Event) {
            text.extend_from_slice(name.as_bytes());
        }
        if fields.has(Field::Trace) {
            self.print_trace(timed, printed, text);
        }
        if fields.has(Field::Addr)
            && let Some(&Value::Hex(address)) = self.recording.label(sample, DATA_ADDRESS)
        {
            push_hex(text, address, 16);
        }
        if *has_chains {
            text.push(b'\n');
            self.print_stack(sample.stack, strays, *frames, printed, text);
        } else if fields.has(Field::Ip) {
            text.push(b' ');
            push_hex(text, sample.address.0, 16);
            text.extend_from_slice(self.frames[*frames].innermost(sample.stack.leaf));
        }
        text.push(b'\n');
    }

    #[inline]
    fn print_stack(
        &self,
        stack: Stack,
        strays: &[u64],
        frames: usize,
        printed: &mut Printed,
        text: &mut Vec<u8>,
    ) {
        /// Fewer callers are quicker to copy one by one than to look up.
        const MANY: usize = 4;
        let Some(most) = self.layout.most_frames.unwrap_or(usize::MAX).checked_sub(1) else {
            return;
        };
        let (lines, callers) = (&self.frames[frames], self.recording.callers(stack));
        text.extend_from_slice(lines.get(stack.leaf));
        let (start, mut left) = (text.len(), strays.iter());
        let entry = (strays.is_empty() && callers.len() >= MANY)
            .then(|| printed.callers.entry((frames, stack.callers)));
        if let Some(Entry::Occupied(earlier)) = entry {
            return text.extend_from_within(earlier.get().clone());
        }
        for &frame in callers.iter().take(most) {
            let is_stray = left.len() > 0 && self.recording.frames[frame].is_stray();
            match is_stray.then(|| left.next()).flatten() {
                Some(&address) => lines.push_stray(text, frame, address),
                None => text.extend_from_slice(lines.get(frame)),
            }
        }
        if let Some(entry) = entry {
            entry.or_insert(start..text.len());
        }
    }

    /// A tracepoint's payload, or an interval's labels.
    fn print_trace(
        &self,
        &TimedSample { ref sample, payload, .. }: &TimedSample,
        printed: &mut Printed,
        text: &mut Vec<u8>,
    ) {
        let (recording, start) = (self.recording, text.len());
        if payload != PayloadId::default() {
            match printed.payloads.entry((sample.event, payload)) {
                Entry::Occupied(earlier) => text.extend_from_within(earlier.get().clone()),
                Entry::Vacant(entry) => {
                    self.selection.profile.print_payload(sample.event, payload, text);
                    escape_from(start, text);
                    entry.insert(start..text.len());
                }
            }
        } else if recording.events[sample.event].interval.is_some() {
            let labels = recording.labels.of(recording.task(sample).labels);
            text.extend(labels.map(|(name, value)| format!("{name}={value}")).join(" ").bytes());
            escape_from(start, text);
        }
    }
}

fn escape_from(start: usize, text: &mut Vec<u8>) {
    if !text[start..].iter().fold(true, |all, byte| all & matches!(byte, b' '..=b'~')) {
        let raw = text.split_off(start);
        text.extend(escaped(&String::from_utf8_lossy(&raw)).bytes());
    }
}

fn task_text(recording: &Recording, task: &Task, fields: Fields, has_chains: bool) -> String {
    let mut text = String::new();
    if fields.has(Field::Comm) {
        let comm = &recording.comms[task.comm];
        let comm = if comm.trim().is_empty() { "[unknown]".into() } else { escaped(comm) };
        let padding = if has_chains { 0 } else { 16_usize.saturating_sub(comm.len()) };
        text += &format!("{:padding$}{comm} ", "");
    }
    let (pid, tid) = (task.pid.max(-1), task.tid.max(-1));
    match (fields.has(Field::Pid), fields.has(Field::Tid)) {
        (true, true) => text += &format!("{pid:5}/{tid:<5} "),
        (true, false) => text += &format!("{pid:5} "),
        (false, true) => text += &format!("{tid:5} "),
        (false, false) => {}
    }
    if fields.has(Field::Cpu) && task.cpu >= 0 {
        text += &format!("[{:03}] ", task.cpu);
    }
    text
}

#[cfg(test)]
mod tests {
    use kernray_model::query::Filter;
    use kernray_model::{RuntimeAddress, Sample};

    use super::*;
    use crate::fixture;

    fn script(stack: &str, cpu: i32, chains: bool) -> String {
        let mut profile = fixture::profile(&[(stack, 1)]);
        profile.recording.tasks[0] = Task { tid: 112, cpu, ..Task::default() };
        let layout = Layout { hides_chains: !chains, ..Layout::default() };
        let (time, address) = (22_068_606_999, RuntimeAddress(0x55a9_cd16_8097));
        let sample = Sample { time, address, ..profile.recording.samples[0] };
        fixture::set_timeline(&mut profile, [(0, sample)]);
        fixture::text(|out| write(out, &Filter::default().select(&profile), &layout))
    }

    #[test]
    fn a_chain_has_a_line_for_each_function() {
        assert_eq!(
            script("? f+g", 3, true),
            "sh   112 [003]    22.068606:          1 cycles: \n\
             \t             100 g+0x1c (inlined)\n\
             \t             100 f+0x1c (/bin/prog)\n\
             \t             101 [unknown] (/bin/prog)\n\n"
        );
    }

    #[test]
    fn a_sample_without_a_chain_has_its_run_time_address() {
        assert_eq!(
            script("f", -1, false),
            "              sh   112    22.068606:          1 cycles:      55a9cd168097 f+0x1c (/bin/prog)\n"
        );
    }

    #[test]
    fn samples_stay_in_order_across_batches() {
        let mut profile = fixture::profile(&[("f", 1)]);
        let first = profile.recording.samples[0];
        profile.recording.tasks = (0..30_000).map(|tid| Task { tid, ..Task::default() }).collect();
        let samples = (0..30_000).map(|it| (0, Sample { task: it.into(), ..first }));
        fixture::set_timeline(&mut profile, samples);
        let layout = Layout { hides_chains: true, ..Layout::default() };
        let text = fixture::text(|out| write(out, &Filter::default().select(&profile), &layout));
        let tids = text.lines().map(|line| line.split_whitespace().nth(1).unwrap());
        assert!(tids.eq((0..30_000).map(|tid| tid.to_string())));
    }
}
