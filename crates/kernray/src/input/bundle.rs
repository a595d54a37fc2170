//! Between a bundle and the recording and symbols in it.

use std::io::{self, Write};
use std::path::{Component, Path};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use kernray_formats::bundle::{Bundle, Label};
use kernray_model::BuildId;
use kernray_symbols::{Given, Packed, Placement, Scope};

use super::Contents;

/// What a bundle holds; any other recording as it is. `name` is the bundle's own.
pub fn unpack(name: &str, stored: Contents) -> Result<Contents> {
    let [(_, archive)] = &stored.parts[..] else { return Ok(stored) };
    if !Bundle::recognise(&archive.head(512)?) {
        return Ok(stored);
    }
    let Bundle { written, parts, symbols } = Bundle::read(archive)?;
    let packed = symbols.into_iter().filter_map(|(label, contents)| {
        let inside =
            Path::new(&label.path).components().filter(|part| matches!(part, Component::Normal(_)));
        let given = Given {
            path: Path::new(name).components().chain(inside).collect(),
            scope: Scope::parse(&label.machine)?,
            placement: label.place.as_deref().and_then(Placement::parse),
            is_kernel: label.is_kernel,
        };
        let build_id = label.build_id.as_deref().and_then(BuildId::from_hex);
        Some(Packed { given, contents, build_id, is_forced: label.is_forced })
    });
    let written = UNIX_EPOCH.checked_add(Duration::from_secs(written)).unwrap_or(stored.written);
    Ok(Contents { parts, written, packed: packed.collect() })
}

pub fn write(contents: Contents, out: &mut dyn Write) -> io::Result<()> {
    let symbols = contents.packed.into_iter().filter_map(
        |Packed { given, contents, build_id, is_forced }| {
            let Scope::Only(machine) = given.scope else { return None };
            let label = Label {
                path: given.path.to_string_lossy().into(),
                machine: machine.to_string(),
                is_kernel: given.is_kernel,
                place: given.placement.map(|place| place.to_string()),
                build_id: build_id.map(|id| id.to_string()),
                is_forced,
            };
            Some((label, contents))
        },
    );
    // Rounded up, so that no file seems to have changed after the recording that did not.
    let written = contents.written.duration_since(UNIX_EPOCH).map_or(0, |age| age.as_secs() + 1);
    Bundle { written, parts: contents.parts, symbols: symbols.collect() }.write(out)
}
