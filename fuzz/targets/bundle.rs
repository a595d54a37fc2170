//! A bundle, compressed or not, and all that it holds.

#![no_main]

use kernray_files::{Allowance, Blob};
use kernray_formats::bundle::Bundle;
use kernray_formats::stream::Dialect;
use kernray_fuzz::recording;

const BLOCK: usize = 512;

libfuzzer_sys::fuzz_target!(init: kernray_fuzz::start(), |input: &[u8]| {
    open(with_right_checksums(input));
});

fn open(bytes: Vec<u8>) -> Option<()> {
    let allowance = &mut Allowance::of(bytes.len() as u64);
    let stored = Blob::Memory(bytes);
    let salvaged = || Some((Bundle::salvage(&stored)?.0, false));
    let (archive, is_cut) = stored.clone().decompressed_up_to_a_cut().ok().or_else(salvaged)?;
    let (Bundle { parts, symbols, .. }, _) =
        Bundle::read(&archive, is_cut || archive.len() % 2 == 1, allowance).ok()?;
    let ((_, main), others) = parts.split_first()?;
    recording::perf_data(main.clone(), others.into(), symbols.clone())
        .or_else(|_| recording::stream(main.clone(), Dialect::Kray, symbols))
        .ok()
}

/// No mutation of a tar header would get past its checksum.
fn with_right_checksums(archive: &[u8]) -> Vec<u8> {
    let mut archive = archive.to_vec();
    for header in archive.chunks_exact_mut(BLOCK).filter(|it| it[257..].starts_with(b"ustar")) {
        header[148..156].fill(b' ');
        let sum: u32 = header.iter().copied().map(u32::from).sum();
        header[148..156].copy_from_slice(format!("{sum:07o}\0").as_bytes());
    }
    archive
}
