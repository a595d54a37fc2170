//! A tracepoint's format file, or whole tracing data, and then payloads.

#![no_main]

use kernray_formats::tracepoint;
use kernray_model::PrintPayload;

const SIGNATURE: &[u8] = b"\x17\x08\x44tracing";

/// The format's length chooses the byte order and the word size.
fn tracing_data(format: &[u8]) -> Vec<u8> {
    let (is_big_endian, word) = (format.len() & 1 == 1, 4 << (format.len() >> 1 & 1));
    let number = |number: usize, size: usize| {
        let mut bytes = (number as u64).to_le_bytes()[..size].to_vec();
        if is_big_endian {
            bytes.reverse();
        }
        bytes
    };
    let header = [SIGNATURE, b"0.5\0", &[is_big_endian.into(), word], &number(4096, 4)].concat();
    // Two headers with no names and no contents, and then one of ftrace's own events.
    [header, vec![0; 18], number(1, 4), number(format.len(), 8), format.into()].concat()
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let files = kernray_fuzz::files(input);
    let data = if input.starts_with(SIGNATURE) { files[0].into() } else { tracing_data(files[0]) };
    for format in tracepoint::formats(&data) {
        for payload in &files[1..] {
            format.print(
                payload,
                &|address| (address % 2 == 0).then_some(("f", 1)),
                &mut Vec::new(),
            );
            format.code(payload).count();
            format.labels().iter().for_each(|label| _ = format.value(label, payload, |_| None));
        }
    }
});
