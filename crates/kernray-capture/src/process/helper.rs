//! A second process of this program, which must outlive us to clean up.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

/// It is talked to on its standard input. `argument` tells it what to be.
pub fn command(argument: &str) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("kernray").arg(argument).current_dir("/");
    // In a process group of its own, the terminal's signals do not reach it.
    command.process_group(0).stdout(Stdio::null()).stderr(Stdio::null());
    command
}

/// Whether this process was started so.
pub fn is_requested(argument: &str) -> bool {
    std::env::args_os().skip(1).eq([argument])
}
