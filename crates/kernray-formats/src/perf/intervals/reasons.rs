//! Reads `kvm_exit`, whose fields and reasons differ between AMD, Intel and arm64.

use std::sync::Arc;

use kernray_model::is_halt;
use rustc_hash::FxHashMap;

use super::labels::Word;
use super::output::Output;
use crate::tracepoint::{Field, Format};

pub struct ExitFields {
    format: Arc<Format>,
    pc: Field,
    /// Together they decide the reason.
    codes: [Option<Field>; 2],
    vcpu: Option<Field>,
    /// x86's exit qualification, or `EXITINFO1` and `EXITINFO2`.
    info: [Option<Field>; 2],
}

/// What the exit's own record says.
#[derive(Clone, Copy)]
pub struct Cause {
    pub pc: u64,
    pub reason: Word,
    pub class: Class,
    pub vcpu: Option<u64>,
    pub port: Option<u64>,
    pub msr: Option<u64>,
    pub gpa: Option<u64>,
    pub is_write: Option<bool>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Class {
    Halt,
    AmdPort,
    IntelPort,
    AmdNestedFault,
    IntelNestedFault,
    Other,
}

/// The reasons that have been spelled so far, by their codes.
#[derive(Default)]
pub struct Reasons(FxHashMap<[u64; 2], (Word, Class)>);

impl ExitFields {
    pub fn of(format: &Arc<Format>) -> Option<Self> {
        let field = |name| format.field(name);
        let (pc, codes) = match field("guest_rip") {
            Some(rip) => (rip, [Some(field("exit_reason")?), field("isa")]),
            None => (field("vcpu_pc")?, [Some(field("esr_ec")?), field("ret")]),
        };
        let (vcpu, info) = (field("vcpu_id"), [field("info1"), field("info2")]);
        Some(Self { format: format.clone(), pc, codes, vcpu, info })
    }

    #[inline]
    pub fn read(&self, payload: &[u8], reasons: &mut Reasons, out: &mut Output) -> Option<Cause> {
        let number = |field: Option<Field>| field?.number(payload);
        let codes = self.codes.map(|code| number(code).unwrap_or(0));
        let (reason, class) = *reasons.0.entry(codes).or_insert_with(|| {
            let reason = self.spell(payload).unwrap_or_else(|| format!("{:#x}", codes[0]));
            (out.word(&reason), Class::of(&reason))
        });
        // The bits are those of the vendors' manuals.
        let bit = |bit: u32| number(self.info[0]).map(|info| info >> bit & 1 == 1);
        let port = || number(self.info[0]).map(|info| info >> 16 & 0xffff);
        let (port, gpa, is_write) = match class {
            Class::AmdPort => (port(), None, bit(0).map(|is_in| !is_in)),
            Class::IntelPort => (port(), None, bit(3).map(|is_in| !is_in)),
            Class::AmdNestedFault => (None, number(self.info[1]), bit(1)),
            Class::IntelNestedFault => (None, None, bit(1)),
            Class::Halt | Class::Other => (None, None, None),
        };
        let (pc, vcpu) = (self.pc.number(payload)?, number(self.vcpu));
        Some(Cause { pc, reason, class, vcpu, port, msr: None, gpa, is_write })
    }

    #[cold]
    fn spell(&self, payload: &[u8]) -> Option<String> {
        let spell = |name| self.format.spell(name, payload);
        // On arm64 only a trap has an exception class.
        let of_arm64 = || spell("ret").filter(|kind| kind != "TRAP").or_else(|| spell("esr_ec"));
        spell("exit_reason").or_else(of_arm64)
    }
}

impl Class {
    fn of(reason: &str) -> Self {
        match reason {
            _ if is_halt(reason) => Self::Halt,
            "io" => Self::AmdPort,
            "IO_INSTRUCTION" => Self::IntelPort,
            "npf" => Self::AmdNestedFault,
            "EPT_VIOLATION" => Self::IntelNestedFault,
            _ => Self::Other,
        }
    }
}
