//! A killed, cut or overwritten recording gives every sample that can be trusted.

use std::ops::Range;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::example;
use crate::support::*;

/// Two other records, then 40 samples in one function and 60 in another.
fn recording() -> PerfData {
    let mut data = LINUX.recording();
    data.samples(40, in_kernel(LINUX.inside("schedule")));
    data.samples(60, in_kernel(LINUX.inside("vfs_read")));
    data
}

fn report(file: &[u8]) -> Report {
    let lab = Lab::empty().with("perf.data", file).with("kallsyms", LINUX.kallsyms());
    lab.report("--kallsyms kallsyms")
}

#[test]
fn killed() {
    let report = report(&recording().killed_file());
    assert_eq!(report.names(), ["schedule: 40", "vfs_read: 60"]);
    report.fix("truncated");
}

#[test]
fn cut_inside_a_sample() {
    let data = recording();
    let pipe = data.pipe();
    let half_a_sample = data.records[2].len() / 2;
    for file in
        [&data.file()[..data.offset_of(102) - half_a_sample], &pipe[..pipe.len() - half_a_sample]]
    {
        let report = report(file);
        assert_eq!(report.names(), ["schedule: 40", "vfs_read: 59"]);
        report.fix("truncated");
    }
}

#[test]
fn cut_after_the_last_sample() {
    let file = recording().file();
    let report = report(&file[..file.len() - 200]);
    assert_eq!(report.names(), ["schedule: 40", "vfs_read: 60"]);
    report.fix("truncated");
}

#[test]
fn cut_inside_a_compressed_stream() {
    let data = recording();
    let first_half = data.records[..52].concat().len();
    let mut data = data.compressed(PerfData::COMPRESSIONS[0], first_half);
    data.records[1].truncate(20);
    data.records.truncate(2);
    let report = report(&data.killed_file());
    assert_eq!(report.names(), ["schedule: 40", "vfs_read: 10"]);
    report.fix("truncated");
}

#[test]
fn overwritten_in_the_middle() {
    let data = recording();
    for junk in [0x00, 0xff, b'x'] {
        let mut file = data.file();
        // From inside the address of one sample, to the end of the tenth from there.
        file[data.offset_of(10) + 17..data.offset_of(20)].fill(junk);
        let report = report(&file);
        assert_eq!(report.names(), ["schedule: 30", "vfs_read: 60"], "{junk:#x}");
        report.fix("damaged");
    }
}

/// Where each sample of a sound, little-endian recording lies.
fn samples_in(file: &[u8]) -> Vec<Range<usize>> {
    let number = |at: usize, size: usize| {
        file[at..at + size].iter().rev().fold(0, |value, &byte| value << 8 | usize::from(byte))
    };
    let (mut start, mut samples) = (number(40, 8), Vec::new());
    while start < number(40, 8) + number(48, 8) {
        let end = start + number(start + 6, 2);
        samples.extend((number(start, 4) == 9).then_some(start..end));
        start = end;
    }
    samples
}

fn example() -> Vec<u8> {
    std::fs::read(format!("{}/perf.data", example::FOLDER)).unwrap()
}

/// The samples read, or none after a clear refusal.
fn samples_read(file: &[u8]) -> usize {
    let outcome = Lab::empty().with("perf.data", file).run("report --format json");
    match outcome.status {
        Some(0) => Report::parse(&outcome.stdout).samples() as usize,
        Some(1) if outcome.stderr.contains("perf.data") => 0,
        _ => panic!("{outcome:?}"),
    }
}

proptest! {
    #![proptest_config(Config {
        cases: 48,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn no_whole_sample_before_a_cut_is_lost(len in prop_oneof![1 => 0..600_usize, 4 => 0..example().len()]) {
        let file = example();
        let whole = samples_in(&file).iter().filter(|sample| sample.end <= len).count();
        prop_assert_eq!(samples_read(&file[..len]), whole);
    }

    #[test]
    fn junk_among_the_records_costs_only_the_samples_near_it(
        start in 1000..159_000_usize,
        junk in prop::collection::vec(any::<u8>(), 1..600),
    ) {
        let mut file = example();
        let samples = samples_in(&file);
        file[start..][..junk.len()].copy_from_slice(&junk);
        let near = start - 256..start + junk.len() + 256;
        let far = samples.iter().filter(|sample| !near.contains(&sample.start)).count();
        let read = samples_read(&file);
        prop_assert!((far..=samples.len()).contains(&read), "read {read} of at least {far}");
    }

    #[test]
    fn junk_in_the_header_or_features_never_crashes(
        changes in prop::collection::vec((prop_oneof![0..424_usize, 160_000..example().len()], any::<u8>()), 1..12),
    ) {
        let mut file = example();
        for (offset, byte) in changes {
            file[offset] = byte;
        }
        prop_assert!(samples_read(&file) <= example::SAMPLES as usize);
    }
}
