//! One function's source lines and instructions, with their samples.

use crate::query::Weight;
use crate::{EventId, FrameId, FunctionId, Line, LinkAddress, Note};

/// It covers what was inlined into the function. For a function that is itself inlined, it covers
/// the copies inside every function that the profile shows it in.
#[derive(Clone, Debug, Default)]
pub struct Annotation {
    pub function: FunctionId,
    pub event: EventId,
    /// The samples in this code: what the shares of lines and instructions are shares of.
    pub weight: Weight,
    /// All of the event's samples.
    pub whole: Weight,
    /// Every line that has code here, hottest first. Empty without DWARF.
    pub lines: Vec<SourceLine>,
    /// In order of address. Without the code's bytes, only those that have samples.
    pub instructions: Vec<Instruction>,
    /// What is missing, and how to supply it.
    pub notes: Vec<Note>,
}

#[derive(Clone, Debug)]
pub struct SourceLine {
    pub line: Line,
    /// The inlined function that it belongs to; `None` for the annotated function's own lines.
    pub inlined: Option<String>,
    /// `None` if the source was not found.
    pub text: Option<String>,
    pub weight: Weight,
}

#[derive(Clone, Debug)]
pub struct Instruction {
    /// In a module, from the start of its section.
    pub address: LinkAddress,
    /// The real function that it lies in.
    pub within: FunctionId,
    /// From that function's start.
    pub offset: u64,
    /// With a name or an offset in place of a branch's target. `None` without the code's bytes.
    pub text: Option<String>,
    /// The other function that it calls or jumps to.
    pub target: Option<String>,
    /// Where a direct call or jump leads, counted as `address` is.
    pub destination: Option<LinkAddress>,
    /// An index into [`Annotation::lines`].
    pub line: Option<usize>,
    /// The profile's frames that lie in it, if it could be disassembled.
    pub frames: Vec<FrameId>,
    pub weight: Weight,
}

impl Annotation {
    /// The lines that have samples, hottest first.
    pub fn hot_lines(&self) -> &[SourceLine] {
        &self.lines[..self.lines.partition_point(|line| !line.weight.is_empty())]
    }

    pub fn has_code(&self) -> bool {
        self.instructions.iter().any(|instruction| instruction.text.is_some())
    }

    /// The instructions, in runs that come from one line.
    pub fn runs(&self) -> impl Iterator<Item = (Option<&SourceLine>, &[Instruction])> {
        let runs = self.instructions.chunk_by(|a, b| (a.within, a.line) == (b.within, b.line));
        runs.map(|run| (run[0].line.map(|index| &self.lines[index]), run))
    }
}
