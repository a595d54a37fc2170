//! Linux's tracepoints: the formats that a recording carries, and the payloads that they describe.
//!
//! A format file lists an event's fields, and ends in the arguments of a C `printf` call.

mod expression;
mod field;
mod format;
mod parser;
mod pointer;
mod printf;
mod token;

use std::sync::Arc;

use rustc_hash::FxHashMap;

pub use self::field::Field;
pub use self::format::{Format, Label};
use crate::perf::cursor::{Cursor, Endian};

/// Of a system, an event or a field.
const LONGEST_NAME: usize = 128;
/// What a hit's text is cut to. Without a limit, a small file could make endless text.
const LONGEST_TEXT: usize = 8 << 10;

/// What all formats of one recording have in common.
#[derive(Debug)]
struct Kernel {
    endian: Endian,
    /// The size of a `long`.
    word: u8,
    /// The constant strings that a payload may point to, by their addresses.
    strings: FxHashMap<u64, Vec<u8>>,
}

/// The formats in a recording's tracing data. Of damaged data, those before the damage.
pub fn formats(data: &[u8]) -> Vec<Format> {
    let (mut files, mut strings) = (Vec::new(), FxHashMap::default());
    let Some((mut data, word)) = open(data) else { return Vec::new() };
    let endian = data.endian();
    if list_files(&mut data, &mut files).is_some()
        && let (Some(_kallsyms), Some(list)) = (short_file(&mut data), short_file(&mut data))
    {
        strings.extend(String::from_utf8_lossy(list).lines().filter_map(constant_string));
    }
    let kernel = Arc::new(Kernel { endian, word, strings });
    let parse = |(system, text): (Arc<str>, _)| {
        Format::parse(&system, &String::from_utf8_lossy(text), kernel.clone())
    };
    files.into_iter().filter_map(parse).collect()
}

/// What follows the header, and the size of the kernel's `long`.
fn open(data: &[u8]) -> Option<(Cursor<'_>, u8)> {
    let mut start = Endian::Little.cursor(data.strip_prefix(b"\x17\x08\x44tracing")?);
    let _version = start.c_string();
    let &[is_big_endian, recorders_word, ..] = start.take(6)? else { return None };
    let endian = if is_big_endian == 0 { Endian::Little } else { Endian::Big };
    let mut data = endian.cursor(start.rest());
    let [page_header, _event_header] = [(); 2].map(|()| {
        data.c_string();
        long_file(&mut data)
    });
    // A 32-bit recorder may run on a 64-bit kernel, whose page header has a `long` of its own.
    let page_header = String::from_utf8_lossy(page_header?);
    let commit = page_header.lines().find(|line| line.contains(" commit;"));
    let word = commit.and_then(|line| field::property(line, "size:"));
    Some((data, if word.unwrap_or(recorders_word.into()) == 4 { 4 } else { 8 }))
}

/// Each format file with its system's name.
fn list_files<'a>(data: &mut Cursor<'a>, files: &mut Vec<(Arc<str>, &'a [u8])>) -> Option<()> {
    let mut add_system = |system: &str, data: &mut Cursor<'a>| {
        let system = Arc::<str>::from((system.len() <= LONGEST_NAME).then_some(system)?);
        (0..data.u32()?)
            .try_for_each(|_| long_file(data).map(|it| files.push((system.clone(), it))))
    };
    add_system("ftrace", data)?;
    (0..data.u32()?).try_for_each(|_| add_system(&data.c_string(), data))
}

fn long_file<'a>(data: &mut Cursor<'a>) -> Option<&'a [u8]> {
    let len = data.u64()?;
    data.take(len)
}

fn short_file<'a>(data: &mut Cursor<'a>) -> Option<&'a [u8]> {
    let len = data.u32()?;
    data.take(len.into())
}

/// `0xffffffff82345678 : "Start context switch"`
fn constant_string(line: &str) -> Option<(u64, Vec<u8>)> {
    let (address, quoted) = line.strip_prefix("0x")?.split_once(" : \"")?;
    Some((u64::from_str_radix(address, 16).ok()?, token::unescape(quoted.strip_suffix('"')?)))
}
