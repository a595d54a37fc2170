//! Cuts an endless stream into slices that can each be read alone, for a live view.

use std::collections::BTreeMap;

use kernray_model::Note;
use kernray_model::words::grouped;

use super::preamble::Preamble;
use super::{Guest, Health, Item, Parser, Record, Splitter, Token};

/// Nothing more is kept for a reader that has stopped asking.
const MAX_PENDING: usize = 64 << 20;
/// As many as a recording may have.
const MAX_GUESTS: usize = 16_384;
/// Notes that a slice would get only because it is one.
const WHOLE_STREAM_NOTES: [&str; 3] = ["joined-late", "lost-samples", "rebooted"];

#[derive(Default)]
pub struct Slicer {
    splitter: Splitter,
    parser: Parser,
    health: Health,
    preamble: Preamble,
    /// The preamble as it was when this slice began, and the frames since.
    frames: Vec<u8>,
    text: Vec<u8>,
    /// How many samples had come when this slice began.
    samples: u64,
    /// The streams inside this one, by process, with their names.
    guests: BTreeMap<i32, (String, Slicer)>,
    has_more_guests: bool,
    /// How much has come since this slice began, for all guests together.
    pending: usize,
}

impl Slicer {
    pub fn push(&mut self, bytes: &[u8]) {
        let has_room = self.pending < MAX_PENDING;
        self.pending = self.pending.saturating_add(bytes.len());
        let (mut guests, mut has_more) = (std::mem::take(&mut self.guests), false);
        self.split(bytes, has_room, &mut |Guest { pid, name, bytes }| {
            if guests.len() < MAX_GUESTS || guests.contains_key(&pid) {
                let (_, guest) =
                    guests.entry(pid).or_insert_with(|| (name.into(), Self::default()));
                // A guest has no guests of its own.
                guest.split(bytes, has_room, &mut |_| {});
            } else {
                has_more = true;
            }
        });
        self.guests = guests;
        self.has_more_guests |= has_more;
    }

    fn split(&mut self, bytes: &[u8], has_room: bool, each_guest: &mut dyn FnMut(Guest)) {
        let Self { splitter, parser, health, preamble, frames, text, .. } = self;
        splitter.push(bytes, |token| {
            if let (Token::Text(more), true) = (token, has_room) {
                text.extend(more);
            }
            parser.push(token, &mut |item| {
                if health.observe(&item) {
                    *preamble = Preamble::default();
                }
                if let Item::Record(Record::Guest(guest)) = item {
                    each_guest(guest);
                } else if let (Item::Record(record), Token::Frame(frame)) = (item, token) {
                    preamble.add(&record, frame);
                    if has_room
                        && !matches!(
                            record,
                            Record::Loss(_) | Record::Span(_) | Record::Calls(_) | Record::Exact(_)
                        )
                    {
                        frames.extend(frame);
                    }
                }
            });
        });
    }

    /// A stream of the samples since the last call, unless there were none.
    pub fn take(&mut self) -> Option<Vec<u8>> {
        let mut has_news = self.health.samples > self.samples;
        (self.samples, self.pending) = (self.health.samples, 0);
        let mut slice = std::mem::replace(&mut self.frames, self.preamble.frames());
        let lines = match memchr::memrchr2(b'\n', b'\r', &self.text) {
            Some(end) => end + 1,
            None if self.text.len() < MAX_PENDING / 64 => 0,
            None => self.text.len(),
        };
        slice.extend(self.text.drain(..lines));
        for (&pid, (name, slicer)) in &mut self.guests {
            if let Some(bytes) = &slicer.take() {
                slice.extend(Guest { pid, name, bytes }.frames());
                has_news = true;
            }
        }
        has_news.then_some(slice)
    }

    /// Makes the notes from reading a slice tell of the whole stream's losses and damage.
    pub fn amend(&self, notes: &mut Vec<Note>) {
        let mut whole = self.health.notes();
        whole.extend(self.guests.iter().flat_map(|(&pid, (_, guest))| guest.health.notes_of(pid)));
        notes.retain(|note| {
            !WHOLE_STREAM_NOTES.contains(&note.code) && whole.iter().all(|it| it.code != note.code)
        });
        notes.extend(whole);
        if self.has_more_guests {
            let message = format!("only the first {} guests are shown", grouped(MAX_GUESTS as u64));
            notes.push(Note::warning("damaged", message).fix("watch fewer guests at once"));
        }
    }
}

#[cfg(test)]
mod tests {
    use kernray_files::Blob;
    use kernray_model::{Detail, Recording};

    use super::*;
    use crate::Progress;
    use crate::stream::wire::{Header, ImageKind, Load, Sample, Task, Unload};
    use crate::stream::{Dialect, Stream, Writer};

    fn read(bytes: Vec<u8>) -> Recording {
        let (progress, detail) = (Progress::default(), Detail { comms: true, ..Detail::default() });
        let stream = Stream::open(Blob::Memory(bytes), Dialect::Kray, &progress).unwrap().unwrap();
        stream.read(&detail, None, &progress).unwrap()
    }

    /// Two modules take turns at one address, under a task that is renamed and a clock that wraps.
    fn stream() -> Vec<u8> {
        let mut bytes = Vec::new();
        let mut writer =
            Writer::new(&mut bytes, &Header { clock_bits: 8, ..Header::default() }).unwrap();
        let mut clock = (0..).map(|tick| tick % 256);
        for (name, samples) in [("first", 700), ("second", 500), ("", 30)] {
            let (time, start) = (clock.next(), 0x1000);
            writer.unload(&Unload { time, space: 0, start }).unwrap();
            if !name.is_empty() {
                let kind = ImageKind::Module;
                writer
                    .load(&Load { kind, time, start, size: 0x100, name, ..Load::default() })
                    .unwrap();
                writer.task(&Task { time, task: 1, process: 0, name, is_zero: false }).unwrap();
            }
            for time in clock.by_ref().take(samples) {
                writer
                    .sample(&Sample { time, task: 1, address: 0x1010, ..Sample::default() }, &[])
                    .unwrap();
            }
        }
        drop(writer);
        bytes.extend(b"KRAY 0 2000\n".repeat(9));
        bytes
    }

    #[test]
    fn guests_do_not_pile_up() {
        let mut slicer = Slicer::default();
        let mut send = |pid, bytes| slicer.push(&Guest { pid, name: "", bytes }.frames());
        (1..=MAX_GUESTS as i32).for_each(|pid| send(pid, b"\n"));
        send(1, b"KRAY 0 1000\n");
        send(i32::MAX, b"KRAY 0 2000\n");
        assert_eq!(slicer.guests.len(), MAX_GUESTS);
        let mut recording = read(slicer.take().unwrap());
        slicer.amend(&mut recording.notes);
        assert_eq!(recording.records, 1);
        assert_eq!(recording.notes[0].message, "only the first 16,384 guests are shown");
    }

    #[test]
    fn a_guests_losses_are_told_in_every_later_slice() {
        let mut slicer = Slicer::default();
        for (sequence, told) in [(0, 0), (6, 1), (7, 1)] {
            let mut bytes = Vec::new();
            let sample = Sample { sequence, address: 0x1000, ..Sample::default() };
            sample.encode([].into_iter(), &mut |byte| bytes.push(byte));
            slicer.push(&Guest { pid: 7, name: "", bytes: &bytes }.frames());
            slicer.take().unwrap();
            let mut notes = Vec::new();
            slicer.amend(&mut notes);
            assert_eq!(notes.len(), told, "{notes:?}");
            assert!(
                notes.iter().all(|note| note.message.starts_with("guest/7: the line lost 5 ")),
                "{notes:?}"
            );
        }
    }

    #[test]
    fn wherever_a_stream_is_cut_its_samples_keep_their_modules_and_tasks() {
        for chunk in [7, 100, 3001, 1 << 20] {
            let (mut slicer, mut counts) = (Slicer::default(), BTreeMap::<String, u64>::new());
            for bytes in stream().chunks(chunk) {
                slicer.push(bytes);
                let Some(mut recording) = slicer.take().map(read) else { continue };
                slicer.amend(&mut recording.notes);
                assert_eq!(recording.notes, []);
                for sample in &recording.samples {
                    let image = recording.leaf(sample).location.image();
                    let path = image.map_or("none", |image| &recording.images[image].path);
                    *counts.entry(format!("{} in {path}", recording.comm(sample))).or_default() +=
                        sample.count;
                }
            }
            let expected = [
                ("first in first", 700),
                ("kernel in none", 9),
                ("second in none", 30),
                ("second in second", 500),
            ];
            assert_eq!(
                counts,
                expected.map(|(what, count)| (what.into(), count)).into(),
                "{chunk}"
            );
        }
    }
}
