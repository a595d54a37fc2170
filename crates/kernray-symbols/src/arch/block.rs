//! What a run of instructions does as a whole: where it leads, and what becomes of the stack pointer
//! and of the interrupt mask.

use kernray_model::arch::RegisterRoles;
use kernray_model::{Arch, Family};

use super::Isa;
use super::instruction::{Bits, Effect, Flow, Instruction};

/// Of instructions of which only the last may branch.
#[derive(Debug, PartialEq, Eq)]
pub struct BlockEffect {
    pub exit: Exit,
    /// `None` if it comes from a register or from memory.
    pub target: Option<u64>,
    /// Whether it can also go on to the next instruction.
    pub falls_through: bool,
    /// One for each instruction.
    pub stack: Vec<StackEffect>,
    pub masking: Vec<Option<Masking>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Jump,
    Call,
    Return,
    TrapReturn,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StackEffect {
    Moves(i64),
    /// By an amount that the code does not show, but within the function's own frame.
    Restored,
    /// To a value that may be anywhere.
    Reloaded,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Masking {
    Masks,
    MayMask,
    /// It may do either.
    MayUnmask,
}

impl BlockEffect {
    /// `code` has each instruction's bytes. Of an unknown instruction set, it may lead anywhere.
    pub fn of(arch: Arch, is_thumb: bool, start: u64, code: &[Vec<u8>]) -> Self {
        let decode = |bytes: &[u8]| Isa::of(arch, is_thumb).decode?(bytes);
        let pushed = if arch.family == Family::X86 { i64::from(arch.bits / 8) } else { 0 };
        let (mut stack, mut pending, mut last) = (Vec::new(), 0, None);
        for bytes in code {
            let roles = RegisterRoles::of(arch, is_thumb).map(|roles| after(last.as_ref(), roles));
            last = decode(bytes).map(|it| (it.is_certain(&mut pending), it));
            let effect = last
                .as_ref()
                .zip(roles)
                .map(|((_, it), roles)| stack_effect(it, roles, pushed, bytes));
            stack.push(match effect {
                None | Some(StackEffect::Moves(0)) => StackEffect::Moves(0),
                Some(effect) if matches!(last, Some((true, _))) => effect,
                Some(_) => StackEffect::Restored,
            });
        }
        let masking = code.iter().map(|bytes| masking(arch, is_thumb, bytes)).collect();

        let length = |code: &[Vec<u8>]| code.iter().map(Vec::len).sum::<usize>() as i32;
        let (is_certain, mut flow) = last.map_or((false, Flow::Indirect), |it| (it.0, it.1.flow));
        let mut ending = &code[code.len().saturating_sub(1)..];
        // RISC-V's far branches take two instructions, as do old calls on ARM.
        if let Some(pair) = code.last_chunk::<2>()
            && let Some(both) = decode(&pair.concat()).filter(|it| it.len as i32 == length(pair))
            && matches!(both.flow, Flow::Call(_) | Flow::Jump(_))
        {
            (flow, ending) = (both.flow, pair);
        }
        let (exit, distance, falls_through) = match flow {
            Flow::Next if pushed > 0 && repeats(&ending.concat()) => (Exit::Jump, Some(0), true),
            Flow::Next => (Exit::Jump, Some(length(ending)), true),
            Flow::Stop => (Exit::Jump, Some(0), false),
            Flow::Branch(distance) => (Exit::Jump, Some(distance), true),
            Flow::Jump(distance) => (Exit::Jump, Some(distance), !is_certain),
            Flow::Call(distance) => (Exit::Call, distance, !is_certain),
            Flow::Indirect => (Exit::Jump, None, !is_certain),
            Flow::Return => (Exit::Return, None, !is_certain),
            Flow::TrapReturn => (Exit::TrapReturn, None, !is_certain),
        };
        let origin = start.wrapping_add((length(code) - length(ending)) as u64);
        let mask = if arch.bits == 32 { u32::MAX.into() } else { u64::MAX };
        let target = distance.map(|distance| origin.wrapping_add_signed(distance.into()) & mask);
        Self { exit, target, falls_through, stack, masking }
    }
}

/// Thumb restores the stack pointer through another register, which then stands for the frame pointer.
fn after(previous: Option<&(bool, Instruction)>, roles: RegisterRoles) -> RegisterRoles {
    match previous.map(|(_, it)| &it.effects[..]) {
        Some(&[Effect::Add { to, from, amount: ..0 }])
            if from == roles.frame && roles.link.is_some() =>
        {
            RegisterRoles { frame: to, ..roles }
        }
        _ => roles,
    }
}

/// `pushed` is what a call puts on the stack.
fn stack_effect(it: &Instruction, roles: RegisterRoles, pushed: i64, bytes: &[u8]) -> StackEffect {
    let mut moves = match (it.flow, bytes) {
        (Flow::Call(_), _) => -pushed,
        _ if pushed == 0 => 0,
        // ret with a number of bytes to pop, and enter
        (Flow::Return, &[0xc2, low, high]) => pushed + i64::from(u16::from_le_bytes([low, high])),
        (Flow::Return, _) => pushed,
        (_, [0xc8, ..]) => return StackEffect::Restored,
        _ => 0,
    };
    for effect in &it.effects {
        match *effect {
            Effect::Add { to, from, amount } if to == roles.stack => match from {
                _ if from == roles.stack => moves += i64::from(amount),
                _ if from == roles.frame => return StackEffect::Restored,
                _ => return StackEffect::Reloaded,
            },
            // A call to a shared prologue is said to clobber it, but that code moves it itself.
            Effect::Clobber(_) if matches!(it.flow, Flow::Call(_)) => {}
            Effect::Load { register, .. } | Effect::Clobber(register)
                if register == roles.stack =>
            {
                return StackEffect::Reloaded;
            }
            Effect::SwitchBank(_) => return StackEffect::Reloaded,
            _ => {}
        }
    }
    StackEffect::Moves(moves)
}

/// Whether it is an x86 string instruction with `rep`, which branches to itself.
fn repeats(bytes: &[u8]) -> bool {
    let is_prefix = |byte: &u8| matches!(byte, 0x26 | 0x2e | 0x36 | 0x3e | 0x40..=0x4f | 0x64..=0x67 | 0xf2 | 0xf3);
    matches!(bytes, [prefixes @ .., 0x6c..=0x6f | 0xa4..=0xa7 | 0xaa..=0xaf]
        if prefixes.iter().all(is_prefix) && prefixes.iter().any(|&byte| byte >= 0xf2))
}

/// Returns from traps are left out.
fn masking(arch: Arch, is_thumb: bool, bytes: &[u8]) -> Option<Masking> {
    let by_direction = |masks| if masks { Masking::MayMask } else { Masking::MayUnmask };
    match (arch.family, arch.bits, bytes) {
        // cli, sti and popf
        (Family::X86, _, [0xfa]) => Some(Masking::Masks),
        (Family::X86, _, [0xfb] | [0x9d] | [0x48 | 0x66, 0x9d]) => Some(Masking::MayUnmask),
        // msr to DAIFSet, DAIFClr and DAIF
        (Family::Arm, 64, _) => {
            let bits = Bits::word(bytes)?;
            (bits.matches(0xffff_f0df, 0xd503_40df) || bits.matches(0xffff_ffe0, 0xd51b_4220))
                .then(|| by_direction(bits.matches(0xffff_f0ff, 0xd503_40df)))
        }
        // cps
        (Family::Arm, _, [_, _]) => {
            let bits = Bits::halfword(bytes)?;
            bits.matches(0xffe8, 0xb660).then(|| by_direction(bits.has(4)))
        }
        // cps and msr
        (Family::Arm, ..) if is_thumb => {
            let bits = Bits(Bits::word(bytes)?.0.rotate_left(16));
            let is_cps = bits.matches(0xffff_fc00, 0xf3af_8400);
            (is_cps || bits.matches(0xfff0_d000, 0xf380_8000))
                .then(|| by_direction(is_cps && bits.has(9)))
        }
        (Family::Arm, ..) => {
            let bits = Bits::word(bytes)?;
            let is_cps = bits.matches(0xfff9_fe20, 0xf108_0000);
            (is_cps || bits.matches(0x0df1_f000, 0x0121_f000))
                .then(|| by_direction(is_cps && bits.has(18)))
        }
        // Whatever writes sstatus or mstatus
        (Family::RiscV, ..) => {
            let bits = Bits::word(bytes).filter(|bits| bits.matches(0xdff0_007f, 0x1000_0073))?;
            let operation = bits.field(12, 2);
            (operation == 1 || operation > 1 && bits.field(15, 5) != 0)
                .then(|| by_direction(operation == 3))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::StackEffect::{Moves, Reloaded, Restored};
    use super::*;

    const RISCV64: Arch = Arch { family: Family::RiscV, bits: 64 };

    /// From instructions as llvm-mc encodes them, at 0x1000.
    fn block(arch: Arch, is_thumb: bool, code: &str) -> BlockEffect {
        let byte = |digits: &[u8]| u8::from_str_radix(str::from_utf8(digits).unwrap(), 16).unwrap();
        let code = code.split(' ').map(|it| it.as_bytes().chunks(2).map(byte).collect());
        BlockEffect::of(arch, is_thumb, 0x1000, &Vec::from_iter(code))
    }

    #[test]
    fn calls_and_returns_move_the_stack_on_x86() {
        // push %ebp; call .+0x10
        let call = block(Arch::I386, false, "55 e80b000000");
        assert_eq!((call.exit, call.target), (Exit::Call, Some(0x1011)));
        assert_eq!(call.stack, [Moves(-4), Moves(-4)]);
        // leave; ret $4
        assert_eq!(block(Arch::I386, false, "c9 c20400").stack, [Restored, Moves(8)]);
        // mov (%rsi), %rsp; pop %rbx; ret
        assert_eq!(
            block(Arch::X86_64, false, "488b26 5b c3").stack,
            [Reloaded, Moves(8), Moves(8)]
        );
    }

    #[test]
    fn a_repeated_string_instruction_is_a_loop() {
        let copy = block(Arch::X86_64, false, "90 f348a5");
        assert_eq!((copy.target, copy.falls_through), (Some(0x1001), true));
        assert_eq!(block(Arch::X86_64, false, "48a5").target, Some(0x1002));
    }

    #[test]
    fn a_far_call_on_riscv_has_a_known_target() {
        // auipc ra, 1; jalr 8(ra)
        let call = block(RISCV64, false, "97100000 e7808000");
        assert_eq!((call.exit, call.target), (Exit::Call, Some(0x2008)));
    }

    #[test]
    fn thumb_restores_its_stack_through_another_register() {
        // sub.w r4, r7, #8; mov sp, r4
        assert_eq!(block(Arch::ARM, true, "a7f10804 a546").stack, [Moves(0), Restored]);
        assert_eq!(block(Arch::ARM, true, "a546").stack, [Reloaded]);
    }

    #[test]
    fn a_conditional_return_may_fall_through() {
        // it eq; popeq {r4, pc}
        let pop = block(Arch::ARM, true, "08bf 10bd");
        assert_eq!((pop.exit, pop.falls_through, pop.stack[1]), (Exit::Return, true, Restored));
    }

    #[test]
    fn each_architecture_tells_what_may_change_the_mask() {
        // Each has one that masks, one that unmasks, one that restores and one that only reads.
        for (arch, is_thumb, code) in [
            (Arch::ARM64, false, "df4203d5 ff4203d5 20421bd5 20423bd5"),
            (Arch::ARM, false, "80000cf1 800008f1 00f021e1 00000fe1"),
            (Arch::ARM, true, "72b6 62b6 80f31088 eff31080"),
            (RISCV64, false, "73700110 73600430 73100510 73250010"),
        ] {
            let (masks, unmasks) = (Some(Masking::MayMask), Some(Masking::MayUnmask));
            assert_eq!(
                block(arch, is_thumb, code).masking,
                [masks, unmasks, unmasks, None],
                "{code}"
            );
        }
    }
}
