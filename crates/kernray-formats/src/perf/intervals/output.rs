//! Turns intervals into samples.

use std::ops::Range;

use kernray_model::unwind::Unwind;
use kernray_model::{
    CommId, Detail, EventId, Interner, IntervalKind, LabelsId, PackedFrame, Phase, RuntimeAddress,
    Sample, Stretch, Tally, Task, TaskId, Value,
};
use rustc_hash::FxHashMap;

use super::additions::Additions;
use super::gaps::Gaps;
use super::incomplete::Incomplete;
use super::labels::{Item, Items, Label, Word};
use super::records::{Hit, Stamp};
use super::{Pairing, Plan};
use crate::perf::abi::misc;
use crate::perf::copied_stack::Unwinding;
use crate::perf::history::{History, Thread};
use crate::perf::scan::Scan;
use crate::perf::stack::Locator;

/// Whose an interval is, and the stack that it is charged to.
#[derive(Clone, Default)]
pub struct Origin {
    pub task: Task,
    pub address: u64,
    pub leaf: PackedFrame,
    pub callers: Vec<PackedFrame>,
}

/// The phases of an interval, each with its start.
pub type Phases<'a> = &'a [(u64, Phase)];

const RECENT_TASKS: usize = 32;

pub struct Output<'a> {
    scan: &'a Scan,
    history: &'a History,
    pub detail: &'a Detail,
    pairing: &'a Pairing,
    gaps: &'a Gaps,
    additions: &'a Additions,
    tally: Tally,
    unwinding: Option<Unwinding<'a>>,
    /// Records come in runs from one thread, so the last one is worth keeping.
    thread: Thread,
    /// For each of the pairing's kinds.
    incomplete: Vec<Incomplete>,
    first_event: usize,
    /// A bit for each label that is kept.
    wanted: u32,
    label_ids: FxHashMap<Vec<(Label, Item)>, LabelsId>,
    /// A reused scratch buffer.
    items: Vec<(Label, Item)>,
    words: Interner<String>,
    /// These three are caches.
    comms: FxHashMap<Vec<u8>, CommId>,
    pseudo_frames: FxHashMap<Word, PackedFrame>,
    task_ids: [Option<(Task, TaskId)>; RECENT_TASKS],
}

/// What one worker made.
pub struct Paired {
    pub tally: Tally,
    /// For each of the pairing's kinds.
    pub incomplete: Vec<Incomplete>,
    pub stretches: Vec<Stretch>,
}

impl<'a> Output<'a> {
    pub fn new(
        (scan, history, plan): (&'a Scan, &'a History, &'a Plan),
        detail: &'a Detail,
        unwinder: Option<&'a dyn Unwind>,
        additions: &'a Additions,
    ) -> Self {
        let Plan { pairing, gaps, .. } = plan;
        let labels = pairing.kinds.iter().flat_map(|&kind| Label::of(kind));
        let wanted = labels.filter(|label| detail.labels.wants(label.name()));
        let (thread, label_ids, items, words, comms, pseudo_frames, task_ids) = Default::default();
        Self {
            scan,
            history,
            detail,
            pairing,
            gaps,
            additions,
            tally: Tally::new(detail),
            unwinding: unwinder.map(Unwinding::new),
            thread,
            incomplete: vec![Incomplete::default(); pairing.kinds.len()],
            first_event: if pairing.keeps_recorded { scan.attrs.list().len() } else { 0 },
            wanted: wanted.fold(0, |bits, label| bits | label.bit()),
            label_ids,
            items,
            words,
            comms,
            pseudo_frames,
            task_ids,
        }
    }

    #[inline]
    pub fn makes(&self, kind: IntervalKind) -> bool {
        self.index(kind).is_some()
    }

    #[inline]
    fn index(&self, kind: IntervalKind) -> Option<usize> {
        self.pairing.kinds.iter().position(|&own| own == kind)
    }

    #[inline]
    pub fn wants(&self, label: Label) -> bool {
        self.wanted & label.bit() != 0
    }

    pub fn word(&mut self, text: &str) -> Word {
        let known = self.words.get_index_of(text);
        Word(known.unwrap_or_else(|| self.words.intern(text.into())) as u32)
    }

    /// The command of the thread that wrote a record.
    pub fn command(&mut self, stamp: Stamp) -> Word {
        let (comm, history) = (self.task(stamp).comm, self.history);
        self.word(&history.comms[comm])
    }

    #[inline]
    pub fn task(&mut self, Stamp { time, pid, tid, cpu }: Stamp) -> Task {
        if !self.thread.is(pid, tid, time) {
            self.thread = self.history.thread(pid, tid, time);
        }
        Task { comm: self.thread.comm, pid, tid, cpu, ..Task::default() }
    }

    pub fn comm(&mut self, name: &[u8]) -> CommId {
        let known = self.comms.get(name).copied();
        known.unwrap_or_else(|| *self.comms.entry(name.into()).or_insert(self.additions.comm(name)))
    }

    /// Charges to a sample's own stack.
    #[inline]
    pub fn locate(&mut self, hit: &Hit, has_callers: bool, origin: &mut Origin) -> Option<()> {
        (origin.task, origin.address) = (self.task(hit.stamp), hit.raw.address);
        let Self { scan, history, detail, .. } = *self;
        let locator = Locator { history, thread: &self.thread, time: hit.stamp.time, detail };
        origin.leaf = locator.leaf(hit.header.cpumode(), hit.raw.address)?;
        let Origin { leaf, callers, .. } = origin;
        callers.clear();
        if has_callers {
            locator.add_callers(*leaf, callers, hit.raw.chain, scan.endian, &scan.deferred);
            if let Some(unwinding) = self.unwinding.as_mut().filter(|_| hit.attr.copies_stacks()) {
                unwinding.add_callers(*leaf, callers, &locator, hit.attr, hit.raw.tail);
            }
        }
        Some(())
    }

    /// Charges to an instruction of the guest that the record's thread runs.
    #[inline]
    pub fn locate_in_guest(&mut self, stamp: Stamp, pc: u64, origin: &mut Origin) -> Option<()> {
        (origin.task, origin.address) = (self.task(stamp), pc);
        let Self { history, detail, .. } = *self;
        let locator = Locator { history, thread: &self.thread, time: stamp.time, detail };
        // An exit does not say the guest's mode. As with its samples, the address decides.
        origin.leaf = locator.leaf(misc::GUEST_KERNEL, pc)?;
        origin.callers.clear();
        Some(())
    }

    /// Charges to a pseudo-frame alone.
    pub fn locate_nowhere(&mut self, task: Task, name: &str, origin: &mut Origin) {
        let name = self.word(name);
        (origin.task, origin.address, origin.leaf) = (task, 0, self.pseudo_frame(name));
        origin.callers.clear();
    }

    /// A frame that is shown as `[name]`.
    pub fn pseudo_frame(&mut self, name: Word) -> PackedFrame {
        let add = || self.additions.pseudo_frame(&self.words[name.0 as usize]);
        *self.pseudo_frames.entry(name).or_insert_with(add)
    }

    pub fn count(&mut self, kind: IntervalKind, count: impl FnOnce(&mut Incomplete)) {
        if let Some(index) = self.index(kind) {
            count(&mut self.incomplete[index]);
        }
    }

    #[inline]
    pub fn is_whole(&self, time: Range<u64>) -> bool {
        !self.gaps.overlap(time.start, time.end)
    }

    /// The kind's event, if it is made and no record is missing in this time.
    #[inline]
    fn admit(&mut self, kind: IntervalKind, time: Range<u64>) -> Option<EventId> {
        let (index, is_whole) = (self.index(kind)?, self.is_whole(time));
        let Incomplete { complete, across_gaps, .. } = &mut self.incomplete[index];
        *(if is_whole { complete } else { across_gaps }) += 1;
        is_whole.then(|| (self.first_event + index).into())
    }

    #[inline]
    pub fn add(&mut self, kind: IntervalKind, origin: &Origin, time: Range<u64>, items: Items) {
        if let Some(event) = self.admit(kind, time.clone()) {
            self.add_sample(event, origin, time, 1, items, None);
        }
    }

    /// A recorded sample under another event.
    pub fn add_hit(&mut self, kind: IntervalKind, origin: &Origin, hit: &Hit, items: Items) {
        if let Some(index) = self.index(kind) {
            let time = hit.stamp.time..hit.stamp.time.wrapping_add(hit.raw.period);
            self.add_sample((self.first_event + index).into(), origin, time, 1, items, None);
        }
    }

    #[inline]
    pub fn add_phases(
        &mut self,
        kind: IntervalKind,
        origin: &Origin,
        phases: Phases,
        end: u64,
        items: Items,
    ) {
        let Some(&(start, _)) = phases.first() else { return };
        let Some(event) = self.admit(kind, start..end) else { return };
        if !self.wants(Label::Phase) {
            return self.add_sample(event, origin, start..end, 1, items, None);
        }
        let lengths = parts(phases, end).map(|(time, _)| length(&time));
        let mut longest = lengths.max();
        for (time, phase) in parts(phases, end) {
            let is_counted = longest.take_if(|longest| *longest == length(&time)).is_some();
            if is_counted || !time.is_empty() {
                self.add_sample(event, origin, time, is_counted.into(), items, Some(phase));
            }
        }
    }

    #[inline]
    pub fn add_stretches(&self, list: &mut Vec<Stretch>, task: Task, phases: Phases, end: u64) {
        let start = phases.first().map_or(end, |&(start, _)| start);
        if !self.pairing.has_stretches || !self.is_whole(start..end) {
            return;
        }
        let times = &self.detail.times;
        let is_wanted = |start| times.is_empty() || times.iter().any(|it| it.contains(&start));
        let parts =
            parts(phases, end).filter(|(time, _)| !time.is_empty() && is_wanted(time.start));
        list.extend(parts.map(|(time, phase)| Stretch {
            task,
            start: time.start,
            length: length(&time),
            phase,
        }));
    }

    #[inline]
    fn add_sample(
        &mut self,
        event: EventId,
        origin: &Origin,
        time: Range<u64>,
        count: u64,
        items: Items,
        phase: Option<Phase>,
    ) {
        let labels = self.labels(items, phase);
        let (task, address) = (Task { labels, ..origin.task }, RuntimeAddress(origin.address));
        let task = match &mut self.task_ids[labels.index() % RECENT_TASKS] {
            Some((known, id)) if *known == task => *id,
            slot => slot.insert((task, self.tally.task(task))).1,
        };
        let (time, period) = (time.start, length(&time));
        let sample = Sample { event, task, time, address, count, period, ..Sample::default() };
        self.tally.add(sample, origin.leaf, &origin.callers);
    }

    #[inline]
    fn labels(&mut self, items: Items, phase: Option<Phase>) -> LabelsId {
        if self.wanted == 0 {
            return LabelsId::default();
        }
        self.items.clear();
        for &(label, item) in items {
            if let Some(item) = item.filter(|_| self.wants(label)) {
                self.items.push((label, item));
            }
        }
        self.items.extend(phase.map(|phase| (Label::Phase, Item::Phase(phase))));
        if let Some(&id) = self.label_ids.get(&self.items) {
            return id;
        }
        let value = |item| match item {
            Item::Word(Word(index)) => Value::from(&*self.words[index as usize]),
            Item::Fixed(text) => text.into(),
            Item::Phase(phase) => phase.name().into(),
            Item::Number(number) => Value::Number(number as i64),
            Item::Hex(number) => Value::Hex(number),
        };
        let id = self.tally.labels(self.items.iter().map(|&(it, item)| (it.name(), value(item))));
        self.label_ids.insert(self.items.clone(), id);
        id
    }

    pub fn finish(self, stretches: Vec<Stretch>) -> Paired {
        Paired { tally: self.tally, incomplete: self.incomplete, stretches }
    }
}

#[inline]
fn length(time: &Range<u64>) -> u64 {
    time.end.wrapping_sub(time.start)
}

#[inline]
fn parts(phases: Phases<'_>, end: u64) -> impl Iterator<Item = (Range<u64>, Phase)> {
    let end = move |index: usize| phases.get(index + 1).map_or(end, |&(start, _)| start);
    phases.iter().enumerate().map(move |(index, &(start, phase))| (start..end(index), phase))
}
