//! A column, and its pages for one group of rows.

use std::io;

use kernray_model::{Interner, Sample};

use super::thrift::Value::{self, I32, I64, List, Struct, Text};
use crate::export::push_varint;

// The numbers of the format's specification, by their names there.
const INT64: i32 = 2;
const BYTE_ARRAY: i32 = 6;
const REQUIRED: i32 = 0;
const OPTIONAL: i32 = 1;
const REPEATED: i32 = 2;
const UTF8: i32 = 0;
const MAP: i32 = 1;
const LIST: i32 = 3;
pub const TIMESTAMP_MILLIS: i32 = 9;
pub const UINT_64: i32 = 14;
const PLAIN: i32 = 0;
const RLE: i32 = 3;
const RLE_DICTIONARY: i32 = 8;
const DATA_PAGE: i32 = 0;
const DICTIONARY_PAGE: i32 = 2;
const ZSTD: i32 = 6;

type Getter<'a, T> = Box<dyn Fn(&Sample) -> Option<T> + Sync + 'a>;
type Lister<'a> = Box<dyn Fn(&Sample, &mut Vec<u32>) + Sync + 'a>;

pub struct Column<'a> {
    pub name: &'static str,
    pub cells: Cells<'a>,
}

/// A text is given by its index among the file's words.
pub enum Cells<'a> {
    /// With their `ConvertedType`, unless they are plain signed numbers.
    Numbers(Option<i32>, Getter<'a, u64>),
    Texts(Getter<'a, u32>),
    Lists(Part, Lister<'a>),
}

/// A map is two columns of lists: its keys, and right after them its values.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part {
    Elements,
    Keys,
    Values,
}

impl Part {
    /// Below the column's own name.
    fn path(self) -> &'static [&'static str; 2] {
        match self {
            Self::Elements => &["list", "element"],
            Self::Keys => &["key_value", "key"],
            Self::Values => &["key_value", "value"],
        }
    }
}

/// A column's part of one group of rows.
#[derive(Default)]
pub struct Chunk {
    pub bytes: Vec<u8>,
    pub uncompressed: usize,
    /// After the dictionary, if there is one.
    data_start: usize,
    /// Counting nulls.
    values: usize,
}

impl Column<'_> {
    /// Its part of the flattened tree of fields.
    pub fn schema(&self) -> Vec<Value> {
        let leaf = |kind, repetition, name, converted_type: Option<i32>| {
            let mut fields = vec![(1, I32(kind)), (3, I32(repetition)), (4, Text(name))];
            fields.extend(converted_type.map(|it| (6, I32(it))));
            Struct(fields)
        };
        let name = self.name;
        match self.cells {
            Cells::Numbers(converted_type, _) => vec![leaf(INT64, OPTIONAL, name, converted_type)],
            Cells::Texts(_) => vec![leaf(BYTE_ARRAY, OPTIONAL, name, Some(UTF8))],
            Cells::Lists(part, _) => {
                let &[group, item] = part.path();
                let item = leaf(BYTE_ARRAY, REQUIRED, item, Some(UTF8));
                let (kind, items) = match part {
                    Part::Elements => (LIST, 1),
                    Part::Keys => (MAP, 2),
                    Part::Values => return vec![item],
                };
                vec![
                    Struct(vec![(3, I32(REQUIRED)), (4, Text(name)), (5, I32(1)), (6, I32(kind))]),
                    Struct(vec![(3, I32(REPEATED)), (4, Text(group)), (5, I32(items))]),
                    item,
                ]
            }
        }
    }

    pub fn chunk(&self, rows: &[Sample], words: &Interner<String>) -> io::Result<Chunk> {
        // Which cells hold a value; and in lists, which go on from the one before.
        let (mut present, mut continued) = (Flags::default(), Flags::default());
        let (mut values, mut texts) = (Vec::new(), Vec::new());
        for row in rows {
            match &self.cells {
                Cells::Numbers(_, get) => {
                    let number = get(row).inspect(|number| values.extend(number.to_le_bytes()));
                    present.push(number.is_some(), 1);
                }
                Cells::Texts(get) => {
                    present.push(get(row).inspect(|&it| texts.push(it)).is_some(), 1)
                }
                Cells::Lists(_, append) => {
                    let before = texts.len();
                    append(row, &mut texts);
                    let len = texts.len() - before;
                    present.push(len > 0, len.max(1));
                    continued.push(false, 1);
                    continued.push(true, len.saturating_sub(1));
                }
            }
        }

        let mut chunk = Chunk { values: present.count(), ..Chunk::default() };
        let mut encoding = PLAIN;
        if !texts.is_empty() {
            let (count, dictionary) = by_dictionary(&texts, words, &mut values);
            let about = Struct(vec![(1, size(count)?), (2, I32(PLAIN))]);
            chunk.add_page(DICTIONARY_PAGE, (7, about), &dictionary)?;
            (chunk.data_start, encoding) = (chunk.bytes.len(), RLE_DICTIONARY);
        }
        let about =
            vec![(1, size(chunk.values)?), (2, I32(encoding)), (3, I32(RLE)), (4, I32(RLE))];
        let page = [continued.encoded(), present.encoded(), values].concat();
        chunk.add_page(DATA_PAGE, (5, Struct(about)), &page)?;
        Ok(chunk)
    }

    /// What the footer says of a chunk that starts at `offset`.
    pub fn describe(&self, chunk: &Chunk, offset: usize) -> Value {
        let (kind, inner): (_, &[_]) = match self.cells {
            Cells::Numbers(..) => (INT64, &[]),
            Cells::Texts(_) => (BYTE_ARRAY, &[]),
            Cells::Lists(part, _) => (BYTE_ARRAY, part.path()),
        };
        let has_dictionary = chunk.data_start > 0;
        let encodings = [PLAIN, RLE].into_iter().chain(has_dictionary.then_some(RLE_DICTIONARY));
        let mut fields = vec![
            (1, I32(kind)),
            (2, List(encodings.map(I32).collect())),
            (3, List([self.name].iter().chain(inner).copied().map(Text).collect())),
            (4, I32(ZSTD)),
            (5, I64(chunk.values as i64)),
            (6, I64(chunk.uncompressed as i64)),
            (7, I64(chunk.bytes.len() as i64)),
            (9, I64((offset + chunk.data_start) as i64)),
        ];
        fields.extend(has_dictionary.then_some((11, I64(offset as i64))));
        Struct(vec![(2, I64(0)), (3, Struct(fields))])
    }
}

impl Chunk {
    fn add_page(&mut self, kind: i32, about: (u8, Value), page: &[u8]) -> io::Result<()> {
        let (compressed, start) = (zstd::bulk::compress(page, 1)?, self.bytes.len());
        let sizes = [(1, I32(kind)), (2, size(page.len())?), (3, size(compressed.len())?), about];
        Struct(sizes.into()).encode(&mut self.bytes);
        self.uncompressed += self.bytes.len() - start + page.len();
        self.bytes.extend(compressed);
        Ok(())
    }
}

fn size(count: usize) -> io::Result<Value> {
    let count = i32::try_from(count).or(Err("the stacks are too deep for Parquet"));
    count.map(I32).map_err(io::Error::other)
}

/// Returns the number of distinct texts and their page, and writes each text's index in it.
fn by_dictionary(texts: &[u32], words: &Interner<String>, out: &mut Vec<u8>) -> (usize, Vec<u8>) {
    let (mut indices, mut count, mut page) = (vec![u32::MAX; words.len()], 0u32, Vec::new());
    for &text in texts {
        if indices[text as usize] == u32::MAX {
            (indices[text as usize], count) = (count, count + 1);
            page.extend((words[text as usize].len() as u32).to_le_bytes());
            page.extend(words[text as usize].as_bytes());
        }
    }
    // One run of "bit-packed" groups of eight. Whole bytes compress better than fewer bits.
    let (width, groups) = (count.ilog2() as usize / 8 + 1, texts.len().div_ceil(8));
    out.push(8 * width as u8);
    push_varint(out, (groups as u64) << 1 | 1);
    let end = out.len() + groups * 8 * width;
    for &text in texts {
        out.extend(indices[text as usize].to_le_bytes());
        out.truncate(out.len() - (4 - width));
    }
    out.resize(end, 0);
    (count as usize, page)
}

/// Levels of one bit, run-length encoded.
#[derive(Default)]
struct Flags(Vec<(bool, usize)>);

impl Flags {
    fn push(&mut self, flag: bool, count: usize) {
        match self.0.last_mut() {
            Some(run) if run.0 == flag => run.1 += count,
            _ if count > 0 => self.0.push((flag, count)),
            _ => {}
        }
    }

    fn count(&self) -> usize {
        self.0.iter().map(|run| run.1).sum()
    }

    /// Nothing at all if the column has no such levels.
    fn encoded(&self) -> Vec<u8> {
        let mut runs = Vec::new();
        for &(flag, count) in &self.0 {
            push_varint(&mut runs, (count as u64) << 1);
            runs.push(flag.into());
        }
        let length = (runs.len() as u32).to_le_bytes();
        if runs.is_empty() { runs } else { [&length, &runs[..]].concat() }
    }
}
