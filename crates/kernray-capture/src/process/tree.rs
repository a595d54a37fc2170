//! Processes and their descendants, as Linux's `/proc` shows them.

use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, process, thread};

use rustc_hash::FxHashSet;
use rustix::process::{Pid, Signal, getpid, kill_process};

use super::GRACE;
use super::stat::Stat;

/// Past this, a process is stuck in the kernel or is not ours to kill.
const TIME_TO_DIE: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(10);

#[derive(Clone, Copy)]
pub struct Process {
    pub pid: Pid,
    /// Tells it from a later process with the same id.
    pub start_time: u64,
    parent: Option<Pid>,
    is_zombie: bool,
}

impl PartialEq for Process {
    fn eq(&self, other: &Self) -> bool {
        (self.pid, self.start_time) == (other.pid, other.start_time)
    }
}

impl Process {
    pub fn of(pid: u32) -> Option<Self> {
        const PARENT: usize = 4;
        const THREADS: usize = 20;
        const START_TIME: usize = 22;
        let stat = Stat::read(&format!("/proc/{pid}/stat"))?;
        Some(Self {
            pid: Pid::from_raw(pid.try_into().ok()?)?,
            start_time: stat.field(START_TIME)?,
            parent: Pid::from_raw(stat.field(PARENT)?),
            is_zombie: stat.is_zombie() && stat.field(THREADS) == Some(1),
        })
    }

    /// None if `/proc` is that of another PID namespace, whose numbers mean nothing to `kill`.
    pub fn all() -> impl Iterator<Item = Self> {
        let own = process::id().to_string();
        let is_ours = fs::read_link("/proc/self").is_ok_and(|link| link == Path::new(&own));
        let entries = fs::read_dir("/proc").into_iter().filter(move |_| is_ours).flatten();
        entries.filter_map(|entry| Self::of(entry.ok()?.file_name().to_str()?.parse().ok()?))
    }

    /// Those of the main thread, which adopts the orphans. It is far cheaper than [`Self::all`].
    pub fn our_children() -> Vec<Self> {
        let list = fs::read_to_string(format!("/proc/self/task/{}/children", process::id()));
        let list = list.unwrap_or_default();
        list.split_whitespace().filter_map(|pid| Self::of(pid.parse().ok()?)).collect()
    }

    pub fn is_our_child(&self) -> bool {
        self.parent == Some(getpid())
    }
}

/// Sends SIGTERM to the roots and their descendants, and SIGKILL to what outlasts the grace period.
/// Returns how many were asked, once all are gone.
pub fn terminate(is_root: impl Fn(&Process) -> bool) -> usize {
    let (start, mut asked) = (Instant::now(), Vec::new());
    loop {
        let tree = running(|process| is_root(process) || asked.contains(process));
        if tree.is_empty() || start.elapsed() > GRACE + TIME_TO_DIE {
            return asked.len();
        }
        let is_first_round = asked.is_empty();
        for process in tree {
            if start.elapsed() > GRACE {
                kill_process(process.pid, Signal::KILL).ok();
            } else if !asked.contains(&process) && (is_first_round || is_root(&process)) {
                // What a process starts in order to clean up is left alone, until it is orphaned.
                kill_process(process.pid, Signal::TERM).ok();
                kill_process(process.pid, Signal::CONT).ok();
                asked.push(process);
            }
        }
        thread::sleep(POLL);
    }
}

/// The roots and their descendants, parents first.
pub fn running(is_root: impl Fn(&Process) -> bool) -> Vec<Process> {
    let alive = Process::all().filter(|process| !process.is_zombie);
    let (mut tree, mut others): (Vec<_>, Vec<_>) = alive.partition(is_root);
    let mut visited = 0;
    while visited < tree.len() {
        let parents: FxHashSet<_> = tree[visited..].iter().map(|it| Some(it.pid)).collect();
        visited = tree.len();
        tree.extend(others.extract_if(.., |process| parents.contains(&process.parent)));
    }
    tree
}
