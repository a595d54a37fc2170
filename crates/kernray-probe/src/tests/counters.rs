//! Both drivers of x86's counters, against the model.

use kernray_formats::stream::Record;
use kernray_formats::stream::wire::{Method, Unit};

use super::counter_model::{APIC_PAGE, Chip, MODEL, MODELLED, Model, Modelled};
use super::script::{DRAIN, decoded, play};
use super::twins::{C, Rust, alone, call};
use crate::Unavailable::{self, InUse, NoCounters, NoSuchEvent, PeriodTooShort};
use crate::x86::Counter;
use crate::{Event, Sampling};

const CORE_DUO: Chip = Chip::Intel(1, 40);
const SKYLAKE: Chip = Chip::Intel(4, 48);
const K8: Chip = Chip::Amd(0xf, false, false);
const ZEN_2: Chip = Chip::Amd(0x17, true, false);
const ZEN_4: Chip = Chip::Amd(0x19, true, true);
const ZXD: Chip = Chip::Zhaoxin(b"CentaurHauls", 7, 0x1b);
const ZXE: Chip = Chip::Zhaoxin(b"  Shanghai  ", 7, 0x3b);

/// Each with its code for cycles.
const CHIPS: [(Chip, u64); 6] =
    [(CORE_DUO, 0x3c), (SKYLAKE, 0x3c), (K8, 0x76), (ZEN_2, 0x76), (ZEN_4, 0x76), (ZXE, 0x82)];

/// `struct kernray_counter`
#[repr(C)]
struct RawCounter(u32, u32, u64, [usize; 2], bool);

enum Driver<'a> {
    Rust(Counter),
    C(&'a C, RawCounter),
}

impl<'a> Driver<'a> {
    /// With a period of 0 it only counts.
    fn new(c: Option<&'a C>, event: Event, period: u32) -> Self {
        let (number, raw) = match event {
            Event::Cycles => (0, 0),
            Event::Instructions => (1, 0),
            Event::CacheMisses => (2, 0),
            Event::BranchMisses => (3, 0),
            Event::Raw(raw) => (4, raw),
        };
        match c {
            Some(c) => Self::C(c, RawCounter(number, period, raw, [0; 2], false)),
            None if period == 0 => Self::Rust(Counter::counting(event)),
            None => Self::Rust(Counter::sampling(event, period)),
        }
    }

    fn take_over(self) -> Self {
        match self {
            Self::Rust(counter) => Self::Rust(counter.take_over()),
            Self::C(c, raw) => Self::C(c, RawCounter { 4: true, ..raw }),
        }
    }

    fn start(&mut self) -> Result<(), Unavailable> {
        match self {
            Self::Rust(counter) => counter.start_on(&MODELLED, APIC_PAGE).map(drop),
            Self::C(c, raw) => {
                [Ok(()), Err(NoCounters), Err(NoSuchEvent), Err(InUse), Err(PeriodTooShort)]
                    [call!(c, kernray_counter_start(&raw mut *raw, APIC_PAGE) -> u32) as usize]
            }
        }
    }

    fn acknowledge(&self) -> bool {
        match self {
            Self::Rust(counter) => counter.acknowledge_on(&MODELLED),
            Self::C(c, raw) => call!(c, kernray_counter_acknowledge(&raw const *raw) -> bool),
        }
    }

    fn read(&self) -> u64 {
        match self {
            Self::Rust(counter) => counter.read_on(&MODELLED),
            Self::C(c, raw) => call!(c, kernray_counter_read(&raw const *raw) -> u64),
        }
    }

    fn stop(&self) {
        match self {
            Self::Rust(counter) => counter.stop_on(&MODELLED),
            Self::C(c, raw) => call!(c, kernray_counter_stop(&raw const *raw)),
        }
    }

    /// The numbers of the events that raised an NMI, each of which is acknowledged once.
    fn nmis(&self, code: u64, events: u32) -> Vec<u32> {
        let raises = |_: &u32| {
            let is_nmi = MODEL.with_borrow_mut(|model| model.event(code));
            assert_eq!([self.acknowledge(), self.acknowledge()], [is_nmi, false]);
            is_nmi
        };
        (1..=events).filter(raises).collect()
    }
}

fn modelled_c() -> C {
    let c = C::new();
    // SAFETY: that is the variable's type.
    unsafe { *c.function::<*mut Modelled>("machine") = MODELLED };
    c
}

/// Runs a test with each driver on a new model, which must see no fault.
fn with_both(model: impl Fn() -> Model, test: impl Fn(Option<&C>)) {
    let (_alone, c) = (alone(), modelled_c());
    for c in [None, Some(&c)] {
        MODEL.set(model());
        test(c);
        MODEL.with_borrow(|model| assert!(model.faults.is_empty(), "{model:x?}"));
    }
}

#[test]
fn an_nmi_comes_after_each_period_until_the_stop() {
    for ((chip, cycles), is_x2apic) in
        CHIPS.into_iter().flat_map(|chip| [(chip, false), (chip, true)])
    {
        with_both(
            || Model::new(chip).with(|model| model.is_x2apic = is_x2apic),
            |c| {
                let mut counter = Driver::new(c, Event::Cycles, 2000);
                assert!(!counter.acknowledge());
                for _restart in 0..2 {
                    counter.start().unwrap();
                    assert_eq!(counter.nmis(cycles, 7000), [2000, 4000, 6000], "{chip:?}");
                    counter.stop();
                    assert!(counter.nmis(cycles, 7000).is_empty());
                }
            },
        );
    }
}

#[test]
fn one_counter_samples_while_the_other_counts() {
    const FIXED_COUNTERS: u64 = 7 << 32;
    for (chip, cycles) in CHIPS {
        with_both(
            || Model::new(chip).with(|model| model.global_enable = FIXED_COUNTERS),
            |c| {
                let mut sampler = Driver::new(c, Event::Cycles, 2000);
                let mut meter = Driver::new(c, Event::Instructions, 0);
                sampler.start().and_then(|()| meter.start()).unwrap();
                assert!(sampler.nmis(0xc0, 25).is_empty());
                assert_eq!((meter.read(), meter.acknowledge()), (25, false));
                meter.stop();
                assert_eq!(sampler.nmis(cycles, 5000), [2000, 4000]);
                assert_eq!(
                    MODEL.with_borrow(|model| model.global_enable & FIXED_COUNTERS),
                    FIXED_COUNTERS
                );
            },
        );
    }
}

#[test]
fn events_have_their_vendors_codes() {
    for (chip, event, code) in [
        (SKYLAKE, Event::CacheMisses, 0x412e),
        (SKYLAKE, Event::BranchMisses, 0xc5),
        (SKYLAKE, Event::Raw(0x0180_010e), 0x0180_010e),
        (K8, Event::CacheMisses, 0x077e),
        (ZEN_2, Event::CacheMisses, 0x0964),
        (ZEN_4, Event::BranchMisses, 0xc3),
        (ZEN_4, Event::Raw(0x2_0000_078f), 0x2_0000_078f),
        (ZXD, Event::CacheMisses, 0x051a),
        (ZXD, Event::BranchMisses, 0x0709),
        (ZXE, Event::BranchMisses, 0x0029),
    ] {
        let test = |c: Option<&C>| {
            let mut counter = Driver::new(c, event, 32);
            counter.start().unwrap();
            assert_eq!(counter.nmis(code, 40), [32], "{event:?} on {chip:?}");
        };
        with_both(|| Model::new(chip), test);
    }
}

#[test]
fn the_longest_period_still_starts_below_zero() {
    let test = |c: Option<&C>| {
        let mut counter = Driver::new(c, Event::Cycles, u32::MAX);
        counter.start().unwrap();
        assert_eq!((1 << 48) - counter.read(), 0x7fff_ffff);
    };
    with_both(|| Model::new(SKYLAKE), test);
}

#[test]
fn a_counter_that_cannot_start_says_why_and_touches_nothing() {
    type Change = fn(&mut Model);
    let cases: [(Chip, Change, Event, Unavailable); 7] = [
        (Chip::Intel(0, 0), |_| {}, Event::Cycles, NoCounters),
        (Chip::Amd(5, false, false), |_| {}, Event::Cycles, NoCounters),
        (Chip::Zhaoxin(b"CentaurHauls", 6, 0xf), |_| {}, Event::Cycles, NoCounters),
        (K8, |model| model.ignores_writes = true, Event::Cycles, NoCounters),
        (SKYLAKE, |model| model.missing_events = 1 << 4, Event::CacheMisses, NoSuchEvent),
        (SKYLAKE, |_| {}, Event::Raw(1 << 32), NoSuchEvent),
        (ZEN_2, |model| model.select[0] = 0x53_0076, Event::Cycles, InUse),
    ];
    for (chip, change, event, why) in cases {
        let test = |c: Option<&C>| {
            let (mut counter, before) =
                (Driver::new(c, event, 2000), MODEL.with_borrow(|it| it.select));
            assert_eq!(counter.start(), Err(why), "{chip:?}");
            counter.stop();
            assert_eq!((counter.acknowledge(), counter.read()), (false, 0));
            assert_eq!(MODEL.with_borrow(|model| model.select), before);
        };
        with_both(|| Model::new(chip).with(change), test);
    }
}

#[test]
fn a_period_that_would_livelock_is_refused() {
    for (event, least) in [
        (Event::Cycles, 2000),
        (Event::Instructions, 2000),
        (Event::CacheMisses, 32),
        (Event::Raw(0xc4), 32),
    ] {
        let test = |c: Option<&C>| {
            for period in [1, least - 1] {
                assert_eq!(Driver::new(c, event, period).start(), Err(PeriodTooShort));
            }
            assert_eq!(MODEL.with_borrow(|model| model.select), [0; 2]);
            assert_eq!(Driver::new(c, event, least).start(), Ok(()));
        };
        with_both(|| Model::new(SKYLAKE), test);
    }
}

#[test]
fn a_counter_that_was_left_running_can_be_taken_over() {
    for (chip, cycles) in CHIPS {
        let test = |c: Option<&C>| {
            // An earlier boot left both running, and an overflow that nobody cleared.
            for period in [2000, 0] {
                Driver::new(c, Event::Instructions, period).start().unwrap();
            }
            (0..2500).for_each(|_| _ = MODEL.with_borrow_mut(|model| model.event(0xc0)));

            let [mut sampler, mut meter] =
                [3000, 0].map(|period| Driver::new(c, Event::Cycles, period));
            assert_eq!([sampler.start(), meter.start()], [Err(InUse); 2]);
            let [mut sampler, mut meter] = [sampler, meter].map(Driver::take_over);
            sampler.start().and_then(|()| meter.start()).unwrap();
            assert_eq!((sampler.nmis(cycles, 7000), meter.read()), (vec![3000, 6000], 7000));
        };
        with_both(|| Model::new(chip), test);
    }
}

#[test]
fn the_header_says_what_was_counted() {
    let (_alone, rust, c) = (alone(), Rust::new(), modelled_c());
    MODEL.set(Model::new(SKYLAKE));
    let sampling: Sampling =
        Counter::sampling(Event::CacheMisses, 5000).start_on(&MODELLED, APIC_PAGE).unwrap();
    rust.0.start(sampling);
    let counter = RawCounter(2, 5000, 0, [0; 2], false);
    // The C structure is 8 bytes of integers, which travel in one register.
    let sampling = call!(c, kernray_counter_sampling(&raw const counter) -> u64);
    call!(c, kernray_start(sampling));

    let sent = play(&rust, &[DRAIN]).0;
    assert_eq!(play(&c, &[DRAIN]).0, sent);
    let [Record::Header(it)] = decoded(&sent)[..] else { panic!() };
    let described = (it.method, it.unit, it.weight, it.maskable, it.event);
    assert_eq!(described, (Method::Counter, Unit::Events, 5000, false, "cache-misses"));
}
