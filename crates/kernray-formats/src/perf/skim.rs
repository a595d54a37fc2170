//! Finds the long runs of samples on all CPUs, so that the serial walk need not read them.
//!
//! A thread begins in the middle of the file, and may take for a record what is none. That does no
//! harm: the walk takes a leap only from a place that it has reached by itself.

use std::io;
use std::ops::Range;

use kernray_files::Blob;
use rayon::prelude::*;

use super::abi::kind;
use super::cursor::Endian;
use super::walk::{Step, Walker};
use crate::Progress;

const PART: u64 = 4 << 20;
/// Reading on is quicker than a shorter leap.
const SHORTEST: u64 = 2 << 10;

/// In order. Each leads from a sample of the host's, over nothing but those, to a familiar header.
pub fn leaps(
    blob: &Blob,
    endian: Endian,
    records: &Range<u64>,
    progress: &Progress,
) -> io::Result<Vec<Range<u64>>> {
    let in_part = |number: u64| -> io::Result<_> {
        let start = records.start + number * PART;
        let end = records.end.min(start + PART);
        let (mut walker, mut leaps) = (Walker::new(blob, endian, start..end), Vec::new());
        while let Some(step) = walker.step()? {
            if let Step::Record(record) = step
                && record.header.kind == kind::SAMPLE
            {
                let leap = record.end()..walker.pass_host_samples();
                leaps.extend((leap.end - leap.start >= SHORTEST).then_some(leap));
            }
        }
        progress.advance(end - start);
        Ok(leaps)
    };
    let parts = (0..records.end.saturating_sub(records.start).div_ceil(PART)).into_par_iter();
    Ok(parts.map(in_part).collect::<io::Result<Vec<_>>>()?.concat())
}
