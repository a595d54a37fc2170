use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, Subcommand};

use super::buildid_list::BuildidList;
use super::report::Report;
use super::script::Script;
use crate::options::{SymbolOptions, path};

/// The same commands, spelled as in `perf kvm`
///
/// --host and --guest only choose the default file: no machine's samples are ever hidden.
#[derive(Args)]
pub struct Kvm {
    /// Read perf.data.host, or with --guest perf.data.kvm
    #[arg(long, global = true)]
    host: bool,

    /// Read perf.data.guest (the default)
    #[arg(long, global = true)]
    guest: bool,

    /// Read this recording instead
    #[arg(short, long, value_name = "FILE", value_parser = path::parser())]
    input: Option<PathBuf>,

    #[command(flatten)]
    symbols: SymbolOptions,

    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Report(Box<Report>),
    Script(Box<Script>),
    BuildidList(BuildidList),
}

impl Kvm {
    pub fn run(self) -> Result<()> {
        let file = self.input.unwrap_or_else(|| match (self.host, self.guest) {
            (true, true) => "perf.data.kvm".into(),
            (true, false) => "perf.data.host".into(),
            (false, _) => "perf.data.guest".into(),
        });
        match self.command {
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
