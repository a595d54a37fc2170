//! Thumb instructions, of 16 and 32 bits.

use super::*;

pub fn decode(code: &[u8]) -> Option<Instruction> {
    let first = Bits::halfword(code)?;
    if first.field(11, 5) < 0x1d {
        return Some(narrow(first));
    }
    Some(wide(Bits(Bits::word(code)?.0.rotate_left(16)), &code[4..]))
}

fn narrow(bits: Bits) -> Instruction {
    let mut it = Instruction::of_len(2);
    let (low, byte) = (bits.register(8, 3), bits.field(0, 8));
    let (to, from) = (bits.unsigned(&[(7, 1), (0, 3)]) as u8, bits.register(3, 4));
    let list = |extra: u8| bits.0 & 0xff | (bits.0 >> 8 & 1) << extra;
    match bits.field(8, 8) {
        0x1c..=0x1f => {
            let amount = signed_by(!bits.has(9), bits.field(6, 3));
            it.add(bits.register(0, 3), bits.register(3, 3), amount);
        }
        0x30..=0x3f => it.add(low, low, signed_by(!bits.has(11), byte)),
        0x20..=0x27 | 0x48..=0x4f | 0x98..=0xa7 => it.clobber(low),
        0x00..=0x1b | 0x68..=0x6f => it.clobber(bits.register(0, 3)),
        0x44 => write(&mut it, to),
        0x46 => copy(&mut it, to, from),
        0x47 if bits.has(7) => it.flow = Flow::Call(None),
        0x47 => copy(&mut it, PC, from),
        0xa8..=0xaf => it.add(low, SP, 4 * byte),
        0xb0 => it.add(SP, SP, signed_by(!bits.has(7), 4 * bits.field(0, 7))),
        0xb1 | 0xb3 | 0xb9 | 0xbb => {
            it.flow = Flow::Branch(4 + 2 * bits.unsigned(&[(9, 1), (3, 5)]));
        }
        // push and pop, as the `stmdb sp!` and `ldmia sp!` that they are
        0xb4 | 0xb5 => transfer_many(&mut it, Bits(0xe92d_0000 | list(LR))),
        0xbc | 0xbd => transfer_many(&mut it, Bits(0xe8bd_0000 | list(PC))),
        0xbf => it.makes_conditional = 4u8.saturating_sub(bits.0.trailing_zeros() as u8),
        0xd0..=0xdd => it.flow = Flow::Branch(4 + 2 * bits.signed(&[(0, 8)])),
        0xde => it.flow = Flow::Stop,
        0xe0..=0xe7 => it.flow = Flow::Jump(4 + 2 * bits.signed(&[(0, 11)])),
        _ => {}
    }
    it
}

/// The first halfword is in the upper half of `bits`.
fn wide(bits: Bits, after: &[u8]) -> Instruction {
    let mut it = Instruction::of_len(4);
    let (rd, rt, rn) = (bits.register(8, 4), bits.register(12, 4), bits.register(16, 4));
    let (is_load, byte) = (bits.has(20), bits.field(0, 8));
    let constant = bits.unsigned(&[(26, 1), (12, 3), (0, 8)]);
    let is = |mask, pattern| bits.matches(mask, pattern);
    match () {
        // subs pc, lr, #n and rfe
        () if is(0xffff_ff00, 0xf3de_8f00) || is(0xffd0_ffff, 0xe990_c000) => {
            it.flow = Flow::TrapReturn
        }
        () if is(0xf800_8000, 0xf000_8000) => it.flow = branch(bits),
        () if is(0xfe40_0000, 0xe800_0000) => transfer_many(&mut it, bits),
        // tbb and tbh
        () if is(0xffff_ffe0, 0xe8df_f000) => {
            it.flow = Flow::Indirect;
            it.len += table_len(after, if bits.has(4) { 2 } else { 1 });
        }
        // ldrd and strd
        () if is(0xfe40_0000, 0xe840_0000) && (bits.has(24) || bits.has(21)) => {
            let offset = signed_by(bits.has(23), 4 * byte);
            let how = Transfer::indexed(is_load, rn, offset, bits.has(24), bits.has(21));
            transfer(&mut it, how, &[rt, rd]);
        }
        // ldr and str: with an index, with an offset, and with a register
        () if is(0xffe0_0800, 0xf840_0800) => {
            let offset = signed_by(bits.has(9), byte);
            let how = Transfer::indexed(is_load, rn, offset, bits.has(10), bits.has(8));
            transfer(&mut it, how, &[rt]);
        }
        () if is(0xffe0_0000, 0xf8c0_0000) => {
            let how = Transfer::indexed(is_load, rn, bits.field(0, 12), true, false);
            transfer(&mut it, how, &[rt]);
        }
        () if is(0xfff0_0000, 0xf850_0000) => write(&mut it, rt),
        () if is(0xfe00_0000, 0xec00_0000) => transfer_floats(&mut it, bits),
        // What is left is arithmetic, which only compares if its destination is pc.
        () if rd == PC => {}
        () if is(0xfbe0_0000, 0xf100_0000) => it.add(rd, rn, expand(constant)),
        () if is(0xfbe0_0000, 0xf1a0_0000) => it.add(rd, rn, expand(constant).wrapping_neg()),
        () if is(0xfbf0_0000, 0xf200_0000) => it.add(rd, rn, constant),
        () if is(0xfbf0_0000, 0xf2a0_0000) => it.add(rd, rn, -constant),
        () if is(0xffef_70f0, 0xea4f_0000) => it.add(rd, bits.register(0, 4), 0),
        () if is(0xf800_0000, 0xf000_0000) || is(0xfe00_0000, 0xea00_0000) => it.clobber(rd),
        () => {}
    }
    it
}

fn branch(bits: Bits) -> Flow {
    if bits.has(12) {
        // Two bits of the distance are stored inverted when it is positive.
        let plain = Bits(bits.0 ^ if bits.has(26) { 0 } else { 1 << 13 | 1 << 11 });
        let distance = 4 + 2 * plain.signed(&[(26, 1), (13, 1), (11, 1), (16, 10), (0, 11)]);
        if bits.has(14) { Flow::Call(Some(distance)) } else { Flow::Jump(distance) }
    } else if bits.has(14) {
        // blx, whose target is in the other instruction set
        Flow::Call(None)
    } else if bits.field(22, 4) < 14 {
        Flow::Branch(4 + 2 * bits.signed(&[(26, 1), (11, 1), (13, 1), (16, 6), (0, 11)]))
    } else {
        Flow::Next
    }
}

/// A modified immediate. Its repeating forms are too large to matter to a stack.
fn expand(constant: i32) -> i32 {
    match constant {
        ..0x400 => constant & 0xff,
        _ => (0x80 | constant & 0x7f).rotate_right((constant >> 7).cast_unsigned()),
    }
}

/// A jump table ends where its nearest case begins.
fn table_len(table: &[u8], entry_len: usize) -> usize {
    let mut end = table.len();
    for (index, entry) in table.chunks_exact(entry_len).enumerate() {
        if index * entry_len >= end {
            break;
        }
        let case = 2 * entry.iter().rfold(0, |value, &byte| value << 8 | usize::from(byte));
        // An odd number of bytes is padded with a zero.
        end = if case == 0 { end } else { end.min(case) };
    }
    end
}
