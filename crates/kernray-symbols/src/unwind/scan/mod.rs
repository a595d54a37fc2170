//! Works out a rule from a function's instructions.
//!
//! The function is interpreted abstractly from its first instruction to the one in question, keeping
//! track only of where the stack pointer stands and where registers were saved. That holds in a
//! prologue, an epilogue, a leaf and a shrink-wrapped path, for any compiler's frame layout, with
//! frame pointers or without.

mod state;

use std::collections::VecDeque;

use kernray_model::Arch;
use kernray_model::arch::RegisterRoles;

use self::state::State;
use crate::arch::instruction::Flow;
use crate::arch::{Decode, Isa};

/// How many blocks that only a jump table leads to are tried.
const MOST_CASES: usize = 256;

/// `code` is a whole function, and `target` an offset in it.
pub fn state_at(
    code: &[u8],
    arch: Arch,
    is_thumb: bool,
    target: usize,
    is_return: bool,
) -> Option<State> {
    let entry = State::at_entry(RegisterRoles::of(arch, is_thumb)?, arch.bits / 8);
    let decode = Isa::of(arch, is_thumb).decode?;
    let seen = vec![false; code.len()];
    let mut scan = Scan { code, decode, target, is_return, seen, at_switch: None };
    let mut start = (0, entry);
    for _ in 0..MOST_CASES {
        if let Some(state) = scan.run(start) {
            return Some(state);
        }
        // What no branch leads to is a case of a switch, and begins where the known code ends.
        let gap = scan.seen.get(..target)?.iter().rposition(|&seen| seen)? + 1;
        start = (gap, scan.at_switch?);
    }
    None
}

struct Scan<'a> {
    code: &'a [u8],
    decode: Decode,
    target: usize,
    is_return: bool,
    /// For each byte.
    seen: Vec<bool>,
    /// The state at the indirect jump with the deepest frame. The others are tail calls.
    at_switch: Option<State>,
}

impl Scan<'_> {
    /// The state at the target, if any path leads there.
    fn run(&mut self, start: (usize, State)) -> Option<State> {
        let mut paths = VecDeque::from([start]);
        while let Some((at, state)) = paths.pop_front() {
            if let Some(state) = self.follow(at, state, &mut paths) {
                return Some(state);
            }
        }
        None
    }

    fn follow(
        &mut self,
        mut at: usize,
        mut state: State,
        paths: &mut VecDeque<(usize, State)>,
    ) -> Option<State> {
        let mut conditional = 0;
        while at != self.target || self.is_return {
            let code = self.code.get(at..).filter(|_| self.seen.get(at) == Some(&false))?;
            let instruction = (self.decode)(code)?;
            let next = at + instruction.len;
            self.seen.get_mut(at..next)?.fill(true);
            // The first half of a call or jump in two instructions leaves the frame as it is.
            let is_transfer = matches!(instruction.flow, Flow::Call(_) | Flow::Jump(_));
            if is_transfer && !self.is_return && (at..next).contains(&self.target) {
                break;
            }
            // An instruction with a condition is taken to be part of an early return, and skipped.
            let is_certain = instruction.is_certain(&mut conditional);
            if is_certain {
                instruction.effects.iter().for_each(|&effect| state.apply(effect));
            }
            let to = |distance: i32| at.wrapping_add_signed(distance as isize);
            match instruction.flow {
                Flow::Next => {}
                Flow::Call(_) => {
                    state.call();
                    // The call may never return, so any other way to what follows comes first.
                    paths.push_back((next, state));
                    return (self.is_return && next == self.target).then_some(state);
                }
                Flow::Branch(distance) | Flow::Jump(distance) => {
                    paths.push_front((to(distance), state));
                }
                Flow::Indirect if self.at_switch.is_none_or(|it| it.depth() < state.depth()) => {
                    self.at_switch = Some(state);
                }
                Flow::Indirect | Flow::Return | Flow::TrapReturn | Flow::Stop => {}
            }
            if is_certain && !matches!(instruction.flow, Flow::Next | Flow::Branch(_)) {
                return None;
            }
            at = next;
        }
        Some(state)
    }
}
