use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use kernray_model::words::counted;

use super::packing;
use crate::input::{Contents, bundle};
use crate::options::{InputOptions, PERF_FILE, SymbolOptions, path};
use crate::output;
use crate::progress::watched;

/// Pack a recording and the symbols that it needs into one file
///
/// Every command that reads a recording opens a bundle, on any machine and with no symbol options.
#[derive(Args)]
pub struct Bundle {
    #[command(flatten)]
    input: InputOptions,

    /// Where to write it [default: the recording's name with .bundle added]
    #[arg(short, long, value_name = "FILE", value_parser = path::parser())]
    output: Option<PathBuf>,

    #[command(flatten)]
    symbols: SymbolOptions,
}

impl Bundle {
    pub fn run(self) -> Result<()> {
        self.symbols.check()?;
        let mut input = self.input.open()?;
        let stored = Path::new(&input.name);
        let stem = stored.file_name().filter(|_| stored.exists());
        let output = self.output.unwrap_or_else(|| {
            format!("{}.bundle", stem.unwrap_or(PERF_FILE.as_ref()).display()).into()
        });
        output::refuse_terminal(Some(&output))?;
        path::require_other(&output, stored, path::ANOTHER_OUTPUT)?;

        let (profile, mut packed) = packing::gather(&mut input, &self.symbols)?;
        let saved: HashSet<_> =
            input.saved_symbols().iter().map(|it| it.given.path.clone()).collect();
        packed.retain(|file| !saved.contains(&file.given.path));
        let files = counted(packed.len() as u64, "symbol file");
        watched("Packing", |_| {
            output::to_file(Some(&output), |out| {
                bundle::write(Contents { packed, ..input.contents }, out)
            })
        })?;
        output::say(&format!("wrote {} with {files}", output.display()));
        output::show_notes(&profile.notes(), false);
        self.symbols.strict.check(profile.notes())
    }
}
