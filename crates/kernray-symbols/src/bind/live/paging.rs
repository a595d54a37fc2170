//! Reads past a CPU's privilege, by walking page tables in physical memory.
//!
//! A debugger may see only what the CPU could: no kernel from user mode, and on arm64 no program
//! from the kernel. Under page-table isolation a program's tables do not even map the kernel.

use kernray_model::arch::{CpuState, PageTables};
use kernray_model::unwind::{Memory, StackEnd};
use kernray_model::{Family, Mode, RuntimeAddress};
use rustc_hash::FxHashMap;

use super::os::{GuestMemory, pages};
use crate::os::linux::IDT;
use crate::os::{PAGE, UPPER_HALF};

const MOST_TRANSLATIONS: usize = 1024;

/// What is kept from stop to stop.
#[derive(Default)]
pub struct Paging {
    /// Tables that belong to no process, and so are never freed.
    kernel_tables: Option<(PageTables, RuntimeAddress)>,
    /// Of the kernel's pages that were read from user mode. Those hold tasks and their maps, which
    /// lie in a mapping of all memory that never changes.
    translations: FxHashMap<u64, u64>,
}

pub struct WholeMemory<'a> {
    memory: &'a mut dyn GuestMemory,
    cpu: &'a CpuState,
    paging: &'a mut Paging,
}

impl Paging {
    pub fn around<'a>(
        &'a mut self,
        cpu: &'a CpuState,
        memory: &'a mut dyn GuestMemory,
    ) -> WholeMemory<'a> {
        let pc = cpu.registers.pc;
        let are_its_own = pc < UPPER_HALF || cpu.registers.arch.family == Family::Arm;
        // The code that switches tables runs with interrupts off.
        let is_settled = !cpu.interrupts_off || self.kernel_tables.is_none();
        if cpu.mode == Mode::Kernel && are_its_own && is_settled {
            self.kernel_tables = cpu.page_tables(pc).map(|tables| (tables, pc));
        }
        WholeMemory { memory, cpu, paging: self }
    }
}

impl WholeMemory<'_> {
    fn walk(&mut self, tables: PageTables, address: RuntimeAddress) -> Option<u64> {
        tables.translate(address, &mut |entry| {
            let mut bytes = [0; 8];
            self.memory.read_physical(entry, &mut bytes).ok().map(|()| u64::from_le_bytes(bytes))
        })
    }

    /// For an address that the method could not read.
    fn translate(&mut self, address: RuntimeAddress) -> Option<u64> {
        let (own, is_upper) = (self.cpu.page_tables(address)?, address >= UPPER_HALF);
        if self.cpu.registers.arch.family == Family::X86 {
            // Linux isolates with a pair of top tables, of which the kernel's comes first.
            // Both map the table of interrupts, where a program counter may be about to fault.
            let mut first = own;
            first.root &= !PAGE;
            let is_pair =
                is_upper && first != own && self.walk(own, IDT)? == self.walk(first, IDT)?;
            return is_pair.then(|| self.walk(first, address))?;
        }
        let is_user = self.cpu.mode == Mode::User;
        // A kernel enters and leaves on the program's tables, with interrupts off.
        let is_hidden = is_user || self.cpu.interrupts_off;
        let kernel = self
            .paging
            .kernel_tables
            .filter(|&(tables, pc)| is_hidden && tables != own && is_upper == (pc >= UPPER_HALF));
        let own = Some(own).filter(|_| is_upper == is_user);
        own.into_iter().chain(kernel.map(|it| it.0)).find_map(|tables| self.walk(tables, address))
    }

    fn read_in_page(&mut self, address: RuntimeAddress, buffer: &mut [u8]) -> Result<(), StackEnd> {
        let (page, offset) = (address.0 / PAGE, address.0 % PAGE);
        let is_lasting = self.cpu.mode == Mode::User && address >= UPPER_HALF;
        if let Some(frame) = self.paging.translations.get(&page).filter(|_| is_lasting) {
            return self.memory.read_physical(frame + offset, buffer);
        }
        self.memory.read(address, buffer).or_else(|end| {
            let physical = self.translate(address).ok_or(end)?;
            if self.paging.translations.len() == MOST_TRANSLATIONS {
                self.paging.translations.clear();
            }
            self.paging.translations.extend(is_lasting.then_some((page, physical - offset)));
            self.memory.read_physical(physical, buffer)
        })
    }
}

impl Memory for WholeMemory<'_> {
    fn read(&mut self, address: RuntimeAddress, buffer: &mut [u8]) -> Result<(), StackEnd> {
        pages(address, buffer).try_for_each(|(address, piece)| self.read_in_page(address, piece))
    }
}

impl GuestMemory for WholeMemory<'_> {
    /// Tables may lie in memory that is mapped anew, so their translations are not kept.
    fn read_block(&mut self, address: RuntimeAddress, buffer: &mut [u8]) -> usize {
        let mut done = self.memory.read_block(address, buffer);
        while done < buffer.len() {
            let at = |offset: usize| RuntimeAddress(address.0.wrapping_add(offset as u64));
            let Some(physical) = self.translate(at(done)) else { break };
            // Pages that follow each other in both kinds of address are read at once.
            let mut len = (PAGE - physical % PAGE) as usize;
            while done + len < buffer.len()
                && self.translate(at(done + len)) == Some(physical + len as u64)
            {
                len += PAGE as usize;
            }
            let end = buffer.len().min(done + len);
            if self.memory.read_physical(physical, &mut buffer[done..end]).is_err() {
                break;
            }
            done = end;
        }
        done
    }

    fn read_physical(&mut self, address: u64, buffer: &mut [u8]) -> Result<(), StackEnd> {
        self.memory.read_physical(address, buffer)
    }
}
