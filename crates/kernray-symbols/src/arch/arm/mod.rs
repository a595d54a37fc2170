//! 32-bit ARM: A32 instructions, and the encodings that Thumb shares with them.

mod thumb;

use kernray_model::arch::arm::{LR, PC, SP};

use super::instruction::{Bits, Flow, Transfer};
use super::*;

pub const A32: Isa = Isa {
    decode: Some(decode),
    // rfeia sp! and subs pc, lr, #4
    trap_returns: &[0xf8bd_0a00, 0xe25e_f004],
    instruction_len: |_| 4,
    disassembler: |_| capstone(capstone::Arch::ARM, Mode::Arm),
    branch_target: spelled_target,
    relocation: |kind| match kind {
        elf::R_ARM_ABS32 => Some((Operation::Set, Field::Bytes(4))),
        elf::R_ARM_REL32 => Some((Operation::Relative, Field::Bytes(4))),
        elf::R_ARM_TLS_LDO32 => Some(Operation::NONE),
        _ => None,
    },
    branch_bias: 0,
    plt: Some(Plt::InOrder { header: 20, stub: 12 }),
    has_dot_symbols: false,
};

pub const THUMB: Isa = Isa {
    decode: Some(thumb::decode),
    trap_returns: &[],
    instruction_len: |code| if code.get(1).is_some_and(|&high| high < 0xe8) { 2 } else { 4 },
    disassembler: |_| capstone(capstone::Arch::ARM, Mode::Thumb),
    ..A32
};

fn decode(code: &[u8]) -> Option<Instruction> {
    let bits = Bits::word(code)?;
    if is_tracing_call(code) {
        return Some(Instruction::of_len(8));
    }
    let condition = bits.field(28, 4);
    let mut it = Instruction { is_conditional: condition < 14, ..Instruction::of_len(4) };
    let (rd, rn, rm) = (bits.register(12, 4), bits.register(16, 4), bits.register(0, 4));
    let indexed = |is_load, offset| {
        let offset = signed_by(bits.has(23), offset);
        Transfer::indexed(is_load, rn, offset, bits.has(24), bits.has(21) || !bits.has(24))
    };
    let is_comparison = bits.field(23, 2) == 2;
    match bits.field(25, 3) {
        5 if bits.has(24) || condition == 15 => it.flow = Flow::Call,
        5 => it.flow = Flow::Jump(8 + 4 * bits.signed(&[(0, 24)])),
        _ if condition == 15 => {}
        0 if bits.matches(0x0fff_fff0, 0x012f_ff10) => copy(&mut it, PC, rm),
        0 if bits.matches(0x0fff_fff0, 0x012f_ff30) => it.flow = Flow::Call,
        0 if bits.matches(0x0fef_0ff0, 0x01a0_0000) => copy(&mut it, rd, rm),
        // ldrd and strd
        0 if bits.matches(0x0050_00d0, 0x0040_00d0) => {
            let how = indexed(!bits.has(5), bits.unsigned(&[(8, 4), (0, 4)]));
            transfer(&mut it, how, &[rd, rd + 1]);
        }
        // Multiplications, and transfers of less than a word.
        0 if bits.has(7) && bits.has(4) => {}
        1 if matches!(bits.field(21, 4), 2 | 4) && rd != PC => {
            let amount = (bits.0 & 0xff).rotate_right(2 * (bits.0 >> 8 & 15)).cast_signed();
            it.add(rd, rn, signed_by(bits.has(23), amount));
        }
        0 | 1 if !is_comparison => write(&mut it, rd),
        2 if !bits.has(22) => transfer(&mut it, indexed(bits.has(20), bits.field(0, 12)), &[rd]),
        3 if bits.has(20) && !bits.has(4) => write(&mut it, rd),
        // udf
        3 if bits.matches(0x01f0_00f0, 0x01f0_00f0) => it.flow = Flow::Stop,
        4 => transfer_many(&mut it, bits),
        6 => transfer_floats(&mut it, bits),
        _ => {}
    }
    Some(it)
}

/// `push {lr}; bl __gnu_mcount_nc`, whose callee pops that again. No other call follows a push of
/// one word, which leaves the stack unaligned.
fn is_tracing_call(code: &[u8]) -> bool {
    matches!(code, [0x04, 0xe0, 0x2d, 0xe5, _, _, _, 0xeb, ..])
}

fn signed_by(is_positive: bool, amount: i32) -> i32 {
    if is_positive { amount } else { amount.wrapping_neg() }
}

fn copy(it: &mut Instruction, to: u8, from: u8) {
    match (to, from) {
        (PC, LR) => it.flow = Flow::Stop,
        (PC, _) => it.flow = Flow::Indirect,
        _ => it.add(to, from, 0),
    }
}

fn write(it: &mut Instruction, register: u8) {
    if register == PC { it.flow = Flow::Indirect } else { it.clobber(register) }
}

fn transfer(it: &mut Instruction, how: Transfer, registers: &[u8]) {
    if how.is_load && registers.contains(&PC) {
        it.flow = Flow::Stop;
    }
    it.transfer(how, registers.iter().copied(), 4);
}

/// `ldm` and `stm`, which `push` and `pop` are.
fn transfer_many(it: &mut Instruction, bits: Bits) {
    let registers: Vec<u8> = (0..16).filter(|&register| bits.has(register.into())).collect();
    let size = 4 * registers.len() as i32;
    let offset = match (bits.has(23), bits.has(24)) {
        (true, is_before) => 4 * i32::from(is_before),
        (false, is_before) => 4 * i32::from(!is_before) - size,
    };
    let writeback = signed_by(bits.has(23), size) * bits.field(21, 1);
    let how = Transfer { is_load: bits.has(20), base: bits.register(16, 4), offset, writeback };
    transfer(it, how, &registers);
}

/// `vldm` and `vstm`, which `vpush` and `vpop` are.
fn transfer_floats(it: &mut Instruction, bits: Bits) {
    let base = bits.register(16, 4);
    if bits.has(21) {
        it.add(base, base, signed_by(bits.has(23), 4 * bits.field(0, 8)));
    }
}
