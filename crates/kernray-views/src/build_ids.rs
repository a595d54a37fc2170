//! The build ids in a recording, laid out as `perf buildid-list` does.

use std::io::{self, Write};

use kernray_model::{ImageKind, Recording};
use rustc_hash::FxHashSet;

use crate::script::guest_spelling;
use crate::text::escaped;

/// With `only_hit`, just the images that some frame lies in.
pub fn write(out: &mut dyn Write, recording: &Recording, only_hit: bool) -> io::Result<()> {
    let hit: FxHashSet<_> =
        recording.frames.iter().map(|f| (f.machine, f.location.image())).collect();
    let mut seen = FxHashSet::default();
    for (index, image) in recording.images.iter().enumerate() {
        let Some(id) = image.build_id else { continue };
        let is_kernel = matches!(image.kind, ImageKind::Kernel { .. });
        // A kernel's frames are bare, so they name no image.
        let known_as = (!is_kernel).then(|| index.into());
        if only_hit && !hit.contains(&(image.machine, known_as)) {
            continue;
        }
        let role = recording.machines[image.machine].role;
        let path = guest_spelling(role, image.file_name()).unwrap_or_else(|| image.path.clone());
        if seen.insert((id, path.clone())) {
            writeln!(out, "{:40} {}", id.to_string(), escaped(&path))?;
        }
    }
    Ok(())
}
