//! The web report: one file that holds a profile and the page that shows it.

mod cells;
mod clock;
mod code;
mod columns;
mod data;
mod document;
mod phases;
mod regions;

use std::io::{self, Write};

use kernray_model::query::Filter;
use kernray_model::{Annotation, EventId, Line, Profile, Recording, Stretch, Wanted};
use serde_json::json;

pub(crate) use self::clock::{Clock, time_span};
pub use self::code::hottest_functions;
pub(crate) use self::data::{Data, Part};
use crate::flame::{Heading, Label};

/// The labels that a page can be narrowed by: those of intervals, but for a guest's addresses.
/// Like a tracepoint's fields, those have nearly a value for each sample.
pub fn labels(recording: &Recording) -> Wanted {
    let intervals = recording.events.iter().filter(|event| event.interval.is_some());
    let mut wanted = Wanted::default();
    intervals.flat_map(|it| &it.labels).filter(|&it| it != "gpa").for_each(|it| wanted.add(it));
    wanted
}

pub struct Page<'a> {
    pub profile: &'a Profile,
    pub filter: &'a Filter,
    /// All of them, if none is named.
    pub event: Option<EventId>,
    pub heading: Heading<'a>,
    /// The text of a source line, if it is to be shown.
    pub source: &'a dyn Fn(&Line) -> Option<String>,
    /// The functions whose instructions are to be shown.
    pub annotations: &'a [Annotation],
}

impl Page<'_> {
    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let &Self { profile, filter, event, heading, source, annotations } = self;
        let selection = filter.select(profile);
        let times = time_span(&selection, event)?.into_iter().flatten();
        let spans = selection.spans().map(|span| span.time);
        let ends = |it: &Stretch| [it.start, it.start.saturating_add(it.length)];
        let clock = Clock::spanning(times.chain(spans).chain(selection.stretches().flat_map(ends)));

        let mut data = Data::new(profile.recording.has_several_owners());
        let (name, instructions) = (heading.title, code::instructions_by_frame(annotations));
        data.add(
            &Part { name, profile, filter, event, clock, is_compared: false, instructions },
            |key| key,
        )?;
        let listed = annotations.iter().flat_map(|it| &it.lines).map(|it| &it.line);
        let excerpts = code::excerpts(data.lines().chain(listed), source);
        let outline = json!({
            "title": heading.title,
            "filters": heading.filters,
            "clock": clock.outline(),
            "phases": phases::phases(&selection, clock, &mut data),
            "regions": regions::regions(&selection, clock, &mut data),
            "calls": regions::calls(&selection, &mut data),
            "listings": code::listings(profile, annotations, &mut data),
            "excerpts": excerpts,
        });
        data.write(out, outline, |&key| Label::of(key, profile))
    }
}
