//! What a target sent: a `.kray` stream, a log with samples in it, or Managarm's words.

use anyhow::Result;
use kernray_files::Blob;
use kernray_formats::Progress;
use kernray_formats::stream::{Dialect, Stream};
use kernray_model::unwind::Unwind;
use kernray_model::{Detail, Recording};

use super::Reader;

/// `None` if the blob holds nothing of the kind.
pub fn open(blob: Blob, dialect: Dialect, progress: &Progress) -> Result<Option<Box<dyn Reader>>> {
    Ok(Stream::open(blob, dialect, progress)?.map(|stream| Box::new(stream) as _))
}

impl Reader for Stream {
    fn outline(&self) -> Recording {
        Self::outline(self)
    }

    fn read(
        &self,
        detail: &Detail,
        unwinder: Option<&dyn Unwind>,
        progress: &Progress,
    ) -> Result<Recording> {
        Ok(Self::read(self, detail, unwinder, progress)?)
    }

    /// It may take the samples to place a kernel, or to tell which program ran where.
    fn read_for_unwinding(&self, progress: &Progress) -> Result<Option<Recording>> {
        let detail = &Detail { stacks: true, ..Detail::default() };
        Ok(self.needs_unwinder().then(|| Self::read(self, detail, None, progress)).transpose()?)
    }
}
