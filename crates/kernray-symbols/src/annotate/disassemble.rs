//! A function's instructions as text, with the targets of its branches named.

use std::ops::Range;

use capstone::InsnGroupType::{CS_GRP_BRANCH_RELATIVE, CS_GRP_CALL, CS_GRP_JUMP};
use capstone::{Capstone, Endian, ExtraMode, Mode, Syntax};
use kernray_model::{Arch, Family, LinkAddress};

use super::references::{References, Referent};
use crate::CodeImage;
use crate::file::elf::arm::{Content, ContentMap};

pub struct Decoded {
    pub address: LinkAddress,
    pub len: u64,
    pub text: String,
    /// The other function that it calls or jumps to.
    pub target: Option<String>,
}

/// An instruction as the decoder spells it.
struct Raw {
    len: usize,
    mnemonic: String,
    operands: String,
    is_branch: bool,
}

pub fn knows(arch: Arch) -> bool {
    engine(arch, Content::Code, false).is_some()
}

/// Empty if the image lacks the bytes, or its architecture is not known.
pub fn function(image: &CodeImage, range: Range<LinkAddress>) -> Vec<Decoded> {
    let bytes = image.bytes(range.start, range.end.0.saturating_sub(range.start.0));
    let Some((arch, bytes)) = image.arch().filter(|&arch| knows(arch)).zip(bytes) else {
        return Vec::new();
    };
    let content = ContentMap::of(image.elves());
    let references = image.elves().find_map(|elf| References::within(elf, &range));
    let namer = Namer { image, range: range.clone(), references: references.unwrap_or_default() };
    let [usual, thumb] =
        [Content::Code, Content::Thumb].map(|it| engine(arch, it, image.is_big_endian()));

    let (mut decoded, mut done) = (Vec::new(), 0);
    let mut riscv = RiscV::default();
    while done < bytes.len() {
        let (address, rest) =
            (LinkAddress(range.start.0.wrapping_add(done as u64)), &bytes[done..]);
        let engine = match content.at(address) {
            Content::Code => usual.as_ref(),
            Content::Thumb => thumb.as_ref(),
            Content::Data => None,
        };
        let raw = engine.and_then(|engine| decode(engine, rest, address));
        let mut raw = raw.unwrap_or_else(|| undecoded(arch, content.at(address), rest));
        let target = match arch.family {
            Family::RiscV => riscv.target(&mut raw, rest, address, &namer.references),
            _ => last_number(&raw.operands)
                .filter(|_| raw.is_branch)
                .map(LinkAddress)
                .map(Referent::Code),
        };
        done += raw.len;
        decoded.push(namer.name(raw, address, target));
    }
    decoded
}

fn engine(arch: Arch, content: Content, is_big_endian: bool) -> Option<Capstone> {
    use capstone::Arch as Set;
    let by_width = |narrow, wide| if arch.bits == 64 { wide } else { narrow };
    let (set, mode, extra): (_, _, &[_]) = match (arch.family, arch.bits, content) {
        (Family::X86, ..) => (Set::X86, by_width(Mode::Mode32, Mode::Mode64), &[]),
        (Family::Arm, 64, _) => (Set::ARM64, Mode::Arm, &[]),
        (Family::Arm, _, Content::Thumb) => (Set::ARM, Mode::Thumb, &[]),
        (Family::Arm, ..) => (Set::ARM, Mode::Arm, &[]),
        (Family::RiscV, ..) => {
            (Set::RISCV, by_width(Mode::RiscV32, Mode::RiscV64), &[ExtraMode::RiscVC])
        }
        (Family::S390, ..) => (Set::SYSZ, Mode::Default, &[]),
        (Family::PowerPc, ..) => (Set::PPC, by_width(Mode::Mode32, Mode::Mode64), &[]),
        _ => return None,
    };
    // Elsewhere the byte order of instructions does not follow that of data.
    let endian = (is_big_endian && arch.family == Family::PowerPc).then_some(Endian::Big);
    let mut engine = Capstone::new_raw(set, mode, extra.iter().copied(), endian).ok()?;
    engine.set_detail(true).ok()?;
    if arch.family == Family::X86 {
        engine.set_syntax(Syntax::Att).ok()?;
    }
    Some(engine)
}

fn decode(engine: &Capstone, bytes: &[u8], address: LinkAddress) -> Option<Raw> {
    // Unlike the other calls, this one remembers a Thumb `it` from one instruction to the next.
    let mut instructions = engine.disasm_iter(bytes, address.0).ok()?;
    let instruction = instructions.next()?;
    let branches = [CS_GRP_JUMP, CS_GRP_CALL, CS_GRP_BRANCH_RELATIVE];
    let detail = engine.insn_detail(&instruction).ok()?;
    let mnemonic = instruction.mnemonic()?;
    Some(Raw {
        len: instruction.len(),
        is_branch: detail.groups().iter().any(|group| branches.contains(&group.0.into()))
            || is_unmarked_branch(mnemonic),
        mnemonic: mnemonic.into(),
        operands: instruction.op_str()?.into(),
    })
}

/// The decoder puts these calls and jumps of s390x and PowerPC in no group.
fn is_unmarked_branch(mnemonic: &str) -> bool {
    mnemonic.starts_with('j') || ["b", "bl", "bras", "brasl", "brct", "brctg"].contains(&mnemonic)
}

/// Data, or an instruction that is newer than the decoder.
fn undecoded(arch: Arch, content: Content, bytes: &[u8]) -> Raw {
    let len = match arch.family {
        Family::X86 => 1,
        Family::RiscV if bytes[0] & 3 != 3 => 2,
        Family::S390 => [2, 4, 4, 6][usize::from(bytes[0] >> 6)],
        _ if content == Content::Thumb && bytes.get(1).is_some_and(|&high| high < 0xe8) => 2,
        _ => 4,
    };
    let bytes: Vec<_> = bytes.iter().take(len).map(|byte| format!("{byte:#04x}")).collect();
    Raw { len: bytes.len(), mnemonic: ".byte".into(), operands: bytes.join(", "), is_branch: false }
}

/// The last operand, if it is a plain number.
fn last_number(operands: &str) -> Option<u64> {
    let word = operands.rsplit(' ').next()?.trim_start_matches('#');
    let digits = word.trim_start_matches('-');
    let number = match digits.strip_prefix("0x") {
        Some(hex) => u64::from_str_radix(hex, 16).ok()?,
        None => digits.parse().ok()?,
    };
    Some(if word.starts_with('-') { number.wrapping_neg() } else { number })
}

/// RISC-V's branches are spelled as distances, and a far call takes two instructions.
#[derive(Default)]
struct RiscV {
    /// What the instruction before, if it was an `auipc`, left in which register.
    upper: Option<(u32, Referent)>,
}

impl RiscV {
    fn target(
        &mut self,
        raw: &mut Raw,
        bytes: &[u8],
        address: LinkAddress,
        references: &References,
    ) -> Option<Referent> {
        const AUIPC: u32 = 0x17;
        const JALR: u32 = 0x67;
        let word =
            bytes.first_chunk().filter(|_| raw.len == 4).map_or(0, |it| u32::from_le_bytes(*it));
        let add = |base: LinkAddress, distance: i32| {
            Referent::Code(LinkAddress(base.0.wrapping_add_signed(distance.into())))
        };
        let name = raw.mnemonic.trim_start_matches("c.");
        raw.is_branch = name.starts_with(['b', 'j']);
        match (word & 0x7f, self.upper.take()) {
            (AUIPC, _) => {
                let encoded = add(address, (word & !0xfff).cast_signed());
                self.upper =
                    references.of(address, 4, Some(encoded)).map(|it| (word >> 7 & 31, it));
                None
            }
            (JALR, Some((register, upper))) if register == word >> 15 & 31 => Some(match upper {
                Referent::Code(base) => add(base, word.cast_signed() >> 20),
                named => named,
            }),
            _ if raw.is_branch && !name.ends_with('r') => {
                Some(add(address, last_number(&raw.operands)? as i32))
            }
            _ => None,
        }
    }
}

struct Namer<'a> {
    image: &'a CodeImage,
    range: Range<LinkAddress>,
    references: References,
}

impl Namer<'_> {
    /// `encoded` is a branch's target as its bytes have it, which a relocation overrides.
    fn name(&self, raw: Raw, address: LinkAddress, encoded: Option<Referent>) -> Decoded {
        let Raw { len, mnemonic, mut operands, .. } = raw;
        let mut target = None;
        match (encoded.is_some(), self.references.of(address, len as u64, encoded)) {
            (true, Some(referent)) => {
                let label;
                (label, target) = self.label(&referent);
                operands.truncate(operands.rfind(' ').map_or(0, |space| space + 1));
                operands += &label;
            }
            (false, Some(Referent::Named(name))) => operands += &format!("  # {name}"),
            _ => {}
        }
        let text = format!("{mnemonic:7} {operands}").trim_end().into();
        Decoded { address, len: len as u64, text, target }
    }

    /// How to spell a target, and the function that it is in if that is another.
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
