//! One object: its frames, the file that names them, and where that lay.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use kernray_model::{
    BuildId, Family, FileOffset, FrameId, LinkAddress, Location, MachineId, Mode, Note, Object,
    ObjectKind, Reason, RuntimeAddress, Shift,
};

use super::code::ObjectCode;
use super::module::ModuleSearch;
use crate::CodeImage;
use crate::dwarf::SourceLocation;
use crate::elf::Segment;
use crate::file::SymbolFile;
use crate::fit::Fit;
use crate::table::{Hit, SymbolTable};

pub struct Binding {
    /// Its trials hold the evidence for and against each file.
    pub object: Object,
    pub frames: Vec<FrameId>,
    /// Overrides the recorded mode.
    pub mode: Option<Mode>,
    pub symbols: Symbols,
    pub notes: Vec<Note>,
    /// A module that a kallsyms names needs its own file only to be annotated.
    pub(super) deferred: Option<Box<ModuleSearch>>,
    pub(super) code: Option<Arc<ObjectCode>>,
}

pub enum Symbols {
    /// None were found. The object's trials tell why.
    Lacking,
    Withheld(Reason),
    /// The object is one function, which the recording names itself.
    Function {
        name: String,
        start: RuntimeAddress,
    },
    File(Box<BoundFile>),
}

/// A file laid over an object's addresses.
#[derive(Clone)]
pub struct BoundFile {
    pub file: Arc<SymbolFile>,
    pub layout: Layout,
    /// What a location's offset counts from, unless the layout is by segments.
    pub base: RuntimeAddress,
    /// The split debug file of a stripped one, and their functions together.
    pub split: Option<Arc<SymbolFile>>,
    pub(super) joined: OnceLock<Arc<SymbolTable>>,
    /// Has the DWARF that both lack.
    pub debug: Option<Companion>,
    /// Which module's symbols to take from a kallsyms.
    pub module: Option<String>,
    /// The recording shows that all of the frames lie in this object.
    pub is_mapped: bool,
    /// Only exported functions are known.
    pub is_stripped: bool,
}

/// A file of the same build as a bound one, or that one itself.
#[derive(Clone)]
pub struct Companion {
    pub file: Arc<SymbolFile>,
    /// From its addresses to those of the file that it belongs to, which a kallsyms has moved.
    pub shift: Shift,
}

/// The way from a frame's location to an address in the symbol file.
#[derive(Clone)]
pub enum Layout {
    Shifted(Shift),
    /// Each has a shift of its own, as a module's do.
    Sections(Vec<(Range<RuntimeAddress>, Shift)>),
    Segments(Vec<Segment>),
}

impl Binding {
    pub fn new(machine: MachineId, kind: ObjectKind, name: &str, frames: Vec<FrameId>) -> Self {
        let (name, path) = (name.into(), name.into());
        let object = Object { machine, kind, name, path, build_id: None, trials: Vec::new() };
        let (symbols, notes) = (Symbols::Lacking, Vec::new());
        Self { object, frames, mode: None, symbols, notes, deferred: None, code: None }
    }

    /// For frames that lie in nothing known.
    pub fn unknown(machine: MachineId, frames: Vec<FrameId>, reason: Option<Reason>) -> Self {
        let symbols = reason.map_or(Symbols::Lacking, Symbols::Withheld);
        Self { symbols, ..Self::new(machine, ObjectKind::Unknown, "[unknown]", frames) }
    }

    pub fn of(mut self, path: &str, build_id: Option<BuildId>) -> Self {
        (self.object.path, self.object.build_id) = (path.into(), build_id);
        self
    }

    pub fn in_mode(self, mode: Option<Mode>) -> Self {
        Self { mode, ..self }
    }

    pub fn file(&self) -> Option<&BoundFile> {
        if let Symbols::File(bound) = &self.symbols { Some(bound) } else { None }
    }

    pub fn set_file(&mut self, bound: BoundFile) {
        if bound.file.omits_statics {
            let message = format!(
                "{} lists no static functions, so their samples count for the function before them",
                bound.file.path.display()
            );
            let fix = "give the ELF file or its `nm` output, or compile with `-ffunction-sections`";
            self.notes.push(Note::warning("statics-unlisted", message).fix(fix));
        }
        self.symbols = Symbols::File(bound.into());
    }

    pub fn set_fit(&mut self, fit: &Fit, bound: BoundFile) {
        let outcome = fit.verdict.outcome(&fit.file, Some(fit.shift()), &[]);
        self.object.trials.insert(0, fit.candidate.trial(outcome));
        self.set_file(bound);
    }

    /// Frees the tables that nothing else shares. They are read again if they are needed.
    pub(super) fn shrink(&mut self) {
        let Symbols::File(bound) = &mut self.symbols else { return };
        bound.joined.take();
        let debug = bound.debug.as_mut().map(|debug| &mut debug.file);
        let files = debug.into_iter().chain(&mut bound.split).chain([&mut bound.file]);
        files.filter_map(Arc::get_mut).for_each(SymbolFile::shrink);
    }
}

impl BoundFile {
    pub fn new(file: &Arc<SymbolFile>, layout: Layout) -> Self {
        Self {
            file: file.clone(),
            layout,
            base: RuntimeAddress(0),
            split: None,
            joined: OnceLock::new(),
            debug: None,
            module: None,
            is_mapped: false,
            is_stripped: false,
        }
    }

    pub fn of(fit: &Fit) -> Self {
        // A stripped Linux still has its kallsyms.
        let is_stripped = fit.file.elf.as_ref().is_some_and(|elf| !elf.has_full_symbols())
            && !fit.file.os().is_known();
        Self { is_stripped, ..Self::new(&fit.file, Layout::Shifted(fit.shift())) }
    }

    pub fn link(&self, location: Location) -> Option<LinkAddress> {
        let address = match (location, &self.layout) {
            (Location::File(_, offset), Layout::Segments(segments)) => {
                return link_offset(segments, offset);
            }
            (Location::File(_, offset), _) => self.base + offset,
            (Location::Absolute(address) | Location::Loaded(_, address), _) => address,
        };
        let shift = match &self.layout {
            Layout::Shifted(shift) => shift,
            Layout::Sections(all) => &all.iter().find(|(range, _)| range.contains(&address))?.1,
            Layout::Segments(_) => return None,
        };
        Some(shift.undo(address))
    }

    /// The file that has the DWARF, if any has.
    pub fn dwarf(&self) -> Option<Companion> {
        let own = self.split.iter().chain([&self.file]).find(|file| file.has_dwarf());
        self.debug.clone().or(own.map(Companion::unmoved))
    }

    pub fn code(&self) -> CodeImage {
        let debug = self.dwarf().map(|it| it.file).filter(|it| !Arc::ptr_eq(it, &self.file));
        CodeImage::new(self.file.clone(), debug)
    }

    pub fn table(&self) -> &SymbolTable {
        match &self.split {
            Some(debug) => self.joined.get_or_init(|| self.file.joined_table(debug)),
            None => self.file.table(),
        }
    }

    pub fn thumb_bit(&self) -> u64 {
        self.file.family().map_or(0, Family::thumb_bit)
    }

    pub fn find(&self, address: LinkAddress) -> Option<Hit<'_>> {
        let table = self.table();
        let hit = if self.is_mapped { table.find_last(address) } else { table.find(address) };
        hit.filter(|hit| hit.module() == self.module.as_deref())
    }
}

impl Companion {
    pub fn unmoved(file: &Arc<SymbolFile>) -> Self {
        Self { file: file.clone(), shift: Shift::NONE }
    }

    /// Its own address for one of the bound file's.
    pub fn own_address(&self, bound: LinkAddress) -> LinkAddress {
        LinkAddress(bound.0.wrapping_sub(self.shift.0))
    }

    pub fn bound_address(&self, own: LinkAddress) -> LinkAddress {
        LinkAddress(own.0.wrapping_add(self.shift.0))
    }

    /// The inlined functions and the lines at some of the bound file's addresses, and a note on
    /// any flaw in the DWARF.
    pub fn locate(
        &self,
        addresses: impl Iterator<Item = LinkAddress>,
    ) -> (Vec<SourceLocation>, Option<Note>) {
        let addresses: Vec<_> = addresses.map(|it| self.own_address(it)).collect();
        let (locations, flaw) = self.file.locate(&addresses);
        (locations, flaw.map(|flaw| flaw.note(&self.file.path)))
    }
}

fn link_offset(segments: &[Segment], offset: FileOffset) -> Option<LinkAddress> {
    // A call that does not return may be the last thing in its segment.
    let holds = |it: &&Segment| it.is_code && (it.file.start..=it.file.end).contains(&offset);
    let segment = segments.iter().find(holds)?;
    Some(LinkAddress(segment.address.0.wrapping_add(offset.0 - segment.file.start.0)))
}
