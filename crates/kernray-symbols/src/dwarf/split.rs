//! Split DWARF (`-gsplit-dwarf`). A skeleton unit keeps the addresses and the line program, and its
//! DIEs are in a `.dwo` file, or in the `.dwp` package of them all.

use std::path::Path;

use gimli::{DwarfPackageSections, DwarfSections, DwoId, RunTimeEndian, SectionId};
use kernray_files::{Blob, under};

use super::sections::{Slice, whole};
use super::{Dwarf, Result};
use crate::elf::Elf;

pub struct Package(DwarfPackageSections<Vec<u8>>, RunTimeEndian);

pub struct Dwo(DwarfSections<Vec<u8>>, RunTimeEndian);

/// A unit with the sections that it refers to.
pub type SplitUnit<'a> = (gimli::Dwarf<Slice<'a>>, gimli::Unit<Slice<'a>>);

impl Package {
    /// The one beside a program, or beside its debug file.
    pub fn of(program: &Path) -> Result<Option<Self>> {
        let mut whole_name = program.as_os_str().to_owned();
        whole_name.push(".dwp");
        let paths = [whole_name.into(), program.with_extension("dwp")];
        let load = |elf: Elf| {
            Ok(Self(DwarfPackageSections::load(|id| section(&elf, id))?, elf.dwarf_endian()))
        };
        paths.iter().find_map(|path| open(path)).map(load).transpose()
    }

    pub fn unit<'a>(
        &'a self,
        id: DwoId,
        parent: &gimli::Dwarf<Slice<'a>>,
    ) -> Result<Option<SplitUnit<'a>>> {
        let package = self.0.borrow(|bytes| Slice::new(bytes, self.1), Slice::new(&[], self.1))?;
        package.find_cu(id, parent)?.map_or(Ok(None), |dwarf| unit_in(dwarf, id))
    }
}

impl Dwo {
    /// Looks where it was built, and then under the program's folder by each ending of its path.
    pub fn find(of: &Dwarf, built_in: &str, name: &str, id: DwoId) -> Result<Option<Self>> {
        let folder = of.path.parent().unwrap_or(Path::new(""));
        let endings = std::iter::once(name).chain(name.match_indices('/').map(|it| &name[it.0..]));
        let moved = endings.map(|ending| under(folder, ending));
        let paths = std::iter::once(Path::new(built_in).join(name)).chain(moved);
        for elf in paths.filter_map(|path| open(&path)) {
            let dwo = Self(DwarfSections::load(|id| section(&elf, id))?, elf.dwarf_endian());
            if dwo.unit(id, &of.sections.shared(None))?.is_some() {
                return Ok(Some(dwo));
            }
        }
        Ok(None)
    }

    /// `None` if the file is of another build.
    pub fn unit<'a>(
        &'a self,
        id: DwoId,
        parent: &gimli::Dwarf<Slice<'a>>,
    ) -> Result<Option<SplitUnit<'a>>> {
        let mut dwarf = self.0.borrow(|bytes| Slice::new(bytes, self.1));
        dwarf.make_dwo(parent);
        unit_in(dwarf, id)
    }
}

fn open(path: &Path) -> Option<Elf> {
    Elf::parse(Blob::open_regular(path).ok()?).ok()
}

fn section(elf: &Elf, id: SectionId) -> Result<Vec<u8>> {
    id.dwo_name().map_or(Ok(Vec::new()), |name| whole(elf, name))
}

fn unit_in(dwarf: gimli::Dwarf<Slice>, id: DwoId) -> Result<Option<SplitUnit>> {
    let mut headers = dwarf.units();
    while let Some(header) = headers.next()? {
        let unit = dwarf.unit(header)?;
        if unit.dwo_id == Some(id) {
            return Ok(Some((dwarf, unit)));
        }
    }
    Ok(None)
}
