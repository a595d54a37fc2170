//! The project's own chores, run as `cargo xtask`.

mod bare_metal;
mod bench;
mod cross;
mod deb;
mod debian;
mod downloads;
mod firefox_profiler;
mod fuzz;
mod portable;
mod process;
mod test;
mod tools;
mod web;

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Install the tools that the tests need, on Debian, and run the tests
    Test(test::Options),
    /// Measure kernray beside its peers, and check that they agree
    Bench(bench::Options),
    /// Fuzz the parsers
    Fuzz(fuzz::Options),
    /// Build kernray as one static program for a small board
    Cross(cross::Options),
    /// Check that kernray compiles for macOS and Windows
    Portable,
    /// Build a Debian package, and print its path
    Deb(deb::Options),
}

fn main() -> ExitCode {
    let result = match Task::parse() {
        Task::Test(options) => test::run(&options),
        Task::Bench(options) => bench::run(&options),
        Task::Fuzz(options) => fuzz::run(&options),
        Task::Cross(options) => cross::run(&options),
        Task::Portable => portable::run(),
        Task::Deb(options) => deb::run(&options),
    };
    result
        .inspect_err(|error| eprintln!("error: {error:#}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
