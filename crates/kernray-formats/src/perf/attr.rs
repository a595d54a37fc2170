//! Event attributes, and finding the one that a record belongs to.

use rustc_hash::FxHashMap;

use super::abi::{field, flag};
use super::cursor::{Cursor, Endian};
use super::sample::Offsets;

/// The known prefix of a `perf_event_attr`, which grows with each release.
#[derive(Clone, Debug)]
pub struct Attr {
    pub kind: u32,
    pub config: u64,
    pub period_or_frequency: u64,
    pub fields: u64,
    pub offsets: Offsets,
    pub read_format: u64,
    pub flags: u64,
    pub branch_format: u64,
    /// A bit for each register that a sample holds.
    pub user_registers: u64,
    pub user_stack_size: u32,
    /// 0 for the system's limit.
    pub max_stack: u16,
    /// As it is stored, up to the last member that has a name here.
    pub bytes: Vec<u8>,
}

impl Attr {
    /// The first published size, which a size of 0 stands for.
    const MIN_SIZE: u32 = 64;
    const KNOWN_SIZE: u32 = 136;

    /// Reads an attribute and leaves the cursor after it, whatever its size.
    pub fn parse(cursor: &mut Cursor) -> Option<Self> {
        let stored = cursor.rest();
        let kind = cursor.u32()?;
        let size = cursor.u32()?.max(Self::MIN_SIZE);
        let endian = cursor.endian();
        let mut body = endian.cursor(cursor.take(u64::from(size) - 8)?);
        let (config, period_or_frequency, fields, read_format) =
            (body.u64()?, body.u64()?, body.u64()?, body.u64()?);
        let flags = match endian {
            Endian::Little => body.u64()?,
            // A big-endian compiler fills a bit field from its top.
            Endian::Big => body.u64()?.reverse_bits(),
        };
        // Older attributes end before these.
        let at = |offset: usize| endian.cursor(body.rest().get(offset - 48..).unwrap_or_default());
        Some(Self {
            kind,
            config,
            period_or_frequency,
            fields,
            offsets: Offsets::of(fields),
            read_format,
            flags,
            branch_format: at(72).u64().unwrap_or(0),
            user_registers: at(80).u64().unwrap_or(0),
            user_stack_size: at(88).u32().unwrap_or(0),
            max_stack: at(108).u16().unwrap_or(0),
            bytes: stored[..size.min(Self::KNOWN_SIZE) as usize].into(),
        })
    }

    #[inline]
    pub fn copies_stacks(&self) -> bool {
        self.has(field::STACK_USER) && self.has(field::REGS_USER)
    }

    #[inline]
    pub fn has(&self, field: u64) -> bool {
        self.fields & field != 0
    }

    pub fn is(&self, flag: u64) -> bool {
        self.flags & flag != 0
    }

    /// The period of a sample that does not carry its own.
    pub fn default_period(&self) -> u64 {
        if self.is(flag::FREQ) { 1 } else { self.period_or_frequency }
    }

    /// How many of the given fields are present. Each of those that matter here is one word.
    pub fn words(&self, fields: u64) -> usize {
        (self.fields & fields).count_ones() as usize
    }
}

#[derive(Default)]
pub struct Attrs {
    list: Vec<Attr>,
    by_id: FxHashMap<u64, usize>,
}

impl Attrs {
    pub fn add(&mut self, attr: Attr, mut ids: Cursor) {
        while let Some(id) = ids.u64() {
            self.by_id.insert(id, self.list.len());
        }
        self.list.push(attr);
    }

    pub fn add_id(&mut self, index: usize, id: u64) {
        if index < self.list.len() {
            self.by_id.insert(id, index);
        }
    }

    pub fn list(&self) -> &[Attr] {
        &self.list
    }

    /// Records that perf synthesised have the id 0, and count as the first event's.
    #[inline]
    pub fn index_of_id(&self, id: u64) -> Option<usize> {
        self.by_id.get(&id).copied().or((id == 0 || self.by_id.is_empty()).then_some(0))
    }

    /// The event of a sample. perf makes sure that all events keep their id in the same place.
    #[inline]
    pub fn index_of_sample(&self, mut body: Cursor) -> Option<usize> {
        let first = self.list.first()?;
        if self.list.len() == 1 || !first.has(field::IDENTIFIER | field::ID) {
            return Some(0);
        }
        if !first.has(field::IDENTIFIER) {
            body.words(first.words(field::IP | field::TID | field::TIME | field::ADDR) as u64)?;
        }
        self.index_of_id(body.u64()?)
    }

    /// A sample's process, read without the rest of it.
    pub fn pid_of_sample(&self, mut body: Cursor) -> Option<i32> {
        let attr = &self.list[self.index_of_sample(body)?];
        body.words(attr.words(field::IDENTIFIER | field::IP) as u64)?;
        if attr.has(field::TID) { body.i32() } else { Some(-1) }
    }

    /// Whether samples and the records beside them all carry times. If not, only the order in
    /// the file tells which came first.
    pub fn are_timed(&self) -> bool {
        self.list.iter().all(|attr| attr.has(field::TIME) && attr.is(flag::SAMPLE_ID_ALL))
    }

    /// The time at the end of a record that is no sample.
    pub fn time_in_trailer(&self, body: Cursor) -> Option<u64> {
        let words = body.rest().as_rchunks().1;
        let from_end =
            |back: usize| Some(body.endian().u64(words[words.len().checked_sub(back + 1)?]));
        let mut attr = self.list.first()?;
        if attr.has(field::IDENTIFIER) {
            attr = &self.list[self.index_of_id(from_end(0)?).unwrap_or(0)];
        }
        from_end(attr.words(field::ID | field::STREAM_ID | field::CPU | field::IDENTIFIER))
    }
}
