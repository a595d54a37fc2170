//! What `/proc` tells of another process's thread, without disturbing it.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use kernray_model::unwind::Registers;
use kernray_model::{Arch, RuntimeAddress};

use crate::process::stat::Stat;

const KVM_RUN: u64 = 0xae80;

/// A system call's number and arguments.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Call {
    pub number: i64,
    pub arguments: [u64; 6],
}

impl Call {
    /// The vCPU's file descriptor, if this is `ioctl(fd, KVM_RUN)`.
    pub fn vcpu_fd(&self) -> Option<u32> {
        let [fd, request, ..] = self.arguments;
        (self.number == libc::SYS_ioctl && request as u32 == KVM_RUN as u32).then_some(fd as u32)
    }

    /// Whether it can be interrupted and issued again with nothing changed: a wait for a lock or a
    /// condition, for ever or until a stated time.
    pub fn is_repeatable(&self) -> bool {
        let [_, operation, _, timeout, ..] = self.arguments;
        let operation = operation as i32 & libc::FUTEX_CMD_MASK;
        self.number == libc::SYS_futex
            && (operation == libc::FUTEX_WAIT && timeout == 0
                || operation == libc::FUTEX_WAIT_BITSET)
    }
}

/// Where a sleeping thread entered the kernel.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Sleep {
    /// Its number is -1 in a page fault.
    pub call: Call,
    sp: u64,
    pc: u64,
}

/// One sleep, told from the next at the same place by the thread's scheduler statistics.
pub struct Nap {
    pub sleep: Sleep,
    statistics: [u8; 64],
}

pub struct Thread {
    pub id: i32,
    /// These stay with their thread, even if the id is used again.
    syscall: File,
    schedstat: Option<File>,
}

impl Thread {
    pub fn open(pid: i32, id: i32) -> io::Result<Self> {
        let open = |name| File::open(format!("/proc/{pid}/task/{id}/{name}"));
        Ok(Self { id, syscall: open("syscall")?, schedstat: open("schedstat").ok() })
    }

    /// `None` if it runs or waits for a CPU. This does not disturb it, and fails once it has ended.
    pub fn sleep(&self) -> io::Result<Option<Sleep>> {
        let mut text = [0; 256];
        let len = self.syscall.read_at(&mut text, 0)?;
        Ok(str::from_utf8(&text[..len]).ok().and_then(Sleep::parse))
    }

    pub fn nap(&self) -> Option<Nap> {
        let statistics = self.statistics();
        Some(Nap { sleep: self.sleep().ok()??, statistics })
    }

    /// Or it has woken, and not yet run.
    pub fn is_still_in(&self, nap: &Nap) -> bool {
        let are_kept = !matches!(nap.statistics[0], 0 | b'0');
        match are_kept {
            true => self.statistics() == nap.statistics,
            false => self.sleep().is_ok_and(|sleep| sleep == Some(nap.sleep)),
        }
    }

    /// Its run time comes first, and is 0 if Linux keeps none.
    fn statistics(&self) -> [u8; 64] {
        let mut text = [0; _];
        self.schedstat.as_ref().and_then(|file| file.read_at(&mut text, 0).ok());
        text
    }
}

impl Sleep {
    /// The few that Linux shows of a thread that is not stopped.
    pub fn registers(&self) -> Registers {
        const RSP: u8 = 7;
        let mut registers = Registers::new(Arch::X86_64, RuntimeAddress(self.pc));
        registers.set(RSP, self.sp);
        registers
    }

    fn parse(line: &str) -> Option<Self> {
        let mut words = line.split_whitespace();
        let number = words.next()?.parse().ok()?;
        let hex = |word: &str| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok();
        let values: Vec<u64> = words.map(hex).collect::<Option<_>>()?;
        let (arguments, &[sp, pc]) = values.split_last_chunk()?;
        let call = Call { number, arguments: arguments.try_into().unwrap_or_default() };
        Some(Self { call, sp, pc })
    }
}

/// Whether Linux has charged a thread for time in a guest.
pub fn has_guest_time(pid: i32, thread: i32) -> bool {
    const GUEST_TIME: usize = 43;
    let stat = Stat::read(&format!("/proc/{pid}/task/{thread}/stat"));
    stat.and_then(|stat| stat.field::<u64>(GUEST_TIME)).is_some_and(|time| time > 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sleep_tells_its_call() {
        let call = |line| Sleep::parse(line).map(|it| (it.call.vcpu_fd(), it.call.is_repeatable()));
        assert_eq!(call("running\n"), None);
        assert_eq!(call("-1 0x7ffc10 0x401000\n"), Some((None, false)));
        assert_eq!(
            call("16 0xb 0xae80 0x0 0x0 0x0 0x0 0x7ffc10 0x401000"),
            Some((Some(11), false))
        );
        assert_eq!(call("202 0x10 0x80 0x2 0x0 0x0 0x0 0x7ffc10 0x401000"), Some((None, true)));
        assert_eq!(call("202 0x10 0x80 0x2 0x7f00 0x0 0x0 0x7ffc10 0x401000"), Some((None, false)));
    }
}
