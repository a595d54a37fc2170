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
    medians([command], runs).map(|[cost]| cost)
}

pub fn medians<const N: usize>(commands: [&mut Command; N], runs: u16) -> Result<[Cost; N]> {
    in_turns(commands.into(), runs).map(|costs| std::array::from_fn(|index| costs[index]))
}

/// The commands take turns, so that a machine whose speed drifts favours none of them.
pub fn in_turns(mut commands: Vec<&mut Command>, runs: u16) -> Result<Vec<Cost>> {
    let mut costs = vec![Vec::new(); commands.len()];
    for _ in 0..runs {
        for (command, costs) in commands.iter_mut().zip(&mut costs) {
            costs.push(once(command.stdout(Stdio::null()).stderr(Stdio::null()))?);
        }
    }
    let medians = |costs: Vec<Cost>| {
        let median = |part: fn(&Cost) -> f64| {
            let mut values: Vec<f64> = costs.iter().map(part).collect();
            values.sort_by(f64::total_cmp);
            values[values.len() / 2]
        };
        Cost { seconds: median(|cost| cost.seconds), megabytes: median(|cost| cost.megabytes) }
    };
    Ok(costs.into_iter().map(medians).collect())
}

fn once(command: &mut Command) -> Result<Cost> {
    Ok(with_usage(command)?.0)
}

/// One run, in seconds of processor time and not of the clock.
pub fn processor_time(command: &mut Command) -> Result<Cost> {
    let (cost, usage) = with_usage(command.stdout(Stdio::null()).stderr(Stdio::null()))?;
    let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
    Ok(Cost { seconds: seconds(usage.ru_utime) + seconds(usage.ru_stime), ..cost })
}

fn with_usage(command: &mut Command) -> Result<(Cost, libc::rusage)> {
    reset_own_peak()?;
    let start = Instant::now();
    let pid = command.spawn()?.id().cast_signed();
    let (mut status, mut usage) = (0, MaybeUninit::<libc::rusage>::uninit());
    // SAFETY: both pointers point to values of the right type that outlive the call.
    let waited = unsafe { libc::wait4(pid, &mut status, 0, usage.as_mut_ptr()) };
    let seconds = start.elapsed().as_secs_f64();
    ensure!(waited == pid, std::io::Error::last_os_error());
    ensure!(status == 0, "{command:?} failed");
    // SAFETY: wait4 succeeded, so it filled in `usage`.
    let usage = unsafe { usage.assume_init() };
    Ok((Cost { seconds, megabytes: usage.ru_maxrss as f64 / 1024.0 }, usage))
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
