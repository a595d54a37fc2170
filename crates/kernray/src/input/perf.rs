//! perf.data, as one file or as the folder that `perf record --threads` makes.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail};
use kernray_files::{Allowance, Blob};
use kernray_formats::Progress;
use kernray_formats::perf::{Pairing, PerfData};
use kernray_model::unwind::Unwind;
use kernray_model::{Detail, Recording};
use kernray_symbols::Packed;

use super::{Reader, label};

pub fn open(
    main: Blob,
    others: Vec<(String, Blob)>,
    allowance: Allowance,
    progress: &Progress,
) -> Result<Box<dyn Reader>> {
    Ok(Box::new(PerfData::open(main, others, allowance, progress)?))
}

pub fn parts_of_folder(folder: &Path) -> Result<Vec<(String, Blob)>> {
    if !folder.join("data").is_file() {
        bail!("not a recording: it is a folder with no `data` file; name a recording inside it");
    }
    let mut parts = Vec::new();
    for entry in fs::read_dir(folder)? {
        let name = entry?.file_name().to_string_lossy().into_owned();
        let number = name.strip_prefix("data.").and_then(|digits| digits.parse::<u32>().ok());
        parts.extend(number.map(|number| (number, name)));
    }
    parts.sort_unstable();
    // A part is raw records, whose first bytes may look like anything: it is never decompressed.
    let open = |name: &str| Blob::open_regular(&folder.join(name)).context(name.to_owned());
    let names = std::iter::once("data".into()).chain(parts.into_iter().map(|(_, name)| name));
    names.map(|name: String| open(&name).map(|blob| (name, blob))).collect()
}

impl Reader for PerfData {
    fn outline(&self) -> Recording {
        Self::outline(self)
    }

    fn as_perf_data(&self) -> Option<&PerfData> {
        Some(self)
    }

    fn saved_symbols(&self, name: &str) -> Vec<Packed> {
        let files = self.saved_files().iter().cloned();
        files.filter_map(|(label, contents)| label::unpack(name, label, contents)).collect()
    }

    fn pair(&mut self, pairing: Pairing, progress: &Progress) -> Result<()> {
        Ok(Self::pair(self, pairing, progress)?)
    }

    fn read(
        &self,
        detail: &Detail,
        unwinder: Option<&dyn Unwind>,
        progress: &Progress,
    ) -> Result<Recording> {
        Ok(self.read_unwinding(detail, unwinder, progress)?)
    }

    fn read_for_unwinding(&self, _: &Progress) -> Result<Option<Recording>> {
        Ok(self.has_copied_stacks().then(|| self.outline()))
    }
}
