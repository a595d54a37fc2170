//! Pairs events into intervals, and offers each kind as an ordinary event.
//!
//! Pairing needs time order, so this is a pass of its own, which runs only when asked for. After a
//! `survey`, each worker takes some of the threads: `order` sorts their records, `pass` hands those
//! to `exits`, `scheduler` and `nested`, and `output` turns what they complete into samples.

mod additions;
mod exits;
mod gaps;
mod incomplete;
mod labels;
mod nested;
mod order;
mod output;
mod pass;
mod reasons;
mod records;
mod scheduler;
mod sources;
mod survey;

use std::collections::BTreeSet;
use std::io;
use std::ops::RangeInclusive;

use kernray_model::unwind::Unwind;
use kernray_model::{Detail, Event, IntervalKind, Recording};
use rayon::prelude::*;

use self::additions::{Added, Additions};
use self::gaps::Gaps;
use self::incomplete::Incomplete;
use self::labels::Label;
use self::order::Order;
use self::output::Output;
use self::pass::Pass;
use self::sources::{Source, Sources};
use self::survey::{CLASSES, Survey};
use super::decode::{BadSamples, Decoded};
use super::history::History;
use super::scan::Scan;
use crate::Progress;

/// Which events to make.
#[derive(Clone, Default)]
pub struct Pairing {
    pub kinds: Vec<IntervalKind>,
    /// They come after the recorded events, and not in their place.
    pub keeps_recorded: bool,
    /// Also fill in [`Recording::stretches`].
    pub has_stretches: bool,
}

/// A pairing, with what must be known before any sample is read.
pub struct Plan {
    pub pairing: Pairing,
    sources: Sources,
    survey: Survey,
    gaps: Gaps,
}

/// The kinds for which the recording has the events.
pub fn supported(scan: &Scan) -> Vec<IntervalKind> {
    let sources = Sources::of_recording(scan);
    IntervalKind::ALL.iter().copied().filter(|&kind| sources.support(kind)).collect()
}

impl Plan {
    pub fn new(scan: &Scan, mut pairing: Pairing, progress: &Progress) -> io::Result<Self> {
        let mut sources = Sources::of_recording(scan);
        pairing.kinds.retain(|&kind| sources.support(kind));
        sources.keep_for(&pairing);
        let survey = Survey::take(scan, &sources, progress)?;
        Ok(Self { pairing, sources, survey, gaps: Gaps::find(scan)? })
    }

    /// The processes whose guests have exits.
    pub fn vmms(&self) -> &BTreeSet<i32> {
        &self.survey.vmms
    }

    /// From the first sample or switch to the last.
    pub fn span(&self) -> Option<RangeInclusive<u64>> {
        Some(self.survey.earliest..=self.survey.latest).filter(|span| !span.is_empty())
    }

    /// The recording's events, given those that were recorded.
    pub fn events(&self, mut recorded: Vec<Event>) -> Vec<Event> {
        let has_stacks = |is_it: fn(&Source) -> bool| {
            let mut events = recorded.iter().enumerate();
            events.any(|(index, it)| it.has_stacks && self.sources.of(index).is_some_and(is_it))
        };
        let tick = self.sources.find(|it| matches!(it, Source::Tick)).map(|it| &recorded[it]);
        let waits = has_stacks(|it| matches!(it, Source::Switch(_) | Source::ContextSwitch));
        let event = |&kind: &IntervalKind| {
            let host_samples = tick.filter(|_| kind == IntervalKind::VmExitHost);
            Event {
                name: kind.name().into(),
                unit: host_samples.map_or("nanoseconds", |tick| tick.unit),
                has_stacks: match kind {
                    IntervalKind::VmExitHost => true,
                    IntervalKind::OffCpu => waits,
                    IntervalKind::Wall => waits || tick.is_some_and(|tick| tick.has_stacks),
                    IntervalKind::LockWait => {
                        has_stacks(|it| matches!(it, Source::LockBegin { .. }))
                    }
                    _ => false,
                },
                labels: Label::of(kind).iter().map(|label| label.name().into()).collect(),
                interval: host_samples.is_none().then_some(kind),
                ..Event::default()
            }
        };
        let made: Vec<_> = self.pairing.kinds.iter().map(event).collect();
        recorded.retain(|_| self.pairing.keeps_recorded);
        recorded.extend(made);
        recorded
    }

    /// What decoding would have counted, without any of the samples.
    pub fn counts(&self, detail: &Detail) -> Decoded {
        let Survey { samples: records, malformed, .. } = self.survey;
        let faults = BadSamples { malformed, ..BadSamples::default() };
        Decoded { records, faults, ..Decoded::new(detail) }
    }

    /// Adds the intervals to what was decoded, and all else about them to the recording. What it
    /// returns is to be sorted once the recording has its samples.
    pub fn pair(
        &self,
        (scan, history): (&Scan, &History),
        (detail, unwinder): (&Detail, Option<&dyn Unwind>),
        decoded: &mut Decoded,
        recording: &mut Recording,
        progress: &Progress,
    ) -> io::Result<Added> {
        let (additions, workers) =
            (Additions::new(history), rayon::current_num_threads().min(CLASSES));
        progress.restart((workers * self.survey.chunks.len()) as u64);
        let work = |worker| {
            let out = Output::new((scan, history, self), detail, unwinder, &additions);
            let mut pass = Pass::new(scan, self, out);
            Order::new(scan, self, worker, workers).run(progress, |turn| _ = pass.add(turn))?;
            Ok(pass.finish())
        };
        let mut incomplete = vec![Incomplete::default(); self.pairing.kinds.len()];
        for paired in (0..workers).into_par_iter().map(work).collect::<io::Result<Vec<_>>>()? {
            decoded.tally.absorb(paired.tally);
            incomplete.iter_mut().zip(&paired.incomplete).for_each(|(all, own)| all.absorb(own));
            recording.stretches.extend(paired.stretches);
        }
        recording.stretches.par_sort_unstable_by_key(|it| (it.task.tid, it.start));
        let added = additions.finish_into(recording);
        for (&kind, counts) in self.pairing.kinds.iter().zip(incomplete) {
            recording.notes.extend(counts.note(kind, self.survey.latest, &recording.comms));
        }
        Ok(added)
    }
}
