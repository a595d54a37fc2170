//! A `.kray` stream as a kernel sends it. Unlike the other builders, this one uses the product's
//! encoder, since that is what kernels link in; a stored file holds the encoder to the format.

use std::collections::HashMap;

use kernray_formats::stream::Exact;
pub use kernray_formats::stream::wire;
use wire::{Caller, Header, Identity, ImageKind, Load, Mode, Out, Sample, StackEnd};

use super::{BUILD, Elf, Lab, X86_64, program_at};

/// Where the functions of [`hobby_kernel`] lie, each in 0x100 bytes.
pub const KERNEL_TEXT: u64 = 0x10_0000;
pub const KMAIN: u64 = KERNEL_TEXT + 0x10;
pub const WORK: u64 = KERNEL_TEXT + 0x110;
pub const HALT: u64 = KERNEL_TEXT + 0x210;

pub fn hobby_kernel() -> Elf {
    program_at(X86_64, KERNEL_TEXT, &["kmain", "work", "halt"])
}

/// A timer NMI each millisecond, on a clock of 1 MHz.
pub fn probe_header() -> Header<'static> {
    Header {
        machine: X86_64.elf_machine,
        word_bits: 64,
        build_id: &BUILD,
        clock_hz: 1_000_000,
        clock_bits: 28,
        method: wire::Method::TimerNmi,
        unit: wire::Unit::Nanoseconds,
        weight: 1_000_000,
        ..Header::default()
    }
}

pub fn kernel_at(address: u64) -> Sample<'static> {
    Sample { address, mode: Mode::Kernel, end: StackEnd::Complete, ..Sample::default() }
}

pub fn user_at(space: u64, address: u64) -> Sample<'static> {
    Sample { space, mode: Mode::User, ..kernel_at(address) }
}

pub fn load_of(kind: ImageKind, name: &str, start: u64) -> Load<'_> {
    Load { kind, name, start, size: 0x1000, identity: Identity::None, ..Load::default() }
}

#[derive(Default)]
pub struct Kray {
    pub bytes: Vec<u8>,
    /// Each sample takes one tick.
    pub time: u64,
    sent: HashMap<u32, u32>,
}

impl Kray {
    pub fn new(header: Header) -> Self {
        let mut stream = Self::default();
        stream.boot(header);
        stream
    }

    pub fn boot(&mut self, header: Header) -> &mut Self {
        self.sent.clear();
        self.time = 0;
        self.frame(|out| header.encode(out))
    }

    pub fn frame(&mut self, encode: impl FnOnce(Out)) -> &mut Self {
        encode(&mut |byte| self.bytes.push(byte));
        self
    }

    pub fn load(&mut self, load: Load) -> &mut Self {
        self.frame(|out| load.encode(out))
    }

    pub fn samples(&mut self, count: u32, sample: Sample, callers: &[u64]) -> &mut Self {
        let callers: Vec<_> = callers.iter().copied().map(Caller::returning_to).collect();
        (0..count).for_each(|_| self.sample(sample, &callers));
        self
    }

    pub fn sample(&mut self, sample: Sample, callers: &[Caller]) {
        self.time += 1;
        let sample = Sample { sequence: self.number(sample.cpu, 1), time: self.time, ..sample };
        self.frame(|out| sample.encode(callers.iter().copied(), out));
    }

    /// A region that is timed in microseconds, with no overhead.
    pub fn region(&mut self, id: u64, name: &str) -> &mut Self {
        let region = wire::Region { id, name, hz: 1_000_000, ..wire::Region::default() };
        self.frame(|out| region.encode(out))
    }

    /// What the plugin measures of `work`: a call of 10 instructions, a million of 20, three of 500.
    pub fn measured(&mut self) -> &mut Self {
        let (region, unit) = (9, wire::Unit::Instructions);
        self.frame(|out| {
            wire::Region { id: region, unit, name: "work", ..Default::default() }.encode(out)
        });
        let (began, ended) = (KMAIN, WORK);
        for exact in [
            Exact::Census { region, unfinished: 1, interrupted: 2, left_out: 700 },
            Exact::Lengths { cpu: 0, region, length: 20, count: 1_000_000 },
            Exact::Lengths { cpu: 1, region, length: 500, count: 3 },
            Exact::InterruptsOff { began, ended, count: 2, total: 90, longest: 60 },
        ] {
            self.frame(|out| exact.encode(out));
        }
        self.span(0, region, 10)
    }

    pub fn span(&mut self, cpu: u32, region: u64, length: u64) -> &mut Self {
        // Spans are numbered apart from samples.
        let (sequence, time) = (self.number(!cpu, 1), self.time);
        let span = wire::Span { cpu, sequence, time, region, length, ..wire::Span::default() };
        self.frame(|out| span.encode(out))
    }

    /// Uses up sequence numbers, and returns the first.
    pub fn number(&mut self, cpu: u32, count: u32) -> u32 {
        let sent = self.sent.entry(cpu).or_default();
        std::mem::replace(sent, *sent + count)
    }

    /// With the stream as `profile.kray`, and the kernel that ran as `kernel.elf`.
    pub fn lab(&self) -> Lab {
        let kernel = hobby_kernel().build_id(BUILD).file();
        Lab::empty().with("profile.kray", &self.bytes).with("kernel.elf", kernel)
    }
}
