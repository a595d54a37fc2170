use std::borrow::Cow;
use std::iter::once;

use itertools::Either::{Left, Right};

/// Spells out whatever in someone else's text could steer a terminal, break a line or reorder it.
pub fn escaped(text: &str) -> Cow<'_, str> {
    let is_plain = text.bytes().fold(true, |all, byte| all & matches!(byte, b' '..=b'~'));
    if is_plain || !text.contains(steers) {
        return text.into();
    }
    let spell = |c: char| if steers(c) { Left(c.escape_default()) } else { Right(once(c)) };
    text.chars().flat_map(spell).collect()
}

fn steers(c: char) -> bool {
    let sets_direction = matches!(
        c,
        '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}'
    );
    c.is_control() || sets_direction || matches!(c, '\u{2028}' | '\u{2029}')
}

#[cfg(test)]
mod tests {
    use super::escaped;

    #[test]
    fn names_stay_text() {
        assert_eq!(escaped("größe<T>(&'a \"x\")"), "größe<T>(&'a \"x\")");
        assert_eq!(escaped("a\x1b[2J\nb"), r"a\u{1b}[2J\nb");
        assert_eq!(escaped("\u{9b}\u{202e}\u{2028}"), r"\u{9b}\u{202e}\u{2028}");
    }
}
