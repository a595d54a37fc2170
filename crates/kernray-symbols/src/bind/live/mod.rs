//! The bindings of a running guest, which follow the code in its memory.

mod code_log;
mod file;
mod files;
mod linux;
mod os;
mod paging;
mod recognise;
mod task_expression;
mod watched;

use std::ops::Range;
use std::time::Instant;

use kernray_model::arch::CpuState;
use kernray_model::unwind::{Caller, Memory, StackEnd};
use kernray_model::{BuildId, Excerpt, LinkAddress, Mode, ObjectKind, RuntimeAddress, Shift};
use rustc_hash::{FxHashMap, FxHashSet};

use self::code_log::CodeLog;
use self::file::GuestFile;
use self::files::Certainty;
pub use self::files::{GuestFiles, Opener};
use self::linux::Linux;
pub use self::linux::Tasks as LinuxTasks;
pub use self::os::{GuestMemory, GuestOs, GuestTask, Stop};
use self::paging::Paging;
use self::recognise::{Recogniser, Tolerance};
pub use self::watched::{Mark, Watched};
use crate::CodeMap;
use crate::os::{PAGE, UPPER_HALF};

/// One of the [`GuestFiles`], by its index, at a place.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Loaded {
    pub file: usize,
    pub shift: Shift,
}

/// What the recording must be told.
pub enum Change {
    /// The kernel's own place is known.
    KernelFound(Loaded, Range<RuntimeAddress>),
    /// Privileged code besides that, such as firmware or a second mapping of the kernel.
    PrivilegedCode(Loaded, Range<RuntimeAddress>),
    Program(u64, Loaded, Range<RuntimeAddress>),
    ProgramGone(u64, Range<RuntimeAddress>),
    /// In an address space. [`Self::ProgramGone`] ends it.
    Mapped(u64, ProcessMap),
    /// The whole of its image, which no file has.
    Vdso(Vec<u8>),
    Rebooted,
    Code(Excerpt),
    Seen(SeenImage),
    /// Ends the [`SeenImage`] that starts there.
    Unloaded(RuntimeAddress),
    /// Of the kernel or a module that was seen. One of no length is an anchor.
    Function(Range<RuntimeAddress>, String),
    Note(String),
}

/// Privileged code that was found in memory, and has no file.
pub struct SeenImage {
    pub kind: ObjectKind,
    pub name: String,
    pub build_id: Option<BuildId>,
    pub extent: Range<RuntimeAddress>,
    /// On the method's clock. `None` if it has always been there.
    pub since: Option<u64>,
}

/// Code that a process has mapped, as its operating system describes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProcessMap {
    pub pid: u64,
    pub extent: Range<RuntimeAddress>,
    pub offset: u64,
    pub build_id: Option<BuildId>,
    /// Empty if no file backs it.
    pub path: String,
}

/// A CPU as a method has caught it.
pub struct HeldCpu<'a> {
    pub index: u32,
    pub state: &'a CpuState,
    pub time: u64,
    pub memory: &'a mut dyn GuestMemory,
    /// When to stop reading tables.
    pub deadline: Option<Instant>,
}

pub struct LiveBindings {
    pub files: GuestFiles,
    pub changes: Vec<Change>,
    /// Those that the guest may be running. The first to answer is believed.
    systems: Vec<Box<dyn GuestOs>>,
    paging: Paging,
    recogniser: Recogniser,
    code_log: CodeLog,
    /// What all address spaces share. Until the kernel is found, this is where it is expected.
    privileged: Vec<Loaded>,
    shared_code: CodeMap,
    /// Those in which user mode was seen.
    spaces: FxHashMap<u64, Space>,
    /// The file that has turned out to be the kernel.
    found_kernel: Option<usize>,
    /// The privilege at which the kernel last ran.
    kernel_level: Option<Mode>,
    /// Those that have been seen in the kernel.
    booted_cpus: FxHashSet<u32>,
    /// Other privileged code has run since the kernel was last checked, as it does in a reboot.
    may_have_moved: bool,
    /// The bits of a page table's address that tell one space from another.
    space_mask: u64,
}

#[derive(Default)]
struct Space {
    programs: Vec<Program>,
    /// Those, and what is shared.
    code: CodeMap,
}

struct Program {
    loaded: Loaded,
    extent: Range<RuntimeAddress>,
    seen_at: RuntimeAddress,
}

impl LiveBindings {
    pub fn new(mut files: GuestFiles) -> Self {
        let expected = files.kernel().filter(|kernel| match files.certainty {
            Certainty::Booted if kernel.text.len() == 0 => true,
            Certainty::Booted => !kernel.os.has_kaslr || kernel.given_shift.is_some(),
            certainty => certainty == Certainty::Stated,
        });
        let expected =
            expected.map(|it| Loaded { file: 0, shift: it.given_shift.unwrap_or_default() });
        let isolates =
            files.kernel().and_then(|it| it.code.address_of(it.os.isolation_symbol?)).is_some();
        let mut systems =
            Vec::from_iter(files.tasks.take().map(|it| Box::new(it) as Box<dyn GuestOs>));
        let vmlinux = files.kernel().filter(|kernel| kernel.os.is_known());
        systems.push(Box::new(Linux::new(vmlinux.map(|kernel| kernel.code.clone()))));
        let mut live = Self {
            files,
            changes: Vec::new(),
            systems,
            paging: Paging::default(),
            recogniser: Recogniser::default(),
            code_log: CodeLog::default(),
            privileged: Vec::from_iter(expected),
            shared_code: CodeMap::default(),
            spaces: FxHashMap::default(),
            found_kernel: None,
            kernel_level: None,
            booted_cpus: FxHashSet::default(),
            may_have_moved: true,
            space_mask: if isolates { !PAGE } else { !0 },
        };
        live.update_maps();
        live
    }

    pub fn space_of(&self, cpu: &CpuState) -> u64 {
        cpu.space & self.space_mask
    }

    pub fn code_in(&self, space: u64) -> &CodeMap {
        self.spaces.get(&space).map_or(&self.shared_code, |space| &space.code)
    }

    pub fn shared_code(&self) -> &CodeMap {
        &self.shared_code
    }

    /// The kernel as its operating system has read it from memory, if that has.
    fn seen_kernel(&self) -> Option<&CodeMap> {
        self.systems.iter().find_map(|os| os.kernel())
    }

    /// By which the kernel's functions are named while it runs.
    pub fn kernel_code(&self) -> &CodeMap {
        self.seen_kernel().unwrap_or(&self.shared_code)
    }

    fn privileged_at(&self, address: RuntimeAddress) -> Option<Loaded> {
        self.privileged.iter().copied().find(|&loaded| self.holds(loaded, address))
    }

    fn program_at(&self, space: u64, address: RuntimeAddress) -> Option<Loaded> {
        let mut programs = self.spaces.get(&space)?.programs.iter().map(|it| it.loaded);
        programs.find(|&loaded| self.holds(loaded, address))
    }

    /// Whether a caller lies in a program, known or not.
    pub fn is_in_user_mode(&self, space: u64, caller: &Caller) -> bool {
        let address = caller.address;
        let is_interrupted = !caller.is_return
            && address < UPPER_HALF
            && (self.has_user_mode(space) || self.seen_kernel().is_some());
        self.privileged_at(address).is_none()
            && (is_interrupted || self.program_at(space, address).is_some())
    }

    fn has_user_mode(&self, space: u64) -> bool {
        self.spaces.contains_key(&space)
    }

    /// For a method that sees code but no page tables: any file but the kernel is taken for a
    /// program, and gets a made-up address space for each address that it is loaded at.
    pub fn space_by_code(&mut self, address: RuntimeAddress, code: &mut dyn Memory) -> Option<u64> {
        let files = &self.files.all;
        let loaded = self.recogniser.identify(files, address, None, Tolerance::Exact, code)?;
        if loaded.file == 0 && self.files.kernel().is_some() {
            return None;
        }
        let extent = files[loaded.file].extent_around(address, loaded.shift);
        let is_its = |space: &&u64| self.program_at(**space, address) == Some(loaded);
        if let Some(&space) = self.spaces.keys().find(is_its) {
            return Some(space);
        }
        let space = (self.spaces.len() as u64 + 1) << 16;
        self.change_programs(space, |_| false, Some(Program { loaded, extent, seen_at: address }));
        Some(space)
    }

    /// Whether an address is in one of the files that all spaces share.
    pub fn is_privileged(&self, address: RuntimeAddress) -> bool {
        self.privileged_at(address).is_some()
    }

    /// Where the kernel lies or will lie. One that chooses its place must first be found.
    pub fn kernel_shift(&self) -> Option<Shift> {
        let (kernel, known) =
            (self.files.kernel()?, self.privileged.iter().find(|it| it.file == 0));
        let linked = (!kernel.os.has_kaslr).then_some(Shift::NONE);
        known.map(|it| it.shift).or(kernel.given_shift).or(linked)
    }

    /// The kernel's shift, if an address is in it. Until it is found, the code there is checked.
    pub fn kernel_shift_at(
        &mut self,
        address: RuntimeAddress,
        memory: &mut dyn Memory,
    ) -> Option<Shift> {
        let is_awaited = self.found_kernel.is_none() && self.privileged.is_empty();
        if is_awaited && self.files.kernel().is_some_and(|it| !it.shifts_to(address).is_empty()) {
            self.check_privileged(address, memory);
        }
        self.privileged_at(address).filter(|it| it.file == 0).map(|it| it.shift)
    }

    /// The extent of the function at an address. The kernel need not have been seen yet.
    pub fn function_at(
        &self,
        space: u64,
        address: RuntimeAddress,
    ) -> Option<Range<RuntimeAddress>> {
        let expected = || {
            Some(Loaded { file: 0, shift: self.files.kernel()?.given_shift.unwrap_or_default() })
        };
        let Loaded { file, shift } =
            self.program_at(space, address).or(self.privileged_at(address)).or_else(expected)?;
        let (_, extent) = self.files.all[file].code.function_at(shift.undo(address))?;
        Some(shift.apply(extent.start)..shift.apply(extent.end))
    }

    fn holds(&self, Loaded { file, shift }: Loaded, address: RuntimeAddress) -> bool {
        self.files.all[file].holds(address, shift)
    }

    /// Goes on reading the operating system's tables, and returns whether more remain.
    pub fn read_tables(&mut self, cpu: &mut HeldCpu) -> bool {
        let told = self.changes.len();
        let has_more = self.ask(cpu, |os, stop| os.read_tables(stop).then_some(())).is_some();
        if self.changes[told..].iter().any(|change| matches!(change, Change::Rebooted)) {
            self.forget_boot();
        }
        has_more
    }

    pub fn task(&mut self, cpu: &mut HeldCpu) -> Option<GuestTask> {
        self.ask(cpu, |os, stop| os.task(stop))
    }

    /// `None` if only the given files tell how.
    pub fn unwind_by_os(
        &mut self,
        cpu: &mut HeldCpu,
        callers: &mut Vec<Caller>,
    ) -> Option<StackEnd> {
        self.ask(cpu, |os, stop| os.unwind(stop, callers))
    }

    fn ask<T>(
        &mut self,
        &mut HeldCpu { index, state: cpu, time, ref mut memory, deadline }: &mut HeldCpu,
        mut question: impl FnMut(&mut dyn GuestOs, &mut Stop) -> Option<T>,
    ) -> Option<T> {
        let (space, memory) = (self.space_of(cpu), &mut self.paging.around(cpu, &mut **memory));
        let files = self.spaces.get(&space).map_or(&self.shared_code, |space| &space.code);
        let changes = &mut self.changes;
        let mut stop = Stop { index, cpu, time, space, memory, files, deadline, changes };
        self.systems.iter_mut().find_map(|os| question(&mut **os, &mut stop))
    }

    /// Finds out what a CPU is running, and returns the mode to record.
    pub fn observe(&mut self, index: u32, cpu: &CpuState, memory: &mut dyn Memory) -> Mode {
        let (address, space) = (cpu.registers.pc, self.space_of(cpu));
        self.forget_departed(space, address, memory);
        if cpu.mode == Mode::User {
            self.check_program(space, address, memory);
            return Mode::User;
        }
        let file = self.check_privileged(address, memory).map(|loaded| loaded.file);
        if file.is_some_and(|file| file == self.found_kernel.unwrap_or(0)) {
            self.kernel_level = Some(cpu.mode);
            self.booted_cpus.insert(index);
            return Mode::Kernel;
        }
        if self.files.kernel().is_some_and(|kernel| (kernel.os.is_reset)(address)) {
            self.booted_cpus.remove(&index);
        }
        // With nothing else to go by, the kernel is the least privileged of the privileged code.
        let is_real_mode = cpu.registers.stack_pointer().is_none();
        if self.files.kernel().is_none() && self.found_kernel.is_none() && !is_real_mode {
            self.kernel_level = self.kernel_level.into_iter().chain([cpu.mode]).min();
        }
        match cpu.mode {
            level if level != Mode::Kernel && self.kernel_level != Some(level) => level,
            _ if self.is_booting(index, address) => Mode::Firmware,
            _ => Mode::Kernel,
        }
    }

    /// Keeps the privileged code at an address as evidence, unless the VMM loaded the very file
    /// and that has no overlay there, or the kernel has told its own build.
    pub fn note_code(&mut self, address: RuntimeAddress, memory: &mut dyn Memory) {
        if self.files.all.iter().any(|file| file.code.is_in_overlay(LinkAddress(address.0))) {
            self.changes.extend(self.code_log.visit_overlay(address, memory).map(Change::Code));
        } else if self.files.certainty != Certainty::Booted && self.seen_kernel().is_none() {
            self.changes.extend(self.code_log.visit(address, memory).map(Change::Code));
        }
    }

    /// Firmware and boot loaders have a kernel's privilege, but run before it, and below where
    /// kernels put themselves or in the ROM just under 4 GiB.
    fn is_booting(&self, cpu: u32, address: RuntimeAddress) -> bool {
        let is_awaited = |it: &GuestFile| it.text.len() > 0 && !it.holds(address, Shift::NONE);
        !self.booted_cpus.contains(&cpu)
            && matches!(address.0, ..0xc000_0000 | 0xff00_0000..=0xffff_ffff)
            && self.files.kernel().is_some_and(is_awaited)
    }

    fn check_privileged(
        &mut self,
        address: RuntimeAddress,
        memory: &mut dyn Memory,
    ) -> Option<Loaded> {
        let expected = self.privileged_at(address);
        if expected.is_some() && !self.may_have_moved || self.files.all.is_empty() {
            return expected;
        }
        let files = &self.files.all;
        let found = match expected {
            Some(loaded) if files[loaded.file].text.len() == 0 => expected,
            _ => self.recogniser.identify(files, address, expected, Tolerance::Patched, memory),
        };
        self.may_have_moved = found.is_none();
        let Some(found) = found else { return expected };
        let file = &files[found.file];
        let extent = file.extent_around(address, found.shift);
        let is_kernel = found.file == 0
            || matches!(self.files.certainty, Certainty::Presumed | Certainty::NoKernel);
        let is_new = !self.privileged.contains(&found);

        if file.os.has_kaslr && is_new && self.found_kernel.is_some() {
            // A new place means a new boot, unless just one page was mapped or copied there.
            if !file.is_all_at(address, found.shift, memory) {
                self.may_have_moved = true;
                return expected;
            }
            self.changes.push(Change::Rebooted);
            self.forget_boot();
        }
        if is_kernel && self.found_kernel.is_none() {
            self.found_kernel = Some(found.file);
            self.privileged.retain(|loaded| loaded.file != found.file);
            self.privileged.push(found);
            self.changes.push(Change::KernelFound(found, extent));
            self.update_maps();
        } else if is_new {
            self.privileged.retain(|&loaded| Some(loaded) != expected || loaded.file == 0);
            self.privileged.push(found);
            self.changes.push(Change::PrivilegedCode(found, extent));
            self.update_maps();
        }
        Some(found)
    }

    fn forget_boot(&mut self) {
        (self.found_kernel, self.may_have_moved) = (None, true);
        (self.code_log, self.paging) = Default::default();
        self.spaces.clear();
        self.systems.iter_mut().for_each(|os| os.reboot());
    }

    /// Page tables are freed and used again, so each sample checks that the programs of its space
    /// are still there. The one that it is in is left to [`Self::check_program`].
    fn forget_departed(&mut self, space: u64, address: RuntimeAddress, memory: &mut dyn Memory) {
        let programs = self.spaces.get(&space).map_or(&[][..], |space| &space.programs);
        let has_departed = |Program { loaded, extent, seen_at }: &&Program| {
            !extent.contains(&address)
                && !self.files.all[loaded.file].is_still_at(*seen_at, loaded.shift, memory)
        };
        let departed: Vec<_> = programs.iter().filter(has_departed).map(|it| it.loaded).collect();
        if !departed.is_empty() {
            self.change_programs(space, |program| departed.contains(&program.loaded), None);
        }
    }

    /// Finds the program from which a kernel's stack was entered, and returns whether it has changed.
    pub fn check_entry(&mut self, space: u64, callers: &[Caller], memory: &mut dyn Memory) -> bool {
        if let Some(caller) = callers.iter().find(|it| self.is_in_user_mode(space, it)) {
            return self.check_program(space, caller.address, memory);
        }
        // An interrupt may stop a program before any sample has fallen in it.
        let is_foreign = |it: &&Caller| !it.is_return && self.privileged_at(it.address).is_none();
        let Some(&Caller { address, .. }) = callers.iter().find(is_foreign) else { return false };
        let files = &self.files.all;
        files.len() > 1
            && (self.recogniser.identify(files, address, None, Tolerance::Exact, memory))
                .is_some_and(|found| self.privileged.iter().all(|it| it.file != found.file))
            && self.check_program(space, address, memory)
    }

    /// Finds the program at an address, and returns whether it has changed.
    fn check_program(
        &mut self,
        space: u64,
        address: RuntimeAddress,
        memory: &mut dyn Memory,
    ) -> bool {
        if !self.has_user_mode(space) {
            self.set_programs(space, Vec::new());
        }
        let files = &self.files.all;
        if files.len() == usize::from(self.files.certainty == Certainty::Booted) {
            return false;
        }
        let own = self.program_at(space, address);
        let expected = own.or(self.privileged_at(address));
        let found = self.recogniser.identify(files, address, expected, Tolerance::Exact, memory);
        // Some kernels run parts of themselves in user mode.
        let found = found.filter(|found| !self.privileged.contains(found));
        if found == own {
            return false;
        }
        let arrived = found.map(|loaded| {
            let extent = files[loaded.file].extent_around(address, loaded.shift);
            Program { loaded, extent, seen_at: address }
        });
        let taken = arrived.as_ref().map(|program| program.extent.clone()).unwrap_or_default();
        let is_displaced = |Program { loaded, extent, .. }: &Program| {
            Some(*loaded) == own || taken.start < extent.end && extent.start < taken.end
        };
        self.change_programs(space, is_displaced, arrived);
        let is_presumed =
            self.files.certainty == Certainty::Presumed && self.found_kernel.is_none();
        if is_presumed && found.is_some_and(|loaded| loaded.file == 0) {
            self.files.certainty = Certainty::NoKernel;
        }
        true
    }

    fn change_programs(
        &mut self,
        space: u64,
        is_gone: impl Fn(&Program) -> bool,
        arrived: Option<Program>,
    ) {
        let mut programs = self.spaces.remove(&space).unwrap_or_default().programs;
        let gone = programs.extract_if(.., |program| is_gone(program));
        self.changes.extend(gone.map(|program| Change::ProgramGone(space, program.extent)));
        if let Some(program) = arrived {
            self.changes.push(Change::Program(space, program.loaded, program.extent.clone()));
            programs.push(program);
        }
        self.set_programs(space, programs);
    }

    fn set_programs(&mut self, space: u64, programs: Vec<Program>) {
        let code = self.map(programs.iter().map(|program| &program.loaded));
        self.spaces.insert(space, Space { programs, code });
    }

    fn update_maps(&mut self) {
        self.shared_code = self.map([].iter());
        for (space, Space { programs, .. }) in std::mem::take(&mut self.spaces) {
            self.set_programs(space, programs);
        }
    }

    fn map<'a>(&'a self, programs: impl Iterator<Item = &'a Loaded>) -> CodeMap {
        let mut map = CodeMap::default();
        for &Loaded { file, shift } in programs.chain(&self.privileged) {
            map.add(self.files.all[file].code.clone(), shift);
        }
        map
    }
}
