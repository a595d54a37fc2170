//! perf's ways to set two recordings against each other: the words of `diff -c`.

use std::str::FromStr;

use super::{Comparison, Row, Verdict};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Compute {
    /// The change, with the largest first whatever its sign.
    #[default]
    DeltaAbs,
    /// The change, from the largest growth to the largest fall.
    Delta,
    /// After over before.
    Ratio,
    /// After less before, each times its weight. The earlier one's comes first.
    Weighted([i32; 2]),
}

impl FromStr for Compute {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let weights = || {
            let (before, after) = text.strip_prefix("wdiff:")?.split_once(',')?;
            Some(Self::Weighted([before.parse().ok()?, after.parse().ok()?]))
        };
        match text {
            "delta-abs" => Ok(Self::DeltaAbs),
            "delta" => Ok(Self::Delta),
            "ratio" => Ok(Self::Ratio),
            _ => weights().ok_or("expected delta, delta-abs, ratio or wdiff:N,N"),
        }
    }
}

impl Compute {
    /// Whether it is defined on the sums of periods, and not on shares.
    pub fn is_of_amounts(self) -> bool {
        self.titles().is_some()
    }

    /// The heading and the JSON field of the figure that it adds to each row, if any.
    pub(super) fn titles(self) -> Option<(&'static str, &'static str)> {
        match self {
            Self::DeltaAbs | Self::Delta => None,
            Self::Ratio => Some(("Ratio", "ratio")),
            Self::Weighted(_) => Some(("Weighted", "wdiff")),
        }
    }

    pub(super) fn figure(self, row: &Row) -> Option<f64> {
        let (before, after) = (row.values[0]?, row.values[1]?);
        match self {
            Self::DeltaAbs | Self::Delta => None,
            Self::Ratio => (before > 0.0).then(|| after / before),
            Self::Weighted([old, new]) => Some(after * f64::from(new) - before * f64::from(old)),
        }
    }

    pub(super) fn text(self, row: &Row) -> Option<String> {
        let decimals = if self == Self::Ratio { 6 } else { 0 };
        Some(format!("{:.decimals$}", self.figure(row)?))
    }
}

impl Comparison<'_> {
    pub fn computing(mut self, compute: Compute) -> Self {
        if compute == Compute::Delta {
            // The rows within sampling error stay as they are: only the largest are shown.
            let changed = self.rows.partition_point(|row| row.verdict() != Verdict::Noise);
            self.rows[..changed].sort_by(|a, b| b.size().total_cmp(&a.size()));
        }
        Self { compute, ..self }
    }
}
