//! What the instructions say about who can have called whom.

use std::ops::Range;

use kernray_model::LinkAddress;

use crate::CodeImage;
use crate::arch::instruction::Flow;
use crate::arch::{Decode, Isa};

/// How many bytes before a return address are enough to find its call.
pub const LONGEST_CALL: usize = 8;
/// Beyond these bounds, tail calls are taken to lead anywhere.
const MOST_FUNCTIONS: usize = 32;
const MOST_BYTES: u64 = 256 << 10;
/// Parts of the names of stubs whose bytes do not show where they lead: linkers' veneers, which may
/// "return" to their target, and Linux's static calls, which are patched.
const STUBS: [&str; 3] = ["Thunk", "veneer", "__SCT__"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Call {
    Indirect,
    Direct(LinkAddress),
}

impl Call {
    /// The call that `code` ends with. `end` is the address after it.
    pub fn at_end_of(code: &[u8], end: LinkAddress, isa: &Isa) -> Option<Self> {
        isa.call_lens.iter().find_map(|&len| {
            let instruction = isa.decode?(&code[code.len().checked_sub(len)?..])?;
            let start = end.0.wrapping_sub(len as u64);
            match instruction.flow {
                Flow::Call(distance) if instruction.len == len => {
                    Some(distance.map_or(Self::Indirect, |it| {
                        Self::Direct(LinkAddress(start.wrapping_add_signed(it.into())))
                    }))
                }
                _ => None,
            }
        })
    }
}

/// The bytes of the file that end at an address; fewer where its section starts.
pub fn code_before(image: &CodeImage, end: LinkAddress) -> Option<Vec<u8>> {
    (1..=LONGEST_CALL as u64).rev().find_map(|len| {
        let code = image.bytes(LinkAddress(end.0.checked_sub(len)?), len)?;
        (code.len() as u64 == len).then_some(code)
    })
}

pub struct Function {
    pub range: Range<LinkAddress>,
    /// False for a label, whose code may run on into the next.
    pub has_size: bool,
}

/// All the code that can run in a function's frame: its own, and that of its tail calls.
#[derive(Default)]
pub struct Reach {
    functions: Vec<Range<LinkAddress>>,
    /// The addresses after its calls.
    pub return_addresses: Vec<LinkAddress>,
    /// Some jump's target is not known.
    pub is_open: bool,
    returns: bool,
    returns_from_trap: bool,
}

impl Reach {
    pub fn of(
        image: &CodeImage,
        isa: &Isa,
        start: LinkAddress,
        function_at: impl Fn(LinkAddress) -> Option<Function>,
    ) -> Self {
        let (mut reach, mut targets, mut budget) = (Self::default(), vec![start], MOST_BYTES);
        while let Some(target) = targets.pop() {
            if reach.contains(target) {
                continue;
            }
            let function = function_at(target).filter(|_| reach.functions.len() < MOST_FUNCTIONS);
            let swept = function.and_then(|function| {
                let len = function.range.end.0 - function.range.start.0;
                budget = budget.checked_sub(len)?;
                let code = image.bytes(function.range.start, len)?;
                reach.sweep(&code, &function, isa.decode?, &mut targets);
                reach.functions.push(function.range);
                (!has_name_with(image, target, &STUBS)).then_some(())
            });
            if swept.is_none() {
                (reach.is_open, reach.returns) = (true, true);
            }
        }
        reach
    }

    pub fn contains(&self, address: LinkAddress) -> bool {
        self.functions.iter().any(|function| function.contains(&address))
    }

    pub fn is_trap_handler(&self) -> bool {
        self.returns_from_trap && !self.returns
    }

    pub fn never_returns(&self) -> bool {
        !self.returns_from_trap && !self.returns
    }

    /// Follows every path from the function's start. Then it decodes the gaps too, which may be
    /// data, but may also be landing pads or blocks that a patched branch leads to.
    fn sweep(
        &mut self,
        code: &[u8],
        function: &Function,
        decode: Decode,
        exits: &mut Vec<LinkAddress>,
    ) {
        let (mut is_start, mut is_covered) = (vec![false; code.len()], vec![false; code.len()]);
        let (mut blocks, mut gap, mut is_live, mut has_switch) = (vec![0], 0, true, false);
        let address =
            |at: usize| LinkAddress(function.range.start.0.wrapping_add_signed(at as isize as i64));
        while let Some(mut at) = blocks.pop().or_else(|| {
            gap += is_covered[gap..].iter().position(|&it| !it)?;
            (is_live, is_covered[gap]) = (false, true);
            Some(gap)
        }) {
            let mut conditional = 0;
            while is_start.get(at) == Some(&false) {
                let Some(instruction) = decode(&code[at..]) else { break };
                let next = (at + instruction.len).min(code.len());
                is_start[at] = true;
                is_covered[at..next].fill(true);
                let to = |distance: i32| at.wrapping_add_signed(distance as isize);
                if matches!(instruction.flow, Flow::Call(_)) {
                    self.return_addresses.push(address(next));
                }
                match instruction.flow {
                    Flow::Branch(distance) | Flow::Jump(distance) if to(distance) < code.len() => {
                        blocks.push(to(distance));
                    }
                    Flow::Branch(distance) | Flow::Jump(distance) => {
                        exits.push(address(to(distance)))
                    }
                    // A retpoline, or a far jump in Thumb-1.
                    Flow::Call(Some(distance)) => {
                        self.is_open |= (1..code.len()).contains(&to(distance))
                    }
                    Flow::Indirect => (self.is_open, has_switch) = (true, has_switch | is_live),
                    Flow::Return => self.returns |= is_live || has_switch,
                    Flow::TrapReturn => self.returns_from_trap |= is_live || has_switch,
                    Flow::Next | Flow::Call(None) | Flow::Stop => {}
                }
                let goes_on = match instruction.flow {
                    _ if !instruction.is_certain(&mut conditional) => true,
                    // A function's last call never returns.
                    Flow::Call(_) => next < code.len() || !function.has_size,
                    flow => matches!(flow, Flow::Next | Flow::Branch(_)),
                };
                if !goes_on {
                    break;
                }
                exits.extend((next == code.len() && is_live).then(|| address(next)));
                at = next;
            }
        }
    }
}

/// Whether the function at an address has a name that contains one of `parts`.
pub fn has_name_with(image: &CodeImage, address: LinkAddress, parts: &[&str]) -> bool {
    let names = image.table().find(address).map(|hit| hit.names()).unwrap_or_default();
    let has = |name, part: &str| memchr::memmem::find(name, part.as_bytes()).is_some();
    names.iter().any(|name| parts.iter().any(|part| has(name, part)))
}
