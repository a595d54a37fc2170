//! Samples the vCPUs of one guest, one at a time.

use std::time::{Duration, Instant};

use kernray_formats::stream::header_for;
use kernray_formats::stream::wire::{Header, Method, NoteKind, Unit};
use kernray_model::unwind::Memory;
use kernray_model::words::counted;
use kernray_model::{Arch, Mode};
use rustc_hash::FxHashMap;

use super::idle::HaltSites;
use super::memory::VcpuMemory;
use super::output::GuestStream;
use super::prefetch::Prefetch;
use super::ram::{Backoff, Context, Doubt, Process, Ram};
use super::sampler::Shared;
use super::stop::{Miss, Stop, unknown_cpu};
use super::vcpus::Vcpus;
use super::vmm::{self, Vmm};
use super::vmm_stack::{VmmCode, VmmStack};
use crate::vm::{Cpu, Recorder, Result, Session};

const RESCAN_INTERVAL: Duration = Duration::from_millis(500);
/// So many samples may go to finding the guest's RAM before any is recorded without it.
const WARM_UP_SAMPLES: u32 = 16;
/// A denial counts as lasting after so many in a row.
const MAX_DENIALS: u32 = 20;
/// Of the samples, so many may lack their callers for one cause without a warning.
const USUAL_PERCENT: u64 = 5;

const UNKNOWN_EXIT: &str = "unknown";
const NO_RAM: &str =
    "that part of its RAM was not found in the VMM; if the VMM has a GDB stub, use --gdb";
const NO_REGISTERS: &str = "KVM had not stored its registers, since the vCPU has not run yet or the \
    VMM keeps overwriting kvm_valid_regs; such a VMM should ask for KVM_SYNC_X86_SREGS too";

pub struct Guest<'a> {
    pub vmm: Vmm,
    pub stream: GuestStream,
    pub vcpus: Vcpus,
    pub has_ended: bool,
    recorder: Recorder<'a>,
    ram: Ram,
    /// By vCPU.
    prefetches: FxHashMap<u32, Prefetch>,
    code: VmmCode,
    halt_sites: HaltSites,
    next_rescan: Instant,
    searches: Backoff,
    warm_up_left: u32,
    /// The samples whose stacks lay in RAM that had not been found.
    without_ram: u64,
    without_registers: u64,
    denials: u32,
}

/// What is left to do for a sample when its vCPU runs again.
struct Taken {
    cpu: Cpu,
    context: Option<Context>,
    doubt: Option<Doubt>,
    /// The VMM's stack, and why the guest left for it.
    exit: Option<(VmmStack, String)>,
}

impl<'a> Guest<'a> {
    /// `session` writes to `stream`.
    pub fn new(vmm: Vmm, session: Session<'a>, stream: GuestStream) -> Result<Self> {
        let header = Header {
            method: Method::Kvm,
            unit: Unit::Nanoseconds,
            weight: session.limits.period().as_nanos() as u64,
            ..header_for(Arch::X86_64)
        };
        Ok(Self {
            recorder: Recorder::new(session, header)?,
            ram: Ram::new(Process::new(vmm.pid)),
            prefetches: FxHashMap::default(),
            code: VmmCode::new(vmm.pid),
            vmm,
            stream,
            vcpus: Vcpus::default(),
            has_ended: false,
            halt_sites: HaltSites::default(),
            next_rescan: Instant::now(),
            searches: Backoff::new(Instant::now()),
            warm_up_left: WARM_UP_SAMPLES,
            without_ram: 0,
            without_registers: 0,
            denials: 0,
        })
    }

    /// Takes a sample of each vCPU.
    pub fn sample(&mut self, shared: &mut Shared) -> Result<()> {
        if Instant::now() >= self.next_rescan {
            self.rescan()?;
        }
        if self.vcpus.look(&self.vmm, &mut shared.tracer)? {
            self.count_denial()?;
        }
        let mut index = 0;
        while index < self.vcpus.found.len() {
            match self.sample_vcpu(index, shared)? {
                None => self.denials = 0,
                Some(Miss::Suspended) => {}
                Some(Miss::Denied) => self.count_denial()?,
                Some(Miss::Lost) => {
                    self.vcpus.lose(index);
                    self.next_rescan = Instant::now();
                    continue;
                }
            }
            index += 1;
        }
        self.recorder.flush()
    }

    /// vCPUs and RAM are plugged in and out, and some VMMs make them anew at a reboot.
    fn rescan(&mut self) -> Result<()> {
        let mappings = self.vmm.mappings();
        self.has_ended = mappings.is_empty();
        if self.vcpus.update(&mappings) {
            self.vmm.refuse_confidential()?;
        }
        self.ram.update(&mappings);
        self.code.update(mappings);
        self.next_rescan = Instant::now() + RESCAN_INTERVAL;
        Ok(())
    }

    fn sample_vcpu(&mut self, index: usize, shared: &mut Shared) -> Result<Option<Miss>> {
        self.prefetches.entry(self.vcpus.found[index].id).or_default().plan(&self.ram);
        let time = shared.start.elapsed().as_nanos() as u64;
        let stop = match Stop::new(self.vmm.pid, &mut self.vcpus.found[index], &mut shared.tracer)?
        {
            Ok(stop) => stop,
            Err(miss) => return Ok(Some(miss)),
        };
        let mark = self.stream.len();
        let taken = self.record(index, &stop, time)?;
        // A halted vCPU loses nothing by it.
        if let Some(pause) = stop.end(&mut shared.tracer)?.filter(|_| !taken.cpu.idle) {
            shared.schedule.paused_for(pause);
        }

        self.recorder.flush()?;
        if let Some((stack, reason)) = &taken.exit {
            self.stream.insert(mark, &self.code.unwind(stack, reason, &mut shared.programs));
        }
        self.follow_up(taken, time).map(|()| None)
    }

    /// This is all that is done while the vCPU is held.
    fn record(&mut self, index: usize, stop: &Stop, time: u64) -> Result<Taken> {
        let vcpu = &self.vcpus.found[index];
        let (mut cpu, lasts) = (stop.cpu(vcpu.id), &|| stop.lasts(vcpu));
        let mut context = stop.context(&cpu);
        let prefetch = self.prefetches.entry(vcpu.id).or_default();
        prefetch.fetch(self.vmm.pid);
        let mut memory = VcpuMemory::new(context, &self.ram, lasts).with(prefetch);
        memory.check_stack();
        let lacks_stack = memory.doubt == Some(Doubt::Incomplete);
        cpu.idle = match stop.in_vmm {
            Some(_) => stop.page.has_exited_to_halt(),
            None if cpu.mode == Mode::User => false,
            None => self.halt_sites.is_halted(&cpu.registers, stop.has_slept, &mut memory),
        };
        let in_vmm = stop.in_vmm.filter(|_| !cpu.idle);
        let mut exit = in_vmm.map(|it| (self.code.copy_stack(it), stop.page.exit_reason()));
        if !stop.is_whole(vcpu) {
            // Only where the thread slept is sure. Leaving it out would understate short sleeps.
            exit = stop
                .in_vmm
                .map(|registers| (VmmStack::without_callers(registers), UNKNOWN_EXIT.into()));
            (cpu, context) = (unknown_cpu(vcpu.id), None);
            memory = VcpuMemory::new(None, &self.ram, lasts);
        }

        let is_ready = self.warm_up_left == 0 || {
            memory.read(cpu.registers.pc, &mut [0]).ok();
            self.warm_up_left -= 1;
            stop.has_registers() && memory.doubt.is_none()
        };
        let samples = self.recorder.samples();
        if is_ready {
            // A CPU that was never started shows nothing of the RAM.
            if context.is_some() {
                self.warm_up_left = 0;
            }
            self.recorder.table_time = Some(Duration::ZERO);
            self.recorder.sample(&cpu, time, Some(&mut memory))?;
        }
        let is_recorded = self.recorder.samples() > samples;
        self.stream.has_samples |= is_recorded;
        self.without_ram += u64::from(is_recorded && lacks_stack);
        self.without_registers += u64::from(is_recorded && !stop.has_registers());
        Ok(Taken { cpu, context, doubt: memory.doubt, exit: exit.filter(|_| is_recorded) })
    }

    /// Reads what takes long, and changes too seldom to need a pause.
    fn follow_up(&mut self, taken: Taken, time: u64) -> Result<()> {
        let Taken { cpu, context: Some(context), doubt, .. } = taken else { return Ok(()) };
        let mut memory = VcpuMemory::new(Some(context), &self.ram, &|| true);
        if cpu.mode != Mode::User && !cpu.idle {
            self.halt_sites.look(&cpu.registers, &mut memory);
        }
        if self.recorder.is_reading() {
            self.recorder.table_time = None;
            self.recorder.read_tables(&cpu, time, &mut memory)?;
        }
        let (doubt, began) = (doubt.max(memory.doubt), Instant::now());
        if let Some(doubt) = doubt.filter(|_| began >= self.searches.due) {
            let is_useful = self.ram.learn(&context, doubt) || self.warm_up_left > 0;
            self.searches.count_search(began, Instant::now(), is_useful);
        }
        self.recorder.flush()
    }

    fn count_denial(&mut self) -> Result<()> {
        self.denials = self.denials.saturating_add(1);
        if self.denials != MAX_DENIALS {
            return Ok(());
        }
        let debugger = self.vmm.debugger().ok_or_else(|| vmm::denied(self.vmm.pid))?;
        self.warn(&format!("{debugger} has attached to the VMM; sampling goes on when it detaches"))
    }

    pub fn warn(&mut self, text: &str) -> Result<()> {
        self.recorder.note(NoteKind::Warning, text)
    }

    /// Returns the number of samples, and the rest of the stream.
    pub fn finish(mut self) -> Result<(u64, GuestStream)> {
        for (count, cause) in [(self.without_ram, NO_RAM), (self.without_registers, NO_REGISTERS)] {
            if 100 * count > USUAL_PERCENT * self.recorder.samples() {
                let samples = counted(count, "sample");
                self.warn(&format!("the guest's callers are missing from {samples}: {cause}"))?;
            }
        }
        if let missing @ 1.. = self.vcpus.missing() {
            let text = format!(
                "{} had no thread in KVM, and so no samples; if the guest is paused, resume it",
                counted(missing as u64, "vCPU")
            );
            self.recorder.note(NoteKind::Info, &text)?;
        }
        Ok((self.recorder.finish()?, self.stream))
    }
}
