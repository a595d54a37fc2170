//! Finds the long runs of samples on all CPUs, so that the serial walk need not read them.
//!
//! A thread begins in the middle of the file, and may take for a record what is none. That does no
//! harm: the walk skips a run only from a record that it has reached by itself.

use std::io;
use std::ops::Range;

use kernray_files::Blob;
use rayon::prelude::*;

use super::abi::kind;
use super::cursor::Endian;
use super::walk::{Step, Walker};
use crate::Progress;

/// How much one thread skims at a time.
pub const PART: u64 = 4 << 20;
/// A shorter run is quicker to read than to skip.
const MIN_RUN: u64 = 2 << 10;

/// In order. Each leads from a sample of the host's, over nothing but those, to a known header.
pub fn sample_runs(
    part: u64,
    blob: &Blob,
    endian: Endian,
    records: &Range<u64>,
    progress: &Progress,
) -> io::Result<Vec<Range<u64>>> {
    let in_part = |number: u64| -> io::Result<_> {
        let start = records.start + number * part;
        let end = records.end.min(start + part);
        let (mut walker, mut runs) = (Walker::new(blob, endian, start..end), Vec::new());
        while let Some(step) = walker.step()? {
            if let Step::Record(record) = step
                && record.header.kind == kind::SAMPLE
            {
                let run = record.end()..walker.skip_host_samples();
                runs.extend((run.end - run.start >= MIN_RUN).then_some(run));
            }
        }
        progress.advance(end - start);
        Ok(runs)
    };
    let parts = (0..records.end.saturating_sub(records.start).div_ceil(part)).into_par_iter();
    Ok(parts.map(in_part).collect::<io::Result<Vec<_>>>()?.concat())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn record(kind: u32, body: &[u8]) -> Vec<u8> {
        let size = (8 + body.len()) as u16;
        [&kind.to_le_bytes()[..], &[1, 0], &size.to_le_bytes(), body].concat()
    }

    /// A long sample holds what looks like records, as the copied stack of a profiler may.
    fn any_record() -> impl Strategy<Value = Vec<u8>> {
        prop_oneof![
            60 => (1..30usize).prop_map(|words| record(kind::SAMPLE, &vec![0xee; 8 * words])),
            2 => Just(record(kind::SAMPLE, &record(kind::SAMPLE, &[7; 56]).repeat(100))),
            1 => Just(record(kind::FORK, &[1; 24])),
        ]
    }

    /// Every stretch that is no sample, and whether it is a record.
    fn walk(mut walker: Walker, in_runs: bool) -> Vec<(Range<u64>, bool)> {
        let mut seen = Vec::new();
        while let Some(step) = walker.step().unwrap() {
            match step {
                Step::Record(it) if it.header.kind != kind::SAMPLE => {
                    seen.push((it.offset..it.end(), true))
                }
                Step::Record(_) => _ = in_runs.then(|| walker.skip_host_samples()),
                Step::Damage(range) | Step::Cut(range) => seen.push((range, false)),
            }
        }
        seen
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 24, ..Default::default() })]

        #[test]
        fn skipping_sees_what_stepping_does(
            records in prop::collection::vec(any_record(), 600..1200),
            damage in prop::collection::vec(any::<prop::sample::Index>(), 0..4),
            part in 9000..40_000u64,
        ) {
            let mut bytes = records.concat();
            for index in damage {
                let start = index.index(bytes.len() - 300);
                bytes[start..start + 300].fill(0xff);
            }
            let (all, blob) = (0..bytes.len() as u64, Blob::Memory(bytes));
            let runs = sample_runs(part, &blob, Endian::Little, &all, &Progress::default()).unwrap();
            let walker = || Walker::new(&blob, Endian::Little, all.clone());
            prop_assert!(!runs.is_empty());
            prop_assert_eq!(walk(walker().skipping(&runs), true), walk(walker(), false));
        }
    }
}
