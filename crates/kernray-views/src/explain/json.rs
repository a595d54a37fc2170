use std::io::{self, Write};

use serde_json::{Value, json};

use super::{Coverage, Explanation, provenance, unnamed_and_all};
use crate::json;

impl Explanation<'_> {
    pub fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        let machines = self.machines.iter().map(|(machine, objects)| {
            let (unnamed, samples) = unnamed_and_all(objects);
            json!({
                "machine": machine.role.to_string(),
                "samples": samples,
                "unnamed": unnamed,
                "objects": objects.iter().map(object).collect::<Value>(),
            })
        });
        json::write_about(out, self.profile, [("machines", machines.collect())])
    }
}

fn object(coverage: &Coverage) -> Value {
    let reasons = coverage.unnamed.iter().map(|(reason, &samples)| (reason.code(), samples));
    let mut value = json!({
        "dso": coverage.object.name,
        "samples": coverage.samples,
        "unnamed": coverage.unnamed_samples(),
        "reasons": reasons.collect::<Value>(),
    });
    provenance::add_json(&mut value, coverage.object);
    value
}
