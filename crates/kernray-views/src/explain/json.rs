use std::io::{self, Write};

use serde_json::{Value, json};

use super::{Explanation, Standing, provenance, stake};
use crate::json;

impl Explanation<'_> {
    pub fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        let machines = self.machines.iter().map(|(machine, objects)| {
            let (unnamed, samples) = stake(objects);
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

fn object(standing: &Standing) -> Value {
    let reasons = standing.unnamed.iter().map(|(reason, &samples)| (reason.code(), samples));
    let mut value = json!({
        "dso": standing.object.name,
        "samples": standing.samples,
        "unnamed": standing.unnamed_samples(),
        "reasons": reasons.collect::<Value>(),
    });
    provenance::add_json(&mut value, standing.object);
    value
}
