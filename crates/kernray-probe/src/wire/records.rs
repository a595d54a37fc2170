//! The records. A time is a reading of the header's clock. Task 0 and space 0 mean "none".

use super::frame::{Frame, Out, width_of};
use super::{
    Counted, ImageKind, Kind, MAGIC, Method, Mode, NoteKind, SEQUENCE_BITS, StackEnd, Unit, VERSION,
};

/// Describes the machine and the sampling. It is repeated for those who join late.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Header<'a> {
    /// ELF's `e_machine`.
    pub machine: u16,
    /// 32 or 64.
    pub word_bits: u8,
    pub big_endian: bool,
    /// Differs from boot to boot, if the writer can manage that.
    pub boot_id: u64,
    /// How many headers this boot has sent before. A fall tells of a reboot.
    pub serial: u32,
    /// The kernel's GNU build id, or empty.
    pub build_id: &'a [u8],
    /// 0 if unknown.
    pub clock_hz: u64,
    /// Times wrap at 2 to this power; 0 if there is no clock.
    pub clock_bits: u8,
    pub method: Method,
    pub unit: Unit,
    /// How many units one sample stands for.
    pub weight: u64,
    /// Samples fall only between an emulator's translated blocks.
    pub block_bias: bool,
    /// Samples cannot fall where interrupts are off.
    pub maskable: bool,
    /// What was counted, such as `cache-misses`; may be empty.
    pub event: &'a str,
}

impl Header<'_> {
    pub fn encode(&self, out: Out) {
        let mut frame = Frame::start(out, Kind::Header);
        frame.bits(u32::from_le_bytes(MAGIC).into(), 32);
        frame.number(VERSION);
        frame.number(self.machine.into());
        frame.number(self.word_bits.into());
        frame.flag(self.big_endian);
        frame.number(self.boot_id);
        frame.number(self.serial.into());
        frame.bytes(self.build_id);
        frame.number(self.clock_hz);
        frame.number(self.clock_bits.into());
        frame.number(self.method as u64);
        frame.number(self.unit as u64);
        frame.number(self.weight);
        frame.flag(self.block_bias);
        frame.flag(self.maskable);
        frame.bytes(self.event.as_bytes());
        frame.end();
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sample<'a> {
    pub cpu: u32,
    /// How many samples of this CPU were sent before; only the low bits travel.
    pub sequence: u32,
    pub time: u64,
    pub mode: Mode,
    /// The CPU was halted or waiting.
    pub idle: bool,
    pub interrupts_off: bool,
    pub task: u64,
    /// Any number that tells address spaces apart, such as the page table's.
    pub space: u64,
    /// The interrupted instruction.
    pub address: u64,
    pub end: StackEnd,
    /// 0 for the header's weight.
    pub weight: u64,
    pub state: State<'a>,
}

/// What a reader needs to unwind a sample itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct State<'a> {
    /// DWARF's register numbers, with their values.
    pub registers: &'a [(u16, u64)],
    /// Where `stack` was copied from.
    pub stack_address: u64,
    pub stack: &'a [u8],
}

/// An entry of a stack other than the innermost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Caller {
    pub address: u64,
    pub link: Link,
}

/// How a [`Caller`] came to be on the stack.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u8)]
pub enum Link {
    /// It is a return address.
    #[default]
    Call = 0,
    /// It is the instruction that an interrupt or exception stopped at.
    Interrupt = 14,
    /// The same, in user mode, as are all entries beyond it.
    UserInterrupt = 15,
}

impl Caller {
    pub const fn returning_to(address: u64) -> Self {
        Self { address, link: Link::Call }
    }
}

impl Sample<'_> {
    /// The longest frame for a sample with so many callers, registers and stack bytes.
    pub const fn max_len(callers: usize, registers: usize, stack_bytes: usize) -> usize {
        let bits = 512 + callers * 69 + registers * 89 + stack_bytes * 8;
        bits.div_ceil(6) + 5
    }

    /// `callers` are innermost first.
    pub fn encode(&self, callers: impl Iterator<Item = Caller> + Clone, out: Out) {
        let mut frame = Frame::start(out, Kind::Sample);
        frame.number(self.cpu.into());
        frame.bits(self.sequence.into(), SEQUENCE_BITS);
        frame.number(self.time);
        frame.bits(self.mode as u64, 3);
        frame.flag(self.idle);
        frame.flag(self.interrupts_off);
        frame.number(self.task);
        frame.number(self.space);
        frame.address(self.address);

        // Callers share their high bits with the address, so only the low ones travel.
        let differing = callers.clone().fold(1, |bits, one| bits | (one.address ^ self.address));
        let width = width_of(differing);
        frame.bits((width - 1).into(), 6);
        for caller in callers {
            frame.flag(caller.link == Link::Call);
            if caller.link != Link::Call {
                frame.bits(caller.link as u64, 4);
            }
            frame.bits(caller.address, width);
        }
        frame.flag(false);
        frame.bits(self.end as u64, 4);

        // What is missing from the end of a frame reads as zero.
        let State { registers, stack_address, stack } = self.state;
        if self.weight != 0 || !registers.is_empty() || !stack.is_empty() {
            frame.number(self.weight);
            frame.number(registers.len() as u64);
            for &(register, value) in registers {
                frame.number(register.into());
                frame.address(value);
            }
            frame.address(stack_address);
            frame.bytes(stack);
        }
        frame.end();
    }
}

/// One CPU's totals since boot, so that a repeated or missing record does no harm.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Loss {
    pub cpu: u32,
    pub what: Counted,
    /// How many were sent before this record, which is the next sequence number in full.
    pub sent: u64,
    /// How many the writer had no room for.
    pub dropped: u64,
}

impl Loss {
    pub fn encode(&self, out: Out) {
        let mut frame = Frame::start(out, Kind::Loss);
        frame.number(self.cpu.into());
        frame.number(self.what as u64);
        frame.number(self.sent);
        frame.number(self.dropped);
        frame.end();
    }
}

/// Tells one build of an image from another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Identity<'a> {
    #[default]
    None,
    BuildId(&'a [u8]),
    /// The first 20 bytes of the file's SHA-256.
    Hash(&'a [u8]),
}

/// Announces an image. Announcing it again changes nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load<'a> {
    pub kind: ImageKind,
    /// `None` if it has been there for some time, as when the record is repeated.
    pub time: Option<u64>,
    /// For a program, 0 leaves the reader to find out which spaces it ran in.
    pub space: u64,
    /// The lowest address that it was loaded at.
    pub start: u64,
    /// 0 if unknown.
    pub size: u64,
    /// Run-time minus link-time address, wrapping; `None` if unknown.
    pub shift: Option<u64>,
    pub identity: Identity<'a>,
    /// A name, or the file's path on the host.
    pub name: &'a str,
}

impl Load<'_> {
    pub fn encode(&self, out: Out) {
        let mut frame = Frame::start(out, Kind::Load);
        frame.number(self.kind as u64);
        frame.time(self.time);
        frame.number(self.space);
        frame.address(self.start);
        frame.number(self.size);
        frame.flag(self.shift.is_some());
        frame.address(self.shift.unwrap_or(0));
        let (code, bytes) = match self.identity {
            Identity::None => (0, &[][..]),
            Identity::BuildId(bytes) => (1, bytes),
            Identity::Hash(bytes) => (2, bytes),
        };
        frame.number(code);
        frame.bytes(bytes);
        frame.bytes(self.name.as_bytes());
        frame.end();
    }
}

/// Ends the [`Load`] with this space and start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Unload {
    pub time: Option<u64>,
    pub space: u64,
    pub start: u64,
}

impl Unload {
    pub fn encode(&self, out: Out) {
        let mut frame = Frame::start(out, Kind::Unload);
        frame.time(self.time);
        frame.number(self.space);
        frame.address(self.start);
        frame.end();
    }
}

/// Names a task.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Task<'a> {
    /// `None` if it has had this name for some time.
    pub time: Option<u64>,
    pub task: u64,
    /// The process that it is a thread of; 0 if it stands alone.
    pub process: u64,
    pub name: &'a str,
    /// Its system numbers it 0, which `task` cannot be.
    pub is_zero: bool,
}

impl Task<'_> {
    pub fn encode(&self, out: Out) {
        let mut frame = Frame::start(out, Kind::Task);
        frame.time(self.time);
        frame.number(self.task);
        frame.number(self.process);
        frame.bytes(self.name.as_bytes());
        if self.is_zero {
            frame.flag(true);
        }
        frame.end();
    }
}

/// A function of the kernel or of a module, as the symbols in its memory have it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Function<'a> {
    pub start: u64,
    /// 0 for a symbol that only tells where the kernel lies.
    pub size: u64,
    pub name: &'a str,
}

impl Function<'_> {
    pub fn encode(&self, out: Out) {
        let mut frame = Frame::start(out, Kind::Function);
        frame.address(self.start);
        frame.number(self.size);
        frame.bytes(self.name.as_bytes());
        frame.end();
    }
}

/// Part of a file, as a process has mapped it. An [`Unload`] ends it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Map<'a> {
    pub time: Option<u64>,
    pub space: u64,
    pub process: u64,
    pub start: u64,
    pub size: u64,
    /// Where in the file `start` lies.
    pub offset: u64,
    pub build_id: &'a [u8],
    /// On the target. It is `[vdso]` for that, and empty for memory that no file backs.
    pub path: &'a str,
}

impl Map<'_> {
    pub fn encode(&self, out: Out) {
        let mut frame = Frame::start(out, Kind::Map);
        frame.time(self.time);
        frame.number(self.space);
        frame.number(self.process);
        frame.address(self.start);
        frame.number(self.size);
        frame.number(self.offset);
        frame.bytes(self.build_id);
        frame.bytes(self.path.as_bytes());
        frame.end();
    }
}

/// Describes a timed region. It may come before or after the region's spans.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Region<'a> {
    pub id: u64,
    pub unit: Unit,
    /// Units in a second; 0 if unknown or meaningless.
    pub hz: u64,
    /// The length that an empty region shows.
    pub overhead: u64,
    /// What each span inside another adds to the outer one's length.
    pub inner_overhead: u64,
    pub name: &'a str,
}

impl Region<'_> {
    pub fn encode(&self, out: Out) {
        let mut frame = Frame::start(out, Kind::Region);
        frame.number(self.id);
        frame.number(self.unit as u64);
        frame.number(self.hz);
        frame.number(self.overhead);
        frame.number(self.inner_overhead);
        frame.bytes(self.name.as_bytes());
        frame.end();
    }
}

/// One pass through a timed region, sent when it has ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    pub cpu: u32,
    /// How many spans of this CPU were sent before; only the low bits travel.
    pub sequence: u32,
    /// When it began.
    pub time: u64,
    pub task: u64,
    pub region: u64,
    /// As measured, overhead and all, in the region's unit.
    pub length: u64,
    /// How many spans it lies inside.
    pub depth: u32,
    /// How many spans lie inside it, at any depth.
    pub inner: u32,
}

impl Span {
    pub fn encode(&self, out: Out) {
        let mut frame = Frame::start(out, Kind::Span);
        frame.number(self.cpu.into());
        frame.bits(self.sequence.into(), SEQUENCE_BITS);
        frame.number(self.time);
        frame.number(self.task);
        frame.number(self.region);
        frame.number(self.length);
        frame.number(self.depth.into());
        frame.number(self.inner.into());
        frame.end();
    }
}

/// How often one call site has called one function since boot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Calls {
    /// Totals of different CPUs are added up; a table that all share is CPU 0's.
    pub cpu: u32,
    pub space: u64,
    /// Any address in the function that was called.
    pub function: u64,
    /// The return address; 0 if unknown.
    pub caller: u64,
    pub count: u64,
}

impl Calls {
    pub fn encode(&self, out: Out) {
        let mut frame = Frame::start(out, Kind::Calls);
        frame.number(self.cpu.into());
        frame.number(self.space);
        frame.address(self.function);
        frame.address(self.caller);
        frame.number(self.count);
        frame.end();
    }
}

/// A sentence for whoever reads the profile, such as "the guest panicked".
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Note<'a> {
    pub kind: NoteKind,
    pub text: &'a str,
}

impl Note<'_> {
    pub fn encode(&self, out: Out) {
        let mut frame = Frame::start(out, Kind::Note);
        frame.number(self.kind as u64);
        frame.bytes(self.text.as_bytes());
        frame.end();
    }
}

/// Privileged code as it lay in memory while it ran.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Code<'a> {
    pub start: u64,
    pub bytes: &'a [u8],
}

impl Code<'_> {
    pub fn encode(&self, out: Out) {
        let mut frame = Frame::start(out, Kind::Code);
        frame.address(self.start);
        frame.bytes(self.bytes);
        frame.end();
    }
}
