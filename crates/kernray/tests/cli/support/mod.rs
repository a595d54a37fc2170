//! Builders of inputs, written from the formats' specifications and sharing no code with kernray.

mod compress;
mod elf;
mod kernels;
mod kray;
mod lab;
mod perf_data;
mod perf_file;
mod report;
mod running;
mod sample;
mod target;
mod terminal;
mod traced;
mod vm;

use std::path::{Path, PathBuf};

pub use compress::*;
pub use elf::*;
pub use kernels::*;
pub use kray::*;
pub use lab::*;
pub use perf_data::*;
pub use report::*;
pub use running::*;
pub use sample::*;
pub use target::*;
pub use terminal::*;
pub use traced::*;
pub use vm::*;

pub type BuildId = [u8; 20];

pub const BUILD: BuildId = *b"the build that ran..";
pub const OTHER_BUILD: BuildId = *b"some other build....";

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// A file in the Debian packages that `cargo xtask test` unpacks. A `*` ends a prefix of a name.
#[track_caller]
pub fn downloaded(pattern: &str) -> PathBuf {
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("downloads");
    let root = std::env::var_os("KERNRAY_DOWNLOADS").map_or(target, PathBuf::from);
    let found = pattern.split('/').try_fold(root, |folder, name| match name.strip_suffix('*') {
        None => Some(folder.join(name)).filter(|path| path.exists()),
        Some(prefix) => {
            let mut entries = folder.read_dir().ok()?.flatten();
            Some(entries.find(|it| it.file_name().to_string_lossy().starts_with(prefix))?.path())
        }
    });
    found.unwrap_or_else(|| panic!("{pattern} is missing; `cargo xtask test` downloads it"))
}
