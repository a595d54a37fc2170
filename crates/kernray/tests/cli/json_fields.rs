//! The fields of each JSON document, which scripts rely on. `kept/json-fields.txt` only grows.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::support::*;

const KEPT: &str = include_str!("kept/json-fields.txt");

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

#[test]
fn every_released_field_is_still_written() {
    let mut stream = Kray::new(probe_header());
    stream.region(1, "lock");
    (0..40).for_each(|jitter| _ = stream.span(0, 1, 100 + jitter));
    let lab = crate::example::lab().with("spans.kray", &stream.bytes);
    lab.write("measured.kray", &Kray::new(probe_header()).measured().bytes);
    for section in KEPT.split("\n\n") {
        let (command, fields) = section.split_once('\n').unwrap();
        let mut found = BTreeSet::new();
        paths(&serde_json::from_str(&lab.output(command)).unwrap(), "", &mut found);
        let lost: Vec<_> = fields.split_whitespace().filter(|it| !found.contains(*it)).collect();
        assert!(lost.is_empty(), "`{command}` no longer writes {lost:?}");
    }
}
