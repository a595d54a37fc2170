//! The pages that take the whole screen, and the menu.

use kernray_model::Profile;
use kernray_views::flame::Colour;
use kernray_views::{Look, Tone, escaped, label, shortened};
use ratatui::Frame;
use ratatui::layout::{Constraint, Rect};
use ratatui::style::{Color, Style};
use ratatui::text::Line;
use ratatui::widgets::{Block, Clear, Padding};

use super::{Areas, BAR, list, prompt_or_hints, title_bar};
use crate::browser::code::Code;
use crate::browser::flame::Flame;
use crate::browser::page::{Menu, Page};
use crate::browser::paint::{FOUND, styled};
use crate::browser::search::Search;

pub fn page(frame: &mut Frame, areas: Areas, page: &mut Page, look: Look) {
    title_bar(frame, areas.title, page.title, "");
    let (area, lines) = (areas.body.union(areas.remark), &page.lines);
    list(frame, area, &mut page.cursor, lines.len(), false, |index| lines[index].clone());
    let keys = [(true, ("q", "back")), (lines.len() > area.height.into(), ("↑ ↓", "scroll"))];
    prompt_or_hints(frame, areas.keys, &Search::default(), &keys, look);
}

pub fn menu(frame: &mut Frame, over: Rect, menu: &mut Menu) {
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

pub fn code(frame: &mut Frame, areas: Areas, code: &mut Code, profile: &Profile, look: Look) {
    let name = label::function(&profile.names, Ok(code.function()));
    let name = shortened(&name, usize::from(areas.title.width).saturating_sub(16));
    title_bar(frame, areas.title, &format!("Annotation of {name}"), "");
    let mut cursor = code.cursor;
    list(frame, areas.body, &mut cursor, code.line_count(), true, |row| code.line(row));
    code.cursor = cursor;
    let keys = [
        (true, ("q", "back")),
        (code.way_on().is_some(), ("Enter", code.way_on().unwrap_or_default())),
        (true, ("Tab", "next hottest")),
        (true, ("/", "search")),
        (!code.search.text.is_empty(), ("n", "next match")),
        (true, ("s", "source")),
        (true, ("j", "arrows")),
        (true, ("< >", "sideways")),
    ];
    prompt_or_hints(frame, areas.keys, &code.search, &keys, look);
}

pub fn flame(frame: &mut Frame, areas: Areas, flame: &mut Flame, profile: &Profile, look: Look) {
    title_bar(frame, areas.title, "Flame graph", &escaped(&flame.scope()));
    let shown = flame.cursor.window(flame.rows.len(), areas.body.height.into());
    for (tiles, row) in flame.rows[shown].iter().zip(areas.body.rows()) {
        for tile in tiles {
            let (x, width) = (tile.cells.start as u16, tile.cells.len() as u16);
            let area = Rect { x, width, ..row }.intersection(row);
            let style = match (tile.node == flame.node, flame.is_match(flame.key(tile), profile)) {
                (true, _) if look.colour => Style::new().white().on_blue().bold(),
                (true, _) => BAR,
                (_, true) if look.colour => FOUND.black().on_light_magenta(),
                (_, true) => FOUND,
                _ if look.colour => {
                    Style::new().fg(Color::Indexed(16)).bg(nearest(tile.label.colour()))
                }
                _ => Style::new().underlined(),
            };
            let name = escaped(&tile.label.name);
            let text = format!("▏{}", shortened(&name, tile.cells.len().saturating_sub(1)));
            frame.render_widget(Line::from(text).style(style), area);
        }
    }

    let (figures, label) = flame.describe(profile);
    let object = if label.reason.is_some() { "" } else { &label.object };
    let room = usize::from(areas.remark.width).saturating_sub(figures.len() + 3);
    let name = look.paint(Tone::Strong, &shortened(&escaped(&label.name), room)).into_owned();
    let remark = format!(" {figures}  {name}  {}", look.paint_name(Tone::Faint, object));
    frame.render_widget(styled(&remark), areas.remark);
    let keys = [
        (true, ("q", "back")),
        (true, ("← ↑ ↓ →", "move")),
        (true, ("Enter", "zoom")),
        (true, ("Esc", "zoom out")),
        (true, ("/", "search")),
        (!flame.search.text.is_empty(), ("n", "next match")),
        (true, ("a", "annotate")),
        (true, ("g", "its row")),
    ];
    prompt_or_hints(frame, areas.keys, &flame.search, &keys, look);
}

/// In xterm's cube of 6×6×6 colours, which more terminals have than true colour.
fn nearest(Colour(colour): Colour) -> Color {
    let [_, red, green, blue] = colour.to_be_bytes().map(|part| part.saturating_sub(35) / 40);
    Color::Indexed(16 + 36 * red + 6 * green + blue)
}
