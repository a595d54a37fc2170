//! The frames that still give later samples their meaning, in a stream that has no end.

use std::collections::BTreeMap;

use kernray_model::Interner;

use super::Record;
use super::wire::{Header, ImageKind, Load, Out, Task};

/// A target need not tell when a task or a program ends, so the oldest are forgotten.
const MOST_FACTS: usize = 8192;

#[derive(Default)]
pub struct Facts {
    header: Vec<u8>,
    /// Nothing replaces these.
    lasting: Interner<Vec<u8>>,
    passing: BTreeMap<Subject, Fact>,
    told: u64,
}

/// A fact replaces an earlier one on the same subject.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Subject {
    Load { space: u64, start: u64 },
    Task(u64),
}

struct Fact {
    /// Grows with each fact that is told.
    number: u64,
    /// Of a place.
    last_address: u64,
    frame: Vec<u8>,
}

impl Facts {
    /// Times become 0, since a clock that wraps cannot tell how long ago they were.
    pub fn learn(&mut self, record: &Record, frame: &[u8]) {
        match *record {
            Record::Header(header) => {
                // A serial of 0 would seem to be a reboot.
                let header = Header { serial: header.serial.max(1), ..header };
                self.header = encoded(|out| header.encode(out));
            }
            Record::Load(load) => self.load(&Load { time: load.time.and(Some(0)), ..load }),
            Record::Unload(unload) => {
                self.passing.remove(&Subject::Load { space: unload.space, start: unload.start });
            }
            Record::Task(task) => {
                let frame = encoded(|out| Task { time: None, ..task }.encode(out));
                self.keep_for_now(Subject::Task(task.task), 0, frame);
            }
            Record::Note(_) => self.keep(frame.into()),
            _ => {}
        }
    }

    fn load(&mut self, load: &Load) {
        let (&Load { kind, space, start, size, .. }, frame) = (load, encoded(|it| load.encode(it)));
        if kind == ImageKind::Kernel || kind == ImageKind::Program && space == 0 {
            return self.keep(frame);
        }
        let (place, last) =
            (|start| Subject::Load { space, start }, start.saturating_add(size.max(1) - 1));
        while let Some((&replaced, fact)) = self.passing.range(place(0)..=place(last)).next_back()
            && fact.last_address >= start
        {
            self.passing.remove(&replaced);
        }
        self.keep_for_now(place(start), last, frame);
    }

    fn keep(&mut self, frame: Vec<u8>) {
        if self.lasting.len() < MOST_FACTS {
            self.lasting.intern(frame);
        }
    }

    fn keep_for_now(&mut self, subject: Subject, last_address: u64, frame: Vec<u8>) {
        self.told += 1;
        self.passing.insert(subject, Fact { number: self.told, last_address, frame });
        if self.passing.len() > MOST_FACTS {
            let oldest_kept = self.oldest_first()[MOST_FACTS / 8].number;
            self.passing.retain(|_, fact| fact.number >= oldest_kept);
        }
    }

    fn oldest_first(&self) -> Vec<&Fact> {
        let mut facts: Vec<_> = self.passing.values().collect();
        facts.sort_unstable_by_key(|fact| fact.number);
        facts
    }

    pub fn frames(&self) -> Vec<u8> {
        let passing = self.oldest_first().into_iter().map(|fact| &fact.frame);
        let frames = [&self.header].into_iter().chain(self.lasting.iter()).chain(passing);
        frames.flatten().copied().collect()
    }
}

fn encoded(encode: impl FnOnce(Out)) -> Vec<u8> {
    let mut frame = Vec::new();
    encode(&mut |byte| frame.push(byte));
    frame
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stream::wire::Unload;

    #[test]
    fn tasks_that_never_end_do_not_pile_up() {
        let (mut facts, last) = (Facts::default(), 2 * MOST_FACTS as u64);
        for task in 0..=last {
            facts.learn(&Record::Task(Task { time: None, task, process: 0, name: "t" }), &[]);
        }
        assert!(facts.passing.len() <= MOST_FACTS);
        assert!(facts.passing.contains_key(&Subject::Task(last)));
    }

    #[test]
    fn a_module_that_was_replaced_does_not_come_back() {
        let module =
            |start| Load { kind: ImageKind::Module, start, size: 0x100, ..Load::default() };
        let mut facts = Facts::default();
        facts.learn(&Record::Load(module(0x1000)), &[]);
        facts.learn(&Record::Load(module(0x1080)), &[]);
        facts.learn(&Record::Unload(Unload { time: None, space: 0, start: 0x1080 }), &[]);
        assert_eq!(facts.frames(), b"");
    }
}
