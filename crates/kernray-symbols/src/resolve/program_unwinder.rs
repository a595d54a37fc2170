//! Unwinds the stacks that a recording copied from its programs.

use std::sync::OnceLock;

use kernray_model::unwind::{Caller, Memory, Registers, StackEnd, Unwind};
use kernray_model::{ImageId, ImageKind, Location, Recording, RuntimeAddress};

use super::claim::{Placed, Symbols};
use super::{Context, Style, debug_file, program};
use crate::CodeImage;
use crate::file::elf::arm::{Content, ContentMap};
use crate::once::racing;
use crate::search::Search;
use crate::unwind::{Code, walk};

/// Finds each program's file as naming does, when a stack first leads into it.
pub struct ProgramUnwinder<'a> {
    context: Context<'a>,
    /// One for each of the recording's images.
    programs: Vec<OnceLock<Option<Program>>>,
}

struct Program {
    placed: Box<Placed>,
    image: CodeImage,
    content: ContentMap,
}

impl<'a> ProgramUnwinder<'a> {
    /// `outline` needs no samples.
    pub fn new(outline: &'a Recording, search: &'a Search) -> Self {
        // `.debug_frame` goes with the rest of the DWARF.
        let context = Context::new(outline, search, Style { lines: true, ..Style::default() });
        Self { context, programs: outline.images.iter().map(|_| OnceLock::new()).collect() }
    }

    fn program(&self, id: ImageId) -> Option<&Program> {
        let (context, image) = (&self.context, &self.context.recording.images[id]);
        let open = || {
            matches!(image.kind, ImageKind::Program { .. } | ImageKind::Vdso).then_some(())?;
            let claim = program::claim(context, image.machine, image, Vec::new());
            let Symbols::Placed(placed) = debug_file::attach(context, claim).symbols else {
                return None;
            };
            let image = placed.code();
            Some(Program { placed, content: ContentMap::of(image.elves()), image })
        };
        racing(&self.programs[id.index()], open).as_ref()
    }

    fn code(&self, place: Location) -> Code<'_> {
        let Some(image) = place.image() else { return Code::Unmapped };
        let Some(Program { placed, image, .. }) = self.program(image) else {
            return Code::WithoutFile;
        };
        placed.link(place).map_or(Code::Unmapped, |address| Code::Known(image, address))
    }

    /// A sample's registers do not include the one that tells.
    fn is_thumb(&self, place: Location) -> Option<bool> {
        let Program { placed, content, .. } = self.program(place.image()?)?;
        Some(content.at(placed.link(place)?) == Content::Thumb)
    }
}

impl Unwind for ProgramUnwinder<'_> {
    fn unwind(
        &self,
        registers: &Registers,
        memory: &mut dyn Memory,
        place: &dyn Fn(RuntimeAddress) -> Location,
        callers: &mut Vec<Caller>,
    ) -> StackEnd {
        let mut registers = *registers;
        if registers.arch.has_thumb() {
            let by_symbols = || self.is_thumb(place(registers.pc));
            registers.is_thumb = !registers.pc.0.is_multiple_of(4) || by_symbols() == Some(true);
        }
        walk(&registers, memory, &|address| self.code(place(address)), callers)
    }
}
