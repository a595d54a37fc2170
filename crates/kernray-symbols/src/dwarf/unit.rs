//! One compilation unit, read by itself.

use std::cell::{OnceCell, RefCell};
use std::ops::Range;
use std::sync::Arc;

use gimli::{AttributeValue, DebugInfoOffset, DebugLineOffset, constants as dw};
use rustc_hash::FxHashMap;

use super::discarded::SectionAtZero;
use super::scope::Scope;
use super::sections::{Sections, Slice};
use super::split::{Dwo, Package, SplitUnit};
use super::{Dwarf, DwarfError, Result};
use crate::once::racing;

pub type Value<'a> = AttributeValue<Slice<'a>>;
pub type Die<'a> = gimli::DebuggingInformationEntry<Slice<'a>>;

/// Where a unit or a DIE starts in `.debug_info`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct InfoOffset {
    file: InfoFile,
    offset: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum InfoFile {
    Own,
    Supplement,
    /// That of the skeleton unit at this offset.
    Split(u64),
}

impl InfoOffset {
    pub fn own(offset: u64) -> Self {
        Self { file: InfoFile::Own, offset }
    }

    /// Itself, or for a DIE of a split unit the skeleton through which that is read.
    pub fn in_skeleton(self) -> Self {
        if let InfoFile::Split(skeleton) = self.file { Self::own(skeleton) } else { self }
    }
}

/// Its header takes it to be at offset 0, since it is all that gimli is shown of `.debug_info`.
pub struct Unit<'a> {
    pub file: &'a Dwarf,
    dwarf: gimli::Dwarf<Slice<'a>>,
    pub unit: gimli::Unit<Slice<'a>>,
    language: Option<dw::DwLang>,
    /// The furthest end of its ranges that start at address 0, as those of discarded code do.
    pub end_at_zero: u64,
    pub scopes: OnceCell<Vec<Scope>>,
    /// The line program's files that were asked for, by index.
    pub paths: RefCell<FxHashMap<u64, Option<Arc<str>>>>,
    start: InfoOffset,
    line_offset: Option<u64>,
}

impl Dwarf {
    fn sections_of(&self, at: InfoOffset) -> Result<&Sections> {
        match at.file {
            InfoFile::Own => Ok(&self.sections),
            InfoFile::Supplement => self.supplement.as_ref().ok_or_else(lacks_supplement),
            InfoFile::Split(_) => Err(gimli::Error::OffsetOutOfBounds(at.offset).into()),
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
        let dwo = &mut None;
        let mut unit = Unit::parse(self, start, &info)?;
        if let Some(offset) = unit.line_offset {
            *line = sections.line.unit(offset)?;
            let line = gimli::DebugLine::new(line, sections.endian);
            let program = line.program(DebugLineOffset(0), unit.unit.address_size(), None, None);
            unit.unit.line_program = Some(program?);
        }
        // Damage here matters only to the index, which has been read.
        let (root, mut end_at_zero) = (unit.unit.entry(unit.unit.root_offset())?, 0);
        _ = unit.each_range(&root, |range| {
            end_at_zero = end_at_zero.max(if range.start == 0 { range.end } else { 0 });
        });
        unit.end_at_zero = end_at_zero;
        let Some(id) = unit.unit.dwo_id else { return work(&unit) };

        let package = racing(&self.package, || Package::of(&self.path)).as_ref();
        if let Some(package) = package.map_err(Clone::clone)?
            && let Some(split) = package.unit(id, &unit.dwarf)?
        {
            return work(&unit.joined_with(split)?);
        }
        let name = root.attr_value(dw::DW_AT_dwo_name).or(root.attr_value(dw::DW_AT_GNU_dwo_name));
        let name = name.map_or(Ok("a .dwo file".into()), |name| unit.text(name))?;
        let built_in = unit.unit.comp_dir.map(|folder| folder.to_string_lossy());
        *dwo = Dwo::find(self, &built_in.unwrap_or_default(), &name, id)?;
        let split = dwo.as_ref().map_or(Ok(None), |dwo| dwo.unit(id, &unit.dwarf))?;
        work(&unit.joined_with(split.ok_or(DwarfError::LacksDwo(name))?)?)
    }
}

pub fn is_subprogram_with_code(abbreviation: &gimli::Abbreviation) -> bool {
    let mut names = abbreviation.attributes().iter().map(|attribute| attribute.name());
    abbreviation.tag() == dw::DW_TAG_subprogram
        && names.any(|name| name == dw::DW_AT_low_pc || name == dw::DW_AT_ranges)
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
            dwo_id: if let gimli::UnitType::Skeleton(id) = header.type_() {
                Some(id)
            } else {
                None
            },
            header,
            name: None,
            comp_dir: None,
            low_pc: 0,
            str_offsets_base: gimli::DebugStrOffsetsBase(0),
            addr_base: gimli::DebugAddrBase(0),
            loclists_base: gimli::DebugLocListsBase(0),
            rnglists_base: gimli::DebugRngListsBase(0),
            line_program: None,
        };
        let root = unit.entry(unit.root_offset())?;
        let (mut language, mut line_offset) = (None, None);
        for attribute in root.attrs() {
            match attribute.value() {
                Value::DebugStrOffsetsBase(base) => unit.str_offsets_base = base,
                Value::DebugAddrBase(base) => unit.addr_base = base,
                Value::DebugRngListsBase(base) => unit.rnglists_base = base,
                Value::DebugLineRef(offset) => line_offset = Some(offset.0 as u64),
                Value::DwoId(id) => unit.dwo_id = Some(id),
                Value::Language(code) => language = Some(code),
                _ => {}
            }
        }
        let folder = root.attr_value(dw::DW_AT_comp_dir);
        unit.comp_dir = folder.and_then(|folder| dwarf.attr_string(&unit, folder).ok());
        if let Some(low) = root.attr_value(dw::DW_AT_low_pc) {
            unit.low_pc = dwarf.attr_address(&unit, low)?.unwrap_or(0);
        }
        let (paths, scopes, end_at_zero) = Default::default();
        Ok(Self { file, dwarf, unit, language, end_at_zero, scopes, paths, start, line_offset })
    }

    /// This skeleton with the DIEs of its split unit.
    fn joined_with(self, (mut dwarf, mut unit): SplitUnit<'a>) -> Result<Self> {
        unit.copy_relocated_attributes(&self.unit);
        (unit.comp_dir, unit.line_program) = (self.unit.comp_dir, self.unit.line_program);
        dwarf.debug_line_str = self.dwarf.debug_line_str;
        let language = match unit.entry(unit.root_offset())?.attr_value(dw::DW_AT_language) {
            Some(Value::Language(code)) => Some(code),
            _ => None,
        };
        let offset = unit.header.offset().0 as u64;
        let start = InfoOffset { file: InfoFile::Split(self.start.offset), offset };
        Ok(Self { dwarf, unit, language, start, ..self })
    }

    /// The section that starts at address 0, if it is this unit's.
    pub fn section_at_zero(&self) -> Option<SectionAtZero> {
        let own = match self.start.file {
            InfoFile::Own => self.start.offset,
            InfoFile::Split(skeleton) => skeleton,
            InfoFile::Supplement => return None,
        };
        self.file.index.section_at_zero().filter(|section| section.unit == own)
    }

    pub fn is_c(&self) -> bool {
        use dw::{DW_LANG_C, DW_LANG_C11, DW_LANG_C89, DW_LANG_C99};
        matches!(self.language, Some(DW_LANG_C | DW_LANG_C89 | DW_LANG_C99 | DW_LANG_C11))
    }

    /// The units that `dwz` makes state no language.
    pub fn may_be_cpp(&self) -> bool {
        self.language.and_then(|it| it.static_string()).is_none_or(|it| it.contains("plus_plus"))
    }

    pub fn is_assembly(&self) -> bool {
        self.language == Some(dw::DW_LANG_Mips_Assembler)
    }

    pub fn info_offset(&self, die: gimli::UnitOffset) -> InfoOffset {
        InfoOffset { offset: self.start.offset.saturating_add(die.0 as u64), ..self.start }
    }

    /// Visits each `DW_TAG_subprogram` that has code.
    pub fn each_subprogram(
        &self,
        mut visit: impl FnMut(InfoOffset, &Die<'a>) -> Result<()>,
    ) -> Result<()> {
        let (mut dies, mut die) = (self.unit.entries_raw(None)?, Die::null());
        while !dies.is_empty() {
            let offset = self.info_offset(dies.next_offset());
            match dies.read_abbreviation()? {
                Some(abbreviation) if is_subprogram_with_code(abbreviation) => {
                    dies.read_attributes(abbreviation.attributes(), &mut die.attrs)?;
                    visit(offset, &die)?;
                }
                Some(abbreviation) => dies.skip_attributes(abbreviation.attributes())?,
                None => {}
            }
        }
        Ok(())
    }

    pub fn text(&self, value: Value<'a>) -> Result<String> {
        if matches!(value, Value::DebugStrRefSup(_)) && self.file.supplement.is_none() {
            return Err(lacks_supplement());
        }
        Ok(self.dwarf.attr_string(&self.unit, value)?.to_string_lossy().into())
    }

    pub fn indexed_address(&self, index: gimli::DebugAddrIndex) -> Result<u64> {
        Ok(self.dwarf.address(&self.unit, index)?)
    }

    /// The DIE that an attribute refers to.
    pub fn referred_to(&self, value: Value) -> Option<InfoOffset> {
        Some(match value {
            Value::UnitRef(at) => self.info_offset(at),
            Value::DebugInfoRef(at) => InfoOffset { offset: at.0 as u64, ..self.start },
            Value::DebugInfoRefSup(at) => {
                InfoOffset { file: InfoFile::Supplement, offset: at.0 as u64 }
            }
            _ => return None,
        })
    }

    /// Where a DIE is in this unit, if it is.
    pub fn offset_of(&self, die: InfoOffset) -> Option<gimli::UnitOffset> {
        let offset = gimli::UnitOffset(die.offset.checked_sub(self.start.offset)?.try_into().ok()?);
        (die.file == self.start.file && offset.is_in_bounds(&self.unit)).then_some(offset)
    }

    /// Visits the ranges of code that a DIE covers.
    pub fn each_range(&self, die: &Die<'a>, mut visit: impl FnMut(Range<u64>)) -> Result<()> {
        let mut ranges = self.dwarf.die_ranges(&self.unit, die)?;
        while let Some(range) = ranges.next()? {
            if range.begin < range.end {
                visit(range.begin..range.end);
            }
        }
        Ok(())
    }
}
