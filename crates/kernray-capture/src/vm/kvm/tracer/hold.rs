//! Stops one thread with ptrace, so that its program cannot tell.
//!
//! The thread is traced only while it is held. At any other time, its signals do not pass through us.

use std::time::Duration;
use std::{io, mem, ptr};

use kernray_model::unwind::Registers;
use kernray_model::{Arch, RuntimeAddress};
use libc::{
    ORIG_RAX, R8, R9, R10, R11, R12, R13, R14, R15, RAX, RBP, RBX, RCX, RDI, RDX, RIP, RSI, RSP,
    c_int,
};

use super::{MAX_HOLD, now};
use crate::process::stat::Stat;
use crate::vm::kvm::thread::Call;

// What an interrupted system call returns inside Linux. A tracer sees these, and a program never.
/// Issue the call again, unless a signal's handler runs: then fail with EINTR.
const ERESTARTNOHAND: i64 = 514;
/// The same, but go on by way of `restart_syscall`.
const ERESTART_RESTARTBLOCK: i64 = 516;

/// `struct user_regs_struct`.
pub struct ThreadState(pub [u64; 27]);

impl ThreadState {
    fn get(&self, register: c_int) -> u64 {
        self.0[register as usize]
    }

    fn error(&self) -> i64 {
        self.get(RAX).cast_signed().wrapping_neg()
    }

    /// The system call that it is about to return from. Its number is -1 if there is none.
    pub fn call(&self) -> Call {
        let arguments = [RDI, RSI, RDX, R10, R8, R9].map(|register| self.get(register));
        Call { number: self.get(ORIG_RAX).cast_signed(), arguments }
    }

    /// Whether it was in `KVM_RUN`, and had no other reason to leave.
    pub fn was_in_guest(&self) -> bool {
        self.call().vcpu_fd().is_some()
            && [libc::EINTR.into(), ERESTARTNOHAND].contains(&self.error())
    }

    /// Whether its next instruction issues `KVM_RUN`.
    pub fn is_about_to_run(&self) -> bool {
        Call { number: self.get(RAX).cast_signed(), ..self.call() }.vcpu_fd().is_some()
    }

    pub fn registers(&self) -> Registers {
        const DWARF_ORDER: [c_int; 16] =
            [RAX, RDX, RCX, RBX, RSI, RDI, RBP, RSP, R8, R9, R10, R11, R12, R13, R14, R15];
        let mut registers = Registers::new(Arch::X86_64, RuntimeAddress(self.get(RIP)));
        (0..).zip(DWARF_ORDER).for_each(|(number, it)| registers.set(number, self.get(it)));
        registers
    }
}

/// Dropping it lets the thread go. So does the end of this process.
pub struct Hold {
    thread: i32,
    /// One that the thread was about to take, or 0.
    signal: c_int,
    pub is_suspended: bool,
    pub interrupted_at: Duration,
}

impl Hold {
    pub fn new(thread: i32) -> io::Result<(Self, ThreadState)> {
        request(libc::PTRACE_SEIZE as _, thread, 0, 0)?;
        let mut hold = Self { thread, signal: 0, is_suspended: false, interrupted_at: now() };
        request(libc::PTRACE_INTERRUPT as _, thread, 0, 0)?;
        let status = await_stop(thread)?;
        match (status >> 8, status & 0xff) {
            (0, signal) => hold.signal = signal,
            (_, signal) => hold.is_suspended = signal != libc::SIGTRAP,
        }

        let mut state = ThreadState([0; _]);
        // SAFETY: the kernel writes one `user_regs_struct`, which is 27 words.
        if unsafe { libc::ptrace(libc::PTRACE_GETREGS, thread, 0usize, state.0.as_mut_ptr()) } < 0 {
            return Err(io::Error::last_os_error());
        }
        if !hold.is_suspended && needs_restart(&state) {
            let result = (-ERESTARTNOHAND) as usize;
            request(libc::PTRACE_POKEUSER as _, thread, 8 * RAX as usize, result)?;
        }
        Ok((hold, state))
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        // This fails if the thread is dying, which leaves it to `reap`.
        request(libc::PTRACE_DETACH as _, self.thread, 0, self.signal as usize).ok();
    }
}

/// A simple VMM takes EINTR from `KVM_RUN` for an error, and a seccomp filter may forbid
/// `restart_syscall`. Both are spared if the same call is just issued again. A kick of the VMM's own
/// is not lost by that: its handler runs, or it is still pending and ends the next `KVM_RUN`.
fn needs_restart(state: &ThreadState) -> bool {
    state.was_in_guest() || state.call().number >= 0 && state.error() == ERESTART_RESTARTBLOCK
}

/// For the requests that take no pointer.
fn request(request: c_int, thread: i32, address: usize, data: usize) -> io::Result<()> {
    // SAFETY: these requests touch none of our memory.
    let result = unsafe { libc::ptrace(request as _, thread, address, data) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Has SIGCHLD kept pending, for [`Hold::new`] to wait for.
pub fn prepare() {
    // SAFETY: the set is valid, and nothing is written.
    unsafe { libc::sigprocmask(libc::SIG_BLOCK, &child_signal(), ptr::null_mut()) };
}

/// Releases the threads that ended while they were traced. Their parent cannot wait for them before.
pub fn reap() {
    while let Ok(Some(_)) = poll(libc::P_ALL, 0, libc::WEXITED) {}
}

/// Returns the event and the signal. A blocking wait would hang on a thread group's leader that
/// exits, since Linux reports that only after the group's other threads.
fn await_stop(thread: i32) -> io::Result<c_int> {
    let timeout = libc::timespec { tv_sec: 0, tv_nsec: MAX_HOLD.subsec_nanos().into() };
    let is_zombie = || Stat::read(&format!("/proc/{thread}/stat")).is_some_and(|it| it.is_zombie());
    loop {
        // SAFETY: the set and the time are valid, and nothing is written.
        let is_late = unsafe { libc::sigtimedwait(&child_signal(), ptr::null_mut(), &timeout) } < 0;
        // A stop that is left waitable keeps its signal, should we be killed.
        match poll(libc::P_PID, thread, libc::WSTOPPED | libc::WEXITED | libc::WNOWAIT)? {
            Some(status) => return Ok(status),
            None if is_late && is_zombie() => {
                return Err(io::ErrorKind::NotFound.into());
            }
            None => {}
        }
    }
}

/// The status of a thread that has one to report.
fn poll(kind: libc::idtype_t, id: i32, options: c_int) -> io::Result<Option<c_int>> {
    // SAFETY: all zeros are a valid `siginfo_t`, and `waitid` fills it in as for SIGCHLD.
    unsafe {
        let mut info: libc::siginfo_t = mem::zeroed();
        if libc::waitid(kind, id as _, &mut info, options | libc::WNOHANG | libc::__WALL) < 0 {
            return Err(io::Error::last_os_error());
        }
        Ok((info.si_pid() != 0).then(|| info.si_status()))
    }
}

fn child_signal() -> libc::sigset_t {
    // SAFETY: on Linux all zeros are the empty set.
    unsafe {
        let mut set = mem::zeroed();
        libc::sigaddset(&mut set, libc::SIGCHLD);
        set
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::fd::AsRawFd;

    use super::*;

    extern "C" fn rest(_: *mut libc::c_void) -> *mut libc::c_void {
        // SAFETY: these touch no memory. The limit ends the process if its test has failed.
        unsafe {
            libc::sleep(600);
            libc::_exit(0)
        }
    }

    #[test]
    fn a_leader_that_exits_before_its_other_threads_is_not_waited_for() {
        let (reader, mut writer) = io::pipe().unwrap();
        // SAFETY: the child runs only the C library, which may start threads after a fork.
        let leader = unsafe { libc::fork() };
        if leader == 0 {
            // SAFETY: each pointer is valid for its call, and the last call does not return.
            unsafe {
                libc::pthread_create(&mut mem::zeroed(), ptr::null(), rest, ptr::null_mut());
                libc::read(reader.as_raw_fd(), [0_u8].as_mut_ptr().cast(), 1);
                libc::syscall(libc::SYS_exit, 0);
            }
        }
        request(libc::PTRACE_SEIZE as _, leader, 0, 0).unwrap();
        let hold = Hold { thread: leader, signal: 0, is_suspended: false, interrupted_at: now() };
        writer.write_all(&[0]).unwrap();
        let stop = await_stop(leader);
        drop(hold);
        // SAFETY: these touch no memory, and the id is our child's until it has been waited for.
        unsafe {
            libc::kill(leader, libc::SIGKILL);
            libc::waitpid(leader, ptr::null_mut(), libc::__WALL);
        }
        assert_eq!(stop.map_err(|error| error.kind()), Err(io::ErrorKind::NotFound));
    }
}
