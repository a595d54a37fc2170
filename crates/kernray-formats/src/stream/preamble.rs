//! The header, loads, tasks and notes that are still in effect, with which each slice begins.

use std::collections::BTreeMap;

use kernray_model::Interner;

use super::Record;
use super::wire::{Header, ImageKind, Load, Map, Out, Task};

/// A target need not tell when a task or a program ends, so the oldest are forgotten.
const MAX_FRAMES: usize = 8192;
/// For one image. It is enough for all of a kernel's.
const MAX_FUNCTION_BYTES: usize = 8 << 20;

#[derive(Default)]
pub struct Preamble {
    header: Vec<u8>,
    permanent: Interner<Vec<u8>>,
    kernel_functions: Vec<u8>,
    replaceable: BTreeMap<Subject, Kept>,
    count: u64,
}

/// A frame replaces an earlier one on the same subject.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Subject {
    Load { space: u64, start: u64 },
    Task(u64),
}

struct Kept {
    sequence: u64,
    /// Of a load.
    last_address: u64,
    frame: Vec<u8>,
}

impl Preamble {
    /// Times become 0, since a clock that wraps cannot tell how long ago they were.
    pub fn add(&mut self, record: &Record, frame: &[u8]) {
        match *record {
            Record::Header(header) => {
                // A serial of 0 would seem to be a reboot.
                let header = Header { serial: header.serial.max(1), ..header };
                self.header = encoded(|out| header.encode(out));
            }
            Record::Load(load) => self.load(&Load { time: load.time.and(Some(0)), ..load }),
            Record::Map(map) => {
                let frame = encoded(|out| Map { time: map.time.and(Some(0)), ..map }.encode(out));
                self.place(map.space, map.start, map.size, frame);
            }
            Record::Unload(unload) => {
                self.replaceable
                    .remove(&Subject::Load { space: unload.space, start: unload.start });
            }
            Record::Task(task) => {
                let frame = encoded(|out| Task { time: None, ..task }.encode(out));
                self.replace(Subject::Task(task.task), 0, frame);
            }
            Record::Function(function) => self.function(function.start, frame),
            Record::Note(_) => self.keep(frame.into()),
            // Half of the room is left for what matters more.
            Record::Code(_) if self.permanent.len() < MAX_FRAMES / 2 => self.keep(frame.into()),
            _ => {}
        }
    }

    fn load(&mut self, load: &Load) {
        let (&Load { kind, space, start, size, .. }, frame) = (load, encoded(|it| load.encode(it)));
        if kind == ImageKind::Kernel || kind == ImageKind::Program && space == 0 {
            return self.keep(frame);
        }
        self.place(space, start, size, frame);
    }

    /// Replaces whatever it overlaps.
    fn place(&mut self, space: u64, start: u64, size: u64, frame: Vec<u8>) {
        let (load_at, last) =
            (|start| Subject::Load { space, start }, start.saturating_add(size.max(1) - 1));
        while let Some((&replaced, kept)) =
            self.replaceable.range(load_at(0)..=load_at(last)).next_back()
            && kept.last_address >= start
        {
            self.replaceable.remove(&replaced);
        }
        self.replace(load_at(start), last, frame);
    }

    /// A module's functions follow its load, and go when it does.
    fn function(&mut self, address: u64, frame: &[u8]) {
        let load_at = |start| Subject::Load { space: 0, start };
        let below = self.replaceable.range_mut(load_at(0)..=load_at(address)).next_back();
        let module = below.map(|(_, kept)| kept).filter(|kept| address <= kept.last_address);
        let frames = module.map_or(&mut self.kernel_functions, |kept| &mut kept.frame);
        if frames.len() < MAX_FUNCTION_BYTES {
            frames.extend_from_slice(frame);
        }
    }

    fn keep(&mut self, frame: Vec<u8>) {
        if self.permanent.len() < MAX_FRAMES {
            self.permanent.intern(frame);
        }
    }

    fn replace(&mut self, subject: Subject, last_address: u64, frame: Vec<u8>) {
        self.count += 1;
        self.replaceable.insert(subject, Kept { sequence: self.count, last_address, frame });
        if self.replaceable.len() > MAX_FRAMES {
            let oldest_kept = self.oldest_first()[MAX_FRAMES / 8].sequence;
            self.replaceable.retain(|_, kept| kept.sequence >= oldest_kept);
        }
    }

    fn oldest_first(&self) -> Vec<&Kept> {
        let mut all: Vec<_> = self.replaceable.values().collect();
        all.sort_unstable_by_key(|kept| kept.sequence);
        all
    }

    pub fn frames(&self) -> Vec<u8> {
        let replaceable = self.oldest_first().into_iter().map(|kept| &kept.frame);
        let frames = [&self.header].into_iter().chain(self.permanent.iter());
        let frames = frames.chain([&self.kernel_functions]).chain(replaceable);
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
        let (mut preamble, last) = (Preamble::default(), 2 * MAX_FRAMES as u64);
        for task in 0..=last {
            preamble.add(
                &Record::Task(Task { time: None, task, process: 0, name: "t", is_zero: false }),
                &[],
            );
        }
        assert!(preamble.replaceable.len() <= MAX_FRAMES);
        assert!(preamble.replaceable.contains_key(&Subject::Task(last)));
    }

    #[test]
    fn a_module_that_was_replaced_does_not_come_back() {
        let module =
            |start| Load { kind: ImageKind::Module, start, size: 0x100, ..Load::default() };
        let mut preamble = Preamble::default();
        preamble.add(&Record::Load(module(0x1000)), &[]);
        preamble.add(&Record::Load(module(0x1080)), &[]);
        preamble.add(&Record::Unload(Unload { time: None, space: 0, start: 0x1080 }), &[]);
        assert_eq!(preamble.frames(), b"");
    }
}
