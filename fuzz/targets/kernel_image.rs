//! A kernel as it is booted, or as an ELF or PE file with its DWARF and unwind tables. Then the file
//! that lies beside it: its PDB, its map or its split DWARF.

#![no_main]

use std::fs;

use kernray_fuzz::symbols::Files;
use kernray_fuzz::{files, scratch};
use kernray_probe::Symtab;

libfuzzer_sys::fuzz_target!(init: kernray_fuzz::start(), |input: &[u8]| {
    let files = files(input);
    for path in ["first.pdb", "first.map", "first.dwo", "first.dwp"].map(scratch) {
        files.get(1).inspect(|beside| fs::write(path, beside).unwrap());
    }
    let symbols = Files::new("first", &files[..1]);
    symbols.name_kernels_and_programs();
    symbols.unwind();
    symbols.embed();
    if let Some(table) = Symtab::new(input) {
        (0..64).for_each(|step| _ = table.caller_at(0x10_0000 + 32 * step));
    }
});
