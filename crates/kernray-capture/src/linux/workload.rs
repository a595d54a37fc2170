use std::io;
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

/// A command that runs while sampling lasts, and is asked to end if it outlives that.
pub struct Workload(Child);

impl Workload {
    pub fn start(command: &mut Command) -> io::Result<Self> {
        command.spawn().map(Self)
    }

    /// `None` while it runs.
    pub fn status(&mut self) -> Option<ExitStatus> {
        self.0.try_wait().ok().flatten()
    }

    /// `None` if it does not end when asked. It is then left running.
    pub fn end(&mut self) -> Option<ExitStatus> {
        if self.status().is_none() {
            kill_process(Pid::from_child(&self.0), Signal::TERM).ok();
        }
        let deadline = Instant::now() + Duration::from_secs(5);
        while self.status().is_none() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(2));
        }
        self.status()
    }
}

impl Drop for Workload {
    fn drop(&mut self) {
        if self.status().is_none() {
            kill_process(Pid::from_child(&self.0), Signal::TERM).ok();
        }
    }
}
