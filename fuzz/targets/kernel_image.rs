//! A kernel as it is booted, or as an ELF file with its DWARF and unwind tables.

#![no_main]

use kernray_fuzz::symbols::Files;

libfuzzer_sys::fuzz_target!(init: kernray_fuzz::start(), |input: &[u8]| {
    let symbols = Files::new("first", &[input]);
    symbols.name_kernels_and_programs();
    symbols.unwind();
});
