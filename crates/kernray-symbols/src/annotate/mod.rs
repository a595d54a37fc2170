//! Spreads a function's samples over its instructions and source lines.

mod disassemble;
mod references;
mod source_text;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use kernray_model::query::{Filter, Weight};
use kernray_model::{
    Annotation, EventId, FrameId, FunctionId, Instruction, Line, LinkAddress, Note, Profile,
    SourceLine,
};

pub use self::source_text::{SourceRoot, SourceText};
use crate::Style;
use crate::bind::{Binder, Bindings, ObjectCode};
use crate::dwarf::SourceLocation;

pub struct Annotator<'a> {
    profile: &'a Profile,
    style: Style,
    binder: Binder<'a>,
    source: SourceText,
    /// Each frame's own samples that pass the filter, by event.
    weights: BTreeMap<(EventId, FrameId), Weight>,
    wholes: Vec<Weight>,
}

/// A real function that holds some of the annotated code.
struct RealFunction {
    id: FunctionId,
    range: Range<LinkAddress>,
    samples: BTreeMap<LinkAddress, Weight>,
    frames: Vec<(LinkAddress, FrameId)>,
}

impl<'a> Annotator<'a> {
    /// `bindings` and `style` are those that the profile was resolved with.
    pub fn new(
        profile: &'a Profile,
        bindings: &'a Bindings,
        style: Style,
        filter: &Filter,
    ) -> Self {
        let (recording, selection) = (&profile.recording, filter.select(profile));
        let mut weights = BTreeMap::<_, Weight>::new();
        let mut wholes = vec![Weight::default(); recording.events.len()];
        for sample in &recording.samples {
            wholes[sample.event.index()] += Weight::of(sample);
            if selection.has_context(sample) {
                *weights.entry((sample.event, sample.stack.leaf)).or_default() +=
                    Weight::of(sample);
            }
        }
        let binder = Binder::new(bindings, recording, false);
        Self { profile, style, binder, source: SourceText::default(), weights, wholes }
    }

    /// Looks for source code in these places first.
    pub fn with_source_from(self, roots: &[SourceRoot]) -> Self {
        Self { source: SourceText::new(roots), ..self }
    }

    /// Whatever cannot be found is left out, with a note.
    pub fn annotate(&mut self, function: FunctionId, event: EventId) -> Annotation {
        let names = &self.profile.names;
        let whole = self.wholes[event.index()];
        let mut annotation = Annotation { function, event, whole, ..Annotation::default() };
        let frames: Vec<FrameId> = (0..names.frames.len())
            .map(FrameId::from)
            .filter(|&frame| names.symbolized(frame).iter().any(|it| it.function == Ok(function)))
            .collect();
        let code = frames.first().and_then(|&frame| self.binder.code_of(frame));
        let real_functions = self.real_functions(&frames, event, code.as_deref());
        let instructions =
            real_functions.iter().flat_map(|real| instructions(real, code.as_deref()));
        annotation.instructions = instructions.collect();
        if let Some(dwarf) = code.as_ref().and_then(|code| code.bound.dwarf()) {
            let (locations, note) =
                dwarf.locate(annotation.instructions.iter().map(|it| it.address));
            self.add_lines(&mut annotation, locations);
            annotation.notes.extend(note);
        }
        if let Some(file) = code.as_ref().map(|code| &code.bound.file) {
            for instruction in &mut annotation.instructions {
                instruction.address = file.stated(instruction.address);
                instruction.destination = instruction.destination.map(|it| file.stated(it));
            }
        }
        annotation.weight = annotation.instructions.iter().map(|it| it.weight).sum();
        annotation.notes.extend(self.notes_on_missing(&annotation, code.as_deref()));
        annotation
    }

    fn real_functions(
        &self,
        frames: &[FrameId],
        event: EventId,
        code: Option<&ObjectCode>,
    ) -> Vec<RealFunction> {
        let Profile { recording, names } = self.profile;
        let mut real_functions = BTreeMap::new();
        for &frame in frames {
            let real = names.symbolized(frame).last();
            let Some(Ok(id)) = real.map(|real| real.function) else { continue };
            let bound = code.map(|code| &code.bound);
            let thumb = bound.map_or(0, |bound| bound.thumb_bit());
            let linked = bound.and_then(|bound| bound.link(recording.frames[frame].location));
            let address =
                linked.map_or(recording.frames[frame].location.number(), |it| it.0) & !thumb;
            let start = LinkAddress(address.wrapping_sub(names.offset(frame)));
            let hit = bound.and_then(|bound| bound.find(LinkAddress(start.0 | thumb)));
            let range = start..hit.map_or(start, |hit| LinkAddress(hit.range().end.0 & !thumb));
            let real = real_functions.entry(start).or_insert(RealFunction {
                id,
                range,
                samples: BTreeMap::new(),
                frames: Vec::new(),
            });
            real.frames.push((LinkAddress(address), frame));
            if let Some(&weight) = self.weights.get(&(event, frame)) {
                *real.samples.entry(LinkAddress(address)).or_default() += weight;
            }
        }
        real_functions.into_values().collect()
    }

    /// Also drops the instructions around the copies of an inlined function.
    fn add_lines(&mut self, annotation: &mut Annotation, locations: Vec<SourceLocation>) {
        let subject = &self.profile.names.functions[annotation.function];
        let (mut weights, mut keys) = (BTreeMap::<_, Weight>::new(), Vec::new());
        let mut locations = locations.into_iter();
        annotation.instructions.retain(|instruction| {
            let SourceLocation { inlined, line } = locations.next().unwrap_or_default();
            let is_subject = |raw: &String| *raw == subject.name || subject.aliases.contains(raw);
            let depth = inlined.iter().position(|(function, _)| is_subject(&function.name));
            let depth = if subject.inlined { depth } else { Some(inlined.len()) };
            let (name, line) = match inlined.into_iter().next() {
                Some((function, line)) => (Some(function.name.clone()), line),
                None => (None, line),
            };
            let name = name.filter(|_| depth != Some(0));
            let key = depth.and(line).map(|line| (line, name));
            if let Some(key) = &key {
                *weights.entry(key.clone()).or_default() += instruction.weight;
            }
            let is_kept = depth.is_some() || !instruction.weight.is_empty();
            keys.extend(is_kept.then_some(key));
            is_kept
        });

        let ranked: BTreeSet<_> = weights.iter().map(|(key, &it)| (Reverse(it), key)).collect();
        let ranks: BTreeMap<_, _> = ranked.iter().map(|it| it.1).zip(0..).collect();
        for (instruction, key) in annotation.instructions.iter_mut().zip(keys) {
            instruction.line = key.map(|key| ranks[&key]);
        }
        let source_line =
            |(Reverse(weight), (line, name)): (_, &(Line, Option<String>))| SourceLine {
                inlined: name.as_ref().map(|name| self.style.spell(vec![name.as_bytes()]).0),
                text: self.source.line(line),
                line: line.clone(),
                weight,
            };
        annotation.lines = ranked.into_iter().map(source_line).collect();
    }

    fn notes_on_missing(&self, annotation: &Annotation, code: Option<&ObjectCode>) -> Vec<Note> {
        let names = &self.profile.names;
        let object = &names.objects[names.functions[annotation.function].object].name;
        let mut notes = Vec::new();
        let arch = code.and_then(|code| code.image.as_ref()?.0.arch());
        match arch.filter(|&arch| !disassemble::knows(arch)) {
            _ if annotation.has_code() => {}
            Some(arch) => {
                notes.push(Note::info("no-code", format!("{arch} code cannot be disassembled")))
            }
            None => notes.push(
                Note::info("no-code", format!("no file with the code of {object} was found"))
                    .fix("give its ELF file, module or boot image with `--symbols-from FILE`"),
            ),
        }
        if annotation.lines.is_empty() {
            let fix = "compile with `-g`, or give the debug file with `--symbols-from FILE`";
            let message = format!("no debug information has lines for this code in {object}");
            notes.push(Note::info("no-lines", message).fix(fix));
        }
        let unread = annotation.lines.iter().filter(|line| line.text.is_none());
        let unread: Vec<_> = unread.map(|line| &*line.line.file).collect();
        if let Some(hottest) = unread.first() {
            let message = match unread.iter().collect::<BTreeSet<_>>().len() {
                1 => format!("the source file {hottest} was not found"),
                count => format!("{count} source files were not found, such as {hottest}"),
            };
            let fix = "name the folder of the source with `--source-from [OLD=]DIR`";
            notes.push(Note::info("no-source", message).fix(fix));
        }
        notes
    }
}

/// A real function's instructions with their samples, or just the sampled addresses.
fn instructions(real: &RealFunction, code: Option<&ObjectCode>) -> Vec<Instruction> {
    let instruction = |address: LinkAddress| Instruction {
        address,
        within: real.id,
        offset: address.0.wrapping_sub(real.range.start.0),
        text: None,
        target: None,
        destination: None,
        line: None,
        frames: Vec::new(),
        weight: Weight::default(),
    };
    let mut samples = real.samples.clone();
    let mut instructions = Vec::new();
    if let Some((image, file)) = code.and_then(|code| code.image.as_ref()) {
        let range = file.own_address(real.range.start)..file.own_address(real.range.end);
        for decoded in disassemble::function(image, range) {
            let address = file.bound_address(decoded.address);
            // Patching at run time can move the bounds between instructions.
            let inside = address..LinkAddress(address.0.saturating_add(decoded.len));
            let hit: Vec<_> = samples.range(inside).map(|(&address, _)| address).collect();
            instructions.push(Instruction {
                text: Some(decoded.text),
                target: decoded.target,
                destination: decoded.destination.map(|it| file.bound_address(it)),
                weight: hit.iter().filter_map(|address| samples.remove(address)).sum(),
                ..instruction(address)
            });
        }
    }
    for &(address, frame) in &real.frames {
        let after = instructions.partition_point(|instruction| instruction.address <= address);
        if let Some(instruction) = instructions[..after].last_mut() {
            instruction.frames.push(frame);
        }
    }
    let undecoded = |(address, weight)| Instruction { weight, ..instruction(address) };
    instructions.extend(samples.into_iter().map(undecoded));
    instructions
}
