//! Reads `/proc` and `/sys`.

use std::ffi::CString;
use std::fmt::Display;
use std::fs;
use std::ops::Range;
use std::path::Path;

/// A small file of `/proc` or `/sys`, without its final newline.
pub fn text(path: impl AsRef<Path>) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim_end().into())
}

/// A number under `/proc/sys/kernel`.
pub fn setting(name: &str) -> Option<i64> {
    text(format!("/proc/sys/kernel/{name}"))?.parse().ok()
}

/// Whether a name matches a shell's pattern.
pub fn matches(pattern: &str, name: &str) -> bool {
    let (Ok(pattern), Ok(name)) = (CString::new(pattern), CString::new(name)) else { return false };
    // SAFETY: it only reads both strings, up to their zeros.
    unsafe { libc::fnmatch(pattern.as_ptr(), name.as_ptr(), 0) == 0 }
}

/// Decimal, or hexadecimal after `0x`.
pub fn number(text: &str) -> Option<u64> {
    match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    }
}

/// The numbers in a list such as `0-3,8`.
pub fn number_list(list: &str) -> Option<Vec<i32>> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(i32::from(first.parse::<u16>().ok()?)..=last.parse::<u16>().ok()?.into())
    };
    let ranges: Vec<_> = list.split(',').map(range).collect::<Option<_>>()?;
    Some(ranges.into_iter().flatten().collect())
}

/// `state` is `online` or `present`. Without `/sys`, `/proc/stat` lists the online ones.
pub fn cpus(state: &str) -> Vec<i32> {
    let listed = text(format!("/sys/devices/system/cpu/{state}"));
    listed.and_then(|list| number_list(&list)).unwrap_or_else(|| {
        let stat = text("/proc/stat").unwrap_or_default();
        let cpu = |line: &str| line.strip_prefix("cpu")?.split(' ').next()?.parse().ok();
        stat.lines().filter_map(cpu).collect()
    })
}

/// The names in a folder.
pub fn entries<P: AsRef<Path>>(folder: P) -> impl Iterator<Item = String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().into_string().ok())
}

/// Those that are numbers, such as processes or threads.
pub fn numbered(folder: impl AsRef<Path>) -> Vec<i32> {
    entries(folder).filter_map(|name| name.parse().ok()).collect()
}

/// A field of `/proc/ID/status` that begins with a number.
pub fn status(id: impl Display, field: &str) -> Option<i64> {
    let text = fs::read(format!("/proc/{id}/status")).ok()?;
    let text = String::from_utf8_lossy(&text);
    let value = text.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?;
    value.split_whitespace().next()?.parse().ok()
}

/// The process that a thread belongs to.
pub fn process_of(thread: i32) -> Option<i32> {
    status(thread, "Tgid")?.try_into().ok()
}

/// The link to what is mapped at exactly these addresses. Only root may follow it.
pub fn mapped_file(pid: i32, range: &Range<u64>) -> String {
    format!("/proc/{pid}/map_files/{:x}-{:x}", range.start, range.end)
}

/// A line of `/proc/PID/maps`.
pub struct MapsLine<'a> {
    pub range: Range<u64>,
    /// Such as `r-xp`.
    pub access: &'a str,
    pub offset: u64,
    pub device: &'a str,
    /// 0 for anonymous memory.
    pub inode: u64,
    pub path: &'a [u8],
}

impl<'a> MapsLine<'a> {
    pub fn parse(line: &'a [u8]) -> Option<Self> {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut field = || str::from_utf8(fields.next()?).ok();
        let hex = |digits| u64::from_str_radix(digits, 16).ok();
        let ((start, end), access) = (field()?.split_once('-')?, field()?);
        let (offset, device, inode) = (hex(field()?)?, field()?, field()?.parse().ok()?);
        let path = fields.next().unwrap_or_default().trim_ascii_start();
        Some(Self { range: hex(start)?..hex(end)?, access, offset, device, inode, path })
    }

    pub fn is_code(&self) -> bool {
        self.access.contains('x')
    }
}

#[cfg(test)]
mod tests {
    use super::MapsLine;

    #[test]
    fn tells_code_from_data_and_keeps_spaces_in_a_path() {
        let line = b"7f10-7f30 r-xp 00026000 fe:01 42      /opt/my app (deleted)";
        let map = MapsLine::parse(line).unwrap();
        assert!(map.is_code());
        assert_eq!((map.range, map.offset, map.inode), (0x7f10..0x7f30, 0x26000, 42));
        assert_eq!(map.path, b"/opt/my app (deleted)");
        assert_eq!(MapsLine::parse(b"10-20 rwxp 0 00:00 0 ").unwrap().path, b"");
        assert!(!MapsLine::parse(b"10-20 rw-p 0 00:00 0  [heap]").unwrap().is_code());
    }
}
