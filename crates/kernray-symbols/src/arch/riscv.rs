//! RISC-V.

use super::instruction::{Bits, Flow, Transfer};
use super::*;

pub const RV64: Isa = Isa {
    decode: Some(|code| decode(code, 8)),
    // The second half of a far call is an indirect one.
    call_lens: &[8, 4, 2],
    trap_frame: None,
    instruction_len: |code| if code[0] & 3 == 3 { 4 } else { 2 },
    disassembler: |_| disassembler(Mode::RiscV64),
    branch_target,
    relocation,
    branch_bias: 0,
    plt: Some(Plt::InOrder { header: 32, stub: 16 }),
    has_dot_symbols: false,
};

pub const RV32: Isa = Isa {
    decode: Some(|code| decode(code, 4)),
    disassembler: |_| disassembler(Mode::RiscV32),
    ..RV64
};

const ZERO: u8 = 0;
const RA: u8 = 1;
const SP: u8 = 2;
const T0: u8 = 5;

fn disassembler(mode: Mode) -> Option<Capstone> {
    let extensions = [capstone::ExtraMode::RiscVC].into_iter();
    Capstone::new_raw(capstone::Arch::RISCV, mode, extensions, None).ok()
}

/// Branches are spelled as distances, and a far one takes two instructions.
fn branch_target(it: &Disassembled) -> Option<BranchTarget> {
    let far = Bits::word(it.previous).zip(Bits::word(it.bytes)).and_then(far_distance);
    let name = it.mnemonic.trim_start_matches("c.");
    let is_direct = name.starts_with(['b', 'j']) && !name.ends_with('r');
    let distance = far.or_else(|| Some(it.last_number().filter(|_| is_direct)? as i32))?;
    let address = LinkAddress(it.address.0.wrapping_add_signed(distance.into()));
    Some(BranchTarget { address, is_split: far.is_some() })
}

/// Where an `auipc` and a `jalr` lead, counted from the `jalr`.
fn far_distance((auipc, jalr): (Bits, Bits)) -> Option<i32> {
    let is_pair = (auipc.field(0, 7), jalr.field(0, 7)) == (0x17, 0x67)
        && auipc.register(7, 5) == jalr.register(15, 5);
    is_pair.then(|| (auipc.0 & !0xfff).cast_signed().wrapping_add(jalr.signed(&[(20, 12)]) - 4))
}

/// The linker may shorten code, so each distance is a pair of relocations.
fn relocation(kind: elf::RelocationType) -> Option<(Operation, Field)> {
    use Field::{Bytes, LowSixBits, Uleb128};
    use Operation::{Add, Relative, Set, Subtract};
    Some(match kind {
        elf::R_RISCV_64 => (Set, Bytes(8)),
        elf::R_RISCV_32 | elf::R_RISCV_SET32 => (Set, Bytes(4)),
        elf::R_RISCV_32_PCREL => (Relative, Bytes(4)),
        elf::R_RISCV_SET6 => (Set, LowSixBits),
        elf::R_RISCV_SET8 => (Set, Bytes(1)),
        elf::R_RISCV_SET16 => (Set, Bytes(2)),
        elf::R_RISCV_SET_ULEB128 => (Set, Uleb128),
        elf::R_RISCV_ADD8 => (Add, Bytes(1)),
        elf::R_RISCV_ADD16 => (Add, Bytes(2)),
        elf::R_RISCV_ADD32 => (Add, Bytes(4)),
        elf::R_RISCV_ADD64 => (Add, Bytes(8)),
        elf::R_RISCV_SUB6 => (Subtract, LowSixBits),
        elf::R_RISCV_SUB8 => (Subtract, Bytes(1)),
        elf::R_RISCV_SUB16 => (Subtract, Bytes(2)),
        elf::R_RISCV_SUB32 => (Subtract, Bytes(4)),
        elf::R_RISCV_SUB64 => (Subtract, Bytes(8)),
        elf::R_RISCV_SUB_ULEB128 => (Subtract, Uleb128),
        _ => return None,
    })
}

fn decode(code: &[u8], word: i32) -> Option<Instruction> {
    let half = Bits::halfword(code)?;
    if half.field(0, 2) != 3 {
        return Some(compressed(half, word));
    }
    let (first, second) = (Bits::word(code)?, Bits::word(&code[4..]));
    let far =
        second.and_then(|it| Some((it.register(7, 5), far_distance((first, it))?.wrapping_add(4))));
    Some(match far {
        Some((RA, distance)) => {
            Instruction { flow: Flow::Call(Some(distance)), ..Instruction::of_len(8) }
        }
        Some((ZERO, distance)) => {
            Instruction { flow: Flow::Jump(distance), ..Instruction::of_len(8) }
        }
        _ => whole(first, word),
    })
}

fn whole(bits: Bits, word: i32) -> Instruction {
    let mut it = Instruction::of_len(4);
    let (rd, rs1, rs2) = (bits.register(7, 5), bits.register(15, 5), bits.register(20, 5));
    let constant = bits.signed(&[(20, 12)]);
    let distance = 2 * bits.signed(&[(31, 1), (12, 8), (20, 1), (21, 10)]);
    match (bits.field(0, 7), bits.field(12, 3)) {
        (0x13, 0) => it.add(rd, rs1, constant),
        (0x03, size) if 1 << size == word => transfer(&mut it, true, rd, rs1, constant),
        (0x23, size) if 1 << size == word => {
            transfer(&mut it, false, rs2, rs1, bits.signed(&[(25, 7), (7, 5)]))
        }
        (0x63, _) => it.flow = Flow::Branch(2 * bits.signed(&[(31, 1), (7, 1), (25, 6), (8, 4)])),
        (0x6f, _) if rd == RA => it.flow = Flow::Call(Some(distance)),
        (0x67, _) if rd == RA => it.flow = Flow::Call(None),
        // A call through t0 is to a shared prologue, which moves the stack.
        (0x67 | 0x6f, _) if rd == T0 => {
            it.clobber(SP);
            it.flow = Flow::Call(None);
        }
        (0x6f, _) => it.flow = Flow::Jump(distance),
        (0x67, _) => it.flow = jump_to(rs1),
        // sret and mret
        (0x73, 0) if bits.matches(0xdfff_ffff, 0x1020_0073) => it.flow = Flow::TrapReturn,
        (0x03 | 0x13 | 0x17 | 0x1b | 0x2f | 0x33 | 0x37 | 0x3b | 0x73, _) => it.clobber(rd),
        _ => {}
    }
    it
}

fn compressed(bits: Bits, word: i32) -> Instruction {
    let mut it = Instruction::of_len(2);
    let (rd, rs2) = (bits.register(7, 5), bits.register(2, 5));
    let short = |lowest| 8 + bits.register(lowest, 3);
    let distance =
        2 * bits.signed(&[(12, 1), (8, 1), (9, 2), (6, 1), (7, 1), (2, 1), (11, 1), (3, 3)]);
    match (bits.field(0, 2), bits.field(13, 3)) {
        (0, 0) if bits.0 == 0 => it.flow = Flow::Stop,
        (0, 0) => it.add(short(2), SP, 4 * bits.unsigned(&[(7, 4), (11, 2), (5, 1), (6, 1)])),
        (0, 2 | 3) if word == 8 || !bits.has(13) => it.clobber(short(2)),
        (1, 0) => it.add(rd, rd, bits.signed(&[(12, 1), (2, 5)])),
        (1, 3) if rd == SP => {
            it.add(SP, SP, 16 * bits.signed(&[(12, 1), (3, 2), (5, 1), (2, 1), (6, 1)]));
        }
        (1, 1) if word == 4 => it.flow = Flow::Call(Some(distance)),
        (2, 2) if word == 4 => {
            transfer(&mut it, true, rd, SP, 4 * bits.unsigned(&[(2, 2), (12, 1), (4, 3)]))
        }
        (2, 6) if word == 4 => {
            transfer(&mut it, false, rs2, SP, 4 * bits.unsigned(&[(7, 2), (9, 4)]))
        }
        (1, 1..=3) | (2, 0 | 2) => it.clobber(rd),
        (1, 4) => it.clobber(short(7)),
        (1, 5) => it.flow = Flow::Jump(distance),
        (1, 6 | 7) => {
            it.flow = Flow::Branch(2 * bits.signed(&[(12, 1), (5, 2), (2, 1), (10, 2), (3, 2)]));
        }
        (2, 3) if word == 8 => {
            transfer(&mut it, true, rd, SP, 8 * bits.unsigned(&[(2, 3), (12, 1), (5, 2)]))
        }
        (2, 7) if word == 8 => {
            transfer(&mut it, false, rs2, SP, 8 * bits.unsigned(&[(7, 3), (10, 3)]))
        }
        (2, 4) => match (bits.has(12), rs2) {
            (false, ZERO) => it.flow = jump_to(rd),
            (false, _) => it.add(rd, rs2, 0),
            (true, ZERO) => it.flow = if rd == ZERO { Flow::Stop } else { Flow::Call(None) },
            (true, _) => it.clobber(rd),
        },
        _ => {}
    }
    it
}

fn jump_to(register: u8) -> Flow {
    if register == RA { Flow::Return } else { Flow::Indirect }
}

fn transfer(it: &mut Instruction, is_load: bool, register: u8, base: u8, offset: i32) {
    it.transfer(Transfer { is_load, base, offset, writeback: 0 }, [register], 0);
}
