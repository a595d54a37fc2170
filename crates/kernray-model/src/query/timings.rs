//! How long each region takes, and how far that can be trusted.
//!
//! Timings have a floor and a long tail, so all is distribution-free: every figure but the mean is
//! an order statistic.

use std::ops::RangeInclusive;

use itertools::Itertools;

use super::Filter;
use crate::words::counted;
use crate::{Note, Profile, Region, RegionId};

/// The chance, on each side, that the true median lies outside its interval.
const TAIL: f64 = 0.025;
/// Medians that differ by less than this share count as the same.
const TOLERANCE: f64 = 0.05;
/// A stable region's interquartile range is no wider than this share of its median.
const WIDEST_IQR: f64 = 0.25;
const BINS: u64 = 10;

pub struct Timing {
    pub region: RegionId,
    pub count: u64,
    pub total: u128,
    pub min: u64,
    pub median: u64,
    pub p99: u64,
    pub max: u64,
    /// Holds the true median with 95% confidence, if the spans are independent. `None` for
    /// fewer than six spans.
    pub interval: Option<RangeInclusive<u64>>,
    /// Every span is in one bin.
    pub histogram: Vec<Bin>,
    pub instability: Option<Instability>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Bin {
    pub lengths: RangeInclusive<u64>,
    pub count: u64,
}

/// Why a median may not hold in the next run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Instability {
    TooFew,
    /// The medians of two of the run's thirds, the earlier first.
    Drifts(u64, u64),
    /// The first and third quartiles.
    Dispersed(u64, u64),
    WideInterval,
}

impl Timing {
    /// Each region with spans that the filter lets through, the most time first.
    pub fn all(profile: &Profile, filter: &Filter) -> Vec<Self> {
        let time = |timing: &Self| {
            let total = timing.total as f64;
            profile.recording.regions[timing.region].nanoseconds(total).unwrap_or(total)
        };
        let timings = Self::with_lengths(profile, filter).map(|(timing, _)| timing);
        timings.sorted_by(|a, b| time(b).total_cmp(&time(a))).collect()
    }

    /// The same in the order of the regions, each with the sorted lengths of its single spans.
    pub fn with_lengths(
        profile: &Profile,
        filter: &Filter,
    ) -> impl Iterator<Item = (Self, Vec<u64>)> {
        let (recording, selection) = (&profile.recording, filter.select(profile));
        let mut lengths = vec![Vec::new(); recording.regions.len()];
        for span in selection.spans() {
            lengths[span.region.index()].push(span.length);
        }
        let mut summed = vec![Vec::new(); recording.regions.len()];
        for spans in selection.summed_spans() {
            summed[spans.region.index()].push((spans.length, spans.count));
        }
        let all = lengths.into_iter().zip(summed).zip(&recording.regions).enumerate();
        all.filter_map(|(id, ((mut lengths, mut summed), region))| {
            if region.exact.is_none() {
                return Some((Self::of(id.into(), &mut lengths)?, lengths));
            }
            lengths.sort_unstable();
            summed.extend(lengths.iter().map(|&length| (length, 1)));
            Some((Self::exact(id.into(), summed)?, lengths))
        })
    }

    /// `lengths` are in the order in which they were measured, and end up sorted.
    fn of(region: RegionId, lengths: &mut [u64]) -> Option<Self> {
        let drift = drift(lengths);
        lengths.sort_unstable();
        let (&min, &max) = (lengths.first()?, lengths.last()?);
        let [low, high, p99] = [25, 75, 99].map(|percent| percentile(lengths, percent));
        let (median, interval) = median(lengths, TAIL);
        let instability = match &interval {
            None => Some(Instability::TooFew),
            _ if drift.is_some() => drift,
            _ if exceeds(high - low, WIDEST_IQR, median) => Some(Instability::Dispersed(low, high)),
            Some(interval) => exceeds(interval.end() - interval.start(), 2.0 * TOLERANCE, median)
                .then_some(Instability::WideInterval),
        };
        Some(Self {
            region,
            count: lengths.len() as u64,
            total: lengths.iter().map(|&length| u128::from(length)).sum(),
            min,
            median,
            p99,
            max,
            interval,
            histogram: histogram(lengths.len() as u64, &|rank| lengths[rank as usize]),
            instability,
        })
    }

    /// From each length with its count. These are all the calls that there were, and no sample of them.
    fn exact(region: RegionId, mut counts: Vec<(u64, u64)>) -> Option<Self> {
        counts.sort_unstable();
        let ends = Vec::from_iter(counts.iter().scan(0u64, |end, &(_, count)| {
            *end = end.saturating_add(count);
            Some(*end)
        }));
        let count = ends.last().copied().filter(|&count| count > 0)?;
        let at = |rank| counts[ends.partition_point(|&end| end <= rank)].0;
        let [median, p99] = [50, 99].map(|percent| at(rank(count, percent)));
        let totals = counts.iter().map(|&(length, count)| u128::from(length) * u128::from(count));
        Some(Self {
            region,
            count,
            total: totals.fold(0, u128::saturating_add),
            min: at(0),
            median,
            p99,
            max: at(count - 1),
            interval: Some(median..=median),
            histogram: histogram(count, &at),
            instability: None,
        })
    }

    pub fn notes(&self, region: &Region) -> impl Iterator<Item = Note> {
        let (name, spell) = (&region.name, |length: u64| region.spell(length as f64));
        let unstable =
            |why: String| Note::warning("unstable", format!("{name} is not stable: {why}"));
        let instability = self.instability.map(|instability| match instability {
            Instability::TooFew => {
                let times = counted(self.count, "time");
                Note::info("few-spans", format!("{name} ran {times}, too few to be sure of its median"))
            }
            Instability::Drifts(early, late) => {
                unstable(format!("its median went from {} to {} during the run", spell(early), spell(late)))
                    .fix("leave out a warm-up with `--time 30%-100%`, and fix the processor's frequency")
            }
            Instability::Dispersed(low, high) => {
                unstable(format!("half of its spans lie outside {} to {}", spell(low), spell(high)))
                    .fix("if it does different work each time, give each case a region; if not, keep interrupts and other tasks away from it")
            }
            Instability::WideInterval => unstable("its median is not known to within 5%".into())
                .fix("run it more often"),
        });
        let too_short = (self.median < region.overhead).then(|| {
            let cost = spell(region.overhead);
            let message = format!("{name} takes less than the {cost} that timing it does");
            Note::info("short-region", message).fix("time many passes in one region, and divide")
        });
        instability.into_iter().chain(too_short)
    }
}

/// One step of the counter is no difference, however short the region.
fn exceeds(difference: u64, share: f64, whole: u64) -> bool {
    difference > 1 && difference as f64 > share * whole as f64
}

/// By nearest rank.
fn percentile(sorted: &[u64], percent: usize) -> u64 {
    sorted[rank(sorted.len() as u64, percent) as usize]
}

/// The zero-based index of a percentile among `count` sorted values.
pub(super) fn rank(count: u64, percent: usize) -> u64 {
    (percent as u128 * u128::from(count)).div_ceil(100) as u64 - 1
}

/// The median of values that are sorted and not empty, and its distribution-free confidence
/// interval: the true median's rank is Binomial(n, ½). `tail` is the chance that each end is wrong.
/// Too few values have no interval.
pub fn median(sorted: &[u64], tail: f64) -> (u64, Option<RangeInclusive<u64>>) {
    let count = sorted.len();
    let mut log_chance = count as f64 * 0.5_f64.ln();
    let (mut cumulative, mut outside) = (log_chance.exp(), 0);
    while cumulative <= tail {
        log_chance += ((count - outside) as f64 / (outside + 1) as f64).ln();
        cumulative += log_chance.exp();
        outside += 1;
    }
    let interval = (outside > 0).then(|| sorted[outside - 1]..=sorted[count - outside]);
    (percentile(sorted, 50), interval)
}

/// Looks for two thirds of the run whose medians surely differ. It reorders each third.
fn drift(lengths: &mut [u64]) -> Option<Instability> {
    let thirds = lengths.chunks_mut(lengths.len().div_ceil(3).max(1)).filter_map(|third| {
        third.sort_unstable();
        let (median, interval) = median(third, TAIL);
        Some((median, interval?))
    });
    let thirds: Vec<_> = thirds.collect();
    [(0, 2), (0, 1), (1, 2)].into_iter().find_map(|(early, late)| {
        let ((early, one), (late, other)) = (thirds.get(early)?, thirds.get(late)?);
        let are_apart = one.end() < other.start() || other.end() < one.start();
        (are_apart && exceeds(early.abs_diff(*late), TOLERANCE, *early.min(late)))
            .then_some(Instability::Drifts(*early, *late))
    })
}

/// Linear bins up to the 99th percentile, or logarithmic ones if that is far off. The rest of the
/// lengths share a last bin. `at` gives the length of each rank.
fn histogram(count: u64, at: &dyn Fn(u64) -> u64) -> Vec<Bin> {
    let [p1, p25, p99] = [1, 25, 99].map(|percent| at(rank(count, percent)));
    let (min, max) = (at(0), at(count - 1));
    let doubles = p99 / p25.max(BINS) >= BINS;
    let width = (p99 - min) / BINS + 1;
    let (mut bins, mut done, mut start) = (Vec::new(), 0, min);
    while done < count {
        let end = match () {
            () if start > p99 => max,
            () if doubles => start.saturating_mul(2).saturating_sub(1).max(p1).max(start),
            () => start.saturating_add(width - 1),
        };
        // A binary search for the first rank beyond it.
        let (mut low, mut high) = (done, count);
        while low < high {
            let middle = low.midpoint(high);
            if at(middle) <= end { low = middle + 1 } else { high = middle }
        }
        bins.push(Bin { lengths: start..=end.min(max), count: low - done });
        (done, start) = (low, end.saturating_add(1));
    }
    bins
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn timing(lengths: impl IntoIterator<Item = u64>) -> Timing {
        Timing::of(RegionId(0), &mut Vec::from_iter(lengths)).unwrap()
    }

    /// The ranks are those of the sign test's tables.
    #[test]
    fn the_interval_has_the_ranks_of_the_textbooks() {
        let ranks = |count| timing(1..=count).interval;
        assert_eq!(ranks(5), None);
        assert_eq!([ranks(6), ranks(10), ranks(20)], [Some(1..=6), Some(2..=9), Some(6..=15)]);
        assert_eq!([ranks(100), ranks(1000)], [Some(40..=61), Some(469..=532)]);
        assert_eq!(ranks(1_000_000), Some(499_020..=500_981));
    }

    #[test]
    fn each_kind_of_instability_is_told_from_noise() {
        let instability = |length: fn(u64) -> u64| timing((0..300).map(length)).instability;
        assert_eq!(instability(|n| 1000 + n * 7 % 20 + if n % 50 == 0 { 90_000 } else { 0 }), None);
        assert_eq!(instability(|n| 2 + n % 2), None);
        assert_eq!(
            instability(|n| if n < 90 { 1200 } else { 1000 }),
            Some(Instability::Drifts(1200, 1000))
        );
        assert_eq!(instability(|n| 1000 + n % 2 * 1000), Some(Instability::Dispersed(1000, 2000)));
        assert_eq!(
            timing([900, 1000, 1100, 1000, 950, 1050]).instability,
            Some(Instability::WideInterval)
        );
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn counted_lengths_give_the_figures_of_single_ones(
            counts in prop::collection::vec((0..5000u64, 1..30u64), 1..50),
        ) {
            let single = timing(counts.iter().flat_map(|&(length, count)| (0..count).map(move |_| length)));
            let figures = |it: Timing| (it.count, it.total, [it.min, it.median, it.p99, it.max], it.histogram);
            prop_assert_eq!(figures(Timing::exact(RegionId(0), counts).unwrap()), figures(single));
        }

        #[test]
        fn each_length_is_in_one_bin(lengths in prop::collection::vec((any::<u64>(), 0..64), 1..200)) {
            let lengths: Vec<u64> = lengths.into_iter().map(|(bits, shift)| bits >> shift).collect();
            let bins = timing(lengths.clone()).histogram;
            prop_assert_eq!(bins.iter().map(|bin| bin.count).sum::<u64>(), lengths.len() as u64);
            for bin in bins {
                let inside = lengths.iter().filter(|length| bin.lengths.contains(length));
                prop_assert_eq!(inside.count() as u64, bin.count);
            }
        }
    }
}
