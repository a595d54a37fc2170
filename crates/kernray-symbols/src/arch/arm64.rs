//! arm64.

use super::instruction::{Bits, Flow, Transfer};
use super::*;

pub const A64: Isa = Isa {
    decode: Some(decode),
    call_lens: &[4],
    trap_frame: None,
    instruction_len: |_| 4,
    disassembler: |_| capstone(capstone::Arch::ARM64, Mode::Arm),
    branch_target: spelled_target,
    relocation: |kind| match kind {
        elf::R_AARCH64_ABS64 => Some((Operation::Set, Field::Bytes(8))),
        elf::R_AARCH64_ABS32 => Some((Operation::Set, Field::Bytes(4))),
        elf::R_AARCH64_PREL32 => Some((Operation::Relative, Field::Bytes(4))),
        _ => None,
    },
    branch_bias: 0,
    plt: Some(Plt::InOrder { header: 32, stub: 16 }),
    has_dot_symbols: false,
};

/// As a destination it is the zero register, but for the few instructions that can write it.
const SP: u8 = 31;

fn decode(code: &[u8]) -> Option<Instruction> {
    let bits = Bits::word(code)?;
    let mut it = Instruction { flow: flow(bits), ..Instruction::of_len(4) };
    let (rd, rn) = (bits.register(0, 5), bits.register(5, 5));
    let (is_load, is_vector) = (bits.has(22), bits.has(26));
    let is_whole = bits.has(31) && !is_vector;
    match () {
        // add and sub with a constant
        () if bits.matches(0xbf80_0000, 0x9100_0000) => {
            let amount = bits.field(10, 12) << (12 * bits.field(22, 1));
            it.add(rd, rn, if bits.has(30) { -amount } else { amount });
        }
        // ldp and stp
        () if bits.matches(0x3a00_0000, 0x2800_0000) => {
            let scale = 2 + if is_vector { bits.field(30, 2) } else { bits.field(31, 1) };
            let offset = bits.signed(&[(15, 7)]) << scale;
            let how = Transfer::indexed(is_load, rn, offset, bits.field(23, 2) != 1, bits.has(23));
            let pair = [rd, bits.register(10, 5)].map(|it| if it == SP { u8::MAX } else { it });
            it.transfer(how, pair.into_iter().filter(|_| is_whole), 8);
        }
        // ldr and str, with a scaled or with a signed offset
        () if bits.matches(0x3b00_0000, 0x3900_0000) || bits.matches(0x3b20_0000, 0x3800_0000) => {
            let how = if bits.has(24) {
                Transfer::indexed(is_load, rn, bits.field(10, 12) * 8, true, false)
            } else {
                let is_before = bits.field(10, 2) != 1;
                Transfer::indexed(is_load, rn, bits.signed(&[(12, 9)]), is_before, bits.has(10))
            };
            let is_whole = is_whole && bits.has(30) && !bits.has(23) && rd != SP;
            it.transfer(how, is_whole.then_some(rd), 8);
        }
        // What else can write sp: add or sub of a register or a vector length, and a mask.
        () if bits.matches(0x3fe0_0000, 0x0b20_0000)
            || bits.matches(0xffa0_f800, 0x0420_5000)
            || bits.matches(0x7f80_0000, 0x1200_0000) =>
        {
            it.clobber(rd);
        }
        () if rd != SP && (bits.field(26, 3) == 4 || bits.field(25, 3) == 5) => it.clobber(rd),
        () => {}
    }
    Some(it)
}

fn flow(bits: Bits) -> Flow {
    let distance = |lowest, len| 4 * bits.signed(&[(lowest, len)]);
    match bits.field(24, 8) {
        0x14..=0x17 => Flow::Jump(distance(0, 26)),
        0x94..=0x97 => Flow::Call(Some(distance(0, 26))),
        0x54 | 0x34 | 0x35 | 0xb4 | 0xb5 => Flow::Branch(distance(5, 19)),
        0x36 | 0x37 | 0xb6 | 0xb7 => Flow::Branch(distance(5, 14)),
        0xd6 | 0xd7 => match bits.field(21, 3) {
            0 => Flow::Indirect,
            1 => Flow::Call(None),
            2 => Flow::Return,
            4 => Flow::TrapReturn,
            _ => Flow::Stop,
        },
        // brk and udf
        0xd4 if bits.field(21, 3) == 1 => Flow::Stop,
        0 => Flow::Stop,
        _ => Flow::Next,
    }
}
