//! The machine that we run on, and whether a recording was made on it.

use std::fs::{self, File, Metadata};
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use kernray_files::under;
use kernray_model::{Arch, BuildId, ImageKind, MachineId, Recording};

use crate::elf::build_id_in_notes;

pub struct ThisMachine {
    pub root: PathBuf,
    pub kernel_id: Option<BuildId>,
    /// The recording's host is this machine, though perhaps in another boot.
    pub made_recording: bool,
    /// And nothing says that it has changed its kernel since.
    pub has_recorded_kernel: bool,
}

impl ThisMachine {
    pub fn new(root: &Path, recording: Option<&Recording>) -> Self {
        let notes = fs::read(root.join("sys/kernel/notes")).ok();
        let (root, kernel_id) = (root.into(), notes.and_then(|notes| build_id_in_notes(&notes)));
        let mut here = Self { root, kernel_id, made_recording: false, has_recorded_kernel: false };
        recording.inspect(|recording| here.compare(recording));
        here
    }

    fn compare(&mut self, recording: &Recording) {
        let root = &self.root;
        let setting = |name| {
            let text = fs::read_to_string(root.join("proc/sys/kernel").join(name)).ok()?;
            Some(text.trim().to_string())
        };
        let (header, host) = (&recording.header, MachineId(0));
        let family = Arch::from_uname(std::env::consts::ARCH).map(|arch| arch.family);
        let made_recording = match &header.hostname {
            Some(name) => {
                let arch = recording.machines.first().and_then(|machine| machine.arch);
                setting("hostname").as_ref() == Some(name)
                    && arch.is_none_or(|arch| Some(arch.family) == family)
            }
            // A killed recording names no host, but the files that it mapped can be recognised.
            None => recording.images.iter().any(|image| match image.kind {
                ImageKind::Program { inode: Some(recorded), .. } => {
                    fs::metadata(under(root, &image.path)).ok().and_then(|file| inode(&file))
                        == Some(recorded)
                }
                _ => false,
            }),
        };
        let recorded_id = recording.kernel(host).and_then(|kernel| kernel.build_id);
        let same_kernel = match recorded_id.zip(self.kernel_id) {
            Some((recorded, running)) => recorded == running,
            None => header.release.is_none() || header.release == setting("osrelease"),
        };
        self.made_recording = made_recording;
        self.has_recorded_kernel = made_recording && same_kernel;
    }
}

/// The vdso of this process, which is that of every other, read through the `proc` under `root`.
pub fn own_vdso(root: &Path) -> Option<Vec<u8>> {
    let maps = fs::read_to_string(root.join("proc/self/maps")).ok()?;
    let (start, end) =
        maps.lines().find(|line| line.ends_with("[vdso]"))?.split(' ').next()?.split_once('-')?;
    let (start, end) = (u64::from_str_radix(start, 16).ok()?, u64::from_str_radix(end, 16).ok()?);
    let mut memory = File::open(root.join("proc/self/mem")).ok()?;
    let mut image = vec![0; usize::try_from(end.checked_sub(start)?).ok()?];
    memory.seek(SeekFrom::Start(start)).and_then(|_| memory.read_exact(&mut image)).ok()?;
    Some(image)
}

#[cfg(unix)]
pub fn inode(file: &Metadata) -> Option<u64> {
    Some(std::os::unix::fs::MetadataExt::ino(file))
}

#[cfg(not(unix))]
pub fn inode(_: &Metadata) -> Option<u64> {
    None
}

/// When a file was last written or renamed.
pub fn status_changed(file: &Metadata) -> Option<SystemTime> {
    #[cfg(unix)]
    {
        use std::os::unix::fs::MetadataExt;
        let since = std::time::Duration::new(
            file.ctime().try_into().ok()?,
            file.ctime_nsec().try_into().ok()?,
        );
        SystemTime::UNIX_EPOCH.checked_add(since)
    }
    #[cfg(not(unix))]
    file.modified().ok()
}
