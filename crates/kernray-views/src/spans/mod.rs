//! Timed regions and call counts.

mod json;
mod text;

use kernray_model::query::{CallCounts, Filter, Timing};
use kernray_model::{Note, Profile};

const NO_MATCH: &str = "no-match";

pub struct Spans<'a> {
    profile: &'a Profile,
    timings: Vec<Timing>,
    calls: Vec<CallCounts>,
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
            (are_intervals || note.samples.unwrap_or(0) == 0) && note.code != NO_MATCH
        });
        let mut notes: Vec<_> =
            general.cloned().chain(of_regions).chain(CallCounts::notes(&calls)).collect();
        if timings.is_empty() && calls.is_empty() {
            let note = Note::warning(NO_MATCH, "no span or call matches the filters");
            notes.push(note.fix("leave one out"));
        }
        notes.sort_by_key(|note| std::cmp::Reverse(note.severity));
        Self { profile, timings, calls, notes }
    }

    /// Warnings first.
    pub fn notes(&self) -> Vec<&Note> {
        self.notes.iter().collect()
    }
}
