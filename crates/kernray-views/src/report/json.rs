use std::io::{self, Write};

use kernray_model::query::{Cell, Row, Table};
use serde_json::{Value, json};

use super::{Report, function_of, object_of};
use crate::label::MachineNames;
use crate::{header, json, label};

impl Report<'_> {
    pub fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        let recording = &self.profile.recording;
        let machines = label::machine_names(self.profile);
        let event = |table: &Table| {
            let event = &recording.events[table.event];
            let mut value = json!({ "name": event.name, "unit": event.unit });
            if let Some(method) = event.method {
                value["method"] = method.code.into();
            }
            value["rows"] = table.rows.iter().map(|row| self.json_row(row, &machines)).collect();
            value
        };
        let header = self.layout.header.then(|| ("header", header::json(recording)));
        let events = ("events", self.tables.iter().map(event).collect());
        json::write_about(out, self.profile, header.into_iter().chain([events]))
    }

    fn json_row(&self, row: &Row, machines: &MachineNames) -> Value {
        let names = &self.profile.names;
        let mut value = json!({});
        for (key, cell) in self.query.keys.iter().zip(&row.cells) {
            value[key.name()] = match cell {
                Cell::Number(number) if *number != -1 => json!(number),
                Cell::Label(Some(kernray_model::Value::Number(number))) => json!(number),
                _ => label::cell(self.profile, cell).into(),
            };
            if let Some(&name) = machines.get(cell) {
                value["machine_name"] = name.into();
            }
        }
        match function_of(row) {
            Some(Err(reason)) => value["reason"] = reason.code().into(),
            Some(Ok(id)) if names.functions[id].inlined => value["inlined"] = true.into(),
            _ => {}
        }
        value["samples"] = row.own.samples.into();
        value["period"] = row.own.period.into();
        if self.query.children {
            value["total_samples"] = row.total.samples.into();
            value["total_period"] = row.total.period.into();
        }
        if self.layout.sources {
            value["source"] = object_of(row).map(|id| json::source(&names.objects[id])).into();
        }
        value
    }
}
