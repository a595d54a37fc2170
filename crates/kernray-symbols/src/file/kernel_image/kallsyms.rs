//! Finds kallsyms and reads its names. The table is a run of arrays:
//!
//! | Array | Holds |
//! |---|---|
//! | addresses | before Linux 6.4; see [`addresses`] |
//! | count | the number of symbols |
//! | names | for each symbol a length, then that many token numbers |
//! | markers | the offset of every 256th name |
//! | name order | only in 6.2, 6.3 and later releases of 6.1; not needed here |
//! | tokens | 256 C strings |
//! | token index | the offset of each token |
//! | addresses | since 6.4 |
//!
//! Only the tokens can be recognised, so the search starts there and works outwards.

use std::ops::Range;

use memchr::memmem;
use object::Object;

use super::addresses::Origin;
use super::layout::Layout;
use super::{Error, KernelSymbol, addresses};

/// A character that occurs in any name is the token of its own number.
const DIGIT_TOKENS: &[u8] = b"0\x001\x002\x003\x004\x005\x006\x007\x008\x009\0";
const NAMES_PER_MARKER: usize = 256;
const LONGEST_NAME: usize = 512;

// Far above what any kernel needs; these bound the work spent on other files.
const MOST_DIGIT_RUNS: usize = 1024;
const MOST_TOKEN_BYTES: usize = 8 << 10;
const MOST_TOKEN_TABLES: usize = 16;
const MOST_NAME_TABLES: usize = 8;
const MOST_NAME_BYTES: usize = 32 << 20;
const MOST_SYMBOLS: usize = 2 << 20;
const MOST_NAME_GROWTH: usize = 16;

pub fn is_in(kernel: &[u8]) -> bool {
    Tokens::find(kernel).next().is_some()
}

pub fn read(kernel: &[u8], origin: Origin) -> Result<(Vec<KernelSymbol>, Layout), Error> {
    let mut error = Error::NoTable;
    for tokens in Tokens::find(kernel).take(MOST_TOKEN_TABLES) {
        error = Error::BadTable;
        let layout = tokens.layout;
        if matches!(origin, Origin::File(Some(elf)) if elf.is_64() != (layout.word == 8)) {
            continue;
        }
        let found = Names::find(kernel, &tokens)
            .take(MOST_NAME_TABLES)
            .find_map(|names| Some((names.count_at, names.expand(kernel, &tokens)?)));
        if let Some((start, mut symbols)) = found
            && addresses::fill(&mut symbols, kernel, start..tokens.span.end, layout, origin)
                .is_some()
        {
            return Ok((symbols, layout));
        }
    }
    Err(error)
}

struct Tokens<'a> {
    layout: Layout,
    /// Of the tokens and their index.
    span: Range<usize>,
    text: Vec<&'a str>,
}

impl<'a> Tokens<'a> {
    /// Every reading of every token table. One table usually suits several layouts.
    fn find(kernel: &'a [u8]) -> impl Iterator<Item = Self> {
        memmem::find_iter(kernel, DIGIT_TOKENS).take(MOST_DIGIT_RUNS).flat_map(move |digits| {
            Layout::all().filter_map(move |layout| Self::around(kernel, digits, layout))
        })
    }

    fn around(kernel: &'a [u8], digits: usize, layout: Layout) -> Option<Self> {
        let zero = usize::from(b'0');
        let window = &kernel[digits..kernel.len().min(digits + MOST_TOKEN_BYTES)];
        let end = digits + memchr::memchr_iter(0, window).nth(255 - zero)? + 1;
        let index_at = layout.after(end);
        let index: Vec<u64> = layout.numbers(kernel, index_at, 2, 256)?.collect();
        let start = digits.checked_sub(index[zero] as usize)?;
        if layout.after(start) != start {
            return None;
        }

        let mut text = Vec::with_capacity(256);
        let mut offset = 0;
        for (token, indexed) in kernel[start..end].split(|&byte| byte == 0).zip(index) {
            if indexed != offset || !token.iter().all(u8::is_ascii_graphic) {
                return None;
            }
            text.push(str::from_utf8(token).ok()?);
            offset += token.len() as u64 + 1;
        }
        (text.len() == 256).then_some(Self { layout, span: start..index_at + 512, text })
    }
}

struct Names {
    count: usize,
    count_at: usize,
    names_at: usize,
    markers_at: usize,
}

impl Names {
    /// Takes each number before the tokens for the count, which fixes where the markers must be.
    fn find(kernel: &[u8], tokens: &Tokens) -> impl Iterator<Item = Self> {
        let (layout, end) = (tokens.layout, tokens.span.start);
        let counts = (layout.align..=end.min(MOST_NAME_BYTES)).step_by(layout.align);
        counts
            .filter_map(move |distance| {
                let count = layout.number(kernel, end - distance, layout.count)?;
                let most = MOST_SYMBOLS.min(distance / 2) as u64;
                (NAMES_PER_MARKER as u64 + 1..=most)
                    .contains(&count)
                    .then_some((end - distance, count as usize))
            })
            .flat_map(move |(count_at, count)| {
                // An entry of the name order took four bytes at first, then three.
                [0, 3, 4].into_iter().filter_map(move |entry| {
                    let markers_end = layout.before(end, entry * count)?;
                    Self::new(kernel, layout, count_at, count, markers_end)
                })
            })
    }

    fn new(
        kernel: &[u8],
        layout: Layout,
        count_at: usize,
        count: usize,
        markers_end: usize,
    ) -> Option<Self> {
        let markers = count.div_ceil(NAMES_PER_MARKER);
        let markers_at = layout.before(markers_end, markers * layout.count)?;
        let names_at = layout.after(count_at + layout.count);
        let marker = |n| layout.number(kernel, markers_at + n * layout.count, layout.count);
        let last_names =
            (markers_at.checked_sub(names_at)? as u64).checked_sub(marker(markers - 1)?)?;
        let is_plausible = marker(0)? == 0
            && marker(1)? != 0
            && last_names <= (NAMES_PER_MARKER * LONGEST_NAME) as u64;
        is_plausible.then_some(Self { count, count_at, names_at, markers_at })
    }

    /// The symbols, without addresses, if the names meet every marker and fill their array.
    fn expand(&self, kernel: &[u8], tokens: &Tokens) -> Option<Vec<KernelSymbol>> {
        let layout = tokens.layout;
        let markers = self.count.div_ceil(NAMES_PER_MARKER);
        let mut markers = layout.numbers(kernel, self.markers_at, layout.count, markers)?;
        let names = &kernel[self.names_at..self.markers_at];
        let mut rest = names;
        let mut allowance = names.len() * MOST_NAME_GROWTH;
        let mut symbols = Vec::new();
        let mut text = String::new();
        for n in 0..self.count {
            if n % NAMES_PER_MARKER == 0 && markers.next()? != (names.len() - rest.len()) as u64 {
                return None;
            }
            text.clear();
            for &token in next_name(&mut rest)? {
                let token = tokens.text[usize::from(token)];
                allowance = allowance.checked_sub(token.len())?;
                text.push_str(token);
            }
            let (&kind, name) = (text.as_bytes().first()?, text.get(1..)?);
            symbols.push(KernelSymbol { address: 0, kind, name: name.to_owned() });
        }
        (rest.len() < layout.align && rest.iter().all(|&byte| byte == 0)).then_some(symbols)
    }
}

/// Since Linux 6.1 a length may take two bytes, for Rust's long names.
fn next_name<'a>(names: &mut &'a [u8]) -> Option<&'a [u8]> {
    let mut len = usize::from(*names.split_off_first()?);
    if len >= 0x80 {
        len = len & 0x7f | usize::from(*names.split_off_first()?) << 7;
    }
    names.split_off(..len)
}
