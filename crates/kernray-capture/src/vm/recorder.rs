//! Turns stopped CPUs into the `.kray` stream, whichever method stopped them.

use std::io::{self, Write};
use std::ops::Range;
use std::time::{Duration, Instant};

use kernray_formats::stream::wire::{
    self, Code, Function, Header, ImageKind, Link, Load, Map, NoteKind, Sample, State, Task, Unload,
};
use kernray_formats::stream::{Writer, arch_of, header_for, identity_of};
use kernray_model::unwind::{Caller, Memory, Registers, StackEnd};
use kernray_model::{Excerpt, Mode, ObjectKind, RuntimeAddress};
use kernray_symbols::live::{
    Change, GuestMemory, GuestTask, HeldCpu, LiveBindings, Loaded, ProcessMap, SeenImage,
};
use rustc_hash::FxHashMap;

use super::panic::PanicWatch;
use super::{Cpu, Error, Result, Session};

/// How much stack is kept for later when there is no kernel file to unwind it by, and in what steps.
const COPIED_STACK: u64 = 2048;
const COPY_STEP: u64 = 256;

/// The first sample waits at most so long for the guest's tables, without which it has no task.
const LONGEST_WAIT: Duration = Duration::from_secs(120);
const MOST_TASKS: usize = 1 << 16;
/// Stands for a task that is numbered 0, which to the stream means none.
const TASK_ZERO: u64 = 1 << 32;

pub struct Recorder<'a> {
    /// For how long one call may read the guest's tables. Without a limit the first reads them all.
    pub table_time: Option<Duration>,
    writer: Writer<Box<dyn Write + Send + 'a>>,
    tell: &'a (dyn Fn(&str) + Sync),
    header: Header<'static>,
    bindings: LiveBindings,
    panics: PanicWatch,
    /// The method's time at the latest reboot, from which the stream's clock counts.
    boot_time: u64,
    is_kernel_announced: bool,
    is_reading: bool,
    has_sampled_kernel: bool,
    started: Instant,
    /// As the stream has them.
    tasks: FxHashMap<u64, GuestTask>,
}

impl<'a> Recorder<'a> {
    /// `header` is [`header_for`] the machine, with the method's own fields filled in.
    pub fn new(session: Session<'a>, header: Header<'static>) -> Result<Self> {
        let Session { guest, out, tell, .. } = session;
        // A 64-bit machine runs 32-bit kernels too.
        let machine = arch_of(&header).map(|arch| arch.family);
        let arch = guest.arch().filter(|arch| Some(arch.family) == machine);
        let Header { machine, word_bits, .. } = arch.map_or(header, header_for);
        let (big_endian, boot_id) = (guest.is_big_endian(), fastrand::u32(1..).into());
        let header = Header { machine, word_bits, big_endian, boot_id, ..header };
        let is_kernel_certain = guest.is_kernel_certain();
        let mut recorder = Self {
            table_time: None,
            writer: Writer::new(out, &header).map_err(Error::Output)?,
            tell,
            header,
            bindings: LiveBindings::new(guest),
            panics: PanicWatch::default(),
            boot_time: 0,
            is_kernel_announced: false,
            is_reading: false,
            has_sampled_kernel: false,
            started: Instant::now(),
            tasks: FxHashMap::default(),
        };
        if is_kernel_certain {
            recorder.announce_kernel()?;
        }
        recorder.pass_on_changes(0).map(|()| recorder)
    }

    /// `memory` is the guest's as this CPU sees it, both stack and code, and is read only during
    /// this call. Without it there is no stack. `time` is on the header's clock.
    pub fn sample(
        &mut self,
        cpu: &Cpu,
        time: u64,
        memory: Option<&mut dyn GuestMemory>,
    ) -> Result<()> {
        let Cpu { index, registers, mut mode, interrupts_off, idle, ahead, weight, .. } = *cpu;
        let (state, address) = (cpu.state(), registers.pc.0.wrapping_add(ahead));
        let mut sample =
            Sample { cpu: index, idle, interrupts_off, address, weight, ..Sample::default() };
        let (mut callers, mut values, mut stack) = (Vec::new(), Vec::new(), Vec::new());
        let mut task = None;
        if let Some(memory) = memory {
            let cpu =
                &mut HeldCpu { index, state: &state, time, memory, deadline: self.deadline() };
            self.is_reading = self.bindings.read_tables(cpu);
            if self.is_waiting() {
                return self.pass_on_changes(time);
            }
            let space = self.bindings.space_of(&state);
            mode = self.bindings.observe(index, &state, cpu.memory);
            self.has_sampled_kernel |= mode == Mode::Kernel;
            task = self.bindings.task(cpu);
            if let Some(end) = self.unwind(cpu, mode, &mut callers) {
                sample.end = wire_end(end);
            } else if let Some(start) = registers.stack_pointer()
                && self.bindings.files.kernel().is_none()
            {
                values.extend(numbered(&registers));
                copy_stack(start, cpu.memory, &mut stack);
                sample.state = State { registers: &values, stack_address: start.0, stack: &stack };
                sample.end = wire::StackEnd::Copied;
            }
            if mode != Mode::User {
                self.note_code(space, registers.pc, &callers, cpu.memory);
            }
        } else if !self.is_kernel_announced {
            self.announce_kernel()?;
        }
        self.pass_on_changes(time)?;
        (sample.time, sample.mode) = (time.saturating_sub(self.boot_time), wire_mode(mode));
        sample.space = self.bindings.space_of(&state);
        sample.task = task.map_or(Ok(0), |task| self.announce_task(task, sample.time))?;
        let linked = self.link(sample.space, mode, &callers);
        self.writer.sample(&sample, &linked).map_err(Error::Output)?;
        if mode == Mode::User { Ok(()) } else { self.watch_for_panic(&sample, &callers, time) }
    }

    /// How many have been written. The first few may be left out while the guest's tables are read.
    pub fn samples(&self) -> u64 {
        self.writer.samples()
    }

    /// Whether the guest has tables that are yet to be read.
    pub fn is_reading(&self) -> bool {
        self.is_reading
    }

    /// Whether samples are passed over until those are read, as they are just after attaching.
    pub fn is_waiting(&self) -> bool {
        self.is_reading && !self.has_sampled_kernel && self.started.elapsed() < LONGEST_WAIT
    }

    /// Reads more of them. The CPU only lends its page tables, so it need not be held meanwhile.
    pub fn read_tables(
        &mut self,
        cpu: &Cpu,
        time: u64,
        memory: &mut dyn GuestMemory,
    ) -> Result<()> {
        let (index, state, deadline) = (cpu.index, &cpu.state(), self.deadline());
        self.is_reading =
            self.bindings.read_tables(&mut HeldCpu { index, state, time, memory, deadline });
        self.pass_on_changes(time)
    }

    fn deadline(&self) -> Option<Instant> {
        self.table_time.map(|time| Instant::now() + time)
    }

    /// `None` if nothing is known to unwind the stack by.
    fn unwind(
        &mut self,
        cpu: &mut HeldCpu,
        mode: Mode,
        callers: &mut Vec<Caller>,
    ) -> Option<StackEnd> {
        let (registers, space) = (&cpu.state.registers, self.bindings.space_of(cpu.state));
        registers.stack_pointer()?;
        let is_known = self.bindings.code_in(space).find(registers.pc).is_some();
        let by_files = is_known || self.bindings.files.kernel().is_some() && mode != Mode::Firmware;
        let unwind = |bindings: &mut LiveBindings, cpu: &mut HeldCpu, callers: &mut Vec<_>| {
            callers.clear();
            bindings.unwind_by_os(cpu, callers).or_else(|| {
                by_files.then(|| bindings.code_in(space).unwind(registers, cpu.memory, callers))
            })
        };
        let end = unwind(&mut self.bindings, cpu, callers)?;
        if mode != Mode::User && self.bindings.check_entry(space, callers, cpu.memory) {
            return unwind(&mut self.bindings, cpu, callers);
        }
        Some(end)
    }

    /// Returns its number in the stream.
    fn announce_task(&mut self, task: GuestTask, time: u64) -> Result<u64> {
        let GuestTask { tid, pid, ref name } = task;
        let (tid, is_zero) = if tid == 0 { (TASK_ZERO, true) } else { (tid, false) };
        if self.tasks.get(&tid) != Some(&task) {
            let record = Task { time: Some(time), task: tid, process: pid, name, is_zero };
            self.writer.task(&record).map_err(Error::Output)?;
            if self.tasks.len() == MOST_TASKS {
                self.tasks.clear();
            }
            self.tasks.insert(tid, task);
        }
        Ok(tid)
    }

    fn note_code(
        &mut self,
        space: u64,
        pc: RuntimeAddress,
        callers: &[Caller],
        memory: &mut dyn Memory,
    ) {
        // A false caller may be a device's address, and reading there would disturb the guest.
        let is_known = |&address: &_| self.bindings.shared_code().find(address).is_some();
        let privileged = callers.iter().take_while(|it| !self.bindings.is_in_user_mode(space, it));
        let addresses: Vec<_> = privileged.map(|caller| caller.address).filter(is_known).collect();
        for address in std::iter::once(pc).chain(addresses) {
            self.bindings.note_code(address, memory);
        }
    }

    fn link(&self, space: u64, mode: Mode, callers: &[Caller]) -> Vec<wire::Caller> {
        let mut is_user = mode == Mode::User;
        let link = |caller: &Caller| {
            let link = match caller.is_return {
                _ if !is_user && self.bindings.is_in_user_mode(space, caller) => {
                    Link::UserInterrupt
                }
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
        let stack =
            std::iter::once(sample.address).chain(callers.iter().map(inside)).map(RuntimeAddress);
        let Some(functions) = self.panics.check(self.bindings.kernel_code(), stack) else {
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
        let Some(kernel) = self.bindings.files.kernel() else { return Ok(()) };
        let (start, shift) = (kernel.expected_start().0, kernel.given_shift.map(|shift| shift.0));
        self.is_kernel_announced = true;
        self.load(0, Load { start, shift, ..Load::default() })
    }

    fn pass_on_changes(&mut self, method_time: u64) -> Result<()> {
        for change in std::mem::take(&mut self.bindings.changes) {
            let time = Some(method_time.saturating_sub(self.boot_time));
            let mut load = |kind, time, space, loaded: Loaded, extent: Range<RuntimeAddress>| {
                let (start, size) = (extent.start.0, extent.end.0.wrapping_sub(extent.start.0));
                let shift = Some(loaded.shift.0);
                let load = Load { kind, time, space, start, size, shift, ..Load::default() };
                self.load(loaded.file, load)
            };
            match change {
                Change::KernelFound(loaded, extent) => {
                    load(ImageKind::Kernel, None, 0, loaded, extent)?;
                    self.is_kernel_announced = true;
                }
                Change::PrivilegedCode(loaded, extent) => {
                    load(ImageKind::Kernel, time, 0, loaded, extent)?
                }
                Change::Program(space, loaded, extent) => {
                    load(ImageKind::Program, time, space, loaded, extent)?
                }
                Change::ProgramGone(space, extent) => {
                    let start = extent.start.0;
                    self.writer.unload(&Unload { time, space, start }).map_err(Error::Output)?;
                }
                Change::Mapped(space, ProcessMap { pid, extent, offset, build_id, ref path }) => {
                    let (start, size) = (extent.start.0, extent.end.0 - extent.start.0);
                    let build_id = build_id.as_ref().map_or(&[][..], |id| id.bytes());
                    let map =
                        Map { time, space, process: pid, start, size, offset, build_id, path };
                    self.writer.map(&map).map_err(Error::Output)?;
                }
                Change::Seen(image) => self.announce_seen(&image)?,
                Change::Unloaded(RuntimeAddress(start)) => {
                    self.writer.unload(&Unload { time, space: 0, start }).map_err(Error::Output)?;
                }
                Change::Function(extent, ref name) => {
                    let (start, size) = (extent.start.0, extent.end.0 - extent.start.0);
                    self.writer.function(&Function { start, size, name }).map_err(Error::Output)?;
                }
                Change::Note(text) => self.note(NoteKind::Warning, &text)?,
                Change::Vdso(image) => self.bindings.files.keep_vdso(image),
                Change::Rebooted => {
                    self.header.boot_id += 1;
                    self.boot_time = method_time;
                    self.tasks.clear();
                    self.writer.set_header(&self.header).map_err(Error::Output)?;
                }
                Change::Code(Excerpt { start, bytes }) => {
                    self.writer
                        .code(&Code { start: start.0, bytes: &bytes })
                        .map_err(Error::Output)?;
                }
            }
        }
        let warnings = std::mem::take(&mut self.bindings.files.warnings);
        warnings.iter().try_for_each(|text| self.note(NoteKind::Warning, text))
    }

    fn announce_seen(&mut self, image: &SeenImage) -> Result<()> {
        let SeenImage { kind, name, build_id, extent, since } = image;
        let load = Load {
            kind: match kind {
                ObjectKind::Kernel => ImageKind::Kernel,
                ObjectKind::Generated => ImageKind::Generated,
                _ => ImageKind::Module,
            },
            time: since.map(|time| time.saturating_sub(self.boot_time)),
            start: extent.start.0,
            size: extent.end.0 - extent.start.0,
            identity: build_id.as_ref().map(identity_of).unwrap_or_default(),
            name,
            ..Load::default()
        };
        self.writer.load(&load).map_err(Error::Output)
    }

    fn load(&mut self, file: usize, load: Load) -> Result<()> {
        let id = self.bindings.files.keep(file);
        let path = self.bindings.files.all[file].code.path();
        let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
        let identity = id.as_ref().map(identity_of).unwrap_or_default();
        let load = Load { identity, name: &path.to_string_lossy(), ..load };
        self.writer.load(&load).map_err(Error::Output)
    }

    /// Announces all that is known to run, for records that are no samples.
    pub fn announce_all(&mut self, time: u64) -> Result<()> {
        self.pass_on_changes(time)?;
        if self.is_kernel_announced || self.samples() > 0 { Ok(()) } else { self.announce_kernel() }
    }

    /// Writes such records.
    pub fn write(
        &mut self,
        write: impl FnOnce(&mut Writer<Box<dyn Write + Send + 'a>>) -> io::Result<()>,
    ) -> Result<()> {
        write(&mut self.writer).map_err(Error::Output)
    }

    /// A method's time on the stream's clock.
    pub fn stream_time(&self, time: u64) -> u64 {
        time.saturating_sub(self.boot_time)
    }

    pub fn bindings(&mut self) -> &mut LiveBindings {
        &mut self.bindings
    }

    /// The run-time extent of the function at an address: the kernel's, if `space` is 0.
    pub fn function_at(
        &self,
        space: u64,
        address: RuntimeAddress,
    ) -> Option<Range<RuntimeAddress>> {
        self.bindings.function_at(space, address)
    }

    /// See [`LiveBindings::space_by_code`].
    pub fn space_by_code(&mut self, address: RuntimeAddress, code: &mut dyn Memory) -> Option<u64> {
        self.bindings.space_by_code(address, code)
    }

    /// The name of the kernel's function at an address.
    pub fn name_at(&self, address: RuntimeAddress) -> Option<String> {
        let (image, linked) = self.bindings.kernel_code().find(address)?;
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
        let is_missed = !self.is_kernel_announced && self.samples() > 0;
        if let Some(kernel) = self.bindings.files.kernel().filter(|_| is_missed) {
            let text = format!(
                "no sample was in the code of {}; check that the guest boots this very build",
                kernel.code.path().display()
            );
            self.note(NoteKind::Warning, &text)?;
        }
        if self.bindings.files.expects_tasks && self.tasks.is_empty() && self.samples() > 0 {
            let text = "no sample had a task: the expression met a null pointer, an index out of \
                        bounds or unreadable memory each time; check it, or try `--method gdb`";
            self.note(NoteKind::Warning, text)?;
        }
        self.flush().map(|()| self.samples())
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

fn copy_stack(start: RuntimeAddress, memory: &mut dyn Memory, stack: &mut Vec<u8>) {
    while (stack.len() as u64) < COPIED_STACK {
        let address = start.0.wrapping_add(stack.len() as u64);
        let piece = &mut [0; COPY_STEP as usize][(address % COPY_STEP) as usize..];
        if memory.read(RuntimeAddress(address), piece).is_err() {
            return;
        }
        stack.extend_from_slice(piece);
    }
}

fn wire_mode(mode: Mode) -> wire::Mode {
    match mode {
        Mode::Kernel => wire::Mode::Kernel,
        Mode::User => wire::Mode::User,
        Mode::Hypervisor => wire::Mode::Hypervisor,
        Mode::Firmware => wire::Mode::Firmware,
        Mode::Unknown => wire::Mode::Unknown,
    }
}

pub fn wire_end(end: StackEnd) -> wire::StackEnd {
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
