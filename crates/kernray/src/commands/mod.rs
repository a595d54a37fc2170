//! One file for each command, but for the [`recorders`].

mod annotate;
mod archive;
mod buildid_cache;
mod buildid_list;
mod bundle;
mod diff;
mod evlist;
mod explain;
mod export;
mod kvm;
mod packing;
mod report;
mod script;
mod spans;
mod symbolize;
mod symtab;

use anyhow::Result;
use clap::Subcommand;

use crate::{output, recorders};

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
    Record(Box<recorders::Record>),
    Top(Box<recorders::Top>),
    Vm(Box<recorders::Vm>),
    Listen(recorders::Listen),
    Symtab(symtab::Symtab),
    Bundle(Box<bundle::Bundle>),
    BuildidList(buildid_list::BuildidList),
    BuildidCache(buildid_cache::BuildidCache),
    Archive(Box<archive::Archive>),
    Evlist(evlist::Evlist),
    List(recorders::List),
    Kvm(Box<kvm::Kvm>),
    /// Show the version
    Version,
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
            Self::Record(command) => command.run(),
            Self::Top(command) => command.run(),
            Self::Vm(command) => command.run(),
            Self::Listen(command) => command.run(),
            Self::Symtab(command) => command.run(),
            Self::Bundle(command) => command.run(),
            Self::BuildidList(command) => command.run(),
            Self::BuildidCache(command) => command.run(),
            Self::Archive(command) => command.run(),
            Self::Evlist(command) => command.run(),
            Self::List(command) => command.run(),
            Self::Kvm(command) => command.run(),
            Self::Version => output::to_stdout(|out| {
                writeln!(out, "kernray version {}", env!("CARGO_PKG_VERSION"))
            }),
        }
    }
}
