//! What the page is told, as an outline in JSON and columns of numbers. `profile.js` reads both.

use std::collections::BTreeMap;
use std::io;

use kernray_model::query::{CallTree, NodeKey, StackSum, Weight};
use kernray_model::{EventId, Interner, Line, Note, Profile, Sample};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use super::clock::Clock;
use super::columns::Columns;
use super::{Page, regions};
use crate::explain::Explanation;
use crate::flame::{LEGEND, Label};
use crate::header;
use crate::text::escaped;

pub fn gather(page: &Page) -> io::Result<(Value, Columns)> {
    let &Page { profile, filter, event, title, source } = page;
    let selection = filter.select(profile);
    let samples: Vec<&Sample> = selection.samples(event).collect();

    let mut tree = CallTree::new(profile.recording.machines.len() > 1);
    let (stacks, stack_numbers) = distinct_stacks(profile, &samples);
    let nodes = tree.insert(profile, stacks.iter().copied(), |key| key);
    let spans: Vec<_> = selection.spans().collect();
    let times = samples.iter().map(|sample| sample.time).chain(spans.iter().map(|span| span.time));
    let clock = Clock::spanning(times);
    let notes = profile.notes();
    let mut columns = Columns::default();
    let mut functions = Interner::default();
    let mut function_of = |node| functions.intern(*tree.label(node));
    let distance = |node| tree.parent(node).map_or(0, |parent| node - parent);
    let parents = columns.push(tree.nodes().map(|node| distance(node) as u64));
    let node_functions = columns.push(tree.nodes().map(|node| function_of(node) as u64));

    // A leaf is a node with a source line. Line 0 stands for none.
    let (mut leaves, mut lines) = (Interner::default(), Interner::default());
    let leaf = |(StackSum { stack, .. }, (node, ())): (StackSum<()>, (u32, ()))| {
        let line = profile.names.leaf(stack.leaf).line.as_ref();
        let line = line.map_or(0, |line| 1 + lines.intern((line, function_of(node as usize))));
        leaves.intern((node, line)) as u32
    };
    let leaf_of: Vec<u32> = stacks.into_iter().zip(nodes).map(leaf).collect();
    let mut lanes = BTreeMap::<EventId, BTreeMap<i32, Vec<Bucket>>>::new();
    for (sample, stack) in samples.iter().zip(stack_numbers) {
        let leaf = leaf_of[stack as usize];
        let bucket = Bucket { slot: clock.slot(sample.time), leaf, weight: Weight::of(sample) };
        let cpu = profile.recording.task(sample).cpu;
        lanes.entry(sample.event).or_default().entry(cpu).or_default().push(bucket);
    }

    let mut explanation = Vec::new();
    Explanation::new(profile, filter).write_json(&mut explanation)?;
    let kinds =
        LEGEND.map(|(title, colour)| json!({ "title": title, "colour": colour.to_string() }));
    let events = lanes.into_iter().map(|(id, lanes)| {
        let event = &profile.recording.events[id];
        let lanes: Value = lanes.into_iter().map(|it| lane(it, &mut columns)).collect();
        json!({ "name": event.name, "unit": event.unit, "stacks": event.has_stacks, "lanes": lanes })
    });
    let line = |&(line, function): &(&Line, usize)| {
        json!([*line.file, line.number, function, source(line).as_deref().map(str::trim)])
    };
    let mut outline = json!({
        "title": title,
        "facts": Value::from_iter(header::facts(&profile.recording)),
        "explanation": serde_json::from_slice::<Value>(&explanation)?,
        "kinds": kinds,
        "clock": { "step": clock.step, "slots": clock.slots },
        "events": events.collect::<Value>(),
        "functions": functions.iter().map(|&f| function(f, profile, &notes)).collect::<Value>(),
        "lines": lines.iter().map(line).collect::<Value>(),
        "regions": regions::outline(profile, spans, &clock, &mut columns),
        "nodes": { "parent": parents, "function": node_functions },
        "leaves": {
            "node": columns.push(leaves.iter().map(|&(node, _)| node.into())),
            "line": columns.push(leaves.iter().map(|&(_, line)| line as u64)),
        },
    });
    escape_all(&mut outline);
    Ok((outline, columns))
}

/// The stacks that the page tells apart, and which of them each sample has.
fn distinct_stacks(profile: &Profile, samples: &[&Sample]) -> (Vec<StackSum<()>>, Vec<u32>) {
    let (mut stacks, mut numbers) = (Vec::new(), FxHashMap::default());
    let number = |sample: &&Sample| {
        let chain = profile.names.inline_chain(sample.stack.leaf);
        let key = (profile.recording.task(sample).comm, sample.stack.callers, chain);
        *numbers.entry(key).or_insert_with(|| {
            stacks.push(StackSum::of(sample, ()));
            stacks.len() as u32 - 1
        })
    };
    let numbers = samples.iter().map(number).collect();
    (stacks, numbers)
}

fn function(key: NodeKey, profile: &Profile, notes: &[&Note]) -> Value {
    let label = Label::of(key, profile);
    let note = match key {
        NodeKey::Function(object, Err(reason), _) => {
            notes.iter().position(|it| it.code == reason.code() && it.objects.contains(&object))
        }
        _ => None,
    };
    let colour = label.colour().to_string();
    json!([label.name, label.object, label.machine, label.category as u8, colour, note])
}

/// The samples of one CPU that fell in one slot of time and on one leaf.
struct Bucket {
    slot: u32,
    leaf: u32,
    weight: Weight,
}

fn lane((cpu, mut buckets): (i32, Vec<Bucket>), columns: &mut Columns) -> Value {
    buckets.par_sort_unstable_by_key(|bucket| (bucket.slot, bucket.leaf));
    buckets.dedup_by(|bucket, kept| {
        let is_same = (bucket.slot, bucket.leaf) == (kept.slot, kept.leaf);
        if is_same {
            kept.weight += bucket.weight;
        }
        is_same
    });
    json!({
        "cpu": cpu,
        "slot": columns.push_deltas(buckets.iter().map(|bucket| bucket.slot.into())),
        "leaf": columns.push(buckets.iter().map(|bucket| bucket.leaf.into())),
        "samples": columns.push(buckets.iter().map(|bucket| bucket.weight.samples)),
        "period": columns.push(buckets.iter().map(|bucket| bucket.weight.period)),
    })
}

/// The page shows every string as text, where only control characters could still mislead.
fn escape_all(value: &mut Value) {
    match value {
        Value::String(text) => *text = escaped(text).into_owned(),
        Value::Array(items) => items.iter_mut().for_each(escape_all),
        Value::Object(fields) => fields.values_mut().for_each(escape_all),
        _ => {}
    }
}
