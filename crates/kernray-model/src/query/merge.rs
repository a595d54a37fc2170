//! Samples that differ only in where they stopped inside a function are, to most queries, one.

use rustc_hash::FxHashMap;

use super::Key;
use crate::{Interner, Profile, Sample, SymbolizedFrame};

/// Sums the samples of one event that `keys` and call trees cannot tell apart.
pub fn merged<'a>(
    profile: &Profile,
    keys: &[Key],
    samples: impl Iterator<Item = &'a Sample>,
) -> Vec<Sample> {
    let Profile { recording, names } = profile;
    let by_line = keys.contains(&Key::Srcline);
    let look = |site: &'_ SymbolizedFrame| {
        (site.object, site.function, site.mode, site.line.clone().filter(|_| by_line))
    };
    let looks = classify(names.inline_chains.iter().map(|sites| sites.iter().map(look).collect()));
    let cells = |task| keys.iter().filter_map(|key| key.of_task(task)).collect();
    let tasks = classify(recording.tasks.iter().map(cells));

    let (mut merged, mut places) = (Vec::<Sample>::new(), FxHashMap::default());
    for sample in samples {
        let look = looks[names.inline_chain(sample.stack.leaf).index()];
        let key = (look, sample.stack.callers, tasks[sample.task.index()]);
        let place = *places.entry(key).or_insert(merged.len() as u32);
        match merged.get_mut(place as usize) {
            Some(sum) => {
                sum.count += sample.count;
                sum.period = sum.period.saturating_add(sample.period);
            }
            None => merged.push(*sample),
        }
    }
    merged
}

/// A number for each list, which equal lists share.
fn classify<T: std::hash::Hash + Eq>(lists: impl Iterator<Item = Vec<T>>) -> Vec<u32> {
    let mut distinct = Interner::default();
    lists.map(|list| distinct.intern(list) as u32).collect()
}
