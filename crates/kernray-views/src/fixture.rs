//! Small profiles for tests.

use std::io::{self, Write};

use kernray_model::*;

/// One program's stacks, outermost first, with their counts. `?` is a frame with no name, and
/// `f+g` is one where `g` is inlined into `f`.
pub fn profile(stacks: &[(&str, u64)]) -> Profile {
    let cycles =
        Event { name: "cycles".into(), unit: "events", has_stacks: true, ..Event::default() };
    let mut recording = Recording {
        machines: vec![Machine { role: Role::Host, name: None, arch: None }],
        events: vec![cycles],
        comms: vec!["sh".into()],
        tasks: vec![Task::default()],
        ..Recording::default()
    };
    let program = Object {
        machine: MachineId(0),
        kind: ObjectKind::Program,
        name: "prog".into(),
        path: "/bin/prog".into(),
        build_id: None,
        trials: Vec::new(),
    };
    let mut frames = Interner::default();
    for &(stack, count) in stacks {
        let mut ids = stack.rsplit(' ').map(|frame| frames.intern(frame).into());
        let stack =
            Stack { leaf: ids.next().unwrap(), callers: recording.callers.push(ids).into() };
        recording.samples.push(Sample { stack, count, period: count, ..Sample::default() });
        recording.records += count;
    }
    let (mut functions, mut inline_chains) = (Interner::default(), Jagged::default());
    for (offset, frame) in (0x100..).zip(frames.into_values()) {
        let location = Location::File(ImageId(0), FileOffset(offset));
        let (machine, mode) = (MachineId(0), Mode::User);
        recording.frames.push(Frame { machine, location, mode, is_return: false });
        let names: Vec<_> = frame.split('+').enumerate().collect();
        inline_chains.push(names.into_iter().rev().map(|(depth, name)| {
            let function = match name {
                "?" => Err(Reason::Stripped),
                _ => Ok(functions.intern((name, depth > 0)).into()),
            };
            SymbolizedFrame { object: ObjectId(0), mode, function, line: None }
        }));
    }
    let function = |(name, inlined): (&str, bool)| Function {
        object: ObjectId(0),
        name: name.into(),
        aliases: Vec::new(),
        address: LinkAddress(0x1000),
        inlined,
    };
    let functions = functions.into_values().into_iter().map(function).collect();
    let frames = (0..inline_chains.len())
        .map(|it| ResolvedFrame { chain: it.into(), offset: 0x1c })
        .collect();
    let names =
        Names { objects: vec![program], functions, inline_chains, frames, ..Names::default() };
    Profile { recording, names }
}

/// Each sample comes with the index of its stack in the profile.
pub fn set_timeline(profile: &mut Profile, samples: impl IntoIterator<Item = (u32, Sample)>) {
    let timed = |(sum, sample)| TimedSample { sample, sum, ..TimedSample::default() };
    let Recording { timeline, tasks, .. } = &mut profile.recording;
    let mut run = Batch::default();
    samples.into_iter().for_each(|it| run.push(timed(it), std::iter::empty()));
    timeline.add_run(&mut run, tasks);
}

pub fn text(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> String {
    let mut bytes = Vec::new();
    write(&mut bytes).unwrap();
    String::from_utf8(bytes).unwrap()
}
