//! Relocations, and what the linker would have made of a module's debug sections.

use object::read::elf::Crel;
use object::{Endian, Endianness, elf};

use super::{Elf, Section};
use crate::arch::{Field, Operation};

pub struct Relocation {
    pub offset: u64,
    pub symbol: usize,
    pub kind: elf::RelocationType,
    /// `None` where it is kept in the bytes that are relocated.
    pub addend: Option<i64>,
}

impl Elf {
    pub fn relocations(&self, section: &Section) -> Option<Vec<Relocation>> {
        fn read<R: object::Pod>(
            data: &[u8],
            has_addends: bool,
            widen: impl Fn(&R) -> Crel,
        ) -> Option<Vec<Relocation>> {
            let relocation = |r: Crel| Relocation {
                offset: r.r_offset,
                symbol: r.r_sym as usize,
                kind: r.r_type,
                addend: has_addends.then_some(r.r_addend),
            };
            let all = object::pod::slice_from_all_bytes(data).ok()?;
            Some(all.iter().map(widen).map(relocation).collect())
        }
        let (data, endian) = (&self.uncompressed(section)?, self.endian);
        match (section.kind, self.bits) {
            (elf::SHT_RELA, 64) => {
                read::<elf::Rela64<_>>(data, true, |r| Crel::from_rela(r, endian, false))
            }
            (elf::SHT_RELA, _) => {
                read::<elf::Rela32<_>>(data, true, |r| Crel::from_rela(r, endian, false))
            }
            (elf::SHT_REL, 64) => read::<elf::Rel64<_>>(data, false, |r| Crel::from_rel(r, endian)),
            (elf::SHT_REL, _) => read::<elf::Rel32<_>>(data, false, |r| Crel::from_rel(r, endian)),
            _ => None,
        }
    }

    /// The table of a section's relocations, in a relocatable file.
    pub fn relocation_table(&self, section: &Section) -> Option<&Section> {
        let is_its = |table: &&Section| {
            matches!(table.kind, elf::SHT_REL | elf::SHT_RELA)
                && self.sections.get(table.info).is_some_and(|target| std::ptr::eq(target, section))
        };
        self.sections.iter().find(is_its).filter(|_| self.is_relocatable)
    }

    /// Fills in a debug section's `bytes` for the addresses that we gave the sections. Only a
    /// relocatable file needs it. An error continues a sentence whose subject is the file.
    pub fn relocate(&self, section: &Section, bytes: &mut [u8]) -> Result<(), String> {
        let Some(table) = self.relocation_table(section) else { return Ok(()) };
        let damaged = || format!("has damaged relocations in {}", table.name);
        let symbols = self.sections.get(table.link);
        let values = symbols.and_then(|symbols| self.map_symbols(symbols, |symbol| symbol.value));
        let (values, relocations) = values.zip(self.relocations(table)).ok_or_else(damaged)?;
        let action_of = self.isa().relocation;
        for Relocation { offset, symbol, kind, addend } in relocations {
            let action = if kind.0 == 0 { Some(Operation::NONE) } else { action_of(kind) };
            let (operation, field) = action.ok_or_else(|| {
                format!("has a relocation of a kind that is not known, {}", kind.0)
            })?;
            let value = values.get(symbol).ok_or_else(damaged)?;
            let value = value.wrapping_add_signed(addend.unwrap_or(0));
            let update = |old: u64| {
                let kept = if addend.is_some() { 0 } else { old };
                match operation {
                    Operation::Set => value.wrapping_add(kept),
                    Operation::Add => old.wrapping_add(value),
                    Operation::Subtract => old.wrapping_sub(value),
                    Operation::Relative => value
                        .wrapping_add(kept)
                        .wrapping_sub(section.address.0.wrapping_add(offset)),
                }
            };
            let rest = usize::try_from(offset).ok().and_then(|offset| bytes.get_mut(offset..));
            rest.and_then(|rest| field.update(rest, self.endian, update)).ok_or_else(damaged)?;
        }
        Ok(())
    }
}

impl Field {
    /// Changes the field at the start of `bytes`. What does not fit is cut off, which leaves a
    /// difference right even if its first half overflowed.
    fn update(
        self,
        bytes: &mut [u8],
        endian: Endianness,
        change: impl Fn(u64) -> u64,
    ) -> Option<()> {
        let (len, bits) = match self {
            // A module has millions, nearly all of this kind.
            Self::Bytes(4) => {
                let field = bytes.first_chunk_mut()?;
                *field = endian.write_u32(change(endian.read_u32(*field).into()) as u32);
                return Some(());
            }
            Self::Bytes(len) => (len, 8),
            Self::LowSixBits => (1, 6),
            Self::Uleb128 => (bytes.iter().take(10).position(|byte| byte & 0x80 == 0)? + 1, 7),
        };
        let (field, mask) = (bytes.get_mut(..len)?, u8::MAX >> (8 - bits));
        let is_reversed = endian.is_big_endian() && matches!(self, Self::Bytes(_));
        let shift = |index: usize| bits * if is_reversed { len - 1 - index } else { index };
        let old =
            field.iter().enumerate().map(|(index, byte)| u64::from(byte & mask) << shift(index));
        let new = change(old.sum());
        for (index, byte) in field.iter_mut().enumerate() {
            *byte = *byte & !mask | (new >> shift(index)) as u8 & mask;
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pair_leaves_the_distance_in_a_field_too_short_for_either_address() {
        let mut bytes = [0x80, 0x00, 0xff];
        Field::Uleb128.update(&mut bytes, Endianness::Little, |_| 0x1_0234).unwrap();
        Field::Uleb128
            .update(&mut bytes, Endianness::Little, |old| old.wrapping_sub(0x1_0108))
            .unwrap();
        assert_eq!(bytes, [0xac, 0x02, 0xff], "300");

        let mut advance = [0x40];
        Field::LowSixBits.update(&mut advance, Endianness::Little, |_| 0x1_0044).unwrap();
        Field::LowSixBits
            .update(&mut advance, Endianness::Little, |old| old.wrapping_sub(0x1_003e))
            .unwrap();
        assert_eq!(advance, [0x46]);
    }
}
