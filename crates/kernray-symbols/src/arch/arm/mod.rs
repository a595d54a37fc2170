//! 32-bit ARM: A32 instructions, and the encodings that Thumb shares with them.

mod thumb;

use kernray_model::arch::arm::{LR, PC, SP};

use super::instruction::{Bits, Effect, Flow, Transfer};
use super::*;

pub const A32: Isa = Isa {
    decode: Some(decode),
    call_lens: &[4, 8],
    trap_frame: None,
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
    call_lens: &[2, 4],
    instruction_len: |code| if code.get(1).is_some_and(|&high| high < 0xe8) { 2 } else { 4 },
    disassembler: |_| capstone(capstone::Arch::ARM, Mode::Thumb),
    ..A32
};

fn decode(code: &[u8]) -> Option<Instruction> {
    let bits = Bits::word(code)?;
    if is_tracing_call(code) {
        return Some(Instruction::of_len(8));
    }
    if is_call_by_hand(code) {
        return Some(Instruction { flow: Flow::Call(None), ..Instruction::of_len(8) });
    }
    let condition = bits.field(28, 4);
    let mut it = Instruction { is_conditional: condition < 14, ..Instruction::of_len(4) };
    let (rd, rn, rm) = (bits.register(12, 4), bits.register(16, 4), bits.register(0, 4));
    let indexed = |is_load, offset| {
        let offset = signed_by(bits.has(23), offset);
        Transfer::indexed(is_load, rn, offset, bits.has(24), bits.has(21) || !bits.has(24))
    };
    let distance = 8 + 4 * bits.signed(&[(0, 24)]);
    let is_comparison = bits.field(23, 2) == 2;
    match bits.field(25, 3) {
        // blx, whose target is in the other instruction set
        5 if condition == 15 => it.flow = Flow::Call(None),
        5 if bits.has(24) => it.flow = Flow::Call(Some(distance)),
        5 => it.flow = Flow::Jump(distance),
        // rfe, srsdb sp! and cps
        4 if bits.matches(0xfe50_ffff, 0xf810_0a00) => it.flow = Flow::TrapReturn,
        4 if bits.matches(0xffff_ffe0, 0xf96d_0500) => it.add(SP, SP, -8),
        0 if bits.matches(0xfff3_0020, 0xf102_0000) => it.effects.push(Effect::SwitchBank(LR)),
        _ if condition == 15 => {}
        0 if bits.matches(0x0fff_fff0, 0x012f_ff10) => copy(&mut it, PC, rm),
        0 if bits.matches(0x0fff_fff0, 0x012f_ff30) => it.flow = Flow::Call(None),
        // subs pc, lr, #n and movs pc, lr
        0 | 1
            if bits.matches(0x0fff_f000, 0x025e_f000) || bits.matches(0x0fff_ffff, 0x01b0_f00e) =>
        {
            it.flow = Flow::TrapReturn
        }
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

/// `mov lr, pc` or `adr lr, 1f`, then a jump: a call as it was written before `blx`.
fn is_call_by_hand(code: &[u8]) -> bool {
    let sets_link = |bits: Bits| [0x01a0_e00f, 0x028f_e000].contains(&(bits.0 & 0x0fff_ffff));
    let is_jump =
        |it: Instruction| matches!(it.flow, Flow::Jump(_) | Flow::Indirect | Flow::Return);
    Bits::word(code).is_some_and(sets_link) && code.get(4..8).and_then(decode).is_some_and(is_jump)
}

fn signed_by(is_positive: bool, amount: i32) -> i32 {
    if is_positive { amount } else { amount.wrapping_neg() }
}

fn copy(it: &mut Instruction, to: u8, from: u8) {
    match (to, from) {
        (PC, LR) => it.flow = Flow::Return,
        (PC, _) => it.flow = Flow::Indirect,
        _ => it.add(to, from, 0),
    }
}

fn write(it: &mut Instruction, register: u8) {
    if register == PC { it.flow = Flow::Indirect } else { it.clobber(register) }
}

fn transfer(it: &mut Instruction, how: Transfer, registers: &[u8]) {
    if how.is_load && registers.contains(&PC) {
        let is_pop = how.base == SP || registers.len() > 1;
        it.flow = if is_pop { Flow::Return } else { Flow::Indirect };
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
    if bits.has(22) && matches!(it.flow, Flow::Return) {
        it.flow = Flow::TrapReturn;
    }
}

/// `vldm` and `vstm`, which `vpush` and `vpop` are.
fn transfer_floats(it: &mut Instruction, bits: Bits) {
    let base = bits.register(16, 4);
    if bits.has(21) {
        it.add(base, base, signed_by(bits.has(23), 4 * bits.field(0, 8)));
    }
}
