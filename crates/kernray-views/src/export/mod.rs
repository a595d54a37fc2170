//! The formats that other tools read.

pub mod firefox;
pub mod parquet;
pub mod pprof;
pub mod trace;

use std::ops::Range;
use std::time::UNIX_EPOCH;

use kernray_model::{Interner, Names, Object, Recording, SymbolizedFrame};

use crate::digits::push_decimal;
use crate::label;
use crate::text::escaped;

/// A format's table of strings. Its viewer may print them on a terminal, so they are escaped.
#[derive(Default)]
struct Strings(Interner<String>);

impl Strings {
    fn id(&mut self, text: &str) -> usize {
        self.0.intern(escaped(text).into())
    }
}

/// These formats have their own ways to mark an inlined function.
fn function_name(names: &Names, frame: &SymbolizedFrame) -> String {
    match frame.function {
        Ok(id) => names.functions[id].name.clone(),
        Err(_) => label::function_alone(names, frame.object, frame.function),
    }
}

/// A file's hash would mean nothing to another tool.
fn gnu_build_id(object: &Object) -> Option<String> {
    object.build_id.filter(|id| !id.is_hash()).map(|id| id.to_string())
}

/// When it was recorded, in nanoseconds since 1970, going by when its file was written.
fn when(recording: &Recording) -> Range<u64> {
    let header = &recording.header;
    let length = header.span.as_ref().map_or(0, |span| span.end().saturating_sub(*span.start()));
    let end = header.written.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    let end = end.map_or(0, |end| end.as_nanos() as u64).max(length);
    end - length..end
}

/// Writes `number / 1000` in decimal, exactly, and several times faster than a float is written.
#[inline]
fn push_thousandths(text: &mut Vec<u8>, number: u64) {
    push_decimal(text, number / 1000, 0, b' ');
    let fraction = number % 1000;
    if fraction != 0 {
        let digit = |unit| b'0' + (fraction / unit % 10) as u8;
        text.extend_from_slice(&[b'.', digit(100), digit(10), digit(1)]);
    }
}

/// Unsigned LEB128, as in Protocol Buffers, Thrift and Parquet.
pub(crate) fn push_varint(bytes: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
}
