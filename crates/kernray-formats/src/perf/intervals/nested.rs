//! Intervals that nest within one thread: waits for locks, and runs of interrupt handlers.

use kernray_model::IntervalKind;
use rustc_hash::FxHashMap;

use super::labels::{Item, Label, Word};
use super::output::{Origin, Output};
use super::records::{Hit, Stamp};

/// Deeper than any real nesting, so the outermost has lost its end.
const MAX_DEPTH: usize = 16;

/// What a beginning and its end have in common.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Subject {
    Lock(u64),
    Irq(u64),
    Softirq(u64),
    Vector(u64),
}

#[derive(Default)]
pub struct Nested {
    /// The outermost first.
    open: FxHashMap<(i32, i32), Vec<Open>>,
}

struct Open {
    subject: Subject,
    start: u64,
    origin: Origin,
    labels: [(Label, Option<Item>); 2],
}

impl Subject {
    fn kind(self) -> IntervalKind {
        if matches!(self, Self::Lock(_)) { IntervalKind::LockWait } else { IntervalKind::Irq }
    }
}

impl Nested {
    /// The idle tasks share one id, as do threads that are ending, so their CPU tells them apart.
    fn of_thread(&mut self, Stamp { tid, cpu, .. }: Stamp) -> &mut Vec<Open> {
        self.open.entry((tid, if tid > 0 { -1 } else { cpu })).or_default()
    }

    pub fn begin_wait(&mut self, hit: &Hit, lock: u64, flags: u64, out: &mut Output) -> Option<()> {
        let subject = Subject::Lock(lock);
        // A wait for a mutex begins again each time that it goes from spinning to sleeping.
        if self.of_thread(hit.stamp).iter().any(|open| open.subject == subject) {
            return None;
        }
        // The function that wanted the lock is among the callers, so they are always needed.
        let mut origin = Origin::default();
        out.locate(hit, true, &mut origin)?;
        let labels = [(Label::Lock, Some(Item::Hex(lock))), (Label::Type, Some(lock_type(flags)))];
        self.begin(hit.stamp, Open { subject, start: hit.stamp.time, origin, labels }, out);
        Some(())
    }

    pub fn begin_handler(&mut self, hit: &Hit, subject: Subject, name: Word, out: &mut Output) {
        let (task, leaf) = (out.task(hit.stamp), out.pseudo_frame(name));
        let origin = Origin { task, leaf, ..Origin::default() };
        let kind =
            Item::Fixed(if matches!(subject, Subject::Softirq(_)) { "soft" } else { "hard" });
        let labels = [(Label::Handler, Some(Item::Word(name))), (Label::Type, Some(kind))];
        self.begin(hit.stamp, Open { subject, start: hit.stamp.time, origin, labels }, out);
    }

    fn begin(&mut self, stamp: Stamp, new: Open, out: &mut Output) {
        let open = self.of_thread(stamp);
        let same = open.iter().position(|open| open.subject == new.subject);
        if let Some(stale) = same.or((open.len() == MAX_DEPTH).then_some(0)) {
            out.count(open.remove(stale).subject.kind(), |it| it.without_end += 1);
        }
        open.push(new);
    }

    pub fn end(&mut self, stamp: Stamp, subject: Subject, out: &mut Output) {
        let open = self.of_thread(stamp);
        let Some(index) = open.iter().rposition(|open| open.subject == subject) else {
            return out.count(subject.kind(), |it| it.without_start += 1);
        };
        let Open { start, origin, labels, .. } = open.remove(index);
        out.add(subject.kind(), &origin, start..stamp.time, &labels);
        for inner in open.drain(index..) {
            out.count(inner.subject.kind(), |it| it.without_end += 1);
        }
    }

    pub fn finish(self, out: &mut Output) {
        for Open { subject, start, origin, .. } in self.open.into_values().flatten() {
            out.count(subject.kind(), |it| it.add_open(start, origin.task));
        }
    }
}

/// From the `LCB_F_` flags of `contention_begin`, in the words of `perf lock contention`.
fn lock_type(flags: u64) -> Item {
    const SPIN: u64 = 1;
    const READ: u64 = 2;
    const WRITE: u64 = 4;
    const RT: u64 = 8;
    const PER_CPU: u64 = 16;
    const MUTEX: u64 = 32;
    const TYPES: [(u64, &str); 13] = [
        (0, "semaphore"),
        (SPIN, "spinlock"),
        (SPIN | READ, "rwlock:R"),
        (SPIN | WRITE, "rwlock:W"),
        (READ, "rwsem:R"),
        (WRITE, "rwsem:W"),
        (RT, "rtmutex"),
        (RT | READ, "rwlock-rt:R"),
        (RT | WRITE, "rwlock-rt:W"),
        (PER_CPU | READ, "pcpu-sem:R"),
        (PER_CPU | WRITE, "pcpu-sem:W"),
        (MUTEX, "mutex"),
        (MUTEX | SPIN, "mutex"),
    ];
    let known = TYPES.iter().find(|&&(own, _)| own == flags);
    known.map_or(Item::Hex(flags), |&(_, name)| Item::Fixed(name))
}
