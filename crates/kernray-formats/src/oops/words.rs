//! The words, numbers and symbolic addresses in one line of text.

use kernray_model::BuildId;
use kernray_model::lookup::SymbolicAddress;

/// A run of the characters that names and numbers have.
#[derive(Clone, Copy)]
pub struct Word<'a> {
    pub text: &'a str,
    pub before: &'a str,
    pub after: &'a str,
}

impl<'a> Word<'a> {
    /// The first word in `rest`, which is an end of `line`.
    pub fn first(line: &'a str, rest: &str) -> Option<Self> {
        let start = line.len() - rest.len() + rest.find(is_in_word)?;
        let end = line[start..].find(|c| !is_in_word(c)).map_or(line.len(), |len| start + len);
        // A full stop may end the sentence.
        let text = line[start..end].trim_end_matches('.');
        Some(Self { text, before: &line[..start], after: &line[end..] })
    }
}

fn is_in_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || "_.$".contains(c)
}

/// `function+0x1c/0x90 [module]` or `function+28`. The word that is returned spans all of it.
pub fn symbolic<'a>(line: &'a str, word: Word<'a>) -> Option<(SymbolicAddress, Word<'a>)> {
    word.text.chars().next().filter(|first| !first.is_ascii_digit())?;
    let (offset, after) = hex_after(word.after, "+0x").or_else(|| decimal_offset(word.after))?;
    let (size, after) = hex_after(after, "/0x").map_or((None, after), |it| (Some(it.0), it.1));
    let (module, build_id, after) = bracket(after).unwrap_or((None, None, after));
    // Xen puts a static function's file before it, `arch/x86/vgic-v3.c#name`.
    let before = match word.before {
        it if it.ends_with('#') => it.trim_end_matches(|c| is_in_word(c) || "/-#".contains(c)),
        it if it.ends_with("::") => it.trim_end_matches(|c| is_in_word(c) || c == ':'),
        it => it,
    };
    let function = line[before.len()..word.before.len() + word.text.len()].into();
    let name = SymbolicAddress { function, offset, size, module, build_id, address: None };
    Some((name, Word { text: &line[before.len()..line.len() - after.len()], before, after }))
}

pub fn hex_after<'a>(text: &'a str, prefix: &str) -> Option<(u64, &'a str)> {
    let text = text.strip_prefix(prefix)?;
    let (digits, after) =
        text.split_at(text.find(|c: char| !c.is_ascii_hexdigit()).unwrap_or(text.len()));
    Some((hex(digits)?, after))
}

/// bpftrace's offsets, and Xen's `+0`.
fn decimal_offset(text: &str) -> Option<(u64, &str)> {
    let text = text.strip_prefix('+')?;
    let (digits, after) = text.split_at(text.find(|c| !is_in_word(c)).unwrap_or(text.len()));
    Some((digits.parse().ok()?, after))
}

/// `[module]`, `[module build-id]`, or the kernel's `[build-id]`.
fn bracket(text: &str) -> Option<(Option<String>, Option<BuildId>, &str)> {
    let inside = text.trim_start().strip_prefix('[')?;
    let end = inside.find(|c: char| !c.is_ascii_alphanumeric() && !"_- ".contains(c))?;
    let after = inside[end..].strip_prefix(']')?;
    let build_id = |word: &str| BuildId::from_hex(word).filter(|_| word.len() >= 32);
    let mut words = inside[..end].split_whitespace();
    let first = words.next()?;
    Some(match build_id(first) {
        Some(id) => (None, Some(id), after),
        None => (Some(first.into()), words.next().and_then(build_id), after),
    })
}

pub fn hex(word: &str) -> Option<u64> {
    let digits = word.strip_prefix("0x").or(word.strip_prefix("0X")).unwrap_or(word);
    digits.starts_with(|c: char| c.is_ascii_hexdigit()).then_some(())?;
    u64::from_str_radix(&digits.replace('_', ""), 16).ok()
}

/// Whether a line has nothing but numbers. Words such as "bad" are none.
pub fn is_list(line: &str) -> bool {
    // Files that were joined with `cat` have byte-order marks inside.
    let is_separator = |c: char| c.is_whitespace() || ",;\"'\u{feff}".contains(c);
    let is_number = |word: &str| {
        hex(word).is_some() && (word.len() >= 8 || word.contains(|c: char| c.is_ascii_digit()))
    };
    line.split(is_separator).all(|word| word.is_empty() || is_number(word))
}

/// Shorter numbers are counts, codes and the like.
pub fn looks_like_address(word: &str) -> bool {
    word.len() >= if word.starts_with("0x") || word.starts_with("0X") { 5 } else { 8 }
}

pub fn without_colours(line: &str) -> String {
    let mut parts = line.split("\x1b[");
    let first = parts.next().unwrap_or_default();
    let text = parts.map(|it| it.split_once(|c| ('@'..='~').contains(&c)).map_or("", |it| it.1));
    [first].into_iter().chain(text).collect()
}
