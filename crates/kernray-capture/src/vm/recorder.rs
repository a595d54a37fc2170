//! Turns stopped CPUs into the `.kray` stream, whichever method stopped them.

use std::io::Write;
use std::ops::Range;

use kernray_formats::stream::wire::{
    self, Header, ImageKind, Link, Load, Mode, NoteKind, Sample, State, Unload,
};
use kernray_formats::stream::{Writer, arch_of, header_for, identity_of};
use kernray_model::RuntimeAddress;
use kernray_model::unwind::{Caller, Memory, Registers, StackEnd};

use super::guest::Kernel;
use super::panic::PanicWatch;
use super::places::{Change, Places};
use super::recognise::Placed;
use super::{Cpu, Error, Result, Session};

/// How much stack is kept for later when there is no kernel file to unwind it by, and in what steps.
const COPIED_STACK: u64 = 2048;
const COPY_STEP: u64 = 256;

pub struct Recorder<'a> {
    writer: Writer<Box<dyn Write + Send + 'a>>,
    tell: &'a (dyn Fn(&str) + Sync),
    header: Header<'static>,
    places: Places,
    panics: PanicWatch,
    /// The method's time at the latest reboot, from which the stream's clock counts.
    boot_time: u64,
    is_kernel_announced: bool,
}

impl<'a> Recorder<'a> {
    /// `header` is [`header_for`] the machine, with the method's own fields filled in.
    pub fn new(session: Session<'a>, header: Header<'static>) -> Result<Self> {
        let Session { guest, out, tell, .. } = session;
        // A 64-bit machine runs 32-bit kernels too.
        let machine = arch_of(&header).map(|arch| arch.family);
        let arch = guest.arch().filter(|arch| Some(arch.family) == machine);
        let Header { machine, word_bits, .. } = arch.map_or(header, header_for);
        let header = Header { machine, word_bits, boot_id: fastrand::u32(1..).into(), ..header };
        let certainty = guest.kernel;
        let mut recorder = Self {
            writer: Writer::new(out, &header).map_err(Error::Output)?,
            tell,
            header,
            places: Places::new(guest),
            panics: PanicWatch::default(),
            boot_time: 0,
            is_kernel_announced: false,
        };
        if matches!(certainty, Kernel::Booted | Kernel::Trusted) {
            recorder.announce_kernel()?;
        }
        recorder.pass_on_changes(0).map(|()| recorder)
    }

    /// `memory` is the guest's as this CPU sees it, both stack and code, and is read only during
    /// this call. Without it there is no stack. `time` is on the header's clock.
    pub fn sample(&mut self, cpu: &Cpu, time: u64, memory: Option<&mut dyn Memory>) -> Result<()> {
        let Cpu { index, registers, mode, interrupts_off, idle, ahead, weight, .. } = *cpu;
        let (address, space) = (registers.pc.0.wrapping_add(ahead), self.places.space_of(cpu));
        let mut sample = Sample {
            cpu: index,
            mode,
            idle,
            interrupts_off,
            space,
            address,
            weight,
            ..Sample::default()
        };
        let (mut callers, mut values, mut stack) = (Vec::new(), Vec::new(), Vec::new());
        if let Some(memory) = memory {
            sample.mode = self.places.observe(cpu, memory);
            let is_known = self.places.code_in(space).find(registers.pc).is_some();
            match registers.stack_pointer() {
                Some(RuntimeAddress(start))
                    if !is_known && self.places.guest.kernel().is_none() =>
                {
                    values.extend(numbered(&registers));
                    copy_stack(start, memory, &mut stack);
                    sample.state =
                        State { registers: &values, stack_address: start, stack: &stack };
                    sample.end = wire::StackEnd::Copied;
                }
                Some(_) if is_known || sample.mode != Mode::Firmware => {
                    sample.end =
                        on_the_wire(self.unwind(&sample, &registers, memory, &mut callers));
                }
                _ => {}
            }
        } else if !self.is_kernel_announced {
            self.announce_kernel()?;
        }
        self.pass_on_changes(time)?;
        sample.time = time.saturating_sub(self.boot_time);
        let linked = self.link(&sample, &callers);
        self.writer.sample(&sample, &linked).map_err(Error::Output)?;
        self.watch_for_panic(&sample, &callers, time)
    }

    fn unwind(
        &mut self,
        sample: &Sample,
        registers: &Registers,
        memory: &mut dyn Memory,
        callers: &mut Vec<Caller>,
    ) -> StackEnd {
        let end = self.places.code_in(sample.space).unwind(registers, memory, callers);
        let entered_from = callers.iter().find(|caller| self.is_in_user_mode(sample, caller));
        let entered_from = entered_from.filter(|_| sample.mode != Mode::User);
        if entered_from
            .is_some_and(|it| self.places.check_program(sample.space, it.address.0, memory))
        {
            callers.clear();
            return self.places.code_in(sample.space).unwind(registers, memory, callers);
        }
        end
    }

    fn is_in_user_mode(&self, sample: &Sample, caller: &Caller) -> bool {
        let (space, address) = (sample.space, caller.address.0);
        let is_stranger =
            !caller.is_return && address >> 63 == 0 && self.places.has_user_mode(space);
        self.places.privileged_at(address).is_none()
            && (is_stranger || self.places.program_at(space, address).is_some())
    }

    fn link(&self, sample: &Sample, callers: &[Caller]) -> Vec<wire::Caller> {
        let mut is_user = sample.mode == Mode::User;
        let link = |caller: &Caller| {
            let link = match caller.is_return {
                _ if !is_user && self.is_in_user_mode(sample, caller) => Link::UserInterrupt,
                true => Link::Call,
                false => Link::Interrupt,
            };
            is_user |= link == Link::UserInterrupt;
            wire::Caller { address: caller.address.0, link }
        };
        callers.iter().map(link).collect()
    }

    fn watch_for_panic(&mut self, sample: &Sample, callers: &[Caller], time: u64) -> Result<()> {
        let inside = |caller: &Caller| caller.address.0.wrapping_sub(caller.is_return.into());
        let stack = std::iter::once(sample.address).chain(callers.iter().map(inside));
        let stack = stack.filter(|_| sample.mode != Mode::User).map(RuntimeAddress);
        let Some(functions) = self.panics.check(self.places.shared_code(), stack) else {
            return Ok(());
        };
        let seconds = time as f64 / self.header.clock_hz as f64;
        self.note(
            NoteKind::Warning,
            &format!("the guest panicked after {seconds:.1} s: {functions}"),
        )
    }

    /// Says which file the kernel is, before or without seeing it run.
    fn announce_kernel(&mut self) -> Result<()> {
        let Some(kernel) = self.places.guest.kernel() else { return Ok(()) };
        // Where Linux will put itself is not known yet.
        let start = kernel.code.first_loaded().filter(|_| !kernel.is_linux).unwrap_or_default();
        let start = kernel.given_shift.unwrap_or_default().apply(start).0;
        let shift = kernel.given_shift.map(|shift| shift.0);
        self.is_kernel_announced = true;
        self.load(0, Load { start, shift, ..Load::default() })
    }

    fn pass_on_changes(&mut self, method_time: u64) -> Result<()> {
        for change in std::mem::take(&mut self.places.changes) {
            let time = Some(method_time.saturating_sub(self.boot_time));
            let mut load = |kind, time, space, placed: Placed, Range { start, end }| {
                let (size, shift) = (u64::wrapping_sub(end, start), Some(placed.shift.0));
                let load = Load { kind, time, space, start, size, shift, ..Load::default() };
                self.load(placed.image, load)
            };
            match change {
                Change::KernelFound(placed, extent) => {
                    load(ImageKind::Kernel, None, 0, placed, extent)?;
                    self.is_kernel_announced = true;
                }
                Change::PrivilegedCode(placed, extent) => {
                    load(ImageKind::Kernel, time, 0, placed, extent)?
                }
                Change::Program(space, placed, extent) => {
                    load(ImageKind::Program, time, space, placed, extent)?
                }
                Change::ProgramGone(space, Range { start, .. }) => {
                    self.writer.unload(&Unload { time, space, start }).map_err(Error::Output)?;
                }
                Change::Rebooted => {
                    self.header.boot_id += 1;
                    self.boot_time = method_time;
                    self.writer.set_header(&self.header).map_err(Error::Output)?;
                }
                Change::OtherBuild(image) => {
                    let path = self.places.guest.images[image].code.path().display();
                    self.places.guest.warnings.push(format!(
                        "the guest's code differs from {path}, so names may be wrong; unless it \
                         patches itself, check that the disk or ISO that it boots has this build"
                    ));
                }
            }
        }
        let warnings = std::mem::take(&mut self.places.guest.warnings);
        warnings.iter().try_for_each(|text| self.note(NoteKind::Warning, text))
    }

    fn load(&mut self, image: usize, load: Load) -> Result<()> {
        let id = self.places.guest.keep(image);
        let path = self.places.guest.images[image].code.path();
        let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
        let identity = id.as_ref().map(identity_of).unwrap_or_default();
        let load = Load { identity, name: &path.to_string_lossy(), ..load };
        self.writer.load(&load).map_err(Error::Output)
    }

    /// The run-time extent of the kernel's function at an address.
    pub fn function_at(&self, address: RuntimeAddress) -> Option<Range<RuntimeAddress>> {
        let expected = || {
            Some(Placed {
                image: 0,
                shift: self.places.guest.kernel()?.given_shift.unwrap_or_default(),
            })
        };
        let Placed { image, shift } = self.places.privileged_at(address.0).or_else(expected)?;
        let image = &self.places.guest.images[image];
        let linked = shift.undo(address);
        let (_, extent) = image.code.function_at(linked)?;
        Some(shift.apply(extent.start)..shift.apply(extent.end))
    }

    /// The name of the kernel's function at an address.
    pub fn name_at(&self, address: RuntimeAddress) -> Option<String> {
        let (image, linked) = self.places.shared_code().find(address)?;
        Some(image.function_at(linked)?.0)
    }

    /// Tells the user now, and whoever reads the recording later.
    pub fn note(&mut self, kind: NoteKind, text: &str) -> Result<()> {
        (self.tell)(text);
        self.writer.note(kind, text).map_err(Error::Output)
    }

    /// Samples do this every so often. Call it when none come for a while.
    pub fn flush(&mut self) -> Result<()> {
        self.writer.flush().map_err(Error::Output)
    }

    /// Returns the number of samples.
    pub fn finish(mut self) -> Result<u64> {
        let is_missed = !self.is_kernel_announced && self.writer.samples() > 0;
        if let Some(kernel) = self.places.guest.kernel().filter(|_| is_missed) {
            let text = format!(
                "no sample was in the code of {}; check that the guest boots this very build",
                kernel.code.path().display()
            );
            self.note(NoteKind::Warning, &text)?;
        }
        self.flush().map(|()| self.writer.samples())
    }
}

fn numbered(registers: &Registers) -> impl Iterator<Item = (u16, u64)> {
    // On 32-bit ARM, the lowest bit of register 15 tells the instruction set.
    let pc =
        registers.arch.has_thumb().then_some((15, registers.pc.0 | u64::from(registers.is_thumb)));
    (0..Registers::COUNT)
        .filter_map(|number| Some((number.into(), registers.get(number)?)))
        .chain(pc)
}

fn copy_stack(start: u64, memory: &mut dyn Memory, stack: &mut Vec<u8>) {
    while (stack.len() as u64) < COPIED_STACK {
        let address = start.wrapping_add(stack.len() as u64);
        let piece = &mut [0; COPY_STEP as usize][(address % COPY_STEP) as usize..];
        if memory.read(RuntimeAddress(address), piece).is_err() {
            return;
        }
        stack.extend_from_slice(piece);
    }
}

fn on_the_wire(end: StackEnd) -> wire::StackEnd {
    match end {
        StackEnd::Complete => wire::StackEnd::Complete,
        StackEnd::Truncated => wire::StackEnd::Truncated,
        StackEnd::Unreadable => wire::StackEnd::Unreadable,
        StackEnd::NoFile => wire::StackEnd::NoFile,
        StackEnd::NoUnwindInfo => wire::StackEnd::NoRule,
        StackEnd::BadFrame => wire::StackEnd::BadFrame,
        StackEnd::Loop => wire::StackEnd::Loop,
        StackEnd::TooDeep => wire::StackEnd::TooDeep,
    }
}
