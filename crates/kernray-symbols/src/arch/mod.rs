//! What each architecture's machine code and object files look like, in a module for each.
//!
//! The plain facts, such as its registers, are in [`kernray_model::arch`].

mod arm;
mod arm64;
pub mod block;
pub mod instruction;
mod others;
mod riscv;
mod x86;

use capstone::{Capstone, Mode};
use kernray_model::unwind::Registers;
use kernray_model::{Arch, Family, LinkAddress};
use object::elf;

use self::instruction::Instruction;

/// An instruction set, with the conventions of its ELF files.
pub struct Isa {
    /// For the unwinder. `None` leaves it to tables and frame pointers.
    pub decode: Option<Decode>,
    /// The lengths that a call can have. Where several readings fit, the first counts.
    pub call_lens: &'static [usize],
    /// Where the CPU pushes a frame in a return address's stead when it takes a trap.
    pub trap_frame: Option<ReadTrapFrame>,
    /// Of an instruction that the disassembler does not know.
    pub instruction_len: fn(&[u8]) -> usize,
    pub disassembler: fn(is_big_endian: bool) -> Option<Capstone>,
    pub branch_target: fn(&Disassembled) -> Option<BranchTarget>,
    /// The relocations that occur in debug sections.
    pub relocation: fn(elf::RelocationType) -> Option<(Operation, Field)>,
    /// A branch counts from its own start or end, and its relocation from the field inside it.
    pub branch_bias: i64,
    pub plt: Option<Plt>,
    /// A function's own name is its descriptor's, and its code has the name with a dot in front.
    pub has_dot_symbols: bool,
}

pub type Decode = fn(&[u8]) -> Option<Instruction>;

/// Makes a handler's registers those of the interrupted code, if the words at an address, which it
/// gets by their index, are such a frame.
type ReadTrapFrame = fn(Registers, u64, &mut dyn FnMut(u64) -> Option<u64>) -> Option<Registers>;

/// An instruction as the disassembler spells it.
pub struct Disassembled<'a> {
    pub address: LinkAddress,
    pub bytes: &'a [u8],
    /// The instruction before it.
    pub previous: &'a [u8],
    pub mnemonic: String,
    pub operands: String,
    pub is_branch: bool,
}

pub struct BranchTarget {
    pub address: LinkAddress,
    /// The previous instruction holds a part of the address, and its relocation.
    pub is_split: bool,
}

/// How a procedure linkage table's stubs are matched with the slots that they jump through.
#[derive(Clone, Copy)]
pub enum Plt {
    /// The sizes of the header, and of the stubs that follow it in the order of their slots.
    InOrder { header: u64, stub: u64 },
    /// In any order, so `slot` reads the distance to its slot off each stub's jump.
    Decoded { stub_len: fn(&[u8]) -> usize, slot: fn(&[u8]) -> Option<i64> },
}

/// What a relocation does with its symbol's value.
#[derive(Clone, Copy)]
pub enum Operation {
    Set,
    Add,
    Subtract,
    /// Sets the distance from the field itself.
    Relative,
}

impl Operation {
    /// For what says nothing about code, such as a thread-local variable's offset.
    pub const NONE: (Self, Field) = (Self::Add, Field::Bytes(0));
}

#[derive(Clone, Copy)]
pub enum Field {
    Bytes(usize),
    LowSixBits,
    Uleb128,
}

impl Isa {
    pub fn of(arch: Arch, is_thumb: bool) -> &'static Self {
        let by_width = |narrow, wide| if arch.bits == 64 { wide } else { narrow };
        match arch.family {
            Family::X86 => by_width(&x86::I386, &x86::X86_64),
            Family::Arm => by_width(if is_thumb { &arm::THUMB } else { &arm::A32 }, &arm64::A64),
            Family::RiscV => by_width(&riscv::RV32, &riscv::RV64),
            Family::S390 => &others::S390,
            Family::PowerPc => by_width(&others::PPC32, &others::PPC64),
            Family::LoongArch => &others::LOONGARCH,
            Family::Mips | Family::Sparc | Family::Unknown => &Self::UNKNOWN,
        }
    }

    /// Assumes nothing: only names are found.
    pub const UNKNOWN: Self = Self {
        decode: None,
        call_lens: &[],
        trap_frame: None,
        instruction_len: |_| 4,
        disassembler: |_| None,
        branch_target: spelled_target,
        relocation: |_| None,
        branch_bias: 0,
        plt: None,
        has_dot_symbols: false,
    };
}

fn capstone(set: capstone::Arch, mode: Mode) -> Option<Capstone> {
    Capstone::new_raw(set, mode, std::iter::empty(), None).ok()
}

/// For a disassembler that spells a branch's target as an address.
fn spelled_target(instruction: &Disassembled) -> Option<BranchTarget> {
    let address = LinkAddress(instruction.last_number()?);
    instruction.is_branch.then_some(BranchTarget { address, is_split: false })
}

impl Disassembled<'_> {
    /// The last operand, if it is a plain number.
    fn last_number(&self) -> Option<u64> {
        let word = self.operands.rsplit(' ').next()?.trim_start_matches('#');
        let digits = word.trim_start_matches('-');
        let number = match digits.strip_prefix("0x") {
            Some(hex) => u64::from_str_radix(hex, 16).ok()?,
            None => digits.parse().ok()?,
        };
        Some(if word.starts_with('-') { number.wrapping_neg() } else { number })
    }
}
