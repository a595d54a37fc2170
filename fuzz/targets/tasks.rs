//! BTF or an ELF file with DWARF, then a guest's memory, then an expression for `--task`. The memory
//! repeats over all addresses, and starts with an architecture and its registers.

#![no_main]

use kernray_model::arch::CpuState;
use kernray_model::unwind::{Caller, Memory, StackEnd};
use kernray_model::{Arch, Family, LinkAddress, RuntimeAddress, Shift};
use kernray_symbols::live::{GuestMemory, LinuxTasks, Stop};
use kernray_symbols::types::{Context, Expression, Scope, Types};
use kernray_symbols::{CodeImage, CodeMap};

const ARCHES: [Arch; 3] = [Arch { family: Family::RiscV, bits: 64 }, Arch::X86_64, Arch::ARM64];
const REPEATS_AFTER: u64 = 1 << 16;

struct Guest<'a>(&'a [u8]);

impl Guest<'_> {
    fn word(&self, index: usize) -> Option<u64> {
        Some(u64::from_le_bytes(*self.0.as_chunks().0.get(index)?))
    }
}

impl Memory for Guest<'_> {
    fn read(&mut self, address: RuntimeAddress, buffer: &mut [u8]) -> Result<(), StackEnd> {
        let start = (address.0 % REPEATS_AFTER) as usize;
        let bytes = self.0.get(start..start + buffer.len()).ok_or(StackEnd::Unreadable)?;
        buffer.copy_from_slice(bytes);
        Ok(())
    }
}

impl GuestMemory for Guest<'_> {}

libfuzzer_sys::fuzz_target!(init: kernray_fuzz::start(), |input: &[u8]| {
    _ = run(&kernray_fuzz::files(input));
});

fn run(files: &[&[u8]]) -> Option<()> {
    let &[types, memory, expression] = files else { return None };
    let types = Types::from_btf(types.into()).or_else(|| {
        Types::from_dwarf(&CodeImage::open(&kernray_fuzz::saved("kernel", types)).ok()?)
    })?;
    let memory = &mut Guest(memory);
    let arch = ARCHES[memory.word(0)? as usize % ARCHES.len()];
    let names = [arch.cpu()?.general, arch.cpu()?.special].concat();
    let cpu =
        &CpuState::read(arch, &|name| memory.word(1 + names.iter().position(|&it| it == name)?))?;

    let scope = Scope { types: &types, arch, address_of: &|_| Some(LinkAddress(0)) };
    if let Ok(
        Expression::Number(term)
        | Expression::Pointer(term)
        | Expression::Text { address: term, .. },
    ) = Expression::compile(&String::from_utf8_lossy(expression), &scope)
    {
        term.evaluate(&mut Context {
            cpu: 0,
            registers: Some(&cpu.registers),
            shift: Shift::NONE,
            memory,
        });
    }

    let mut tasks = LinuxTasks::new(&types, &|_| Some(RuntimeAddress(0)), arch)?;
    let (files, changes) = (&CodeMap::default(), &mut Vec::new());
    let stop = &mut Stop {
        index: 0,
        cpu,
        time: 0,
        space: cpu.space,
        memory,
        files,
        deadline: None,
        changes,
    };
    // The second sample finds what the first has learnt.
    for _ in 0..2 {
        tasks.current(stop);
        tasks.unwind(stop, &mut Vec::new());
        let entry = Caller { address: RuntimeAddress(u64::MAX), is_return: true };
        tasks.join(stop, &mut vec![entry], StackEnd::Complete);
    }
    Some(())
}
