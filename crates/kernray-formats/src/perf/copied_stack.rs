//! The registers and the piece of stack that `--call-graph dwarf` adds to each sample.

use kernray_model::unwind::{Caller, CopiedStack, Registers, StackEnd, Unwind};
use kernray_model::{Arch, Family, Frame, Mode, PackedFrame, RuntimeAddress};

use super::abi::{branch, field};
use super::attr::Attr;
use super::cursor::Cursor;
use super::history::HOST;
use super::stack::Locator;

/// One thread's unwinder.
pub struct Unwinding<'a> {
    unwinder: &'a dyn Unwind,
    callers: Vec<Caller>,
}

struct UserState<'a> {
    registers: Registers,
    stack: &'a [u8],
    /// The stack goes on beyond the copy.
    is_cut: bool,
}

impl<'a> Unwinding<'a> {
    pub fn new(unwinder: &'a dyn Unwind) -> Self {
        Self { unwinder, callers: Vec::new() }
    }

    /// Continues a stack into its program. `tail` is what follows the sample's call chain.
    /// `None` if there is no program to unwind, as in a kernel thread or a guest.
    #[inline(never)]
    pub fn add_callers(
        &mut self,
        leaf: PackedFrame,
        callers: &mut Vec<PackedFrame>,
        locator: &Locator,
        attr: &Attr,
        tail: Cursor,
    ) -> Option<StackEnd> {
        if leaf.unpack().machine != HOST {
            return None;
        }
        let family = locator.history.machines[HOST].arch?.family;
        let UserState { registers, stack: bytes, is_cut } = UserState::parse(attr, family, tail)?;
        let location = |address| locator.location_in_process(address);
        let frame = |Caller { address, is_return }| -> PackedFrame {
            Frame { machine: HOST, location: location(address), mode: Mode::User, is_return }.into()
        };
        let mut memory = CopiedStack { start: registers.stack_pointer()?, bytes };
        // Where the chain has the program's part too, unwinding replaces it.
        match std::iter::once(&leaf)
            .chain(&*callers)
            .position(|frame| frame.unpack().mode == Mode::User)
        {
            Some(first) => callers.truncate(first),
            None => callers.push(frame(Caller { address: registers.pc, is_return: false })),
        }
        self.callers.clear();
        let end = self.unwinder.unwind(&registers, &mut memory, &location, &mut self.callers);
        callers.extend(self.callers.iter().copied().map(frame));
        Some(if end == StackEnd::Truncated && !is_cut { StackEnd::Unreadable } else { end })
    }
}

impl<'a> UserState<'a> {
    fn parse(attr: &Attr, family: Family, mut tail: Cursor<'a>) -> Option<Self> {
        if attr.has(field::RAW) {
            let size = tail.u32()?;
            tail.take(size.into())?;
        }
        if attr.has(field::BRANCH_STACK) {
            let has = |part| u64::from(attr.branch_format & part != 0);
            let branches = tail.u64()?;
            tail.words(has(branch::HW_INDEX))?;
            tail.words(branches.checked_mul(3 + has(branch::COUNTERS))?)?;
        }
        let bits = match tail.u64()? {
            1 => 32,
            2 => 64,
            _ => return None,
        };
        let mut registers = Registers::new(Arch { family, bits }, RuntimeAddress(0));
        // A 32-bit program on a 64-bit kernel has its own numbering.
        let cpu = registers.arch.cpu()?;
        for index in (0..64).filter(|index| attr.user_registers >> index & 1 == 1) {
            let value = tail.u64()? & u64::MAX >> (64 - bits);
            match (cpu.from_perf)(index) {
                Some(number) if number == cpu.pc => registers.pc = RuntimeAddress(value),
                Some(number) => registers.set(number, value),
                None => {}
            }
        }
        let room = tail.u64()?;
        let copy = tail.take(room)?;
        let used = if room == 0 { 0 } else { tail.u64()?.min(room) };
        let state = Self { registers, stack: &copy[..used as usize], is_cut: used == room };
        (registers.pc.0 != 0).then_some(state)
    }
}
