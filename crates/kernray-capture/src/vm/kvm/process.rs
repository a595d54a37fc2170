//! Another process's memory, as `/proc` and `process_vm_readv` show it.

use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::ops::Range;

use crate::linux::procfs::MapsLine;

pub const PAGE: u64 = 4096;
const VCPU: &str = "anon_inode:kvm-vcpu:";

/// A line of `/proc/PID/maps`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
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
        let line = MapsLine::parse(line.as_bytes())?;
        Some(Self {
            is_writable: line.access.starts_with("rw"),
            is_shared: line.access.ends_with('s'),
            is_code: line.is_code(),
            offset: line.offset,
            file: (line.inode != 0).then(|| (line.device.into(), line.inode)),
            path: String::from_utf8_lossy(line.path).into(),
            range: line.range,
        })
    }

    /// The vCPU whose run page this is. Its other pages may be mapped apart.
    pub fn vcpu(&self) -> Option<u32> {
        self.path.strip_prefix(VCPU)?.parse().ok().filter(|_| self.offset == 0)
    }
}

/// The vCPU that a link in `/proc` leads to.
pub fn vcpu_behind(link: &str) -> Option<u32> {
    fs::read_link(link).ok()?.to_str()?.strip_prefix(VCPU)?.parse().ok()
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_vcpus_first_page_is_its_run_page() {
        let vcpu = |line| Mapping::parse(line).unwrap().vcpu();
        assert_eq!(vcpu("1000-4000 rw-s 00000000 00:0e 1031    anon_inode:kvm-vcpu:12"), Some(12));
        assert_eq!(vcpu("1000-4000 rw-s 00040000 00:0e 1031    anon_inode:kvm-vcpu:12"), None);
        assert_eq!(vcpu("1000-4000 rw-p 00000000 00:00 0 "), None);
    }
}
