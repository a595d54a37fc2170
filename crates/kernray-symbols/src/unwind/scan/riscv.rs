//! RV64 instructions, whole and compressed.

use super::instruction::{Bits, Flow, Instruction, Transfer};

const ZERO: u8 = 0;
const RA: u8 = 1;
const SP: u8 = 2;

pub fn decode(code: &[u8]) -> Option<Instruction> {
    let half = Bits::halfword(code)?;
    Some(if half.field(0, 2) == 3 { whole(Bits::word(code)?) } else { compressed(half) })
}

fn whole(bits: Bits) -> Instruction {
    let mut it = Instruction::of_len(4);
    let (rd, rs1, rs2) = (bits.register(7, 5), bits.register(15, 5), bits.register(20, 5));
    let constant = bits.signed(&[(20, 12)]);
    match (bits.field(0, 7), bits.field(12, 3)) {
        (0x13, 0) => it.add(rd, rs1, constant),
        (0x03, 3) => transfer(&mut it, true, rd, rs1, constant),
        (0x23, 3) => transfer(&mut it, false, rs2, rs1, bits.signed(&[(25, 7), (7, 5)])),
        (0x63, _) => it.flow = Flow::Branch(2 * bits.signed(&[(31, 1), (7, 1), (25, 6), (8, 4)])),
        (0x6f, _) if rd == ZERO => {
            it.flow = Flow::Jump(2 * bits.signed(&[(31, 1), (12, 8), (20, 1), (21, 10)]));
        }
        (0x67, _) if rd == ZERO => it.flow = jump_to(rs1),
        (0x67 | 0x6f, _) if rd == RA => it.flow = Flow::Call,
        // A call through another register is to a shared prologue, which moves the stack.
        (0x67 | 0x6f, _) => it.clobber(SP),
        // sret and mret
        (0x73, 0) if bits.matches(0xdfff_ffff, 0x1020_0073) => it.flow = Flow::Stop,
        (0x03 | 0x13 | 0x17 | 0x1b | 0x2f | 0x33 | 0x37 | 0x3b | 0x73, _) => it.clobber(rd),
        _ => {}
    }
    it
}

fn compressed(bits: Bits) -> Instruction {
    let mut it = Instruction::of_len(2);
    let (rd, rs2) = (bits.register(7, 5), bits.register(2, 5));
    let short = |lowest| 8 + bits.register(lowest, 3);
    match (bits.field(0, 2), bits.field(13, 3)) {
        (0, 0) if bits.0 == 0 => it.flow = Flow::Stop,
        (0, 0) => it.add(short(2), SP, 4 * bits.unsigned(&[(7, 4), (11, 2), (5, 1), (6, 1)])),
        (0, 2 | 3) => it.clobber(short(2)),
        (1, 0) => it.add(rd, rd, bits.signed(&[(12, 1), (2, 5)])),
        (1, 3) if rd == SP => {
            it.add(SP, SP, 16 * bits.signed(&[(12, 1), (3, 2), (5, 1), (2, 1), (6, 1)]));
        }
        (1, 1..=3) | (2, 0 | 2) => it.clobber(rd),
        (1, 4) => it.clobber(short(7)),
        (1, 5) => {
            let fields = [(12, 1), (8, 1), (9, 2), (6, 1), (7, 1), (2, 1), (11, 1), (3, 3)];
            it.flow = Flow::Jump(2 * bits.signed(&fields));
        }
        (1, 6 | 7) => {
            it.flow = Flow::Branch(2 * bits.signed(&[(12, 1), (5, 2), (2, 1), (10, 2), (3, 2)]));
        }
        (2, 3) => transfer(&mut it, true, rd, SP, 8 * bits.unsigned(&[(2, 3), (12, 1), (5, 2)])),
        (2, 7) => transfer(&mut it, false, rs2, SP, 8 * bits.unsigned(&[(7, 3), (10, 3)])),
        (2, 4) => match (bits.has(12), rs2) {
            (false, ZERO) => it.flow = jump_to(rd),
            (false, _) => it.add(rd, rs2, 0),
            (true, ZERO) => it.flow = if rd == ZERO { Flow::Stop } else { Flow::Call },
            (true, _) => it.clobber(rd),
        },
        _ => {}
    }
    it
}

fn jump_to(register: u8) -> Flow {
    if register == RA { Flow::Stop } else { Flow::Indirect }
}

fn transfer(it: &mut Instruction, is_load: bool, register: u8, base: u8, offset: i32) {
    it.transfer(Transfer { is_load, base, offset, writeback: 0 }, [register], 8);
}
