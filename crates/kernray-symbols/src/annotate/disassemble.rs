//! A function's instructions as text, with the targets of its branches named.

use std::ops::Range;

use capstone::Capstone;
use capstone::InsnGroupType::{CS_GRP_BRANCH_RELATIVE, CS_GRP_CALL, CS_GRP_JUMP};
use kernray_model::{Arch, LinkAddress};

use super::references::{References, Referent};
use crate::CodeImage;
use crate::arch::{BranchTarget, Disassembled, Isa};
use crate::elf::arm::{Content, ContentMap};

pub struct Decoded {
    pub address: LinkAddress,
    pub len: u64,
    pub text: String,
    /// The other function that it calls or jumps to.
    pub target: Option<String>,
    /// Where a direct branch leads, if that is in this file.
    pub destination: Option<LinkAddress>,
}

pub fn knows(arch: Arch) -> bool {
    (Isa::of(arch, false).disassembler)(false).is_some()
}

/// Empty if the image lacks the bytes, or its architecture is not known.
pub fn function(image: &CodeImage, range: Range<LinkAddress>) -> Vec<Decoded> {
    let bytes = image.bytes(range.start, range.end.0.saturating_sub(range.start.0));
    let Some((arch, bytes)) = image.arch().filter(|&arch| knows(arch)).zip(bytes) else {
        return Vec::new();
    };
    let content = ContentMap::of(image.elves());
    let references = image.elves().find_map(|elf| References::within(elf, &range));
    let printer =
        Printer { image, range: range.clone(), references: references.unwrap_or_default() };
    let engines = [false, true].map(|is_thumb| {
        let mut engine = (Isa::of(arch, is_thumb).disassembler)(image.is_big_endian())?;
        engine.set_detail(true).ok().map(|()| engine)
    });

    let (mut decoded, mut previous, mut rest) = (Vec::new(), &[][..], &bytes[..]);
    while !rest.is_empty() {
        let address = LinkAddress(range.start.0.wrapping_add((bytes.len() - rest.len()) as u64));
        let content = content.at(address);
        let is_thumb = content == Content::Thumb;
        let isa = Isa::of(arch, is_thumb);
        let engine = engines[usize::from(is_thumb)].as_ref().filter(|_| content != Content::Data);
        let text = engine.and_then(|engine| decode(engine, rest, address));
        let (len, mnemonic, operands, is_branch) = text.unwrap_or_else(|| {
            // Data, or an instruction that is newer than the disassembler.
            let bytes = rest.iter().take((isa.instruction_len)(rest));
            let bytes: Vec<_> = bytes.map(|byte| format!("{byte:#04x}")).collect();
            (bytes.len(), ".byte".into(), bytes.join(", "), false)
        });
        let bytes = &rest[..len];
        let instruction = Disassembled { address, bytes, previous, mnemonic, operands, is_branch };
        decoded.push(printer.print((isa.branch_target)(&instruction), instruction));
        (previous, rest) = rest.split_at(len);
    }
    decoded
}

/// An instruction's length, mnemonic and operands, and whether it is a branch.
fn decode(
    engine: &Capstone,
    code: &[u8],
    at: LinkAddress,
) -> Option<(usize, String, String, bool)> {
    // Unlike the other calls, this one remembers a Thumb `it` from one instruction to the next.
    let mut instructions = engine.disasm_iter(code, at.0).ok()?;
    let instruction = instructions.next()?;
    let branches = [CS_GRP_JUMP, CS_GRP_CALL, CS_GRP_BRANCH_RELATIVE];
    let (detail, mnemonic) = (engine.insn_detail(&instruction).ok()?, instruction.mnemonic()?);
    let is_branch = detail.groups().iter().any(|group| branches.contains(&group.0.into()))
        || is_unmarked_branch(mnemonic);
    Some((instruction.len(), mnemonic.into(), instruction.op_str()?.into(), is_branch))
}

/// Capstone puts these calls and jumps of s390x and PowerPC in no group.
fn is_unmarked_branch(mnemonic: &str) -> bool {
    mnemonic.starts_with('j') || ["b", "bl", "bras", "brasl", "brct", "brctg"].contains(&mnemonic)
}

struct Printer<'a> {
    image: &'a CodeImage,
    range: Range<LinkAddress>,
    references: References,
}

impl Printer<'_> {
    /// `encoded` is a branch's target as its bytes have it, which a relocation overrides.
    fn print(&self, encoded: Option<BranchTarget>, instruction: Disassembled) -> Decoded {
        let Disassembled { address, bytes, previous, mnemonic, mut operands, .. } = instruction;
        let len = bytes.len() as u64;
        let lead =
            if encoded.as_ref().is_some_and(|it| it.is_split) { previous.len() as u64 } else { 0 };
        let first = LinkAddress(address.0.wrapping_sub(lead));
        let encoded = encoded.map(|target| target.address);
        let (mut target, mut destination) = (None, None);
        match (encoded.is_some(), self.references.of(first, lead + len, encoded)) {
            (true, Some(referent)) => {
                if let Referent::Code(address) = referent {
                    destination = Some(address);
                }
                let label;
                (label, target) = self.label(&referent);
                operands.truncate(operands.rfind(' ').map_or(0, |space| space + 1));
                operands += &label;
            }
            (false, Some(Referent::Named(name))) => operands += &format!("  # {name}"),
            _ => {}
        }
        let text = format!("{mnemonic:7} {operands}").trim_end().into();
        Decoded { address, len, text, target, destination }
    }

    /// How to print a target, and the function that it is in if that is another.
    fn label(&self, referent: &Referent) -> (String, Option<String>) {
        let (name, offset) = match *referent {
            Referent::Named(ref name) => (name.clone(), 0),
            Referent::Code(address) if self.range.contains(&address) => {
                return (format!("+{:#x}", address.0 - self.range.start.0), None);
            }
            Referent::Code(address) => match self.image.function_at(address) {
                Some((name, range)) => (name, address.0 - range.start.0),
                None => return (address.to_string(), None),
            },
        };
        (if offset == 0 { name.clone() } else { format!("{name}+{offset:#x}") }, Some(name))
    }
}
