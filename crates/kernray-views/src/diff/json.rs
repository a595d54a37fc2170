use std::io::{self, Write};

use serde_json::{Value, json};

use super::{Comparison, Measure, Row, Side};
use crate::json;

impl Comparison<'_> {
    pub fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        let measure = self.measure.to_string().into();
        let [before, after] = self.sides.map(|side| self.json_side(side));
        let rows: Value = self.rows.iter().map(|row| self.json_row(row)).collect();
        json::write(
            out,
            [("measure", measure), ("before", before), ("after", after), ("rows", rows)],
        )
    }

    fn json_side(&self, side: Side) -> Value {
        let (recording, mut value) = (&side.profile.recording, json!({ "path": side.name }));
        if self.measure == Measure::Median {
            value["spans"] = recording.span_count().into();
        } else {
            value["event"] = json!(recording.events[side.event].name);
            value["samples"] = side.whole().samples.into();
        }
        value["notes"] = side.notes.iter().copied().map(json::note).collect();
        value
    }

    fn json_row(&self, row: &Row) -> Value {
        let is_timed = self.measure == Measure::Median;
        let mut value = json!({});
        for &key in self.keys {
            value[if is_timed { "region" } else { key.name() }] = row.subject.part(key).into();
        }
        if let Some(Err(reason)) = row.subject.name {
            (value["sym"], value["reason"]) = (Value::Null, reason.code().into());
        }
        value["unit"] = row.unit.into();
        let counted = if is_timed { "spans" } else { "samples" };
        for (index, side) in ["before", "after"].into_iter().enumerate() {
            value[side] = json!({ "value": row.values[index], counted: row.counts[index] });
        }
        if let Some((_, field)) = self.compute.titles() {
            value[field] = self.compute.figure(row).into();
        }
        value["change"] = row.change.map(|change| change.size).into();
        value["error"] = row.change.map(|change| change.error).into();
        value["verdict"] = row.verdict().to_string().into();
        value
    }
}
