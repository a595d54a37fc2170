//! Keeps track of which file lies where in a running guest.

use std::ops::Range;

use kernray_formats::stream::wire::Mode;
use kernray_model::Shift;
use kernray_model::unwind::Memory;
use kernray_symbols::CodeMap;
use rustc_hash::FxHashMap;

use super::guest::Kernel;
use super::image::Image;
use super::recognise::{Placed, Recogniser, Tolerance, is_same_build};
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
    /// Other privileged code has run since the kernel was last checked, as it does in a reboot.
    may_have_moved: bool,
    /// The bits of a page table's address that tell one space from another.
    space_mask: u64,
}

#[derive(Default)]
struct Space {
    programs: Vec<(Placed, Range<u64>)>,
    /// Those, and what is shared.
    code: CodeMap,
}

impl Places {
    pub fn new(guest: Guest) -> Self {
        let expected = guest.kernel().filter(|kernel| match guest.kernel {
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
        let mut programs = self.spaces.get(&space)?.programs.iter().map(|&(placed, _)| placed);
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
        let (address, space) = (cpu.registers.pc, self.space_of(cpu));
        if cpu.mode == Mode::User {
            self.check_program(space, address, memory);
            return Mode::User;
        }
        let placed = self.check_privileged(address, memory);
        let is_in_kernel =
            placed.zip(self.found_kernel).is_some_and(|(it, image)| it.image == image);
        let is_real_mode = cpu.registers.stack_pointer().is_none();
        // With nothing else to go by, the kernel is the least privileged of the privileged code.
        let is_least_so_far = self.guest.kernel().is_none()
            && self.found_kernel.is_none()
            && self.kernel_level.is_none_or(|level| cpu.mode < level);
        if is_in_kernel || is_least_so_far && !is_real_mode {
            self.kernel_level = Some(cpu.mode);
        }
        match cpu.mode {
            _ if is_in_kernel || self.kernel_level == Some(cpu.mode) => Mode::Kernel,
            _ if placed.is_some_and(|it| it.image == 0) => Mode::Kernel,
            Mode::Kernel if self.precedes_kernel(address) => Mode::Firmware,
            mode => mode,
        }
    }

    /// Firmware and boot loaders have a kernel's privilege, but run before it, and below where
    /// kernels put themselves or in the ROM just under 4 GiB.
    fn precedes_kernel(&self, address: u64) -> bool {
        let is_awaited = |it: &Image| it.code_len() > 0 && !it.holds(address, Shift::NONE);
        self.found_kernel.is_none()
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

    /// Page tables are freed and used again, so no address space is taken on trust. Returns whether
    /// anything has changed.
    pub fn check_program(&mut self, space: u64, address: u64, memory: &mut dyn Memory) -> bool {
        if !self.has_user_mode(space) {
            self.spaces
                .insert(space, Space { programs: Vec::new(), code: self.shared_code.clone() });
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
        let arrived = found.map(|it| (it, images[it.image].extent_around(address, it.shift)));
        let mut programs = self.spaces.remove(&space).unwrap_or_default().programs;
        let is_displaced = |(placed, old): &mut (Placed, Range<u64>)| {
            let overlaps = |(_, new): &(_, Range<u64>)| new.start < old.end && old.start < new.end;
            Some(*placed) == own || arrived.as_ref().is_some_and(overlaps)
        };
        let gone = programs.extract_if(.., is_displaced);
        self.changes.extend(gone.map(|(_, extent)| Change::ProgramGone(space, extent)));
        if let Some((placed, extent)) = arrived {
            self.changes.push(Change::Program(space, placed, extent.clone()));
            programs.push((placed, extent));
        }
        self.set_programs(space, programs);
        true
    }

    fn set_programs(&mut self, space: u64, programs: Vec<(Placed, Range<u64>)>) {
        let code = self.map(programs.iter().map(|(placed, _)| placed));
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
