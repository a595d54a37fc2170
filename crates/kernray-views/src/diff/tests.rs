//! Draws recordings from known distributions, and counts how often a change is reported.

use fastrand::Rng;
use kernray_model::query::Filter;
use kernray_model::{Region, Sample, Span};

use super::statistics::{FAMILY_WISE_ERROR_RATE, Moments};
use super::*;
use crate::fixture;

const TRIALS: usize = 200;

type Period = fn(&mut Rng, usize) -> u64;

const STEADY: Period = |_, _| 1000;
/// As with a frequency and a hardware event: periods vary widely, and with the function.
const UNEVEN: Period = |rng, function| rng.u64(1..=1000) * if function % 3 == 0 { 20 } else { 1 };

/// A few hot functions and a long tail, where `heat` multiplies the fourth.
fn draw(rng: &mut Rng, samples: usize, period: Period, heat: f64) -> Profile {
    let names: Vec<_> = (0..40).map(|index| format!("f{index}")).collect();
    let mut profile = fixture::profile(&names.iter().map(|it| (&**it, 0)).collect::<Vec<_>>());
    let (mut edges, mut sum) = (Vec::new(), 0.0);
    for rank in 1..=40 {
        sum += if rank == 4 { heat } else { 1.0 } / f64::from(rank * rank);
        edges.push(sum);
    }
    let sample = |_| {
        let point = rng.f64() * sum;
        let function = edges.partition_point(|&edge| edge < point);
        let (stack, period) = (profile.recording.samples[function].stack, period(rng, function));
        Sample { stack, count: 1, period, ..Sample::default() }
    };
    profile.recording.samples = (0..samples).map(sample).collect();
    profile
}

/// A region that takes about `length`, and now and then is interrupted.
fn time(rng: &mut Rng, spans: usize, length: u64) -> Profile {
    let mut profile = fixture::profile(&[]);
    let region = Region { name: "lock".into(), unit: "cycles", ..Region::default() };
    let span = |_| {
        let interrupt = if rng.u8(..20) == 0 { rng.u64(..100_000) } else { 0 };
        Span { length: length + rng.u64(..length / 2) + interrupt, ..Span::default() }
    };
    (profile.recording.regions, profile.recording.spans) =
        (vec![region], (0..spans).map(span).collect());
    profile
}

fn sides(profiles: &[Profile; 2]) -> Sides<'_> {
    profiles.each_ref().map(|profile| Side {
        name: "",
        profile,
        event: EventId(0),
        sums: &[],
        notes: &[],
        is_exact: false,
    })
}

fn changes(comparison: &Comparison) -> Vec<String> {
    let changed = comparison.rows.iter().filter(|row| row.verdict() != Verdict::Noise);
    changed.map(|row| format!("{} {}", row.subject.title(), row.verdict())).collect()
}

fn in_functions(profiles: &[Profile; 2], absolute: bool) -> Vec<String> {
    let weighed = |sum: &Sample| Weighed { sum: *sum, moments: Moments::of(sum, true) };
    let sums = profiles.each_ref().map(|it| it.recording.samples.iter().map(weighed).collect_vec());
    let (mut sides, filter) = (sides(profiles), &Filter::default());
    (sides[0].sums, sides[1].sums) = (&sums[0], &sums[1]);
    changes(&Functions { sides, filter, keys: &[Key::Sym], children: false, absolute }.compare())
}

fn in_regions(profiles: &[Profile; 2]) -> Vec<String> {
    changes(&Comparison::of_regions(sides(profiles), &Filter::default(), false))
}

fn rate(mut happens: impl FnMut(&mut Rng) -> bool) -> f64 {
    let mut rng = Rng::with_seed(1);
    (0..TRIALS).filter(|_| happens(&mut rng)).count() as f64 / TRIALS as f64
}

#[test]
fn two_recordings_of_the_same_thing_seldom_differ() {
    for (sizes, period, absolute) in [
        ([1000, 1000], STEADY, false),
        ([30, 3000], STEADY, false),
        ([1000, 1000], UNEVEN, false),
        ([2000, 50], UNEVEN, false),
        ([1000, 1000], UNEVEN, true),
    ] {
        let alarms = rate(|rng| {
            !in_functions(&sizes.map(|size| draw(rng, size, period, 1.0)), absolute).is_empty()
        });
        assert!(alarms <= FAMILY_WISE_ERROR_RATE, "{alarms} for {sizes:?}");
    }
    for sizes in [[3, 3], [12, 400], [400, 400]] {
        let alarms = rate(|rng| !in_regions(&sizes.map(|size| time(rng, size, 1000))).is_empty());
        assert!(alarms <= FAMILY_WISE_ERROR_RATE, "{alarms} for {sizes:?}");
    }
}

#[test]
fn a_real_change_is_nearly_always_found() {
    // From 3.9% to 10.7% of the samples.
    for (period, absolute) in [(STEADY, false), (UNEVEN, true)] {
        let found = rate(|rng| {
            let profiles = [1.0, 3.0].map(|heat| draw(rng, 1500, period, heat));
            in_functions(&profiles, absolute).contains(&"f3 grew".into())
        });
        assert!(found >= 0.95, "{found}");
    }
    let found =
        rate(|rng| in_regions(&[1000, 920].map(|it| time(rng, 400, it))) == ["lock shrank"]);
    assert!(found >= 0.95, "{found}");
}

#[test]
fn a_function_is_the_same_whether_it_is_inlined_or_called() {
    let profiles = [[("main+f", 500), ("main", 500)], [("main f", 500), ("main", 500)]]
        .map(|it| fixture::profile(&it));
    assert_eq!(in_functions(&profiles, false), [""; 0]);
}
