//! From a link address to its source line, and to the functions that were inlined there.
//!
//! A kernel's DWARF is hundreds of megabytes, of which a profile needs a little. So the addresses
//! are sorted by compilation unit, and each unit that is hit is read, walked once for all of its
//! addresses, and dropped. The `addr2line` crate wants whole sections, and keeps all that it parses.

mod discarded;
mod folded;
mod index;
mod inlined;
mod inlines;
mod lines;
mod origin;
mod scope;
mod sections;
mod split;
mod types;
mod unit;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use kernray_model::{Line, LinkAddress, Note};
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use self::index::Index;
use self::origin::Origin;
use self::sections::Sections;
use self::split::Package;
pub use self::types::DwarfTypes;
use self::unit::{InfoOffset, Unit};
use crate::elf::Elf;
use crate::table::SymbolTable;

/// What the compiler says about one instruction.
#[derive(Clone, Debug, Default)]
pub struct SourceLocation {
    /// The functions that were inlined there, innermost first, each with the line in it.
    pub inlined: Vec<(Arc<Inlined>, Option<Line>)>,
    /// The line in the real function: that of the instruction, or of the outermost inlined call.
    pub line: Option<Line>,
}

/// An inlined function. Its copies in different units are equal.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Inlined {
    /// Its linkage name, or else its name with its scope.
    pub name: String,
    pub declared: Option<Line>,
}

/// What is wrong with a file's DWARF.
#[derive(Clone, Debug)]
pub enum DwarfError {
    Damaged(String),
    /// It needs something that we do not have. Continues a sentence whose subject is the file.
    Incomplete(String),
    /// The name of the `.dwo` file.
    LacksDwo(String),
}

type Result<T> = std::result::Result<T, DwarfError>;

/// The file's symbol table, which is read only if it is needed.
type Symbols<'a> = &'a (dyn Fn() -> &'a SymbolTable + Sync);

pub struct Dwarf {
    path: PathBuf,
    sections: Sections,
    /// The file into which `dwz` moved what several programs share.
    supplement: Option<Sections>,
    index: Index,
    package: OnceLock<Result<Option<Package>>>,
    overlays: Vec<Range<LinkAddress>>,
    may_be_folded: bool,
    /// See [`Self::folded`].
    compiled: OnceLock<FxHashSet<u64>>,
}

/// A [`SourceLocation`] whose inlined functions are still references to their abstract origins.
type RawLocation = (Vec<(InfoOffset, Option<Line>)>, Option<Line>);

impl Dwarf {
    pub fn is_in(elf: &Elf) -> bool {
        elf.debug_section(".debug_info").is_some()
    }

    /// `elf` is what `path` holds.
    pub fn open(path: &Path, elf: &Elf) -> Result<Self> {
        let sections = Sections::read(elf)?;
        let supplement =
            sections::supplement(path, elf).as_ref().map(Sections::read).transpose()?;
        let has_code_at_zero =
            elf.sections.iter().any(|section| section.is_code() && section.address.0 == 0);
        let index = Index::of_aranges(&sections, has_code_at_zero);
        Ok(Self {
            path: path.into(),
            sections,
            supplement,
            index,
            package: OnceLock::new(),
            overlays: elf.overlay_ranges().collect(),
            may_be_folded: elf.may_be_folded(),
            compiled: OnceLock::new(),
        })
    }

    /// A location for each address, and the first error that left any of them empty.
    pub fn locate(
        &self,
        addresses: &[LinkAddress],
        symbols: Symbols,
    ) -> (Vec<SourceLocation>, Option<DwarfError>) {
        // Where functions share an address, the lines of any one of them may be wrong.
        let mut folded = FxHashMap::default();
        let mut is_shared = |address: LinkAddress| {
            let hit = self.may_be_folded.then(|| symbols().find(address)).flatten();
            hit.is_some_and(|it| {
                *folded.entry(it.start).or_insert_with(|| self.folded(it).is_some())
            }) || self.overlays.iter().filter(|range| range.contains(&address)).count() > 1
        };
        let mut first_error = None;
        let mut fail = |error| _ = first_error.get_or_insert(error);
        let mut queries = Vec::new();
        for (index, address) in addresses.iter().enumerate().filter(|it| !is_shared(*it.1)) {
            match self.unit_at(address.0, symbols) {
                Ok(unit) => queries.extend(unit.map(|unit| (unit, address.0, index))),
                Err(error) => fail(error),
            }
        }
        queries.sort_unstable();
        let read = |queries: &[(u64, u64, usize)]| {
            let (addresses, indices): (Vec<_>, Vec<_>) =
                queries.iter().map(|&(_, address, index)| (address, index)).unzip();
            let unit = InfoOffset::own(queries[0].0);
            Ok((indices, self.with_unit(unit, |unit| locate_in(unit, &addresses, symbols))?))
        };
        let results: Vec<_> = queries.par_chunk_by(|a, b| a.0 == b.0).map(read).collect();

        let (mut raw, mut origins) = (Vec::new(), Vec::new());
        for (indices, of_unit) in results.into_iter().flat_map(|it| it.map_err(&mut fail)) {
            raw.extend(indices.into_iter().zip(of_unit.0));
            origins.extend(of_unit.1);
        }
        let functions = origin::resolve(self, origins);
        let mut locations = vec![SourceLocation::default(); addresses.len()];
        for (index, (calls, line)) in raw {
            let name = |(origin, line)| Ok((functions[&origin].clone()?, line));
            match calls.into_iter().map(name).collect() {
                Ok(inlined) => locations[index] = SourceLocation { inlined, line },
                Err(error) => fail(error),
            }
        }
        (locations, first_error)
    }
}

/// `addresses` are sorted. Also starts to read the abstract origins, while the unit is at hand.
fn locate_in(
    unit: &Unit,
    addresses: &[u64],
    symbols: Symbols,
) -> Result<(Vec<RawLocation>, Vec<Origin>)> {
    let rows = unit.rows_at(addresses)?;
    let (mut locations, mut origins) = (Vec::new(), Vec::new());
    for (chain, row) in inlines::find(unit, addresses, symbols)?.iter().zip(rows) {
        let (mut calls, mut line) = (Vec::new(), unit.line(row));
        for call in chain.iter() {
            calls.push((call.origin, std::mem::replace(&mut line, call.line.clone())));
            origins.push(call.origin);
        }
        locations.push((calls, line));
    }
    origins.sort_unstable();
    origins.dedup();
    Ok((locations, origins.into_iter().map(|die| Origin::new(die, unit)).collect()))
}

impl DwarfError {
    pub fn note(&self, path: &Path) -> Note {
        let (code, fault, fix) = match self {
            Self::Damaged(cause) => (
                "bad-debug-info",
                &format!("has damaged debug information ({cause})"),
                "give an intact copy of the file",
            ),
            Self::LacksDwo(name) => (
                "partial-debug-info",
                &format!("has debug information in {name}, which is missing or of another build"),
                "put its .dwo files beside it, or their package under its own name with .dwp added",
            ),
            Self::Incomplete(lack) => {
                ("partial-debug-info", lack, "give a file that holds all of its debug information")
            }
        };
        let message = format!(
            "{} {fault}, so some functions are shown without lines or what was inlined into them",
            path.display()
        );
        Note::info(code, message).fix(fix)
    }
}

impl From<gimli::Error> for DwarfError {
    fn from(error: gimli::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}

impl From<std::io::Error> for DwarfError {
    fn from(error: std::io::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}
