//! Says what a file that is no recording seems to be instead.

use kernray_files::text;

use crate::Error;

const RECORD: &str = "name a file written by `perf record`";
const UNPACK: &str = "unpack it and name the recording inside";
const SYMBOLS: &str = "give it with --symbols-from, and the recording with -i";

pub fn not_a_recording(head: &[u8]) -> Error {
    let decoded = text::decode(head.into());
    let (text, is_text) = (String::from_utf8_lossy(&decoded), !decoded.contains(&0));
    let starts_with_address = |line: &str| {
        line.split_once(' ')
            .is_some_and(|(word, _)| word.len() >= 8 && word.bytes().all(|b| b.is_ascii_hexdigit()))
    };
    let (seems, advice) = match head {
        [] => ("empty", "the recorder wrote nothing, so look at what it printed and record again"),
        [0x7f, b'E', b'L', b'F', ..] => ("an ELF file", SYMBOLS),
        [b'P', b'K', 3, 4, ..] => ("a zip archive", UNPACK),
        [b'B', b'Z', b'h', ..] => ("compressed with bzip2", UNPACK),
        _ if head.get(257..262) == Some(b"ustar") => ("a tar archive", UNPACK),
        _ if head.iter().all(|&byte| byte == 0) => {
            ("all zeros", "the machine may have stopped before it was written out, so record again")
        }
        _ if text.starts_with("PERFILE2") && decoded.len() < head.len() => (
            "a recording that a shell turned into UTF-16 text",
            "copy it again as binary, without `>` in PowerShell",
        ),
        _ if text.lines().next().is_some_and(starts_with_address) => ("a symbol list", SYMBOLS),
        _ if is_text && text.contains("Overhead") => ("the text of a report", RECORD),
        _ if is_text => {
            ("text", "a log must hold the probe's stream, or lines of `KRAY CPU ADDRESS...`")
        }
        [1..=128, 0, 0, 0, 0 | 1, 0, 0, 0, _, _, _, _, _, _, 0xff, 0xff, ..] => {
            ("Managarm's profile", "add `--input-format managarm`")
        }
        _ => ("binary data of another kind", RECORD),
    };
    Error::NotARecording { seems, advice }
}
