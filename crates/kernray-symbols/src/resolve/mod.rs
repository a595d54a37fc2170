//! Names a recording's frames by its bindings, and says why the others have no name.

mod assemble;
mod findings;
mod fixes;
mod functions;
mod naming;
mod unnamed;

use kernray_model::{Names, Note, Profile, Recording};

use crate::bind::{Binder, Bindings};

/// How functions are shown.
#[derive(Clone, Copy, Debug, Default)]
pub struct Style {
    /// Count `f.cold`, `f.isra.0` and the like as `f`.
    pub merge_clones: bool,
    pub keep_mangled: bool,
    /// Show inlined functions, and source lines with them.
    pub inlines: bool,
    /// Find source lines even without inlined functions.
    pub lines: bool,
}

impl Style {
    fn needs_dwarf(self) -> bool {
        self.inlines || self.lines
    }
}

pub fn resolve(recording: &Recording, bindings: &Bindings, style: Style) -> Names {
    let binder = Binder::new(bindings, recording, style.needs_dwarf());
    let named = binder.read_all(|binding| naming::name(binding, recording, style));
    let mut names = assemble::assemble(recording, named);
    names.notes.extend(findings::notes(&binder, &names));
    names
}

/// A reason and a fix for each missing name that the profile's notes pass over.
pub fn minor_notes(profile: &Profile, bindings: &Bindings) -> Vec<Note> {
    findings::minor_notes(&Binder::new(bindings, &profile.recording, false), &profile.names)
}
