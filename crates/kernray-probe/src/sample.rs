//! Takes a sample, and reads it back out of the ring.

use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;

use crate::probe::{as_bytes, fill, tag, wire_time};
use crate::stack::{WORD, plain, read};
use crate::wire::{self, Caller, Counted, Mode, Out, StackEnd, State};
use crate::{Callers, Kernel, Probe};

pub(crate) const MAX_COPIED_BYTES: usize = 512;

// The tag holds these, and above them how the stack ends.
const USER: usize = 1 << 2;
const IDLE: usize = 1 << 3;
const INTERRUPTS_OFF: usize = 1 << 4;
const END_SHIFT: u32 = 8;

/// The body starts with the time, task, space and address.
const FIXED: usize = 4;

/// DWARF's numbers for the stack pointer, the frame pointer and any link register.
const REGISTERS: &[u16] = match () {
    () if cfg!(target_arch = "x86_64") => &[7, 6],
    () if cfg!(target_arch = "x86") => &[4, 5],
    () if cfg!(target_arch = "aarch64") => &[31, 29, 30],
    () if cfg!(target_arch = "arm") => &[13, 7, 14],
    () if cfg!(any(target_arch = "riscv32", target_arch = "riscv64")) => &[2, 8, 1],
    () => &[],
};

/// What an interrupt found the CPU doing.
#[derive(Clone, Debug)]
#[must_use = "nothing is recorded until this is given to Probe::sample"]
pub struct Sample {
    address: usize,
    flags: usize,
    stack: Stack,
}

#[derive(Clone, Debug)]
enum Stack {
    None,
    Walk(Callers),
    Copy { registers: [usize; 3], words: usize },
}

impl Sample {
    /// Kernel code was interrupted at this instruction.
    #[inline(always)]
    pub const fn at(address: usize) -> Self {
        Self { address, flags: 0, stack: Stack::None }
    }

    /// Whether the CPU was in user mode.
    #[inline(always)]
    pub const fn user(self, yes: bool) -> Self {
        self.with(USER, yes)
    }

    /// Whether the CPU was halted or had nothing to do.
    #[inline(always)]
    pub const fn idle(self, yes: bool) -> Self {
        self.with(IDLE, yes)
    }

    /// Whether the interrupted code had interrupts masked.
    #[inline(always)]
    pub const fn interrupts_off(self, yes: bool) -> Self {
        self.with(INTERRUPTS_OFF, yes)
    }

    /// Finds the callers from the interrupted frame pointer, which may hold any value.
    ///
    /// # Safety
    /// All of `stack` must be readable, without a fault, until the sample is recorded.
    #[inline(always)]
    pub unsafe fn walk(self, frame_pointer: usize, stack: Range<usize>) -> Self {
        // SAFETY: the caller's promise.
        Self { stack: Stack::Walk(unsafe { Callers::new(frame_pointer, stack) }), ..self }
    }

    /// Copies the stack for kernray to unwind, which needs no frame pointers.
    ///
    /// `stack` starts at the interrupted stack pointer. Up to 512 bytes of it are kept, and up to a
    /// quarter of the ring. On 32-bit ARM the code is taken to be Thumb, with r7 as `frame_pointer`.
    /// x86 has no `link` register: give 0.
    ///
    /// # Safety
    /// As for [`walk`](Self::walk).
    #[inline(always)]
    pub unsafe fn copy(self, frame_pointer: usize, link: usize, stack: Range<usize>) -> Self {
        let bytes = if stack.start.is_multiple_of(WORD) { stack.len() } else { 0 };
        let words = bytes.min(MAX_COPIED_BYTES) / WORD;
        Self { stack: Stack::Copy { registers: [stack.start, frame_pointer, link], words }, ..self }
    }

    #[inline(always)]
    const fn with(mut self, flag: usize, yes: bool) -> Self {
        self.flags = self.flags & !flag | if yes { flag } else { 0 };
        self
    }
}

impl<K: Kernel, const CPUS: usize, const WORDS: usize, const CALLS: usize>
    Probe<K, CPUS, WORDS, CALLS>
{
    /// Records a sample, or counts it as dropped if this CPU's ring is full.
    ///
    /// It may be called anywhere, even from an NMI that has interrupted the probe.
    #[inline(always)]
    pub fn sample(&self, sample: Sample) {
        let Some(time) = self.time() else { return };
        let Some(cpu) = self.cpus.get(K::cpu()) else { return };
        let max_words = match sample.stack {
            Stack::None => 0,
            Stack::Walk(_) => K::DEPTH.min(WORDS / 4),
            Stack::Copy { registers, words } => registers.len() + words.min(WORDS / 4),
        };
        let Some(reservation) = cpu.reserve(Counted::Samples, FIXED + max_words) else { return };
        fill(reservation.body, [time, K::task(), K::space(), sample.address]);

        let rest = reservation.body.get(FIXED..).unwrap_or_default();
        let (used, end) = match sample.stack {
            Stack::None => (0, StackEnd::NotWalked),
            Stack::Walk(mut callers) => {
                let mut used = 0;
                while let Some(word) = rest.get(used)
                    && let Some(address) = callers.step()
                {
                    word.store(address, Relaxed);
                    used += 1;
                }
                (used, callers.end(used == max_words))
            }
            Stack::Copy { registers, .. } => {
                fill(rest, registers);
                for (index, word) in rest.iter().skip(registers.len()).enumerate() {
                    // SAFETY: `copy` was promised at least this many aligned, readable words.
                    word.store(unsafe { read(registers[0] + index * WORD) }, Relaxed);
                }
                (max_words, StackEnd::Copied)
            }
        };
        reservation.commit(tag::SAMPLE | sample.flags | (end as usize) << END_SHIFT, FIXED + used);
    }
}

/// A sample as the ring has it.
pub(crate) struct StoredSample<'a> {
    tag: usize,
    fixed: &'a [usize; FIXED],
    end: StackEnd,
    callers: &'a [usize],
    copied: &'a [usize],
}

impl<'a> StoredSample<'a> {
    pub fn new(tag: usize, body: &'a [usize]) -> Option<Self> {
        let (fixed, rest) = body.split_first_chunk()?;
        let end = StackEnd::from_code((tag >> END_SHIFT) as u64)?;
        if end == StackEnd::Copied {
            return Some(Self { tag, fixed, end, callers: &[], copied: rest });
        }
        // Some kernels end a stack with a return address of zero.
        let callers = rest.split(|&address| address == 0).next()?;
        let end = if callers.len() < rest.len() { StackEnd::Complete } else { end };
        Some(Self { tag, fixed, end, callers, copied: &[] })
    }

    pub fn address(&self) -> usize {
        self.fixed[3]
    }

    pub fn callers(&self) -> impl Iterator<Item = usize> + Clone {
        self.callers.iter().map(|&address| plain(address))
    }

    pub fn encode(&self, cpu: u32, sequence: u32, out: Out) {
        let &[time, task, space, address] = self.fixed;
        let mut registers = [(0, 0); 3];
        let mut state = State::default();
        if let Some((values, stack)) = self.copied.split_first_chunk::<3>() {
            for (index, &number) in REGISTERS.iter().enumerate() {
                registers[index] = (number, values[index] as u64);
            }
            let registers = &registers[..REGISTERS.len()];
            state = State { registers, stack_address: values[0] as u64, stack: as_bytes(stack) };
        }
        let sample = wire::Sample {
            cpu,
            sequence,
            time: wire_time(time),
            mode: if self.tag & USER != 0 { Mode::User } else { Mode::Kernel },
            idle: self.tag & IDLE != 0,
            interrupts_off: self.tag & INTERRUPTS_OFF != 0,
            task: task as u64,
            space: space as u64,
            address: address as u64,
            end: self.end,
            weight: 0,
            state,
        };
        sample.encode(self.callers().map(|address| Caller::returning_to(address as u64)), out);
    }
}
