//! perf takes a program's inode when it is mapped, but reads its build id from its path at the end.

use std::time::Duration;

use kernray_model::{Image, ImageKind, Note};

use super::Binder;
use crate::search::{Origin, inode, status_changed};

/// How long perf may take from its last sample to closing its file.
const SLACK: Duration = Duration::from_secs(5);

/// The file that has a program's recorded build id is not the one that was mapped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OtherFile {
    /// It came while recording, so the id is of a file that never ran.
    Replaced,
    /// The program ran in a container or chroot, from which perf may or may not have read the id.
    Elsewhere,
}

pub fn other_file(binder: &Binder, image: &Image) -> Option<OtherFile> {
    let (finder, header, id) = (binder.finder, &binder.recording.header, image.build_id?);
    let ImageKind::Program { inode: Some(recorded), .. } = image.kind else { return None };
    let mut found = finder.made_here().then(|| finder.program(&image.path, None))?.into_iter();
    let here = found.find(|it| it.origin == Origin::ThisMachine && !it.is_forced)?;
    let metadata = here.given.path.metadata().ok().filter(|it| inode(it) != Some(recorded))?;
    // A file that came after the recording is not the one that perf read.
    let age = header.written?.duration_since(status_changed(&metadata)?).ok()?;
    let length = header.span.as_ref().map_or(0, |span| span.end().saturating_sub(*span.start()));
    let is_new = age < Duration::from_nanos(length) + SLACK;
    (here.file().ok()?.build_id == Some(id)).then_some(if is_new {
        OtherFile::Replaced
    } else {
        OtherFile::Elsewhere
    })
}

pub fn doubt(path: &str) -> Note {
    let message =
        format!("{path} is not the file that was mapped, so the names may be another program's");
    Note::warning("other-inode", message)
        .fix("record with `kernray record` or `perf record --buildid-mmap`")
}
