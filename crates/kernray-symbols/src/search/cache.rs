//! The build-id cache, in the layout that perf shares: each file lies at `PATH/ID/elf` (or
//! `kallsyms`, `vdso`, `debug`), and `.build-id/xx/yyy` is a link to its folder.

use std::fs;
use std::io;
#[cfg(unix)]
use std::os::unix::fs::symlink as link_folder;
#[cfg(windows)]
use std::os::windows::fs::symlink_dir as link_folder;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use kernray_files::Blob;
use kernray_model::BuildId;

use super::{Candidate, Origin, Scope, without_root};
use crate::elf::build_id_of;
use crate::file::{Kind, SymbolFile, pe};

pub(super) const KERNEL: &str = "[kernel.kallsyms]";

pub struct BuildIdCache<'a>(pub &'a Path);

pub struct CacheEntry {
    pub build_id: BuildId,
    /// The path that the file had.
    pub path: PathBuf,
}

/// `.build-id/xx/yyy`
pub fn by_build_id(id: BuildId) -> String {
    let hex = id.to_string();
    format!(".build-id/{}/{}", &hex[..2], &hex[2..])
}

impl BuildIdCache<'_> {
    fn link(&self, id: BuildId) -> PathBuf {
        self.0.join(by_build_id(id))
    }

    /// What a link points to, unless that is outside the cache.
    fn behind(&self, link: &Path) -> Option<PathBuf> {
        let cache = self.0.canonicalize().ok()?;
        link.canonicalize().ok().filter(|target| target.starts_with(cache))
    }

    /// Where a file of this kind would be. Old versions of perf link to the file itself.
    pub(crate) fn path(&self, id: BuildId, kind: &str) -> PathBuf {
        Some(self.link(id))
            .filter(|link| link.is_file())
            .unwrap_or_else(|| self.link(id).join(kind))
    }

    /// Every copy of a kernel's kallsyms. They may be of different boots.
    pub(crate) fn kallsyms(&self, id: BuildId) -> Vec<PathBuf> {
        let with_kcore = fs::read_dir(self.0.join("[kernel.kcore]").join(id.to_string()));
        let mut folders: Vec<PathBuf> =
            with_kcore.into_iter().flatten().flatten().map(|entry| entry.path()).collect();
        folders.sort();
        folders.extend([self.link(id), self.0.join(KERNEL).join(id.to_string())]);
        let mut paths: Vec<PathBuf> =
            folders.iter().rev().map(|folder| folder.join("kallsyms")).collect();
        paths.dedup_by_key(|path| path.canonicalize().unwrap_or_default());
        paths
    }

    /// Copies in an ELF file, a kernel image, or a kallsyms that lies at `proc/kallsyms`.
    pub fn add(&self, path: &Path) -> io::Result<CacheEntry> {
        self.store(&named(path), false)
    }

    /// Saves a symbol file of any kind, so that a recording outlives it. One with no build id is
    /// filed under its hash. The recording must then announce the image by the entry's id.
    pub fn keep(&self, path: &Path) -> io::Result<CacheEntry> {
        self.store(&named(path), true)
    }

    /// The same for a file that has been read already.
    pub(crate) fn keep_read(&self, file: &Arc<SymbolFile>) -> io::Result<CacheEntry> {
        self.store(&named(&file.path).read_as(file), true)
    }

    fn store(&self, candidate: &Candidate, may_hash: bool) -> io::Result<CacheEntry> {
        let (path, file) = (&candidate.given.path, candidate.file()?);
        let no_id = || {
            io::Error::other(
                "it has no build id to file it under; give it with --symbols-from instead",
            )
        };
        let build_id = match file.build_id.or(candidate.build_id) {
            Some(id) => id,
            None if may_hash => candidate.hash()?,
            None => return Err(no_id()),
        };
        let (path, kind) = match &file.elf {
            _ if build_id.is_hash() => (path.canonicalize()?, "elf"),
            _ if file.kind == Kind::List => (PathBuf::from(KERNEL), "kallsyms"),
            Some(elf) if elf.is_debug_only() => (path.canonicalize()?, "debug"),
            _ => (path.canonicalize()?, "elf"),
        };
        let contents = pe::as_elf(&candidate.given.path, candidate.open()?.decompressed()?)?;
        self.put(&path, build_id, kind, &contents)?;
        Ok(CacheEntry { build_id, path })
    }

    /// Saves a program that ran at `path`, which may mean nothing on this machine.
    pub fn keep_program(&self, path: &Path, build_id: BuildId, contents: &Blob) -> io::Result<()> {
        self.put(path, build_id, "elf", contents)
    }

    /// Saves a vDSO, which has no file.
    pub fn keep_vdso(&self, build_id: BuildId, contents: &Blob) -> io::Result<()> {
        self.put(Path::new("[vdso]"), build_id, "vdso", contents)
    }

    fn put(&self, path: &Path, build_id: BuildId, kind: &str, contents: &Blob) -> io::Result<()> {
        // A program and its debug file share the folder of whichever came first.
        let link = self.link(build_id);
        let is_linked = || self.behind(&link).is_some_and(|folder| folder.is_dir());
        if !is_linked() {
            let folder = without_root(path).join(build_id.to_string());
            fs::create_dir_all(self.0.join(&folder))?;
            fs::create_dir_all(link.parent().unwrap_or(self.0))?;
            fs::remove_file(&link).ok();
            // Another run may be adding the same file.
            link_folder(Path::new("../..").join(folder), &link)
                .or_else(|error| if is_linked() { Ok(()) } else { Err(error) })?;
        }
        let stored = link.join(kind);
        if kind == "kallsyms" || !is_as_good(&stored, contents).unwrap_or(false) {
            kernray_files::replace_own(&stored, |out| io::copy(&mut contents.reader(), out))?;
        }
        Ok(())
    }

    pub fn list(&self) -> Vec<CacheEntry> {
        let inside = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten();
        let entry = |link: fs::DirEntry| {
            let target = fs::read_link(link.path()).ok().filter(|_| link.path().exists())?;
            let build_id = BuildId::from_hex(target.file_name()?.to_str()?)?;
            let path = target.parent()?.strip_prefix("../..").ok()?;
            let is_file = !path.to_string_lossy().starts_with('[');
            Some(CacheEntry {
                build_id,
                path: if is_file { Path::new("/").join(path) } else { path.into() },
            })
        };
        let mut entries: Vec<_> = inside(self.0.join(".build-id"))
            .flat_map(|prefix| inside(prefix.path()))
            .filter_map(entry)
            .collect();
        entries.sort_by_key(|entry| (entry.path.clone(), entry.build_id.to_string()));
        entries
    }

    /// Removes the entries that `wanted` means: a build id, a file with one, or a former path.
    pub fn remove(&self, wanted: &Path) -> io::Result<Vec<CacheEntry>> {
        let candidate = Candidate::at(wanted.into(), Scope::Any, Origin::Offered);
        let of_file = candidate.file().ok().and_then(|file| file.build_id.or(candidate.build_id));
        let id = of_file.or_else(|| BuildId::from_hex(wanted.to_str()?));
        let mut entries = self.list();
        let path = std::path::absolute(wanted)?;
        entries.retain(|entry| {
            id.map_or(entry.path == wanted || entry.path == path, |id| id == entry.build_id)
        });
        self.delete(entries)
    }

    /// Removes every build that was added from `path`, or with `None` every entry.
    pub fn purge(&self, path: Option<&Path>) -> io::Result<Vec<CacheEntry>> {
        let mut entries = self.list();
        if let Some(path) = path {
            let absolute = std::path::absolute(path)?;
            let spellings = [path.into(), path.canonicalize().unwrap_or_default(), absolute];
            entries.retain(|entry| spellings.contains(&entry.path));
        }
        self.delete(entries)
    }

    fn delete(&self, entries: Vec<CacheEntry>) -> io::Result<Vec<CacheEntry>> {
        for entry in &entries {
            let link = self.link(entry.build_id);
            if let Some(target) = self.behind(&link) {
                if target.is_dir() {
                    fs::remove_dir_all(&target)?
                } else {
                    fs::remove_file(&target)?
                }
                // `.build-id` still holds the link, so this stops short of the cache itself.
                target.ancestors().skip(1).try_for_each(fs::remove_dir).ok();
            }
            fs::remove_file(link)?;
        }
        Ok(entries)
    }
}

fn named(path: &Path) -> Candidate {
    Candidate::at(path.into(), Scope::Any, Origin::Named)
}

/// Whether a cached copy can be read, and has all that `new` has. A larger file of the same build
/// is the unstripped one.
fn is_as_good(cached: &Path, new: &Blob) -> io::Result<bool> {
    const CHUNK: u64 = 1 << 20;
    let cached = Blob::open_regular(cached)?;
    if cached.len() != new.len() {
        let is_same_build = |id| Some(id) == build_id_of(new.clone());
        return Ok(cached.len() > new.len() && build_id_of(cached).is_some_and(is_same_build));
    }
    for offset in (0..new.len()).step_by(CHUNK as usize) {
        let len = CHUNK.min(new.len() - offset);
        if cached.read(offset, len)? != new.read(offset, len)? {
            return Ok(false);
        }
    }
    Ok(true)
}
