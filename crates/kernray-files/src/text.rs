//! Text as people save it: UTF-8, or the UTF-16 that PowerShell's `>` writes.
//!
//! What is not UTF-16 loses only its byte-order mark, so names in other encodings keep their bytes.

use std::io::{self, BufRead, Read};

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use encoding_rs_io::DecodeReaderBytesBuilder;

/// The encoding, and the length of the byte-order mark.
fn encoding(head: &[u8]) -> (&'static Encoding, usize) {
    Encoding::for_bom(head).unwrap_or(match head {
        [1..=127, 0, 1..=127, 0, 1..=127, 0, ..] => (UTF_16LE, 0),
        [0, 1..=127, 0, 1..=127, 0, 1..=127, ..] => (UTF_16BE, 0),
        _ => (UTF_8, 0),
    })
}

pub fn decode(mut bytes: Vec<u8>) -> Vec<u8> {
    let (encoding, mark) = encoding(&bytes);
    if encoding == UTF_8 {
        bytes.drain(..mark);
        return bytes;
    }
    let whole_units = &bytes[mark..bytes.len() & !1];
    encoding.decode_without_bom_handling(whole_units).0.into_owned().into_bytes()
}

/// [`decode`] for a pipe. It waits for no more input than its own reader does.
pub fn decoder<'a>(mut input: impl BufRead + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let (encoding, mark) = encoding(input.fill_buf()?);
    input.consume(mark);
    if encoding == UTF_8 {
        return Ok(Box::new(input));
    }
    Ok(Box::new(DecodeReaderBytesBuilder::new().encoding(Some(encoding)).build(input)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_and_a_pipe_are_decoded_alike() {
        let cases: [(&[u8], &[u8]); 6] = [
            (b"\xef\xbb\xbfabc\xe9", b"abc\xe9"),
            (b"abc\xe9", b"abc\xe9"),
            (b"\xff\xfe\xe9\0a\0", "éa".as_bytes()),
            (b"\xfe\xff\0\xe9\0a", "éa".as_bytes()),
            (b"a\0b\0c\0\xe9\0", "abcé".as_bytes()),
            (b"\0a\0b\0c\0\xe9", "abcé".as_bytes()),
        ];
        for (saved, expected) in cases {
            let mut piped = Vec::new();
            decoder(saved).unwrap().read_to_end(&mut piped).unwrap();
            assert_eq!([decode(saved.into()), piped], [expected, expected]);
        }
    }
}
