use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::{Args, Subcommand};

use super::buildid_list::BuildidList;
#[cfg(target_os = "linux")]
use super::record::Record;
use super::report::Report;
use super::script::Script;
#[cfg(target_os = "linux")]
use super::top::Top;
use crate::options::{SymbolOptions, path};

/// The same commands, spelled as in `perf kvm`
///
/// --host and --guest choose what is recorded and the default file. A report hides no machine.
#[derive(Args)]
pub struct Kvm {
    /// The host, in perf.data.host; with --guest both, in perf.data.kvm
    #[arg(long, global = true)]
    host: bool,

    /// The guests, in perf.data.guest (the default)
    #[arg(long, global = true)]
    guest: bool,

    /// Read this recording instead
    #[arg(short, long, value_name = "FILE", value_parser = path::parser())]
    input: Option<PathBuf>,

    /// Record to this file instead
    #[arg(short, long, value_name = "FILE", value_parser = path::parser())]
    output: Option<PathBuf>,

    #[command(flatten)]
    symbols: SymbolOptions,

    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    #[cfg(target_os = "linux")]
    Record(Box<Record>),
    #[cfg(target_os = "linux")]
    Top(Box<Top>),
    Report(Box<Report>),
    Script(Box<Script>),
    BuildidList(BuildidList),
}

impl Kvm {
    pub fn run(self) -> Result<()> {
        let usual = Path::new(match (self.host, self.guest) {
            (true, true) => "perf.data.kvm",
            (true, false) => "perf.data.host",
            (false, _) => "perf.data.guest",
        });
        let file = self.input.unwrap_or(usual.into());
        match self.command {
            #[cfg(target_os = "linux")]
            Command::Record(mut record) => {
                record.output.get_or_insert(self.output.unwrap_or(usual.into()));
                record.sampling.choose_machines(self.host, self.guest);
                record.symbols.inherit(self.symbols);
                record.run()
            }
            #[cfg(target_os = "linux")]
            Command::Top(mut top) => {
                top.sampling.choose_machines(self.host, self.guest);
                top.symbols.inherit(self.symbols);
                top.run()
            }
            Command::Report(mut report) => {
                report.reclaim_input()?;
                report.profile.input.default_to(file);
                report.profile.symbols.inherit(self.symbols);
                report.run()
            }
            Command::Script(mut script) => {
                script.profile.input.default_to(file);
                script.profile.symbols.inherit(self.symbols);
                script.run()
            }
            Command::BuildidList(mut list) => {
                list.input.default_to(file);
                list.run()
            }
        }
    }
}
