use std::sync::Arc;

use crate::{
    BuildId, FrameId, FunctionId, InlineChainId, Jagged, LinkAddress, MachineId, Mode, Note,
    ObjectId, Outcome, Source, Trial,
};

/// What a recording's addresses mean. Every frame has a name with its source, or a reason.
#[derive(Default)]
pub struct Names {
    pub objects: Vec<Object>,
    pub functions: Vec<Function>,
    /// The functions inlined at an address, innermost first, and last the real one. Neighbouring
    /// frames share a chain, so there are far fewer chains than frames, and views work by chain.
    pub inline_chains: Jagged<SymbolizedFrame>,
    /// For each frame of the recording.
    pub frames: Vec<ResolvedFrame>,
    pub notes: Vec<Note>,
    /// On the missing names that no note covers, such as those of callers. Made only on request.
    pub minor_notes: Vec<Note>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct ResolvedFrame {
    pub chain: InlineChainId,
    /// From the start of the real function.
    pub offset: u32,
}

impl Names {
    #[inline]
    pub fn symbolized(&self, frame: FrameId) -> &[SymbolizedFrame] {
        self.inline_chains.get(self.inline_chain(frame).index())
    }

    #[inline]
    pub fn inline_chain(&self, frame: FrameId) -> InlineChainId {
        self.frames[frame.index()].chain
    }

    /// From the start of the real function.
    #[inline]
    pub fn offset(&self, frame: FrameId) -> u64 {
        self.frames[frame.index()].offset.into()
    }

    /// Sums the frames' samples by inline chain, and gives each sum with its innermost function.
    pub fn by_inline_chain(
        &self,
        by_frame: &[u64],
    ) -> impl Iterator<Item = (&SymbolizedFrame, u64)> + use<'_> {
        let mut sums = vec![None; self.inline_chains.len()];
        for (frame, samples) in self.frames.iter().zip(by_frame) {
            *sums[frame.chain.index()].get_or_insert(0) += samples;
        }
        self.inline_chains.iter().zip(sums).filter_map(|(chain, sum)| Some((&chain[0], sum?)))
    }

    /// The innermost function at a frame, which is the one that its samples count for.
    #[inline]
    pub fn leaf(&self, frame: FrameId) -> &SymbolizedFrame {
        &self.symbolized(frame)[0]
    }
}

/// A kernel, module or program on one machine.
#[derive(Clone, Debug)]
pub struct Object {
    pub machine: MachineId,
    pub kind: ObjectKind,
    /// The short name that reports show.
    pub name: String,
    /// Its path on the recorded machine, if it has one, else its name.
    pub path: String,
    pub build_id: Option<BuildId>,
    /// Every file that was considered for it, in order.
    pub trials: Vec<Trial>,
}

impl Object {
    /// Where its names came from.
    pub fn source(&self) -> Option<(&Trial, &Source)> {
        self.trials.iter().find_map(|trial| match &trial.outcome {
            Outcome::Used(source) => Some((trial, source)),
            _ => None,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ObjectKind {
    Kernel,
    Module,
    Program,
    Vdso,
    /// Code made at run time, by a JIT compiler or the kernel.
    Generated,
    /// Stands for the addresses that lie in nothing known.
    Unknown,
}

#[derive(Clone, Debug)]
pub struct Function {
    pub object: ObjectId,
    /// Demangled.
    pub name: String,
    /// The other names of the same code, and the mangled form.
    pub aliases: Vec<String>,
    pub address: LinkAddress,
    pub inlined: bool,
}

/// A frame as it is shown.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SymbolizedFrame {
    pub object: ObjectId,
    pub mode: Mode,
    pub function: Result<FunctionId, Reason>,
    pub line: Option<Line>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Line {
    pub file: Arc<str>,
    pub number: u32,
}

/// Why an address has no name, or a file was not used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Reason {
    NoSymbols,
    Unreadable,
    StubSymbols,
    AddressesHidden,
    WrongArchitecture,
    WrongBuild,
    WrongBoot,
    ModuleChanged,
    OffsetUnknown,
    Ambiguous,
    Stripped,
    OutsideSymbols,
    Unmapped,
}

impl Reason {
    /// A stable word for scripts to match; also the code of the note that explains it.
    pub fn code(self) -> &'static str {
        self.into()
    }
}
