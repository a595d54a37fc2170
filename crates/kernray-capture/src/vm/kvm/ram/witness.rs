//! What must be in a guest's memory, given the registers of one of its CPUs.

use kernray_model::RuntimeAddress;
use kernray_model::arch::PageTables;
use kernray_model::unwind::Registers;

use crate::vm::kvm::process::PAGE;
use crate::vm::kvm::run_page::Descriptor;

/// Reads physical memory within one page.
pub type ReadPhysical<'a> = &'a mut dyn FnMut(u64, &mut [u8]) -> Option<()>;

/// One CPU at one moment.
#[derive(Clone, Copy)]
pub struct Context {
    pub registers: Registers,
    pub tables: Option<PageTables>,
    pub descriptor: Option<Descriptor>,
}

/// Each vouches for every page that it reads, page tables included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Witness {
    /// The GDT has the descriptor that the code segment was loaded from.
    Descriptor,
    /// The tables lead to the program counter, and the CPU has marked each entry as accessed.
    Walk,
    /// The top of the stack has the return address of a call near the running function.
    Call,
}

impl Context {
    pub fn translate(&self, address: u64, read: ReadPhysical) -> Option<u64> {
        let Some(tables) = self.tables else { return Some(address) };
        tables.translate(RuntimeAddress(address), &mut |entry| word(entry, read))
    }

    fn read(&self, address: u64, buffer: &mut [u8], read: ReadPhysical) -> Option<()> {
        (address % PAGE + buffer.len() as u64 <= PAGE).then_some(())?;
        let physical = self.translate(address, read)?;
        read(physical, buffer)
    }
}

impl Witness {
    /// The strongest first. A VMM may set up segments without a GDT, or start a guest without paging.
    pub const ALL: [Self; 3] = [Self::Descriptor, Self::Walk, Self::Call];

    pub fn holds(self, context: &Context, read: ReadPhysical) -> bool {
        let check = match self {
            Self::Descriptor => has_descriptor,
            Self::Walk => is_walked,
            Self::Call => has_call,
        };
        check(context, read) == Some(true)
    }
}

fn has_descriptor(context: &Context, read: ReadPhysical) -> Option<bool> {
    let (descriptor, mut bytes) = (context.descriptor.as_ref()?, [0; 8]);
    context.read(descriptor.address, &mut bytes, read)?;
    Some(descriptor.matches(u64::from_le_bytes(bytes)))
}

/// A 32-bit walk is too short to prove anything.
fn is_walked(context: &Context, read: ReadPhysical) -> Option<bool> {
    const ACCESSED: u64 = 1 << 5;
    let tables = context.tables.filter(|_| context.registers.arch.bits == 64)?;
    let mut accessed = |entry| word(entry, read).filter(|entry| entry & ACCESSED != 0);
    Some(tables.translate(context.registers.pc, &mut accessed).is_some())
}

/// Only a call within the program counter's page counts, so that no page is read in vain. It need not
/// be the very call to that function, since the guest has run on.
fn has_call(context: &Context, read: ReadPhysical) -> Option<bool> {
    const WORDS: u64 = 16;
    const CALL: u8 = 0xe8;
    let Registers { arch, pc: RuntimeAddress(pc), .. } = context.registers;
    let (top, size) = (context.registers.stack_pointer()?.0, u64::from(arch.bits / 8));
    let mut stack = vec![0; (WORDS * size).min(PAGE - top % PAGE) as usize];
    context.read(top, &mut stack, read)?;
    let value = |word: &[u8]| word.iter().rev().fold(0, |value, &it| value << 8 | u64::from(it));
    let is_near = |address: &u64| address / PAGE == pc / PAGE && address % PAGE >= 5;
    Some(stack.chunks_exact(size as usize).map(value).filter(is_near).any(|address| {
        let mut call = [0; 5];
        let is_read = context.read(address - 5, &mut call, read).is_some();
        let [opcode, distance @ ..] = call;
        let target = address.wrapping_add_signed(i32::from_le_bytes(distance).into());
        is_read && opcode == CALL && pc.abs_diff(target) < PAGE
    }))
}

fn word(address: u64, read: ReadPhysical) -> Option<u64> {
    let mut bytes = [0; 8];
    read(address, &mut bytes).map(|()| u64::from_le_bytes(bytes))
}
