//! A running Linux's memory, and then the stops at which it is sampled. The first byte of those
//! chooses the architecture. Before each stop a word of memory changes, as a live guest's does.

#![no_main]

use std::time::Instant;

use kernray_model::arch::CpuState;
use kernray_model::unwind::{Memory, StackEnd};
use kernray_model::{Arch, Family, RuntimeAddress};
use kernray_symbols::Search;
use kernray_symbols::live::{Change, GuestFiles, GuestMemory, HeldCpu, LiveBindings};

const ARCHES: [Arch; 3] = [Arch::X86_64, Arch::ARM64, Arch { family: Family::RiscV, bits: 64 }];
/// Where the memory lies, and where every architecture's trap vector points.
const START: u64 = 0xffff_ffff_8100_0000;
const IDT: u64 = 0xffff_fe00_0000_0000;
const GATE: [u8; 12] = [0, 0, 0x10, 0, 0, 0x8e, 0, 0x81, 0xff, 0xff, 0xff, 0xff];
const MOST_STOPS: usize = 16;

struct Guest(Vec<u8>);

impl Memory for Guest {
    fn read(&mut self, address: RuntimeAddress, buffer: &mut [u8]) -> Result<(), StackEnd> {
        let rest = if address.0 == IDT {
            Some(&GATE[..])
        } else {
            self.0.get(address.0.wrapping_sub(START) as usize..)
        };
        buffer.copy_from_slice(
            rest.and_then(|it| it.get(..buffer.len())).ok_or(StackEnd::Unreadable)?,
        );
        Ok(())
    }
}

impl GuestMemory for Guest {}

libfuzzer_sys::fuzz_target!(init: kernray_fuzz::start(), |input: &[u8]| {
    _ = run(&kernray_fuzz::files(input));
});

fn run(files: &[&[u8]]) -> Option<Vec<Change>> {
    let &[memory, &[arch, ref stops @ ..]] = files else { return None };
    let (arch, memory) = (ARCHES[usize::from(arch) % ARCHES.len()], &mut Guest(memory.into()));
    memory.0.resize(memory.0.len().next_multiple_of(4096), 0);
    let mut bindings = LiveBindings::new(GuestFiles::open(&[], &Search::default()).ok()?);
    for (stop, time) in stops.as_chunks::<16>().0.iter().take(MOST_STOPS).zip(0..) {
        let offset = |index: usize| u16::from_le_bytes(stop.as_chunks().0[index]);
        let [pc, others, changed, is_hurried] = [0, 1, 2, 3].map(offset);
        if let Some(word) = memory.0.get_mut(changed.into()..).and_then(|it| it.get_mut(..8)) {
            word.copy_from_slice(&stop[8..]);
        }
        let register = |name: &str| match name {
            "rip" | "pc" => Some(START + u64::from(pc)),
            "vbar" | "stvec" => Some(START),
            "cs" => Some(0x10),
            "cpsr" | "priv" => Some(5),
            "cr0" | "efer" => Some(u64::MAX),
            _ => Some(START + u64::from(others)),
        };
        let (state, deadline) =
            (&CpuState::read(arch, &register)?, (is_hurried == 1).then(Instant::now));
        let cpu = &mut HeldCpu { index: 0, state, time, memory, deadline };
        bindings.read_tables(cpu);
        bindings.task(cpu);
        bindings.unwind_by_os(cpu, &mut Vec::new());
    }
    Some(bindings.changes)
}
