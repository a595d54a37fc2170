//! Follows each thread off its CPU and back on.

use kernray_model::IntervalKind::{OffCpu, Wall};
use kernray_model::{CommId, Phase, Stretch, Task};
use rustc_hash::FxHashMap;

use super::labels::{Item, Label, Word};
use super::output::{Origin, Output};
use super::records::{Hit, Stamp};
use crate::tracepoint::Field;

/// What reported a switch. A recording may have all three, and then each switch comes in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum SwitchSource {
    Tracepoint,
    SoftwareEvent,
    Record,
}

/// Why a thread left its CPU.
#[derive(Clone, Copy)]
pub struct TaskState {
    /// As `ps` spells it.
    pub letters: Option<Word>,
    /// `Runnable` or `Blocked`; `None` if the thread has ended.
    pub phase: Option<Phase>,
}

pub struct SwitchOut<'a> {
    pub source: SwitchSource,
    /// With the thread that left.
    pub stamp: Stamp,
    pub state: Option<TaskState>,
    pub hit: Option<&'a Hit<'a>>,
    /// The hit's field with the thread's name.
    pub comm: Option<Field>,
}

#[derive(Default)]
pub struct Scheduler {
    threads: FxHashMap<i32, Thread>,
    stretches: Vec<Stretch>,
}

#[derive(Default)]
struct Thread {
    state: State,
    /// The last source to report the switch that led to this state.
    source: Option<SwitchSource>,
    /// Where it last left its CPU.
    origin: Origin,
    /// Its last sample of running time.
    tick: Option<Origin>,
    /// A thread can be woken between deciding to sleep and leaving its CPU.
    early_waker: Option<Option<Item>>,
    has_exited: bool,
}

#[derive(Clone, Copy, Default)]
enum State {
    #[default]
    Unknown,
    /// `wall` has its time up to `charged`.
    Running {
        since: u64,
        charged: u64,
    },
    Waiting(Wait),
    /// Forked, and yet to run.
    New {
        since: u64,
    },
    Dead,
}

#[derive(Clone, Copy)]
struct Wait {
    since: u64,
    state: Option<TaskState>,
    /// When, and by whom.
    woken: Option<(u64, Option<Item>)>,
}

impl Scheduler {
    pub fn switch_out(&mut self, switch: SwitchOut, out: &mut Output) -> Option<()> {
        let SwitchOut { source, stamp, state, hit, comm } = switch;
        // 0 is every CPU's idle task, and a thread's last records have no id.
        let thread = (stamp.tid > 0).then(|| self.threads.entry(stamp.tid).or_default())?;
        let is_duplicate = thread.source.replace(source).is_some_and(|last| last < source);
        match &mut thread.state {
            State::Dead => return None,
            State::Waiting(wait) if is_duplicate => {
                wait.state = wait.state.or(state);
                let (task, origin) = (thread.origin.task, &mut thread.origin);
                if let Some(hit) = hit.filter(|_| origin.callers.is_empty()) {
                    out.locate(hit, out.detail.stacks, origin);
                    origin.task = task;
                }
                return Some(());
            }
            State::Waiting(_) => [OffCpu, Wall].into_iter().for_each(|kind| {
                out.count(kind, |it| it.without_end += 1);
            }),
            State::Unknown | State::New { .. } | State::Running { .. } => {}
        }

        let mut task = out.task(stamp);
        if task.pid < 0 && thread.origin.task.tid == task.tid {
            task = Task { cpu: task.cpu, ..thread.origin.task };
        } else if task.comm == CommId::default()
            && let Some(comm) = comm.zip(hit).and_then(|(comm, hit)| comm.text(hit.payload()))
        {
            task.comm = out.comm(comm);
        }
        thread.stop(task, stamp.time, &mut self.stretches, out);
        if hit.and_then(|hit| out.locate(hit, out.detail.stacks, &mut thread.origin)).is_none() {
            out.locate_nowhere(task, "off-cpu", &mut thread.origin);
        }
        thread.origin.task = task;
        thread.state = match state {
            Some(TaskState { phase: None, .. }) => State::Dead,
            _ => State::Waiting(Wait { since: stamp.time, state, woken: None }),
        };
        Some(())
    }

    pub fn wake(&mut self, tid: i32, time: u64, waker: Option<Item>) {
        match self.threads.get_mut(&tid) {
            Some(Thread { state: State::Waiting(wait), .. }) => {
                wait.woken.get_or_insert((time, waker));
            }
            Some(thread) => thread.early_waker = Some(waker),
            None => {}
        }
    }

    pub fn switch_in(&mut self, source: SwitchSource, tid: i32, time: u64, out: &mut Output) {
        if tid <= 0 {
            return;
        }
        let thread = self.threads.entry(tid).or_default();
        let is_duplicate = thread.source.replace(source).is_some_and(|last| last < source);
        match thread.state {
            State::Running { .. } if is_duplicate => return,
            State::Waiting(wait) => thread.end_wait(wait, time, &mut self.stretches, out),
            State::New { since } => {
                let phases = [(since, Phase::Runnable)];
                out.add_phases(Wall, &thread.origin, &phases, time, &[]);
                out.add_stretches(&mut self.stretches, thread.origin.task, &phases, time);
            }
            State::Unknown | State::Running { .. } | State::Dead => {
                [OffCpu, Wall].into_iter().for_each(|it| out.count(it, |it| it.without_start += 1));
            }
        }
        (thread.state, thread.early_waker) = (State::Running { since: time, charged: time }, None);
    }

    /// Running time goes to the sample that ends it, and what is left at a switch to the last one.
    pub fn tick(&mut self, hit: &Hit, out: &mut Output) -> Option<()> {
        let Stamp { time, tid, .. } = hit.stamp;
        let thread = (tid > 0).then(|| self.threads.entry(tid).or_default())?;
        if matches!(thread.state, State::Unknown) {
            thread.state = State::Running { since: time, charged: time };
        }
        // A sample can also fall inside a switch.
        let State::Running { charged, .. } = &mut thread.state else { return None };
        let origin = thread.tick.get_or_insert_default();
        out.locate(hit, out.detail.stacks, origin)?;
        if *charged < time {
            out.add_phases(Wall, origin, &[(*charged, Phase::Running)], time, &[]);
        }
        *charged = time;
        Some(())
    }

    /// `stamp` has the new thread.
    pub fn fork(&mut self, stamp: Stamp, out: &mut Output) {
        let mut thread = Thread { state: State::New { since: stamp.time }, ..Thread::default() };
        let task = out.task(stamp);
        out.locate_nowhere(task, "new", &mut thread.origin);
        self.threads.insert(stamp.tid, thread);
    }

    /// This is the last of a thread, unless the whole machine was recorded.
    pub fn exit(&mut self, stamp: Stamp, out: &mut Output) {
        let Some(thread) = self.threads.get_mut(&stamp.tid) else { return };
        if matches!(thread.state, State::Running { .. }) {
            thread.stop(out.task(stamp), stamp.time, &mut self.stretches, out);
            thread.state = State::Running { since: stamp.time, charged: stamp.time };
        }
        thread.has_exited = true;
    }

    pub fn finish(mut self, out: &mut Output) -> Vec<Stretch> {
        for thread in self.threads.values().filter(|thread| !thread.has_exited) {
            match (thread.state, &thread.tick) {
                (State::Waiting(Wait { since, .. }), _) => {
                    for kind in [OffCpu, Wall] {
                        out.count(kind, |it| it.add_open(since, thread.origin.task));
                    }
                }
                (State::Running { since, charged }, Some(tick)) => {
                    let phases = [(since, Phase::Running)];
                    out.add_stretches(&mut self.stretches, tick.task, &phases, charged);
                }
                _ => {}
            }
        }
        self.stretches
    }
}

impl Thread {
    /// Ends its running time, if the start of that is known.
    fn stop(&mut self, task: Task, time: u64, stretches: &mut Vec<Stretch>, out: &mut Output) {
        let State::Running { since, charged } = self.state else { return };
        if out.makes(Wall) && charged < time {
            let origin = self.tick.get_or_insert_with(|| {
                let mut origin = Origin::default();
                out.locate_nowhere(task, "running", &mut origin);
                origin
            });
            origin.task = task;
            out.add_phases(Wall, origin, &[(charged, Phase::Running)], time, &[]);
        }
        out.add_stretches(stretches, task, &[(since, Phase::Running)], time);
    }

    fn end_wait(&self, wait: Wait, time: u64, stretches: &mut Vec<Stretch>, out: &mut Output) {
        let Wait { since, state, woken } = wait;
        let (ready, waker) = match state.and_then(|state| state.phase) {
            Some(Phase::Runnable) => (since, None),
            _ => woken.or(self.early_waker.map(|waker| (since, waker))).unwrap_or((time, None)),
        };
        let phases = [(since, Phase::Blocked), (ready, Phase::Runnable)];
        let letters = state.and_then(|state| state.letters).map(Item::Word);
        let labels = [(Label::State, letters), (Label::Waker, waker)];
        for kind in [OffCpu, Wall] {
            out.add_phases(kind, &self.origin, &phases, time, &labels);
        }
        out.add_stretches(stretches, self.origin.task, &phases, time);
    }
}
