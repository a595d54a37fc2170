use std::io;

use kernray_model::query::{Direction, Filter, Graph, Key, Lengths, Query};
use kernray_model::{EventId, Profile, Recording};
use kernray_symbols::{Bindings, Style};
use kernray_views::exits::Exits;
use kernray_views::export::{firefox, parquet, pprof, trace};
use kernray_views::{Look, explain, flame, folded, header, html, notes, report, script, spans};

pub const LOOK: Look = Look { width: Some(80), colour: true };

pub fn style() -> Style {
    Style { inlines: true, lines: true, ..Style::default() }
}

pub fn named(recording: Recording, bindings: &Bindings) -> Profile {
    let names = kernray_symbols::resolve(&recording, bindings, style());
    Profile::new(recording, names)
}

/// Draws the one view that `choice` picks, since all would be too slow.
pub fn draw(profile: &Profile, choice: usize) -> io::Result<()> {
    let (out, filter) = (&mut io::sink(), &Filter::default());
    let selection = &filter.select(profile);
    let Recording { samples, spans, calls, stretches, .. } = &profile.recording;
    header::write_text(out, &profile.recording)?;
    notes::write_all(out, &profile.notes(), LOOK)?;
    if !spans.is_empty() || !calls.is_empty() {
        let spans = spans::Spans::new(profile, filter);
        spans.write_text(out, LOOK)?;
        spans.write_json(out)?;
    }
    if !spans.is_empty() || !stretches.is_empty() {
        trace::write(out, selection)?;
    }
    let Some(event): Option<EventId> = samples.first().map(|it| it.event) else { return Ok(()) };
    // This choice has a timeline.
    if profile.recording.events[event].interval.is_some() && choice % 10 == 9 {
        let keys = &[Key::Comm];
        let rows = &Lengths::all(selection, event, keys)?;
        Exits { profile, event: "exit", noun: "exit", keys, rows, most_functions: 2 }
            .write_text(out, LOOK)?;
    }
    let (heading, source) = (flame::Heading::default(), &|_: &_| None);
    match choice % 10 {
        0 => table(profile, Key::BUILT_IN, Direction::Up),
        1 => table(profile, &[Key::Dso, Key::Sym], Direction::Down),
        2 => script::write(out, selection, &script::Layout::default()),
        3 => explain::Explanation::new(profile, filter).write_text(out, true, LOOK),
        4 => folded::write(out, selection, event),
        5 => flame::write_svg(out, selection, event, heading),
        6 => html::Page { profile, filter, event: None, heading, source, annotations: &[] }
            .write(out),
        7 => pprof::write(out, selection, event),
        8 => firefox::write(out, selection, event),
        _ => parquet::write(out, selection, None),
    }
}

fn table(profile: &Profile, keys: &[Key], direction: Direction) -> io::Result<()> {
    let query = &Query {
        keys: keys.into(),
        children: direction == Direction::Down,
        graph: Some(Graph { direction, least_percent: 0.5, ..Graph::default() }),
        ..Query::default()
    };
    let tables = &query.run(profile);
    let layout =
        &report::Layout { counts: true, sources: true, header: true, ..Default::default() };
    let report = report::Report { profile, query, tables, layout };
    report.write_text(&mut io::sink(), LOOK)?;
    report.write_json(&mut io::sink())
}
