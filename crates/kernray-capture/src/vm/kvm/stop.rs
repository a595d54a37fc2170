//! Catches a vCPU standing still: held by the tracer, or asleep in its VMM.

use std::time::Duration;

use kernray_model::unwind::Registers;
use kernray_model::{Arch, RuntimeAddress};

use super::process;
use super::ram::Context;
use super::run_page::{BOTH, GENERAL, RunPage, VALID_REGS};
use super::thread::{Nap, Sleep};
use super::tracer::{self, Request, Status, Tracer};
use super::vcpus::Vcpu;
use crate::vm::{Cpu, Result};

pub struct Stop {
    pub page: RunPage,
    /// The classes of registers in `page` that KVM stored at the latest exit.
    current: u8,
    /// The thread's own registers, if it is in the VMM.
    pub in_vmm: Option<Registers>,
    /// The thread slept before it was stopped.
    pub has_slept: bool,
    manner: Manner,
}

enum Manner {
    Held { since: Duration },
    Asleep(Nap),
}

/// Why there is no sample.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Miss {
    Suspended,
    Denied,
    /// The thread has ended, or has turned to another vCPU.
    Lost,
}

impl Stop {
    /// Each is to be followed by [`Self::end`].
    pub fn new(pid: i32, vcpu: &mut Vcpu, tracer: &mut Tracer) -> Result<Result<Self, Miss>> {
        let Ok(sleep) = vcpu.thread.sleep() else { return Ok(Err(Miss::Lost)) };
        // Stopping a thread that sleeps in the VMM could make its call fail, or start over.
        let is_fragile = |it: &Sleep| it.call.vcpu_fd().is_none() && !it.call.is_repeatable();
        let nap = sleep.filter(is_fragile).and_then(|_| vcpu.thread.nap());
        let stop = match nap.filter(|nap| is_fragile(&nap.sleep)) {
            Some(nap) => Self::asleep(pid, vcpu, nap, tracer)?,
            None => Self::held(pid, vcpu, sleep.is_some(), tracer)?,
        };
        vcpu.has_registers = stop.as_ref().is_ok_and(Self::has_registers);
        Ok(stop)
    }

    fn held(
        pid: i32,
        vcpu: &Vcpu,
        has_slept: bool,
        tracer: &mut Tracer,
    ) -> Result<Result<Self, Miss>> {
        let (thread, run_page) = (Some(vcpu.thread.id), Some(vcpu.run_page.clone()));
        let reply = tracer.ask(&Request { pid, thread, run_page })?;
        let has_moved = reply.thread.call().vcpu_fd().is_some_and(|fd| fd != vcpu.fd);
        if let Some(miss) = Miss::of(reply.status).or(has_moved.then_some(Miss::Lost)) {
            return tracer.release().map(|_| Err(miss));
        }
        let in_vmm = (!reply.was_in_guest()).then(|| reply.thread.registers());
        let manner = Manner::Held { since: reply.stopped_at };
        Ok(Ok(Self { page: reply.page, current: reply.current, in_vmm, has_slept, manner }))
    }

    /// It may wake at any time, so the tracer is asked only if KVM has to be asked again.
    fn asleep(pid: i32, vcpu: &Vcpu, nap: Nap, tracer: &mut Tracer) -> Result<Result<Self, Miss>> {
        let (mut page, mut current) = (RunPage::ZERO, BOTH);
        let is_read =
            vcpu.has_registers && process::read(pid, vcpu.run_page.start, &mut page.0).is_ok();
        if !is_read || page.0[VALID_REGS] & BOTH != BOTH {
            let run_page = Some(vcpu.run_page.clone());
            let reply = tracer.ask(&Request { pid, thread: None, run_page })?;
            tracer.release()?;
            if let Some(miss) = Miss::of(reply.status) {
                return Ok(Err(miss));
            }
            (page, current) = (reply.page, reply.current);
        }
        let in_vmm = Some(nap.sleep.registers());
        Ok(Ok(Self { page, current, in_vmm, has_slept: true, manner: Manner::Asleep(nap) }))
    }

    /// Lets the vCPU go, and returns for how long it was held.
    pub fn end(&self, tracer: &mut Tracer) -> Result<Option<Duration>> {
        matches!(self.manner, Manner::Held { .. }).then(|| tracer.release()).transpose()
    }

    /// Whether the vCPU has not moved since, so that all that was read so far belongs together.
    pub fn lasts(&self, vcpu: &Vcpu) -> bool {
        match &self.manner {
            Manner::Held { since } => tracer::is_still_held(*since),
            Manner::Asleep(nap) => vcpu.thread.is_still_in(nap),
        }
    }

    /// Whether the page goes with the thread's registers. A hold gives both at once.
    pub fn is_whole(&self, vcpu: &Vcpu) -> bool {
        matches!(self.manner, Manner::Held { .. }) || self.lasts(vcpu)
    }

    pub fn has_registers(&self) -> bool {
        self.current == BOTH
    }

    pub fn cpu(&self, index: u32) -> Cpu {
        let cpu = self.page.cpu(index).filter(|_| self.current & GENERAL.bit != 0);
        cpu.unwrap_or_else(|| unknown_cpu(index))
    }

    /// `None` if the CPU's addresses cannot be translated.
    pub fn context(&self, cpu: &Cpu) -> Option<Context> {
        let (page, registers) = (&self.page, cpu.registers);
        let is_real_mode = registers.stack_pointer().is_none();
        (self.has_registers() && !is_real_mode && !page.has_other_memory()).then(|| Context {
            registers,
            tables: page.page_tables(),
            descriptor: page.code_descriptor(),
        })
    }
}

impl Miss {
    fn of(status: Status) -> Option<Self> {
        match status {
            Status::Done => None,
            Status::Suspended => Some(Self::Suspended),
            Status::Denied | Status::Staged => Some(Self::Denied),
            Status::Gone => Some(Self::Lost),
        }
    }
}

pub fn unknown_cpu(index: u32) -> Cpu {
    Cpu::at(index, Registers::new(Arch::X86_64, RuntimeAddress(0)))
}
