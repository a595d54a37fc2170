//! Symbolizing single addresses, with no recording around them.

use std::sync::Arc;

use crate::{BuildId, Line, LinkAddress, Reason, RuntimeAddress, Shift};

/// How a text refers to code.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reference {
    Address(RuntimeAddress),
    Named(Box<SymbolicAddress>),
}

/// As Linux prints it: `[<address>] function+0x1c/0x90 [module build-id]`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SymbolicAddress {
    pub function: String,
    pub offset: u64,
    pub size: Option<u64>,
    pub module: Option<String>,
    pub build_id: Option<BuildId>,
    pub address: Option<RuntimeAddress>,
}

/// Whether an address stands for its own instruction, or for the call before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameKind {
    Plain,
    /// Neither: it is an error code, a count or the like.
    Data,
    /// The interrupted instruction.
    Pc,
    /// The value of the link register, which is a return address.
    Link,
    /// A return address, unless it repeats the interrupted instruction.
    Caller,
    /// The same, but only if a call precedes it. The guess serves where the code is not at hand.
    Unsure {
        is_return: bool,
    },
}

/// What a text says about the kernel that printed it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ReportedKernel {
    /// As `uname -r` prints it.
    pub release: Option<Arc<str>>,
    pub offset: Option<KernelOffset>,
}

/// How far KASLR moved a kernel, and from where.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KernelOffset {
    pub shift: Shift,
    pub from: Option<LinkAddress>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    pub reference: Reference,
    pub kind: FrameKind,
    /// It is surely meant as code, unlike a number in a dump of registers.
    pub is_certain: bool,
    pub kernel: ReportedKernel,
}

pub type Response = Result<Symbolized, Reason>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Symbolized {
    /// The one that was asked about. For a name: where the symbol file puts it.
    pub address: RuntimeAddress,
    /// From the start of the real function.
    pub offset: u64,
    pub module: Option<String>,
    /// The functions inlined there, innermost first, and last the real one.
    pub frames: Vec<(String, Option<Line>)>,
}
