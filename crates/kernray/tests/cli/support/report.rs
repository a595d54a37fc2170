//! The output of `report --format json`.

use std::collections::BTreeMap;

use serde_json::Value;

pub struct Report {
    pub json: Value,
}

impl Report {
    pub fn parse(text: &str) -> Self {
        Self { json: serde_json::from_str(text).unwrap() }
    }

    pub fn samples(&self) -> u64 {
        self.json["samples"].as_u64().unwrap()
    }

    pub fn rows(&self) -> impl Iterator<Item = &Value> {
        let events = self.json["events"].as_array().unwrap();
        events.iter().flat_map(|event| event["rows"].as_array().unwrap())
    }

    /// Sums the rows by some of their keys. A missing name reads `(reason)`.
    pub fn counts(&self, keys: &str) -> BTreeMap<String, u64> {
        let mut counts = BTreeMap::new();
        for row in self.rows() {
            let cell = |key| match &row[key] {
                Value::String(text) => text.clone(),
                Value::Null => format!("({})", row["reason"].as_str().unwrap()),
                other => other.to_string(),
            };
            let cells: Vec<String> = keys.split(',').map(cell).collect();
            *counts.entry(cells.join(" ")).or_default() += row["samples"].as_u64().unwrap();
        }
        counts
    }

    /// The counts as lines of `cell cell: samples`, in alphabetical order.
    pub fn by(&self, keys: &str) -> Vec<String> {
        self.counts(keys).iter().map(|(cells, samples)| format!("{cells}: {samples}")).collect()
    }

    pub fn names(&self) -> Vec<String> {
        self.by("sym")
    }

    pub fn unnamed(&self) -> u64 {
        let unnamed = self.rows().filter(|row| row["sym"].is_null());
        unnamed.map(|row| row["samples"].as_u64().unwrap()).sum()
    }

    pub fn notes(&self) -> impl Iterator<Item = &Value> {
        self.json["notes"].as_array().unwrap().iter()
    }

    pub fn warnings(&self) -> Vec<&Value> {
        self.notes().filter(|note| note["severity"] == "warning").collect()
    }

    #[track_caller]
    pub fn note(&self, code: &str) -> &Value {
        let Some(note) = self.notes().find(|note| note["code"] == code) else {
            panic!("no note is {code}: {:#}", self.json["notes"])
        };
        note
    }

    #[track_caller]
    pub fn fix(&self, code: &str) -> &str {
        self.note(code)["fix"].as_str().expect("the note offers a fix")
    }
}
