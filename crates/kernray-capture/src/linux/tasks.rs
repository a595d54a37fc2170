//! Synthesises the COMM and MMAP records of the processes that ran before sampling began.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use kernray_files::Blob;
use kernray_formats::perf::abi::misc;
use kernray_formats::perf::write::{Batch, CodeMap};
use kernray_model::BuildId;
use rustc_hash::FxHashMap;

use super::Target;
use super::procfs::{self, MapsLine};

pub fn describe(target: &Target, with_data_maps: bool, batch: &mut Batch) {
    let pids = match target {
        Target::Command => BTreeSet::new(),
        Target::Processes(ids) | Target::Threads(ids) => {
            ids.iter().map(|&id| procfs::process_of(id).unwrap_or(id)).collect()
        }
        Target::Everything => procfs::numbered("/proc").into_iter().collect(),
    };
    // By device and inode, since most processes map the same few libraries.
    let mut build_ids = FxHashMap::default();
    for pid in pids {
        for tid in procfs::numbered(format!("/proc/{pid}/task")) {
            if let Ok(name) = fs::read(format!("/proc/{pid}/task/{tid}/comm")) {
                batch.comm(pid, tid, name.strip_suffix(b"\n").unwrap_or(&name));
            }
        }
        let maps = fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
        for line in maps.split(|&byte| byte == b'\n') {
            let Some(line) = MapsLine::parse(line) else { continue };
            let (is_code, mut map) = (line.is_code(), code_map(pid, &line));
            if map.inode != 0 && is_code {
                let known = build_ids.entry((line.device.to_owned(), map.inode));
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

fn code_map<'a>(pid: i32, line: &MapsLine<'a>) -> CodeMap<'a> {
    let MapsLine { offset, inode, path, .. } = *line;
    let (range, path) = (line.range.clone(), if path.is_empty() { b"//anon" } else { path });
    CodeMap { cpumode: misc::USER, pid, time: 0, range, offset, path, inode, build_id: None }
}

/// Only root may open the very file that is mapped. Its path leads there too, unless it was deleted.
fn build_id(CodeMap { pid, range, path, .. }: &CodeMap) -> Option<BuildId> {
    let mapped = procfs::mapped_file(*pid, range);
    let by_path = format!("/proc/{pid}/root{}", String::from_utf8_lossy(path));
    let file =
        [mapped, by_path].iter().find_map(|path| Blob::open_regular(Path::new(path)).ok())?;
    kernray_symbols::build_id_of(file)
}
