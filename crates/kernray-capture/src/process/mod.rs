//! Runs a command so that it and all of its descendants end with us.
//!
//! A process group of its own would be simpler, but would put the command in the background of its
//! terminal. So on Linux we become a subreaper, which keeps orphans among our descendants, and find
//! those in `/proc`. If we are killed, a watchdog process ends them. Elsewhere, only the command
//! itself is ended.

pub(crate) mod helper;
pub(crate) mod stat;
mod tree;
pub mod watchdog;

use std::io;
use std::process::{Child, Command, ExitStatus};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use self::tree::Process;
use self::watchdog::Watchdog;
use crate::signals;

/// From SIGTERM to SIGKILL. QEMU writes out its disks and restores the terminal in this time.
const GRACE: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(2);
const REAP_EVERY: Duration = Duration::from_millis(100);

/// For one command at a time. Make it before opening perf events that children inherit, or the
/// watchdog would be sampled too.
pub struct Supervisor {
    watchdog: Option<Watchdog>,
    /// Children that are not the command's: the watchdog, and those of a shell that exec'd us.
    unrelated: Vec<Process>,
}

/// A running command. Dropping it ends it.
pub struct Supervised {
    child: Child,
    supervisor: Supervisor,
    /// Those of which the watchdog has been told, so that none is sent twice.
    watched: Vec<Process>,
    reaped: Instant,
}

impl Supervisor {
    pub fn start() -> Self {
        #[cfg(target_os = "linux")]
        rustix::process::set_child_subreaper(Some(rustix::process::getpid())).ok();
        let watchdog = Watchdog::start().ok();
        Self { watchdog, unrelated: Process::all().filter(Process::is_our_child).collect() }
    }

    pub fn spawn(self, command: &mut Command) -> io::Result<Supervised> {
        signals::pass_on(command);
        let (child, reaped) = (command.spawn()?, Instant::now());
        let mut supervised = Supervised { child, supervisor: self, watched: Vec::new(), reaped };
        supervised.watch(Process::of(supervised.child.id()));
        Ok(supervised)
    }

    fn owns(&self, process: &Process) -> bool {
        process.is_our_child() && !self.unrelated.contains(process)
    }
}

impl Supervised {
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// That of the command itself. `None` while it runs.
    pub fn status(&mut self) -> Option<ExitStatus> {
        if self.reaped.elapsed() >= REAP_EVERY {
            self.reap();
        }
        self.child.try_wait().ok().flatten()
    }

    /// `None` if it still runs after `timeout`.
    pub fn wait(&mut self, timeout: Duration) -> Option<ExitStatus> {
        let start = Instant::now();
        while self.status().is_none() && start.elapsed() < timeout {
            thread::sleep(POLL);
        }
        self.status()
    }

    /// The ids of the command and its descendants, parents first. Only Linux tells them.
    pub fn processes(&self) -> Vec<i32> {
        let tree = tree::running(|process| self.supervisor.owns(process));
        tree.iter().map(|process| process.pid.as_raw_nonzero().get()).collect()
    }

    /// Ends all that still runs, and returns how many processes that was.
    pub fn end(&mut self) -> usize {
        let count = tree::terminate(|process| self.supervisor.owns(process));
        if count == 0 && self.status().is_none() {
            // There is no `/proc` to find it in.
            kill_process(Pid::from_child(&self.child), Signal::TERM).ok();
            if self.wait(GRACE).is_none() {
                self.child.kill().and_then(|()| self.child.wait()).ok();
            }
        }
        self.reap();
        count
    }

    /// Adopted orphans would otherwise pile up as zombies.
    fn reap(&mut self) {
        let (command, mut orphans) = (Pid::from_child(&self.child), Process::our_children());
        orphans.retain(|orphan| orphan.pid != command && self.supervisor.owns(orphan));
        orphans.retain(|it| matches!(waitpid(Some(it.pid), WaitOptions::NOHANG), Ok(None)));
        self.watched.retain(|process| orphans.contains(process));
        self.watch(orphans);
        self.reaped = Instant::now();
    }

    fn watch(&mut self, processes: impl IntoIterator<Item = Process>) {
        for process in processes {
            if !self.watched.contains(&process) {
                self.supervisor.watchdog.iter_mut().for_each(|watchdog| watchdog.watch(process));
                self.watched.push(process);
            }
        }
    }
}

impl Drop for Supervised {
    fn drop(&mut self) {
        self.end();
    }
}
