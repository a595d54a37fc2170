//! Keeps a copy of each program and library that is sampled.
//!
//! A file is opened at its first sample, while its process most likely still runs. Only through
//! that process can a file in a container or chroot, or one that has been replaced, be reached.

mod keeper;

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use kernray_files::Blob;
use kernray_formats::perf::abi::{kind, misc};
use kernray_formats::perf::write::{Batch, RawRecord};
use kernray_model::{BuildId, Note};
use kernray_symbols::build_id_of;
use rustc_hash::{FxHashMap, FxHashSet};

use self::keeper::Keeper;
use super::procfs;
use super::samples::{Sample, SampleParser};

/// A file as an MMAP2 record describes it.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Program {
    path: PathBuf,
    identity: Identity,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Identity {
    BuildId(BuildId),
    Inode(u64),
}

#[derive(Clone)]
struct Mapping {
    range: Range<u64>,
    program: Program,
}

#[derive(Default)]
struct Process {
    parent: Option<i32>,
    /// Those that have not been sampled yet, by their start. A fork shares its parent's.
    mappings: Arc<BTreeMap<u64, Mapping>>,
}

pub struct Programs {
    parser: SampleParser,
    processes: FxHashMap<i32, Process>,
    kept: FxHashSet<Program>,
    keeper: Keeper,
}

impl Programs {
    pub fn new(parser: SampleParser, cache: Option<PathBuf>) -> Self {
        let (processes, kept) = Default::default();
        Self { parser, processes, kept, keeper: Keeper::start(cache) }
    }

    /// Follows the records of `batch` from the offset `start` on, and adds the files that are ready.
    pub fn observe(&mut self, batch: &mut Batch, start: usize) {
        // Each CPU's records come together, so a sample may stand before the mapping that it is in.
        let mut records: Vec<_> = RawRecord::split(&batch.records[start..]).collect();
        records.sort_by_cached_key(|&record| self.parser.time(record));
        for record in records {
            self.follow(record);
        }
        self.keeper.collect(batch);
    }

    /// Waits for the copies that are still being made.
    pub fn finish(self, batch: &mut Batch) -> Option<Note> {
        self.keeper.finish(batch)
    }

    /// `None` if the record is of no interest.
    fn follow(&mut self, record: RawRecord) -> Option<()> {
        let id = |index: usize| {
            record.bytes.as_chunks().0.get(2 + index).copied().map(i32::from_ne_bytes)
        };
        match record.kind {
            kind::SAMPLE => self.sample(&self.parser.parse(record)?),
            kind::MMAP2 if record.misc & (misc::CPUMODE | misc::MMAP_DATA) == misc::USER => {
                let mapping =
                    Mapping::parse(record).filter(|it| !self.kept.contains(&it.program))?;
                let mappings =
                    Arc::make_mut(&mut self.processes.entry(id(0)?).or_default().mappings);
                let Range { start, end } = mapping.range;
                mappings.retain(|_, old| old.range.end <= start || end <= old.range.start);
                mappings.insert(start, mapping);
            }
            kind::FORK | kind::EXIT => {
                let (pid, parent, tid) = (id(0)?, id(1)?, id(2)?);
                if pid == tid && record.kind == kind::FORK {
                    let mappings = self.processes.get(&parent).map(|it| it.mappings.clone());
                    let mappings = mappings.unwrap_or_default();
                    self.processes.insert(pid, Process { parent: Some(parent), mappings });
                } else if pid == tid {
                    self.processes.remove(&pid);
                }
            }
            _ => {}
        }
        Some(())
    }

    fn sample(&mut self, sample: &Sample) {
        let Some(Process { parent, mappings }) = self.processes.get_mut(&sample.pid) else {
            return;
        };
        let containing = |address| {
            let (&start, mapping) = mappings.range(..=address).next_back()?;
            mapping.range.contains(&address).then_some(start)
        };
        let hit: Vec<u64> = if sample.has_copied_stack {
            // Which of them its callers are in shows only when it is unwound.
            mappings.keys().copied().collect()
        } else {
            sample.addresses().filter_map(containing).collect()
        };
        for mapping in hit.iter().filter_map(|start| Arc::make_mut(mappings).remove(start)) {
            if !self.kept.contains(&mapping.program)
                && let Some(file) = mapping.open(sample.pid, *parent)
            {
                self.kept.insert(mapping.program.clone());
                self.keeper.keep(mapping.program, file);
            }
        }
    }
}

impl Mapping {
    /// `None` unless it maps a file.
    fn parse(mmap2: RawRecord) -> Option<Self> {
        let word = |index| mmap2.word(index).map(u64::from_ne_bytes);
        let (identity, path) = (mmap2.bytes.get(40..64)?, mmap2.bytes.get(72..)?);
        let identity = if mmap2.misc & misc::MMAP_BUILD_ID != 0 {
            Identity::BuildId(BuildId::new(identity[4..].get(..identity[0].into())?)?)
        } else {
            Identity::Inode(word(5).filter(|&inode| inode != 0)?)
        };
        let path = path.split(|&byte| byte == 0).next()?;
        let path = OsStr::from_bytes(path.strip_suffix(b" (deleted)").unwrap_or(path)).into();
        let range = word(1)?..word(1)?.checked_add(word(2)?)?;
        Some(Self { range, program: Program { path, identity } })
    }

    /// Tries each way to the file, and takes the first that leads to the very one that was mapped.
    fn open(&self, pid: i32, parent: Option<i32>) -> Option<Blob> {
        let Program { path, identity } = &self.program;
        let in_root =
            |pid| Some(Path::new(&format!("/proc/{pid}/root")).join(path.strip_prefix("/").ok()?));
        let ways = [
            Some(procfs::mapped_file(pid, &self.range).into()),
            in_root(pid),
            // Without privileges, this is the only way to a program that was deleted.
            Some(format!("/proc/{pid}/exe").into()),
            // These two outlast a process that has already exited.
            parent.and_then(in_root),
            Some(path.clone()),
        ];
        ways.into_iter().flatten().find_map(|way| {
            let file = Blob::open_regular(&way).ok()?;
            let is_same = match *identity {
                Identity::BuildId(id) => build_id_of(file.clone()) == Some(id),
                Identity::Inode(inode) => way.metadata().ok()?.ino() == inode,
            };
            (is_same && file.head(4).ok()? == b"\x7fELF").then_some(file)
        })
    }
}
