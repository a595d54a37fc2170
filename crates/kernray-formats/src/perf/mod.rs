//! Reads perf.data, from perf 3.2 on, in its file, pipe and directory forms, and simpleperf's.
//!
//! [`PerfData::open`] walks the records once and replays everything that is no sample into a
//! history. [`PerfData::read`] then decodes the samples in parallel against that history.

pub mod abi;
mod attr;
mod broken_stacks;
mod change;
mod copied_stack;
pub(crate) mod cursor;
mod decode;
mod describe;
pub mod event_name;
mod extra;
mod features;
mod history;
pub(crate) mod images;
mod inflate;
mod intervals;
mod labels;
mod layout;
mod loss;
mod record;
mod sample;
mod scan;
mod simpleperf;
mod skim;
mod stack;
mod walk;
pub mod write;

use std::ops::RangeInclusive;

use kernray_files::{Allowance, Blob};
use kernray_model::unwind::Unwind;
use kernray_model::{Detail, Event, IntervalKind, ListedFunctions, Recording};

use self::change::Change;
pub use self::describe::Settings;
use self::features::Features;
use self::history::History;
pub use self::intervals::Pairing;
use self::intervals::Plan;
use self::labels::Labeller;
use self::layout::{Layout, Truncation};
use self::scan::Scan;
use crate::bundle::Label;
use crate::{Error, Progress, sniff};

pub struct PerfData {
    scan: Scan,
    history: History,
    listed_functions: ListedFunctions,
    /// Kept if it has exits, whose guests only pairing finds. Then they are replayed again.
    changes: Vec<(u64, Change)>,
    plan: Option<Plan>,
}

impl PerfData {
    /// `parts` are the `data.N` files of the directory form, with their names.
    pub fn open(
        main: Blob,
        parts: Vec<(String, Blob)>,
        allowance: Allowance,
        progress: &Progress,
    ) -> Result<Self, Error> {
        let head = main.head(512)?;
        let endian = layout::recognise(&head).ok_or_else(|| sniff::not_a_recording(&head))?;
        let layout = Layout::read(&main, endian)?;
        if layout.is_directory && parts.is_empty() {
            let advice = "name the whole folder, with the data.N files in it";
            return Err(Error::NotARecording {
                seems: "only the header of one made with --threads",
                advice,
            });
        }
        let mut features = Features::default();
        for (number, bytes) in &layout.features {
            features.add(*number, endian.cursor(bytes));
        }

        progress.restart(main.len() + parts.iter().map(|(_, blob)| blob.len()).sum::<u64>());
        let mut scan = Scan::new(endian, layout.attrs, features, allowance);
        scan.losses.truncation = layout.truncation;
        scan.add_file("the file", main, layout.records.clone(), progress)?;
        for (name, blob) in parts {
            let records = 0..blob.len();
            scan.add_file(&name, blob, records, progress)?;
        }
        if scan.attrs.list().is_empty() {
            return Err(Error::Damaged {
                offset: layout.records.start,
                what: "it describes no event",
            });
        }
        Error::at_most_of_each(scan.attrs.list().len(), scan.guests.len())?;
        if scan.extras.is_unfinished {
            scan.losses.truncation.get_or_insert(Truncation::Interrupted);
        }
        scan.features.notes.extend(scan.extras.note());
        scan.features.header.intervals = intervals::supported(&scan);
        let changes = std::mem::take(&mut scan.changes);
        let has_exits = scan.features.header.intervals.contains(&IntervalKind::VmExit);
        let kept = if has_exits { changes.clone() } else { Vec::new() };
        let history = replay(&scan, changes);
        let files = std::mem::take(&mut scan.features.simpleperf_files);
        let listed_functions = simpleperf::functions(files, &history);
        Ok(Self { scan, history, listed_functions, changes: kept, plan: None })
    }

    /// From now on, it has the events that this makes. Call it once at most.
    pub fn pair(&mut self, pairing: Pairing, progress: &Progress) -> Result<(), Error> {
        let plan = self.plan.insert(Plan::new(&self.scan, pairing, progress)?);
        if !plan.vmms().is_subset(&self.scan.guests) {
            self.scan.guests.extend(plan.vmms());
            Error::at_most_of_each(0, self.scan.guests.len())?;
            self.history = replay(&self.scan, std::mem::take(&mut self.changes));
        }
        Ok(())
    }

    /// The header's span, which pairing knows before any sample is decoded.
    pub fn paired_span(&self) -> Option<RangeInclusive<u64>> {
        self.plan.as_ref()?.span()
    }

    /// The symbol files that `kernray record` saved inside it.
    pub fn saved_files(&self) -> &[(Label, Blob)] {
        &self.scan.extras.files
    }

    /// The recording without its samples.
    pub fn outline(&self) -> Recording {
        let Self { scan, history, listed_functions, plan, .. } = self;
        Recording {
            header: scan.features.header.clone(),
            machines: history.machines.clone(),
            events: plan.as_ref().map_or_else(|| self.events(), |plan| plan.events(self.events())),
            images: history.images.clone(),
            mappings: history.mappings.clone(),
            listed_functions: listed_functions.clone(),
            comms: history.comms.clone(),
            notes: [&scan.features.notes[..], &history.notes].concat(),
            ..Recording::default()
        }
    }

    pub fn read(&self, detail: &Detail, progress: &Progress) -> Result<Recording, Error> {
        self.read_unwinding(detail, None, progress)
    }

    /// Whether its samples hold copies of stacks, which give callers only with an unwinder.
    pub fn has_copied_stacks(&self) -> bool {
        self.scan.attrs.list().iter().any(attr::Attr::copies_stacks)
    }

    pub fn read_unwinding(
        &self,
        detail: &Detail,
        unwinder: Option<&dyn Unwind>,
        progress: &Progress,
    ) -> Result<Recording, Error> {
        let (Self { scan, history, .. }, mut recording) = (self, self.outline());
        let mut decoded = match &self.plan {
            Some(plan) if !plan.pairing.keeps_recorded => plan.counts(detail),
            _ => {
                let labeller = Labeller::new(scan, &self.events(), detail);
                decode::decode(scan, history, detail, labeller.as_ref(), unwinder, progress)?
            }
        };
        let pair = |plan: &Plan| {
            plan.pair((scan, history), (detail, unwinder), &mut decoded, &mut recording, progress)
        };
        let added = self.plan.as_ref().map(pair).transpose()?;
        recording.records = decoded.records;
        let of_samples = Some(decoded.earliest..=decoded.latest).filter(|span| !span.is_empty());
        recording.header.span = self.paired_span().or(of_samples);
        recording.notes.extend(self.scan.losses.notes(decoded.records, decoded.faults.malformed));
        decoded.tally.finish_into(&mut recording);
        if let Some(added) = added {
            added.sort(&mut recording);
        }
        recording.notes.extend(decoded.faults.broken.notes(&recording, self.scan.attrs.list()));
        Ok(recording)
    }

    fn events(&self) -> Vec<Event> {
        let Scan { attrs, features, renamed_events, .. } = &self.scan;
        let event = |(index, attr): (usize, &attr::Attr)| {
            let described = renamed_events.get(&index).or(features.event_names.get(index));
            let traced = features
                .tracepoint_names
                .get(&attr.config)
                .filter(|_| attr.kind == event_name::TRACEPOINT);
            let name = described.filter(|name| !name.is_empty()).or(traced).cloned();
            Event {
                name: name.unwrap_or_else(|| event_name::name(attr)),
                unit: event_name::unit(attr),
                has_stacks: attr.has(abi::field::CALLCHAIN) || attr.copies_stacks(),
                trigger: event_name::trigger(attr),
                labels: labels::names(&self.scan, index),
                printer: self.scan.format(index).map(|format| format.clone() as _),
                ..Event::default()
            }
        };
        attrs.list().iter().enumerate().map(event).collect()
    }
}

fn replay(scan: &Scan, changes: Vec<(u64, Change)>) -> History {
    let mut history = History::replay(changes, &scan.guests, &scan.features);
    for (&pid, name) in &scan.extras.guest_names {
        if let Some(guest) = history.guest(pid) {
            history.machines[guest].name = Some(name.clone());
        }
    }
    history
}
