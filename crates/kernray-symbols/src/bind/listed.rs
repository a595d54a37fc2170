//! The functions that a recording lists itself, as simpleperf's do. They serve where no file fits.

use std::sync::Arc;

use kernray_model::{Recording, Shift, Trial};

use super::{Binding, BoundFile, Layout, Symbols};
use crate::file::SymbolFile;
use crate::table::{SymbolBinding, TableBuilder};

pub fn fall_back(recording: &Recording, binding: &mut Binding) {
    let listed = recording.listed_functions.get(&binding.object.path);
    let Some(functions) = listed.filter(|_| matches!(binding.symbols, Symbols::Lacking)) else {
        return;
    };
    let mut builder = TableBuilder::default();
    for function in functions.iter().filter(|function| function.size > 0) {
        builder.add_code(
            function.start,
            function.size,
            function.name.as_bytes(),
            SymbolBinding::Global,
        );
    }
    let file = Arc::new(SymbolFile::listing(binding.object.path.as_ref(), builder.finish()));
    binding.object.trials.push(Trial::of_recording("it lists the functions that have samples"));
    binding.set_file(BoundFile::new(&file, Layout::Shifted(Shift::NONE)));
}
