//! One compilation unit, read by itself.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;

use gimli::{AttributeValue, DebugInfoOffset, DebugLineOffset, constants as dw};
use rustc_hash::FxHashMap;

use super::sections::{Sections, Slice};
use super::{Dwarf, DwarfError, Result};

pub type Value<'a> = AttributeValue<Slice<'a>>;
pub type Die<'a> = gimli::DebuggingInformationEntry<Slice<'a>>;

/// Where a unit or a DIE starts in `.debug_info`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct InfoOffset {
    in_supplement: bool,
    offset: u64,
}

impl InfoOffset {
    pub fn own(offset: u64) -> Self {
        Self { in_supplement: false, offset }
    }
}

/// Its header takes it to be at offset 0, since it is all that gimli is shown of `.debug_info`.
pub struct Unit<'a> {
    pub file: &'a Dwarf,
    dwarf: gimli::Dwarf<Slice<'a>>,
    pub unit: gimli::Unit<Slice<'a>>,
    /// Types hold no code in C, so they need no search.
    pub is_c: bool,
    /// The line program's files that were asked for, by index.
    pub paths: RefCell<FxHashMap<u64, Option<Arc<str>>>>,
    start: InfoOffset,
    line_offset: Option<u64>,
}

impl Dwarf {
    fn sections_of(&self, at: InfoOffset) -> Result<&Sections> {
        if at.in_supplement {
            self.supplement.as_ref().ok_or_else(lacks_supplement)
        } else {
            Ok(&self.sections)
        }
    }

    /// The start of the unit that holds a DIE.
    pub(super) fn unit_of(&self, die: InfoOffset) -> Result<InfoOffset> {
        let starts = self.sections_of(die)?.info.offsets();
        let before = &starts[..starts.partition_point(|&start| start <= die.offset)];
        let offset = *before.last().ok_or(gimli::Error::OffsetOutOfBounds(die.offset))?;
        Ok(InfoOffset { offset, ..die })
    }

    /// Reads a unit and its line program, for as long as `work` runs.
    pub(super) fn with_unit<T>(
        &self,
        start: InfoOffset,
        work: impl FnOnce(&Unit) -> Result<T>,
    ) -> Result<T> {
        let sections = self.sections_of(start)?;
        let (info, line) = (sections.info.unit(start.offset)?, &mut Vec::new());
        let mut unit = Unit::parse(self, start, &info)?;
        if let Some(offset) = unit.line_offset {
            *line = sections.line.unit(offset)?;
            let line = gimli::DebugLine::new(line, sections.endian);
            let program = line.program(DebugLineOffset(0), unit.unit.address_size(), None, None);
            unit.unit.line_program = Some(program?);
        }
        work(&unit)
    }
}

fn lacks_supplement() -> DwarfError {
    DwarfError::Incomplete(
        "needs the file that its .gnu_debugaltlink names, which was not found".into(),
    )
}

impl<'a> Unit<'a> {
    /// Does the work of `gimli::Unit::new`, which would need all of `.debug_line`.
    pub fn parse(file: &'a Dwarf, start: InfoOffset, bytes: &'a [u8]) -> Result<Self> {
        let sections = file.sections_of(start)?;
        let dwarf = sections.shared(file.supplement.as_ref());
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
        Ok(Self { file, dwarf, unit, is_c, paths: RefCell::default(), start, line_offset })
    }

    /// Whether all but its lines were left in a `.dwo` file.
    pub fn is_skeleton(&self) -> bool {
        self.unit.dwo_id.is_some() || matches!(self.unit.type_(), gimli::UnitType::Skeleton(_))
    }

    pub fn text(&self, value: Value<'a>) -> Result<String> {
        if matches!(value, Value::DebugStrRefSup(_)) && self.file.supplement.is_none() {
            return Err(lacks_supplement());
        }
        Ok(self.dwarf.attr_string(&self.unit, value)?.to_string_lossy().into())
    }

    /// The DIE that an attribute refers to.
    pub fn referred_to(&self, value: Value) -> Option<InfoOffset> {
        let start = self.start;
        Some(match value {
            Value::UnitRef(at) => {
                InfoOffset { offset: start.offset.checked_add(at.0 as u64)?, ..start }
            }
            Value::DebugInfoRef(at) => InfoOffset { offset: at.0 as u64, ..start },
            Value::DebugInfoRefSup(at) => InfoOffset { offset: at.0 as u64, in_supplement: true },
            _ => return None,
        })
    }

    /// Where a DIE is in this unit, if it is.
    pub fn offset_of(&self, die: InfoOffset) -> Option<gimli::UnitOffset> {
        let offset = gimli::UnitOffset(die.offset.checked_sub(self.start.offset)?.try_into().ok()?);
        (die.in_supplement == self.start.in_supplement && offset.is_in_bounds(&self.unit))
            .then_some(offset)
    }

    /// Visits the ranges of code that a DIE covers.
    pub fn each_range(&self, die: &Die<'a>, mut visit: impl FnMut(Range<u64>)) -> Result<()> {
        let mut ranges = self.dwarf.die_ranges(&self.unit, die)?;
        while let Some(range) = ranges.next()? {
            if range.begin < range.end && (range.begin > 0 || self.file.has_code_at_zero) {
                visit(range.begin..range.end);
            }
        }
        Ok(())
    }
}
