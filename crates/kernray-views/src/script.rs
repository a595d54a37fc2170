//! One entry for each sample, laid out as `perf script` does, for the tools that read that.

use std::io::{self, Write};

use kernray_model::query::{Filter, Selection};
use kernray_model::{Frame, Jagged, ObjectKind, Profile, Role, Sample, Site};
use rayon::prelude::*;

use crate::text::escaped;

/// Samples that one thread formats at a time.
const BLOCK: usize = 1024;

/// Without `chains`, every sample takes one line.
pub fn write(
    out: &mut dyn Write,
    profile: &Profile,
    filter: &Filter,
    chains: bool,
) -> io::Result<()> {
    let printer = Printer::new(profile, filter, chains);
    let blocks = 4 * rayon::current_num_threads();
    let (mut ready, mut next) = (vec![Vec::new(); blocks], vec![Vec::new(); blocks]);
    // Each batch is written while the one after it is formatted; an empty one flushes the last.
    for batch in profile.recording.samples.chunks(blocks * BLOCK).chain([&[][..]]) {
        rayon::in_place_scope(|scope| {
            scope.spawn(|_| printer.print_batch(batch, &mut next));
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
    profile: &'a Profile,
    selection: Selection<'a>,
    chains: bool,
    comms: Vec<String>,
    events: Vec<String>,
    /// For each frame, its lines in a call chain.
    frames: Jagged<u8>,
}

/// What stands before the function in a chain's line: a tab and an address.
const ADDRESS_FIELD: usize = 17;

impl<'a> Printer<'a> {
    fn new(profile: &'a Profile, filter: &'a Filter, chains: bool) -> Self {
        let Profile { recording, names } = profile;
        let comm = |comm: &String| match comm.trim() {
            "" => "[unknown]".into(),
            _ => escaped(comm).into_owned(),
        };
        let width = recording.events.iter().map(|event| event.name.len()).max().unwrap_or(0);
        let events = recording.events.iter().map(|e| format!(" {:>width$}: ", escaped(&e.name)));
        let lines = |(frame, sites): (&Frame, &[Site])| {
            let lines: String = sites.iter().map(|site| chain_line(profile, frame, site)).collect();
            lines.into_bytes()
        };
        Self {
            profile,
            selection: filter.select(profile),
            chains,
            comms: recording.comms.iter().map(comm).collect(),
            events: events.collect(),
            frames: recording.frames.iter().zip(names.sites.iter()).map(lines).collect(),
        }
    }

    fn print_batch(&self, batch: &[Sample], texts: &mut [Vec<u8>]) {
        texts.iter_mut().for_each(Vec::clear);
        batch.par_chunks(BLOCK).zip(texts).for_each(|(block, text)| {
            for sample in block.iter().filter(|sample| self.selection.has(sample)) {
                self.print(sample, text);
            }
        });
    }

    fn print(&self, sample: &Sample, text: &mut Vec<u8>) {
        let recording = &self.profile.recording;
        let has_chain = self.chains && recording.events[sample.event].has_stacks;
        let comm = self.comms[sample.comm.index()].as_bytes();
        push_padded(text, comm, if has_chain { 0 } else { 16 }, b' ');
        text.push(b' ');
        match u64::try_from(sample.tid) {
            Ok(tid) => push_number::<10>(text, tid, 5, b' '),
            Err(_) => text.extend_from_slice(b"   -1"),
        }
        if let Ok(cpu) = u64::try_from(sample.cpu) {
            text.extend_from_slice(b" [");
            push_number::<10>(text, cpu, 3, b'0');
            text.push(b']');
        }
        text.push(b' ');
        push_number::<10>(text, sample.time / 1_000_000_000, 5, b' ');
        text.push(b'.');
        push_number::<10>(text, sample.time % 1_000_000_000 / 1000, 6, b'0');
        text.extend_from_slice(b": ");
        push_number::<10>(text, sample.period, 10, b' ');
        text.extend_from_slice(self.events[sample.event.index()].as_bytes());
        if has_chain {
            text.push(b'\n');
            for frame in recording.stack(sample.stack) {
                text.extend_from_slice(self.frames.get(frame.index()));
            }
        } else {
            text.push(b' ');
            push_number::<16>(text, sample.address.0, 16, b' ');
            let lines = &self.frames.get(recording.leaf(sample).index())[ADDRESS_FIELD..];
            text.extend_from_slice(lines.split(|&byte| byte == b'\n').next().unwrap_or(lines));
        }
        text.push(b'\n');
    }
}

fn chain_line(profile: &Profile, frame: &Frame, site: &Site) -> String {
    let Profile { recording, names } = profile;
    let object = &names.objects[site.object];
    let function = site.function.ok().map(|id| &names.functions[id]);
    let name = function.map_or("[unknown]".into(), |f| format!("{}+{:#x}", f.name, site.offset));
    let of_guest = guest_spelling(recording.machines[object.machine].role, &object.name);
    let whose = match &of_guest {
        _ if function.is_some_and(|function| function.inlined) => "inlined",
        Some(spelling) => spelling,
        None if object.kind == ObjectKind::Kernel => &object.name,
        None => &object.path,
    };
    format!("\t{:16x} {} ({})\n", frame.place.number(), escaped(&name), escaped(whose))
}

fn push_padded(text: &mut Vec<u8>, word: &[u8], width: usize, padding: u8) {
    text.resize(text.len() + width.saturating_sub(word.len()), padding);
    text.extend_from_slice(word);
}

/// Several times faster than `write!`, which would take most of a sample's time.
fn push_number<const BASE: u64>(text: &mut Vec<u8>, mut number: u64, width: usize, padding: u8) {
    let mut digits = [padding; 20];
    let mut start = digits.len();
    loop {
        start -= 1;
        digits[start] = b"0123456789abcdef"[(number % BASE) as usize];
        number /= BASE;
        if number == 0 {
            break;
        }
    }
    text.extend_from_slice(&digits[start.min(digits.len() - width)..]);
}

#[cfg(test)]
mod tests {
    use kernray_model::RuntimeAddress;

    use super::*;
    use crate::fixture;

    fn script(stack: &str, cpu: i32, chains: bool) -> String {
        let mut profile = fixture::profile(&[(stack, 1)]);
        let sample = &mut profile.recording.samples[0];
        (sample.tid, sample.cpu, sample.time) = (112, cpu, 22_068_606_999);
        sample.address = RuntimeAddress(0x55a9_cd16_8097);
        fixture::text(|out| write(out, &profile, &Filter::default(), chains))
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
        profile.recording.samples = (0..30_000).map(|tid| Sample { tid, ..first }).collect();
        let text = fixture::text(|out| write(out, &profile, &Filter::default(), false));
        let tids = text.lines().map(|line| line.split_whitespace().nth(1).unwrap());
        assert!(tids.eq((0..30_000).map(|tid| tid.to_string())));
    }
}
