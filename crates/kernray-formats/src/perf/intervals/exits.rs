//! Follows each vCPU's thread out of its guest and back in.

use kernray_model::{IntervalKind, Phase, Stretch};
use rustc_hash::FxHashMap;

use super::labels::{Item, Label};
use super::output::{Origin, Output};
use super::reasons::{Cause, Class, ExitFields, Reasons};
use super::records::{Hit, Stamp};
use super::sources::InExit;
use crate::tracepoint::Field;

pub struct Exits {
    /// By thread.
    vcpus: FxHashMap<i32, Vcpu>,
    reasons: Reasons,
    /// The phase in which an exit is handled at first.
    handling: Phase,
    /// A reused scratch buffer.
    host_stack: Origin,
    stretches: Vec<Stretch>,
}

#[derive(Default)]
struct Vcpu {
    /// As its last entry told.
    id: Option<u64>,
    entered: Option<u64>,
    exit: Option<Exit>,
    /// The current exit's origin and phases. They are outside `Exit` so that their buffers are reused.
    origin: Origin,
    phases: Vec<(u64, Phase)>,
}

struct Exit {
    cause: Cause,
    handling: Phase,
    is_halted: bool,
    /// `Blocked` or `Runnable`.
    off_cpu: Option<Phase>,
    /// When the last access was reported, or else the exit's start.
    accessed: u64,
    /// That access, if it is timed until the next one or the entry.
    access: Option<IntervalKind>,
}

impl Exits {
    /// `tells_vmm`: the recording shows each return to the VMM.
    pub fn new(tells_vmm: bool) -> Self {
        let handling = if tells_vmm { Phase::Kernel } else { Phase::Host };
        let (vcpus, reasons, host_stack, stretches) = Default::default();
        Self { vcpus, reasons, handling, host_stack, stretches }
    }

    #[inline]
    pub fn exit(&mut self, hit: &Hit, fields: &ExitFields, out: &mut Output) -> Option<()> {
        let Stamp { time, tid, .. } = hit.stamp;
        let vcpu = self.vcpus.entry(tid).or_default();
        if vcpu.exit.take().is_some() {
            out.count(IntervalKind::VmExit, |it| it.without_end += 1);
        }
        let mut cause = fields.read(hit.payload(), &mut self.reasons, out)?;
        cause.vcpu = cause.vcpu.or(vcpu.id);
        out.locate_in_guest(hit.stamp, cause.pc, &mut vcpu.origin)?;
        if out.detail.stacks {
            vcpu.origin.callers.push(out.pseudo_frame(cause.reason));
        }
        if let Some(entered) = vcpu.entered.take() {
            let phases = [(entered, Phase::Guest)];
            out.add_stretches(&mut self.stretches, vcpu.origin.task, &phases, time);
        }
        let (handling, is_halted) = (self.handling, cause.class == Class::Halt);
        let exit = Exit { cause, handling, is_halted, off_cpu: None, accessed: time, access: None };
        vcpu.phases.clear();
        vcpu.phases.push((time, exit.phase()));
        vcpu.exit = Some(exit);
        Some(())
    }

    #[inline]
    pub fn entry(&mut self, Stamp { time, tid, .. }: Stamp, id: Option<u64>, out: &mut Output) {
        let vcpu = self.vcpus.entry(tid).or_default();
        (vcpu.id, vcpu.entered) = (id, Some(time));
        // A few VMMs run several vCPUs on one thread.
        let is_another = |exit: &mut Exit| exit.cause.vcpu.zip(id).is_some_and(|(a, b)| a != b);
        if vcpu.exit.take_if(is_another).is_some() {
            out.count(IntervalKind::VmExit, |it| it.without_end += 1);
        }
        let Some(mut exit) = vcpu.exit.take() else {
            return out.count(IntervalKind::VmExit, |it| it.without_start += 1);
        };
        // The switch-in was not recorded, so neither was how long it had waited.
        if let (Some(_), Some((_, phase @ (Phase::Blocked | Phase::Runnable)))) =
            (exit.off_cpu, vcpu.phases.last_mut())
        {
            *phase = Phase::Host;
        }
        exit.end_access(&vcpu.origin, time, out);
        out.add_phases(IntervalKind::VmExit, &vcpu.origin, &vcpu.phases, time, &exit.labels());
        out.add_stretches(&mut self.stretches, vcpu.origin.task, &vcpu.phases, time);
    }

    #[inline]
    pub fn in_exit(&mut self, hit: &Hit, what: InExit, out: &mut Output) -> Option<()> {
        const READ: u64 = 1;
        const WRITE: u64 = 2;
        let (Stamp { time, tid, .. }, payload) = (hit.stamp, hit.payload());
        let Vcpu { exit: Some(exit), origin, phases, .. } = self.vcpus.get_mut(&tid)? else {
            return None;
        };
        let is_set = |field: Field| Some(field.number(payload)? != 0);
        match what {
            InExit::Port { port, is_write } => {
                exit.begin_access(IntervalKind::Ioport, origin, time, out);
                (exit.cause.port, exit.cause.is_write) = (port.number(payload), is_set(is_write));
            }
            InExit::Msr { msr, is_write } => {
                exit.begin_access(IntervalKind::Msr, origin, time, out);
                (exit.cause.msr, exit.cause.is_write) = (msr.number(payload), is_set(is_write));
            }
            InExit::Mmio { gpa, access } => {
                let access = access.number(payload)?;
                exit.end_access(origin, time, out);
                (exit.cause.gpa, exit.cause.is_write) =
                    (gpa.number(payload), Some(access == WRITE));
                // A write is reported before it is done, and a read afterwards.
                if access == WRITE {
                    exit.begin_access(IntervalKind::Mmio, origin, time, out);
                } else if access == READ {
                    out.add(IntervalKind::Mmio, origin, exit.accessed..time, &exit.labels());
                    exit.accessed = time;
                }
            }
            InExit::Fault { address } => {
                if matches!(exit.cause.class, Class::AmdNestedFault | Class::IntelNestedFault) {
                    exit.cause.gpa = address.number(payload);
                }
            }
            InExit::Address { gpa } => exit.cause.gpa = gpa.number(payload),
            InExit::ToVmm => exit.handling = Phase::Vmm,
            InExit::Fpu { is_load } if is_set(is_load)? => exit.handling = self.handling,
            InExit::Wfx { is_wfe } if is_set(is_wfe)? => {
                exit.is_halted = false;
                phases.first_mut()?.1 = exit.handling;
            }
            InExit::EndOfHalt => exit.is_halted = false,
            InExit::Fpu { .. } | InExit::Wfx { .. } => {}
        }
        exit.note_phase(phases, time);
        Some(())
    }

    /// A switch may be told twice, by a tracepoint and by a record.
    pub fn switch_out(&mut self, tid: i32, time: u64, phase: Phase) {
        self.change(tid, time, |exit| _ = exit.off_cpu.get_or_insert(phase));
    }

    pub fn wake(&mut self, tid: i32, time: u64) {
        self.change(tid, time, |exit| {
            if exit.off_cpu == Some(Phase::Blocked) {
                (exit.off_cpu, exit.is_halted) = (Some(Phase::Runnable), false);
            }
        });
    }

    pub fn switch_in(&mut self, tid: i32, time: u64) {
        self.change(tid, time, |exit| {
            exit.is_halted &= exit.off_cpu.take() != Some(Phase::Blocked)
        });
    }

    #[inline]
    fn change(&mut self, tid: i32, time: u64, change: impl FnOnce(&mut Exit)) {
        if let Some(Vcpu { exit: Some(exit), phases, .. }) = self.vcpus.get_mut(&tid) {
            change(exit);
            exit.note_phase(phases, time);
        }
    }

    /// Hangs a sample of the host under the reason and the guest's instruction.
    pub fn tick(&mut self, hit: &Hit, out: &mut Output) -> Option<()> {
        let Vcpu { exit: Some(exit), origin, phases, .. } = self.vcpus.get(&hit.stamp.tid)? else {
            return None;
        };
        let is_wanted = out.makes(IntervalKind::VmExitHost) && !hit.header.is_guest();
        if is_wanted && out.is_whole(phases.first()?.0..hit.stamp.time) {
            out.locate(hit, out.detail.stacks, &mut self.host_stack)?;
            if out.detail.stacks {
                self.host_stack.callers.extend([out.pseudo_frame(exit.cause.reason), origin.leaf]);
            }
            out.add_hit(IntervalKind::VmExitHost, &self.host_stack, hit, &exit.labels()[..2]);
        }
        Some(())
    }

    pub fn finish(self, out: &mut Output) -> Vec<Stretch> {
        for vcpu in self.vcpus.values() {
            if let (Some(exit), Some(&(start, _))) = (&vcpu.exit, vcpu.phases.first()) {
                let task = vcpu.origin.task;
                out.count(IntervalKind::VmExit, |it| it.add_open(start, task));
                if let Some(kind) = exit.access {
                    out.count(kind, |it| it.add_open(exit.accessed, task));
                }
            }
        }
        self.stretches
    }
}

impl Exit {
    fn phase(&self) -> Phase {
        match self.off_cpu {
            None | Some(Phase::Blocked) if self.is_halted => Phase::Halted,
            Some(phase) => phase,
            None => self.handling,
        }
    }

    #[inline]
    fn note_phase(&self, phases: &mut Vec<(u64, Phase)>, time: u64) {
        if phases.last().is_some_and(|&(_, last)| last != self.phase()) {
            phases.push((time, self.phase()));
        }
    }

    fn begin_access(&mut self, kind: IntervalKind, origin: &Origin, time: u64, out: &mut Output) {
        self.end_access(origin, time, out);
        (self.access, self.accessed) = (Some(kind), time);
    }

    #[inline]
    fn end_access(&mut self, origin: &Origin, time: u64, out: &mut Output) {
        if let Some(kind) = self.access.take() {
            out.add(kind, origin, self.accessed..time, &self.labels());
            self.accessed = time;
        }
    }

    #[inline]
    fn labels(&self) -> [(Label, Option<Item>); 6] {
        let Cause { reason, vcpu, port, msr, gpa, is_write, .. } = self.cause;
        let access = |is_write| Item::Fixed(if is_write { "write" } else { "read" });
        [
            (Label::Exit, Some(Item::Word(reason))),
            (Label::Vcpu, vcpu.map(Item::Number)),
            (Label::Port, port.map(Item::Hex)),
            (Label::Msr, msr.map(Item::Hex)),
            (Label::Gpa, gpa.map(Item::Hex)),
            (Label::Access, is_write.map(access)),
        ]
    }
}
