//! A `.ko`, then a kallsyms and lists of load addresses that place it.

#![no_main]

use kernray_fuzz::files;
use kernray_fuzz::symbols::Files;

libfuzzer_sys::fuzz_target!(init: kernray_fuzz::start(), |input: &[u8]| {
    let symbols = Files::new("m.ko", &files(input));
    symbols.name_a_module();
    symbols.symbolize(b"heavy+0x4/0x10 [m]\nffffffffc0000020");
});
