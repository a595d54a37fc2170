//! A perf.data, then the `data.N` files of its folder form, or symbol files.

#![no_main]

use kernray_files::Blob;
use kernray_fuzz::{files, recording};

libfuzzer_sys::fuzz_target!(init: kernray_fuzz::start(), |input: &[u8]| {
    let files = files(input);
    let (symbols, parts): (Vec<&[u8]>, Vec<_>) =
        files[1..].iter().partition(|file| file.starts_with(b"\x7fELF") || file.is_ascii());
    let parts = parts.iter().map(|&part| ("data.0".into(), Blob::Memory(part.into()))).collect();
    _ = recording::perf_data(Blob::Memory(files[0].into()), parts, recording::forced(&symbols));
});
