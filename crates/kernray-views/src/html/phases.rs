//! What each thread was doing in each slot of time: running, waiting, or in its guest.

use kernray_model::query::{NodeKey, Selection, Weight};
use kernray_model::{Phase, Stretch, Task};
use serde_json::{Value, json};
use strum::VariantArray;

use super::cells::Cells;
use super::clock::Clock;
use super::data::Data;

/// In these cells the stack is a phase, the period is time, and the samples are how many whole
/// slots that time fills. So a long wait is three cells, and a burst of short ones only a few.
pub fn phases<'a>(selection: &Selection<'a>, clock: Clock, data: &mut Data<'a, NodeKey>) -> Value {
    let mut cells = Cells::default();
    for &Stretch { task, start, length, phase } in selection.stretches() {
        let task = data.task(&selection.profile.recording, &Task { cpu: -1, ..task });
        for (slot, samples, period) in clock.cut(start, length) {
            cells.add(slot, task, phase as u32, Weight { samples, period });
        }
    }
    let names: Value = Phase::VARIANTS.iter().map(|phase| phase.name()).collect();
    json!({ "names": names, "cells": cells.outline(&mut data.columns) })
}
