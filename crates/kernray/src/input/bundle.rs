//! Between a bundle and the recording and symbols in it.

use std::io::{self, Write};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use kernray_files::Allowance;
use kernray_formats::bundle::Bundle;
use kernray_model::Note;
use kernray_model::words::counted;

use super::{Contents, label};

/// What a bundle holds; any other recording as it is. `name` is the bundle's own.
pub fn unpack(
    name: &str,
    stored: Contents,
    is_cut: bool,
    allowance: &mut Allowance,
    notes: &mut Vec<Note>,
) -> Result<Contents> {
    let [(_, archive)] = &stored.parts[..] else { return Ok(stored) };
    if !Bundle::recognise(&archive.head(512)?) {
        return Ok(stored);
    }
    let (Bundle { written, parts, symbols }, missing) = Bundle::read(archive, is_cut, allowance)?;
    if missing > 0 && !is_cut {
        let message = format!(
            "the bundle is damaged, which costs {}",
            counted(missing as u64, "symbol file")
        );
        notes.push(
            Note::warning("saved-symbols-unreadable", message)
                .fix("copy it again, or give the files yourself"),
        );
    }
    let packed = symbols.into_iter().filter_map(|(label, file)| label::unpack(name, label, file));
    let written = UNIX_EPOCH.checked_add(Duration::from_secs(written)).unwrap_or(stored.written);
    Ok(Contents { parts, written, packed: packed.collect() })
}

pub fn write(contents: Contents, out: &mut dyn Write) -> io::Result<()> {
    let symbols = contents.packed.into_iter().map(|file| (label::of(&file), file.contents));
    // Rounded up, so that no file seems to have changed after the recording that did not.
    let written = contents.written.duration_since(UNIX_EPOCH).map_or(0, |age| age.as_secs() + 1);
    Bundle { written, parts: contents.parts, symbols: symbols.collect() }.write(out)
}
