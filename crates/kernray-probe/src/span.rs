//! Timed regions.

use core::hint::black_box;
use core::marker::PhantomData;

use crate::atomic::{Word, add};
use crate::drain::{Buffer, truncated};
use crate::probe::{Cpu, RUNNING, committed_body, fill, tag, time, wire_time};
use crate::wire::{self, Counted};
use crate::{Kernel, Probe};

/// A CPU's `nesting` has the open spans in its low bits, and above them all that were opened.
const DEPTH_BITS: u32 = 8;
const OPENING: usize = (1 << DEPTH_BITS) + 1;

/// The last word is for the upper half of a length, which only a 32-bit machine needs.
const BODY: usize = 9;

const CALIBRATION_ROUNDS: usize = 64;

/// One pass through a timed region, which ends when this is dropped.
#[must_use = "the region ends when this is dropped: bind it, as in `let _span = ...`"]
pub struct Span<'a, K: Kernel, const WORDS: usize> {
    open: Option<Open<'a, WORDS>>,
    kernel: PhantomData<fn() -> K>,
}

struct Open<'a, const WORDS: usize> {
    /// Where it began, even if the task has moved since.
    cpu: &'a Cpu<WORDS>,
    name: &'static str,
    time: usize,
    nesting: usize,
    start: u64,
}

impl<K: Kernel, const CPUS: usize, const WORDS: usize, const CALLS: usize>
    Probe<K, CPUS, WORDS, CALLS>
{
    /// Times the code from here until the result is dropped. Spans with one name are one region.
    ///
    /// Spans may nest, and may be used wherever a sample may be taken.
    #[inline(always)]
    pub fn span(&self, name: &'static str) -> Span<'_, K, WORDS> {
        const { assert!(K::METER.bits > 0, "this processor needs a Kernel::METER") }
        match self.time().and_then(|time| Some((time, self.cpus.get(K::cpu())?))) {
            Some((time, cpu)) => Span::open(cpu, name, time),
            None => Span::NONE,
        }
    }
}

impl<'a, K: Kernel, const WORDS: usize> Span<'a, K, WORDS> {
    const NONE: Self = Self { open: None, kernel: PhantomData };

    #[inline(always)]
    fn open(cpu: &'a Cpu<WORDS>, name: &'static str, time: usize) -> Self {
        let nesting = add(&cpu.nesting, OPENING);
        let open = Open { cpu, name, time, nesting, start: K::METER.read() };
        Self { open: Some(open), kernel: PhantomData }
    }
}

impl<K: Kernel, const WORDS: usize> Drop for Span<'_, K, WORDS> {
    #[inline(always)]
    fn drop(&mut self) {
        let Some(Open { cpu, name, time, nesting, start }) = self.open else { return };
        let length = K::METER.read().wrapping_sub(start) & u64::MAX >> (64 - K::METER.bits);
        let nesting_after = add(&cpu.nesting, usize::MAX);
        let Some(reservation) = cpu.reserve(Counted::Spans, BODY) else { return };
        // The record carries its encoder, so that a kernel without spans does not link that.
        let encoder = encode::<K> as Encoder as usize;
        let (text, bytes) = (name.as_ptr().expose_provenance(), name.len());
        let task = K::task();
        fill(
            reservation.body,
            [encoder, text, bytes, time, task, nesting, nesting_after, length as usize],
        );
        if usize::BITS < 64 {
            fill(reservation.body.get(BODY - 1..).unwrap_or_default(), [(length >> 32) as usize]);
        }
        reservation.commit(tag::SPAN, BODY);
    }
}

/// What the drain remembers about regions.
pub(crate) struct Regions {
    /// The latest that were described since the last header.
    described: [u32; 32],
    count: usize,
    is_calibrated: bool,
    overhead: u64,
    inner_overhead: u64,
}

type Encoder = fn(&mut Regions, &[usize; BODY], u32, u32, &mut Buffer);

impl Regions {
    pub const fn new() -> Self {
        Self { described: [0; 32], count: 0, is_calibrated: false, overhead: 0, inner_overhead: 0 }
    }

    pub fn describe_again(&mut self) {
        self.count = 0;
    }

    /// # Safety
    /// `body` is that of a record with [`tag::SPAN`].
    pub unsafe fn encode(&mut self, body: &[usize], cpu: u32, sequence: u32, out: &mut Buffer) {
        let Some(body) = body.first_chunk::<BODY>() else { return };
        let encoder = core::ptr::with_exposed_provenance::<()>(body[0]);
        // SAFETY: `Span::drop` put an `Encoder` there.
        let encoder = unsafe { core::mem::transmute::<*const (), Encoder>(encoder) };
        encoder(self, body, cpu, sequence, out);
    }

    /// Measures real spans, in a ring of their own. The minimum never overestimates the overhead.
    fn calibrate<K: Kernel>(&mut self) {
        let scratch = Scratch { state: Word::new(RUNNING), cpu: Cpu::new() };
        let cpu = &scratch.cpu;
        let last_length = || {
            let mut last = u64::MAX;
            while let Some((_, body)) = cpu.ring.front() {
                last = committed_body(body).first_chunk().map_or(last, length_of);
                cpu.ring.pop();
            }
            last
        };
        let (mut empty, mut nested) = (u64::MAX, u64::MAX);
        for _ in 0..CALIBRATION_ROUNDS {
            black_box(Scratch::empty::<K> as fn(&Scratch))(&scratch);
            empty = empty.min(last_length());
            black_box(Scratch::nested::<K> as fn(&Scratch))(&scratch);
            nested = nested.min(last_length());
        }
        (self.overhead, self.inner_overhead) = (empty, nested.saturating_sub(empty));
        self.is_calibrated = true;
    }
}

/// Stands in for a probe. Each measurement is a whole function, so that no work is hoisted out.
struct Scratch {
    state: Word,
    cpu: Cpu<32>,
}

impl Scratch {
    #[inline(always)]
    fn span<K: Kernel>(&self) -> Span<'_, K, 32> {
        match time::<K>(&self.state) {
            Some(time) if K::cpu() != usize::MAX => Span::open(&self.cpu, "calibration", time),
            _ => Span::NONE,
        }
    }

    fn empty<K: Kernel>(&self) {
        let _span = self.span::<K>();
    }

    fn nested<K: Kernel>(&self) {
        let _outer = self.span::<K>();
        let _inner = self.span::<K>();
    }
}

fn length_of(&[.., low, high]: &[usize; BODY]) -> u64 {
    (high as u64) << 32 | low as u64
}

fn encode<K: Kernel>(
    regions: &mut Regions,
    body: &[usize; BODY],
    cpu: u32,
    sequence: u32,
    out: &mut Buffer,
) {
    let &[_, text, bytes, time, task, before, after, ..] = body;
    // SAFETY: `Span::drop` took these two from a `&'static str`.
    let name = truncated(unsafe {
        let text = core::ptr::with_exposed_provenance(text);
        str::from_utf8_unchecked(core::slice::from_raw_parts(text, bytes))
    });
    // FNV-1a, which gives a name the same id wherever it is used, with no table.
    let id =
        name.bytes().fold(0x811c_9dc5u32, |id, byte| (id ^ byte as u32).wrapping_mul(16_777_619));

    if !regions.described.iter().take(regions.count).any(|&known| known == id) {
        if !regions.is_calibrated {
            regions.calibrate::<K>();
        }
        regions.described[regions.count % regions.described.len()] = id;
        regions.count = regions.count.wrapping_add(1);
        let Regions { overhead, inner_overhead, .. } = *regions;
        let (unit, hz) = (K::METER.unit, K::meter_hz());
        wire::Region { id: id.into(), unit, hz, overhead, inner_overhead, name }
            .encode(&mut |byte| out.push(byte));
    }
    let opened = (after >> DEPTH_BITS).wrapping_sub(before >> DEPTH_BITS);
    let span = wire::Span {
        cpu,
        sequence,
        time: wire_time(time),
        task: task as u64,
        region: id.into(),
        length: length_of(body),
        depth: (before % (1 << DEPTH_BITS)) as u32,
        inner: (opened.wrapping_sub(1) & usize::MAX >> DEPTH_BITS) as u32,
    };
    span.encode(&mut |byte| out.push(byte));
}
