//! Samples a guest's memory as every method of `vm` does, and reads the recording back.

use std::sync::atomic::AtomicBool;
use std::time::Duration;

use kernray_capture::vm::{Cpu, Limits, Recorder, Session};
use kernray_files::Blob;
use kernray_formats::stream::{Dialect, header_for};
use kernray_model::unwind::{Memory, StackEnd};
use kernray_model::{Arch, Family, RuntimeAddress};
use kernray_symbols::live::{GuestFiles, GuestMemory};
use kernray_symbols::{BlockEffect, Given, Scope, Search};

use crate::recording;

const ARCHES: [Arch; 3] = [Arch::X86_64, Arch::ARM64, Arch { family: Family::RiscV, bits: 64 }];
/// Where Linux lies, and where every architecture's trap vector points.
const LINUX: u64 = 0xffff_ffff_8100_0000;
const IDT: u64 = 0xffff_fe00_0000_0000;
const GATE: [u8; 12] = [0, 0, 0x10, 0, 0, 0x8e, 0, 0x81, 0xff, 0xff, 0xff, 0xff];
const MOST_STOPS: usize = 16;
// A stop's flags.
const IN_USER_MODE: u16 = 1 << 15;
const HURRIED: u16 = 1 << 14;

/// Its bytes lie at `start`, and at the physical address 0.
struct Guest {
    start: u64,
    bytes: Vec<u8>,
}

impl Memory for Guest {
    fn read(&mut self, address: RuntimeAddress, buffer: &mut [u8]) -> Result<(), StackEnd> {
        match address.0 {
            IDT => copy(&GATE, 0, buffer),
            address => copy(&self.bytes, address.wrapping_sub(self.start), buffer),
        }
    }
}

impl GuestMemory for Guest {
    fn read_physical(&mut self, address: u64, buffer: &mut [u8]) -> Result<(), StackEnd> {
        copy(&self.bytes, address, buffer)
    }
}

pub fn copy(bytes: &[u8], offset: u64, buffer: &mut [u8]) -> Result<(), StackEnd> {
    let part = bytes.get(offset as usize..).and_then(|rest| rest.get(..buffer.len()));
    part.map(|part| buffer.copy_from_slice(part)).ok_or(StackEnd::Unreadable)
}

/// With the first of `files` as its kernel, if there are any.
pub fn with_kernel(files: &[&[u8]]) -> Option<GuestFiles> {
    let given = files.first().map(|file| Given::new(crate::saved("kernel", file), Scope::Any));
    let search = Search { given: Vec::from_iter(given), ..Search::default() };
    GuestFiles::opener(Vec::new(), search).ok().map(|open| open())
}

/// `stops` begins with a byte that chooses the architecture, unless a kernel among `files` does.
pub fn sample(memory: &[u8], stops: &[u8], files: &[&[u8]]) -> Option<()> {
    let (&arch, stops) = stops.split_first()?;
    let mut guest = with_kernel(files)?;
    _ = guest.watch(&["*e".into()], [None, None]);
    let arch = guest.arch().unwrap_or(ARCHES[usize::from(arch) % ARCHES.len()]);
    let start = guest.kernel().map_or(LINUX, |kernel| kernel.expected_start().0);
    let memory = &mut Guest { start, bytes: memory.into() };
    memory.bytes.resize(memory.bytes.len().next_multiple_of(4096), 0);

    let mut stream = Vec::new();
    let limits = Limits { frequency: 1, duration: None, interrupted: &AtomicBool::new(false) };
    let session = Session { guest, out: Box::new(&mut stream), limits, tell: &|_| {} };
    let mut recorder = Recorder::new(session, header_for(arch)).unwrap();
    for (stop, time) in stops.as_chunks().0.iter().take(MOST_STOPS).zip(0..) {
        let stop = Stop::parse(stop);
        // A live guest changes what is being read.
        if let Some(bytes) = memory.bytes.get_mut(stop.changed.into()..) {
            bytes.iter_mut().zip(stop.word).for_each(|(old, new)| *old = new);
        }
        let Some(cpu) = stop.cpu(arch, start) else { break };
        recorder.table_time = (stop.flags & HURRIED != 0).then_some(Duration::ZERO);
        recorder.sample(&cpu, time, Some(memory)).unwrap();

        // The plugin has each block of code decoded.
        let code = memory.bytes.get(stop.pc.into()..).unwrap_or_default();
        let block = code.chunks(1 + usize::from(stop.flags % 8)).take(8).map(Vec::from);
        BlockEffect::of(arch, cpu.registers.is_thumb, cpu.registers.pc.0, &Vec::from_iter(block));
    }
    recorder.finish().unwrap();
    recording::stream(Blob::Memory(stream), Dialect::Kray, recording::forced(files)).unwrap();
    Some(())
}

struct Stop {
    /// These three are offsets in the memory.
    pc: u16,
    other_registers: u16,
    changed: u16,
    flags: u16,
    /// What is written there, and what the registers of the page tables hold.
    word: [u8; 8],
}

impl Stop {
    fn parse(bytes: &[u8; 16]) -> Self {
        let number = |index: usize| u16::from_le_bytes(bytes.as_chunks().0[index]);
        let [pc, other_registers, changed, flags] = [0, 1, 2, 3].map(number);
        Self { pc, other_registers, changed, flags, word: bytes.as_chunks().0[1] }
    }

    fn cpu(&self, arch: Arch, start: u64) -> Option<Cpu> {
        let by_mode = |kernel, user| if self.flags & IN_USER_MODE == 0 { kernel } else { user };
        let register = |name: &str| match name {
            "pc" | "rip" | "eip" => start.wrapping_add(self.pc.into()),
            "vbar" | "stvec" => start,
            "cs" => by_mode(0x10, 0x33),
            "cpsr" | "priv" => by_mode(5, 0),
            "cr0" | "efer" => u64::MAX,
            "cr3" | "cr4" | "satp" | "tcr_el1" | "ttbr0_el1" | "ttbr1_el1" => {
                u64::from_le_bytes(self.word)
            }
            _ => start.wrapping_add(self.other_registers.into()),
        };
        Cpu::read(0, arch, false, &|name| Some((register(name), 8)))
    }
}
