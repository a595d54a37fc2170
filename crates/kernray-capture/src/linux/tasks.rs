//! Synthesises the COMM and MMAP records of the processes that ran before sampling began.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use kernray_files::Blob;
use kernray_formats::perf::abi::misc;
use kernray_formats::perf::write::{Batch, CodeMap};
use kernray_model::BuildId;
use rustc_hash::FxHashMap;

use super::{Target, sys};

pub fn describe(target: &Target, with_data_maps: bool, batch: &mut Batch) {
    let pids = match target {
        Target::Command => BTreeSet::new(),
        Target::Processes(ids) | Target::Threads(ids) => {
            ids.iter().map(|&id| process_of(id).unwrap_or(id)).collect()
        }
        Target::Everything => sys::numbered("/proc").into_iter().collect(),
    };
    // By device and inode, since most processes map the same few libraries.
    let mut build_ids = FxHashMap::default();
    for pid in pids {
        for tid in sys::numbered(format!("/proc/{pid}/task")) {
            if let Ok(name) = fs::read(format!("/proc/{pid}/task/{tid}/comm")) {
                batch.comm(pid, tid, name.strip_suffix(b"\n").unwrap_or(&name));
            }
        }
        let maps = fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
        for line in maps.split(|&byte| byte == b'\n') {
            let Some(MapsLine { is_code, device, mut map }) = parse(pid, line) else { continue };
            if map.inode != 0 && is_code {
                let known = build_ids.entry((device.to_owned(), map.inode));
                map.build_id = *known.or_insert_with(|| build_id(&map));
            }
            if is_code {
                batch.map(&map);
            } else if with_data_maps {
                batch.data_map(&map);
            }
        }
    }
}

/// A thread's id may be given for its process.
fn process_of(tid: i32) -> Option<i32> {
    let status = sys::text(format!("/proc/{tid}/status"))?;
    status.lines().find_map(|line| line.strip_prefix("Tgid:")?.trim().parse().ok())
}

/// A line of `/proc/PID/maps`.
struct MapsLine<'a> {
    is_code: bool,
    device: &'a str,
    map: CodeMap<'a>,
}

fn parse(pid: i32, line: &[u8]) -> Option<MapsLine<'_>> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut field = || str::from_utf8(fields.next()?).ok();
    let hex = |digits| u64::from_str_radix(digits, 16).ok();
    let (start, end) = field()?.split_once('-')?;
    let is_code = field()?.contains('x');
    let (offset, device, inode) = (hex(field()?)?, field()?, field()?.parse().ok()?);
    let path = fields.next().map(<[u8]>::trim_ascii_start).filter(|path| !path.is_empty());
    let (cpumode, range, path) = (misc::USER, hex(start)?..hex(end)?, path.unwrap_or(b"//anon"));
    let map = CodeMap { cpumode, pid, time: 0, range, offset, path, inode, build_id: None };
    Some(MapsLine { is_code, device, map })
}

/// Only root may open the very file that is mapped. Its path leads there too, unless it was deleted.
fn build_id(CodeMap { pid, range, path, .. }: &CodeMap) -> Option<BuildId> {
    let mapped = format!("/proc/{pid}/map_files/{:x}-{:x}", range.start, range.end);
    let by_path = format!("/proc/{pid}/root{}", String::from_utf8_lossy(path));
    let file =
        [mapped, by_path].iter().find_map(|path| Blob::open_regular(Path::new(path)).ok())?;
    kernray_symbols::build_id_of(file)
}

#[cfg(test)]
mod tests {
    #[test]
    fn tells_code_from_data_and_keeps_spaces_in_a_path() {
        let line = b"7f10-7f30 r-xp 00026000 fe:01 42      /opt/my app (deleted)";
        let map = super::parse(1, line).unwrap().map;
        assert_eq!((map.range, map.offset, map.inode), (0x7f10..0x7f30, 0x26000, 42));
        assert_eq!(map.path, b"/opt/my app (deleted)");
        assert_eq!(super::parse(1, b"10-20 rwxp 0 00:00 0 ").unwrap().map.path, b"//anon");
        assert!(!super::parse(1, b"10-20 rw-p 0 00:00 0  [heap]").unwrap().is_code);
    }
}
