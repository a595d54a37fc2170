//! The screen: a title, the table or what covers it, a word on the cursor's line, and the keys.

mod overlays;

use kernray_model::Severity;
use kernray_model::query::Direction;
use kernray_model::words::counted;
use kernray_views::{Look, Tone, escaped};
use ratatui::Frame;
use ratatui::crossterm::terminal;
use ratatui::layout::{Constraint, Layout, Rect, Size};
use ratatui::style::{Color, Modifier, Style};
use ratatui::text::Line;
use ratatui::widgets::{Clear, Paragraph};

use super::choices::Liveness;
use super::cursor::Cursor;
use super::page::Overlay;
use super::paint::styled;
use super::search::Search;
use super::session::Session;

const BAR: Style =
    Style::new().fg(Color::Reset).add_modifier(Modifier::REVERSED).remove_modifier(Modifier::DIM);

pub fn size() -> Size {
    terminal::size().unwrap_or((80, 24)).into()
}

/// The parts of every screen, from the top down.
#[derive(Clone, Copy)]
struct Areas {
    title: Rect,
    body: Rect,
    remark: Rect,
    keys: Rect,
}

const LINE: Constraint = Constraint::Length(1);
const REST: Constraint = Constraint::Fill(1);

pub fn screen(frame: &mut Frame, session: &mut Session) {
    let [title, body, remark, keys] =
        Layout::vertical([LINE, REST, LINE, LINE]).areas(frame.area());
    let (areas, profile, look) =
        (Areas { title, body, remark, keys }, session.profile, session.look);
    match session.overlays.last_mut() {
        Some(Overlay::Page(page)) => overlays::page(frame, areas, page, look),
        Some(Overlay::Code(code)) => overlays::code(frame, areas, code, profile, look),
        Some(Overlay::Flame(flame)) => overlays::flame(frame, areas, flame, profile, look),
        Some(Overlay::Menu(_)) | None => table(frame, areas, session),
    }
    if let Some(message) = &session.choices.message {
        frame.render_widget(Clear, remark);
        frame.render_widget(
            styled(&format!(" {}", look.paint_name(Tone::Doubtful, message))),
            remark,
        );
    }
}

fn table(frame: &mut Frame, areas: Areas, session: &mut Session) {
    title_bar(frame, areas.title, &title(session), &health(session));
    let [scope_area, headings, rows] = Layout::vertical([LINE, LINE, REST]).areas(areas.body);
    frame.render_widget(styled(&scope(session)), scope_area);
    let Session { outline, choices, .. } = session;
    if outline.lines.is_empty() {
        frame.render_widget(styled(&why_empty(session)), rows);
    } else {
        frame.render_widget(panned(styled(&outline.headings()), &choices.cursor), headings);
        let text = |index| styled(&outline.text(&outline.lines[index]));
        list(frame, rows, &mut choices.cursor, outline.lines.len(), true, text);
    }
    frame.render_widget(styled(&remark(session).unwrap_or_default()), areas.remark);

    let keys = match session.overlays.last_mut() {
        Some(Overlay::Menu(menu)) => {
            overlays::menu(frame, rows, menu);
            vec![(true, ("Enter", "choose")), (true, ("Esc", "close"))]
        }
        _ => keys(session),
    };
    prompt_or_hints(frame, areas.keys, &session.choices.search, &keys, session.look);
}

fn panned(line: Line<'static>, cursor: &Cursor) -> Paragraph<'static> {
    Paragraph::new(line).scroll((0, cursor.left))
}

fn list(
    frame: &mut Frame,
    area: Rect,
    cursor: &mut Cursor,
    len: usize,
    is_marked: bool,
    line: impl Fn(usize) -> Line<'static>,
) {
    for (index, row) in cursor.window(len, area.height.into()).zip(area.rows()) {
        frame.render_widget(panned(line(index), cursor), row);
        if is_marked && index == cursor.at {
            frame.buffer_mut().set_style(row, BAR);
        }
    }
}

/// The right side gives way where both do not fit.
fn title_bar(frame: &mut Frame, area: Rect, left: &str, right: &str) {
    let (left, right) =
        (Line::from(format!(" {}", escaped(left))), Line::from(format!(" {right} ")));
    if left.width() + right.width() <= area.width.into() {
        frame.render_widget(right.right_aligned(), area);
    }
    frame.render_widget(left, area);
    frame.buffer_mut().set_style(area, BAR.bold());
}

fn title(Session { profile, outline, events, choices, .. }: &Session) -> String {
    let Some(index) = events.iter().position(|&event| event == outline.table.event) else {
        return "No samples".into();
    };
    let name = &profile.recording.events[outline.table.event].name;
    let which = format!(" (event {} of {})", index + 1, events.len());
    let which = if events.len() > 1 { &which } else { "" };
    let noun = if choices.liveness == Liveness::Recorded { "sample" } else { "recent sample" };
    format!("{name}{which}: {}", counted(outline.table.whole.samples, noun))
}

fn health(Session { profile, outline, .. }: &Session) -> String {
    let unnamed =
        100.0 * outline.table.unnamed.samples as f64 / outline.table.whole.samples.max(1) as f64;
    match profile.notes().iter().filter(|note| note.severity == Severity::Warning).count() {
        0 => format!("{unnamed:.2}% unnamed"),
        count => format!("{unnamed:.2}% unnamed, {} (W)", counted(count as u64, "warning")),
    }
}

/// Whether the view is live, and what it is narrowed to.
fn scope(Session { setup, choices, outline, look, .. }: &Session) -> String {
    let faint = |text| look.paint(Tone::Faint, text);
    let mut text = match &choices.liveness {
        Liveness::Recorded => " ".into(),
        Liveness::Live => format!(" {} ", look.paint(Tone::Good, "live")),
        Liveness::Frozen => format!(" {} ", look.paint(Tone::Doubtful, "frozen")),
        Liveness::Ended(why) => {
            format!(" {} ", look.paint_name(Tone::Doubtful, &format!("{why}:")))
        }
    };
    text += &look.paint_name(Tone::Faint, &setup.title);
    let search = (!choices.search.text.is_empty()).then(|| format!("/{}", choices.search.text));
    for step in choices.zooms.iter().map(|zoom| zoom.to_string()).chain(search) {
        text += &faint(" › ");
        text += &look.paint_name(Tone::Advice, &step);
    }
    if outline.table.selected != outline.all {
        let share = outline.table.selected.percent_of(outline.all);
        let basis = if choices.is_relative { ", shown as 100%" } else { "" };
        text += &look.paint(Tone::Faint, &format!("  ({share:.2}%{basis})"));
    }
    if outline.has_stacks {
        text += &faint(match choices.direction {
            Direction::Up => "  ·  rows open to callers",
            Direction::Down if outline.query.children => "  ·  rows open to callees",
            Direction::Down => "  ·  rows open to whole stacks",
        });
    }
    text
}

fn why_empty(Session { outline, choices, .. }: &Session) -> String {
    let why = match () {
        () if outline.table.whole.samples == 0 && choices.liveness == Liveness::Live => {
            "Waiting for samples"
        }
        () if outline.table.whole.samples == 0 => "There are no samples",
        () if !outline.table.rows.is_empty() => "No row matches the search; Esc ends it",
        () if !choices.zooms.is_empty() => "No samples lie here; Esc zooms out",
        () => "No row passes the filters; W may say why",
    };
    format!("  {why}")
}

/// How the line got its name.
fn remark(session: &Session) -> Option<String> {
    let (Session { profile, outline, look, .. }, line) = (session, session.line()?);
    if let Some(Err(reason)) = outline.function(line) {
        let text = format!(" No name ({}): w says why, and how to fix it", reason.code());
        return Some(look.paint_name(Tone::Doubtful, &text));
    }
    let (trial, source) = profile.names.objects[outline.object(line)?].source()?;
    let (path, trust) = (trial.path.display(), source.trust.name());
    Some(look.paint_name(Tone::Faint, &format!(" Named from {path} ({}, {trust})", source.kind)))
}

/// Whether a key is worth showing, the key, and what it does.
type Hint = (bool, (&'static str, &'static str));

/// The most useful first.
fn keys(session: &Session) -> Vec<Hint> {
    let Session { profile, outline, choices, events, .. } = session;
    let is_narrowed = !choices.zooms.is_empty() || !choices.search.text.is_empty();
    let turn = if choices.direction == Direction::Up { "callees" } else { "callers" };
    vec![
        (true, ("?", "help")),
        (true, ("q", "quit")),
        (is_narrowed, ("Esc", "back")),
        (true, ("Enter", if outline.has_stacks { "expand" } else { "menu" })),
        (outline.has_stacks, ("c", turn)),
        (events.len() > 1, ("Tab", "event")),
        (true, ("/", "search")),
        (true, ("a", "annotate")),
        (outline.has_stacks, ("G", "flames")),
        (true, ("w", "why")),
        (profile.recording.machines.len() > 1, ("M", "machine")),
        (true, ("d", "object")),
        (true, ("t", "thread")),
        (true, ("< >", "sideways")),
    ]
}

/// The search while it is typed, or else as many hints as fit.
fn prompt_or_hints(frame: &mut Frame, area: Rect, search: &Search, keys: &[Hint], look: Look) {
    if search.is_typing {
        let prompt = Line::from(format!("Search: {}", escaped(&search.text)));
        let end = u16::try_from(prompt.width()).unwrap_or(u16::MAX);
        frame.set_cursor_position((end.min(area.width.saturating_sub(1)), area.y));
        return frame.render_widget(prompt, area);
    }
    let mut line = Line::default();
    for (_, (key, words)) in keys.iter().filter(|(is_useful, _)| *is_useful) {
        let hint = styled(&format!(" {} {words} ", look.paint(Tone::Advice, key)));
        if look.width.is_some_and(|width| line.width() + hint.width() > width + 1) {
            break;
        }
        line.extend(hint);
    }
    frame.render_widget(line, area);
}
