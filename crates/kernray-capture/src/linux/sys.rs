//! `perf_event_open` and its ioctls, which no library wraps on every architecture.

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};

use kernray_formats::perf::write::EventAttr;
use rustix::io::Errno;

const PERF_EVENT_IOC_ENABLE: libc::Ioctl = libc::_IO(b'$' as _, 0);
const PERF_EVENT_IOC_DISABLE: libc::Ioctl = libc::_IO(b'$' as _, 1);
const PERF_EVENT_IOC_SET_OUTPUT: libc::Ioctl = libc::_IO(b'$' as _, 5);
const PERF_EVENT_IOC_SET_FILTER: libc::Ioctl = libc::_IOW::<*const u8>(b'$' as _, 6);
const PERF_FLAG_PID_CGROUP: libc::c_ulong = 4;
const PERF_FLAG_FD_CLOEXEC: libc::c_ulong = 8;

/// What an event counts for.
#[derive(Clone, Copy)]
pub enum Subject<'a> {
    /// 0 for this one, and -1 for all.
    Thread(i32),
    Cgroup(&'a File),
}

/// Opens an event for a subject while it runs on a CPU, or with -1 on any.
pub fn open_event(
    attr: &EventAttr,
    subject: Subject,
    cpu: i32,
    leader: Option<&File>,
) -> Result<File, Errno> {
    open_in_group(attr, subject, cpu, leader.map_or(-1, File::as_raw_fd))
}

/// Whether the kernel knows every bit of `attr`. It validates those before it rejects our group.
pub fn is_understood(attr: &EventAttr) -> bool {
    open_in_group(attr, Subject::Thread(0), -1, i32::MAX).err() != Some(Errno::INVAL)
}

fn open_in_group(attr: &EventAttr, subject: Subject, cpu: i32, group: i32) -> Result<File, Errno> {
    let (tid, flags) = match subject {
        Subject::Thread(tid) => (tid, PERF_FLAG_FD_CLOEXEC),
        Subject::Cgroup(folder) => {
            (folder.as_raw_fd(), PERF_FLAG_FD_CLOEXEC | PERF_FLAG_PID_CGROUP)
        }
    };
    let mut attr = attr.to_bytes();
    // SAFETY: the kernel touches no more of `attr` than the size that is written in it.
    let fd = unsafe {
        libc::syscall(libc::SYS_perf_event_open, attr.as_mut_ptr(), tid, cpu, group, flags)
    };
    if fd < 0 {
        return Err(last_error());
    }
    // SAFETY: the descriptor is new, so nothing else owns it.
    Ok(unsafe { File::from_raw_fd(fd as i32) })
}

pub fn enable(event: &File) -> Result<(), Errno> {
    ioctl(event, PERF_EVENT_IOC_ENABLE, 0)
}

pub fn disable(event: &File) -> Result<(), Errno> {
    ioctl(event, PERF_EVENT_IOC_DISABLE, 0)
}

/// Sends an event's records to the ring buffer of another on the same CPU.
pub fn set_output(event: &File, owner: &File) -> Result<(), Errno> {
    ioctl(event, PERF_EVENT_IOC_SET_OUTPUT, owner.as_raw_fd())
}

pub fn set_filter(tracepoint: &File, filter: &str) -> Result<(), Errno> {
    let (fd, filter) = (tracepoint.as_raw_fd(), CString::new(filter).or(Err(Errno::INVAL))?);
    // SAFETY: the kernel only reads the string, up to its zero.
    let status = unsafe { libc::ioctl(fd, PERF_EVENT_IOC_SET_FILTER, filter.as_ptr()) };
    if status < 0 { Err(last_error()) } else { Ok(()) }
}

fn ioctl(event: &File, request: libc::Ioctl, argument: i32) -> Result<(), Errno> {
    // SAFETY: these requests take a plain number, and touch none of our memory.
    let status = unsafe { libc::ioctl(event.as_raw_fd(), request, argument as libc::c_long) };
    if status < 0 { Err(last_error()) } else { Ok(()) }
}

fn last_error() -> Errno {
    Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO)
}
