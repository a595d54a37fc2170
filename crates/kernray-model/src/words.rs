//! Small pieces of the messages that people read.

use std::borrow::Cow;

/// `1,234,567`
pub fn grouped(number: u64) -> String {
    let digits = number.to_string();
    let mut text = String::new();
    for (index, digit) in digits.chars().enumerate() {
        if index > 0 && (digits.len() - index).is_multiple_of(3) {
            text.push(',');
        }
        text.push(digit);
    }
    text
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
