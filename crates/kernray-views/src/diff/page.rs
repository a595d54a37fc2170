//! The comparison as a web report.

use std::io::{self, Write};

use kernray_model::query::Filter;
use serde_json::json;

use super::statistics::FAMILY_WISE_ERROR_RATE;
use super::subject::Labeller;
use super::{Functions, Side, are_exact};
use crate::flame::Label;
use crate::html::{Clock, Data, Part, time_span};

impl Functions<'_> {
    /// Each recording's times count from its own start. `filters` are the options that were given.
    pub fn write_html(&self, out: &mut dyn Write, filters: &[String]) -> io::Result<()> {
        let Self { sides, filter, children, absolute, .. } = *self;
        let span = |Side { profile, event, .. }| {
            time_span(&Filter::default().select(profile), Some(event))
                .map(Option::unwrap_or_default)
        };
        let spans = [span(sides[0])?, span(sides[1])?];
        let clock = Clock::spanning(spans.iter().flat_map(|[first, last]| [0, last - first]));

        let mut data = Data::new(sides.iter().any(|it| it.profile.recording.has_several_owners()));
        for (Side { name, profile, event, .. }, [start, _]) in sides.into_iter().zip(spans) {
            let labeller = Labeller::new(&sides, profile);
            let (event, clock) = (Some(event), clock.starting_at(start));
            let part = Part {
                name,
                profile,
                filter,
                event,
                clock,
                is_compared: true,
                instructions: Default::default(),
            };
            data.add(&part, |key| labeller.label(key))?;
        }
        // Long paths would push the second name off the screen.
        let short = sides.map(|side| side.name.rsplit('/').next().unwrap_or_default());
        let names = if short[0] == short[1] { sides.map(|side| side.name) } else { short };
        let outline = json!({
            "title": names.join(" → "),
            "filters": filters,
            "clock": clock.outline(),
            "comparison": {
                "children": children,
                "absolute": absolute,
                "exact": are_exact(sides),
                "errorRate": FAMILY_WISE_ERROR_RATE,
            },
        });
        data.write(out, outline, Label::clone)
    }
}
