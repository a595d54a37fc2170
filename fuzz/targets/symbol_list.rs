//! An oops or panic, then lists of symbols, linker maps, perf maps and lists of modules.

#![no_main]

use kernray_fuzz::files;
use kernray_fuzz::symbols::Files;

libfuzzer_sys::fuzz_target!(init: kernray_fuzz::start(), |input: &[u8]| {
    let files = files(input);
    let symbols = Files::new("perf-1.map", &files[1..]);
    symbols.symbolize(files[0]);
    symbols.name_kernels_and_programs();
    symbols.name_a_module();
});
