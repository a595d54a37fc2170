//! Hands each record, in time order, to whoever follows that kind of interval.

use std::ops::RangeInclusive;

use kernray_model::{IntervalKind, Phase, Stretch};
use rustc_hash::FxHashMap;

use super::Plan;
use super::exits::Exits;
use super::labels::{Item, Label, Word};
use super::nested::{Nested, Subject};
use super::output::Output;
use super::records::{Hit, Stamp};
use super::scheduler::{Scheduler, SwitchOut, TaskState, Witness};
use super::sources::{InExit, Source, Sources, SwitchFields};
use crate::perf::abi::{kind, misc};
use crate::perf::record::Record;
use crate::perf::scan::Scan;
use crate::tracepoint::Field;

pub struct Pass<'a> {
    scan: &'a Scan,
    sources: &'a Sources,
    /// When switches were recorded. perf records forks and exits from earlier on.
    recorded: RangeInclusive<u64>,
    out: Output<'a>,
    exits: Exits,
    scheduler: Option<Scheduler>,
    nested: Nested,
    /// These two save spelling a number twice.
    states: FxHashMap<u64, TaskState>,
    softirqs: FxHashMap<u64, Word>,
    /// Tracepoints have the root namespace's thread ids, and records those of the recorder's.
    local_tids: FxHashMap<i32, i32>,
}

impl<'a> Pass<'a> {
    pub fn new(scan: &'a Scan, Plan { sources, survey, .. }: &'a Plan, out: Output<'a>) -> Self {
        // Those that a recorder makes up for threads that were running have the time 0.
        let recorded =
            if sources.has_switch_records { 1..=u64::MAX } else { survey.earliest..=survey.latest };
        let tells_vmm = sources.find(|it| matches!(it, Source::InExit(InExit::ToVmm))).is_some();
        let follows_threads = out.makes(IntervalKind::OffCpu) || out.makes(IntervalKind::Wall);
        let (exits, scheduler) = (Exits::new(tells_vmm), follows_threads.then(Scheduler::default));
        let (nested, states, softirqs, local_tids) = Default::default();
        Self {
            scan,
            sources,
            recorded,
            out,
            exits,
            scheduler,
            nested,
            states,
            softirqs,
            local_tids,
        }
    }

    /// `None` for a record that is too short, or says nothing.
    #[inline]
    pub fn add(&mut self, record: Record) -> Option<()> {
        if record.header.kind == kind::SAMPLE {
            self.add_sample(&Hit::parse(self.scan, record)?)
        } else {
            self.add_notice(record, Stamp::of(self.scan, record)?)
        }
    }

    #[inline]
    fn add_sample(&mut self, hit: &Hit) -> Option<()> {
        let Self { out, exits, scheduler, nested, .. } = self;
        let (stamp, payload) = (hit.stamp, hit.payload());
        let number = |field: &Field| field.number(payload);
        match self.sources.of(hit.event)? {
            Source::Exit(fields) => exits.exit(hit, fields, out)?,
            Source::Entry { vcpu } => exits.entry(stamp, vcpu.as_ref().and_then(number), out),
            Source::InExit(what) => exits.in_exit(hit, *what, out)?,
            Source::Tick => {
                exits.tick(hit, out);
                scheduler.as_mut()?.tick(hit, out)?;
            }
            Source::Switch(fields) => self.add_switch(hit, fields)?,
            Source::ContextSwitch => {
                let (witness, hit) = (Witness::SoftwareEvent, Some(hit));
                self.switch_out(SwitchOut { witness, stamp, state: None, hit, comm: None });
            }
            Source::Wake { pid, flags } => {
                let tid = self.local(number(pid)?);
                self.wake(tid, stamp, flags.as_ref().and_then(number).unwrap_or(0));
            }
            Source::LockBegin { lock, flags } => {
                nested.begin_wait(hit, number(lock)?, number(flags)?, out)?;
            }
            Source::LockEnd { lock } => nested.end(stamp, Subject::Lock(number(lock)?), out),
            Source::IrqEntry { irq, name } => {
                let name = out.word(&String::from_utf8_lossy(name.text(payload)?));
                nested.begin_handler(hit, Subject::Irq(number(irq)?), name, out);
            }
            Source::IrqExit { irq } => nested.end(stamp, Subject::Irq(number(irq)?), out),
            Source::SoftirqEntry { vector, format } => {
                let vector = number(vector)?;
                let name = *self.softirqs.entry(vector).or_insert_with(|| {
                    out.word(&format.spell("vec", payload).unwrap_or_else(|| vector.to_string()))
                });
                nested.begin_handler(hit, Subject::Softirq(vector), name, out);
            }
            Source::SoftirqExit { vector } => {
                nested.end(stamp, Subject::Softirq(number(vector)?), out);
            }
            Source::VectorEntry { vector, name } => {
                nested.begin_handler(hit, Subject::Vector(number(vector)?), out.word(name), out);
            }
            Source::VectorExit { vector } => {
                nested.end(stamp, Subject::Vector(number(vector)?), out);
            }
        }
        Some(())
    }

    fn add_switch(&mut self, hit: &Hit, fields: &SwitchFields) -> Option<()> {
        let (Stamp { time, tid, .. }, payload) = (hit.stamp, hit.payload());
        let (prev, next) = (fields.prev.number(payload)?, fields.next.number(payload)?);
        if tid > 0 && tid != self.local(prev) {
            self.local_tids.insert(prev as i32, tid);
        }
        let bits = fields.state.number(payload)?;
        let state = *self.states.entry(bits).or_insert_with(|| {
            let plain = || if bits == 0 { "R".into() } else { format!("{bits:#x}") };
            let letters = fields.format.spell("prev_state", payload).unwrap_or_else(plain);
            let phase = match letters.chars().next() {
                Some('R') => Some(Phase::Runnable),
                Some('X' | 'Z' | 'x') => None,
                _ => Some(Phase::Blocked),
            };
            TaskState { letters: Some(self.out.word(&letters)), phase }
        });
        let (witness, stamp) = (Witness::Tracepoint, Stamp { tid: self.local(prev), ..hit.stamp });
        let (state, hit, comm) = (Some(state), Some(hit), fields.prev_comm.text(payload));
        self.switch_out(SwitchOut { witness, stamp, state, hit, comm });
        self.switch_in(witness, self.local(next), time);
        Some(())
    }

    fn add_notice(&mut self, Record { header, mut body, .. }: Record, stamp: Stamp) -> Option<()> {
        match header.kind {
            kind::FORK | kind::EXIT => {
                let (pid, _parent, tid) = (body.i32()?, body.i32()?, body.i32()?);
                let (scheduler, stamp) = (self.scheduler.as_mut()?, Stamp { pid, tid, ..stamp });
                match header.kind {
                    _ if !self.recorded.contains(&stamp.time) => {}
                    kind::EXIT => scheduler.exit(stamp, &mut self.out),
                    _ => scheduler.fork(stamp, &mut self.out),
                }
            }
            _ if header.misc & misc::SWITCH_OUT == 0 => {
                self.switch_in(Witness::Record, stamp.tid, stamp.time);
            }
            _ => {
                let is_preempted = header.misc & misc::SWITCH_OUT_PREEMPT != 0;
                let phase = Some(if is_preempted { Phase::Runnable } else { Phase::Blocked });
                let state =
                    Some(TaskState { letters: is_preempted.then(|| self.out.word("R")), phase });
                let witness = Witness::Record;
                self.switch_out(SwitchOut { witness, stamp, state, hit: None, comm: None });
            }
        }
        Some(())
    }

    #[inline]
    fn local(&self, tid: u64) -> i32 {
        self.local_tids.get(&(tid as i32)).copied().unwrap_or(tid as i32)
    }

    fn switch_out(&mut self, switch: SwitchOut) {
        if let Some(phase) = switch.state.and_then(|state| state.phase) {
            self.exits.switch_out(switch.stamp.tid, switch.stamp.time, phase);
        }
        if let Some(scheduler) = &mut self.scheduler {
            scheduler.switch_out(switch, &mut self.out);
        }
    }

    fn switch_in(&mut self, witness: Witness, tid: i32, time: u64) {
        self.exits.switch_in(tid, time);
        if let Some(scheduler) = &mut self.scheduler {
            scheduler.switch_in(witness, tid, time, &mut self.out);
        }
    }

    /// An interrupt's waking is not the doing of the thread that it interrupted.
    fn wake(&mut self, tid: i32, by: Stamp, flags: u64) {
        const IN_HARDIRQ: u64 = 0x08;
        const IN_SOFTIRQ: u64 = 0x10;
        self.exits.wake(tid, by.time);
        let Some(scheduler) = &mut self.scheduler else { return };
        let waker = self.out.wants(Label::Waker).then(|| match flags {
            _ if flags & IN_HARDIRQ != 0 => Item::Fixed("[hardirq]"),
            _ if flags & IN_SOFTIRQ != 0 => Item::Fixed("[softirq]"),
            _ => Item::Word(self.out.command(by)),
        });
        scheduler.wake(tid, by.time, waker);
    }

    pub fn finish(mut self) -> Output<'a> {
        self.nested.finish(&mut self.out);
        let of_vcpus = self.exits.finish(&mut self.out);
        let of_threads = self.scheduler.map(|it| it.finish(&mut self.out)).unwrap_or_default();
        self.out.stretches = merged(of_vcpus, of_threads);
        self.out
    }
}

/// For as long as a thread was seen to run a vCPU, that says more than its switches.
fn merged(mut of_vcpus: Vec<Stretch>, mut of_threads: Vec<Stretch>) -> Vec<Stretch> {
    let mut covered = FxHashMap::<i32, (u64, u64)>::default();
    for it in &of_vcpus {
        covered.entry(it.task.tid).or_insert((it.start, 0)).1 = it.start + it.length;
    }
    of_threads.retain_mut(|it| {
        let Some(&(first, last)) = covered.get(&it.task.tid) else { return true };
        let (start, end) = (it.start, it.start + it.length);
        let (start, end) =
            if start < first { (start, end.min(first)) } else { (start.max(last), end) };
        (it.start, it.length) = (start, end.saturating_sub(start));
        it.length > 0
    });
    of_vcpus.append(&mut of_threads);
    of_vcpus.sort_unstable_by_key(|it| (it.task.tid, it.start));
    of_vcpus
}
