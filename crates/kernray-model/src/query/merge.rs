//! Samples that differ only in where they stopped inside a function are, to most queries, one.

use rustc_hash::FxHashMap;

use super::Key;
use crate::{FrameId, Profile, Sample, Site};

/// Sums the samples of one event that `keys` and call trees cannot tell apart, as far as they lie
/// side by side. A [`Tally`](crate::Tally) leaves them so, and most then vanish.
pub fn merged<'a>(
    profile: &Profile,
    keys: &[Key],
    samples: impl Iterator<Item = &'a Sample>,
) -> Vec<Sample> {
    let by_line = keys.contains(&Key::Srcline);
    let asks = |key| keys.contains(&key);
    let mask = [Key::Comm, Key::Pid, Key::Tid, Key::Cpu].map(|key| -i32::from(asks(key)));
    let mut merged: Vec<Sample> = Vec::new();
    // The stack of the current run of like samples, and where its sums begin.
    let mut run: (&[FrameId], usize) = (&[], 0);
    let mut latest_of_context = FxHashMap::<[i32; 4], usize>::default();
    for sample in samples {
        let stack = profile.recording.stack(sample.stack);
        let sites = |stack: &[FrameId]| profile.names.sites(stack[0]);
        if run.0.get(1..) != stack.get(1..) || !look_alike(sites(run.0), sites(stack), by_line) {
            run = (stack, merged.len());
        }
        let context = [sample.comm.0.cast_signed(), sample.pid, sample.tid, sample.cpu];
        let context = std::array::from_fn(|field| context[field] & mask[field]);
        match latest_of_context.get(&context).filter(|&&index| index >= run.1) {
            Some(&index) => {
                merged[index].count += sample.count;
                merged[index].period = merged[index].period.saturating_add(sample.period);
            }
            None => {
                latest_of_context.insert(context, merged.len());
                merged.push(*sample);
            }
        }
    }
    merged
}

pub(super) fn look_alike(sites: &[Site], others: &[Site], by_line: bool) -> bool {
    let is_alike = |(a, b): (&Site, &Site)| {
        (a.object, a.function, a.mode) == (b.object, b.function, b.mode)
            && (!by_line || a.line == b.line)
    };
    sites.len() == others.len() && sites.iter().zip(others).all(is_alike)
}
