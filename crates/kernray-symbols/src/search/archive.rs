//! What `perf archive` writes: part of a build-id cache, as a tar file to unpack into another.

use std::collections::hash_map::Entry;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use bzip2::Compression;
use bzip2::write::BzEncoder;
use kernray_model::BuildId;
use rustc_hash::{FxHashMap, FxHashSet};
use tar::{EntryType, Header};

use super::cache::{KERNEL, by_build_id};
use super::{Candidate, Packed, without_root};
use crate::file::Kind;

pub struct Archive<'a> {
    files: Vec<(Filing, &'a Packed)>,
    /// No build id is known to be theirs.
    pub left_out: Vec<&'a Packed>,
}

/// The build id, the path and the kind under which a cache holds a file.
type Filing = (BuildId, PathBuf, &'static str);

impl<'a> Archive<'a> {
    pub fn of(files: &'a [Packed]) -> Self {
        let (mut archive, mut seen) =
            (Self { files: Vec::new(), left_out: Vec::new() }, FxHashSet::default());
        for file in files {
            match filing(file) {
                Some(filing) if seen.insert((filing.0, filing.2)) => {
                    archive.files.push((filing, file))
                }
                Some(_) => {}
                None => archive.left_out.push(file),
            }
        }
        archive
    }

    pub fn file_count(&self) -> usize {
        self.files.len()
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut tar = tar::Builder::new(BzEncoder::new(out, Compression::default()));
        let mut folders = FxHashMap::default();
        for ((id, path, kind), file) in &self.files {
            // A program and its debug file share the folder of whichever came first.
            let folder = match folders.entry(id) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => {
                    let (folder, link) = (path.join(id.to_string()), by_build_id(*id));
                    let target = Path::new("../..").join(&folder);
                    tar.append_link(&mut header(EntryType::Symlink, 0), link, target)?;
                    new.insert(folder)
                }
            };
            let contents = file.contents.clone().decompressed()?;
            let mut header = header(EntryType::Regular, contents.len());
            tar.append_data(&mut header, folder.join(kind), contents.reader())?;
        }
        tar.into_inner()?.finish().map(drop)
    }
}

fn filing(packed: &Packed) -> Option<Filing> {
    let candidate = Candidate::packed(packed);
    let path = without_root(&packed.given.path);
    let file = candidate.file().ok()?;
    let id = file.build_id.or(packed.build_id)?;
    match &file.elf {
        _ if file.kind == Kind::List => {
            packed.given.is_kernel.then(|| (id, KERNEL.into(), "kallsyms"))
        }
        _ if path.ends_with("[vdso]") => Some((id, "[vdso]".into(), "vdso")),
        Some(elf) if elf.is_debug_only() => Some((id, path, "debug")),
        _ => Some((id, path, "elf")),
    }
}

fn header(kind: EntryType, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_mode(0o600);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |it| it.as_secs()));
    header
}
