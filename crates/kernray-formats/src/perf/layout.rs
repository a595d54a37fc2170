//! The header of a perf.data file: where its attributes, records and features are.

use std::ops::Range;

use kernray_files::Blob;

use super::abi::feature;
use super::attr::{Attr, Attrs};
use super::cursor::{Cursor, Endian};
use super::simpleperf::{FILES, FILES_2};
use crate::Error;

const PIPE_HEADER_SIZE: u64 = 16;
const FILE_HEADER_SIZE: u64 = 104;

pub struct Layout {
    pub endian: Endian,
    /// Empty in the pipe form, where attributes and features come as records.
    pub attrs: Attrs,
    pub records: Range<u64>,
    pub features: Vec<(u64, Vec<u8>)>,
    pub is_directory: bool,
    pub truncation: Option<Truncation>,
}

pub enum Truncation {
    /// The recorder never came back to fill in the header.
    Unfinished,
    /// kernray never wrote its closing record.
    Interrupted,
    /// The file ends this many bytes before its records do.
    CutInRecords {
        missing: u64,
    },
    CutInFeatures,
}

/// The byte order of a file that begins like perf.data.
pub fn recognise(head: &[u8]) -> Option<Endian> {
    match head.get(..8)? {
        b"PERFILE2" => Some(Endian::Little),
        b"2ELIFREP" => Some(Endian::Big),
        // Before perf 3.4 the signature was text, and only the header's size shows the order.
        b"PERFFILE" => Some(if head.get(8) == Some(&0) { Endian::Big } else { Endian::Little }),
        _ => None,
    }
}

impl Layout {
    pub fn read(blob: &Blob, endian: Endian) -> Result<Self, Error> {
        let cut = || Error::Damaged { offset: blob.len(), what: "it ends inside its header" };
        let head = blob.head(FILE_HEADER_SIZE)?;
        let mut header = endian.cursor(&head[8..]);
        let mut layout = Self {
            endian,
            attrs: Attrs::default(),
            records: PIPE_HEADER_SIZE..blob.len(),
            features: Vec::new(),
            is_directory: false,
            truncation: None,
        };
        if header.u64().ok_or_else(cut)? == PIPE_HEADER_SIZE {
            return Ok(layout);
        }
        let entry_size = header.u64().ok_or_else(cut)?;
        let [Some(attrs), Some(records), Some(_event_types)] =
            [(); 3].map(|()| section(&mut header))
        else {
            return Err(cut());
        };
        layout.read_attrs(blob, &attrs, entry_size).ok_or(Error::Damaged {
            offset: attrs.start,
            what: "the description of its events is missing or makes no sense",
        })?;

        let features = feature_numbers(header);
        layout.is_directory = features.contains(&feature::DIRECTORY);
        layout.records = records.start.min(blob.len())..blob.len();
        if records.is_empty() {
            layout.truncation = Some(Truncation::Unfinished);
        } else if records.end > blob.len() {
            layout.truncation =
                Some(Truncation::CutInRecords { missing: records.end - blob.len() });
        } else {
            layout.records.end = records.end;
            layout.read_features(blob, &features);
        }
        Ok(layout)
    }

    fn read_attrs(&mut self, blob: &Blob, table: &Range<u64>, entry_size: u64) -> Option<()> {
        let attr_size = usize::try_from(entry_size).ok()?.checked_sub(16)?;
        // The lists of ids lie side by side, so together they cannot be larger than the file.
        let mut room = blob.len();
        for entry in read(blob, table)?.chunks_exact(attr_size + 16) {
            let (attr, ids) = entry.split_at(attr_size);
            let ids = read(blob, &section(&mut self.endian.cursor(ids))?)?;
            room = room.checked_sub(ids.len() as u64)?;
            self.attrs.add(Attr::parse(&mut self.endian.cursor(attr))?, self.endian.cursor(&ids));
        }
        Some(())
    }

    /// The table after the records has a section for each feature bit, known to us or not.
    fn read_features(&mut self, blob: &Blob, numbers: &[u64]) {
        for (index, &number) in numbers.iter().enumerate() {
            let entry = blob.read(self.records.end + 16 * index as u64, 16).unwrap_or_default();
            match section(&mut self.endian.cursor(&entry))
                .filter(|section| section.end <= blob.len())
            {
                None => self.truncation = Some(Truncation::CutInFeatures),
                Some(section) if matches!(number, 0..=feature::EVENT_NAMES | FILES | FILES_2) => {
                    self.features.extend(read(blob, &section).map(|bytes| (number, bytes)));
                }
                Some(_) => {}
            }
        }
    }
}

fn section(cursor: &mut Cursor) -> Option<Range<u64>> {
    let (start, size) = (cursor.u64()?, cursor.u64()?);
    Some(start..start.saturating_add(size))
}

fn read(blob: &Blob, section: &Range<u64>) -> Option<Vec<u8>> {
    blob.read(section.start, section.end - section.start).ok()
}

fn feature_numbers(mut bitmap: Cursor) -> Vec<u64> {
    let mut words: Vec<u64> = std::iter::from_fn(|| bitmap.u64()).collect();
    // The bitmap is made of `long`s, whose halves a 32-bit big-endian machine stores the other
    // way round. Every perf that writes features writes the host's name, which shows the order.
    let has_hostname = |word: u64| word >> feature::HOSTNAME & 1 == 1;
    if bitmap.endian() == Endian::Big
        && words.first().is_some_and(|&word| !has_hostname(word) && has_hostname(word >> 32))
    {
        words.iter_mut().for_each(|word| *word = word.rotate_left(32));
    }
    (0..64 * words.len() as u64)
        .filter(|bit| words[(bit / 64) as usize] >> (bit % 64) & 1 == 1)
        .collect()
}
