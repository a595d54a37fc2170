//! An event's samples over time. They are summed and encoded as they come.

use indexmap::IndexMap;
use kernray_model::Spill;
use kernray_model::query::Weight;
use rustc_hash::FxBuildHasher;
use serde_json::{Value, json};

use super::columns::{Column, Columns};

/// A cell is the samples of one task and one stack in one slot of time.
#[derive(Default)]
pub struct Cells {
    by_period: bool,
    slot: u64,
    /// The cells of that slot, by task, stack and period.
    pending: IndexMap<(u32, u32, u64), Weight, FxBuildHasher>,
    columns: [Column; 5],
    spill: Spill,
}

impl Cells {
    /// With `by_period`, samples of unequal periods are never summed.
    pub fn new(by_period: bool, spill: Spill) -> Self {
        Self { by_period, spill, ..Self::default() }
    }

    pub fn add(&mut self, slot: u64, task: u32, stack: u32, weight: Weight) {
        if slot != self.slot {
            self.flush();
            self.slot = slot;
        }
        let period = if self.by_period { weight.period } else { 0 };
        *self.pending.entry((task, stack, period)).or_default() += weight;
    }

    fn flush(&mut self) {
        self.pending.sort_unstable_keys();
        for ((task, stack, _), Weight { samples, period }) in self.pending.drain(..) {
            let cell = [self.slot, task.into(), stack.into(), samples, period];
            self.columns.iter_mut().zip(cell).for_each(|(column, number)| column.push(number));
        }
        self.columns.iter_mut().for_each(|column| column.spill(&self.spill));
    }

    pub fn outline(mut self, columns: &mut Columns) -> Value {
        self.flush();
        let [slot, task, stack, samples, period] = self.columns.map(|it| columns.add(it));
        json!({ "slot": slot, "task": task, "stack": stack, "samples": samples, "period": period })
    }
}
