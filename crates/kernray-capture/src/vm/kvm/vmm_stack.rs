//! The stack of a vCPU's thread while it is in the VMM.

use std::io::Write;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use kernray_files::Blob;
use kernray_formats::stream::{Exit, VmmFile, VmmFrame};
use kernray_model::unwind::{CopiedStack, Registers};
use kernray_model::{BuildId, LinkAddress, RuntimeAddress, Shift};
use kernray_symbols::{BuildIdCache, CodeImage, CodeMap};
use rustc_hash::FxHashMap;

use super::process::{self, Mapping, PAGE};
use crate::linux::procfs;
use crate::vm::recorder::wire_end;

const MAX_COPIED: u64 = 32 << 10;
const VDSO: &str = "[vdso]";

/// It is copied while the thread is held, and unwound afterwards.
pub struct VmmStack {
    registers: Registers,
    bytes: Vec<u8>,
}

/// The VMMs' programs and libraries, each opened once for all guests.
pub struct Programs {
    cache: Option<PathBuf>,
    /// By device and inode. The vdso has none, and is the same in every process.
    opened: FxHashMap<Option<(String, u64)>, Option<Program>>,
}

struct Program {
    code: Arc<CodeImage>,
    /// What it is known by, once it has been saved in the cache.
    saved_as: Option<Option<BuildId>>,
}

/// One VMM's address space.
pub struct VmmCode {
    pid: i32,
    mappings: Vec<Mapping>,
    /// Made when a stack first needs it.
    code: Option<CodeMap>,
}

impl VmmStack {
    pub fn without_callers(registers: Registers) -> Self {
        Self { registers, bytes: Vec::new() }
    }
}

impl VmmCode {
    pub fn new(pid: i32) -> Self {
        Self { pid, mappings: Vec::new(), code: None }
    }

    pub fn update(&mut self, mappings: Vec<Mapping>) {
        let is_code = |mapping: &&Mapping| mapping.is_code;
        if !mappings.iter().filter(is_code).eq(self.mappings.iter().filter(is_code)) {
            self.code = None;
        }
        self.mappings = mappings;
    }

    fn mapping_at(&self, address: u64) -> Option<&Mapping> {
        let index = self.mappings.partition_point(|it| it.range.end <= address);
        self.mappings.get(index).filter(|it| it.range.contains(&address))
    }

    pub fn copy_stack(&self, registers: Registers) -> VmmStack {
        let top = registers.stack_pointer().unwrap_or_default().0;
        let len = self.mapping_at(top).map_or(PAGE - top % PAGE, |it| it.range.end - top);
        let mut bytes = vec![0; len.min(MAX_COPIED) as usize];
        if process::read(self.pid, top, &mut bytes).is_err() {
            bytes.clear();
        }
        VmmStack { registers, bytes }
    }

    pub fn unwind(&mut self, stack: &VmmStack, reason: &str, programs: &mut Programs) -> Exit {
        let VmmStack { registers, bytes } = stack;
        let mut copy = CopiedStack { start: registers.stack_pointer().unwrap_or_default(), bytes };
        let code = self.code.get_or_insert_with(|| programs.map(self.pid, &self.mappings));
        let mut callers = Vec::new();
        let end = wire_end(code.unwind(registers, &mut copy, &mut callers));

        let mut exit = Exit { reason: reason.into(), end, ..Exit::default() };
        let callers = callers.iter().map(|caller| (caller.address, caller.is_return));
        for (RuntimeAddress(address), is_return) in
            [(registers.pc, false)].into_iter().chain(callers)
        {
            let mapping = self.mapping_at(address).filter(|it| is_program(it));
            let file = mapping.map(|mapping| {
                let base = mapping.range.start.wrapping_sub(mapping.offset);
                let is_same = |file: &VmmFile| file.base == base && file.path == mapping.path;
                exit.files.iter().position(is_same).unwrap_or_else(|| {
                    let (path, build_id) = (mapping.path.clone(), programs.save(mapping));
                    exit.files.push(VmmFile { base, build_id, path });
                    exit.files.len() - 1
                })
            });
            exit.frames.push(VmmFrame { file, address, is_return });
        }
        exit
    }
}

impl Programs {
    pub fn new(cache: Option<PathBuf>) -> Self {
        Self { cache, opened: FxHashMap::default() }
    }

    fn map(&mut self, pid: i32, mappings: &[Mapping]) -> CodeMap {
        let mut map = CodeMap::default();
        for (index, mapping) in mappings.iter().enumerate().filter(|(_, it)| is_program(it)) {
            let program = self.opened.entry(mapping.file.clone()).or_insert_with(|| {
                Some(Program { code: open(pid, mapping)?.into(), saved_as: None })
            });
            let is_first = |it: &&Mapping| it.file == mapping.file && it.offset == 0;
            if let Some(Program { code, .. }) = program
                && let Some(first) = mappings[..=index].iter().rfind(is_first)
                && let Some(LinkAddress(linked)) = code.first_loaded()
            {
                let start = RuntimeAddress(first.range.start);
                map.add(code.clone(), Shift::between(LinkAddress(linked - linked % PAGE), start));
            }
        }
        map
    }

    /// So that the recording outlives the file, or the container that it is in. If that fails, the
    /// file is still found where it lay.
    fn save(&mut self, mapping: &Mapping) -> Option<BuildId> {
        let Program { code, saved_as } = self.opened.get_mut(&mapping.file)?.as_mut()?;
        let cache = self.cache.as_deref().map(BuildIdCache).filter(|_| mapping.path != VDSO);
        *saved_as.get_or_insert_with(|| match (code.build_id(), cache) {
            (Some(id), Some(cache)) => {
                let contents = Blob::open_regular(code.path());
                contents.and_then(|it| cache.keep_program(mapping.path.as_ref(), id, &it)).ok();
                Some(id)
            }
            (None, Some(cache)) => cache.keep(code.path()).ok().map(|entry| entry.build_id),
            (id, None) => id,
        })
    }
}

/// Some VMMs map their guest's RAM as executable.
fn is_program(mapping: &Mapping) -> bool {
    mapping.is_code && !mapping.is_writable && (mapping.file.is_some() || mapping.path == VDSO)
}

/// Only root may open the very file that is mapped. Its path leads there too, unless it was deleted.
fn open(pid: i32, Mapping { range, path, .. }: &Mapping) -> Option<CodeImage> {
    if path == VDSO {
        return open_vdso(pid, range);
    }
    let paths = [procfs::mapped_file(pid, range), format!("/proc/{pid}/root{path}")];
    let mut paths = paths.iter().map(Path::new).filter(|path| path.is_file());
    paths.find_map(|path| CodeImage::open(path).ok())
}

fn open_vdso(pid: i32, range: &Range<u64>) -> Option<CodeImage> {
    let mut bytes = vec![0; (range.end - range.start) as usize];
    process::read(pid, range.start, &mut bytes).ok()?;
    let mut file = tempfile::NamedTempFile::new().ok()?;
    file.write_all(&bytes).ok()?;
    CodeImage::open(file.path()).ok()
}
