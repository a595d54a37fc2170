//! One entry for each sample, laid out as `perf script` does, for the tools that read that.

use std::io::{self, Write};

use kernray_model::query::Selection;
use kernray_model::{
    FrameId, Jagged, Object, ObjectKind, Profile, Recording, Role, Sample, SymbolizedFrame, Task,
};
use rayon::prelude::*;
use rayon::slice::Chunks;

use crate::text::escaped;

/// About so many frames are formatted by one thread at a time.
const BLOCK: usize = 4096;

/// Without `chains`, every sample takes one line.
pub fn write(out: &mut dyn Write, selection: &Selection, chains: bool) -> io::Result<()> {
    let printer = Printer::new(selection, chains);
    let Recording { samples, callers, .. } = printer.recording;
    let block = BLOCK.div_ceil(4 + callers.items().len() / callers.len().max(1));
    let blocks = 4 * rayon::current_num_threads();
    let (mut ready, mut next) = (vec![Vec::new(); blocks], vec![Vec::new(); blocks]);
    // Each batch is written while the one after it is formatted; an empty one flushes the last.
    for batch in samples.chunks(blocks * block).chain([&[][..]]) {
        rayon::in_place_scope(|scope| {
            scope.spawn(|_| printer.print_batch(batch.par_chunks(block), &mut next));
            ready.iter().try_for_each(|text| out.write_all(text))
        })?;
        std::mem::swap(&mut ready, &mut next);
    }
    Ok(())
}

/// How a guest's object is told from the host's, after perf's `[guest.kernel.kallsyms.PID]`.
pub(crate) fn guest_spelling(role: Role, name: &str) -> Option<String> {
    let Role::Guest(pid) = role else { return None };
    Some(format!("[guest.{}.{pid}]", name.trim_matches(['[', ']'])))
}

/// Holds all text that recurs, so that a sample costs only a few numbers and some copying.
struct Printer<'a> {
    recording: &'a Recording,
    selection: &'a Selection<'a>,
    chains: bool,
    /// For each task: its command, thread and CPU, and how long the command is.
    tasks: Vec<(Vec<u8>, usize)>,
    events: Vec<String>,
    /// For each frame, in blocks: its lines in a call chain.
    frames: Vec<Jagged<u8>>,
}

/// What stands before the function in a chain's line: a tab and an address.
const ADDRESS_FIELD: usize = 17;

impl<'a> Printer<'a> {
    fn new(selection: &'a Selection, chains: bool) -> Self {
        let profile @ Profile { recording, .. } = selection.profile;
        let width = recording.events.iter().map(|event| event.name.len()).max().unwrap_or(0);
        // Formatting panics at a greater width.
        let width = width.min(u16::MAX.into());
        let events = recording.events.iter().map(|e| format!(" {:>width$}: ", escaped(&e.name)));
        Self {
            recording,
            selection,
            chains,
            tasks: recording.tasks.iter().map(|task| task_text(recording, task)).collect(),
            events: events.collect(),
            frames: chain_lines(profile),
        }
    }

    fn print_batch(&self, blocks: Chunks<Sample>, texts: &mut [Vec<u8>]) {
        texts.iter_mut().for_each(Vec::clear);
        blocks.zip(texts).for_each(|(block, text)| {
            self.prefetch(block);
            for sample in block.iter().filter(|sample| self.selection.has(sample)) {
                self.print(sample, text);
            }
        });
    }

    /// Touches the scattered text first, so that the cache misses overlap.
    fn prefetch(&self, block: &[Sample]) {
        let stacks = block.iter().map(|sample| sample.stack);
        let callers: Vec<_> = stacks.clone().map(|stack| self.recording.callers(stack)).collect();
        let outermost = callers.iter().filter_map(|callers| callers.last().copied());
        let frames: Vec<_> = stacks.map(|stack| stack.leaf).chain(outermost).collect();
        let lines: Vec<_> = frames.into_iter().map(|frame| self.lines(frame)).collect();
        std::hint::black_box(lines.iter().fold(0, |all, it| all ^ it[0] ^ it[it.len() - 1]));
    }

    fn print(&self, sample: &Sample, text: &mut Vec<u8>) {
        let has_chain = self.chains && self.recording.events[sample.event].has_stacks;
        let (task, comm_len) = &self.tasks[sample.task.index()];
        if !has_chain {
            text.resize(text.len() + 16_usize.saturating_sub(*comm_len), b' ');
        }
        text.extend_from_slice(task);
        push_number::<10>(text, sample.time / 1_000_000_000, 5, b' ');
        text.push(b'.');
        push_number::<10>(text, sample.time % 1_000_000_000 / 1000, 6, b'0');
        text.extend_from_slice(b": ");
        push_number::<10>(text, sample.period, 10, b' ');
        text.extend_from_slice(self.events[sample.event.index()].as_bytes());
        if has_chain {
            text.push(b'\n');
            for frame in self.recording.stack(sample.stack) {
                text.extend_from_slice(self.lines(frame));
            }
        } else {
            text.push(b' ');
            push_number::<16>(text, sample.address.0, 16, b' ');
            let lines = &self.lines(sample.stack.leaf)[ADDRESS_FIELD..];
            text.extend_from_slice(lines.split(|&byte| byte == b'\n').next().unwrap_or(lines));
        }
        text.push(b'\n');
    }

    fn lines(&self, frame: FrameId) -> &[u8] {
        self.frames[frame.index() / BLOCK].get(frame.index() % BLOCK)
    }
}

fn task_text(recording: &Recording, task: &Task) -> (Vec<u8>, usize) {
    let comm = &recording.comms[task.comm];
    let comm = if comm.trim().is_empty() { "[unknown]".into() } else { escaped(comm) };
    let cpu = if task.cpu < 0 { String::new() } else { format!(" [{:03}]", task.cpu) };
    (format!("{comm} {:5}{cpu} ", task.tid.max(-1)).into_bytes(), comm.len())
}

fn chain_lines(profile: &Profile) -> Vec<Jagged<u8>> {
    let Profile { recording, names } = profile;
    let whose = |object: &Object| {
        let of_guest = guest_spelling(recording.machines[object.machine].role, &object.name);
        let own = if object.kind == ObjectKind::Kernel { &object.name } else { &object.path };
        format!(" ({})\n", escaped(of_guest.as_ref().unwrap_or(own)))
    };
    let objects: Vec<_> = names.objects.iter().map(whose).collect();
    let functions: Vec<_> = names.functions.iter().map(|it| escaped(&it.name)).collect();
    let push_line = |text: &mut Vec<u8>, frame: FrameId, symbolized: &SymbolizedFrame| {
        text.push(b'\t');
        push_number::<16>(text, recording.frames[frame].location.number(), 16, b' ');
        text.push(b' ');
        let mut ending = objects[symbolized.object.index()].as_str();
        if let Ok(id) = symbolized.function {
            text.extend_from_slice(functions[id.index()].as_bytes());
            text.extend_from_slice(b"+0x");
            push_number::<16>(text, names.offset(frame), 0, b' ');
            ending = if names.functions[id].inlined { " (inlined)\n" } else { ending };
        } else {
            text.extend_from_slice(b"[unknown]");
        }
        text.extend_from_slice(ending.as_bytes());
    };
    let block = |first: usize| {
        let (mut block, mut text) = (Jagged::default(), Vec::new());
        for frame in (first..recording.frames.len()).take(BLOCK).map(FrameId::from) {
            names.symbolized(frame).iter().for_each(|it| push_line(&mut text, frame, it));
            block.push(text.drain(..));
        }
        block
    };
    (0..recording.frames.len()).into_par_iter().step_by(BLOCK).map(block).collect()
}

/// Several times faster than `write!`, which would take most of a sample's time.
fn push_number<const BASE: u64>(text: &mut Vec<u8>, mut number: u64, width: usize, padding: u8) {
    let mut digits = [padding; 20];
    let mut start = digits.len();
    while number > 0 || start == digits.len() {
        start -= 1;
        digits[start] = b"0123456789abcdef"[(number % BASE) as usize];
        number /= BASE;
    }
    text.extend_from_slice(&digits[start.min(digits.len() - width)..]);
}

#[cfg(test)]
mod tests {
    use kernray_model::RuntimeAddress;
    use kernray_model::query::Filter;

    use super::*;
    use crate::fixture;

    fn script(stack: &str, cpu: i32, chains: bool) -> String {
        let mut profile = fixture::profile(&[(stack, 1)]);
        profile.recording.tasks[0] = Task { tid: 112, cpu, ..Task::default() };
        let sample = &mut profile.recording.samples[0];
        sample.time = 22_068_606_999;
        sample.address = RuntimeAddress(0x55a9_cd16_8097);
        fixture::text(|out| write(out, &Filter::default().select(&profile), chains))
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
        profile.recording.samples =
            (0..30_000).map(|it| Sample { task: it.into(), ..first }).collect();
        let text = fixture::text(|out| write(out, &Filter::default().select(&profile), false));
        let tids = text.lines().map(|line| line.split_whitespace().nth(1).unwrap());
        assert!(tids.eq((0..30_000).map(|tid| tid.to_string())));
    }
}
