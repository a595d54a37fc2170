//! From a link address to its source line, and to the functions that were inlined there.
//!
//! A kernel's DWARF is hundreds of megabytes, of which a profile needs a little. So the addresses
//! are sorted by compilation unit, and each unit that is hit is read, walked once for all of its
//! addresses, and dropped. The `addr2line` crate wants whole sections, and keeps all that it parses.

mod index;
mod lines;
mod origin;
mod scopes;
mod sections;
mod unit;

use std::path::Path;
use std::sync::Arc;

use kernray_model::{Line, LinkAddress, Note};
use rayon::prelude::*;

use self::index::Index;
use self::lines::Lines;
use self::origin::{Entry, Inquiry};
use self::sections::Sections;
use self::unit::Unit;
use crate::elf::Elf;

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
    /// As the linker would have it.
    pub name: String,
    pub declared: Option<Line>,
}

/// What is wrong with a file's DWARF.
#[derive(Clone, Debug)]
pub enum Flaw {
    Damaged(String),
    /// It needs something that we do not have. Continues a sentence whose subject is the file.
    Incomplete(String),
}

type Result<T> = std::result::Result<T, Flaw>;

pub struct Dwarf {
    sections: Sections,
    /// The file into which `dwz` moved what several programs share.
    supplement: Option<Sections>,
    index: Index,
    /// The linker moves the DWARF of discarded code to address 0, where only some kernels have any.
    has_code_at_zero: bool,
}

/// An instruction's inlined calls, innermost first, before the functions have their names.
#[derive(Default)]
struct Draft {
    calls: Vec<(Entry, Option<Line>)>,
    line: Option<Line>,
}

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
        let index = Index::of_table(&sections, has_code_at_zero);
        Ok(Self { sections, supplement, index, has_code_at_zero })
    }

    /// A location for each address, and the first flaw that left any of them empty.
    pub fn locate(&self, addresses: &[LinkAddress]) -> (Vec<SourceLocation>, Option<Flaw>) {
        let mut flaw = None;
        let mut queries = Vec::new();
        for (position, address) in addresses.iter().enumerate() {
            match self.index.unit_at(self, address.0) {
                Ok(unit) => queries.extend(unit.map(|unit| (unit, address.0, position))),
                Err(error) => flaw = flaw.or(Some(error)),
            }
        }
        queries.sort_unstable();
        let by_unit: Vec<_> = queries.chunk_by(|a, b| a.0 == b.0).collect();
        let read = |queries: &&[(u64, u64, usize)]| {
            let addresses: Vec<u64> = queries.iter().map(|query| query.1).collect();
            self.with_unit(false, queries[0].0, |unit| {
                unit.with_lines(|lines| draft(unit, lines, &addresses))
            })
        };
        let results: Vec<_> = by_unit.par_iter().map(read).collect();

        let (mut drafts, mut inquiries) = (Vec::new(), Vec::new());
        for (queries, result) in by_unit.into_iter().zip(results) {
            match result {
                Ok((of_unit, begun)) => {
                    drafts.extend(queries.iter().map(|query| query.2).zip(of_unit));
                    inquiries.extend(begun);
                }
                Err(error) => flaw = flaw.or(Some(error)),
            }
        }
        let functions = origin::conclude(self, inquiries);
        let mut locations = vec![SourceLocation::default(); addresses.len()];
        for (position, Draft { calls, line }) in drafts {
            let name = |(entry, line)| Ok((functions[&entry].clone()?, line));
            match calls.into_iter().map(name).collect() {
                Ok(inlined) => locations[position] = SourceLocation { inlined, line },
                Err(error) => flaw = flaw.or(Some(error)),
            }
        }
        (locations, flaw)
    }
}

/// `addresses` are sorted.
fn draft(unit: &Unit, lines: &mut Lines, addresses: &[u64]) -> Result<(Vec<Draft>, Vec<Inquiry>)> {
    if unit.is_skeleton() {
        return Err(Flaw::Incomplete(
            "has its debug information in .dwo files, which are not read".into(),
        ));
    }
    let scopes = scopes::find(unit, addresses)?;
    let rows = lines.find(addresses)?;
    let mut origins = Vec::new();
    let draft = |(position, row)| {
        let mut draft = Draft { calls: Vec::new(), line: lines.line(row) };
        for call in scopes.calls_at(position) {
            let inside = std::mem::replace(&mut draft.line, lines.line(call.position));
            draft.calls.push((call.origin, inside));
            origins.push(call.origin);
        }
        draft
    };
    let drafts = rows.into_iter().enumerate().map(draft).collect();
    origins.sort_unstable();
    origins.dedup();
    let begin = |origin| Inquiry::about(origin).pursue(unit, lines);
    Ok((drafts, origins.into_iter().map(begin).collect()))
}

impl Flaw {
    pub fn note(&self, path: &Path) -> Note {
        let (code, fault, fix) = match self {
            Self::Damaged(cause) => (
                "bad-debug-info",
                &format!("has damaged debug information ({cause})"),
                "give an intact copy of the file",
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

impl From<gimli::Error> for Flaw {
    fn from(error: gimli::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}

impl From<std::io::Error> for Flaw {
    fn from(error: std::io::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}
