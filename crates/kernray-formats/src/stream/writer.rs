//! Writes a stream from the host.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::{Duration, Instant};

use super::Exact;
use super::wire::{
    Caller, Calls, Code, Function, Header, Load, MAX_STACK_BYTES, Map, Note, NoteKind, Out, Region,
    Sample, Span, StackEnd, Task, Unload,
};

const SAMPLES_PER_HEADER: u64 = 1024;
const MAX_CALLERS: usize = 2048;
const FLUSH_BYTES: usize = 64 << 10;
const FLUSH_AFTER: Duration = Duration::from_millis(100);

/// Appends records, numbers the samples and repeats the header.
///
/// It buffers, so `out` need not. Only whole frames are written, and a record that comes 100 ms
/// after the last write causes the next, so a recorder that is killed loses little.
pub struct Writer<W: Write> {
    out: W,
    buffer: Vec<u8>,
    flushed: Instant,
    /// The header's borrowed fields are kept beside it.
    header: Header<'static>,
    build_id: Vec<u8>,
    event: String,
    /// Each CPU's next sequence number.
    sequences: BTreeMap<u32, u32>,
    span_sequences: BTreeMap<u32, u32>,
    samples: u64,
}

impl<W: Write> Writer<W> {
    /// Writes the header at once. [`header_for`](super::header_for) gives one to start from.
    pub fn new(out: W, header: &Header) -> io::Result<Self> {
        let mut writer = Self {
            out,
            buffer: Vec::new(),
            flushed: Instant::now(),
            header: Header::default(),
            build_id: Vec::new(),
            event: String::new(),
            sequences: BTreeMap::new(),
            span_sequences: BTreeMap::new(),
            samples: 0,
        };
        writer.set_header(header)?;
        Ok(writer)
    }

    /// Describes the samples from here on. The writer sets `serial`.
    pub fn set_header(&mut self, header: &Header) -> io::Result<()> {
        self.header = Header { serial: self.header.serial, build_id: &[], event: "", ..*header };
        self.build_id = header.build_id.into();
        self.event = header.event.into();
        self.repeat_header();
        self.flush()
    }

    /// The writer sets `sequence`, and leaves out callers and stack bytes that no frame holds.
    pub fn sample(&mut self, sample: &Sample, callers: &[Caller]) -> io::Result<()> {
        let sequence = self.sequences.entry(sample.cpu).or_default();
        let mut sample = Sample { sequence: *sequence, ..*sample };
        *sequence = sequence.wrapping_add(1);
        let stack = sample.state.stack;
        sample.state.stack = &stack[..stack.len().min(MAX_STACK_BYTES)];
        if callers.len() > MAX_CALLERS {
            sample.end = StackEnd::TooDeep;
        }
        self.samples += 1;
        if self.samples.is_multiple_of(SAMPLES_PER_HEADER) {
            self.repeat_header();
        }
        self.append(|out| sample.encode(callers.iter().copied().take(MAX_CALLERS), out))
    }

    pub fn load(&mut self, load: &Load) -> io::Result<()> {
        self.append(|out| load.encode(out))
    }

    pub fn unload(&mut self, unload: &Unload) -> io::Result<()> {
        self.append(|out| unload.encode(out))
    }

    pub fn task(&mut self, task: &Task) -> io::Result<()> {
        self.append(|out| task.encode(out))
    }

    pub fn map(&mut self, map: &Map) -> io::Result<()> {
        self.append(|out| map.encode(out))
    }

    pub fn code(&mut self, code: &Code) -> io::Result<()> {
        self.append(|out| code.encode(out))
    }

    pub fn function(&mut self, function: &Function) -> io::Result<()> {
        self.append(|out| function.encode(out))
    }

    pub fn region(&mut self, region: &Region) -> io::Result<()> {
        self.append(|out| region.encode(out))
    }

    /// The writer sets `sequence`.
    pub fn span(&mut self, span: &Span) -> io::Result<()> {
        let sequence = self.span_sequences.entry(span.cpu).or_default();
        let span = Span { sequence: *sequence, ..*span };
        *sequence = sequence.wrapping_add(1);
        self.append(|out| span.encode(out))
    }

    pub fn calls(&mut self, calls: &Calls) -> io::Result<()> {
        self.append(|out| calls.encode(out))
    }

    pub fn exact(&mut self, exact: &Exact) -> io::Result<()> {
        self.append(|out| exact.encode(out))
    }

    pub fn note(&mut self, kind: NoteKind, text: &str) -> io::Result<()> {
        self.append(|out| Note { kind, text }.encode(out))
    }

    /// How many samples have been written.
    pub fn samples(&self) -> u64 {
        self.samples
    }

    /// Dropping the writer flushes too, but hides an error.
    pub fn flush(&mut self) -> io::Result<()> {
        self.flushed = Instant::now();
        let written = self.out.write_all(&self.buffer);
        self.buffer.clear();
        written.and_then(|()| self.out.flush())
    }

    fn append(&mut self, encode: impl FnOnce(Out)) -> io::Result<()> {
        encode(&mut |byte| self.buffer.push(byte));
        if self.buffer.len() >= FLUSH_BYTES || self.flushed.elapsed() >= FLUSH_AFTER {
            self.flush()?;
        }
        Ok(())
    }

    fn repeat_header(&mut self) {
        Header { build_id: &self.build_id, event: &self.event, ..self.header }
            .encode(&mut |byte| self.buffer.push(byte));
        self.header.serial = self.header.serial.saturating_add(1);
    }
}

impl<W: Write> Drop for Writer<W> {
    fn drop(&mut self) {
        self.flush().ok();
    }
}
