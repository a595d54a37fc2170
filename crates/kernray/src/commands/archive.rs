use std::path::Path;

use anyhow::{Result, bail};
use clap::Args;
use itertools::Itertools;
use kernray_model::words::{counted, first_few, shell_word};

use super::packing;
use crate::options::{InputOptions, PERF_FILE, SymbolOptions};
use crate::output;
use crate::progress::watched;

/// Pack a recording's symbol files into FILE.tar.bz2, for another machine's ~/.debug
///
/// perf reads them there too. `bundle` makes one file of the recording and all of its symbols,
/// with or without build ids, which needs no unpacking.
#[derive(Args)]
pub struct Archive {
    #[command(flatten)]
    input: InputOptions,

    #[command(flatten)]
    symbols: SymbolOptions,
}

impl Archive {
    pub fn run(self) -> Result<()> {
        self.symbols.check()?;
        let mut input = self.input.open()?;
        let stem = if Path::new(&input.name).exists() { &input.name } else { PERF_FILE };
        let name = format!("{}.tar.bz2", stem.trim_end_matches('/'));

        let (profile, files) = packing::gather(&mut input, &self.symbols)?;
        let archive = kernray_symbols::Archive::of(&files);
        output::show_notes(&profile.notes(), false);
        if !archive.left_out.is_empty() {
            let paths = archive.left_out.iter().map(|it| it.given.path.display()).collect_vec();
            let paths = first_few(&paths, 3);
            output::say(&format!(
                "left out for want of a build id: {paths}; `kernray bundle` takes any"
            ));
        }
        if archive.file_count() == 0 {
            bail!("{}: none of its symbol files can be archived", input.name);
        }
        watched("Packing", |_| output::to_file(Some(name.as_ref()), |out| archive.write(out)))?;
        let (count, word) =
            (counted(archive.file_count() as u64, "symbol file"), shell_word(&name));
        output::say(&format!(
            "wrote {name} with {count}; where the recording is to be read, run \
             `mkdir -p ~/.debug && tar xf {word} -C ~/.debug`"
        ));
        self.symbols.strict.check(profile.notes())
    }
}
