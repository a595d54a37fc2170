//! From a command's outcome to the exit status: 1 unless the error is one of the kinds here.

use std::io;
use std::process::ExitCode;

use crate::output;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// The command line is wrong, or names a file that does not exist.
    #[error("{0}")]
    Usage(String),
    /// There is a result, but it fails a check that was asked for.
    #[error("{0}")]
    Check(String),
}

/// A signal asked the program to end, and it has cleaned up.
#[derive(Debug, thiserror::Error)]
#[error("ended by signal {0}")]
pub struct Signalled(pub i32);

pub fn usage(message: impl Into<String>) -> anyhow::Error {
    Failure::Usage(message.into()).into()
}

pub fn status(outcome: anyhow::Result<()>) -> ExitCode {
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    if error.downcast_ref().is_some_and(|e: &io::Error| e.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    if let Some(&Signalled(signal)) = error.downcast_ref() {
        // A shell loop goes on unless its program dies of the signal itself.
        _ = signal_hook::low_level::emulate_default_handler(signal);
    }
    output::say(&format!("{error:#}"));
    ExitCode::from(match error.downcast_ref() {
        Some(Failure::Usage(_)) => 2,
        Some(Failure::Check(_)) => 3,
        None => 1,
    })
}
