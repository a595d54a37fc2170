//! The files that a guest may be running.

use std::path::Path;
use std::sync::Arc;

use kernray_model::Arch;
use kernray_symbols::{CodeImage, Given, OpenError};

use super::{QemuCommand, Result};

pub struct Guest {
    pub(super) kernel: Option<Arc<CodeImage>>,
}

impl Guest {
    /// The kernel is the file that QEMU loads, or else the first that is given.
    pub fn open(
        qemu: Option<&QemuCommand>,
        given: &[Given],
        _cache: Option<&Path>,
    ) -> Result<Self> {
        let loaded = qemu.iter().flat_map(|qemu| qemu.loaded_files());
        let files = given.iter().filter(|given| given.path.is_file());
        let given: Vec<_> =
            files.map(|given| CodeImage::open(&given.path)).collect::<Result<_, OpenError>>()?;
        let mut images = loaded.filter_map(|path| CodeImage::open(&path).ok()).chain(given);
        Ok(Self { kernel: images.next().map(Arc::new) })
    }

    pub fn kernel(&self) -> Option<&CodeImage> {
        self.kernel.as_deref()
    }

    pub fn arch(&self) -> Option<Arch> {
        self.kernel()?.arch()
    }
}
