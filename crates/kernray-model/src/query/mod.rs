//! Sums a profile into tables and trees. Every view draws these, so their numbers agree.

mod call_tree;
mod calls;
mod classes;
mod filter;
mod graph;
mod key;
mod lengths;
mod rows;
mod stacks;
mod table;
mod timings;

pub use call_tree::{CallTree, Category, NodeKey};
pub use calls::{CallCounts, Callable};
pub use filter::{Filter, Selection};
pub use graph::{Branch, Direction, Form, Graph};
pub use key::{Cell, Key};
pub use lengths::Lengths;
pub use stacks::{Cost, StackSum, StackSums, attribute, sum_stacks};
pub use table::{Measure, Query, Row, Table};
pub use timings::{Bin, Instability, Timing, median};

use crate::Sample;

/// How much of a profile something accounts for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Weight {
    pub period: u64,
    pub samples: u64,
}

impl Weight {
    #[inline]
    pub fn of(sample: &Sample) -> Self {
        Self { period: sample.period, samples: sample.count }
    }

    /// An interval's shorter phases have time but no count, so the count alone does not tell.
    pub fn is_empty(self) -> bool {
        self == Self::default()
    }

    /// By period, which is right when samples weigh differently; by count if there is none.
    pub fn percent_of(self, whole: Self) -> f64 {
        match whole {
            Self { period: 0, samples: 0 } => 0.0,
            Self { period: 0, .. } => 100.0 * self.samples as f64 / whole.samples as f64,
            _ => 100.0 * self.period as f64 / whole.period as f64,
        }
    }
}

impl std::ops::AddAssign for Weight {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.period = self.period.saturating_add(other.period);
        self.samples += other.samples;
    }
}

impl std::iter::Sum for Weight {
    fn sum<I: Iterator<Item = Self>>(weights: I) -> Self {
        weights.fold(Self::default(), |mut sum, weight| {
            sum += weight;
            sum
        })
    }
}
