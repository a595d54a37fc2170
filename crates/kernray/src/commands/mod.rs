//! One file for each command.

mod annotate;
mod buildid_cache;
mod buildid_list;
mod bundle;
mod diff;
mod explain;
mod export;
mod kvm;
#[cfg(unix)]
mod listen;
#[cfg(target_os = "linux")]
mod record;
mod report;
mod script;
mod spans;
mod symbolize;
mod symtab;
#[cfg(target_os = "linux")]
mod top;
#[cfg(unix)]
mod vm;

use anyhow::Result;
use clap::Subcommand;

#[derive(Subcommand)]
pub enum Command {
    Report(Box<report::Report>),
    Script(Box<script::Script>),
    Explain(Box<explain::Explain>),
    Symbolize(Box<symbolize::Symbolize>),
    Annotate(Box<annotate::Annotate>),
    Diff(Box<diff::Diff>),
    Spans(Box<spans::Spans>),
    Export(Box<export::Export>),
    #[cfg(target_os = "linux")]
    Record(Box<record::Record>),
    #[cfg(target_os = "linux")]
    Top(Box<top::Top>),
    #[cfg(unix)]
    Vm(Box<vm::Vm>),
    #[cfg(unix)]
    Listen(listen::Listen),
    Symtab(symtab::Symtab),
    Bundle(Box<bundle::Bundle>),
    BuildidList(buildid_list::BuildidList),
    BuildidCache(buildid_cache::BuildidCache),
    Kvm(Box<kvm::Kvm>),
}

impl Command {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Report(command) => command.run(),
            Self::Script(command) => command.run(),
            Self::Explain(command) => command.run(),
            Self::Symbolize(command) => command.run(),
            Self::Annotate(command) => command.run(),
            Self::Diff(command) => command.run(),
            Self::Spans(command) => command.run(),
            Self::Export(command) => command.run(),
            #[cfg(target_os = "linux")]
            Self::Record(command) => command.run(),
            #[cfg(target_os = "linux")]
            Self::Top(command) => command.run(),
            #[cfg(unix)]
            Self::Vm(command) => command.run(),
            #[cfg(unix)]
            Self::Listen(command) => command.run(),
            Self::Symtab(command) => command.run(),
            Self::Bundle(command) => command.run(),
            Self::BuildidList(command) => command.run(),
            Self::BuildidCache(command) => command.run(),
            Self::Kvm(command) => command.run(),
        }
    }
}
