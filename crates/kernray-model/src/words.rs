//! Small pieces of the messages that people read.

use std::borrow::Cow;

use itertools::Itertools;

/// `1,234,567`
pub fn grouped(number: u64) -> String {
    number.to_string().as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).join(",")
}

/// `a, b, and 3 more`
pub fn first_few(items: &[impl std::fmt::Display], most: usize) -> String {
    let list = items.iter().take(most).join(", ");
    if items.len() > most { format!("{list}, and {} more", items.len() - most) } else { list }
}

/// `1 sample`, `2,000 addresses`
pub fn counted(number: u64, noun: &str) -> String {
    let ending = match number {
        1 => "",
        _ if noun.ends_with('s') => "es",
        _ => "s",
    };
    format!("{} {noun}{ending}", grouped(number))
}

/// `1.25 ms`
pub fn duration(nanoseconds: f64) -> String {
    let scales = [(1e9, "s"), (1e6, "ms"), (1e3, "µs")];
    let scale = scales.into_iter().find(|(scale, _)| nanoseconds >= *scale);
    let (number, unit) = scale.map_or((nanoseconds, "ns"), |(by, unit)| (nanoseconds / by, unit));
    let decimals = if number >= 100.0 { 1 } else { 2 };
    format!("{number:.decimals$} {unit}")
}

/// Whether a name fits a pattern in which `*` stands for any text, and `?` for any one character.
pub fn is_like(name: &str, pattern: &str) -> bool {
    let (mut name, mut pattern, mut after_star) = (name.chars(), pattern.chars(), None);
    loop {
        let before = name.clone();
        match (pattern.next(), name.next()) {
            (Some('*'), _) => {
                (name, after_star) = (before.clone(), Some((before, pattern.clone())))
            }
            (None, None) => return true,
            (Some(wanted), Some(found)) if wanted == '?' || wanted == found => {}
            // The latest star takes one more character.
            _ => {
                let Some((rest, of_pattern)) = &mut after_star else { return false };
                if rest.next().is_none() {
                    return false;
                }
                (name, pattern) = (rest.clone(), of_pattern.clone());
            }
        }
    }
}

/// One word for a shell. Paths in a suggested command come from a recording, so from anyone.
pub fn shell_word(word: &str) -> Cow<'_, str> {
    let plain = |c: char| c.is_ascii_alphanumeric() || "/._-+=:,@".contains(c);
    if !word.is_empty() && word.chars().all(plain) {
        word.into()
    } else {
        // A backquote would seem to end the command that this word stands in.
        format!("'{}'", word.replace('\'', r"'\''").replace('`', "'?'")).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_stands_for_any_text() {
        let fits = |pattern| is_like("sys_read_é", pattern);
        assert!(
            ["sys_read_é", "sys_*", "*", "*_?", "s*s*_*é*", "???_read_?"].into_iter().all(fits)
        );
        assert!(!["", "sys", "sys_*x", "*read", "?sys_*", "sys_read_é?"].into_iter().any(fits));
    }

    #[test]
    fn numbers_read_well() {
        assert_eq!(counted(1, "sample"), "1 sample");
        assert_eq!(counted(1_234_567, "address"), "1,234,567 addresses");
        assert_eq!(grouped(123), "123");
    }

    #[test]
    fn a_path_cannot_run_a_command() {
        assert_eq!(shell_word("/lib/a.so"), "/lib/a.so");
        assert_eq!(shell_word("a'; rm x"), r"'a'\''; rm x'");
    }
}
