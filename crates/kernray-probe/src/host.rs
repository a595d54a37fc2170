//! Timed regions in an ordinary program or test, with the code that is meant for a kernel.
//!
//! ```no_run
//! use kernray_probe::Probe;
//! use kernray_probe::host::Host;
//!
//! static PROBE: Probe<Host, 1, { 1 << 20 }> = Probe::new();
//!
//! PROBE.record("profile.kray", || {
//!     let _span = PROBE.span("parse");
//! })?;
//! # Ok::<(), std::io::Error>(())
//! ```

use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{fs, thread};

use crate::wire::{Note, NoteKind};
use crate::{Kernel, Meter, Probe, Sampling};

const DRAIN_EVERY: Duration = Duration::from_millis(20);

/// The [`Kernel`] of an ordinary program, whose threads are its tasks.
///
/// Threads share `THREADS` rings in turn, so give the probe as many `CPUS`. Nesting is exact while
/// no two that share a ring have spans open at once.
#[non_exhaustive]
pub struct Host<const THREADS: usize = 1>;

impl<const THREADS: usize> Kernel for Host<THREADS> {
    fn cpu() -> usize {
        Self::task() % THREADS
    }

    fn task() -> usize {
        static SEEN: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static NUMBER: usize = SEEN.fetch_add(1, Relaxed) + 1);
        NUMBER.with(|&number| number)
    }

    fn now() -> u64 {
        static START: OnceLock<Instant> = OnceLock::new();
        START.get_or_init(Instant::now).elapsed().as_nanos() as u64
    }

    fn clock_hz() -> u64 {
        1_000_000_000
    }

    fn meter_hz() -> u64 {
        static HZ: OnceLock<u64> = OnceLock::new();
        // The tightest of a few brackets, in case the thread is preempted between the two clocks.
        let both = || {
            let one = |_| (Self::now(), Meter::CYCLES.read(), Self::now());
            let best = (0..8).map(one).min_by_key(|(before, _, after)| after - before);
            best.map_or((0, 0), |(before, ticks, after)| (before.midpoint(after), ticks))
        };
        *HZ.get_or_init(|| {
            let start = both();
            thread::sleep(Duration::from_millis(10));
            let end = both();
            (end.1.wrapping_sub(start.1) as f64 * 1e9 / (end.0 - start.0) as f64) as u64
        })
    }
}

impl<K: Kernel, const CPUS: usize, const WORDS: usize, const CALLS: usize>
    Probe<K, CPUS, WORDS, CALLS>
{
    /// Runs `work` and records its spans in a file, with notes of what makes this machine noisy.
    pub fn record<T>(&self, path: impl AsRef<Path>, work: impl FnOnce() -> T) -> io::Result<T> {
        let mut file = BufWriter::new(fs::File::create(path)?);
        let mut save = || {
            let mut bytes = Vec::new();
            while !self.drain(&mut |more: &[u8]| bytes.write(more).unwrap_or(0)) {}
            file.write_all(&bytes)
        };
        K::meter_hz();
        self.start(Sampling::NONE);
        let result = thread::scope(|scope| {
            let (running, stopped) = mpsc::channel::<()>();
            let save = &mut save;
            let saver = scope.spawn(move || {
                while stopped.recv_timeout(DRAIN_EVERY) == Err(RecvTimeoutError::Timeout) {
                    save()?;
                }
                io::Result::Ok(())
            });
            let result = work();
            self.stop();
            drop(running);
            saver.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).map(|()| result)
        })?;
        save()?;
        let mut notes = Vec::new();
        let cpus = thread::available_parallelism().map_or(1, usize::from);
        for text in noise(Path::new("/"), cpus) {
            Note { kind: NoteKind::Noise, text: &text }.encode(&mut |byte| notes.push(byte));
        }
        file.write_all(&notes)?;
        file.flush().map(|()| result)
    }
}

/// What Linux, mounted at `root`, says that makes timings vary. Other systems say nothing.
fn noise(root: &Path, cpus: usize) -> Vec<String> {
    let first_word = |path: &str| {
        Some(fs::read_to_string(root.join(path)).ok()?.split_whitespace().next()?.to_owned())
    };
    let setting = |name: &str| first_word(&format!("sys/devices/system/cpu/{name}"));
    let governor = setting("cpu0/cpufreq/scaling_governor").filter(|name| name != "performance");
    let boosts = setting("cpufreq/boost").is_some_and(|value| value == "1")
        || setting("intel_pstate/no_turbo").is_some_and(|value| value == "0");
    let load = first_word("proc/loadavg").and_then(|load| load.parse::<f64>().ok());
    // The work itself accounts for a load of one.
    let load = load.filter(|load| load - 1.0 > cpus as f64 / 2.0);
    let causes = [
        governor.map(|name| format!("The frequency governor is {name}, not performance.")),
        boosts.then(|| "Frequency boost is on.".to_owned()),
        load.map(|load| format!("The load average is {load:.1} on {cpus} CPUs.")),
    ];
    causes.into_iter().flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn noise_of(governor: &str, no_turbo: &str, load: &str) -> Vec<String> {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in [
            ("sys/devices/system/cpu/cpu0/cpufreq/scaling_governor", governor),
            ("sys/devices/system/cpu/intel_pstate/no_turbo", no_turbo),
            ("proc/loadavg", load),
        ] {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        noise(root.path(), 4)
    }

    #[test]
    fn only_a_noisy_machine_gets_notes() {
        assert!(noise_of("performance\n", "1\n", "1.20 0.5 0.1 1/99 7\n").is_empty());
        assert_eq!(
            noise_of("powersave\n", "0\n", "7.52 0.5 0.1 9/99 7\n"),
            [
                "The frequency governor is powersave, not performance.",
                "Frequency boost is on.",
                "The load average is 7.5 on 4 CPUs."
            ]
        );
    }
}
