//! Turns what was recorded into the stream, one frame at a time.

use core::cell::UnsafeCell;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Relaxed, Release};

use crate::atomic::{Word, compare_and_swap};
use crate::probe::{CLOCK_BITS, as_bytes, committed_body, tag};
use crate::sample::{MAX_COPIED_BYTES, StoredSample};
use crate::span::Regions;
use crate::wire::{self, Counted};
use crate::{Kernel, Probe, Sampling, Sink};

/// How often the header is repeated if there is no clock.
const RECORDS_PER_HEADER: u32 = 1024;

const MAX_NAME_BYTES: usize = 128;
const MAX_BUILD_ID_BYTES: usize = 32;
const MAX_FRAME_BYTES: usize = 832;
const _: () = assert!(wire::Sample::max_len(64, 0, 0) <= MAX_FRAME_BYTES);
const _: () = assert!(wire::Sample::max_len(0, 3, MAX_COPIED_BYTES) <= MAX_FRAME_BYTES);

/// ELF's number for this processor.
const MACHINE: u16 = match () {
    () if cfg!(target_arch = "x86") => 3,
    () if cfg!(target_arch = "arm") => 40,
    () if cfg!(target_arch = "x86_64") => 62,
    () if cfg!(target_arch = "aarch64") => 183,
    () if cfg!(any(target_arch = "riscv32", target_arch = "riscv64")) => 243,
    () if cfg!(target_arch = "loongarch64") => 258,
    () => 0,
};

/// The rings' one consumer, behind a try-lock.
#[repr(C)]
pub(crate) struct Reader<const CPUS: usize> {
    is_locked: Word,
    /// The probe has stopped, and the last totals are still to be sent.
    pub is_closing: AtomicBool,
    /// One more than the CPU that is in [`Kernel::announce`]; else 0.
    pub announcing_cpu: Word,
    drain: UnsafeCell<Drain<CPUS>>,
}

// SAFETY: `drain` is reached only through `try_lock`, which excludes all other callers.
unsafe impl<const CPUS: usize> Sync for Reader<CPUS> {}

#[repr(C)]
pub(crate) struct Drain<const CPUS: usize> {
    is_begun: bool,
    is_header_due: bool,
    sampling: Sampling,
    clock_hz: u32,
    headers: u32,
    header_time: usize,
    records_since_header: u32,
    /// How many loss records, and slots of the call table, are still to be gone through.
    totals_due: usize,
    calls_due: usize,
    next_cpu: usize,
    /// Each CPU's samples and spans.
    sent: [[u64; 2]; CPUS],
    regions: Regions,
    buffer: Buffer,
}

/// What is encoded, and how much of that the sink has taken.
#[repr(C)]
pub(crate) struct Buffer {
    taken: usize,
    filled: usize,
    bytes: [u8; MAX_FRAME_BYTES],
}

impl Buffer {
    pub fn push(&mut self, byte: u8) {
        if let Some(slot) = self.bytes.get_mut(self.filled) {
            *slot = byte;
            self.filled += 1;
        }
    }

    /// Whether the sink took all.
    fn empty_into(&mut self, sink: &mut (impl Sink + ?Sized)) -> bool {
        while let Some(rest @ [_, ..]) = self.bytes.get(self.taken..self.filled) {
            match sink.write(rest) {
                0 => return false,
                count => self.taken += count.min(rest.len()),
            }
        }
        (self.taken, self.filled) = (0, 0);
        true
    }
}

impl<const CPUS: usize> Reader<CPUS> {
    pub const fn new() -> Self {
        let drain = Drain {
            is_begun: false,
            is_header_due: false,
            sampling: Sampling::NONE,
            clock_hz: 0,
            headers: 0,
            header_time: 0,
            records_since_header: 0,
            totals_due: 0,
            calls_due: 0,
            next_cpu: 0,
            sent: [[0; 2]; CPUS],
            regions: Regions::new(),
            buffer: Buffer { taken: 0, filled: 0, bytes: [0; MAX_FRAME_BYTES] },
        };
        Self {
            is_locked: Word::new(0),
            is_closing: AtomicBool::new(false),
            announcing_cpu: Word::new(0),
            drain: UnsafeCell::new(drain),
        }
    }

    /// `None` if it is locked already.
    pub fn try_lock<T>(&self, read: impl FnOnce(&mut Drain<CPUS>) -> T) -> Option<T> {
        compare_and_swap(&self.is_locked, 0, 1).then(|| {
            // SAFETY: `is_locked` keeps all others out until it is cleared below.
            let result = read(unsafe { &mut *self.drain.get() });
            self.is_locked.store(0, Release);
            result
        })
    }
}

impl<const CPUS: usize> Drain<CPUS> {
    pub fn begin(&mut self, sampling: Sampling, clock_hz: u32) {
        (self.sampling, self.clock_hz) = (sampling, clock_hz);
        (self.is_begun, self.is_header_due) = (true, true);
    }
}

impl<K: Kernel, const CPUS: usize, const WORDS: usize, const CALLS: usize>
    Probe<K, CPUS, WORDS, CALLS>
{
    /// Sends as much as the sink takes without waiting, and returns whether that was everything.
    ///
    /// Call it often from one caller or from many, such as the idle loop. It returns `false` at
    /// once while another call is in progress.
    pub fn drain(&self, sink: &mut (impl Sink + ?Sized)) -> bool {
        let send = |drain: &mut Drain<CPUS>| {
            drain.is_header_due |= self.is_time_for_header(drain);
            // Bounded, in case records arrive as fast as they leave.
            let mut frames_left = CPUS * WORDS + CALLS;
            let is_empty = loop {
                if !drain.buffer.empty_into(sink) || frames_left == 0 {
                    break false;
                }
                if !drain.is_begun || !self.encode_next(drain) {
                    break true;
                }
                frames_left -= 1;
            };
            sink.flush() && is_empty
        };
        CPUS == 0 || self.reader.try_lock(send) == Some(true)
    }

    fn is_time_for_header(&self, drain: &Drain<CPUS>) -> bool {
        let Some(time) = self.time() else { return false };
        if drain.clock_hz == 0 {
            return drain.records_since_header >= RECORDS_PER_HEADER;
        }
        // No two headers in a row, or they could saturate a slow line.
        let has_sent_more = drain.records_since_header > 0 || CALLS > 0 && drain.calls_due == 0;
        has_sent_more && time.wrapping_sub(drain.header_time) >= drain.clock_hz as usize
    }

    /// Encodes the pending item of highest priority, perhaps as no bytes. `false` if there is none.
    fn encode_next(&self, drain: &mut Drain<CPUS>) -> bool {
        if drain.is_header_due {
            self.encode_header(drain);
        } else if drain.totals_due > 0 {
            drain.totals_due -= 1;
            self.encode_total(drain);
        } else if (0..CPUS).any(|_| self.encode_record(drain)) {
            drain.records_since_header = drain.records_since_header.saturating_add(1);
        } else if self.reader.is_closing.load(Relaxed) {
            self.reader.is_closing.store(false, Relaxed);
            (drain.totals_due, drain.calls_due) = (2 * CPUS + 1, CALLS);
        } else if CALLS > 0 && drain.calls_due > 0 {
            drain.calls_due -= 1;
            if let Some(calls) = self.calls.record(drain.calls_due) {
                calls.encode(&mut |byte| drain.buffer.push(byte));
            }
        } else {
            return false;
        }
        true
    }

    fn encode_header(&self, drain: &mut Drain<CPUS>) {
        let Sampling { method, unit, weight, maskable, event } = drain.sampling;
        let header = wire::Header {
            machine: MACHINE,
            word_bits: usize::BITS as u8,
            big_endian: cfg!(target_endian = "big"),
            boot_id: 0,
            serial: drain.headers,
            build_id: truncated_id(K::build_id()),
            clock_hz: drain.clock_hz.into(),
            clock_bits: if drain.clock_hz == 0 { 0 } else { CLOCK_BITS },
            method,
            unit,
            weight: weight.into(),
            block_bias: false,
            maskable,
            event: event.unwrap_or_default(),
        };
        header.encode(&mut |byte| drain.buffer.push(byte));
        #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
        if let Some(text) = crate::x86::timer::warning() {
            let warning = wire::Note { kind: wire::NoteKind::Warning, text };
            warning.encode(&mut |byte| drain.buffer.push(byte));
        }
        drain.headers = drain.headers.saturating_add(1);
        drain.header_time = self.time().unwrap_or(0);
        (drain.is_header_due, drain.records_since_header) = (false, 0);
        drain.totals_due = 2 * CPUS + 1;
        if drain.calls_due == 0 {
            drain.calls_due = CALLS;
        }
        drain.regions.describe_again();

        self.reader.announcing_cpu.store(K::cpu().wrapping_add(1), Relaxed);
        K::announce();
        self.reader.announcing_cpu.store(0, Relaxed);
    }

    /// A loss record: each CPU has one for samples and one for spans, and the calls have one.
    fn encode_total(&self, drain: &mut Drain<CPUS>) {
        let (cpu, kind) = (drain.totals_due / 2, drain.totals_due % 2);
        let (cpu, what, sent, dropped) = match self.cpus.get(cpu).zip(drain.sent.get(cpu)) {
            Some((state, sent)) => {
                let what = if kind == 0 { Counted::Samples } else { Counted::Spans };
                (cpu as u32, what, sent[kind], &state.dropped[kind])
            }
            None => (0, Counted::Calls, 0, &self.calls.dropped),
        };
        let dropped = dropped.load(Relaxed) as u64;
        if sent != 0 || dropped != 0 {
            wire::Loss { cpu, what, sent, dropped }.encode(&mut |byte| drain.buffer.push(byte));
        }
    }

    /// Encodes one record, taking the CPUs round-robin.
    fn encode_record(&self, drain: &mut Drain<CPUS>) -> bool {
        let cpu = drain.next_cpu;
        drain.next_cpu = if cpu + 1 < CPUS { cpu + 1 } else { 0 };
        let Some((state, sent)) = self.cpus.get(cpu).zip(drain.sent.get_mut(cpu)) else {
            return false;
        };
        let Some((tag, body)) = state.ring.front() else { return false };
        let (body, buffer) = (committed_body(body), &mut drain.buffer);
        let mut next = |what: Counted| {
            let sent = &mut sent[what as usize % 2];
            core::mem::replace(sent, *sent + 1) as u32
        };
        match tag & tag::KIND {
            tag::SAMPLE => {
                if let Some(sample) = StoredSample::new(tag, body) {
                    sample
                        .encode(cpu as u32, next(Counted::Samples), &mut |byte| buffer.push(byte));
                }
            }
            // SAFETY: the tag is a span's.
            tag::SPAN => unsafe {
                drain.regions.encode(body, cpu as u32, next(Counted::Spans), buffer)
            },
            _ => {
                as_bytes(body).iter().filter(|&&byte| byte != 0).for_each(|&byte| buffer.push(byte))
            }
        }
        state.ring.pop();
        true
    }
}

/// Truncated to what a frame has room for, at a character boundary.
pub(crate) fn truncated(name: &str) -> &str {
    (0..=name.len().min(MAX_NAME_BYTES)).rev().find_map(|end| name.get(..end)).unwrap_or_default()
}

pub(crate) fn truncated_id(id: &[u8]) -> &[u8] {
    id.get(..MAX_BUILD_ID_BYTES).unwrap_or(id)
}
