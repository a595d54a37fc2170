//! How often each function was called, and by whom.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use itertools::Itertools;

use super::Filter;
use crate::words::counted;
use crate::{FrameId, FunctionId, Note, ObjectId, Profile, Reason};

/// A function, or with no name the one address that is known of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Callable {
    pub object: ObjectId,
    pub function: Result<FunctionId, (Reason, u64)>,
}

pub struct CallCounts {
    pub function: Callable,
    pub count: u64,
    /// The most calls first. `None` stands for an unknown caller.
    pub callers: Vec<(Option<Callable>, u64)>,
}

impl CallCounts {
    /// The most calls first.
    pub fn all(profile: &Profile, filter: &Filter) -> Vec<Self> {
        let (Profile { recording, names }, selection) = (profile, filter.select(profile));
        // Inlined functions are never called.
        let real = |frame: FrameId| names.symbolized(frame).last().unwrap_or(names.leaf(frame));
        let callable = |id: FrameId| {
            let unnamed = |why| (why, recording.frames[id].location.number());
            Callable { object: real(id).object, function: real(id).function.map_err(unnamed) }
        };
        let mut counts = BTreeMap::<_, BTreeMap<_, u64>>::new();
        for calls in recording.calls.iter().filter(|it| selection.has_frame(real(it.function))) {
            let count = counts.entry(callable(calls.function)).or_default();
            let count = count.entry(calls.caller.map(callable)).or_default();
            *count = count.saturating_add(calls.count);
        }
        let called = counts.into_iter().map(|(function, callers)| {
            let callers = callers.into_iter().sorted_by_key(|&(_, n)| Reverse(n)).collect_vec();
            let count = callers.iter().map(|&(_, count)| count).fold(0, u64::saturating_add);
            Self { function, count, callers }
        });
        called.sorted_by_key(|called| Reverse(called.count)).collect()
    }

    /// One for each reason why called functions have no name.
    pub fn notes(all: &[Self]) -> impl Iterator<Item = Note> {
        let reasons = all.iter().filter_map(|called| Some(called.function.function.err()?.0));
        reasons.sorted().dedup_with_count().map(|(count, reason)| {
            let verb = if count == 1 { "has" } else { "have" };
            let message = format!("{} {verb} no name", counted(count as u64, "called function"));
            Note::warning(reason.code(), message)
                .fix("give the file that ran with `--symbols-from FILE`; `kernray explain` says what was tried")
        })
    }
}
