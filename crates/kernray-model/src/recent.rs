//! The exponentially decaying samples of a live source, for `top`.

use rustc_hash::FxHashMap;

use crate::{
    Detail, Event, EventId, FileOffset, Frame, Image, ImageId, ImageKind, Interner, LabelsId,
    Location, MachineId, Recording, Sample, Tally, Task, Value,
};

/// At each refresh one in so many samples is forgotten, as in perf.
const DECAY: u64 = 8;

/// Samples decay by being dropped and not by losing weight. So counts stay whole, and what is kept
/// tends to [`DECAY`] batches' worth however long the source runs.
#[derive(Default)]
pub struct Recent {
    recording: Recording,
    /// The part of a sample that is still to be dropped, in units of one in [`DECAY`].
    remainder: u64,
}

impl Recent {
    pub fn recording(&self) -> &Recording {
        &self.recording
    }

    /// Of the samples. Events keep their ids.
    pub fn forget(&mut self) {
        self.recording.samples.clear();
    }

    /// `batch` holds the samples since the last one. All else in it replaces what was known.
    pub fn add(&mut self, mut batch: Recording, detail: &Detail) {
        let mut older = std::mem::take(&mut self.recording);
        // A source that has fallen silent keeps its last samples.
        if !batch.samples.is_empty() {
            self.decay(&mut older);
        }
        let events = join_events(std::mem::take(&mut older.events), &mut batch);
        let mut tally = Tally::new(detail);
        for sample in &batch.samples {
            let (event, task) = (events[sample.event.index()], *batch.task(sample));
            let labels = copy_labels(&batch, task.labels, event, |frame| frame, &mut tally);
            let task = tally.task(Task { labels, ..task });
            let frames = batch.stack(sample.stack).map(|id| batch.frames[id]);
            tally.add_stack(Sample { event, task, ..*sample }, frames);
        }
        let mut renumbering = Renumbering::new(&older, &mut batch);
        for sample in &older.samples {
            let task = renumbering.task(*older.task(sample));
            let renumber = |frame| renumbering.frame(frame);
            let labels = copy_labels(&older, task.labels, sample.event, renumber, &mut tally);
            let task = tally.task(Task { labels, ..task });
            let frames = older.stack(sample.stack).map(|id| renumbering.frame(older.frames[id]));
            tally.add_stack(Sample { task, ..*sample }, frames);
        }
        batch.comms = renumbering.comms.into_values();

        self.recording =
            Recording { samples: Vec::new(), spans: Vec::new(), calls: Vec::new(), ..batch };
        tally.finish_into(&mut self.recording);
        self.recording.records = self.recording.samples.iter().map(|sample| sample.count).sum();
    }

    /// In order of address, so that no function loses a whole sample more or less than its due.
    fn decay(&mut self, recording: &mut Recording) {
        let mut samples = std::mem::take(&mut recording.samples);
        samples.sort_by_key(|sample| (sample.event, sample.stack.leaf));
        samples.retain_mut(|sample| {
            self.remainder += sample.count;
            let kept = sample.count.saturating_sub(self.remainder / DECAY);
            self.remainder %= DECAY;
            let period =
                u128::from(sample.period) * u128::from(kept) / u128::from(sample.count.max(1));
            (sample.count, sample.period) = (kept, period as u64);
            kept > 0
        });
        recording.samples = samples;
    }
}

fn copy_labels(
    from: &Recording,
    labels: LabelsId,
    event: EventId,
    mut renumber: impl FnMut(Frame) -> Frame,
    to: &mut Tally,
) -> LabelsId {
    let mut copy = |value: &Value| match *value {
        Value::Code(frame) => Value::Code(renumber(frame)),
        Value::Trace(_, payload) => {
            let (bytes, code) = from.payloads.get(payload);
            let code = from.callers.get(code.index()).iter();
            Value::Trace(event, to.payload(bytes, code.map(|&id| renumber(from.frames[id]).into())))
        }
        _ => value.clone(),
    };
    let labels: Vec<_> = from.labels.of(labels).map(|(name, value)| (name, copy(value))).collect();
    to.labels(labels)
}

/// An event keeps its id for ever. Returns those that the batch's events now have.
fn join_events(older: Vec<Event>, batch: &mut Recording) -> Vec<EventId> {
    let newer = std::mem::replace(&mut batch.events, older);
    let mut ids = Vec::new();
    for event in newer {
        let is_alike = |id: &EventId| {
            let known = &batch.events[*id];
            (&known.name, known.unit) == (&event.name, event.unit) && !ids.contains(id)
        };
        let id = (0..batch.events.len()).map(EventId::from).find(is_alike).unwrap_or_else(|| {
            batch.events.push(event.clone());
            (batch.events.len() - 1).into()
        });
        batch.events[id].has_stacks |= event.has_stacks;
        ids.push(id);
    }
    ids
}

/// Gives older samples the ids of a newer recording, and adds to it what they need and it lacks.
struct Renumbering<'a> {
    older: &'a Recording,
    newer: &'a mut Recording,
    comms: Interner<String>,
    machines: FxHashMap<MachineId, MachineId>,
    images: FxHashMap<ImageId, ImageId>,
}

impl<'a> Renumbering<'a> {
    fn new(older: &'a Recording, newer: &'a mut Recording) -> Self {
        let mut comms = Interner::default();
        newer.comms.drain(..).for_each(|comm| _ = comms.intern(comm));
        Self { older, newer, comms, machines: FxHashMap::default(), images: FxHashMap::default() }
    }

    fn task(&mut self, task: Task) -> Task {
        Task { comm: self.comms.intern(self.older.comms[task.comm].clone()).into(), ..task }
    }

    fn frame(&mut self, frame: Frame) -> Frame {
        let location = match frame.location {
            Location::Absolute(_) => frame.location,
            Location::Loaded(image, address) => Location::Loaded(self.image(image), address),
            Location::File(image, offset) => Location::File(self.image(image), offset),
        };
        Frame { machine: self.machine(frame.machine), location, ..frame }
    }

    /// A target that reboots into another kernel, or to another address, is another machine.
    fn machine(&mut self, id: MachineId) -> MachineId {
        let Self { older, newer, machines, .. } = self;
        *machines.entry(id).or_insert_with(|| {
            let kernel = older.kernel(id);
            let is_alike = |&other: &MachineId| {
                newer.machines[other].role == older.machines[id].role
                    && newer.kernel(other).zip(kernel).is_none_or(|(a, b)| is_same(a, b))
            };
            (0..newer.machines.len()).map(MachineId::from).find(is_alike).unwrap_or_else(|| {
                let machine = newer.machines.len().into();
                newer.machines.push(older.machines[id].clone());
                newer.images.extend(kernel.map(|kernel| Image { machine, ..kernel.clone() }));
                machine
            })
        })
    }

    fn image(&mut self, id: ImageId) -> ImageId {
        if let Some(&known) = self.images.get(&id) {
            return known;
        }
        let image = Image {
            machine: self.machine(self.older.images[id].machine),
            ..self.older.images[id].clone()
        };
        let images = &mut self.newer.images;
        let index = images
            .iter()
            .position(|other| other.machine == image.machine && is_same(other, &image))
            .unwrap_or_else(|| {
                images.push(image);
                images.len() - 1
            });
        *self.images.entry(id).or_insert(index.into())
    }
}

/// Where a program was first mapped depends on which of its processes are still known.
fn is_same(a: &Image, b: &Image) -> bool {
    let identity = |image: &Image| match image.kind {
        ImageKind::Program { inode, .. } => {
            (ImageKind::Program { inode, offset: FileOffset(0) }, None)
        }
        ImageKind::Vdso | ImageKind::Anonymous { .. } => (image.kind.clone(), None),
        _ => (image.kind.clone(), Some(image.range.start)),
    };
    (a.build_id, &a.path) == (b.build_id, &b.path) && identity(a) == identity(b)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Machine, Mode, Role};

    fn detail() -> Detail {
        Detail { comms: true, ..Detail::default() }
    }

    /// One sample at each of so many offsets in each program, which is also its command.
    fn batch(programs: &[(&str, u64)]) -> Recording {
        let event =
            Event { name: "e".into(), unit: "events", has_stacks: false, ..Event::default() };
        let machines = vec![Machine { role: Role::Host, name: None, arch: None }];
        let mut batch = Recording { machines, events: vec![event], ..Recording::default() };
        let mut tally = Tally::new(&detail());
        for (index, &(name, samples)) in programs.iter().enumerate() {
            let (machine, kind) =
                (MachineId(0), ImageKind::Program { inode: None, offset: FileOffset(0) });
            let range = Default::default();
            batch.images.push(Image { machine, kind, path: name.into(), build_id: None, range });
            batch.comms.push(name.into());
            for offset in 0..samples {
                let location = Location::File(index.into(), FileOffset(offset));
                let task = tally.task(Task { comm: index.into(), ..Task::default() });
                let sample = Sample { task, count: 1, period: 10, ..Sample::default() };
                tally.add_stack(
                    sample,
                    [Frame { machine, location, mode: Mode::User, is_return: false }],
                );
            }
        }
        tally.finish_into(&mut batch);
        batch
    }

    fn samples_in(recent: &Recent, program: &str) -> u64 {
        let recording @ Recording { samples, images, .. } = recent.recording();
        let image = |sample| recording.leaf(sample).location.image().unwrap();
        assert!(
            samples.iter().all(
                |it| images[image(it)].path == recording.comm(it) && it.period == 10 * it.count
            )
        );
        samples.iter().filter(|it| recording.comm(it) == program).map(|it| it.count).sum()
    }

    #[test]
    fn an_eighth_decays_at_each_refresh_that_brings_samples() {
        let mut recent = Recent::default();
        recent.add(batch(&[("a", 640), ("b", 64)]), &detail());
        recent.add(batch(&[("b", 8), ("c", 1)]), &detail());
        assert_eq!(["a", "b", "c"].map(|name| samples_in(&recent, name)), [560, 56 + 8, 1]);
        assert_eq!(recent.recording().images.len(), 3);
        recent.add(batch(&[]), &detail());
        assert_eq!(samples_in(&recent, "a"), 560);
    }

    #[test]
    fn nothing_grows_while_ever_new_programs_come_and_go() {
        let mut recent = Recent::default();
        for round in 0..500 {
            recent.add(batch(&[(&format!("p{round}"), 20)]), &detail());
        }
        let Recording { records, frames, images, comms, .. } = recent.recording();
        assert!((DECAY * 20).abs_diff(*records) <= DECAY, "{records}");
        assert!(frames.len() <= *records as usize && images.len() < 60 && comms.len() < 60);
    }
}
