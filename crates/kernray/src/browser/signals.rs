//! The signals that end, stop and continue a program. Only Unix has them.

pub use self::platform::{forward, stop_job, stop_process, wait_for_foreground};

#[cfg_attr(not(unix), allow(dead_code))]
pub enum Signal {
    End(i32),
    Stop,
    Continue,
}

#[cfg(unix)]
mod platform {
    use std::{io, mem, ptr, thread};

    use kernray_capture::signals::was_ignored;
    use libc::{SIGALRM, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2};
    use signal_hook::iterator::Signals;

    use super::Signal;

    pub fn forward(deliver: impl Fn(Signal) + Send + 'static) -> io::Result<()> {
        let wanted = [SIGTSTP, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGALRM, SIGUSR1, SIGUSR2];
        let wanted = wanted.into_iter().filter(|&signal| !was_ignored(signal));
        let mut signals = Signals::new(wanted.chain([SIGCONT]))?;
        thread::spawn(move || {
            for number in &mut signals {
                deliver(match number {
                    SIGTSTP => Signal::Stop,
                    SIGCONT => Signal::Continue,
                    _ => Signal::End(number),
                });
            }
        });
        Ok(())
    }

    /// What Ctrl-Z does outside raw mode. Returns once the job goes on.
    pub fn stop_job() {
        stop(0);
    }

    pub fn stop_process() {
        stop(std::process::id().cast_signed());
    }

    /// By SIGTSTP's own action, which unlike SIGSTOP does nothing where no shell could undo it.
    fn stop(whom: libc::pid_t) {
        // SAFETY: all zeros are a valid `sigaction` that means the default action, and the handler
        // that is put back is the very one that was taken out.
        unsafe {
            let (default, mut ours) = (mem::zeroed(), mem::zeroed());
            libc::sigaction(SIGTSTP, &default, &mut ours);
            libc::kill(whom, SIGTSTP);
            libc::sigaction(SIGTSTP, &ours, ptr::null_mut());
        }
    }

    /// Stops a background job until `fg`, so that it does not take the shell's settings for its own.
    pub fn wait_for_foreground() {
        // SAFETY: tcdrain touches no memory.
        unsafe { libc::tcdrain(libc::STDOUT_FILENO) };
    }
}

#[cfg(not(unix))]
mod platform {
    pub fn forward(_: impl Fn(super::Signal)) -> std::io::Result<()> {
        Ok(())
    }

    pub fn stop_job() {}

    pub fn stop_process() {}

    pub fn wait_for_foreground() {}
}
