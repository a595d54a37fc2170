//! Shows an idle CPU's samples in a function `[idle]`, called from where the CPU stopped.

use rustc_hash::FxHashMap;

use crate::{
    Frame, FrameId, Function, FunctionId, Image, ImageKind, LinkAddress, Location, MachineId, Mode,
    Object, ObjectId, ObjectKind, Profile, ResolvedFrame, RuntimeAddress, Stack, SymbolizedFrame,
    Trial,
};

const IDLE: &str = "[idle]";

impl Profile {
    /// This comes after naming and before any query, so neither of them knows of idleness.
    pub(crate) fn show_idle(&mut self) {
        if !self.recording.tasks.iter().any(|task| task.idle) {
            return;
        }
        let (mut functions, mut leaves, mut callers) =
            (FxHashMap::default(), FxHashMap::default(), FxHashMap::default());
        let mut samples = std::mem::take(&mut self.recording.samples);
        for sample in &mut samples {
            if !self.recording.task(sample).idle {
                continue;
            }
            let Frame { machine, mode, .. } = *self.recording.leaf(sample);
            let function = *functions.entry(machine).or_insert_with(|| self.idle_function(machine));
            let leaf =
                *leaves.entry((machine, mode)).or_insert_with(|| self.idle_frame(function, mode));
            let callers = *callers.entry(sample.stack).or_insert_with(|| {
                let frames: Vec<_> = self.recording.stack(sample.stack).collect();
                self.recording.callers.push(frames).into()
            });
            sample.stack = Stack { leaf, callers };
        }
        self.recording.samples = samples;
    }

    fn idle_function(&mut self, machine: MachineId) -> (Location, FunctionId) {
        let Self { recording, names } = self;
        let location = Location::Loaded(recording.images.len().into(), RuntimeAddress(0));
        let (kind, range) = (ImageKind::Generated { function: IDLE.into() }, Default::default());
        recording.images.push(Image { machine, kind, path: IDLE.into(), build_id: None, range });

        names.functions.push(Function {
            object: ObjectId::from(names.objects.len()),
            name: IDLE.into(),
            aliases: Vec::new(),
            address: LinkAddress(0),
            inlined: false,
        });
        names.objects.push(Object {
            machine,
            kind: ObjectKind::Generated,
            name: IDLE.into(),
            path: IDLE.into(),
            build_id: None,
            trials: vec![Trial::of_recording("the CPU was halted or waiting")],
        });
        (location, (names.functions.len() - 1).into())
    }

    fn idle_frame(&mut self, (location, function): (Location, FunctionId), mode: Mode) -> FrameId {
        let Self { recording, names } = self;
        let object = names.functions[function].object;
        let frame = SymbolizedFrame { object, mode, function: Ok(function), line: None };
        let chain = names.inline_chains.push([frame]).into();
        names.frames.push(ResolvedFrame { chain, offset: 0 });
        let machine = names.objects[object].machine;
        recording.frames.push(Frame { machine, location, mode, is_return: false });
        (recording.frames.len() - 1).into()
    }
}
