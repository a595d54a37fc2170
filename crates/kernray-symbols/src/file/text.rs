//! The lines, words and numbers of a symbol list.

/// Text from a web page or a mail has non-breaking spaces, in UTF-8 or Latin-1.
pub fn decode(bytes: Vec<u8>) -> Vec<u8> {
    let text = kernray_files::text::decode(bytes);
    if memchr::memchr(0xa0, &text).is_none() {
        return text;
    }
    let mut plain = Vec::with_capacity(text.len());
    for chunk in text.utf8_chunks() {
        plain.extend(chunk.valid().replace('\u{a0}', " ").bytes());
        plain.extend(if chunk.invalid() == b"\xa0" { b" " } else { chunk.invalid() });
    }
    plain
}

/// For `str::lines`, which knows no lone carriage return.
pub fn with_newlines(text: &[u8]) -> String {
    String::from_utf8_lossy(text).replace("\r\n", "\n").replace('\r', "\n")
}

/// The lines that hold anything, trimmed, whichever way they end.
pub fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut start = 0;
    let line = move |end: usize| text[std::mem::replace(&mut start, end + 1)..end].trim_ascii();
    memchr::memchr2_iter(b'\n', b'\r', text)
        .chain([text.len()])
        .map(line)
        .filter(|line| !line.is_empty())
}

/// The first word, and what follows the space after it.
pub fn word(line: &[u8]) -> (&[u8], &[u8]) {
    let (word, rest) =
        line.split_at(line.iter().position(u8::is_ascii_whitespace).unwrap_or(line.len()));
    (word, rest.trim_ascii_start())
}

pub fn hex_digits(word: &[u8]) -> &[u8] {
    match word {
        [b'0', b'x' | b'X', digits @ ..] => digits,
        _ => word,
    }
}

#[inline]
pub fn hex(word: &[u8]) -> Option<u64> {
    let digits = Some(hex_digits(word)).filter(|digits| (1..=16).contains(&digits.len()))?;
    // Digits and letters come in no order, so a branch on each would mostly be mispredicted.
    let nibble = |digit: u8| u64::from((digit & 0xf) + 9 * (digit >> 6));
    let is_hex = digits.iter().fold(true, |all, digit| all & digit.is_ascii_hexdigit());
    is_hex.then(|| digits.iter().fold(0, |value, &digit| value << 4 | nibble(digit)))
}
