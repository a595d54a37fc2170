//! Packs samples by frame-of-reference coding: each field is stored as its distance from the
//! block's least value, in as few bytes as the greatest needs. A sample then takes about 16 bytes.

use std::io;

use super::{Batch, TimedSample};
use crate::{EventId, PayloadId, Piece, RuntimeAddress, Sample, Spill, Stack, TaskId};

const FIELDS: usize = 10;
/// Fields are read and written as whole words, so the last one needs room after it.
const WORD: usize = 8;

#[derive(Clone)]
pub struct Block {
    len: usize,
    bases: [u64; FIELDS],
    /// In bytes.
    widths: [u8; FIELDS],
    /// A row of fields for each sample, a spare word, and the addresses of stray callers.
    bytes: Piece,
}

impl Block {
    /// It leaves out the stacks, which the sums have.
    pub fn pack(samples: &[TimedSample], batch: &Batch, spill: &Spill) -> Self {
        let all = || samples.iter().map(|it| fields(it, batch.strays(it).len()));
        let (mut bases, mut greatest) = ([u64::MAX; FIELDS], [0; FIELDS]);
        for fields in all() {
            bases = std::array::from_fn(|at| bases[at].min(fields[at]));
            greatest = std::array::from_fn(|at| greatest[at].max(fields[at]));
        }
        let bits = |at: usize| u64::BITS - greatest[at].saturating_sub(bases[at]).leading_zeros();
        let widths = std::array::from_fn(|at| bits(at).div_ceil(8) as u8);
        let row = usize::from(widths.iter().sum::<u8>());
        let (mut rows, mut end) = (vec![0; samples.len() * row + WORD], 0);
        for fields in all() {
            for at in 0..FIELDS {
                rows[end..end + WORD].copy_from_slice(&(fields[at] - bases[at]).to_le_bytes());
                end += usize::from(widths[at]);
            }
        }
        for address in samples.iter().flat_map(|it| batch.strays(it)) {
            rows.extend_from_slice(&address.to_le_bytes());
        }
        Self { len: samples.len(), bases, widths, bytes: spill.keep(&rows) }
    }

    pub fn unpack(&self, batch: &mut Batch) -> io::Result<()> {
        let (bytes, mut start) = (self.bytes.read()?, 0);
        let row = usize::from(self.widths.iter().sum::<u8>());
        let (rows, strays) = bytes.split_at(self.len * row + WORD);
        let mut strays = strays.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word));
        let masks = self.widths.map(|width| ((1u128 << (8 * width)) - 1) as u64);
        for _ in 0..self.len {
            let mut fields = self.bases;
            for at in 0..FIELDS {
                let mut word = [0; WORD];
                word.copy_from_slice(&rows[start..start + WORD]);
                fields[at] += u64::from_le_bytes(word) & masks[at];
                start += usize::from(self.widths[at]);
            }
            let (timed, count) = from_fields(fields);
            batch.push(timed, strays.by_ref().take(count));
        }
        Ok(())
    }
}

#[inline(always)]
fn fields(timed: &TimedSample, strays: usize) -> [u64; FIELDS] {
    let &TimedSample { sample, sum, payload, order, .. } = timed;
    let Sample { time, address, count, period, event, task, .. } = sample;
    let [event, task, sum, payload, order] =
        [event.0, task.0, sum, payload.0, order].map(u64::from);
    [time, address.0, count, period, event, task, sum, payload, order, strays as u64]
}

#[inline(always)]
fn from_fields(fields: [u64; FIELDS]) -> (TimedSample, usize) {
    let [time, address, count, period, event, task, sum, payload, order, strays] = fields;
    let (event, task, address) =
        (EventId(event as u32), TaskId(task as u32), RuntimeAddress(address));
    let timed = TimedSample {
        sample: Sample { event, task, stack: Stack::default(), time, address, count, period },
        sum: sum as u32,
        payload: PayloadId(payload as u32),
        order: order as u32,
        strays: 0,
    };
    (timed, strays as usize)
}
