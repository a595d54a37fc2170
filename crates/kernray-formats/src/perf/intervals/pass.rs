//! Hands each of a thread's records, in time order, to whoever follows that kind of interval.

use std::ops::RangeInclusive;

use kernray_model::{IntervalKind, Phase, Stretch};
use rustc_hash::FxHashMap;

use super::Plan;
use super::exits::Exits;
use super::labels::{Item, Label, Word};
use super::nested::{Nested, Subject};
use super::order::{Role, Turn};
use super::output::{Output, Paired};
use super::records::{self, Hit, Stamp};
use super::scheduler::{Scheduler, SwitchOut, SwitchSource, TaskState};
use super::sources::{InExit, Source, Sources, SwitchFields};
use crate::perf::abi::{kind, misc};
use crate::perf::record::RecordHeader;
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
    /// Caches of the names of task states and of soft interrupts, by their numbers.
    states: FxHashMap<u64, TaskState>,
    softirqs: FxHashMap<u64, Word>,
}

impl<'a> Pass<'a> {
    pub fn new(scan: &'a Scan, Plan { sources, survey, .. }: &'a Plan, out: Output<'a>) -> Self {
        // A recorder synthesises a fork at time 0 for each thread that already existed.
        let recorded =
            if sources.has_switch_records { 1..=u64::MAX } else { survey.earliest..=survey.latest };
        let tells_vmm = sources.find(|it| matches!(it, Source::InExit(InExit::ToVmm))).is_some();
        let follows_threads = out.makes(IntervalKind::OffCpu) || out.makes(IntervalKind::Wall);
        let (exits, scheduler) = (Exits::new(tells_vmm), follows_threads.then(Scheduler::default));
        let (nested, states, softirqs) = Default::default();
        Self { scan, sources, recorded, out, exits, scheduler, nested, states, softirqs }
    }

    /// `None` for a record that is too short, or says nothing.
    #[inline(always)]
    pub fn add(&mut self, Turn { tid, time, role, bytes }: Turn) -> Option<()> {
        let scan = self.scan;
        match role {
            Role::Sample(event) => {
                let hit = Hit::of_event(scan, event.into(), records::parse(scan, bytes)?)?;
                self.add_sample(tid, self.sources.of(event.into())?, &hit)?;
            }
            Role::SwitchedIn => self.switch_in(SwitchSource::Tracepoint, tid, time),
            Role::Notice => {
                let record = records::parse(scan, bytes)?;
                self.add_notice(record.header, Stamp::of(scan, record)?.of_subject(record)?)?;
            }
        }
        Some(())
    }

    /// `tid` is the thread that it is about.
    #[inline(always)]
    fn add_sample(&mut self, tid: i32, source: &Source, hit: &Hit) -> Option<()> {
        let Self { out, exits, scheduler, nested, .. } = self;
        let (stamp, payload) = (hit.stamp, hit.payload());
        let number = |field: &Field| field.number(payload);
        match source {
            Source::Exit(fields) => exits.exit(hit, fields, out)?,
            Source::Entry { vcpu } => exits.entry(stamp, vcpu.as_ref().and_then(number), out),
            Source::InExit(what) => exits.in_exit(hit, *what, out)?,
            Source::Tick => {
                exits.tick(hit, out);
                scheduler.as_mut()?.tick(hit, out)?;
            }
            Source::Switch(fields) => self.add_switch(tid, hit, fields)?,
            Source::ContextSwitch => {
                let (source, hit) = (SwitchSource::SoftwareEvent, Some(hit));
                self.switch_out(SwitchOut { source, stamp, state: None, hit, comm: None });
            }
            Source::Wake { flags, .. } => {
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

    fn add_switch(&mut self, tid: i32, hit: &Hit, fields: &SwitchFields) -> Option<()> {
        let payload = hit.payload();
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
        let (source, stamp) = (SwitchSource::Tracepoint, Stamp { tid, ..hit.stamp });
        let (state, hit, comm) = (Some(state), Some(hit), Some(fields.prev_comm));
        self.switch_out(SwitchOut { source, stamp, state, hit, comm });
        Some(())
    }

    fn add_notice(&mut self, header: RecordHeader, stamp: Stamp) -> Option<()> {
        match header.kind {
            kind::FORK | kind::EXIT if !self.recorded.contains(&stamp.time) => {}
            kind::FORK => self.scheduler.as_mut()?.fork(stamp, &mut self.out),
            kind::EXIT => self.scheduler.as_mut()?.exit(stamp, &mut self.out),
            _ if header.misc & misc::SWITCH_OUT == 0 => {
                self.switch_in(SwitchSource::Record, stamp.tid, stamp.time);
            }
            _ => {
                let is_preempted = header.misc & misc::SWITCH_OUT_PREEMPT != 0;
                let phase = Some(if is_preempted { Phase::Runnable } else { Phase::Blocked });
                let state =
                    Some(TaskState { letters: is_preempted.then(|| self.out.word("R")), phase });
                let source = SwitchSource::Record;
                self.switch_out(SwitchOut { source, stamp, state, hit: None, comm: None });
            }
        }
        Some(())
    }

    fn switch_out(&mut self, switch: SwitchOut) {
        if let Some(phase) = switch.state.and_then(|state| state.phase) {
            self.exits.switch_out(switch.stamp.tid, switch.stamp.time, phase);
        }
        if let Some(scheduler) = &mut self.scheduler {
            scheduler.switch_out(switch, &mut self.out);
        }
    }

    fn switch_in(&mut self, source: SwitchSource, tid: i32, time: u64) {
        self.exits.switch_in(tid, time);
        if let Some(scheduler) = &mut self.scheduler {
            scheduler.switch_in(source, tid, time, &mut self.out);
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

    pub fn finish(mut self) -> Paired {
        self.nested.finish(&mut self.out);
        let of_vcpus = self.exits.finish(&mut self.out);
        let of_threads = self.scheduler.map(|it| it.finish(&mut self.out)).unwrap_or_default();
        self.out.finish(merged(of_vcpus, of_threads))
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
    of_vcpus
}
