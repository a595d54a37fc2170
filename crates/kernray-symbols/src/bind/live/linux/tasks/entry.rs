//! The program's registers, which every entry to the kernel saves at the top of the task's stack.

use std::ops::{Range, RangeInclusive};

use kernray_model::unwind::{Caller, Memory, Registers, StackEnd};
use kernray_model::{Arch, Family, RuntimeAddress};
use rustc_hash::FxHashMap;

use super::Symbols;
use crate::bind::live::Stop;
use crate::os::UPPER_HALF;
use crate::types::{Field, Types};

/// Of a stack that is not mapped apart, and so does not record its size.
const USUAL_STACK: u64 = 16 << 10;
const LARGEST_FRAME: u64 = 1024;
const MOST_STACKS: usize = 4096;

pub struct EntryFrame {
    arch: Arch,
    stack: Field,
    /// `task_struct.stack_vm_area`, and its count of pages.
    stack_pages: Option<(Field, Field)>,
    /// The registers are then the old program's, and the maps may be the new one's.
    in_execve: Option<Field>,
    /// Where the frame is not yet, or no longer, complete.
    entry_code: Vec<Range<RuntimeAddress>>,
    /// The return addresses in entry code that has no unwind tables.
    undescribed: Option<RangeInclusive<RuntimeAddress>>,
    /// Of `struct pt_regs`, as are the fields below.
    size: u64,
    pc: Field,
    status: Field,
    /// By DWARF number.
    general: Vec<(u8, Field)>,
    /// From the start of a stack, once it has been found.
    offset: Option<u64>,
    /// Where each task's stack began when it was last read.
    stacks: FxHashMap<u64, u64>,
}

impl EntryFrame {
    pub fn new(types: &Types, symbols: Symbols, arch: Arch) -> Option<Self> {
        let field = |member: &str| types.field(&format!("pt_regs.{member}"));
        let (pc, status) = match arch.family {
            Family::X86 => ("ip", "cs"),
            Family::Arm => ("pc", "pstate"),
            _ => ("epc", "status"),
        };
        let member = |name: &str| match (arch.family, name.split_at(1)) {
            (Family::X86, ("r", rest)) if !rest.starts_with(char::is_numeric) => rest.into(),
            (Family::Arm, ("x", number)) => format!("regs[{number}]"),
            (Family::RiscV, ("f", "p")) => "s0".into(),
            _ => name.to_string(),
        };
        let general = (0..).zip(arch.cpu()?.general);
        let section = || Some(symbols("__entry_text_start")?..symbols("__entry_text_end")?);
        // On x86 it moves an interrupt's frame from a stack of the CPU to that of the task.
        let mover = symbols("sync_regs").map(|it| it..RuntimeAddress(it.0.wrapping_add(64)));
        let handler = || Some(symbols("handle_exception")?..=symbols("ret_from_exception")?);
        Some(Self {
            arch,
            undescribed: handler().filter(|_| arch.family == Family::RiscV),
            stack: types.field("task_struct.stack")?,
            stack_pages: (types.field("task_struct.stack_vm_area"))
                .zip(types.field("vm_struct.nr_pages")),
            in_execve: types.field("task_struct.in_execve"),
            entry_code: section().into_iter().chain(mover).collect(),
            size: types.size_of("pt_regs").filter(|&size| size <= LARGEST_FRAME)?,
            pc: field(pc)?,
            status: field(status)?,
            general: general
                .filter_map(|(number, name)| Some((number, field(&member(name))?)))
                .collect(),
            offset: None,
            stacks: FxHashMap::default(),
        })
    }

    /// `callers` are the kernel's frames. Once any is past the entry code, the frame is complete.
    pub fn registers(
        &mut self,
        stop: &mut Stop,
        task: u64,
        callers: &[Caller],
    ) -> Option<Registers> {
        let mut frames = callers.iter().map(|it| it.address).chain([stop.cpu.registers.pc]);
        if frames.all(|address| self.entry_code.iter().any(|code| code.contains(&address))) {
            return None;
        }
        let stack = self.stack_of(stop, task)?;
        if self.in_execve.is_some_and(|flag| flag.read(stop.memory, task) != Some(0)) {
            return None;
        }
        if let Some(offset) = self.offset {
            return self.read(stop, stack.wrapping_add(offset));
        }
        let highest = self
            .stack_size(stop, task)?
            .checked_sub(self.size.next_multiple_of(self.alignment()))?;
        // A kernel that supports x86's FRED leaves room above the frame.
        let paddings: &[u64] = if self.arch.family == Family::X86 { &[0, 16] } else { &[0] };
        paddings.iter().find_map(|&padding| {
            let offset = highest.checked_sub(padding)?;
            let registers = self.read(stop, stack.wrapping_add(offset))?;
            self.offset = Some(offset);
            Some(registers)
        })
    }

    /// A task keeps its stack for life, so it is not read again while the CPU is on it.
    fn stack_of(&mut self, stop: &mut Stop, task: u64) -> Option<u64> {
        let top = stop.cpu.registers.stack_pointer()?.0;
        let is_in_use = |&&stack: &&u64| self.offset.is_some_and(|it| top.wrapping_sub(stack) < it);
        if let Some(&stack) = self.stacks.get(&task).filter(is_in_use) {
            return Some(stack);
        }
        if self.stacks.len() == MOST_STACKS {
            self.stacks.clear();
        }
        let stack = self.stack.read(stop.memory, task)?;
        self.stacks.insert(task, stack);
        Some(stack)
    }

    fn alignment(&self) -> u64 {
        if self.arch.family == Family::RiscV { 16 } else { 8 }
    }

    fn stack_size(&self, stop: &mut Stop, task: u64) -> Option<u64> {
        let page = stop.cpu.page_tables(stop.cpu.registers.pc)?.page_size();
        let Some((area, pages)) = self.stack_pages else { return Some(USUAL_STACK.max(page)) };
        let area = area.read(stop.memory, task)?;
        pages.read(stop.memory, area)?.checked_mul(page)
    }

    /// Where no table describes the entry code, as on RISC-V: what it has interrupted, if `frame` is
    /// that code's. It calls its handlers with the saved registers on top of the stack.
    pub fn trapped(
        &self,
        frame: &Registers,
        memory: &mut dyn Memory,
    ) -> Option<Result<Registers, StackEnd>> {
        self.undescribed.as_ref().filter(|code| code.contains(&frame.pc))?;
        let (saved, is_user) = self.saved(memory, frame.stack_pointer()?.0)?;
        Some(if is_user || saved.pc < UPPER_HALF { Err(StackEnd::Complete) } else { Ok(saved) })
    }

    /// `None` unless the frame is that of a 64-bit program.
    fn read(&self, stop: &mut Stop, address: u64) -> Option<Registers> {
        let (saved, is_user) = self.saved(stop.memory, address)?;
        (is_user && saved.pc.0 != 0 && saved.pc < UPPER_HALF).then_some(saved)
    }

    /// A `struct pt_regs`, and whether it says that they are a 64-bit program's.
    fn saved(&self, memory: &mut dyn Memory, address: u64) -> Option<(Registers, bool)> {
        const USER_CODE_SEGMENT: u64 = 0x33;
        const LEVEL_AND_WIDTH: u64 = 0x1f;
        const WAS_SUPERVISOR: u64 = 1 << 8;
        let mut frame = vec![0; self.size as usize];
        memory.read(RuntimeAddress(address), &mut frame).ok()?;
        let (pc, status) = (RuntimeAddress(self.pc.get(&frame)?), self.status.get(&frame)?);
        let is_user = match self.arch.family {
            Family::X86 => status & 0xffff == USER_CODE_SEGMENT,
            Family::Arm => status & LEVEL_AND_WIDTH == 0,
            _ => status & WAS_SUPERVISOR == 0,
        };
        let mut registers = Registers::new(self.arch, pc);
        for &(number, field) in &self.general {
            registers.set(number, field.get(&frame)?);
        }
        Some((registers, is_user))
    }
}
