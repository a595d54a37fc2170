//! ARM's exception index, `.ARM.exidx`, whose byte code undoes a function's prologue.
//!
//! It is true only between the prologue and the epilogue.

use kernray_model::arch::arm::{LR, PC, SP};
use kernray_model::{Arch, LinkAddress};
use object::{Endian, Endianness, elf};

use super::rule::{Base, Rule, Value};
use crate::elf::Elf;

const CANNOT_UNWIND: u32 = 1;
/// Set in a word that holds byte code, and clear in one that points somewhere.
const COMPACT: u32 = 1 << 31;

pub struct ExceptionIndex {
    /// In order of function.
    entries: Vec<IndexEntry>,
}

struct IndexEntry {
    function: u32,
    word: u32,
    word_address: u32,
}

impl ExceptionIndex {
    pub fn read(elf: &Elf) -> Option<Self> {
        // Other architectures have other uses for this type of section.
        elf.arch().filter(|&arch| arch == Arch::ARM)?;
        let mut entries = Vec::new();
        for section in elf.sections.iter().filter(|section| section.kind == elf::SHT_ARM_EXIDX) {
            let words = words(&elf.data(section)?, elf.endian);
            for (index, &[function, word]) in words.as_chunks().0.iter().enumerate() {
                let address = (section.address.0 as u32).wrapping_add(8 * index as u32);
                let function = relative(address, function) & !1;
                entries.push(IndexEntry { function, word, word_address: address.wrapping_add(4) });
            }
        }
        entries.sort_by_key(|entry| entry.function);
        Some(Self { entries })
    }

    pub fn rule(&self, elf: &Elf, address: LinkAddress) -> Option<Rule> {
        let after = self.entries.partition_point(|entry| u64::from(entry.function) <= address.0);
        let entry = self.entries[..after].last().filter(|entry| entry.word != CANNOT_UNWIND)?;
        if entry.word & COMPACT != 0 {
            return interpret(&byte_code(&[entry.word])?);
        }
        let table = LinkAddress(relative(entry.word_address, entry.word).into());
        interpret(&byte_code(&words(&elf.loaded(table, 4 * 257)?, elf.endian))?)
    }
}

fn words(bytes: &[u8], endian: Endianness) -> Vec<u32> {
    bytes.as_chunks().0.iter().map(|&word| endian.read_u32(word)).collect()
}

/// Follows a signed 31-bit offset.
fn relative(address: u32, word: u32) -> u32 {
    address.wrapping_add_signed((word << 1).cast_signed() >> 1)
}

fn byte_code(words: &[u32]) -> Option<Vec<u8>> {
    let (words, more, header) = match words.first()?.to_be_bytes() {
        [0x80, ..] => (words, 0, 1),
        [0x81 | 0x82, more, ..] => (words, more, 2),
        // After the address of a personality routine, GCC and clang use the same byte code.
        [..0x80, ..] => (&words[1..], words.get(1)?.to_be_bytes()[0], 1),
        _ => return None,
    };
    let words = words.get(..=usize::from(more))?;
    Some(words.iter().flat_map(|word| word.to_be_bytes()).skip(header).collect())
}

fn interpret(code: &[u8]) -> Option<Rule> {
    let (mut base, mut offset) = (Base::Register(SP), 0i64);
    let mut restored: Vec<(u8, Value)> = Vec::new();
    let mut code = code.iter().copied();
    while let Some(op) = code.next() {
        let low = i64::from(op & 0x3f);
        let mut popped = 0u16;
        match op {
            0x00..=0x3f => offset += 4 * low + 4,
            0x40..=0x7f => offset -= 4 * low + 4,
            0x80..=0x8f => {
                // An empty set is a refusal to unwind.
                popped = Some(u16::from_be_bytes([op, code.next()?]) << 4).filter(|&it| it != 0)?;
            }
            0x90..=0x9c | 0x9e => (base, offset) = (Base::Register(op & 15), 0),
            0xa0..=0xaf => popped = ((2 << (op & 7)) - 1) << 4 | u16::from(op >> 3 & 1) << LR,
            0xb0 => break,
            0xb1 => popped = code.next()?.into(),
            0xb2 => offset += 0x204 + 4 * i64::from(leb128(&mut code)?),
            // The rest pop floating-point registers, or a pointer-authentication code.
            0xb3 => offset += 8 * i64::from(code.next()? & 15) + 12,
            0xb4 => offset += 4,
            0xb5 => {}
            0xb8..=0xbf => offset += 8 * (low & 7) + 12,
            0xc6 | 0xc8 | 0xc9 => offset += 8 * i64::from(code.next()? & 15) + 8,
            0xc0..=0xc5 | 0xd0..=0xd7 => offset += 8 * (low & 7) + 8,
            _ => return None,
        }
        for register in (0..16).filter(|register| popped >> register & 1 == 1) {
            restored.push((register, Value::At(base, offset)));
            offset += 4;
        }
    }
    let slot = |wanted| Some(restored.iter().rfind(|(register, _)| *register == wanted)?.1.clone());
    Some(Rule {
        cfa: Value::Sum(base, offset),
        pc: slot(PC).or(slot(LR)).unwrap_or(Value::Sum(Base::Register(LR), 0)),
        // Only a saved context holds both.
        is_interrupt: slot(PC).is_some() && slot(LR).is_some(),
        restored,
    })
}

fn leb128(bytes: &mut impl Iterator<Item = u8>) -> Option<u32> {
    let mut value = 0;
    for shift in [0, 7, 14, 21] {
        let byte = bytes.next()?;
        value |= u32::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}
