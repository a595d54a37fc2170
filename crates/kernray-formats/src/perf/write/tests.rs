use kernray_files::{Allowance, Blob};
use kernray_model::Detail;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::Progress;
use crate::bundle::Label;
use crate::perf::abi::{flag, kind, misc};
use crate::perf::{PerfData, extra};

fn description(compression_level: Option<i32>) -> Description {
    let (fields, flags) = (EventAttr::COMMON_FIELDS, flag::SAMPLE_ID_ALL);
    let attr = EventAttr { kind: 1, period_or_frequency: 1, fields, flags, ..Default::default() };
    let events =
        vec![RecordedEvent { name: "cpu-clock".into(), attr, ids: vec![1], is_member: false }];
    Description { events, compression_level, ..Description::default() }
}

fn add_sample(batch: &mut Batch, cpumode: u16, address: u64, time: u64) {
    let fields = Fields::default().u64(address).i32(7).i32(7).words(&[time, 0]);
    fields.into_record(kind::SAMPLE, cpumode, &mut batch.records).unwrap();
}

/// The file before it is finished, and after.
fn written(description: Description, is_pipe: bool, batches: &[Batch]) -> [Vec<u8>; 2] {
    let file = tempfile::NamedTempFile::new().unwrap();
    let out = file.reopen().unwrap();
    let sink = if is_pipe { Sink::Pipe(Box::new(out)) } else { Sink::File(out) };
    let mut writer = Writer::new(sink, description).unwrap();
    batches.iter().for_each(|batch| writer.write(batch).unwrap());
    let unfinished = std::fs::read(file.path()).unwrap();
    writer.finish().unwrap();
    [unfinished, std::fs::read(file.path()).unwrap()]
}

fn open(bytes: Vec<u8>) -> PerfData {
    PerfData::open(Blob::Memory(bytes), Vec::new(), Allowance::of(0), &Progress::default()).unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn all_that_was_written_is_read_back(
        sizes in prop::collection::vec((0..3000u64, 0..200_000usize), 1..4),
        is_pipe: bool,
        level in prop::option::of(Just(1)),
    ) {
        let contents = |len| (0..len).map(|index| (index % 251) as u8).collect::<Vec<_>>();
        let batch = |&(samples, len): &(u64, usize)| {
            let mut batch = description(level).batch();
            batch.file(Label::default(), &contents(len));
            (0..samples).for_each(|time| add_sample(&mut batch, misc::KERNEL, time * 977, time));
            batch
        };
        let batches: Vec<_> = sizes.iter().map(batch).collect();
        for (bytes, notes) in written(description(level), is_pipe, &batches).into_iter().zip([1, 0]) {
            let data = open(bytes);
            let files = data.saved_files().iter().map(|(_, file)| file.clone().into_bytes().unwrap());
            prop_assert!(files.eq(sizes.iter().map(|&(_, len)| contents(len))));
            let recording = data.read(&Detail::default(), &Progress::default()).unwrap();
            prop_assert_eq!(recording.records, sizes.iter().map(|(samples, _)| samples).sum::<u64>());
            prop_assert_eq!(recording.notes.len(), notes);
        }
    }
}

#[test]
fn a_later_version_is_passed_over_with_a_warning() {
    let mut batch = description(None).batch();
    batch.file(Label::default(), b"symbols");
    let version = 8 + extra::SIGNATURE.len();
    batch.extras[version..version + 2].copy_from_slice(&2u16.to_ne_bytes());
    let data = open(description(None).file(&[&batch.extras]));
    assert!(data.saved_files().is_empty());
    assert_eq!(data.outline().notes[0].fix.as_deref(), Some("upgrade kernray"));
}
