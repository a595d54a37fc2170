//! Walks from record to record, and resynchronises after damage.

use std::io;
use std::ops::Range;

use kernray_files::Blob;

use super::abi::kind;
use super::cursor::Endian;
use super::record::{Record, RecordHeader};

const WINDOW: u64 = 128 << 10;
const SHORT_READ: u64 = 1 << 10;
/// This many known headers in a row do not happen by chance.
const RESYNC_RECORDS: usize = 4;
/// A newer perf may write this many unknown records before one that we know.
const MAX_UNKNOWN: usize = 4096;

pub enum Step<'a> {
    Record(Record<'a>),
    /// Bytes that cannot be trusted, with sound records or the end after them.
    Damage(Range<u64>),
    /// The start of a record that the data ends in.
    Cut(Range<u64>),
}

pub struct Walker<'a> {
    blob: &'a Blob,
    endian: Endian,
    position: u64,
    end: u64,
    window: Vec<u8>,
    window_start: u64,
    /// How much the next read takes.
    read_size: u64,
    /// The runs of samples ahead that need not be read.
    runs: &'a [Range<u64>],
    /// Unknown records before this offset were found to lead back to known ones.
    checked_until: u64,
}

impl<'a> Walker<'a> {
    pub fn new(blob: &'a Blob, endian: Endian, range: Range<u64>) -> Self {
        Self {
            blob,
            endian,
            position: range.start,
            end: range.end,
            window: Vec::new(),
            window_start: 0,
            read_size: WINDOW,
            runs: &[],
            checked_until: 0,
        }
    }

    pub fn skipping(self, runs: &'a [Range<u64>]) -> Self {
        Self { runs, ..self }
    }

    #[inline]
    pub fn step(&mut self) -> io::Result<Option<Step<'_>>> {
        let offset = self.position;
        if offset >= self.end {
            return Ok(None);
        }
        // Damage that takes the next header may have begun inside this record, so a record is
        // only trusted together with the header after it.
        if let Some((header, next)) = self.extent(offset)?
            && next <= self.end
            && (header.is_known() || self.leads_back(offset)?)
            && (self.header(next)?.is_none_or(RecordHeader::is_known) || self.leads_back(next)?)
        {
            self.position = next;
            let endian = self.endian;
            let body =
                endian.cursor(&self.bytes(offset, header.size.into())?[RecordHeader::SIZE..]);
            return Ok(Some(Step::Record(Record { header, body, offset })));
        }
        self.resynchronise().map(Some)
    }

    /// Moves past some of the host's samples that follow, which are most of a file, and returns the
    /// offset reached. It trusts no record that [`Self::step`] would not.
    pub fn skip_host_samples(&mut self) -> u64 {
        while self.runs.first().is_some_and(|run| run.start < self.position) {
            self.runs = &self.runs[1..];
        }
        let run = self.runs.first().cloned().unwrap_or(u64::MAX..u64::MAX);
        self.skip_in_window(run.start);
        if self.position == run.start {
            // One read then takes all that precedes the next run, and that one's first header.
            let gap = self.runs.get(1).map_or(WINDOW, |next| next.start.saturating_sub(run.end));
            (self.position, self.read_size) = (run.end, WINDOW.min(gap + 16));
        }
        self.position
    }

    fn skip_in_window(&mut self, until: u64) {
        let header = |at: usize| RecordHeader::parse(self.endian, self.window.get(at..)?);
        let Some(start) = self.position.checked_sub(self.window_start) else { return };
        let (mut at, until) = (start as usize, until - self.window_start);
        let mut current = header(at).filter(|header| header.is_known());
        while let Some(sample) = current.filter(|it| it.kind == kind::SAMPLE && !it.is_guest())
            && (at as u64) < until
        {
            let next = at + usize::from(sample.size);
            current = header(next).filter(|header| header.is_known());
            if current.is_some() {
                at = next;
            }
        }
        self.position = self.window_start + at as u64;
    }

    #[cold]
    fn resynchronise(&mut self) -> io::Result<Step<'static>> {
        let offset = self.position;
        let runs_out = match self.extent(offset)? {
            Some((header, next)) => header.is_known() && next > self.end,
            None => self.end - offset < 16,
        };
        self.position += 1;
        while self.position < self.end && !self.is_in_sync(self.position)? {
            self.position += 1;
        }
        let lost = offset..self.position;
        Ok(if runs_out && self.position == self.end { Step::Cut(lost) } else { Step::Damage(lost) })
    }

    /// Whether known records follow one another from here, for a while or up to the end.
    fn is_in_sync(&mut self, mut offset: u64) -> io::Result<bool> {
        for seen in 0..RESYNC_RECORDS {
            match self.extent(offset)? {
                Some((_, next)) if next > self.end && seen < 2 => return Ok(false),
                Some((header, next)) if header.is_known() && next >= self.end => {
                    return Ok(true);
                }
                Some((header, next)) if header.is_known() => offset = next,
                _ => return Ok(false),
            }
        }
        Ok(true)
    }

    /// Whether an unknown record is a newer perf's, not damage: it leads to a known one.
    #[cold]
    fn leads_back(&mut self, mut offset: u64) -> io::Result<bool> {
        if offset < self.checked_until {
            return Ok(true);
        }
        for _ in 0..MAX_UNKNOWN {
            match self.extent(offset)? {
                Some((header, _)) if header.is_known() => {}
                None if offset == self.end => {}
                Some((header, next)) if (1..=0xffff).contains(&header.kind) && next <= self.end => {
                    offset = next;
                    continue;
                }
                _ => break,
            }
            self.checked_until = offset;
            return Ok(true);
        }
        Ok(false)
    }

    /// The header at `offset`, and where the next one should be.
    #[inline]
    fn extent(&mut self, offset: u64) -> io::Result<Option<(RecordHeader, u64)>> {
        let endian = self.endian;
        let bytes = self.bytes(offset, 16)?;
        Ok(RecordHeader::parse(endian, bytes).filter(|header| header.size >= 8).map(|header| {
            let trailing = header.trailing(endian.cursor(&bytes[RecordHeader::SIZE..]));
            (header, (offset + u64::from(header.size)).saturating_add(trailing))
        }))
    }

    #[inline]
    fn header(&mut self, offset: u64) -> io::Result<Option<RecordHeader>> {
        let endian = self.endian;
        Ok(RecordHeader::parse(endian, self.bytes(offset, 8)?))
    }

    /// `len` bytes, or as many as there are.
    #[inline]
    fn bytes(&mut self, offset: u64, len: u64) -> io::Result<&[u8]> {
        let len = len.min(self.end.saturating_sub(offset));
        if offset < self.window_start || offset + len > self.window_start + self.window.len() as u64
        {
            self.slide(offset, len)?;
        }
        Ok(&self.window[(offset - self.window_start) as usize..][..len as usize])
    }

    #[cold]
    fn slide(&mut self, offset: u64, len: u64) -> io::Result<()> {
        // Keep the current record in view while looking a little past it.
        let near = offset.checked_sub(self.position).is_some_and(|ahead| ahead <= WINDOW / 2);
        self.window_start = if near { self.position } else { offset };
        if !near || offset < self.window_start {
            // Damage can send us far ahead and back again at every byte.
            self.read_size = SHORT_READ;
        }
        let wanted = self.read_size.max(offset + len - self.window_start);
        self.read_size = (2 * self.read_size).clamp(SHORT_READ, WINDOW);
        self.window.resize(wanted.min(self.end - self.window_start) as usize, 0);
        self.blob.fill(self.window_start, &mut self.window)
    }
}
