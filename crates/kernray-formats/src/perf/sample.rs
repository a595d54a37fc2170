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

impl<'a> RawSample<'a> {
    #[inline]
    pub fn parse(attr: &Attr, mut body: Cursor<'a>) -> Option<Self> {
        let word = |body: &mut Cursor, field, absent| {
            if attr.has(field) { body.u64() } else { Some(absent) }
        };
        let pair = |body: &mut Cursor, field| {
            if attr.has(field) { body.i32().zip(body.i32()) } else { Some((-1, -1)) }
        };
        word(&mut body, field::IDENTIFIER, 0)?;
        let address = word(&mut body, field::IP, 0)?;
        let (pid, tid) = pair(&mut body, field::TID)?;
        let time = if attr.has(field::TIME) { Some(body.u64()?) } else { None };
        let data_address = word(&mut body, field::ADDR, 0)?;
        for unused in [field::ID, field::STREAM_ID] {
            word(&mut body, unused, 0)?;
        }
        let (cpu, _) = pair(&mut body, field::CPU)?;
        let period = word(&mut body, field::PERIOD, attr.default_period())?;
        let counters = if attr.has(field::READ) {
            Counters::parse(attr.read_format, &mut body)?
        } else {
            Counters::default()
        };
        let chain_len = word(&mut body, field::CALLCHAIN, 0)?;
        let chain = body.words(chain_len)?;
        Some(Self {
            address,
            pid,
            tid,
            time,
            data_address,
            cpu,
            period,
            counters,
            chain,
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
    fn parse(format: u64, body: &mut Cursor<'a>) -> Option<Self> {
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
        Some(Self { words, words_each: (id_at + extras) as usize, id_at: id_at as usize })
    }

    pub fn is_empty(&self) -> bool {
        self.words.is_empty()
    }

    /// Each entry's id and value, in the file's byte order.
    pub fn iter(&self) -> impl Iterator<Item = ([u8; 8], [u8; 8])> {
        self.words.chunks_exact(self.words_each.max(1)).map(|entry| (entry[self.id_at], entry[0]))
    }
}
