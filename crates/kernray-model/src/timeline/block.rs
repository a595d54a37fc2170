//! Packs samples by frame-of-reference coding: each field is stored as its distance from the
//! block's least value, in as few bytes as the greatest needs. A sample then takes about 16 bytes.

use std::io;

use super::TimedSample;
use crate::{EventId, PayloadId, Piece, RuntimeAddress, Sample, Spill, Stack, TaskId};

const FIELDS: usize = 9;
/// Fields are read and written as whole words, so the last one needs room after it.
const WORD: usize = 8;

#[derive(Clone)]
pub struct Block {
    len: usize,
    bases: [u64; FIELDS],
    /// In bytes.
    widths: [u8; FIELDS],
    rows: Piece,
}

impl Block {
    /// It leaves out the stacks, which the sums have.
    pub fn pack(samples: &[TimedSample], spill: &Spill) -> Self {
        let (mut bases, mut greatest) = ([u64::MAX; FIELDS], [0; FIELDS]);
        for fields in samples.iter().map(fields) {
            bases = std::array::from_fn(|at| bases[at].min(fields[at]));
            greatest = std::array::from_fn(|at| greatest[at].max(fields[at]));
        }
        let bits = |at: usize| u64::BITS - greatest[at].saturating_sub(bases[at]).leading_zeros();
        let widths = std::array::from_fn(|at| bits(at).div_ceil(8) as u8);
        let row = usize::from(widths.iter().sum::<u8>());
        let (mut rows, mut end) = (vec![0; samples.len() * row + WORD], 0);
        for fields in samples.iter().map(fields) {
            for at in 0..FIELDS {
                rows[end..end + WORD].copy_from_slice(&(fields[at] - bases[at]).to_le_bytes());
                end += usize::from(widths[at]);
            }
        }
        Self { len: samples.len(), bases, widths, rows: spill.keep(&rows) }
    }

    pub fn unpack(&self, samples: &mut Vec<TimedSample>) -> io::Result<()> {
        let (rows, mut start) = (&*self.rows.read()?, 0);
        let masks = self.widths.map(|width| ((1u128 << (8 * width)) - 1) as u64);
        samples.extend((0..self.len).map(|_| {
            let mut fields = self.bases;
            for at in 0..FIELDS {
                let mut word = [0; WORD];
                word.copy_from_slice(&rows[start..start + WORD]);
                fields[at] += u64::from_le_bytes(word) & masks[at];
                start += usize::from(self.widths[at]);
            }
            from_fields(fields)
        }));
        Ok(())
    }
}

#[inline]
fn fields(&TimedSample { sample, sum, payload, order }: &TimedSample) -> [u64; FIELDS] {
    let Sample { time, address, count, period, event, task, .. } = sample;
    let [event, task, sum, payload, order] =
        [event.0, task.0, sum, payload.0, order].map(u64::from);
    [time, address.0, count, period, event, task, sum, payload, order]
}

#[inline]
fn from_fields(fields: [u64; FIELDS]) -> TimedSample {
    let [time, address, count, period, event, task, sum, payload, order] = fields;
    let (event, task, address) =
        (EventId(event as u32), TaskId(task as u32), RuntimeAddress(address));
    TimedSample {
        sample: Sample { event, task, stack: Stack::default(), time, address, count, period },
        sum: sum as u32,
        payload: PayloadId(payload as u32),
        order: order as u32,
    }
}
