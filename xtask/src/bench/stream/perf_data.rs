//! Reads the large recording, and no other kind of perf.data.

use std::ffi::CStr;

use anyhow::{Context, Result, ensure};
use kernray_probe::wire::{Caller, Link};

const COMM: u32 = 3;
const FORK: u32 = 7;
const SAMPLE: u32 = 9;
const MMAP2: u32 = 10;
const IS_EXEC: u64 = 1 << 13;
const IP_TID_TIME_CHAIN_PERIOD: u64 = 0x127;
/// A chain's entries from here up mark a change of mode.
const MARKERS: u64 = -4095_i64 as u64;

pub enum Event<'a> {
    Sample { address: u64, callers: Vec<Caller> },
    Map { start: u64, size: u64, offset: u64, path: &'a str },
    Name { name: &'a str, is_exec: bool },
    Fork { parent: u64 },
}

pub struct Record<'a> {
    kind: u32,
    /// With its header.
    words: &'a [[u8; 8]],
}

/// Samples, maps, names and forks, in time order.
pub fn records(file: &[u8]) -> Result<Vec<Record<'_>>> {
    let words = file.as_chunks().0;
    let word =
        |index: usize| words.get(index).copied().map(u64::from_le_bytes).context("it is cut");
    let (attr, start, size) = (word(3)? as usize / 8, word(5)? as usize / 8, word(6)? as usize / 8);
    ensure!(word(attr + 3)? == IP_TID_TIME_CHAIN_PERIOD, "its samples have other fields");
    let (mut at, mut records) = (start, Vec::new());
    while at < start + size {
        let (kind, length) = (word(at)? as u32, (word(at)? >> 48) as usize / 8);
        let words = words.get(at..at + length).filter(|_| length > 0).context("it is damaged")?;
        if matches!(kind, COMM | FORK | SAMPLE | MMAP2) {
            records.push(Record { kind, words });
        }
        at += length;
    }
    records.sort_by_cached_key(Record::time);
    Ok(records)
}

impl<'a> Record<'a> {
    pub fn time(&self) -> u64 {
        self.word(if self.kind == SAMPLE { 3 } else { self.words.len() - 1 })
    }

    /// The process and the thread.
    pub fn ids(&self) -> (u64, u64) {
        let halves = |index| (self.word(index) & 0xffff_ffff, self.word(index) >> 32);
        match self.kind {
            SAMPLE => halves(2),
            FORK => (halves(1).0, halves(2).0),
            _ => halves(1),
        }
    }

    pub fn event(&self) -> Event<'a> {
        match self.kind {
            SAMPLE => Event::Sample { address: self.word(1), callers: self.callers() },
            MMAP2 => {
                let [start, size, offset] = [2, 3, 4].map(|index| self.word(index));
                Event::Map { start, size, offset, path: self.text(9) }
            }
            COMM => Event::Name { name: self.text(2), is_exec: self.word(0) >> 32 & IS_EXEC != 0 },
            _ => Event::Fork { parent: self.word(1) >> 32 },
        }
    }

    /// A chain begins with a marker and the sample's own address. Only user mode's marker can follow.
    fn callers(&self) -> Vec<Caller> {
        let caller = |index| {
            let link =
                if self.word(index - 1) < MARKERS { Link::Call } else { Link::UserInterrupt };
            Some(Caller { address: self.word(index), link }).filter(|it| it.address < MARKERS)
        };
        (8..self.words.len()).filter_map(caller).collect()
    }

    fn word(&self, index: usize) -> u64 {
        u64::from_le_bytes(self.words[index])
    }

    fn text(&self, index: usize) -> &'a str {
        let text = CStr::from_bytes_until_nul(self.words[index..].as_flattened());
        text.ok().and_then(|text| text.to_str().ok()).unwrap_or_default()
    }
}
