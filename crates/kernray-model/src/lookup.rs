//! Symbolizing single addresses, with no recording around them.

use crate::{Line, Reason, RuntimeAddress};

/// How a text refers to code.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reference {
    Address(RuntimeAddress),
    /// As Linux prints it: `function+0x1c/0x90 [module]`.
    Named {
        function: String,
        offset: u64,
        size: Option<u64>,
        module: Option<String>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    pub reference: Reference,
    /// A return address, which stands for the call before it.
    pub is_return: bool,
    /// It is surely meant as code, unlike a number in a dump of registers.
    pub is_certain: bool,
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
