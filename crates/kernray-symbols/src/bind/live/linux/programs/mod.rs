//! The code of Linux's processes: which file lies at an address, and the stacks through it.
//!
//! Only the addresses of stacks are looked up. What was found is checked again at each sample, most
//! cheaply by the build id in the process's own memory.

mod areas;
mod files;
mod functions;
mod lookup;
mod memory;
mod resident;
mod vdso;

use std::cell::{OnceCell, RefCell};
use std::sync::Arc;

use kernray_model::unwind::{Caller, Memory, Registers, StackEnd};
use kernray_model::{Family, Mode, RuntimeAddress, Shift};
use rustc_hash::FxHashMap;

use self::areas::Areas;
use self::files::{FileId, Files};
use self::functions::Functions;
use self::lookup::{Found, Lookup};
use self::memory::{PageCache, ProcessMemory};
use self::resident::{Chunks, Headers};
use self::vdso::Vdso;
use crate::CodeImage;
use crate::bind::live::{Change, ProcessMap, Stop};
use crate::os::PAGE;
use crate::types::{Field, Types};
use crate::unwind::{Code, walk};

// Past any of these bounds, all that was learnt is dropped and learnt anew.
const MOST_SPACES: usize = 4096;
const MOST_FILES: usize = 4096;
const MOST_CHUNKS: usize = 32 << 10;
/// More than the deepest stack asks for.
const MOST_LOOKUPS: usize = 2048;
/// Every architecture maps physical memory at a multiple of this.
const DIRECT_MAP_ALIGNMENT: u64 = 2 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Process {
    pub pid: u64,
    /// The address of its `mm_struct`; 0 for a kernel thread.
    pub mm: u64,
}

pub struct Programs {
    layouts: Layouts,
    page_cache: Option<PageCache>,
    vdso: Option<Vdso>,
    direct_map: Option<u64>,
    spaces: FxHashMap<u64, Space>,
    files: FxHashMap<FileId, File>,
    chunks_read: usize,
}

struct Layouts {
    areas: Areas,
    files: Files,
    page_tables: Field,
}

/// What the recording has been told of an address space.
struct Space {
    process: Process,
    /// The kernel's address of its page tables, which an `mm_struct` keeps for life.
    tables: u64,
    maps: Vec<Map>,
}

#[derive(Clone)]
struct Map {
    told: ProcessMap,
    /// For an ELF file whose headers are known.
    file: Option<(FileId, Shift)>,
}

struct File {
    path: String,
    chunks: Chunks,
    headers: Option<Arc<Headers>>,
    functions: Functions,
}

impl Programs {
    pub fn new(types: &Types) -> Option<Self> {
        let layouts = Layouts {
            areas: Areas::new(types)?,
            files: Files::new(types)?,
            page_tables: types.field("mm_struct.pgd")?,
        };
        let (page_cache, vdso) = (PageCache::new(types), Vdso::new(types));
        let (spaces, files) = Default::default();
        Some(Self { layouts, page_cache, vdso, direct_map: None, spaces, files, chunks_read: 0 })
    }

    /// Appends the callers of a program's registers, and tells of each map that they lie in.
    /// Without its `process`, only what is known of the address space can be used.
    pub fn unwind(
        &mut self,
        stop: &mut Stop,
        process: Option<Process>,
        registers: &Registers,
        callers: &mut Vec<Caller>,
    ) -> Option<StackEnd> {
        if self.files.len() > MOST_FILES || self.chunks_read > MOST_CHUNKS {
            (self.files, self.chunks_read) = Default::default();
        }
        if let Some(process) = process {
            self.enter(stop, process)?;
        }
        let (given, is_in_kernel) = (stop.files, stop.cpu.mode != Mode::User);
        let mut lookup = Lookup::new(self, stop, process)?;
        match lookup.find(registers.pc) {
            Found::Nothing if is_in_kernel => return None,
            Found::OtherWidth => return Some(StackEnd::NoUnwindInfo),
            _ => {}
        }
        // The walker borrows each image for as long as it walks, while more are looked up.
        let images = vec![OnceCell::<Arc<CodeImage>>::new(); MOST_LOOKUPS];
        let (free, lookup) = (RefCell::new(images.iter()), RefCell::new(lookup));
        let locate = |address| match lookup.borrow_mut().find(address) {
            Found::Function(image, linked) => (free.borrow_mut().next())
                .map_or(Code::WithoutFile, |slot| Code::Known(slot.get_or_init(|| image), linked)),
            Found::Given => {
                given.find(address).map_or(Code::Unmapped, |it| Code::Known(it.0, it.1))
            }
            Found::Opaque | Found::OtherWidth => Code::WithoutFile,
            Found::Nothing => Code::Unmapped,
        };
        Some(walk(registers, &mut Shared(&lookup), &locate, callers))
    }

    pub fn memory<'a>(&self, stop: &'a mut Stop) -> impl Memory + use<'a> {
        ProcessMemory::new(stop, self.direct_map)
    }

    /// `None` if the CPU has another's page tables, as it does during a switch.
    fn enter(&mut self, stop: &mut Stop, process: Process) -> Option<()> {
        // x86 isolates with a pair of tables.
        let mask = if stop.cpu.registers.arch.family == Family::X86 { !PAGE } else { !0 };
        let known = self.spaces.get(&stop.space).filter(|space| space.process == process);
        let known = known.map(|space| space.tables);
        let tables = known.or_else(|| self.layouts.page_tables.read(stop.memory, process.mm))?;
        let distance = (tables & mask).wrapping_sub(stop.cpu.space & mask);
        let is_settled =
            stop.cpu.mode == Mode::User || self.direct_map.is_none() && !stop.cpu.interrupts_off;
        if is_settled && distance.is_multiple_of(DIRECT_MAP_ALIGNMENT) {
            self.direct_map = Some(distance);
        }
        if self.direct_map != Some(distance) {
            return None;
        }
        let is_full = self.spaces.len() >= MOST_SPACES;
        if is_full || known.is_none() {
            let is_gone = |&space: &u64, _: &mut _| is_full || space == stop.space;
            for (id, space) in self.spaces.extract_if(is_gone) {
                stop.changes.extend(
                    space.maps.into_iter().map(|it| Change::ProgramGone(id, it.told.extent)),
                );
            }
            self.spaces.insert(stop.space, Space { process, tables, maps: Vec::new() });
        }
        Some(())
    }
}

struct Shared<'a, T>(&'a RefCell<T>);

impl<T: Memory> Memory for Shared<'_, T> {
    fn read(&mut self, address: RuntimeAddress, buffer: &mut [u8]) -> Result<(), StackEnd> {
        self.0.borrow_mut().read(address, buffer)
    }
}
