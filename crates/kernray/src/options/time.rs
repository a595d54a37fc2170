//! The forms of perf's `--time`.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use itertools::Itertools;

#[derive(Clone, Debug, PartialEq)]
pub enum Times {
    Nanoseconds(Vec<RangeInclusive<u64>>),
    Shares(Vec<Share>),
}

/// A part of a recording's span, in percent.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Share {
    from: f64,
    to: f64,
}

impl FromStr for Times {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let times = if text.contains('%') {
            let words = text.split([',', ' ']).filter(|word| !word.is_empty());
            words.map(Share::parse).collect::<Option<_>>().map(Self::Shares)
        } else {
            text.split_whitespace().map(range).collect::<Option<_>>().map(Self::Nanoseconds)
        };
        times.ok_or("expected START,STOP in seconds, a slice such as 10%/2, or 0%-10%")
    }
}

impl fmt::Display for Times {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let seconds = |&time: &u64| {
            let text = format!("{}.{:09}", time / 1_000_000_000, time % 1_000_000_000);
            let text = text.trim_end_matches('0').trim_end_matches('.');
            if time == u64::MAX { String::new() } else { text.into() }
        };
        match self {
            Self::Nanoseconds(ranges) => {
                let words = ranges.iter().map(|it| [it.start(), it.end()].map(seconds).join(","));
                words.format(" ").fmt(f)
            }
            Self::Shares(shares) => {
                shares.iter().map(|it| format!("{}%-{}%", it.from, it.to)).format(",").fmt(f)
            }
        }
    }
}

fn range(word: &str) -> Option<RangeInclusive<u64>> {
    let (start, stop) = word.split_once(',').unwrap_or((word, ""));
    let bound = |text: &str, open| if text.is_empty() { Some(open) } else { nanoseconds(text) };
    Some(bound(start, 0)?..=bound(stop, u64::MAX)?).filter(|range| !range.is_empty())
}

/// Exact, which a float is not for times since 1970.
fn nanoseconds(seconds: &str) -> Option<u64> {
    let (whole, fraction) = seconds.split_once('.').unwrap_or((seconds, ""));
    (fraction.len() <= 9).then(|| format!("{whole}{fraction:0<9}").parse().ok())?
}

impl Share {
    fn parse(word: &str) -> Option<Self> {
        let percent = |text: &str| text.strip_suffix('%')?.parse::<f64>().ok();
        let (from, to) = match word.split_once('-') {
            Some((from, to)) => (percent(from)?, percent(to)?),
            None => {
                let (size, number) = word.split_once('/').unwrap_or((word, "1"));
                let (size, number) = (percent(size)?, f64::from(number.parse::<u32>().ok()?));
                (size * (number - 1.0), size * number)
            }
        };
        (0.0 <= from && from < to && to <= 100.0 + 1e-9).then_some(Self { from, to })
    }

    /// Neighbouring shares have no moment in common, and together leave none out.
    pub fn of(self, span: &RangeInclusive<u64>) -> RangeInclusive<u64> {
        let length = (span.end() - span.start()) as f64;
        let at = |percent: f64| span.start().saturating_add((length * percent / 100.0) as u64);
        at(self.from)..=if self.to >= 100.0 { *span.end() } else { at(self.to).saturating_sub(1) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ranges(text: &str) -> Vec<RangeInclusive<u64>> {
        match text.parse().unwrap() {
            Times::Nanoseconds(ranges) => ranges,
            Times::Shares(shares) => shares.iter().map(|share| share.of(&(1000..=2000))).collect(),
        }
    }

    #[test]
    fn seconds_are_exact_and_either_side_may_be_empty() {
        assert_eq!(
            ranges(",1.5 1700000000.000000001,"),
            [0..=1_500_000_000, 1_700_000_000_000_000_001..=u64::MAX]
        );
    }

    #[test]
    fn percentages_slice_the_span() {
        assert_eq!(ranges("10%/2,50%-100%"), [1100..=1199, 1500..=2000]);
    }

    #[test]
    fn times_are_written_as_they_are_read() {
        for text in ["0,1.5 1700000000.000000001,", "10,20", "10%-20%,50%-100%"] {
            assert_eq!(text.parse::<Times>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn nonsense_is_refused() {
        for text in ["2,1", "a,b", "1.0000000001,", "10%/0", "10%/11", "20%-10%", "nan%"] {
            assert!(text.parse::<Times>().is_err(), "{text}");
        }
    }
}
