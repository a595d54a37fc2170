//! From the text views' painted lines to ratatui's.

use std::io::{self, Write};

use ratatui::style::{Color, Style};
use ratatui::text::{Line, Span};

/// What a search has found.
pub const FOUND: Style = Style::new().bold().underlined();

pub fn written(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> String {
    let mut bytes = Vec::new();
    // Writing to memory does not fail.
    _ = write(&mut bytes);
    String::from_utf8_lossy(&bytes).into()
}

pub fn marked(line: Line<'static>) -> Line<'static> {
    line.into_iter().map(|span| span.patch_style(FOUND)).collect()
}

/// The views escape every name, so the only sequences in `text` are those of their own tones.
pub fn styled(text: &str) -> Line<'static> {
    let mut pieces = text.split("\x1b[");
    let plain = pieces.next().map(|text| Span::raw(text.to_owned()));
    let painted = pieces.filter_map(|piece| piece.split_once('m'));
    let painted = painted.map(|(code, text)| Span::styled(text.to_owned(), style(code)));
    plain.into_iter().chain(painted).collect()
}

fn style(code: &str) -> Style {
    match code.parse::<u8>() {
        Ok(1) => Style::new().bold(),
        Ok(2) => Style::new().dim(),
        Ok(colour @ 30..=37) => Style::new().fg(Color::Indexed(colour - 30)),
        _ => Style::new(),
    }
}

/// Breaks a line between words, and inside one that is too long.
pub fn wrapped(line: &Line, width: usize) -> Vec<Line<'static>> {
    const INDENT: &str = "      ";
    let indent = if width > 4 * INDENT.len() { INDENT } else { "" };
    let (mut lines, mut last, mut used) = (Vec::new(), Line::default(), 0);
    for span in &line.spans {
        for word in span.content.split_inclusive(' ') {
            let mut needed = Span::raw(word.trim_end()).width();
            let is_split = needed > width - indent.len();
            for letter in word.chars() {
                let letter = Span::styled(letter.to_string(), span.style);
                if is_split {
                    needed = letter.width();
                }
                if needed > 0 && used + needed > width {
                    lines.push(std::mem::replace(&mut last, indent.into()));
                    used = indent.len();
                }
                (used, needed) = (used + letter.width(), 0);
                last.push_span(letter);
            }
        }
    }
    lines.push(last);
    lines
}

#[cfg(test)]
mod tests {
    use kernray_views::{Look, Tone};

    use super::*;

    #[test]
    fn tones_become_styles() {
        let look = Look { width: None, colour: true };
        let line = styled(&format!("m{}m", look.paint(Tone::Hot, "5m")));
        let red = Style::new().fg(Color::Indexed(1));
        assert_eq!(line.spans, [Span::raw("m"), Span::styled("5m", red), Span::raw("m")]);
    }

    #[test]
    fn wrapping_loses_nothing() {
        let lines = wrapped(&"run this /a/very/long/path 日本語".into(), 10);
        let lines: Vec<_> = lines.iter().map(|line| line.to_string()).collect();
        assert_eq!(lines, ["run this /", "a/very/lon", "g/path ", "日本語"]);
    }
}
