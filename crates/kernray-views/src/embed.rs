//! Puts someone else's text into HTML or SVG.

use std::io::{self, BufWriter, Write};

use base64::prelude::BASE64_STANDARD;
use base64::write::EncoderStringWriter;
use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::Value;

use crate::text::escaped;

/// As the content of an element.
pub fn markup(text: &str) -> String {
    let safe = escaped(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    // XML has no way to spell these.
    safe.replace('\u{fffe}', r"\u{fffe}").replace('\u{ffff}', r"\u{ffff}")
}

/// Data for a script, compressed. As Base64, no name in it ever meets the markup's parser.
pub fn packed(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<String> {
    let text = EncoderStringWriter::new(&BASE64_STANDARD);
    let mut out = BufWriter::new(GzEncoder::new(text, Compression::new(2)));
    write(&mut out)?;
    Ok(out.into_inner().map_err(|it| it.into_error())?.finish()?.into_inner())
}

/// A script shows every string as text, where only control characters could still mislead.
pub fn escape_all(value: &mut Value) {
    match value {
        Value::String(text) => *text = escaped(text).into_owned(),
        Value::Array(items) => items.iter_mut().for_each(escape_all),
        Value::Object(fields) => fields.values_mut().for_each(escape_all),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_never_markup() {
        assert_eq!(markup("<a>&\0\u{ffff}"), r"&lt;a&gt;&amp;\u{0}\u{ffff}");
    }
}
