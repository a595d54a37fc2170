//! Holds the given files against what a text says about its kernel.

use kernray_model::lookup::{KernelOffset, ReportedKernel};
use kernray_model::{BuildId, Note, Shift};

use super::{Miss, Symbolizer};
use crate::bind::Layout;
use crate::bind::unrecorded::SourceId;
use crate::file::SymbolFile;

impl Symbolizer {
    /// A function's size often stays the same from one release to the next, and its lines do not.
    pub(super) fn check_build(
        &mut self,
        id: SourceId,
        kernel: &ReportedKernel,
        build_id: Option<BuildId>,
    ) -> Result<(), Miss> {
        let bound = &self.sources[id].bound;
        let path = bound.file.path.display();
        match (build_id.zip(bound.file.build_id), &kernel.release) {
            (Some((printed, own)), _) if printed != own => Err(Miss::wrong_build(format!(
                "{path} has the build id {own}, and the text gives {printed}"
            ))),
            (None, Some(printed)) => {
                let read = || release(&bound.file).or_else(|| release(&bound.dwarf()?.file));
                match self.releases.entry(id).or_insert_with(read) {
                    Some(own) if **own != **printed => Err(Miss::wrong_build(format!(
                        "{path} is of Linux {own}, and the text is from {printed}"
                    ))),
                    _ => Ok(()),
                }
            }
            _ => Ok(()),
        }
    }

    /// How far a file has yet to be moved. The user may have done so, and a kallsyms needs none.
    pub(super) fn kaslr(&self, id: SourceId, offset: Option<KernelOffset>) -> Shift {
        let bound = &self.sources[id].bound;
        let (Some(KernelOffset { shift, from }), Layout::Shifted(Shift::NONE)) =
            (offset, &bound.layout)
        else {
            return Shift::NONE;
        };
        let table = bound.table();
        let text = table.landmarks.get("_text").or_else(|| Some(table.functions().next()?.0));
        let is_unmoved = match from.zip(text) {
            Some((from, text)) => text.0.abs_diff(from.0) < text.0.abs_diff(shift.apply(from).0),
            None => bound.file.elf.is_some(),
        };
        if is_unmoved { shift } else { Shift::NONE }
    }

    /// On a console, the offset arrives only after the addresses that needed it were answered.
    pub fn notice_offset(&mut self, offset: Option<KernelOffset>) {
        if offset.is_none() {
            return;
        }
        for id in std::mem::take(&mut self.asked_without_offset) {
            let (shift, path) = (self.kaslr(id, offset), &self.sources[id].bound.file.path);
            if shift != Shift::NONE {
                let message = "the kernel's offset came after its addresses were answered, so those answers are wrong";
                let fix = format!(
                    "give the text as a file, `< FILE`, or add `@{shift}` to {}",
                    path.display()
                );
                self.note(Note::warning("late-offset", message).fix(fix));
            }
        }
    }
}

/// A module from outside the kernel's tree may be loaded by later releases too.
fn release(file: &SymbolFile) -> Option<String> {
    match &file.elf {
        Some(elf) if file.is_module() => elf.module_info("intree").and(file.release.clone()),
        Some(elf) if file.release.is_none() => {
            crate::file::kernel_image::release(&elf.loaded(elf.data_symbol(b"linux_banner")?, 256)?)
        }
        _ => file.release.clone(),
    }
}
