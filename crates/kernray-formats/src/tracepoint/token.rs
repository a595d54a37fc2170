//! C's tokens, as far as print formats have them.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Token<'a> {
    Word(&'a str),
    /// With its prefix and suffix.
    Number(&'a str),
    /// These two are without their quotes, and still escaped.
    String(&'a str),
    Character(&'a str),
    Mark(&'a str),
}

const PAIRS: [&str; 9] = ["->", "<<", ">>", "<=", ">=", "==", "!=", "&&", "||"];

/// `None` if a quote is left open.
pub fn split(mut text: &str) -> Option<Vec<Token<'_>>> {
    let mut tokens = Vec::new();
    let is_in_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    loop {
        text = text.trim_start();
        let Some(first) = text.chars().next() else { return Some(tokens) };
        let len = match first {
            '"' | '\'' => closing_quote(text.as_bytes())? + 1,
            _ if is_in_word(first) => text.find(|c| !is_in_word(c)).unwrap_or(text.len()),
            _ if PAIRS.iter().any(|pair| text.starts_with(pair)) => 2,
            _ => first.len_utf8(),
        };
        let (token, rest) = text.split_at(len);
        tokens.push(match first {
            '"' => Token::String(&token[1..len - 1]),
            '\'' => Token::Character(&token[1..len - 1]),
            '0'..='9' => Token::Number(token),
            _ if is_in_word(first) => Token::Word(token),
            _ => Token::Mark(token),
        });
        text = rest;
    }
}

fn closing_quote(text: &[u8]) -> Option<usize> {
    let mut at = 1;
    while *text.get(at)? != text[0] {
        at += if text[at] == b'\\' { 2 } else { 1 };
    }
    Some(at)
}

pub fn unescape(text: &str) -> Vec<u8> {
    let mut bytes = text.bytes();
    let next = || match bytes.next()? {
        b'\\' => Some(match bytes.next()? {
            b'n' => b'\n',
            b't' => b'\t',
            b'r' => b'\r',
            b'0' => 0,
            other => other,
        }),
        plain => Some(plain),
    };
    std::iter::from_fn(next).collect()
}
