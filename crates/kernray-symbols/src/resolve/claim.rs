//! One object's frames, and the symbols that were found for them.

use std::ops::Range;
use std::sync::Arc;

use kernray_model::{
    BuildId, Family, FileOffset, FrameId, LinkAddress, Location, MachineId, Mode, Note, Object,
    ObjectKind, Reason, RuntimeAddress, Shift,
};

use crate::CodeImage;
use crate::dwarf::{Flaw, SourceLocation};
use crate::file::SymbolFile;
use crate::file::elf::Segment;
use crate::fit::image::Fit;
use crate::table::{Hit, SymbolTable};

pub struct Claim {
    pub object: Object,
    pub frames: Vec<FrameId>,
    /// Overrides the recorded mode.
    pub mode: Option<Mode>,
    pub symbols: Symbols,
    pub notes: Vec<Note>,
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
    Placed(Box<Placed>),
}

/// A file laid over an object's addresses.
pub struct Placed {
    pub file: Arc<SymbolFile>,
    pub layout: Layout,
    /// Replaces the file's own table, to take in a split debug file.
    pub table: Option<Arc<SymbolTable>>,
    /// Has the DWARF that the file lacks.
    pub debug: Option<DebugFile>,
    /// Which module's symbols to take from a kallsyms.
    pub module: Option<String>,
    /// The recording shows that all of the frames lie in this object.
    pub is_mapped: bool,
    /// Only exported functions are known.
    pub is_stripped: bool,
}

#[derive(Clone)]
pub struct DebugFile {
    pub file: Arc<SymbolFile>,
    /// From its addresses to those of the file that it belongs to, which a kallsyms has moved.
    pub shift: Shift,
}

/// The way from a frame's place to an address in the symbol file.
pub enum Layout {
    Shifted(Shift),
    /// Each stretch has a shift of its own, as a module's sections do.
    Pieces(Vec<(Range<RuntimeAddress>, Shift)>),
    Segments(Vec<Segment>),
}

impl Claim {
    pub fn new(machine: MachineId, kind: ObjectKind, name: &str, frames: Vec<FrameId>) -> Self {
        let object = Object {
            machine,
            kind,
            name: name.into(),
            path: name.into(),
            build_id: None,
            trials: Vec::new(),
        };
        Self { object, frames, mode: None, symbols: Symbols::Lacking, notes: Vec::new() }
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

    pub fn take(&mut self, placed: Placed) {
        if placed.file.omits_statics {
            let message = format!(
                "{} lists no static functions, so their samples count for the function before them",
                placed.file.path.display()
            );
            let fix = "give the ELF file or its `nm` output, or compile with `-ffunction-sections`";
            self.notes.push(Note::warning("statics-unlisted", message).fix(fix));
        }
        self.symbols = Symbols::Placed(placed.into());
    }

    pub fn take_fit(&mut self, fit: &Fit) {
        self.take_fit_as(fit, Layout::Shifted(fit.shift));
    }

    /// For frames that do not all lie where the fit's shift puts them.
    pub fn take_fit_as(&mut self, fit: &Fit, layout: Layout) {
        let outcome = fit.verdict.outcome(&fit.file, Some(fit.shift), &[]);
        self.object.trials.insert(0, fit.candidate.trial(outcome));
        self.take(Placed::new(&fit.file, layout));
    }
}

impl Placed {
    pub fn new(file: &Arc<SymbolFile>, layout: Layout) -> Self {
        Self {
            file: file.clone(),
            layout,
            table: None,
            debug: None,
            module: None,
            is_mapped: false,
            is_stripped: false,
        }
    }

    pub fn link(&self, place: Location) -> Option<LinkAddress> {
        let address = RuntimeAddress(place.number());
        match &self.layout {
            Layout::Shifted(shift) => Some(shift.undo(address)),
            Layout::Pieces(pieces) => pieces
                .iter()
                .find(|(range, _)| range.contains(&address))
                .map(|(_, shift)| shift.undo(address)),
            Layout::Segments(segments) => {
                let offset = FileOffset(place.number());
                // A call that does not return may be the last thing in its segment.
                let holds = |segment: &&Segment| {
                    segment.is_code && (segment.file.start..=segment.file.end).contains(&offset)
                };
                let segment = segments.iter().find(holds)?;
                Some(LinkAddress(segment.address.0.wrapping_add(offset.0 - segment.file.start.0)))
            }
        }
    }

    /// The file that has the DWARF, if any has.
    pub fn dwarf_file(&self) -> Option<&SymbolFile> {
        let file = self.debug.as_ref().map_or(&self.file, |debug| &debug.file);
        file.has_dwarf().then_some(file)
    }

    /// The inlined functions and the lines at some of the file's addresses.
    pub fn locate(&self, addresses: &[LinkAddress]) -> (Vec<SourceLocation>, Option<Flaw>) {
        let Some(DebugFile { file, shift }) = &self.debug else {
            return self.file.locate(addresses);
        };
        let moved = addresses.iter().map(|address| shift.undo(RuntimeAddress(address.0)));
        file.locate(&moved.collect::<Vec<_>>())
    }

    pub fn code(&self) -> CodeImage {
        CodeImage::new(self.file.clone(), self.debug.as_ref().map(|debug| debug.file.clone()))
    }

    pub fn table(&self) -> &SymbolTable {
        self.table.as_deref().unwrap_or_else(|| self.file.table())
    }

    /// 1 on ARM, where Thumb code has odd return addresses, and in some lists odd symbols too.
    pub fn thumb_bit(&self) -> u64 {
        (self.file.family() == Some(Family::Arm)).into()
    }

    pub fn find(&self, address: LinkAddress) -> Option<Hit<'_>> {
        let table = self.table();
        let hit = if self.is_mapped { table.find_last(address) } else { table.find(address) };
        hit.filter(|hit| hit.module() == self.module.as_deref())
    }
}
