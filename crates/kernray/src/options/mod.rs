//! Groups of options that several commands share.

pub mod cache;
pub mod event;
mod filter;
mod graph;
mod input;
#[cfg(unix)]
pub mod line;
pub mod path;
#[cfg(target_os = "linux")]
mod sampling;
mod source;
mod symbols;
pub mod table;
mod time;
#[cfg(unix)]
pub mod vm;

use anyhow::Result;
use clap::{Args, ValueEnum};
use kernray_model::{Detail, Profile};

pub use self::filter::FilterOptions;
#[cfg(target_os = "linux")]
pub use self::filter::NameFilterOptions;
pub use self::graph::GraphChoice;
pub use self::input::InputOptions;
#[cfg(target_os = "linux")]
pub use self::sampling::SamplingOptions;
pub use self::source::SourceOptions;
pub use self::symbols::{SymbolOptions, TargetSymbols, given};
pub use self::table::{TableOptions, key_parser};
pub use self::time::seconds;
use crate::input::Input;
use crate::unmatched;

/// For people or for programs.
#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    Text,
    Json,
}

/// What a command needs to get from a file to a profile.
#[derive(Args)]
pub struct ProfileOptions {
    #[command(flatten)]
    pub input: InputOptions,
    #[command(flatten)]
    pub filter: FilterOptions,
    #[command(flatten)]
    pub symbols: SymbolOptions,
}

impl ProfileOptions {
    /// Checks the whole command line before any long work.
    pub fn open(&self) -> Result<Input> {
        self.symbols.search()?;
        self.input.open()
    }

    /// Reads and names the samples, keeping `detail` and whatever the options need besides. With
    /// `callers`, the filter is meant for whole stacks and not just for their leaves.
    pub fn load(&self, input: Input, detail: Detail, callers: bool) -> Result<&'static Profile> {
        let filter = self.filter.filter();
        let needs = filter.needs();
        let detail = Detail {
            comms: detail.comms || needs.comms,
            threads: detail.threads || needs.threads,
            cpus: detail.cpus || needs.cpus,
            guest_code: self.symbols.guest_code,
            times: self.filter.times(&input)?,
            ..detail
        };
        let search = self.symbols.search_for(&input)?;
        let recording = input.read_unwound(&detail, &search)?;
        drop(input);
        let profile = self.symbols.resolve(recording, &search);
        profile.recording.notes.extend(unmatched::notes(profile, &filter, callers));
        Ok(profile)
    }
}
