//! The functions that a recording lists itself: simpleperf's, and those that `vm` read from a
//! guest's memory. They serve where no file fits.

use std::sync::Arc;

use kernray_model::{ImageId, ListedFunction, Recording, Shift, Trial};

use super::{Binding, BoundFile, Layout, Symbols};
use crate::file::SymbolFile;
use crate::table::{SymbolBinding, TableBuilder};

pub fn fall_back(recording: &Recording, binding: &mut Binding) {
    let listed = recording.listed_functions.get(&binding.object.path);
    if let Some(functions) = listed.filter(|_| matches!(binding.symbols, Symbols::Lacking)) {
        let bound = as_file(&binding.object.path, functions);
        binding.object.trials.push(Trial::of_recording("it lists the functions that have samples"));
        binding.set_file(bound);
    }
}

/// What was read of an image from memory.
pub fn from_memory(recording: &Recording, image: ImageId) -> Option<&[ListedFunction]> {
    recording.seen_functions.get(&image).map(Vec::as_slice)
}

pub fn bind_from_memory(binding: &mut Binding, bound: BoundFile) {
    let trial = Trial::of_recording("the recorder read its symbols from the guest's memory");
    binding.object.trials.insert(0, trial);
    binding.set_file(bound);
}

pub fn as_file(path: &str, functions: &[ListedFunction]) -> BoundFile {
    let mut builder = TableBuilder::default();
    for ListedFunction { start, size, name } in functions.iter().filter(|it| it.size > 0) {
        builder.add_code(*start, *size, name.as_bytes(), SymbolBinding::Global);
    }
    let file = Arc::new(SymbolFile::listing(path.as_ref(), builder.finish()));
    BoundFile::new(&file, Layout::Shifted(Shift::NONE))
}
