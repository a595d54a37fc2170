//! What the page is told, as an outline in JSON and columns of numbers. `profile.js` reads both.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::io::{self, Write};

use itertools::Itertools;
use kernray_model::query::{CallTree, Filter, NodeKey, StackSum, StackSums, Weight};
use kernray_model::{
    EventId, FrameId, Interner, IntervalKind, Line, Note, Profile, Recording, Sample, Task,
    TimedSample,
};
use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use super::cells::Cells;
use super::clock::Clock;
use super::columns::{Column, Columns};
use super::document;
use crate::explain::Explanation;
use crate::flame::{LEGEND, Label};
use crate::{header, json};

/// One recording on a page. A comparison has two.
pub struct Part<'a> {
    pub name: &'a str,
    pub profile: &'a Profile,
    pub filter: &'a Filter,
    /// All of them, if none is named.
    pub event: Option<EventId>,
    pub clock: Clock,
    /// Then the page works out the sampling error, which depends on each sample's period.
    pub is_compared: bool,
    /// The instruction of the page's listings that each frame lies in, counted from 1.
    pub instructions: FxHashMap<FrameId, u32>,
}

/// A command, a thread, a CPU, and labels with their values.
type PageTask<'a> = (&'a str, i32, i32, Vec<(&'a str, String)>);

/// `F` tells functions apart, and so decides which are the same in two recordings.
pub struct Data<'a, F> {
    shows_machines: bool,
    tree: CallTree<F>,
    /// Of each node of the tree.
    node_functions: Vec<u32>,
    functions: Interner<F>,
    /// Why a function has no name.
    notes: FxHashMap<F, &'a Note>,
    /// Each with the function that its samples count for.
    lines: Interner<(&'a Line, u32)>,
    tasks: Interner<PageTask<'a>>,
    /// A node, a line and an instruction, where 0 stands for no line or no instruction.
    stacks: Vec<[u32; 3]>,
    events: Vec<Value>,
    recordings: Vec<Value>,
    pub columns: Columns,
}

impl<'a, F: Hash + Eq + Clone> Data<'a, F> {
    pub fn new(shows_machines: bool) -> Self {
        Self {
            shows_machines,
            tree: CallTree::new(shows_machines),
            node_functions: Vec::new(),
            functions: Interner::default(),
            notes: FxHashMap::default(),
            lines: Interner::default(),
            tasks: Interner::default(),
            stacks: Vec::new(),
            events: Vec::new(),
            recordings: Vec::new(),
            columns: Columns::default(),
        }
    }

    pub fn function(&mut self, function: F) -> usize {
        self.functions.intern(function)
    }

    pub fn task(&mut self, recording: &'a Recording, task: &Task) -> u32 {
        let &Task { comm, tid, cpu, labels, .. } = task;
        let labels = recording.labels.of(labels).map(|(name, value)| (name, value.to_string()));
        self.tasks.intern((&recording.comms[comm], tid, cpu, labels.collect())) as u32
    }

    /// Those that have samples.
    pub fn lines(&self) -> impl Iterator<Item = &'a Line> {
        self.lines.iter().map(|&(line, _)| line)
    }

    pub fn add(&mut self, part: &Part<'a>, identify: impl Fn(NodeKey) -> F) -> io::Result<()> {
        let stacks = self.add_samples(part)?;
        self.add_stacks(part, stacks, &identify);
        self.add_notes(part.profile, identify);
        let mut explanation = Vec::new();
        Explanation::new(part.profile, part.filter).write_json(&mut explanation)?;
        self.recordings.push(json!({
            "name": part.name,
            "facts": Value::from_iter(header::facts(&part.profile.recording)),
            "explanation": serde_json::from_slice::<Value>(&explanation)?,
        }));
        Ok(())
    }

    /// Returns the stacks that the page tells apart, in the order in which the cells number them.
    fn add_samples(&mut self, part: &Part<'a>) -> io::Result<Vec<StackSum>> {
        let Profile { recording, names } = part.profile;
        let (mut stacks, first_stack) = (StackSums::default(), self.stacks.len() as u32);
        let mut tasks = vec![None; recording.tasks.len()];
        let mut events = BTreeMap::<EventId, Cells>::new();
        let mut wholes = vec![Whole::default(); recording.events.len()];
        // The latest command of each sum's samples, and their stack.
        let mut known = vec![None; recording.samples.len()];
        let selection = part.filter.select(part.profile);
        let mut add = |TimedSample { sample, sum, .. }: &TimedSample| {
            wholes[sample.event.index()].add(sample);
            if !selection.has_of(part.event, sample) {
                return;
            }
            let (task, leaf, known) =
                (recording.task(sample), sample.stack.leaf, &mut known[*sum as usize]);
            known.take_if(|(comm, _)| *comm != task.comm);
            let &mut (_, stack) = known.get_or_insert_with(|| {
                let place = (names.inline_chain(leaf), part.instructions.get(&leaf).copied());
                (
                    task.comm,
                    stacks.add((task.comm, sample.stack.callers, place), sample, Weight::default()),
                )
            });
            let task =
                *tasks[sample.task.index()].get_or_insert_with(|| self.task(recording, task));
            let new = || Cells::new(part.is_compared, recording.timeline.spill.clone());
            let cells = events.entry(sample.event).or_insert_with(new);
            cells.add(part.clock.slot(sample.time), task, first_stack + stack, Weight::of(sample));
        };
        recording.read_timeline(|batch| {
            batch.iter().for_each(&mut add);
            Ok(())
        })?;
        // A comparison needs both of its sides, even if the filters leave nothing of one.
        if let Some(event) = part.event {
            events.entry(event).or_default();
        }
        for (id, cells) in events {
            let event = &recording.events[id];
            self.events.push(json!({
                "name": event.name,
                "unit": event.unit,
                "stacks": event.has_stacks,
                "isInterval": event.interval.is_some_and(|kind| kind != IntervalKind::VmExitHost),
                "whole": wholes[id.index()].outline(),
                "cells": cells.outline(&mut self.columns),
            }));
        }
        Ok(stacks.into_vec())
    }

    fn add_stacks(
        &mut self,
        part: &Part<'a>,
        stacks: Vec<StackSum>,
        identify: impl Fn(NodeKey) -> F,
    ) {
        let with_leaf = |StackSum { task, stack, .. }| StackSum { task, stack, weight: stack.leaf };
        let ends = self.tree.insert(part.profile, stacks.into_iter().map(with_leaf), identify);
        for node in self.tree.nodes().skip(self.node_functions.len()) {
            self.node_functions.push(self.functions.intern(self.tree.label(node).clone()) as u32);
        }
        for (node, leaf) in ends {
            let line = part.profile.names.leaf(leaf).line.as_ref();
            let function = self.node_functions[node as usize];
            let line = line.map_or(0, |line| 1 + self.lines.intern((line, function)) as u32);
            self.stacks.push([node, line, part.instructions.get(&leaf).copied().unwrap_or(0)]);
        }
    }

    fn add_notes(&mut self, profile: &'a Profile, identify: impl Fn(NodeKey) -> F) {
        let mut notes = FxHashMap::default();
        for note in profile.notes().into_iter().chain(&profile.names.minor_notes) {
            for &object in &note.objects {
                notes.entry((object, note.code)).or_insert(note);
            }
        }
        let unnamed = profile.names.inline_chains.items().iter().filter_map(|frame| {
            let note = notes.get(&(frame.object, frame.function.err()?.code()))?;
            Some((NodeKey::of_frame(frame, profile), *note))
        });
        self.notes.extend(unnamed.unique_by(|it| it.0).map(|(key, note)| (identify(key), note)));
    }

    /// `outline` holds the title, the clock and all else that is not about samples.
    pub fn write(
        mut self,
        out: &mut dyn Write,
        mut outline: Value,
        label: impl Fn(&F) -> Label,
    ) -> io::Result<()> {
        let mut notes = Interner::default();
        let function = |function: &F| {
            let note = self.notes.get(function).map(|&note| notes.intern(note));
            let label = label(function);
            let colour = label.colour().to_string();
            json!([label.name, label.object, label.machine, label.category as u8, colour, note])
        };
        outline["functions"] = self.functions.iter().map(function).collect();
        outline["notes"] = notes.iter().map(|note| json::note(note)).collect();
        let kind = |(title, colour)| json!({ "title": title, "colour": format!("{colour}") });
        outline["kinds"] = LEGEND.into_iter().map(kind).collect();
        let line = |(line, function): &(&Line, u32)| json!([*line.file, line.number, function]);
        outline["lines"] = self.lines.iter().map(line).collect();
        outline["tasks"] = self.tasks.iter().map(|task| json!(task)).collect();
        outline["hasMachines"] = self.shows_machines.into();
        outline["events"] = self.events.into();
        outline["recordings"] = self.recordings.into();

        let distance = |node| self.tree.parent(node).map_or(0, |parent| (node - parent) as u64);
        outline["nodes"] = json!({
            "parent": self.columns.add(self.tree.nodes().map(distance).collect()),
            "function": self.columns.add(self.node_functions.into_iter().map(u64::from).collect()),
        });
        let column = |part: usize| Column::from_iter(self.stacks.iter().map(|it| it[part].into()));
        let [node, line, instruction] = [0, 1, 2].map(|part| self.columns.add(column(part)));
        outline["stacks"] = json!({ "node": node, "line": line, "instruction": instruction });
        document::write(out, outline, &self.columns)
    }
}

/// All of an event's samples, whatever the filter. The squares tell the sampling error.
#[derive(Clone, Copy, Default)]
struct Whole {
    weight: Weight,
    squares: f64,
}

impl Whole {
    fn add(&mut self, sample: &Sample) {
        self.weight += Weight::of(sample);
        self.squares += (sample.period as f64).powi(2) / sample.count.max(1) as f64;
    }

    fn outline(self) -> Value {
        let Self { weight, squares } = self;
        json!({ "samples": weight.samples, "period": weight.period, "squares": squares })
    }
}
