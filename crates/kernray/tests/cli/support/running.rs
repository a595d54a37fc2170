//! A process that a test talks to while it runs.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command};
use std::thread;
use std::time::{Duration, Instant};

use super::{Lab, Outcome};

/// No test is about speed: this only turns a hang into a failure.
const PATIENCE: Duration = Duration::from_secs(600);

/// Dropping it kills it.
pub struct Running {
    child: Child,
    stdout: PathBuf,
    stderr: PathBuf,
}

impl Running {
    /// Its output goes to files in the lab that begin with `name`.
    pub fn start(lab: &Lab, name: &str, command: &mut Command) -> Self {
        let [stdout, stderr] = ["out", "err"].map(|stream| lab.path(&format!("{name}.{stream}")));
        command.stdout(File::create(&stdout).unwrap()).stderr(File::create(&stderr).unwrap());
        Self { child: command.spawn().unwrap(), stdout, stderr }
    }

    pub fn signal(&self, name: &str) {
        send(name, &self.child.id().to_string());
    }

    /// What it has written there so far.
    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stderr).unwrap()).into()
    }

    pub fn finish(mut self) -> Outcome {
        let status = wait_for("the process to end", || self.child.try_wait().unwrap()).code();
        let stdout = String::from_utf8_lossy(&fs::read(&self.stdout).unwrap()).into();
        Outcome { status, stdout, stderr: self.stderr() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).ok();
    }
}

/// A pipe whose reader has stalled, so that the next write to it blocks.
#[cfg(unix)]
pub fn full_pipe() -> (std::io::PipeReader, std::io::PipeWriter) {
    let (reader, mut writer) = std::io::pipe().unwrap();
    rustix::io::ioctl_fionbio(&writer, true).unwrap();
    while std::io::Write::write(&mut writer, &[0; 512]).is_ok() {}
    rustix::io::ioctl_fionbio(&writer, false).unwrap();
    (reader, writer)
}

pub fn send(signal: &str, pid: &str) {
    Outcome::of(Command::new("sh").args(["-c", r#"kill -s "$0" "$1""#, signal, pid])).success();
}

#[track_caller]
pub fn wait_for<T>(what: &str, attempt: impl FnMut() -> Option<T>) -> T {
    eventually(attempt).unwrap_or_else(|| panic!("gave up waiting for {what}"))
}

/// The same, for a caller that has more to say if patience runs out.
pub(super) fn eventually<T>(mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    while start.elapsed() < PATIENCE {
        if let Some(result) = attempt() {
            return Some(result);
        }
        thread::sleep(Duration::from_millis(100));
    }
    None
}
