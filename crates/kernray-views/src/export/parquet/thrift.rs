//! Thrift's compact encoding, which Parquet describes its pages and columns in.

use crate::export::push_varint;

pub enum Value {
    I32(i32),
    I64(i64),
    Text(&'static str),
    /// Of one kind of value.
    List(Vec<Value>),
    /// Each field's number must be 1 to 15 above the one before it.
    Struct(Vec<(u8, Value)>),
}

impl Value {
    pub fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Self::I32(number) => Self::I64((*number).into()).encode(out),
            Self::I64(number) => push_varint(out, (number << 1 ^ number >> 63) as u64),
            Self::Text(text) => {
                push_varint(out, text.len() as u64);
                out.extend_from_slice(text.as_bytes());
            }
            Self::List(items) => {
                const LONG: usize = 15;
                let kind = items.first().unwrap_or(&Self::Struct(Vec::new())).kind();
                out.push((items.len().min(LONG) as u8) << 4 | kind);
                if items.len() >= LONG {
                    push_varint(out, items.len() as u64);
                }
                items.iter().for_each(|item| item.encode(out));
            }
            Self::Struct(fields) => {
                let mut before = 0;
                for (number, value) in fields {
                    out.push((number - before) << 4 | value.kind());
                    value.encode(out);
                    before = *number;
                }
                out.push(0);
            }
        }
    }

    fn kind(&self) -> u8 {
        match self {
            Self::I32(_) => 5,
            Self::I64(_) => 6,
            Self::Text(_) => 8,
            Self::List(_) => 9,
            Self::Struct(_) => 12,
        }
    }
}
