//! A simulated machine, whose CPUs' buffers are written out of order and lose records.

use std::collections::BTreeSet;

use super::tracepoints::*;
use super::*;

const CPUS: usize = 4;
const THREADS: u32 = 9;
const LOST: u32 = 2;
const FINISHED_ROUND: u32 = 68;

/// A thread, and the start and length of its wait.
type Wait = (u32, u64, u64);

struct Random(u64);

impl Random {
    fn below(&mut self, limit: u64) -> u64 {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) % limit
    }
}

/// In `lossy` rounds, one CPU's buffer fills up early.
fn simulate(seed: u64, lossy: &[usize]) -> (Traced<'static>, BTreeSet<Wait>) {
    let (mut random, mut it) = (Random(seed), Traced::new(PerfData::new(X86_64), &[SWITCH]));
    let (mut running, mut since) = ([0; CPUS], [None; 1 + THREADS as usize]);
    let (mut time, mut waits, mut has_lost) = (0, BTreeSet::new(), [false; CPUS]);
    let mut file = Vec::new();
    for round in 0..8 {
        let mut buffers = [const { Vec::new() }; CPUS];
        let full = lossy.contains(&round).then(|| random.below(CPUS as u64) as usize);
        for step in 0..700 {
            time += 1 + random.below(9);
            let (cpu, next) =
                (random.below(CPUS as u64) as usize, random.below(1 + u64::from(THREADS)) as u32);
            if next != 0 && running.contains(&next) {
                continue;
            }
            let prev = std::mem::replace(&mut running[cpu], next);
            waits.extend(
                since[next as usize].filter(|_| next != 0).map(|start| (next, start, time - start)),
            );
            since[prev as usize] = Some(time);
            if full == Some(cpu) && step > 500 {
                has_lost[cpu] = true;
                continue;
            }
            it.at(time).on(cpu as u32).by(prev, prev);
            if std::mem::take(&mut has_lost[cpu]) {
                it.notice(LOST, 0, &[1, 0, 5, 0]);
            }
            it.hit(
                "switch",
                &format!("prev_comm=t{prev} prev_pid={prev} prev_state=1 next_pid={next}"),
            );
            buffers[cpu].append(&mut it.data.records);
        }
        it.data.push(FINISHED_ROUND, 0, X86_64.bytes());
        file.extend(buffers.into_iter().flatten().chain(it.data.records.drain(..)));
    }
    it.data.records = file;
    (it, waits)
}

fn found(file: Vec<u8>) -> BTreeSet<Wait> {
    let lab = Lab::empty().with("perf.data", file).with("kallsyms", HOST_KERNEL.kallsyms());
    let wait = |(track, _, start, length): (String, String, u64, u64)| {
        Some((track.strip_suffix(": off-cpu")?.split(' ').nth(1)?.parse().ok()?, start, length))
    };
    slices(&lab, "--event off-cpu").into_iter().filter_map(wait).collect()
}

#[track_caller]
fn assert_most_and_no_others(found: &BTreeSet<Wait>, waits: &BTreeSet<Wait>) {
    assert_eq!(Vec::from_iter(found.difference(waits)), [&(0, 0, 0); 0], "these are invented");
    assert!(2 * found.len() > waits.len() && found.len() < waits.len(), "{}", found.len());
}

#[test]
fn every_wait_is_found_in_whatever_order_the_buffers_come() {
    for seed in 0..3 {
        let (it, waits) = simulate(seed, &[]);
        assert_eq!(found(it.data.file()), waits);
        assert_eq!(found(it.data.compressed(PerfData::COMPRESSIONS[0], 9000).file()), waits);
    }
}

#[test]
fn lost_records_invent_no_wait() {
    for seed in 0..4 {
        let (it, waits) = simulate(seed, &[1, 4, 5]);
        assert_most_and_no_others(&found(it.data.file()), &waits);
        let report = report(&lab(&it), "off-cpu", "comm", "");
        assert!(report.fix("incomplete-intervals").contains("larger buffers"));
    }
}

#[test]
fn nor_does_damage() {
    for seed in 0..4 {
        let (it, waits) = simulate(seed, &[]);
        let (mut file, start) = (it.data.file(), it.data.offset_of(1500 + 60 * seed as usize));
        file[start..start + 6000].fill(0xff);
        assert_most_and_no_others(&found(file), &waits);
    }
}

/// The last round has some CPUs' records and lacks the others'.
#[test]
fn nor_does_a_recording_that_was_cut() {
    for seed in 0..4 {
        let (mut it, waits) = simulate(seed, &[]);
        let last = it.data.records.pop().unwrap();
        it.data.records.truncate(it.data.records.len() - 200);
        it.data.records.push(last[..4].into());
        assert_most_and_no_others(&found(it.data.pipe()), &waits);
    }
}

#[test]
fn no_bytes_make_pairing_panic() {
    let (lab, mut random) = (intel_lab(), Random(1));
    let sound = std::fs::read(lab.path("perf.data")).unwrap();
    let number = |at: usize| u64::from_le_bytes(*sound[at..].first_chunk().unwrap());
    let (records, size) = (number(40), number(48));
    for round in 0..40 {
        let mut file = sound.clone();
        for _ in 0..25 {
            let offset = (records + random.below(size - 4)) as usize;
            file[offset..offset + 4].fill([0, 1, 0x7f, 0xff][random.below(4) as usize]);
        }
        lab.write("perf.data", file);
        let command = [
            "export --format trace",
            "report -e wall",
            "kvm -i perf.data stat report",
            "spans -e vm-exit",
        ];
        let outcome = lab.run(command[round % 4]);
        assert_eq!(outcome.status, Some(0), "{}", outcome.stderr);
    }
}
