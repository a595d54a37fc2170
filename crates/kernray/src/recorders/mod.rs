//! The commands that take samples, and the platform boundary: the rest of the program runs on any
//! system. Where one of these cannot work, a stand-in of the same name says so.

#[cfg(any(test, not(target_os = "linux")))]
mod absent;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(unix)]
mod unix;

#[cfg(not(target_os = "linux"))]
pub use self::absent::{
    NeedsLinux as List, NeedsLinux as LiveExits, NeedsLinux as Record, NeedsLinux as Top,
};
#[cfg(not(unix))]
pub use self::absent::{NeedsUnix as Listen, NeedsUnix as Vm};
#[cfg(target_os = "linux")]
pub use self::linux::{List, LiveExits, Record, Top};
#[cfg(unix)]
pub use self::unix::{Listen, Vm};

/// What every command needs of the system before it begins.
pub fn prepare() {
    #[cfg(unix)]
    {
        kernray_capture::process::watchdog::run_if_requested();
        kernray_capture::vm::kvm::run_if_requested();
        unix::interrupt::survive_size_limit();
    }
}
