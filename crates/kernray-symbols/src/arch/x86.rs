//! i386 and x86-64.

use super::instruction::{Flow, Transfer};
use super::*;

pub const I386: Isa = Isa {
    decode: Some(|code| decode(code, false)),
    // A direct call comes last, as its opcode is also a common displacement.
    call_lens: &[2, 3, 4, 6, 7, 5],
    trap_frame: Some(trap_frame),
    instruction_len: |_| 1,
    disassembler: |_| disassembler(Mode::Mode32),
    branch_target: spelled_target,
    relocation: |kind| match kind {
        elf::R_386_32 => Some((Operation::Set, Field::Bytes(4))),
        elf::R_386_PC32 => Some((Operation::Relative, Field::Bytes(4))),
        elf::R_386_TLS_LDO_32 => Some(Operation::NONE),
        _ => None,
    },
    branch_bias: 4,
    plt: Some(Plt::InOrder { header: 16, stub: 16 }),
    has_dot_symbols: false,
};

pub const X86_64: Isa = Isa {
    decode: Some(|code| decode(code, true)),
    disassembler: |_| disassembler(Mode::Mode64),
    relocation: |kind| match kind {
        elf::R_X86_64_64 => Some((Operation::Set, Field::Bytes(8))),
        elf::R_X86_64_32 | elf::R_X86_64_32S => Some((Operation::Set, Field::Bytes(4))),
        elf::R_X86_64_PC32 => Some((Operation::Relative, Field::Bytes(4))),
        elf::R_X86_64_DTPOFF32 | elf::R_X86_64_DTPOFF64 => Some(Operation::NONE),
        _ => None,
    },
    plt: Some(Plt::Decoded {
        stub_len: |code| if code.get(6..8) == Some(b"\x66\x90") { 8 } else { 16 },
        slot: plt_slot,
    }),
    ..I386
};

fn disassembler(mode: Mode) -> Option<Capstone> {
    let mut engine = capstone(capstone::Arch::X86, mode)?;
    engine.set_syntax(capstone::Syntax::Att).ok().map(|()| engine)
}

/// The distance to the slot in `[endbr64] [bnd] jmp *slot(%rip)`.
fn plt_slot(stub: &[u8]) -> Option<i64> {
    let code = stub.strip_prefix(b"\xf3\x0f\x1e\xfa").unwrap_or(stub);
    let code = code.strip_prefix(b"\xf2").unwrap_or(code);
    let (distance, rest) = code.strip_prefix(b"\xff\x25")?.split_first_chunk()?;
    Some((stub.len() - rest.len()) as i64 + i64::from(i32::from_le_bytes(*distance)))
}

/// The frame that `iret` pops, told by a selector and by the fixed bits of the flags.
fn trap_frame(
    mut registers: Registers,
    start: u64,
    word: &mut dyn FnMut(u64) -> Option<u64>,
) -> Option<Registers> {
    const FIXED_FLAGS: u64 = !0 << 22 | 1 << 15 | 1 << 5 | 1 << 3 | 1 << 1;
    let selector = word(1).filter(|selector| (8..=0xffff).contains(selector))?;
    word(2).filter(|flags| flags & FIXED_FLAGS == 1 << 1)?;
    // i386 pushes the stack pointer only when it leaves another ring.
    let has_stack = registers.arch.bits == 64 || selector & 3 != 0;
    let stack = if has_stack { word(3)? } else { start.wrapping_add(12) };
    registers.set(registers.arch.cpu()?.roles.stack, stack);
    registers.pc.0 = word(0)?;
    Some(registers)
}

/// The DWARF numbers of x86-64's first registers. Those of i386 follow the encoding.
const DWARF_64: [u8; 8] = [0, 2, 1, 3, 7, 6, 4, 5];
const REX_B: u8 = 1;
const REX_X: u8 = 2;
const REX_R: u8 = 4;
const REX_W: u8 = 8;

#[derive(Default)]
struct Parts {
    len: usize,
    rex: u8,
    /// 0 for a one-byte opcode, 1 after 0f, 2 after 0f 38, and 3 after 0f 3a.
    map: u8,
    opcode: u8,
    modrm: u8,
    /// The register and displacement of a memory operand that has nothing else.
    memory: Option<(u8, i32)>,
    constant: i32,
}

fn decode(code: &[u8], is_64: bool) -> Option<Instruction> {
    let Parts { len, rex, map, opcode, modrm, memory, constant } = split(code, is_64)?;
    let register = |low: u8, extension: u8| match low & 7 {
        low if rex & extension != 0 => low + 8,
        low if is_64 => DWARF_64[usize::from(low)],
        low => low,
    };
    let (sp, bp, word) = (register(4, 0), register(5, 0), if is_64 { 8 } else { 4 });
    let push = Transfer { is_load: false, base: sp, offset: -word, writeback: -word };
    let pop = Transfer { is_load: true, base: sp, offset: 0, writeback: word };
    let (reg, rm) = (register(modrm >> 3, REX_R), register(modrm, REX_B));
    let (is_direct, operation) = (modrm >= 0xc0, modrm >> 3 & 7);
    let distance = constant.wrapping_add(len as i32);

    let mut it = Instruction::of_len(len);
    match (map, opcode, operation) {
        (0, 0x50..=0x57, _) => it.transfer(push, [register(opcode, REX_B)], word),
        (0, 0x58..=0x5f, _) => it.transfer(pop, [register(opcode, REX_B)], word),
        (0, 0x06 | 0x0e | 0x16 | 0x1e | 0x68 | 0x6a | 0x9c, _)
        | (0, 0xff, 6)
        | (1, 0xa0 | 0xa8, _) => it.add(sp, sp, -word),
        (0, 0x07 | 0x17 | 0x1f | 0x8f | 0x9d, _) | (1, 0xa1 | 0xa9, _) => it.add(sp, sp, word),
        (0, 0x60, _) => {
            it.transfer(Transfer { offset: -32, writeback: -32, ..push }, (0..8).rev(), 4)
        }
        (0, 0x61, _) => it.add(sp, sp, 32),
        // leave
        (0, 0xc9, _) => {
            it.add(sp, bp, 0);
            it.transfer(pop, [bp], word);
        }
        (0, 0x81 | 0x83, 0) if is_direct => it.add(rm, rm, constant),
        (0, 0x81 | 0x83, 5) if is_direct => it.add(rm, rm, constant.wrapping_neg()),
        (0, 0x89, _) if is_direct => it.add(rm, reg, 0),
        (0, 0x8b, _) if is_direct => it.add(reg, rm, 0),
        // lea
        (0, 0x8d, _) => match memory {
            Some((base, offset)) => it.add(reg, register(base, REX_B), offset),
            None => it.clobber(reg),
        },
        (0, 0x81 | 0x83, ..7) | (0, 0xc7, _) if is_direct => it.clobber(rm),
        (0, ..0x38, _) if opcode & 7 == 1 && is_direct => it.clobber(rm),
        (0, ..0x38 | 0x8b, _) if opcode & 7 == 3 => it.clobber(reg),
        (0, 0xb8..=0xbf, _) => it.clobber(register(opcode, REX_B)),
        // A call to the next instruction only fetches its address.
        (0, 0xe8, _) if constant == 0 && !is_64 => it.add(sp, sp, -word),
        (0, 0xe8, _) => it.flow = Flow::Call(Some(distance)),
        (0, 0x9a, _) | (0, 0xff, 2 | 3) => it.flow = Flow::Call(None),
        (0, 0x70..=0x7f | 0xe0..=0xe3, _) | (1, 0x80..=0x8f, _) => it.flow = Flow::Branch(distance),
        (0, 0xe9 | 0xeb, _) => it.flow = Flow::Jump(distance),
        (0, 0xea, _) | (0, 0xff, 4 | 5) => it.flow = Flow::Indirect,
        (0, 0xc2 | 0xc3 | 0xca | 0xcb, _) => it.flow = Flow::Return,
        // iret, sysret and sysexit
        (0, 0xcf, _) | (1, 0x07 | 0x35, _) => it.flow = Flow::TrapReturn,
        (0, 0xcc, _) | (1, 0x0b, _) => it.flow = Flow::Stop,
        _ => {}
    }
    Some(it)
}

fn split(code: &[u8], is_64: bool) -> Option<Parts> {
    let is_prefix =
        |byte: &&u8| matches!(byte, 0x26 | 0x2e | 0x36 | 0x3e | 0x64..=0x67 | 0xf0 | 0xf2 | 0xf3);
    let (prefixes, mut rest) = code.split_at(code.iter().take(14).take_while(is_prefix).count());
    let mut parts = Parts::default();
    if is_64 && let [rex @ 0x40..=0x4f, after @ ..] = rest {
        (parts.rex, rest) = (*rex, after);
    }
    // Outside 64-bit mode, the vector prefixes are instructions that cannot take a register.
    let is_vector = |next: u8| is_64 || next >= 0xc0;
    let (map, escape) = match *rest {
        [0x0f, 0x38, ..] => (2, 2),
        [0x0f, 0x3a, ..] => (3, 2),
        [0x0f, ..] => (1, 1),
        [0xc5, next, ..] if is_vector(next) => (1, 2),
        [0xc4, next, ..] if is_vector(next) => (next & 31, 3),
        [0x62, next, ..] if is_vector(next) => (next & 7, 4),
        _ => (0, 0),
    };
    rest.split_off(..escape)?;
    (parts.map, parts.opcode) = (map, *rest.split_off_first()?);
    if has_modrm(map, parts.opcode) {
        parts.modrm = *rest.split_off_first()?;
        parts.memory = memory_operand(&parts, &mut rest)?;
    }
    let operand = if prefixes.contains(&0x66) && parts.rex & REX_W == 0 { 2 } else { 4 };
    let address = if is_64 { 8 } else { 4 } >> u8::from(prefixes.contains(&0x67));
    parts.constant = number(rest.split_off(..constant_len(&parts, operand, address))?);
    Some(Parts { len: code.len() - rest.len(), ..parts })
}

fn has_modrm(map: u8, opcode: u8) -> bool {
    match (map, opcode) {
        (0, ..0x40) => opcode & 7 < 4,
        (0, 0x62 | 0x63 | 0x69 | 0x6b | 0x80..=0x8f | 0xc0 | 0xc1 | 0xc4..=0xc7) => true,
        (0, 0xd0..=0xd3 | 0xd8..=0xdf | 0xf6 | 0xf7 | 0xfe | 0xff) => true,
        (0, _) => false,
        (1, 0x05..=0x09 | 0x0b | 0x0e | 0x30..=0x37 | 0x77 | 0x80..=0x8f) => false,
        (1, 0xa0..=0xa2 | 0xa8..=0xaa | 0xc8..=0xcf) => false,
        _ => true,
    }
}

/// Takes what follows the ModR/M byte.
fn memory_operand(parts: &Parts, rest: &mut &[u8]) -> Option<Option<(u8, i32)>> {
    let (mode, mut base, mut has_index) = (parts.modrm >> 6, parts.modrm & 7, false);
    if mode != 3 && base == 4 {
        let sib = rest.split_off_first()?;
        (base, has_index) = (sib & 7, sib >> 3 & 7 != 4 || parts.rex & REX_X != 0);
    }
    let has_base = (mode, base) != (0, 5);
    let len = if has_base { [0, 1, 4, 0][usize::from(mode)] } else { 4 };
    let offset = number(rest.split_off(..len)?);
    Some((mode != 3 && has_base && !has_index).then_some((base, offset)))
}

fn constant_len(parts: &Parts, operand: usize, address: usize) -> usize {
    let is_test = parts.modrm >> 3 & 7 < 2;
    match (parts.map, parts.opcode) {
        (0, opcode @ ..0x40) => [0, 0, 0, 0, 1, operand, 0, 0][usize::from(opcode & 7)],
        (0, 0x6a | 0x6b | 0x70..=0x80 | 0x82 | 0x83 | 0xa8 | 0xb0..=0xb7 | 0xc0 | 0xc1) => 1,
        (0, 0xc6 | 0xcd | 0xd4 | 0xd5 | 0xe0..=0xe7 | 0xeb) => 1,
        (0, 0xb8..=0xbf) if parts.rex & REX_W != 0 => 8,
        (0, 0x68 | 0x69 | 0x81 | 0xa9 | 0xb8..=0xbf | 0xc7) => operand,
        (0, 0xe8 | 0xe9) | (1, 0x80..=0x8f) => 4,
        (0, 0x9a | 0xea) => operand + 2,
        (0, 0xa0..=0xa3) => address,
        (0, 0xc2 | 0xca) => 2,
        (0, 0xc8) => 3,
        (0, 0xf6) if is_test => 1,
        (0, 0xf7) if is_test => operand,
        (1, 0x0f | 0x70..=0x73 | 0xa4 | 0xac | 0xba | 0xc2 | 0xc4..=0xc6) | (3, _) => 1,
        _ => 0,
    }
}

/// Only constants of these sizes are distances, in code or on the stack.
fn number(bytes: &[u8]) -> i32 {
    match *bytes {
        [byte] => byte.cast_signed().into(),
        [a, b, c, d] => i32::from_le_bytes([a, b, c, d]),
        _ => 0,
    }
}
