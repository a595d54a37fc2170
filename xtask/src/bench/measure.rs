//! The time and memory that a command takes.

use std::mem::MaybeUninit;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Result, ensure};

#[derive(Clone, Copy)]
pub struct Cost {
    pub seconds: f64,
    /// Peak resident memory.
    pub megabytes: f64,
}

/// The output is thrown away, so that no disk or terminal is measured.
pub fn median(command: &mut Command, runs: u16) -> Result<Cost> {
    command.stdout(Stdio::null()).stderr(Stdio::null());
    let costs = (0..runs).map(|_| once(command)).collect::<Result<Vec<_>>>()?;
    let median = |part: fn(&Cost) -> f64| {
        let mut values: Vec<f64> = costs.iter().map(part).collect();
        values.sort_by(f64::total_cmp);
        values[values.len() / 2]
    };
    Ok(Cost { seconds: median(|cost| cost.seconds), megabytes: median(|cost| cost.megabytes) })
}

fn once(command: &mut Command) -> Result<Cost> {
    reset_own_peak()?;
    let start = Instant::now();
    let pid = command.spawn()?.id().cast_signed();
    let (mut status, mut usage) = (0, MaybeUninit::<libc::rusage>::uninit());
    // SAFETY: both pointers lead to places of the right type that outlive the call.
    let waited = unsafe { libc::wait4(pid, &mut status, 0, usage.as_mut_ptr()) };
    let seconds = start.elapsed().as_secs_f64();
    ensure!(waited == pid, std::io::Error::last_os_error());
    ensure!(status == 0, "{command:?} failed");
    // SAFETY: wait4 succeeded, so it filled in `usage`.
    let kilobytes = unsafe { usage.assume_init() }.ru_maxrss;
    Ok(Cost { seconds, megabytes: kilobytes as f64 / 1024.0 })
}

/// A child's peak starts from its parent's, which reading a large report has raised.
fn reset_own_peak() -> std::io::Result<()> {
    #[cfg(target_env = "gnu")]
    // SAFETY: malloc_trim only hands free memory back to the kernel.
    unsafe {
        libc::malloc_trim(0);
    }
    std::fs::write("/proc/self/clear_refs", "5")
}
