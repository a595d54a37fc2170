//! A killed, cut or overwritten recording gives every sample that can be trusted.

use std::io::{Read, Write};
use std::ops::Range;
use std::sync::{LazyLock, OnceLock};

use proptest::prelude::*;
use proptest::sample::{Index, select};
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
fn cut_after_all_that_was_compressed_as_a_whole() {
    for file in [gzip(&recording().pipe()), xz(&recording().pipe())] {
        let report = report(&file[..file.len() - 4]);
        assert_eq!(report.names(), ["schedule: 40", "vfs_read: 60"]);
        report.fix("truncated");
    }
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

fn field(file: &[u8], at: usize, size: usize) -> usize {
    file[at..at + size].iter().rev().fold(0, |value, &byte| value << 8 | usize::from(byte))
}

/// Where each sample of a sound, little-endian recording lies.
fn samples_in(file: &[u8]) -> Vec<Range<usize>> {
    let number = |at, size| field(file, at, size);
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

/// The example in each of the forms that a recording is stored in.
#[derive(Clone, Copy, Debug)]
enum Form {
    Pipe,
    CompressedRecords,
    Gzip,
    Xz,
    Zstd,
    Bundle,
}

/// A file, and for some of its lengths how many samples are whole by then.
type Stored = (Vec<u8>, Vec<(usize, usize)>);

/// Compressed data can be read only up to the end of a block, so these are short.
const BLOCK: usize = 8 << 10;

impl Form {
    const ALL: &[Self] =
        &[Self::Pipe, Self::CompressedRecords, Self::Gzip, Self::Xz, Self::Zstd, Self::Bundle];

    fn stored(self) -> &'static Stored {
        static ALL: [OnceLock<Stored>; Form::ALL.len()] = [const { OnceLock::new() }; _];
        ALL[self as usize].get_or_init(|| self.store())
    }

    fn store(self) -> Stored {
        let (plain, samples) = (example(), samples_in(&example()));
        let whole_in = |len: usize| samples.iter().filter(|sample| sample.end <= len).count();
        let records = field(&plain, 40, 8)..field(&plain, 40, 8) + field(&plain, 48, 8);
        let (mut file, mut marks) = (Vec::new(), Vec::new());
        // Each block is a stream of its own, or ends in a flush.
        let mut blocks = |file: &mut Vec<u8>,
                          bytes: &[u8],
                          at: isize,
                          pack: &mut dyn FnMut(&[u8]) -> Vec<u8>| {
            for (block, end) in bytes.chunks(BLOCK).zip((BLOCK..).step_by(BLOCK)) {
                file.extend(pack(block));
                marks.push((file.len(), whole_in(end.saturating_add_signed(at))));
            }
        };
        match self {
            Self::Pipe => {
                file = pipe_header(&plain);
                let end = |sample: &Range<usize>| file.len() + sample.end - records.start;
                marks = samples.iter().map(end).zip(1..).collect();
                file.extend(&plain[records]);
            }
            Self::CompressedRecords => {
                let mut stream = zstd::Encoder::new(Vec::new(), 1).unwrap();
                file = pipe_header(&plain);
                blocks(&mut file, &plain[records.clone()], records.start as isize, &mut |block| {
                    stream.write_all(block).and_then(|()| stream.flush()).unwrap();
                    record(PerfData::COMPRESSIONS[0], &std::mem::take(stream.get_mut()))
                });
            }
            Self::Gzip => blocks(&mut file, &plain, 0, &mut gzip),
            Self::Xz => blocks(&mut file, &plain, 0, &mut xz),
            Self::Zstd => blocks(&mut file, &plain, 0, &mut zstd),
            Self::Bundle => {
                let start = ARCHIVE.windows(8).position(|it| it == b"PERFILE2").unwrap();
                blocks(&mut file, &ARCHIVE, -(start as isize), &mut zstd);
            }
        }
        (file, marks)
    }
}

/// A bundle of the example and one of its kernels' lists, decompressed.
static ARCHIVE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut list = String::new();
    let packed = std::fs::read(format!("{}/host.kallsyms.xz", example::FOLDER)).unwrap();
    lzma_rust2::XzReader::new(&packed[..], false).take(30_000).read_to_string(&mut list).unwrap();
    let lab = Lab::empty().with("perf.data", example()).with("list", list);
    lab.output("bundle --symbols-from host=list --trust-symbols -o b");
    zstd::decode_all(std::fs::File::open(lab.path("b")).unwrap()).unwrap()
});

fn record(kind: u32, body: &[u8]) -> Vec<u8> {
    X86_64.bytes().u32(kind).u16(0).u16(8 + body.len() as u16).raw(body).data
}

/// What would stand before the records of a file with one event, had perf written it to a pipe.
fn pipe_header(file: &[u8]) -> Vec<u8> {
    const ATTR: u32 = 64;
    let attr = &file[field(file, 24, 8)..][..field(file, 16, 8) - 16];
    [&b"PERFILE2"[..], &16_u64.to_le_bytes(), &record(ATTR, attr)].concat()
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
    fn nor_in_any_other_form(form in select(Form::ALL), at: Index) {
        let (file, marks) = form.stored();
        let len = at.index(file.len());
        let (before, after) = marks.split_at(marks.partition_point(|&(end, _)| end <= len));
        let least = before.last().map_or(0, |&(_, whole)| whole);
        let most = match form {
            Form::Pipe => least,
            _ => after.first().map_or(least, |&(_, whole)| whole),
        };
        let read = samples_read(&file[..len]);
        prop_assert!((least..=most).contains(&read), "read {read}, not {least} to {most}");
    }

    #[test]
    fn junk_in_any_form_never_crashes(
        form in select(Form::ALL),
        changes in prop::collection::vec(any::<(Index, u8)>(), 1..12),
    ) {
        let is_bundle = matches!(form, Form::Bundle);
        let mut file = if is_bundle { ARCHIVE.clone() } else { form.stored().0.clone() };
        for (at, byte) in changes {
            // A bundle's own part is at its start.
            let len = if is_bundle && byte % 4 == 0 { 2048 } else { file.len() };
            file[at.index(len)] = byte;
        }
        // Junk can make one sample out of each record that it hits.
        prop_assert!(samples_read(&file) <= example::SAMPLES as usize + 12);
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
