//! One compilation unit, read by itself.

use std::ops::Range;

use gimli::{AttributeValue, DebugInfoOffset, DebugLineOffset, constants as dw};

use super::lines::Lines;
use super::origin::Entry;
use super::sections::{Sections, Slice};
use super::{Dwarf, Flaw, Result};

pub type Value<'a> = AttributeValue<Slice<'a>>;

/// Its header takes it to be at offset 0, since it is all that gimli is shown of `.debug_info`.
pub struct Unit<'a> {
    pub dwarf: gimli::Dwarf<Slice<'a>>,
    pub unit: gimli::Unit<Slice<'a>>,
    /// Types hold no code in C, so they need no search.
    pub is_c: bool,
    pub has_code_at_zero: bool,
    sections: &'a Sections,
    in_supplement: bool,
    offset: u64,
    line_offset: Option<u64>,
}

impl Dwarf {
    pub(super) fn sections_of(&self, in_supplement: bool) -> Result<&Sections> {
        if in_supplement {
            self.supplement.as_ref().ok_or_else(lacks_supplement)
        } else {
            Ok(&self.sections)
        }
    }

    pub(super) fn with_unit<T>(
        &self,
        in_supplement: bool,
        offset: u64,
        work: impl FnOnce(&Unit) -> Result<T>,
    ) -> Result<T> {
        let bytes = self.sections_of(in_supplement)?.info.unit(offset)?;
        work(&Unit::parse(self, in_supplement, offset, &bytes)?)
    }
}

fn lacks_supplement() -> Flaw {
    Flaw::Incomplete("needs the file that its .gnu_debugaltlink names, which was not found".into())
}

impl<'a> Unit<'a> {
    /// Does the work of `gimli::Unit::new`, which would need all of `.debug_line`.
    pub fn parse(of: &'a Dwarf, in_supplement: bool, offset: u64, bytes: &'a [u8]) -> Result<Self> {
        let sections = of.sections_of(in_supplement)?;
        let dwarf = sections.shared(of.supplement.as_ref());
        let header =
            gimli::DebugInfo::new(bytes, sections.endian).header_from_offset(DebugInfoOffset(0))?;
        let mut unit = gimli::Unit {
            abbreviations: dwarf.abbreviations(&header)?,
            header,
            name: None,
            comp_dir: None,
            low_pc: 0,
            str_offsets_base: gimli::DebugStrOffsetsBase(0),
            addr_base: gimli::DebugAddrBase(0),
            loclists_base: gimli::DebugLocListsBase(0),
            rnglists_base: gimli::DebugRngListsBase(0),
            line_program: None,
            dwo_id: None,
        };
        let root = unit.entry(unit.root_offset())?;
        let (mut is_c, mut line_offset) = (false, None);
        for attribute in root.attrs() {
            match attribute.value() {
                Value::DebugStrOffsetsBase(base) => unit.str_offsets_base = base,
                Value::DebugAddrBase(base) => unit.addr_base = base,
                Value::DebugRngListsBase(base) => unit.rnglists_base = base,
                Value::DebugLineRef(offset) => line_offset = Some(offset.0 as u64),
                Value::DwoId(id) => unit.dwo_id = Some(id),
                Value::Language(language) => {
                    is_c = [dw::DW_LANG_C, dw::DW_LANG_C89, dw::DW_LANG_C99, dw::DW_LANG_C11]
                        .contains(&language)
                }
                _ => {}
            }
        }
        let folder = root.attr_value(dw::DW_AT_comp_dir);
        unit.comp_dir = folder.and_then(|folder| dwarf.attr_string(&unit, folder).ok());
        if let Some(low) = root.attr_value(dw::DW_AT_low_pc) {
            unit.low_pc = dwarf.attr_address(&unit, low)?.unwrap_or(0);
        }
        let has_code_at_zero = of.has_code_at_zero;
        Ok(Self {
            dwarf,
            unit,
            is_c,
            has_code_at_zero,
            sections,
            in_supplement,
            offset,
            line_offset,
        })
    }

    /// Whether all but its lines were left in a `.dwo` file.
    pub fn is_skeleton(&self) -> bool {
        self.unit.dwo_id.is_some() || matches!(self.unit.type_(), gimli::UnitType::Skeleton(_))
    }

    /// Runs `work` with the unit's table of lines.
    pub fn with_lines<T>(&self, work: impl FnOnce(&mut Lines) -> Result<T>) -> Result<T> {
        let bytes = self.line_offset.map(|offset| self.sections.line.unit(offset)).transpose()?;
        let program = bytes.as_deref().map(|bytes| {
            let section = gimli::DebugLine::new(bytes, self.sections.endian);
            section.program(DebugLineOffset(0), self.unit.address_size(), None, None)
        });
        work(&mut Lines::new(self, program.transpose()?))
    }

    pub fn text(&self, value: Value) -> Result<String> {
        let Self { dwarf, unit, .. } = self;
        let text = match value {
            Value::String(text) => text,
            Value::DebugStrRef(at) => dwarf.string(at)?,
            Value::DebugLineStrRef(at) => dwarf.line_string(at)?,
            Value::DebugStrOffsetsIndex(index) => {
                dwarf.string(dwarf.string_offset(unit, index)?)?
            }
            Value::DebugStrRefSup(at) => dwarf.sup().ok_or_else(lacks_supplement)?.string(at)?,
            _ => return Err(gimli::Error::ExpectedStringAttributeValue.into()),
        };
        Ok(text.to_string_lossy().into())
    }

    /// The entry that an attribute refers to.
    pub fn referred_to(&self, value: Value) -> Option<Entry> {
        let (in_supplement, offset) = match value {
            Value::UnitRef(at) => (self.in_supplement, self.offset.checked_add(at.0 as u64)?),
            Value::DebugInfoRef(at) => (self.in_supplement, at.0 as u64),
            Value::DebugInfoRefSup(at) => (true, at.0 as u64),
            _ => return None,
        };
        Some(Entry { in_supplement, offset })
    }

    /// Where an entry is in this unit, if it is.
    pub fn own(&self, entry: Entry) -> Option<gimli::UnitOffset> {
        let offset = gimli::UnitOffset(entry.offset.checked_sub(self.offset)?.try_into().ok()?);
        (entry.in_supplement == self.in_supplement && offset.is_in_bounds(&self.unit))
            .then_some(offset)
    }

    /// Visits the stretches of code that an entry covers.
    pub fn each_range(
        &self,
        entry: &gimli::DebuggingInformationEntry<Slice<'a>>,
        mut visit: impl FnMut(Range<u64>),
    ) -> Result<()> {
        let mut ranges = self.dwarf.die_ranges(&self.unit, entry)?;
        while let Some(range) = ranges.next()? {
            if range.begin < range.end && (range.begin > 0 || self.has_code_at_zero) {
                visit(range.begin..range.end);
            }
        }
        Ok(())
    }
}
