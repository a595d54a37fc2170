//! Keeps track of which file lies where in a running guest.

use std::ops::Range;

use kernray_formats::stream::wire::Mode;
use kernray_model::Shift;
use kernray_model::unwind::Memory;
use kernray_symbols::CodeMap;
use rustc_hash::{FxHashMap, FxHashSet};

use super::guest::Kernel;
use super::image::Image;
use super::recognise::{Placed, Recogniser, Tolerance, is_all_at, is_same_build, is_still_at};
use super::{Cpu, Guest};

/// What the recording must be told.
pub enum Change {
    /// The kernel's own place is known.
    KernelFound(Placed, Range<u64>),
    /// Privileged code besides that, such as firmware or a second mapping of the kernel.
    PrivilegedCode(Placed, Range<u64>),
    Program(u64, Placed, Range<u64>),
    ProgramGone(u64, Range<u64>),
    Rebooted,
    OtherBuild(usize),
}

pub struct Places {
    pub guest: Guest,
    pub changes: Vec<Change>,
    recogniser: Recogniser,
    /// What all address spaces share. Until the kernel is found, this is where it is expected.
    privileged: Vec<Placed>,
    shared_code: CodeMap,
    /// Those in which user mode was seen.
    spaces: FxHashMap<u64, Space>,
    /// The image that has turned out to be the kernel.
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
    placed: Placed,
    extent: Range<u64>,
    seen_at: u64,
}

impl Places {
    pub fn new(guest: Guest) -> Self {
        let expected = guest.kernel().filter(|kernel| match guest.kernel {
            Kernel::Booted if kernel.code_len() == 0 => true,
            Kernel::Booted => !kernel.is_linux || kernel.given_shift.is_some(),
            certainty => certainty == Kernel::Trusted,
        });
        let expected =
            expected.map(|it| Placed { image: 0, shift: it.given_shift.unwrap_or_default() });
        // With page-table isolation, a process has a second table in the page after its first.
        let isolates = guest.kernel().is_some_and(|it| it.code.address_of("pti_init").is_some());
        let mut places = Self {
            guest,
            changes: Vec::new(),
            recogniser: Recogniser::default(),
            privileged: Vec::from_iter(expected),
            shared_code: CodeMap::default(),
            spaces: FxHashMap::default(),
            found_kernel: None,
            kernel_level: None,
            booted_cpus: FxHashSet::default(),
            may_have_moved: true,
            space_mask: if isolates { !0x1000 } else { !0 },
        };
        places.update_maps();
        places
    }

    pub fn space_of(&self, cpu: &Cpu) -> u64 {
        cpu.space & self.space_mask
    }

    pub fn code_in(&self, space: u64) -> &CodeMap {
        self.spaces.get(&space).map_or(&self.shared_code, |space| &space.code)
    }

    pub fn shared_code(&self) -> &CodeMap {
        &self.shared_code
    }

    pub fn privileged_at(&self, address: u64) -> Option<Placed> {
        self.privileged.iter().copied().find(|&placed| self.holds(placed, address))
    }

    pub fn program_at(&self, space: u64, address: u64) -> Option<Placed> {
        let mut programs = self.spaces.get(&space)?.programs.iter().map(|it| it.placed);
        programs.find(|&placed| self.holds(placed, address))
    }

    pub fn has_user_mode(&self, space: u64) -> bool {
        self.spaces.contains_key(&space)
    }

    fn holds(&self, Placed { image, shift }: Placed, address: u64) -> bool {
        self.guest.images[image].holds(address, shift)
    }

    /// Finds out what a CPU is running, and returns the mode to record.
    pub fn observe(&mut self, cpu: &Cpu, memory: &mut dyn Memory) -> Mode {
        let (address, space) = (cpu.registers.pc.0, self.space_of(cpu));
        self.forget_departed(space, address, memory);
        if cpu.mode == Mode::User {
            self.check_program(space, address, memory);
            return Mode::User;
        }
        let image = self.check_privileged(address, memory).map(|placed| placed.image);
        if image.is_some_and(|image| image == self.found_kernel.unwrap_or(0)) {
            self.kernel_level = Some(cpu.mode);
            self.booted_cpus.insert(cpu.index);
            return Mode::Kernel;
        }
        // Linux never runs this low, so the CPU has been reset.
        if address < 0x8000_0000 && self.guest.kernel().is_some_and(|kernel| kernel.is_linux) {
            self.booted_cpus.remove(&cpu.index);
        }
        // With nothing else to go by, the kernel is the least privileged of the privileged code.
        let is_real_mode = cpu.registers.stack_pointer().is_none();
        if self.guest.kernel().is_none() && self.found_kernel.is_none() && !is_real_mode {
            self.kernel_level = self.kernel_level.into_iter().chain([cpu.mode]).min();
        }
        match cpu.mode {
            level if level != Mode::Kernel && self.kernel_level != Some(level) => level,
            _ if self.is_booting(cpu) => Mode::Firmware,
            _ => Mode::Kernel,
        }
    }

    /// Firmware and boot loaders have a kernel's privilege, but run before it, and below where
    /// kernels put themselves or in the ROM just under 4 GiB.
    fn is_booting(&self, cpu: &Cpu) -> bool {
        let address = cpu.registers.pc.0;
        let is_awaited = |it: &Image| it.code_len() > 0 && !it.holds(address, Shift::NONE);
        !self.booted_cpus.contains(&cpu.index)
            && matches!(address, ..0xc000_0000 | 0xff00_0000..=0xffff_ffff)
            && self.guest.kernel().is_some_and(is_awaited)
    }

    fn check_privileged(&mut self, address: u64, memory: &mut dyn Memory) -> Option<Placed> {
        let expected = self.privileged_at(address);
        if expected.is_some() && !self.may_have_moved || self.guest.images.is_empty() {
            return expected;
        }
        let images = &self.guest.images;
        let found = match expected {
            Some(placed) if images[placed.image].code_len() == 0 => expected,
            _ => self.recogniser.identify(images, address, expected, Tolerance::Patched, memory),
        };
        self.may_have_moved = found.is_none();
        let Some(found) = found else { return expected };
        let image = &images[found.image];
        let extent = image.extent_around(address, found.shift);
        let is_kernel =
            found.image == 0 || matches!(self.guest.kernel, Kernel::Presumed | Kernel::Unknown);
        let is_new = !self.privileged.contains(&found);

        if image.is_linux && is_new && self.found_kernel.is_some() {
            // Linux also maps and copies single pages of itself.
            if !is_all_at(image, address, found.shift, memory) {
                self.may_have_moved = true;
                return expected;
            }
            self.changes.push(Change::Rebooted);
            self.found_kernel = None;
            self.spaces.clear();
        }
        if is_kernel && self.found_kernel.is_none() {
            let is_doubtful = self.guest.kernel != Kernel::Booted && !image.is_linux;
            if is_doubtful && !is_same_build(image, address, found.shift, memory) {
                self.changes.push(Change::OtherBuild(found.image));
            }
            self.found_kernel = Some(found.image);
            self.privileged.retain(|placed| placed.image != found.image);
            self.privileged.push(found);
            self.changes.push(Change::KernelFound(found, extent));
            self.update_maps();
        } else if is_new {
            self.privileged.retain(|&placed| Some(placed) != expected || placed.image == 0);
            self.privileged.push(found);
            self.changes.push(Change::PrivilegedCode(found, extent));
            self.update_maps();
        }
        Some(found)
    }

    /// Page tables are freed and used again, so each sample checks that the programs of its space
    /// are still there. The one that it is in is left to [`Self::check_program`].
    fn forget_departed(&mut self, space: u64, address: u64, memory: &mut dyn Memory) {
        let programs = self.spaces.get(&space).map_or(&[][..], |space| &space.programs);
        let has_departed = |Program { placed, extent, seen_at }: &&Program| {
            !extent.contains(&address)
                && !is_still_at(&self.guest.images, *placed, *seen_at, memory)
        };
        let departed: Vec<_> = programs.iter().filter(has_departed).map(|it| it.placed).collect();
        if !departed.is_empty() {
            self.change_programs(space, |program| departed.contains(&program.placed), None);
        }
    }

    /// Finds the program at an address, and returns whether that is news.
    pub fn check_program(&mut self, space: u64, address: u64, memory: &mut dyn Memory) -> bool {
        if !self.has_user_mode(space) {
            self.set_programs(space, Vec::new());
        }
        let images = &self.guest.images;
        if images.len() == usize::from(self.guest.kernel == Kernel::Booted) {
            return false;
        }
        let own = self.program_at(space, address);
        let expected = own.or(self.privileged_at(address));
        let found = self.recogniser.identify(images, address, expected, Tolerance::Exact, memory);
        // Some kernels run parts of themselves in user mode.
        let found = found.filter(|found| !self.privileged.contains(found));
        if found == own {
            return false;
        }
        let arrived = found.map(|placed| {
            let extent = images[placed.image].extent_around(address, placed.shift);
            Program { placed, extent, seen_at: address }
        });
        let taken = arrived.as_ref().map_or(0..0, |program| program.extent.clone());
        let is_displaced = |Program { placed, extent, .. }: &Program| {
            Some(*placed) == own || taken.start < extent.end && extent.start < taken.end
        };
        self.change_programs(space, is_displaced, arrived);
        let is_presumed = self.guest.kernel == Kernel::Presumed && self.found_kernel.is_none();
        if is_presumed && found.is_some_and(|placed| placed.image == 0) {
            self.guest.kernel = Kernel::Unknown;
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
            self.changes.push(Change::Program(space, program.placed, program.extent.clone()));
            programs.push(program);
        }
        self.set_programs(space, programs);
    }

    fn set_programs(&mut self, space: u64, programs: Vec<Program>) {
        let code = self.map(programs.iter().map(|program| &program.placed));
        self.spaces.insert(space, Space { programs, code });
    }

    fn update_maps(&mut self) {
        self.shared_code = self.map([].iter());
        for (space, Space { programs, .. }) in std::mem::take(&mut self.spaces) {
            self.set_programs(space, programs);
        }
    }

    fn map<'a>(&'a self, programs: impl Iterator<Item = &'a Placed>) -> CodeMap {
        let mut map = CodeMap::default();
        for &Placed { image, shift } in programs.chain(&self.privileged) {
            map.add(self.guest.images[image].code.clone(), shift);
        }
        map
    }
}
