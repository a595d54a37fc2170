//! The signals that our parent had us ignore, as `nohup` does. They stay ignored, in our children too.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::{mem, ptr};

/// A bit for each standard signal.
static IGNORED: AtomicU32 = AtomicU32::new(0);

/// A constructor, since Rust's runtime ignores SIGPIPE before `main`.
#[used]
#[cfg_attr(target_vendor = "apple", unsafe(link_section = "__DATA,__mod_init_func"))]
#[cfg_attr(not(target_vendor = "apple"), unsafe(link_section = ".init_array"))]
static AT_STARTUP: extern "C" fn() = save_dispositions;

extern "C" fn save_dispositions() {
    for signal in 1..32 {
        // SAFETY: all zeros are a valid `sigaction`, and a null action changes nothing.
        let handler = unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            libc::sigaction(signal, ptr::null(), &mut action);
            action.sa_sigaction
        };
        IGNORED.fetch_or(u32::from(handler == libc::SIG_IGN) << signal, Relaxed);
    }
    // SAFETY: the default action runs no code. With SIGCHLD ignored, no child could be waited for.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
}

pub fn was_ignored(signal: i32) -> bool {
    (1..32).contains(&signal) && IGNORED.load(Relaxed) >> signal & 1 == 1
}

/// Has a command ignore them too, whatever we have done with them since.
pub(crate) fn pass_on(command: &mut Command) {
    // SAFETY: between fork and exec this calls only `signal`, which is async-signal-safe.
    unsafe {
        command.pre_exec(|| {
            for signal in (1..32).filter(|&signal| was_ignored(signal)) {
                libc::signal(signal, libc::SIG_IGN);
            }
            Ok(())
        })
    };
}
