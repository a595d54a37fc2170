//! The fields of a sample record.

use super::abi::{field, read};
use super::attr::Attr;
use super::cursor::Cursor;

pub struct RawSample<'a> {
    pub address: u64,
    pub pid: i32,
    pub tid: i32,
    pub time: Option<u64>,
    pub data_address: u64,
    pub cpu: i32,
    pub period: u64,
    pub counters: Counters<'a>,
    /// Addresses and markers, innermost first, in the file's byte order.
    pub chain: &'a [[u8; 8]],
    /// The fields after the chain.
    pub tail: Cursor<'a>,
}

/// Where the fields of one word each lie, which a sample begins with.
#[derive(Clone, Copy, Debug)]
pub struct Offsets {
    /// These are in words, and past the end for a field that is absent.
    address: u8,
    thread: u8,
    time: u8,
    data_address: u8,
    cpu: u8,
    period: u8,
    len: u8,
}

impl Offsets {
    pub fn of(fields: u64) -> Self {
        use field::*;
        const ORDER: [u64; 9] = [IDENTIFIER, IP, TID, TIME, ADDR, ID, STREAM_ID, CPU, PERIOD];
        let present = || ORDER.into_iter().filter(|field| fields & field != 0);
        let at = |field| present().position(|it| it == field).map_or(u8::MAX, |at| at as u8);
        let [address, thread, time, data_address, cpu, period] =
            [IP, TID, TIME, ADDR, CPU, PERIOD].map(at);
        Self { address, thread, time, data_address, cpu, period, len: present().count() as u8 }
    }
}

impl<'a> RawSample<'a> {
    // Inlined, it reads only the fields that its caller uses, and they stay in registers.
    #[inline(always)]
    pub fn parse(attr: &Attr, mut body: Cursor<'a>) -> Option<Self> {
        let (at, endian) = (&attr.offsets, body.endian());
        let fixed = body.words(at.len.into())?;
        let word = |at: u8| fixed.get(usize::from(at)).map(|&word| endian.u64(word));
        let pair = |at: u8| word(at).map_or((-1, -1), |word| endian.halves(word));
        let (pid, tid) = pair(at.thread);
        let counters = if attr.has(field::READ) {
            let counters;
            (counters, body) = Counters::parse(attr.read_format, body)?;
            counters
        } else {
            Counters::default()
        };
        let chain_len = if attr.has(field::CALLCHAIN) { body.u64()? } else { 0 };
        Some(Self {
            address: word(at.address).unwrap_or(0),
            pid,
            tid,
            time: word(at.time),
            data_address: word(at.data_address).unwrap_or(0),
            cpu: pair(at.cpu).0,
            period: word(at.period).unwrap_or_else(|| attr.default_period()),
            counters,
            chain: body.words(chain_len)?,
            tail: body,
        })
    }

    /// What a tracepoint recorded.
    #[inline]
    pub fn payload(&self, attr: &Attr) -> Option<&'a [u8]> {
        let mut tail = attr.has(field::RAW).then_some(self.tail)?;
        let size = tail.u32()?;
        tail.take(size.into())
    }
}

/// The running totals of a sample's event, or of each event in its group.
#[derive(Default)]
pub struct Counters<'a> {
    words: &'a [[u8; 8]],
    words_each: usize,
    /// Where an entry's id is; its value comes first.
    id_at: usize,
}

impl<'a> Counters<'a> {
    /// Also returns what follows them.
    #[inline(always)]
    fn parse(format: u64, mut body: Cursor<'a>) -> Option<(Self, Cursor<'a>)> {
        let count = |parts: u64| u64::from((format & parts).count_ones());
        let (times, extras) =
            (count(read::TIME_ENABLED | read::TIME_RUNNING), count(read::ID | read::LOST));
        let (entries, id_at) = if format & read::GROUP == 0 {
            (1, 1 + times)
        } else {
            let entries = body.u64()?;
            body.words(times)?;
            (entries, 1)
        };
        let words = body.words(entries.checked_mul(id_at + extras)?)?;
        // Values without ids belong to nobody that we can name.
        let words = if format & read::ID == 0 { &[] } else { words };
        Some((Self { words, words_each: (id_at + extras) as usize, id_at: id_at as usize }, body))
    }

    pub fn is_empty(&self) -> bool {
        self.words.is_empty()
    }

    /// Each entry's id and value, in the file's byte order.
    pub fn iter(&self) -> impl Iterator<Item = ([u8; 8], [u8; 8])> {
        self.words.chunks_exact(self.words_each.max(1)).map(|entry| (entry[self.id_at], entry[0]))
    }
}
