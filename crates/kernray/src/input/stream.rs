//! What a target sent: a `.kray` stream, a log with samples in it, or Managarm's words.

use std::time::SystemTime;

use anyhow::Result;
use kernray_files::Blob;
use kernray_formats::Progress;
use kernray_formats::stream::{Dialect, Stream};
use kernray_model::{Detail, Recording};
use kernray_symbols::{Search, TargetUnwinder};

use super::Reader;

/// `None` if the blob holds nothing of the kind.
pub fn open(blob: Blob, dialect: Dialect, progress: &Progress) -> Result<Option<Box<dyn Reader>>> {
    Ok(Stream::open(blob, dialect, progress)?.map(|stream| Box::new(stream) as _))
}

impl Reader for Stream {
    fn outline(&self) -> Recording {
        Self::outline(self)
    }

    fn read(&self, detail: &Detail, progress: &Progress) -> Result<Recording> {
        Ok(Self::read(self, detail, None, progress)?)
    }

    fn has_copied_stacks(&self) -> bool {
        Self::has_copied_stacks(self)
    }

    fn unwind(
        &self,
        detail: &Detail,
        search: &Search,
        written: SystemTime,
        progress: &Progress,
    ) -> Result<Recording> {
        // It may take the samples to place a kernel, or to tell which program ran where.
        let mut first =
            Self::read(self, &Detail { stacks: true, ..Detail::default() }, None, progress)?;
        first.header.written = Some(written);
        Ok(Self::read(self, detail, Some(&TargetUnwinder::new(&first, search)), progress)?)
    }
}
