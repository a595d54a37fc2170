//! How far a measurement may be from the truth by chance, and whether two differ by more.
//!
//! The interval of a share or an amount comes from the Chernoff bound. Unlike a normal
//! approximation, that stays right for the many functions that have only a few samples.

use std::ops::AddAssign;

use kernray_model::Sample;
use kernray_model::query::median;

/// How often a whole comparison of two recordings of the same thing may find any change.
pub const FAMILY_WISE_ERROR_RATE: f64 = 0.05;

/// The count of samples, and the sum and the sum of squares of their weights.
#[derive(Clone, Copy, Debug, Default)]
pub struct Moments {
    pub samples: u64,
    pub sum: f64,
    squares: f64,
}

impl Moments {
    /// Without `by_period`, all samples weigh the same.
    pub fn of(sample: &Sample, by_period: bool) -> Self {
        let sum = if by_period { sample.period } else { sample.count } as f64;
        Self { samples: sample.count, sum, squares: sum * sum / sample.count.max(1) as f64 }
    }

    pub fn share_of(self, whole: Self) -> f64 {
        if whole.sum > 0.0 { (self.sum / whole.sum).min(1.0) } else { 0.0 }
    }

    /// The mean of the weights, each weighted by itself.
    fn weighted_mean(self) -> f64 {
        if self.sum > 0.0 { self.squares / self.sum } else { 0.0 }
    }
}

impl AddAssign for Moments {
    fn add_assign(&mut self, other: Self) {
        self.samples += other.samples;
        self.sum += other.sum;
        self.squares += other.squares;
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    pub value: f64,
    low: f64,
    high: f64,
}

/// Makes confidence intervals, all of which together keep to [`FAMILY_WISE_ERROR_RATE`].
#[derive(Clone, Copy)]
pub struct Confidence {
    /// The negative logarithm of the chance that one end of an interval is wrong.
    threshold: f64,
}

impl Confidence {
    pub fn bonferroni(rows: usize) -> Self {
        Self { threshold: (2.0 * rows.max(1) as f64 / FAMILY_WISE_ERROR_RATE).ln() }
    }

    /// In percent.
    pub fn share(self, part: Moments, whole: Moments) -> Estimate {
        let share = part.share_of(whole);
        let rest = (whole.squares - part.squares).max(0.0);
        let weight =
            (1.0 - share) * part.weighted_mean() + share * rest / (whole.sum - part.sum).max(1.0);
        // The effective sample size, and at most Kish's.
        let samples = whole.sum / weight.max(whole.weighted_mean()).max(f64::MIN_POSITIVE);
        let bound = |limit| self.furthest(share, limit, |p| samples * bernoulli_kl(share, p));
        Estimate { value: share, low: bound(0.0), high: bound(1.0) }.scaled(100.0)
    }

    /// In the unit of the periods, taking the count to be Poisson.
    pub fn amount(self, part: Moments, whole: Moments) -> Estimate {
        let weight = part.weighted_mean().max(whole.weighted_mean()).max(1.0);
        let count = part.sum / weight;
        let exponent = |mean: f64| mean - count + relative_entropy(count, mean);
        let bound = |limit| weight * self.furthest(count, limit, exponent);
        Estimate { value: part.sum, low: bound(0.0), high: bound(4.0 * (count + self.threshold)) }
    }

    /// `lengths` are in order, and not empty. Too few of them leave the median unbounded.
    pub fn median(self, lengths: &[u64]) -> Estimate {
        let (median, interval) = median(lengths, (-self.threshold).exp());
        let ends = interval.map(|it| (*it.start() as f64, *it.end() as f64));
        let (low, high) = ends.unwrap_or((0.0, f64::INFINITY));
        Estimate { value: median as f64, low, high }
    }

    /// Bisects for where, on the way to `limit`, the Chernoff exponent reaches the threshold.
    fn furthest(self, mut inside: f64, mut limit: f64, exponent: impl Fn(f64) -> f64) -> f64 {
        for _ in 0..40 {
            let middle = inside.midpoint(limit);
            *(if exponent(middle) <= self.threshold { &mut inside } else { &mut limit }) = middle;
        }
        limit
    }
}

fn relative_entropy(seen: f64, expected: f64) -> f64 {
    if seen > 0.0 { seen * (seen / expected).ln() } else { 0.0 }
}

/// The Kullback-Leibler divergence between two Bernoulli distributions.
fn bernoulli_kl(seen: f64, expected: f64) -> f64 {
    relative_entropy(seen, expected) + relative_entropy(1.0 - seen, 1.0 - expected)
}

impl Estimate {
    pub fn exact(value: f64) -> Self {
        Self { value, low: value, high: value }
    }

    pub fn scaled(self, factor: f64) -> Self {
        Self { value: self.value * factor, low: self.low * factor, high: self.high * factor }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Change {
    pub size: f64,
    /// How much of the size chance could account for.
    pub error: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Verdict {
    Grew,
    Shrank,
    Noise,
    /// A region that only one of the recordings has.
    Added,
    Removed,
}

impl Change {
    /// The errors on the sides that face each other add in quadrature.
    pub fn between([before, after]: [Estimate; 2]) -> Self {
        let size = after.value - before.value;
        let (lower, upper) = if size < 0.0 { (after, before) } else { (before, after) };
        Self { size, error: (lower.high - lower.value).hypot(upper.value - upper.low) }
    }

    pub fn in_percent_of(self, base: f64) -> Self {
        Self { size: 100.0 * self.size / base, error: 100.0 * self.error / base }
    }

    pub fn verdict(self) -> Verdict {
        match self.size {
            size if size > self.error => Verdict::Grew,
            size if -size > self.error => Verdict::Shrank,
            _ => Verdict::Noise,
        }
    }
}
