use std::path::Path;

use anyhow::Result;
use clap::{Args, Subcommand};
use kernray_formats::perf::Pairing;

use crate::options::{ExitOptions, Format, KvmOptions, Needs, ProfileOptions, intervals, path};
use crate::output;
use crate::recorders::{LiveExits, Record};

/// Count and time the exits of KVM guests
#[derive(Args)]
pub struct Stat {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Record every exit, with what tells its cause and where its time went
    ///
    /// It takes the options of `record`. With `-e cycles -g` it also samples the host.
    #[command(alias = "rec")]
    Record(Box<Record>),
    #[command(alias = "rep")]
    Report(Box<Report>),
    Live(Box<LiveExits>),
}

/// Show how long the exits took, and the guest's functions that caused them
#[derive(Args)]
// To `perf kvm stat report`, -k is the order and -p the processes.
#[command(mut_arg("vmlinux", |it| it.short(None)), mut_arg("pid", |it| it.short('p')))]
// Only a perf.data has exits.
#[command(mut_arg("exact", |it| it.hide(true)), mut_arg("input_format", |it| it.hide(true)))]
struct Report {
    #[command(flatten)]
    exits: ExitOptions,

    /// How to write the result
    #[arg(long, default_value = "text")]
    format: Format,

    /// Newer perf needs this to print.
    #[arg(long, hide = true)]
    stdio: bool,

    #[command(flatten)]
    profile: ProfileOptions,
}

impl Stat {
    pub fn run_under(self, kvm: KvmOptions) -> Result<()> {
        match self.command {
            Command::Record(record) => record.run_for_exits(kvm),
            Command::Report(report) => report.run_under(kvm),
            Command::Live(live) => live.run_under(kvm),
        }
    }
}

impl Report {
    fn run_under(mut self, kvm: KvmOptions) -> Result<()> {
        self.profile.inherit(kvm);
        if let Some(file) = self.profile.input.named().filter(|&file| file != Path::new("-")) {
            path::require(
                file,
                "name a recording with -i, or make one with `kernray kvm stat record`",
            )?;
        }
        let mut input = self.profile.open()?;
        intervals::require(&input, self.exits.kind())?;
        input.pair(Pairing { kinds: vec![self.exits.kind()], ..Pairing::default() })?;
        let needs = Needs { detail: self.exits.detail(), ..Needs::default() };
        let (profile, filter) = (self.profile.load(input, needs)?, self.profile.filter.filter());
        output::paged(self.format == Format::Text, |out| {
            self.exits.write(out, profile, filter, self.format)
        })?;
        output::show_notes(&profile.notes(), self.exits.verbose);
        self.profile.symbols.strict.check(profile.notes())
    }
}
