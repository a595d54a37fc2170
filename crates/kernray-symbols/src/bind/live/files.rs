//! Gathers the files that a guest may be running.

use std::path::{Path, PathBuf};

use kernray_files::{Blob, is_same_file};
use kernray_model::{Arch, BuildId};

use super::file::GuestFile;
use super::task_expression::TaskExpression;
use super::watched::Watched;
use crate::bind::kernel::likeliest::{Signs, likeliest};
use crate::elf::{Elf, build_id_of};
use crate::search::{BuildIdCache, Given, Search, files_under};
use crate::{CodeImage, OpenError};

// Each file of a folder stays open, with its code in memory.
const MOST_FILES: usize = 500;
const MOST_CODE: usize = 256 << 20;
const MOST_VISITED: usize = 50_000;

/// Unpacking a kernel takes long, so a recorder may do it while the VMM starts.
pub type Opener = Box<dyn FnOnce() -> GuestFiles + Send>;

pub struct GuestFiles {
    /// The likeliest kernel is first.
    pub all: Vec<GuestFile>,
    pub(super) certainty: Certainty,
    pub warnings: Vec<String>,
    pub(super) tasks: Option<TaskExpression>,
    /// The user has given their expression.
    pub expects_tasks: bool,
    pub watched: Watched,
    cache: Option<PathBuf>,
}

/// Why the first file is taken for the kernel.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Certainty {
    /// The VMM loads that very file.
    Booted,
    /// The user has placed it, or it has no code by which to know it.
    Stated,
    /// It is, if its code turns up in the guest.
    Presumed,
    /// There may be programs, but no file seems to be a kernel.
    NoKernel,
}

impl GuestFiles {
    /// Opens the files that the user named, which alone can fail, and leaves the rest for later.
    /// The VMM loads the `loaded` files, the kernel first.
    pub fn opener(loaded: Vec<PathBuf>, search: Search) -> Result<Opener, OpenError> {
        let mut named = Vec::new();
        for Given { path, placement, .. } in search.given.iter().filter(|it| !it.path.is_dir()) {
            let code = CodeImage::open(path)?;
            named.extend(code.is_linked().then(|| GuestFile::new(code, *placement)));
        }
        Ok(Box::new(move || Self::besides(named, &loaded, &search)))
    }

    fn besides(mut all: Vec<GuestFile>, loaded: &[PathBuf], search: &Search) -> Self {
        let named = all.len();
        for path in loaded.iter().flat_map(|path| with_relatives(path)) {
            let is_new = !all.iter().any(|it| is_same_file(it.code.path(), &path));
            let code = is_new.then(|| open_code(&path)).flatten().filter(CodeImage::has_functions);
            all.extend(code.map(|code| GuestFile::new(code, None)));
        }
        let (certainty, cache) = (Certainty::NoKernel, search.cache.clone());
        let (warnings, tasks, expects_tasks, watched) = Default::default();
        let mut files = Self { all, certainty, warnings, tasks, expects_tasks, watched, cache };
        files.choose_kernel(loaded.first(), named);
        let folders = search.given.iter().filter(|it| it.path.is_dir());
        folders.for_each(|folder| files.add_folder(&folder.path));
        // Whatever takes long is done before the guest is held up by it.
        if let Some(kernel) = files.kernel() {
            kernel.code.prepare_to_unwind();
            search.remember(kernel.code.file());
            match TaskExpression::built_in(kernel) {
                Ok(tasks) => files.tasks = tasks,
                Err(warning) => files.warnings.push(warning),
            }
            files.keep(0);
        }
        files
    }

    /// `expression` gives the current task's name or number. The error says why it cannot.
    pub fn name_tasks(&mut self, expression: &str) -> Result<(), String> {
        let kernel = self.kernel().ok_or("give the kernel's ELF file with --symbols-from")?;
        (self.tasks, self.expects_tasks) = (Some(TaskExpression::new(kernel, expression)?), true);
        Ok(())
    }

    /// The first `named` files are the user's, and the others come from the VMM's command line.
    fn choose_kernel(&mut self, booted: Option<&PathBuf>, named: usize) {
        let is_booted =
            |it: &GuestFile| booted.is_some_and(|path| is_same_file(it.code.path(), path));
        let booted = self.all.iter().position(is_booted);
        let running = booted.and_then(|booted| self.all[booted].code.build_id());
        let signs = self.all.iter().enumerate().map(|(index, file)| Signs {
            // A vmlinux has the lines and inlined functions that a bootable image lacks.
            is_running: index < named
                && file.text.len() > 0
                && running.is_some_and(|id| file.code.build_id() == Some(id)),
            is_stated: booted == Some(index),
            ..Signs::of(file.code.file())
        });
        let Some(index) = likeliest(signs) else { return };
        self.all[..=index].rotate_right(1);
        let kernel = &self.all[0];
        self.certainty = match booted {
            Some(_) => Certainty::Booted,
            None if kernel.given_shift.is_some() || kernel.text.len() == 0 => Certainty::Stated,
            None => Certainty::Presumed,
        };
        // A second file of one kernel would only make its code ambiguous.
        let id = kernel.code.build_id();
        self.all.extract_if(1.., |file| id.is_some() && file.code.build_id() == id).for_each(drop);
    }

    fn add_folder(&mut self, folder: &Path) {
        let mut code_len: usize = self.all.iter().map(|file| file.text.len()).sum();
        for (visited, path) in files_under(folder).enumerate() {
            if self.all.len() >= MOST_FILES || code_len > MOST_CODE || visited >= MOST_VISITED {
                return self.warnings.push(format!(
                    "{} holds too much to search it all; name the programs that matter",
                    folder.display()
                ));
            }
            if let Some(file) = open_elf(&path).map(|code| GuestFile::new(code, None))
                && !self.all.iter().any(|known| known.text == file.text)
            {
                code_len += file.text.len();
                self.all.push(file);
            }
        }
    }

    pub fn kernel(&self) -> Option<&GuestFile> {
        self.all.first().filter(|_| self.certainty != Certainty::NoKernel)
    }

    /// Whether the kernel is known without seeing its code.
    pub fn is_kernel_certain(&self) -> bool {
        matches!(self.certainty, Certainty::Booted | Certainty::Stated)
    }

    pub fn has_programs(&self) -> bool {
        self.all.len() > usize::from(self.kernel().is_some())
    }

    pub fn arch(&self) -> Option<Arch> {
        self.all.first()?.code.arch()
    }

    pub fn is_big_endian(&self) -> bool {
        self.all.first().is_some_and(|file| file.code.is_big_endian())
    }

    /// Saves it in the cache, where only a search for a vDSO finds it.
    pub fn keep_vdso(&mut self, image: Vec<u8>) {
        let (id, contents) = (build_id_of(Blob::Memory(image.clone())), Blob::Memory(image));
        if let Some((cache, id)) = self.cache.as_deref().zip(id)
            && let Err(error) = BuildIdCache(cache).keep_vdso(id, &contents)
        {
            self.warnings
                .push(format!("cannot save the guest's vDSO in {} ({error})", cache.display()));
        }
    }

    /// Saves a file in the cache, so that the recording outlives it. Returns what to announce it by.
    pub fn keep(&mut self, index: usize) -> Option<BuildId> {
        let GuestFile { code, cached_as, .. } = &mut self.all[index];
        if let (None, Some(cache)) = (*cached_as, &self.cache) {
            match BuildIdCache(cache).keep_read(code.file()) {
                Ok(entry) => *cached_as = Some(entry.build_id),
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
        cached_as.or(code.build_id())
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
    Elf::looks_like(&Blob::open_regular(path).ok()?.head(4).ok()?).then(|| open_code(path))?
}
