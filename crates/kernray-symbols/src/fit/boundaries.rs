//! Whether the sampled addresses are those of a file's instructions.
//!
//! Where instructions vary in length, a build whose code has moved by a few bytes puts most samples
//! in the middle of one. This tells neighbouring builds apart long before the functions' entries do.

use kernray_model::{LinkAddress, Shift};

use super::samples::Samples;
use crate::CodeImage;
use crate::arch::instruction::Flow;
use crate::arch::{Decode, Isa};

const MOST_ADDRESSES: usize = 512;
/// How far into a function the linear sweep goes.
const LONGEST_SWEEP: u64 = 16 << 10;
const LONGEST_INSTRUCTION: u64 = 15;

#[derive(Clone, Copy, Default)]
pub struct Boundaries {
    /// The addresses that the file's code could decide on.
    pub checked: usize,
    /// Those of them that lie inside an instruction.
    pub missed: usize,
}

impl Boundaries {
    /// `None` for code that cannot be swept. Thumb's has constants among its instructions.
    pub fn of(samples: &Samples, image: &CodeImage, shift: Shift) -> Option<Self> {
        let decode = Isa::of(image.arch().filter(|arch| !arch.has_thumb())?, false).decode?;
        let some = samples.thinned(MOST_ADDRESSES);
        let verdicts = some.addresses().filter_map(|it| is_boundary(image, decode, shift.undo(it)));
        Some(verdicts.fold(Self::default(), |all, is_boundary| Self {
            checked: all.checked + 1,
            missed: all.missed + usize::from(!is_boundary),
        }))
    }

    /// A kernel's patches to its own code may account for a few.
    pub fn has_many_missed(self) -> bool {
        50 * self.missed > self.checked
    }
}

fn is_boundary(image: &CodeImage, decode: Decode, address: LinkAddress) -> Option<bool> {
    let hit = image.table().find(address).filter(|hit| hit.offset <= LONGEST_SWEEP)?;
    let code = image.bytes(hit.start, hit.offset + LONGEST_INSTRUCTION)?;
    // Zeros only keep the place of code.
    code.iter().find(|&&byte| byte != 0)?;
    let (mut at, mut last) = (0, Flow::Next);
    while at < hit.offset as usize {
        let instruction = decode(code.get(at..)?)?;
        (at, last) = (at + instruction.len, instruction.flow);
    }
    // Calls and jumps are what kernels most often patch into shorter instructions.
    let is_boundary = at == hit.offset as usize;
    (is_boundary || matches!(last, Flow::Next)).then_some(is_boundary)
}
