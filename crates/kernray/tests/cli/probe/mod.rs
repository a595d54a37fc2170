//! The probe from end to end: in the kernels of `guests/probe`, and in this very process.

mod chains;
mod host;
mod kernels;
mod leaves;
mod symtab;
mod triggers;

use serde_json::Value;

use crate::support::Lab;

fn spans(lab: &Lab) -> Value {
    serde_json::from_str(&lab.output("spans --format json profile.kray")).unwrap()
}

/// The entry of a list that has this value.
#[track_caller]
fn entry<'a>(list: &'a Value, key: &str, value: &str) -> &'a Value {
    let found = list.as_array().unwrap().iter().find(|entry| entry[key] == value);
    found.unwrap_or_else(|| panic!("no {key} is {value} in {list:#}"))
}
