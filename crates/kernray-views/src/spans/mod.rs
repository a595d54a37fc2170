//! Timed regions and call counts.

mod exact;
mod json;
mod text;

use std::cmp::Reverse;

use kernray_model::query::{CallCounts, Filter, Timing};
use kernray_model::{FrameId, InterruptsOff, Note, Profile, Region, SymbolizedFrame};

pub struct Spans<'a> {
    profile: &'a Profile,
    timings: Vec<Timing>,
    /// The measured functions of which no call returned.
    unfinished: Vec<&'a Region>,
    calls: Vec<CallCounts>,
    /// The longest first.
    interrupts_off: Vec<InterruptsOff>,
    notes: Vec<Note>,
}

impl<'a> Spans<'a> {
    pub fn new(profile: &'a Profile, filter: &Filter) -> Self {
        let (timings, calls) = (Timing::all(profile, filter), CallCounts::all(profile, filter));
        let regions = &profile.recording.regions;
        let of_regions = timings.iter().flat_map(|timing| timing.notes(&regions[timing.region]));
        // Intervals are expected to vary, so that is no fault in them.
        let are_intervals = profile.recording.has_intervals();
        let of_regions = of_regions.filter(|_| !are_intervals);
        // What puts only samples in doubt is for a report to say.
        let general = profile.notes().into_iter();
        let general = general.filter(|note| {
            (are_intervals || note.samples.unwrap_or(0) == 0) && note.code != Note::NO_MATCH
        });
        let mut notes: Vec<_> =
            general.cloned().chain(of_regions).chain(CallCounts::notes(&calls)).collect();
        let mut is_timed = vec![false; regions.len()];
        timings.iter().for_each(|timing| is_timed[timing.region.index()] = true);
        let unfinished = regions.iter().zip(is_timed).filter_map(|(region, is_timed)| {
            region.exact.filter(|it| it.unfinished > 0 && !is_timed).map(|_| region)
        });
        let (unfinished, mut interrupts_off) =
            (unfinished.collect(), profile.recording.interrupts_off.clone());
        interrupts_off.sort_by_key(|stretches| Reverse(stretches.longest));
        if timings.is_empty() && calls.is_empty() && interrupts_off.is_empty() {
            let note = Note::warning(Note::NO_MATCH, "no span or call matches the filters");
            notes.push(note.fix("leave one out"));
        }
        notes.sort_by_key(|note| Reverse(note.severity));
        Self { profile, timings, unfinished, calls, interrupts_off, notes }
    }

    /// The function that a frame is in, and not what was inlined there.
    fn outermost(&self, frame: FrameId) -> &SymbolizedFrame {
        let names = &self.profile.names;
        names.symbolized(frame).last().unwrap_or(names.leaf(frame))
    }

    /// Warnings first.
    pub fn notes(&self) -> Vec<&Note> {
        self.notes.iter().collect()
    }
}
