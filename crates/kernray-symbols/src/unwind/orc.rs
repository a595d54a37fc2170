//! ORC, the unwind tables of Linux on x86-64, which even a stripped kernel keeps.
//!
//! An entry is six bytes: the offsets of the frame and of the saved `rbp`, the base of each in
//! four bits, and a byte of flags. Flags and bases were renumbered over the years with no version
//! to tell by, so the numbering is read off the commonest entry: that of a function's first byte.

use kernray_model::LinkAddress;

use super::rule::{Base, Rule, Value};
use crate::elf::Elf;

const RBP: u8 = 6;
const RSP: u8 = 7;
/// The DWARF numbers of the first fields of `struct pt_regs`.
const PT_REGS: [u8; 15] = [15, 14, 13, 12, RBP, 3, 11, 10, 9, 8, 0, 2, 1, 4, 5];
/// Where the frame that the processor pushed begins in `struct pt_regs`.
const IRET_FRAME: i64 = 16 * 8;

pub struct Orc {
    /// In order of address. Each holds up to the next.
    entries: Vec<(u64, OrcEntry)>,
    flags: Flags,
    bases: &'static [OrcBase],
}

#[derive(Clone, Copy)]
struct OrcEntry {
    frame_offset: i16,
    rbp_offset: i16,
    frame_base: u8,
    rbp_base: u8,
    flags: u8,
}

/// The layout of the byte of flags, by the first version of Linux that had it.
#[derive(Clone, Copy)]
enum Flags {
    V4_14,
    V6_3,
    V6_4,
}

enum Kind {
    Outermost,
    Call,
    AllRegisters,
    IretFrame,
}

#[derive(Clone, Copy)]
enum OrcBase {
    None,
    Frame,
    Register(u8),
    /// The word at `rbp` plus the offset: a realigned stack.
    AtRbp,
    /// The word at `rsp`, plus the offset: a switched stack.
    AtRsp,
}

const OLD_BASES: &[OrcBase] = {
    use OrcBase::{AtRbp, AtRsp, Frame, None, Register as R};
    &[None, Frame, R(1), R(5), R(RBP), R(RSP), R(10), R(13), AtRbp, AtRsp]
};
/// Since Linux 7.
const NEW_BASES: &[OrcBase] = {
    use OrcBase::{AtRbp, AtRsp, Frame, None, Register as R};
    &[None, R(0), R(1), R(RSP), R(RBP), R(5), R(10), R(13), Frame, AtRsp, AtRbp]
};

impl Orc {
    pub fn read(elf: &Elf) -> Option<Self> {
        let addresses = elf.section(".orc_unwind_ip")?;
        let entries = elf.data(elf.section(".orc_unwind")?)?;
        Self::parse(addresses.address, &elf.data(addresses)?, &entries, None)
    }

    /// Each of `addresses` is relative to its own address. A module has too few entries to show
    /// their numbering, which is then its `kernel`'s.
    pub fn parse(
        start: LinkAddress,
        addresses: &[u8],
        entries: &[u8],
        kernel: Option<&Self>,
    ) -> Option<Self> {
        let addresses = addresses.as_chunks().0.iter().enumerate().map(|(index, &offset)| {
            let own = start.0.wrapping_add(4 * index as u64);
            own.wrapping_add_signed(i32::from_le_bytes(offset).into())
        });
        let entries = entries.as_chunks().0.iter().map(|&[a, b, c, d, bases, flags]| OrcEntry {
            frame_offset: i16::from_le_bytes([a, b]),
            rbp_offset: i16::from_le_bytes([c, d]),
            frame_base: bases & 15,
            rbp_base: bases >> 4,
            flags,
        });
        let mut entries: Vec<_> = addresses.zip(entries).collect();
        // The entry that closes one section yields to the one that opens the next.
        entries.sort_by_key(|(address, entry)| (*address, entry.frame_base != 0));
        if let Some(&Self { flags, bases, .. }) = kernel {
            return Some(Self { entries, flags, bases });
        }

        let all = || entries.iter().map(|(_, entry)| entry);
        let count = |&(base, flags): &(u8, u8)| {
            all()
                .filter(|it| (it.frame_offset, it.frame_base, it.flags) == (8, base, flags))
                .count()
        };
        let commonest = [(5, 0), (5, 2), (3, 2)].into_iter().max_by_key(count)?;
        let (flags, bases) = match Some(commonest).filter(|it| count(it) > 0)? {
            (5, 0) if all().any(|entry| entry.flags & 8 != 0) => (Flags::V6_3, OLD_BASES),
            (5, 0) => (Flags::V4_14, OLD_BASES),
            (5, _) => (Flags::V6_4, OLD_BASES),
            _ => (Flags::V6_4, NEW_BASES),
        };
        Some(Self { entries, flags, bases })
    }

    pub fn rule(&self, address: LinkAddress) -> Option<Rule> {
        let after = self.entries.partition_point(|&(start, _)| start <= address.0);
        let &(_, entry) = self.entries[..after].last()?;
        let slot = |offset| Value::At(Base::Cfa, offset);
        let (pc, mut restored) = match self.kind(entry)? {
            Kind::Outermost => return Some(Rule::OUTERMOST),
            Kind::Call => (-8, Vec::new()),
            Kind::IretFrame => (0, Vec::new()),
            Kind::AllRegisters => {
                (IRET_FRAME, PT_REGS.into_iter().zip((0..).step_by(8).map(slot)).collect())
            }
        };
        let is_interrupt = pc >= 0;
        if is_interrupt {
            restored.push((RSP, slot(pc + 24)));
        }
        let base = |number: u8| self.bases.get(usize::from(number));
        match base(entry.rbp_base)? {
            OrcBase::Frame => restored.push((RBP, slot(entry.rbp_offset.into()))),
            OrcBase::Register(RBP) => {
                restored.push((RBP, Value::At(Base::Register(RBP), entry.rbp_offset.into())));
            }
            _ => {}
        }
        let offset = entry.frame_offset.into();
        let cfa = match *base(entry.frame_base)? {
            OrcBase::Register(register) => Value::Sum(Base::Register(register), offset),
            OrcBase::AtRbp => Value::At(Base::Register(RBP), offset),
            OrcBase::AtRsp => Value::Indirect(RSP, offset),
            OrcBase::None | OrcBase::Frame => return None,
        };
        Some(Rule { cfa, pc: slot(pc), restored, is_interrupt })
    }

    fn kind(&self, entry: OrcEntry) -> Option<Kind> {
        let (kind, is_outermost) = match self.flags {
            Flags::V4_14 => (entry.flags & 3, entry.flags & 4 != 0),
            Flags::V6_3 => (entry.flags & 3, entry.flags & 8 != 0),
            Flags::V6_4 => ((entry.flags & 7).wrapping_sub(2), entry.flags & 7 == 1),
        };
        match kind {
            _ if is_outermost => Some(Kind::Outermost),
            0 => Some(Kind::Call),
            1 => Some(Kind::AllRegisters),
            2 => Some(Kind::IretFrame),
            _ => None,
        }
    }
}
