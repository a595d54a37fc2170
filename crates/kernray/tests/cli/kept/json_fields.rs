//! The fields of each JSON document, which scripts rely on. A paragraph of `json-fields.txt` is a
//! command, and fields that it writes.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Deserializer, Value};

use crate::intervals::{intel_lab, interrupts, two_lock_waits};
use crate::support::*;

const KEPT: &str = include_str!("json-fields.txt");

/// The commands that need a compiler name this file.
const COMPILED: &str = "m.ko";

/// Such as `events.rows.sym`; lists add nothing to a path.
fn paths(value: &Value, path: &str, found: &mut BTreeSet<String>) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| paths(item, path, found)),
        Value::Object(fields) => {
            for (name, value) in fields {
                found.insert(format!("{path}{name}"));
                paths(value, &format!("{path}{name}."), found);
            }
        }
        _ => {}
    }
}

/// Each command must write its own fields, and none that no command of its name lists.
fn check(lab: &Lab, is_chosen: impl Fn(&str) -> bool) {
    let sections = || KEPT.split("\n\n").map(|section| section.split_once('\n').unwrap());
    let name = |command: &'static str| command.split(' ').next().unwrap();
    let mut listed = BTreeMap::<_, BTreeSet<_>>::new();
    for (command, fields) in sections() {
        for field in fields.split_whitespace() {
            let parents = field.match_indices('.').map(|(dot, _)| &field[..dot]);
            listed.entry(name(command)).or_default().extend(parents.chain([field]));
        }
    }
    let mut faults = Vec::new();
    for (command, fields) in sections().filter(|(command, _)| is_chosen(command)) {
        let mut found = BTreeSet::new();
        for document in Deserializer::from_str(&lab.output(command)).into_iter() {
            paths(&document.unwrap(), "", &mut found);
        }
        let lost = fields.split_whitespace().filter(|it| !found.contains(*it));
        faults.extend(lost.map(|field| format!("`{command}` no longer writes {field}")));
        let new = found.iter().filter(|it| !listed[name(command)].contains(it.as_str()));
        faults.extend(new.map(|field| format!("`{command}` writes {field}; add it to the list")));
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn the_fields_are_those_on_the_list() {
    let mut stream = Kray::new(probe_header());
    stream.region(1, "lock");
    (0..40).for_each(|jitter| _ = stream.span(0, 1, 100 + jitter));
    let recorded = |lab: Lab| std::fs::read(lab.path("perf.data")).unwrap();
    let lab = crate::example::lab()
        .with("spans.kray", &stream.bytes)
        .with("measured.kray", include_bytes!("measured.kray"))
        .with("exits.data", recorded(intel_lab()))
        .with("locks.data", recorded(two_lock_waits()))
        .with("interrupts.data", recorded(interrupts()))
        .with("guests.kray", include_bytes!("guests.kray"))
        .with("linux.kray", include_bytes!("linux.kray"))
        .with("plugin.kray", include_bytes!("plugin.kray"));
    check(&lab, |command| !command.contains(COMPILED));
}

#[test]
#[ignore = "needs clang"]
fn so_are_those_that_need_dwarf() {
    check(&crate::source::sampled_module(), |command| command.contains(COMPILED));
}
