//! Gathers the files that a guest may be running.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use kernray_files::is_same_file;
use kernray_model::{Arch, BuildId};
use kernray_symbols::{BuildIdCache, CodeImage, Given};

use super::image::Image;
use super::{Error, QemuCommand, Result};

// Each file of a folder stays open, with its code in memory.
const MOST_FILES: usize = 500;
const MOST_CODE: usize = 256 << 20;
const MOST_ENTRIES: usize = 50_000;

pub struct Guest {
    /// The likeliest kernel is first.
    pub(super) images: Vec<Image>,
    pub(super) kernel: Kernel,
    pub(super) warnings: Vec<String>,
    cache: Option<PathBuf>,
    /// For each image that is in the cache, what it goes by there.
    kept: Vec<Option<BuildId>>,
}

/// Why the first image is taken for the kernel.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kernel {
    /// QEMU loads that very file.
    Booted,
    /// The user has placed it, or it has no code by which to know it.
    Trusted,
    /// It is, if its code turns up in the guest.
    Presumed,
    /// There may be programs, but no file seems to be a kernel.
    Unknown,
}

impl Guest {
    /// Files are saved in `cache` when they turn out to run, so that the recording outlives them.
    pub fn open(qemu: Option<&QemuCommand>, given: &[Given], cache: Option<&Path>) -> Result<Self> {
        let loaded = qemu.map(QemuCommand::loaded_files).unwrap_or_default();
        let (folders, files): (Vec<_>, Vec<_>) = given.iter().partition(|it| it.path.is_dir());
        let mut images = Vec::new();
        for Given { path, placement, .. } in files {
            let code = CodeImage::open(path).map_err(|error| Error::Usage(error.to_string()))?;
            images.extend(code.is_linked().then(|| Image::new(code, *placement)));
        }
        let named = images.len();
        for path in loaded.iter().flat_map(|path| with_relatives(path)) {
            let is_new = !images.iter().any(|it| is_same_file(it.code.path(), &path));
            let code = is_new.then(|| open_code(&path)).flatten().filter(CodeImage::has_functions);
            images.extend(code.map(|code| Image::new(code, None)));
        }

        let mut guest = Self {
            images,
            kernel: Kernel::Unknown,
            warnings: Vec::new(),
            cache: cache.map(PathBuf::from),
            kept: Vec::new(),
        };
        guest.choose_kernel(loaded.first(), named);
        folders.iter().for_each(|folder| guest.add_folder(&folder.path));
        guest.kept.resize(guest.images.len(), None);
        // Whatever takes long is done before the guest is held up by it.
        if let Some(kernel) = guest.kernel() {
            kernel.code.prepare_to_unwind();
            guest.keep(0);
        }
        Ok(guest)
    }

    /// The first `named` images are the user's, and the others come from QEMU's command line.
    fn choose_kernel(&mut self, booted: Option<&PathBuf>, named: usize) {
        let images = || self.images.iter().enumerate();
        let is_booted = |it: &Image| booted.is_some_and(|path| is_same_file(it.code.path(), path));
        let booted = images().find(|(_, image)| is_booted(image));
        // A vmlinux has the lines and inlined functions that a bootable image lacks.
        let fuller = booted.and_then(|(_, booted)| booted.code.build_id()).and_then(|id| {
            images().take(named).find(|(_, it)| it.code.build_id() == Some(id) && it.code_len() > 0)
        });
        let other = || {
            let linux = images().find(|(_, image)| image.is_linux);
            linux.or_else(|| images().find(|(_, image)| !image.code.is_hosted()))
        };
        let Some((index, image)) = fuller.or(booted).or_else(other) else { return };
        self.kernel = match booted {
            Some(_) => Kernel::Booted,
            None if image.given_shift.is_some() || image.code_len() == 0 => Kernel::Trusted,
            None => Kernel::Presumed,
        };
        self.images[..=index].rotate_right(1);
        // A second file of one kernel would only make its code ambiguous.
        let (mut is_first, id) = (true, self.images[0].code.build_id());
        self.images.retain(|image| {
            std::mem::take(&mut is_first) || id.is_none() || image.code.build_id() != id
        });
    }

    fn add_folder(&mut self, folder: &Path) {
        let (mut pending, mut entries) = (vec![folder.to_path_buf()], 0);
        let mut code_len: usize = self.images.iter().map(Image::code_len).sum();
        while let Some(path) = pending.pop() {
            entries += 1;
            if self.images.len() >= MOST_FILES || code_len > MOST_CODE || entries > MOST_ENTRIES {
                return self.warnings.push(format!(
                    "{} holds too much to search it all; name the programs that matter",
                    folder.display()
                ));
            }
            if path.is_dir() && (entries == 1 || !path.is_symlink()) {
                let inside = fs::read_dir(&path).into_iter().flatten().flatten();
                let mut inside: Vec<_> = inside.map(|entry| entry.path()).collect();
                inside.sort();
                pending.extend(inside.into_iter().rev());
            } else if let Some(code) = open_elf(&path) {
                let image = Image::new(code, None);
                if !self.images.iter().any(|known| known.has_same_code(&image)) {
                    code_len += image.code_len();
                    self.images.push(image);
                }
            }
        }
    }

    pub(super) fn kernel(&self) -> Option<&Image> {
        self.images.first().filter(|_| self.kernel != Kernel::Unknown)
    }

    pub(super) fn arch(&self) -> Option<Arch> {
        self.images.first()?.code.arch()
    }

    /// Saves an image in the cache, and returns what to announce it by.
    pub(super) fn keep(&mut self, image: usize) -> Option<BuildId> {
        let code = &self.images[image].code;
        if let (None, Some(cache)) = (self.kept[image], &self.cache) {
            match BuildIdCache(cache).keep(code.path()) {
                Ok(entry) => self.kept[image] = Some(entry.build_id),
                Err(error) => {
                    self.warnings.push(format!(
                        "cannot save {} in {} ({error}), so the recording needs that file to stay \
                         as it is; name another folder with --buildid-dir",
                        code.path().display(),
                        cache.display()
                    ));
                    self.cache = None;
                }
            }
        }
        self.kept[image].or(code.build_id())
    }
}

/// A file, and those from which it may have been stripped or flattened.
fn with_relatives(path: &Path) -> impl Iterator<Item = PathBuf> {
    let relatives = ["elf", "", "sym"].map(|extension| path.with_extension(extension));
    let is_bare = open_elf(path).is_none_or(|code| !code.has_functions());
    let relatives = relatives.into_iter().filter(move |it| is_bare && open_elf(it).is_some());
    std::iter::once(path.into()).chain(relatives)
}

fn open_code(path: &Path) -> Option<CodeImage> {
    CodeImage::open(path).ok().filter(CodeImage::is_linked)
}

fn open_elf(path: &Path) -> Option<CodeImage> {
    let mut magic = [0; 4];
    let mut file =
        Some(path).filter(|path| path.is_file()).and_then(|it| fs::File::open(it).ok())?;
    file.read_exact(&mut magic).ok()?;
    (&magic == b"\x7fELF").then(|| open_code(path))?
}
