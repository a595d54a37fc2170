//! The architectures whose files are understood in part, and whose code the unwinder cannot read.

use super::*;

pub const S390: Isa = Isa {
    instruction_len: |code| [2, 4, 4, 6][usize::from(code[0] >> 6)],
    disassembler: |_| capstone(capstone::Arch::SYSZ, Mode::Default),
    relocation: |kind| match kind {
        elf::R_390_64 => Some((Operation::Set, Field::Bytes(8))),
        elf::R_390_32 => Some((Operation::Set, Field::Bytes(4))),
        elf::R_390_PC32 => Some((Operation::Relative, Field::Bytes(4))),
        _ => None,
    },
    branch_bias: -2,
    plt: Some(Plt::InOrder { header: 32, stub: 32 }),
    ..Isa::UNKNOWN
};

pub const PPC32: Isa = Isa {
    disassembler: |is_big_endian| powerpc(Mode::Mode32, is_big_endian),
    relocation: |kind| match kind {
        elf::R_PPC64_ADDR64 => Some((Operation::Set, Field::Bytes(8))),
        elf::R_PPC_ADDR32 => Some((Operation::Set, Field::Bytes(4))),
        _ => None,
    },
    has_dot_symbols: true,
    ..Isa::UNKNOWN
};

pub const PPC64: Isa =
    Isa { disassembler: |is_big_endian| powerpc(Mode::Mode64, is_big_endian), ..PPC32 };

pub const LOONGARCH: Isa = Isa { plt: Some(Plt::InOrder { header: 32, stub: 16 }), ..Isa::UNKNOWN };

fn powerpc(mode: Mode, is_big_endian: bool) -> Option<Capstone> {
    let endian = is_big_endian.then_some(capstone::Endian::Big);
    Capstone::new_raw(capstone::Arch::PPC, mode, std::iter::empty(), endian).ok()
}
