//! A `.kray` stream, a log with samples in it, or Managarm's words; then symbol files.

#![no_main]

use std::io;

use kernray_capture::listen::Receiver;
use kernray_files::Blob;
use kernray_formats::stream::wire::{CRC_START, END, START, check_bytes, crc};
use kernray_formats::stream::{Dialect, Slicer};
use kernray_fuzz::{files, recording};
use kernray_symbols::Search;

libfuzzer_sys::fuzz_target!(init: kernray_fuzz::start(), |input: &[u8]| {
    let files = files(input);
    let bytes = with_right_checks(files[0]);
    let search = Search::default();
    let (mut receiver, mut slicer) = (Receiver::new(&search), Slicer::default());
    for portion in bytes.chunks(100.max(bytes.len() / 8)) {
        receiver.push(portion, &mut io::sink(), &mut |_| {}).unwrap();
        slicer.push(portion);
        slicer.take();
    }
    for dialect in [Dialect::Kray, Dialect::Managarm] {
        _ = recording::stream(Blob::Memory(bytes.clone()), dialect, recording::forced(&files[1..]));
    }
});

/// No mutation would get past a frame's check. One with text inside it is left damaged.
fn with_right_checks(stream: &[u8]) -> Vec<u8> {
    let mut stream = stream.to_vec();
    for frame in stream.split_mut(|&byte| byte == START).skip(1) {
        if let Some(end) = memchr::memchr(END, frame)
            && let Some((body, check)) = frame[..end].split_last_chunk_mut()
        {
            *check = check_bytes(body.iter().copied().fold(CRC_START, crc));
        }
    }
    stream
}
