mod stat;

use anyhow::Result;
use clap::{Args, Subcommand};

use self::stat::Stat;
use super::buildid_list::BuildidList;
use super::report::Report;
use super::script::Script;
use crate::options::KvmOptions;
use crate::recorders::{Record, Top};

/// Record and report on KVM guests and their exits, as `perf kvm` does
///
/// --host and --guest choose what is recorded and the default file. A report hides no machine.
#[derive(Args)]
pub struct Kvm {
    #[command(flatten)]
    options: KvmOptions,

    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Record(Box<Record>),
    Top(Box<Top>),
    Report(Box<Report>),
    Script(Box<Script>),
    Stat(Stat),
    BuildidList(BuildidList),
}

impl Kvm {
    pub fn run(self) -> Result<()> {
        match self.command {
            Command::Record(record) => record.run_under(self.options),
            Command::Top(top) => top.run_under(self.options),
            Command::Report(mut report) => {
                report.reclaim_input()?;
                report.profile.inherit(self.options);
                report.run()
            }
            Command::Script(mut script) => {
                script.profile.inherit(self.options);
                script.run()
            }
            Command::Stat(stat) => stat.run_under(self.options),
            Command::BuildidList(mut list) => {
                list.input.default_to(self.options.input());
                list.run()
            }
        }
    }
}
