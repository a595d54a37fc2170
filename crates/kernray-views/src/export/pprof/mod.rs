//! pprof's `profile.proto`, gzipped.

mod protobuf;

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use itertools::Itertools;
use kernray_model::query::{Selection, StackSum, Weight};
use kernray_model::{Event, EventId, FrameId, Interner, Mode, ObjectId, Profile};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use strum::VariantArray;

use self::protobuf::Message;
use super::{Strings, function_name, gnu_build_id, when};

// The fields of a profile. Those of the small messages inside it are numbered where they are set.
const SAMPLE_TYPE: u64 = 1;
const SAMPLE: u64 = 2;
const MAPPING: u64 = 3;
const LOCATION: u64 = 4;
const FUNCTION: u64 = 5;
const STRING: u64 = 6;
const START: u64 = 9;
const DURATION: u64 = 10;
const PERIOD_TYPE: u64 = 11;
const PERIOD: u64 = 12;
const COMMENT: u64 = 13;

pub fn write(out: &mut dyn Write, selection: &Selection, event: EventId) -> io::Result<()> {
    let profile @ Profile { recording, .. } = selection.profile;
    let mut samples = selection.stacks_by_address(event);

    let frames = used_frames(profile, &samples);
    let mut locations = vec![0u32; recording.frames.len()];
    (1..).zip(&frames).for_each(|(id, frame)| locations[frame.index()] = id);
    let stack = |sample: &StackSum| {
        recording.stack(sample.stack).map(|frame| u64::from(locations[frame.index()]))
    };
    // The ids of callers and tasks differ from run to run, so samples go by their contents.
    let comm = |sample: &StackSum| &recording.comms[recording.tasks[sample.task].comm];
    let labels = |sample: &StackSum| recording.labels.of(recording.tasks[sample.task].labels);
    samples.par_sort_unstable_by(|a, b| {
        let by_context = || comm(a).cmp(comm(b)).then_with(|| labels(a).cmp(labels(b)));
        stack(a).cmp(stack(b)).then_with(by_context)
    });

    let mut writer = Writer { profile, message: Message::default(), strings: Strings::default() };
    writer.strings.id("");
    let has_periods = writer.header(event, samples.iter().map(|sample| sample.weight).sum());
    let [machines, modes, comms] = writer.labels();
    let mut own_labels = FxHashMap::default();
    for label @ (name, value) in samples.iter().flat_map(labels) {
        // Numbers are text too, since pprof drops those that are 0, and servers drop all.
        own_labels.entry(label).or_insert_with(|| writer.label(name, &value.to_string()));
    }
    let encode = |mut part: Message, sample: &StackSum| {
        let (leaf, weight) = (sample.stack.leaf, sample.weight);
        let values = [weight.samples].into_iter().chain(has_periods.then_some(weight.period));
        part.message(SAMPLE, |message| {
            message.numbers(1, stack(sample)).numbers(2, values.map(signed));
            message.0.extend(&machines[recording.frames[leaf].machine.index()].0);
            message.0.extend(&modes[profile.names.leaf(leaf).mode as usize].0);
            message.0.extend(&comms[recording.tasks[sample.task].comm.index()].0);
            labels(sample).for_each(|label| message.0.extend(&own_labels[&label].0));
        });
        part
    };
    let parts: Vec<_> = samples.par_iter().fold(Message::default, encode).collect();
    parts.into_iter().for_each(|part| writer.message.0.extend(part.0));
    writer.code(&frames);
    writer.finish(out)
}

fn used_frames(profile: &Profile, samples: &[StackSum]) -> Vec<FrameId> {
    let recording = &profile.recording;
    let mut is_used = vec![false; recording.frames.len()];
    for sample in samples {
        recording.stack(sample.stack).for_each(|frame| is_used[frame.index()] = true);
    }
    is_used.into_iter().positions(|is_used| is_used).map(Into::into).collect()
}

struct Writer<'a> {
    profile: &'a Profile,
    message: Message,
    strings: Strings,
}

impl Writer<'_> {
    fn string(&mut self, text: &str) -> u64 {
        self.strings.id(text) as u64
    }

    /// Returns whether samples have a period beside their count.
    fn header(&mut self, event: EventId, total: Weight) -> bool {
        let recording = &self.profile.recording;
        let kind = recording.events.get(event.index()).and_then(kind_of);
        self.value_type(SAMPLE_TYPE, "samples", "count");
        if let Some((name, unit)) = &kind {
            self.value_type(SAMPLE_TYPE, name, unit);
            self.value_type(PERIOD_TYPE, name, unit);
            self.message.number(PERIOD, signed(total.period / total.samples.max(1)));
        }
        let when = when(recording);
        self.message.number(START, signed(when.start));
        self.message.number(DURATION, signed(when.end - when.start));

        let notes = self.profile.notes();
        let comments: Vec<_> = notes.iter().map(|note| self.string(&note.message)).collect();
        self.message.numbers(COMMENT, comments);
        kind.is_some()
    }

    fn value_type(&mut self, field: u64, name: &str, unit: &str) {
        let (name, unit) = (self.string(name), self.string(unit));
        self.message.message(field, |message| _ = message.number(1, name).number(2, unit));
    }

    /// As a field of a sample, ready to be copied.
    fn label(&mut self, key: &str, value: &str) -> Message {
        let (key, value, mut field) = (self.string(key), self.string(value), Message::default());
        if value != 0 {
            field.message(3, |label| _ = label.number(1, key).number(2, value));
        }
        field
    }

    /// Those of machines, modes and commands.
    fn labels(&mut self) -> [Vec<Message>; 3] {
        let recording = &self.profile.recording;
        let machines = recording.machines.iter();
        [
            machines.map(|machine| self.label("machine", &machine.role.to_string())).collect(),
            Mode::VARIANTS.iter().map(|mode| self.label("mode", mode.name())).collect(),
            recording.comms.iter().map(|comm| self.label("comm", comm)).collect(),
        ]
    }

    /// A location for each frame, and the functions and mappings that they are in.
    fn code(&mut self, frames: &[FrameId]) {
        let Profile { recording, names } = self.profile;
        let (mut objects, mut functions) = (Interner::default(), Interner::default());
        for (id, &frame) in (1..).zip(frames) {
            let mapping = objects.intern(names.leaf(frame).object) as u64 + 1;
            self.message.message(LOCATION, |location| {
                location.number(1, id).number(2, mapping);
                location.number(3, recording.frames[frame].location.number());
                for symbolized in names.symbolized(frame) {
                    let name = self.strings.id(&function_name(names, symbolized));
                    let file =
                        symbolized.line.as_ref().map_or(0, |line| self.strings.id(&line.file));
                    let function = functions.intern((symbolized.object, name, file)) as u64 + 1;
                    let number = symbolized.line.as_ref().map_or(0, |line| line.number.into());
                    location.message(4, |line| _ = line.number(1, function).number(2, number));
                }
            });
        }
        // Given no name for the linker's, pprof shows ours as it is and does not shorten it.
        for (id, (_, name, file)) in (1..).zip(functions.into_values()) {
            self.message.message(FUNCTION, |function| {
                function.number(1, id).number(2, name as u64).number(4, file as u64);
            });
        }
        (1..).zip(objects.into_values()).for_each(|(id, object)| self.mapping(id, object));
    }

    /// It covers all addresses, since a program's are offsets in its file. It claims to have
    /// functions, files, lines and inlines, so that no reader looks for them in a wrong file.
    fn mapping(&mut self, id: u64, object: ObjectId) {
        let object = &self.profile.names.objects[object];
        let path = self.string(&object.path);
        let build_id = self.string(&gnu_build_id(object).unwrap_or_default());
        self.message.message(MAPPING, |mapping| {
            mapping.number(1, id).number(3, u64::MAX).number(5, path).number(6, build_id);
            mapping.number(7, 1).number(8, 1).number(9, 1).number(10, 1);
        });
    }

    fn finish(mut self, out: &mut dyn Write) -> io::Result<()> {
        for text in self.strings.0.iter() {
            self.message.text(STRING, text);
        }
        let mut gzip = GzEncoder::new(out, Compression::new(2));
        gzip.write_all(&self.message.0)?;
        gzip.try_finish()
    }
}

/// What the periods count, and in what unit, as plain words: servers make identifiers of them, and
/// know time on a CPU as `cpu`. `None` if they only count samples.
fn kind_of(event: &Event) -> Option<(String, &'static str)> {
    match event.unit {
        "samples" => None,
        "nanoseconds" => Some(("cpu".into(), "nanoseconds")),
        _ => Some((event.name.replace(|c: char| !c.is_ascii_alphanumeric(), "_"), "count")),
    }
}

/// The format's values are signed.
fn signed(value: u64) -> u64 {
    value.min(i64::MAX as u64)
}
