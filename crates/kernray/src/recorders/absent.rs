//! Stand-ins for the recorders that this system lacks. They take any arguments, and fail.

use std::ffi::OsString;

use anyhow::{Result, bail};
use clap::Args;

use crate::options::KvmOptions;

const ADVICE: &str = "record there, and bring the recording here for `kernray report`";

/// Only on Linux
#[derive(Args)]
pub struct NeedsLinux {
    #[arg(hide = true, allow_hyphen_values = true)]
    words: Vec<OsString>,
}

/// Only on Linux and macOS
#[derive(Args)]
pub struct NeedsUnix {
    #[arg(hide = true, allow_hyphen_values = true)]
    words: Vec<OsString>,
}

impl NeedsLinux {
    pub fn run(self) -> Result<()> {
        bail!("`record` and `top` work only on Linux; {ADVICE}")
    }

    pub fn run_under(self, _: KvmOptions) -> Result<()> {
        self.run()
    }
}

impl NeedsUnix {
    pub fn run(self) -> Result<()> {
        bail!("`vm` and `listen` work only on Linux and macOS; {ADVICE}")
    }
}
