//! The kernray program: the command line, and the only code that prints or reads the environment.

#![cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "what only the recorders use"))]

mod browser;
mod commands;
mod exit;
mod input;
mod options;
mod output;
mod packaging;
mod pager;
mod perf_habits;
mod progress;
mod recorders;
mod relay;
#[cfg(all(test, target_os = "linux"))]
mod released;
mod spill;
mod unmatched;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

/// A profiler for kernels, modules, guests and firmware.
///
/// Every sample gets its right name, or a reason and a fix.
#[derive(Parser)]
#[command(name = "kernray", version, args_override_self = true, max_term_width = 100)]
struct Cli {
    /// Print text straight to a terminal, and not through $PERF_PAGER, $PAGER or less
    #[arg(long)]
    no_pager: bool,

    #[command(subcommand)]
    command: commands::Command,
}

fn main() -> ExitCode {
    recorders::prepare();
    let status = exit::status(match packaging::requested() {
        Some(folder) => packaging::write(Cli::command(), &folder),
        None => run(),
    });
    output::finish();
    status
}

fn run() -> anyhow::Result<()> {
    let arguments: Vec<_> = std::env::args_os().collect();
    let cli = Cli::try_parse_from(&arguments).map_err(|error| {
        perf_habits::answer(&error, &Cli::command(), &arguments).unwrap_or_else(|| error.exit())
    })?;
    if cli.no_pager {
        pager::turn_off();
    }
    cli.command.run()
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn no_two_options_clash() {
        super::Cli::command().debug_assert();
    }

    /// clap's heading carries on from one flattened group of options into the next.
    #[test]
    fn help_shows_each_commands_arguments_first() {
        for command in super::Cli::command().get_subcommands() {
            for argument in command.get_positionals() {
                assert_eq!(argument.get_help_heading(), None, "{command} {argument:?}");
            }
        }
    }
}
