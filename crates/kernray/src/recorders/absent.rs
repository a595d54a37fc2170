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
        bail!("`record`, `top` and `list` work only on Linux; {ADVICE}")
    }

    pub fn run_under(self, _: KvmOptions) -> Result<()> {
        self.run()
    }

    pub fn run_for_exits(self, kvm: KvmOptions) -> Result<()> {
        self.run_under(kvm)
    }
}

impl NeedsUnix {
    pub fn run(self) -> Result<()> {
        bail!("`vm` and `listen` work only on Linux and macOS; {ADVICE}")
    }
}

#[cfg(test)]
mod tests {
    use clap::{Command, FromArgMatches};

    use super::*;

    fn parse<T: Args + FromArgMatches>(line: &str) -> T {
        let matches = T::augment_args(Command::new("test")).try_get_matches_from(line.split(' '));
        T::from_arg_matches(&matches.unwrap()).unwrap()
    }

    #[test]
    fn a_real_command_line_is_told_what_it_needs() {
        let record = parse::<NeedsLinux>("record -g -F 99 --all-user -- make -j8");
        let error = record.run_for_exits(parse("kvm --guest")).unwrap_err();
        assert!(error.to_string().contains("only on Linux;"), "{error}");
        let error = parse::<NeedsUnix>("vm --duration 1 -- qemu -kernel k").run().unwrap_err();
        assert!(error.to_string().contains("only on Linux and macOS"), "{error}");
    }
}
