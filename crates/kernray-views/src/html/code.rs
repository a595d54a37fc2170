//! Source text and instructions, which a page holds only if they were asked for.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use kernray_model::query::{NodeKey, Selection};
use kernray_model::{Annotation, EventId, FrameId, FunctionId, Instruction, Line, Profile};
use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use super::data::Data;
use crate::json;

/// How many functions have their instructions in a page.
const MOST_LISTINGS: usize = 200;
/// How many lines are kept on each side of one that has samples or instructions.
const NEIGHBOURS: u32 = 8;

/// The functions that are worth annotating for a page, each with an event that fell in it.
pub fn hottest_functions(
    selection: &Selection,
    event: Option<EventId>,
) -> Vec<(FunctionId, EventId)> {
    let names = &selection.profile.names;
    let mut counts = FxHashMap::default();
    for sample in selection.samples(event) {
        let real = names.symbolized(sample.stack.leaf).last();
        if let Some(Ok(function)) = real.map(|frame| frame.function) {
            let (count, event) = counts.entry(function).or_insert((0, sample.event));
            (*count, *event) = (*count + sample.count, sample.event.min(*event));
        }
    }
    let hottest = counts.into_iter().k_smallest_by_key(MOST_LISTINGS, |&(id, (count, _))| {
        let function = &names.functions[id];
        (Reverse(count), &function.name, &names.objects[function.object].path, function.address)
    });
    hottest.map(|(function, (_, event))| (function, event)).collect()
}

/// Those that could be disassembled.
fn decoded(annotation: &Annotation) -> impl Iterator<Item = &Instruction> {
    annotation.instructions.iter().filter(|instruction| instruction.text.is_some())
}

/// Numbers the instructions of all listings from 1.
pub fn instructions_by_frame(annotations: &[Annotation]) -> FxHashMap<FrameId, u32> {
    let numbered = annotations.iter().flat_map(decoded).zip(1..);
    numbered.flat_map(|(it, number)| it.frames.iter().map(move |&frame| (frame, number))).collect()
}

pub fn listings(profile: &Profile, annotations: &[Annotation], data: &mut Data<NodeKey>) -> Value {
    let frames = || profile.names.inline_chains.items().iter();
    let listing = |annotation: &Annotation| {
        let own = frames().filter(|frame| frame.function == Ok(annotation.function));
        let keys = own.map(|frame| NodeKey::of_frame(frame, profile)).unique();
        let lines = annotation.lines.iter().map(|it| json!([*it.line.file, it.line.number]));
        let instructions = decoded(annotation).map(|it| json!([it.offset, it.text, it.line]));
        json!({
            "functions": keys.map(|key| data.function(key)).collect::<Value>(),
            "lines": lines.collect::<Value>(),
            "instructions": instructions.collect::<Value>(),
            "notes": annotation.notes.iter().map(json::note).collect::<Value>(),
        })
    };
    annotations.iter().map(listing).collect()
}

/// The text of these lines and of their neighbours, as numbered lines under each file's name.
pub fn excerpts<'a>(
    lines: impl Iterator<Item = &'a Line>,
    source: &dyn Fn(&Line) -> Option<String>,
) -> Value {
    let mut wanted = BTreeMap::<_, BTreeSet<u32>>::new();
    for Line { file, number } in lines.filter(|line| source(line).is_some()) {
        let around = number.saturating_sub(NEIGHBOURS)..=number.saturating_add(NEIGHBOURS);
        wanted.entry(file).or_default().extend(around);
    }
    let excerpts = wanted.into_iter().map(|(file, numbers)| {
        let line = |number| Some(json!([number, source(&Line { file: file.clone(), number })?]));
        json!([**file, numbers.into_iter().filter_map(line).collect::<Value>()])
    });
    excerpts.collect()
}
