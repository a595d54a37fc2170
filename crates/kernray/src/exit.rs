//! From a command's outcome to the exit status: 1 unless the error is one of the kinds here.

use std::process::ExitCode;
use std::{fmt, io};

use crate::output;

#[derive(Debug)]
pub enum Failure {
    /// The command line is wrong, or names a file that does not exist.
    Usage(String),
    /// There is a result, but it fails a check that was asked for.
    Check(String),
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (Self::Usage(message) | Self::Check(message)) = self;
        f.write_str(message)
    }
}

impl std::error::Error for Failure {}

/// A signal asked the program to end, and it has tidied up.
#[derive(Debug)]
pub struct Signalled(pub i32);

impl fmt::Display for Signalled {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "ended by signal {}", self.0)
    }
}

impl std::error::Error for Signalled {}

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
