//! Counts what arrived and what did not, while a stream is received or read.

use kernray_model::words::counted;
use kernray_model::{Note, Role};
use rustc_hash::FxHashMap;

use super::Record;
use super::clock::RebootDetector;
use super::items::Item;
use super::wire::{Counted, Loss, SEQUENCE_BITS};

const SEQUENCE_MASK: u64 = (1 << SEQUENCE_BITS) - 1;

#[derive(Default)]
pub struct Health {
    pub samples: u64,
    pub spans: u64,
    /// Records of call counts, not the calls themselves.
    pub calls: u64,
    pub headers: u64,
    pub reboots: u64,
    frames: u64,
    bad_frames: u64,
    bad_lines: u64,
    bad_bytes: u64,
    is_cut: bool,
    joined_late: bool,
    /// This boot's first header was seen, so its sequences start at 0.
    saw_start: bool,
    detector: RebootDetector,
    /// For each boot, kind of record and CPU.
    channels: FxHashMap<(u64, Counted, u32), Channel>,
}

#[derive(Default)]
struct Channel {
    /// The next sequence number, of which only the low bits are sure.
    expected: Option<u64>,
    /// The writer's last known total, and how many have arrived since.
    sent: Option<(u64, u64)>,
    /// Missing up to that total, and by the gaps since.
    missing: u64,
    gaps: u64,
    dropped: u64,
}

impl Health {
    /// Returns whether the item tells of a reboot.
    #[inline]
    pub fn observe(&mut self, item: &Item) -> bool {
        match *item {
            Item::Record(ref record) => return self.record(record),
            Item::Plain(..) => self.samples += 1,
            Item::BadFrame => self.bad_frames += 1,
            Item::BadLine => self.bad_lines += 1,
            Item::BadBytes(bytes) => self.bad_bytes += bytes,
            Item::Cut => self.is_cut = true,
        }
        false
    }

    #[inline]
    fn record(&mut self, record: &Record) -> bool {
        self.frames += 1;
        match record {
            Record::Header(header) => {
                let is_reboot = self.detector.is_reboot(header);
                self.reboots += u64::from(is_reboot);
                if is_reboot || self.headers == 0 {
                    self.saw_start = header.serial == 0;
                    self.joined_late |= !is_reboot && !self.saw_start;
                }
                self.headers += 1;
                return is_reboot;
            }
            Record::Sample(sample, _) => {
                self.samples += 1;
                self.channel(Counted::Samples, sample.cpu).receive(sample.sequence);
            }
            Record::Span(span) => {
                self.spans += 1;
                self.channel(Counted::Spans, span.cpu).receive(span.sequence);
            }
            Record::Calls(_) | Record::Exact(_) => self.calls += 1,
            Record::Loss(loss) => self.channel(loss.what, loss.cpu).correct(loss),
            _ => {}
        }
        false
    }

    #[inline(always)]
    fn channel(&mut self, what: Counted, cpu: u32) -> &mut Channel {
        let start = (self.saw_start && what != Counted::Calls).then_some(0);
        self.channels.entry((self.reboots, what, cpu)).or_insert_with(|| Channel {
            expected: start,
            sent: start.map(|sent| (sent, 0)),
            ..Channel::default()
        })
    }

    /// Whether there is anything to report on.
    pub fn has_data(&self) -> bool {
        self.samples + self.spans + self.calls > 0
    }

    /// Without one sound frame, what looks like a bad one is only text in another encoding.
    pub fn bad_frames(&self) -> u64 {
        if self.frames > 0 { self.bad_frames } else { 0 }
    }

    /// Samples and spans that the target dropped or the line lost.
    pub fn lost(&self) -> u64 {
        let both = [Counted::Samples, Counted::Spans].map(|what| self.losses(what));
        both.as_flattened().iter().copied().fold(0, u64::saturating_add)
    }

    /// How many the target dropped, and how many the line lost.
    fn losses(&self, what: Counted) -> [u64; 2] {
        let channels = self.channels.iter().filter(|((_, counted, _), _)| *counted == what);
        channels.fold([0, 0], |[dropped, missing]: [u64; 2], (_, channel)| {
            let on_line = channel.missing.saturating_add(channel.gaps);
            [dropped.saturating_add(channel.dropped), missing.saturating_add(on_line)]
        })
    }

    /// Its notes, as those of this guest.
    pub fn notes_of(&self, guest: i32) -> impl Iterator<Item = Note> + use<> {
        self.notes().into_iter().map(move |it| Note { message: of_guest(guest, &it.message), ..it })
    }

    pub fn notes(&self) -> Vec<Note> {
        let mut notes = self.loss_notes(Counted::Samples, self.samples);
        notes.extend(self.loss_notes(Counted::Spans, self.spans));
        if let [dropped @ (1..), _] = self.losses(Counted::Calls) {
            let message = format!("the target had no room to count {}", counted(dropped, "call"));
            notes.push(Note::warning("lost-calls", message).fix("give the probe a larger table"));
        }
        notes.extend(self.damage());
        if self.is_cut {
            let message = "the recording ends in the middle of a record, which was dropped";
            let fix =
                "if this is a copy, copy it again; if the target stopped there, no more is lost";
            notes.push(Note::warning("truncated", message).fix(fix));
        }
        if self.joined_late {
            let message = "the recording begins after the target began to send";
            notes.push(Note::info("joined-late", message));
        }
        if self.reboots > 0 {
            let times = counted(self.reboots, "time");
            let message = format!("the target rebooted {times}; all boots are counted together");
            notes.push(Note::info("rebooted", message));
        }
        notes
    }

    fn loss_notes(&self, what: Counted, arrived: u64) -> Vec<Note> {
        let (code, noun) = match what {
            Counted::Samples => ("lost-samples", "sample"),
            _ => ("lost-spans", "span"),
        };
        let [dropped, missing] = self.losses(what);
        let all = arrived as f64 + dropped as f64 + missing as f64;
        let note = |count: u64, who: &str, why: &str| {
            let share = 100.0 * count as f64 / all;
            let note =
                Note::warning(code, format!("{who} {} ({share:.1}%){why}", counted(count, noun)));
            if what == Counted::Samples { note.samples(count) } else { note }
        };
        let by_target = note(dropped, "the target dropped", ", so busy moments are undercounted")
            .fix("sample at a lower rate, or give the probe a larger ring or a faster line");
        let by_line = note(missing, "the line lost", " on the way from the target")
            .fix("check the cable and the baud rate, and that no other program reads the port");
        let notes = [(dropped, by_target), (missing, by_line)];
        notes.into_iter().filter(|(count, _)| *count > 0).map(|(_, note)| note).collect()
    }

    fn damage(&self) -> Option<Note> {
        let counts = [
            (self.bad_frames(), "bad frame"),
            (self.bad_lines, "garbled KRAY line"),
            (self.bad_bytes, "stray byte"),
        ];
        let skipped = counts.into_iter().filter(|(count, _)| *count > 0);
        let skipped: Vec<_> = skipped.map(|(count, noun)| counted(count, noun)).collect();
        let fix = if self.bad_frames() > 0 {
            "check that the line carries 8 bits, and that the kernel prints only ASCII on it \
             and waits for room in the UART before each byte"
        } else {
            "check the line, and that the kernel writes each sample whole, under its console's lock"
        };
        let message = format!("the recording is damaged: skipped {}", skipped.join(" and "));
        (!skipped.is_empty()).then(|| Note::warning("damaged", message).fix(fix))
    }
}

impl Channel {
    fn receive(&mut self, sequence: u32) {
        let sequence = u64::from(sequence);
        let gap = self.expected.map_or(0, |expected| sequence.wrapping_sub(expected));
        self.gaps += gap & SEQUENCE_MASK;
        self.expected = Some(sequence + 1);
        if let Some((_, arrived)) = &mut self.sent {
            *arrived += 1;
        }
    }

    fn correct(&mut self, loss: &Loss) {
        let exact =
            self.sent.and_then(|(sent, arrived)| loss.sent.checked_sub(sent.checked_add(arrived)?));
        self.missing = self.missing.saturating_add(exact.unwrap_or(self.gaps));
        (self.expected, self.sent, self.gaps) = (Some(loss.sent), Some((loss.sent, 0)), 0);
        self.dropped = self.dropped.max(loss.dropped);
    }
}

/// Says whose message it is, in a stream of several guests.
pub fn of_guest(guest: i32, message: &str) -> String {
    if guest == 0 { message.into() } else { format!("{}: {message}", Role::Guest(guest)) }
}
