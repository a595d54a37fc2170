//! The screen: a title, the table or what covers it, a word on the cursor's line, and the keys.

use kernray_model::Severity;
use kernray_model::query::Direction;
use kernray_model::words::counted;
use kernray_views::{Look, Tone, escaped};
use ratatui::Frame;
use ratatui::crossterm::terminal;
use ratatui::layout::{Constraint, Layout, Rect, Size};
use ratatui::style::{Color, Modifier, Style};
use ratatui::text::Line;
use ratatui::widgets::{Block, Clear, Padding};

use super::choices::Liveness;
use super::cursor::Cursor;
use super::page::{Menu, Overlay, Page};
use super::paint::styled;
use super::session::Session;

const BAR: Style =
    Style::new().fg(Color::Reset).add_modifier(Modifier::REVERSED).remove_modifier(Modifier::DIM);

pub fn size() -> Size {
    terminal::size().unwrap_or((80, 24)).into()
}

pub fn screen(frame: &mut Frame, session: &mut Session) {
    let (line, rest) = (Constraint::Length(1), Constraint::Fill(1));
    let [top, middle, bottom] = Layout::vertical([line, rest, line]).areas(frame.area());
    if let Some(Overlay::Page(page)) = &mut session.overlay {
        title_bar(frame, top, page.title, "");
        return draw_page(frame, middle, bottom, page, session.look);
    }
    title_bar(frame, top, &title(session), &health(session));

    let [scope_area, headings, rows, remark_area] =
        Layout::vertical([line, line, rest, line]).areas(middle);
    frame.render_widget(styled(&scope(session)), scope_area);
    let Session { outline, choices, .. } = session;
    if outline.lines.is_empty() {
        frame.render_widget(styled(&why_empty(session)), rows);
    } else {
        frame.render_widget(styled(&outline.headings()), headings);
        let text = |index| styled(&outline.text(&outline.lines[index]));
        list(frame, rows, &mut choices.cursor, outline.lines.len(), true, text);
    }
    frame.render_widget(styled(&remark(session)), remark_area);

    if session.choices.is_typing {
        let prompt = Line::from(format!("Search: {}", escaped(&session.choices.search)));
        let end = u16::try_from(prompt.width()).unwrap_or(u16::MAX);
        frame.set_cursor_position((end.min(bottom.width.saturating_sub(1)), bottom.y));
        frame.render_widget(prompt, bottom);
    } else if let Some(Overlay::Menu(menu)) = &mut session.overlay {
        draw_menu(frame, rows, menu);
        frame.render_widget(hints(&[("Enter", "choose"), ("Esc", "close")], session.look), bottom);
    } else {
        frame.render_widget(hints(&keys(session), session.look), bottom);
    }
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
        frame.render_widget(line(index), row);
        if is_marked && index == cursor.at {
            frame.buffer_mut().set_style(row, BAR);
        }
    }
}

fn draw_page(frame: &mut Frame, area: Rect, bottom: Rect, page: &mut Page, look: Look) {
    let (has_stops, lines) = (!page.stops.is_empty(), &page.lines);
    list(frame, area, &mut page.cursor, lines.len(), has_stops, |index| lines[index].clone());
    let keys = [
        Some(("q", "back")),
        (lines.len() > area.height.into()).then_some(("↑ ↓", "scroll")),
        has_stops.then_some(("Tab", "next hottest")),
    ];
    frame.render_widget(hints(&keys.into_iter().flatten().collect::<Vec<_>>(), look), bottom);
}

fn draw_menu(frame: &mut Frame, over: Rect, menu: &mut Menu) {
    let lines: Vec<_> =
        menu.items.iter().map(|(words, _)| Line::from(escaped(words).into_owned())).collect();
    let length = |inner: usize| Constraint::Length(u16::try_from(inner).unwrap_or(u16::MAX));
    let widest = lines.iter().map(Line::width).max().unwrap_or(0);
    let area = over.centered(length(widest + 4), length(lines.len() + 2));
    let border = Block::bordered().padding(Padding::horizontal(1));
    frame.render_widget(Clear, area);
    frame.render_widget(&border, area);
    let line = |index: usize| lines[index].clone();
    list(frame, border.inner(area), &mut menu.cursor, lines.len(), true, line);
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
    format!("{name}{which}: {}", counted(outline.all.samples, noun))
}

fn health(Session { profile, outline, .. }: &Session) -> String {
    let unnamed = 100.0 * outline.table.unnamed.samples as f64 / outline.all.samples.max(1) as f64;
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
    let search = (!choices.search.is_empty()).then(|| format!("/{}", choices.search));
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
        () if outline.all.samples == 0 && choices.liveness == Liveness::Live => {
            "Waiting for samples"
        }
        () if outline.all.samples == 0 => "There are no samples",
        () if !outline.table.rows.is_empty() => "No row matches the search; Esc ends it",
        () if !choices.zooms.is_empty() => "No samples lie here; Esc zooms out",
        () => "No row passes the filters; W may say why",
    };
    format!("  {why}")
}

/// The answer to the last key, or else how the line got its name.
fn remark(session: &Session) -> String {
    let Session { profile, outline, choices, look, .. } = session;
    let about_line = || {
        let line = session.line()?;
        if let Some(Err(reason)) = outline.function(line) {
            let text = format!("No name ({}): w says why, and how to fix it", reason.code());
            return Some((Tone::Doubtful, text));
        }
        let (trial, source) = profile.names.objects[outline.object(line)?].source()?;
        let (path, trust) = (trial.path.display(), source.trust.name());
        Some((Tone::Faint, format!("Named from {path} ({}, {trust})", source.kind)))
    };
    let remark =
        choices.message.clone().map(|message| (Tone::Doubtful, message)).or_else(about_line);
    remark.map_or(String::new(), |(tone, text)| format!(" {}", look.paint_name(tone, &text)))
}

/// Those worth showing, the most useful first.
fn keys(session: &Session) -> Vec<(&'static str, &'static str)> {
    let Session { profile, outline, choices, events, .. } = session;
    let is_narrowed = !choices.zooms.is_empty() || !choices.search.is_empty();
    let turn = if choices.direction == Direction::Up { "callees" } else { "callers" };
    let keys = [
        (true, ("?", "help")),
        (true, ("q", "quit")),
        (is_narrowed, ("Esc", "back")),
        (true, ("Enter", if outline.has_stacks { "expand" } else { "menu" })),
        (outline.has_stacks, ("c", turn)),
        (events.len() > 1, ("Tab", "event")),
        (true, ("/", "search")),
        (true, ("a", "annotate")),
        (true, ("w", "why")),
        (profile.recording.machines.len() > 1, ("M", "machine")),
        (true, ("d", "object")),
        (true, ("t", "thread")),
    ];
    keys.into_iter().filter_map(|(is_useful, key)| is_useful.then_some(key)).collect()
}

/// As many as fit.
fn hints(keys: &[(&str, &str)], look: Look) -> Line<'static> {
    let mut line = Line::default();
    for (key, words) in keys {
        let hint = styled(&format!(" {} {words} ", look.paint(Tone::Advice, key)));
        if look.width.is_some_and(|width| line.width() + hint.width() > width + 1) {
            break;
        }
        line.extend(hint);
    }
    line
}
