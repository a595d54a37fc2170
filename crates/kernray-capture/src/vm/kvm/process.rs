//! Another process, as `/proc` and `process_vm_readv` show it.

use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use kernray_model::unwind::Registers;
use kernray_model::{Arch, RuntimeAddress};

pub const PAGE: u64 = 4096;
const KVM_RUN: u64 = 0xae80;
const VCPU: &str = "anon_inode:kvm-vcpu:";

/// A line of `/proc/PID/maps`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    pub range: Range<u64>,
    pub is_writable: bool,
    pub is_shared: bool,
    pub is_code: bool,
    pub offset: u64,
    /// The device and the inode, unless the memory is anonymous.
    pub file: Option<(String, u64)>,
    pub path: String,
}

impl Mapping {
    /// All of them, in order. The open file stays with its process, even if the id is used again.
    pub fn read_all(mut maps: &File) -> io::Result<Vec<Self>> {
        let mut text = Vec::new();
        maps.rewind().and_then(|()| maps.read_to_end(&mut text))?;
        Ok(String::from_utf8_lossy(&text).lines().filter_map(Self::parse).collect())
    }

    pub fn parse(line: &str) -> Option<Self> {
        let mut fields = line.splitn(6, ' ');
        let hex = |digits| u64::from_str_radix(digits, 16).ok();
        let ((start, end), access) = (fields.next()?.split_once('-')?, fields.next()?);
        let (offset, device) = (hex(fields.next()?)?, fields.next()?);
        let inode: u64 = fields.next()?.parse().ok()?;
        Some(Self {
            range: hex(start)?..hex(end)?,
            is_writable: access.starts_with("rw"),
            is_shared: access.ends_with('s'),
            is_code: access.contains('x'),
            offset,
            file: (inode != 0).then(|| (device.into(), inode)),
            path: fields.next().unwrap_or_default().trim_start().into(),
        })
    }

    /// The vCPU whose run page this is. Its other pages may be mapped apart.
    pub fn vcpu(&self) -> Option<u32> {
        self.path.strip_prefix(VCPU)?.parse().ok().filter(|_| self.offset == 0)
    }
}

/// The link to what is mapped at exactly these addresses.
pub fn mapped_file(pid: i32, range: &Range<u64>) -> String {
    format!("/proc/{pid}/map_files/{:x}-{:x}", range.start, range.end)
}

/// The vCPU that a link in `/proc` leads to.
pub fn vcpu_behind(link: &str) -> Option<u32> {
    fs::read_link(link).ok()?.to_str()?.strip_prefix(VCPU)?.parse().ok()
}

/// A field of `/proc/ID/status` that begins with a number.
pub fn status(id: i32, field: &str) -> Option<i64> {
    let text = fs::read(format!("/proc/{id}/status")).ok()?;
    let text = String::from_utf8_lossy(&text);
    let value = text.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?;
    value.split_whitespace().next()?.parse().ok()
}

/// A thread group's leader that has exited stays one until the other threads have too.
pub fn is_zombie(thread: i32) -> bool {
    const STATE: usize = 3;
    stat(&format!("/proc/{thread}/stat"), STATE).is_some_and(|state| state == b"Z")
}

/// Whether Linux has charged a thread for time in a guest.
pub fn has_guest_time(pid: i32, thread: i32) -> bool {
    const GUEST_TIME: usize = 43;
    stat(&format!("/proc/{pid}/task/{thread}/stat"), GUEST_TIME).is_some_and(|time| time != b"0")
}

/// As proc(5) numbers the fields. The second, a name in parentheses, may hold anything.
fn stat(path: &str, field: usize) -> Option<Vec<u8>> {
    let stat = fs::read(path).ok()?;
    let fields = stat.rsplit(|&byte| byte == b')').next()?;
    fields.split(|&byte| byte == b' ').nth(field - 2).map(Vec::from)
}

/// Unlike `/proc/PID/mem`, this never reaches a device's registers.
pub fn read(pid: i32, address: u64, buffer: &mut [u8]) -> io::Result<()> {
    gather(pid, &[(address, buffer.len())], buffer)
}

/// Fills the buffer from several addresses in turn, each with its length.
pub fn gather(pid: i32, pieces: &[(u64, usize)], buffer: &mut [u8]) -> io::Result<()> {
    let local = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    let remote = |&(address, iov_len): &(u64, _)| libc::iovec { iov_base: address as _, iov_len };
    let remote: Vec<_> = pieces.iter().map(remote).collect();
    // SAFETY: of our memory, the kernel reads `remote` and writes only `buffer`.
    let moved =
        unsafe { libc::process_vm_readv(pid, &local, 1, remote.as_ptr(), remote.len() as _, 0) };
    whole(moved, buffer.len())
}

pub fn write(pid: i32, address: u64, bytes: &[u8]) -> io::Result<()> {
    let local = libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
    let remote = libc::iovec { iov_base: address as _, iov_len: bytes.len() };
    // SAFETY: of our memory, the kernel reads only `bytes`.
    whole(unsafe { libc::process_vm_writev(pid, &local, 1, &remote, 1, 0) }, bytes.len())
}

fn whole(moved: isize, len: usize) -> io::Result<()> {
    match usize::try_from(moved) {
        Ok(moved) if moved == len => Ok(()),
        Ok(_) => Err(io::ErrorKind::UnexpectedEof.into()),
        Err(_) => Err(io::Error::last_os_error()),
    }
}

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

    #[test]
    fn only_a_vcpus_first_page_is_its_run_page() {
        let vcpu = |line| Mapping::parse(line).unwrap().vcpu();
        assert_eq!(vcpu("1000-4000 rw-s 00000000 00:0e 1031    anon_inode:kvm-vcpu:12"), Some(12));
        assert_eq!(vcpu("1000-4000 rw-s 00040000 00:0e 1031    anon_inode:kvm-vcpu:12"), None);
        assert_eq!(vcpu("1000-4000 rw-p 00000000 00:00 0 "), None);
    }
}
