//! What arrives, for what a kernel did.

use std::ffi::{CStr, CString};

use kernray_formats::stream::Record;
use kernray_formats::stream::wire::{Counted, Identity, Method, Mode, StackEnd, Unit};
use proptest::collection::vec as many;
use proptest::option::of as maybe;
use proptest::prelude::*;
use proptest::sample::select;

use super::script::Step::{self, *};
use super::script::{DRAIN, STACK_BYTES, Stack, guarded_stack, only, records};
use super::twins::AnImage;

const START: Step = Start(1000, 2);

fn at(address: usize) -> Step {
    Sample(address, [false; 3], Stack::None)
}

fn repeated(count: usize, steps: &[Step]) -> Vec<Step> {
    steps.iter().cycle().take(count * steps.len()).cloned().collect()
}

#[test]
fn a_sample_has_all_that_the_kernel_knew() {
    let sample = Sample(0x1234, [true, false, true], Stack::Chain(vec![0x2000, 0x3000], None));
    let records =
        records(&[at(1), Start(4_000_000, 3), Switch(1, 6), Wait(400), sample, Stop, at(2)]);

    let [header] = only!(records, Record::Header(header) => header)[..] else { panic!() };
    assert_eq!(
        (header.method, header.unit, header.weight),
        (Method::TimerNmi, Unit::Nanoseconds, 10_000_000)
    );
    assert_eq!((header.clock_hz, header.maskable), (1_000_000, false));
    assert_eq!(header.build_id, b"the build that ran");

    let samples = only!(records, Record::Sample(sample, callers) => (sample, callers));
    let [(sample, callers)] = samples[..] else { panic!("{samples:?}") };
    assert_eq!((sample.cpu, sample.task, sample.space, sample.time), (1, 6, 3, 100));
    assert_eq!((sample.mode, sample.idle, sample.interrupts_off), (Mode::User, false, true));
    assert_eq!((sample.address, callers[0].address, callers[1].address), (0x1234, 0x2000, 0x3000));
}

#[test]
fn a_walk_says_why_it_ended_and_stays_on_the_stack() {
    let (word, size) = (size_of::<usize>() as isize, STACK_BYTES as isize);
    for (callers, last, count, end) in [
        (vec![5, 6], None, 2, StackEnd::Complete),
        (vec![5, 0, 7], Some(size), 1, StackEnd::Complete),
        (vec![5; 16], None, 16, StackEnd::Complete),
        (vec![5; 17], None, 16, StackEnd::TooDeep),
        (vec![5], Some(size - word), 1, StackEnd::Unreadable),
        (vec![], Some(size), 0, StackEnd::Unreadable),
        (vec![], Some(-word), 0, StackEnd::BadFrame),
        (vec![5], Some(1001), 1, StackEnd::BadFrame),
        (vec![5, 6], Some(64), 2, StackEnd::BadFrame),
    ] {
        let records = records(&[START, Sample(1, [false; 3], Stack::Chain(callers, last))]);
        let walks = only!(records, Record::Sample(sample, callers) => (callers.len(), sample.end));
        assert_eq!(walks, [(count, end)], "ending at {last:?}");
    }
}

#[test]
fn a_copy_has_the_registers_and_a_bounded_part_of_the_stack() {
    let copy = |bytes| Sample(1, [false; 3], Stack::Copy(bytes));
    let records = records(&[START, copy(48), copy(4096), copy(7)]);
    let states = only!(records, Record::Sample(it, _) if it.end == StackEnd::Copied => it.state);
    let stack_pointer = (guarded_stack() + STACK_BYTES - 48) as u64;
    assert_eq!(states[0].stack, Vec::from_iter(0..48));
    assert_eq!([states[0].stack_address, states[0].registers[0].1], [stack_pointer; 2]);
    assert_eq!(states[0].registers[1].1, 0xf0);
    assert_eq!([states[1].stack.len(), states[2].stack.len()], [64 * size_of::<usize>(), 0]);
}

#[test]
fn a_full_ring_counts_what_it_drops_and_still_takes_announcements() {
    let steps =
        [&[START][..], &repeated(100, &[at(1)]), &[Name(3, 0, c"late"), DRAIN, at(2)]].concat();
    let records = records(&steps);
    // Seven eighths of 256 words hold 44 samples of 5.
    let addresses = only!(records, Record::Sample(sample, _) => sample.address);
    assert_eq!(addresses, [vec![1; 44], vec![2]].concat());
    let totals = only!(records, Record::Loss(loss) => (loss.what, loss.sent, loss.dropped));
    assert_eq!(totals.last(), Some(&(Counted::Samples, 45, 56)));
    assert_eq!(only!(records, Record::Task(task) => task.name), ["late"]);
}

#[test]
fn a_late_reader_gets_a_header_and_the_names_each_second() {
    let tenth = [Begin(c"loop"), at(1), Wait(100), End(0), DRAIN];
    let records = records(&[&[AnnounceAgain, START, DRAIN][..], &repeated(35, &tenth)].concat());
    assert_eq!(only!(records, Record::Header(header) => header.serial), [0, 1, 2, 3]);
    assert_eq!(only!(records, Record::Task(task) => (task.name, task.time)), [("init", None); 4]);
    assert_eq!(only!(records, Record::Region(region) => region.name), ["loop"; 4]);
}

#[test]
fn without_a_clock_the_header_comes_by_count() {
    let records = records(&[&[Start(0, 1)][..], &repeated(2100, &[at(1), DRAIN])].concat());
    assert_eq!(
        only!(records, Record::Header(it) => (it.serial, it.clock_bits)),
        [(0, 0), (1, 0), (2, 0)]
    );
    assert!(
        only!(records, Record::Sample(it, _) => it.sequence)
            .into_iter()
            .eq((0..2100).map(|n| n % 1024))
    );
}

#[test]
fn spans_nest_and_their_overhead_is_measured() {
    let inner = [Begin(c"inner"), Wait(200), End(0)];
    // The meter wraps at 40 bits on the way.
    let start =
        [MeterCosts(7), Wait((1u64 << 40) as usize - 300), START, Begin(c"outer"), Wait(500)];
    let records = records(&[&start[..], &inner, &inner, &[End(0)]].concat());
    let regions = only!(records, Record::Region(region) => region);
    let spans = only!(records, Record::Span(span) => {
        let region = regions.iter().find(|region| region.id == span.region).unwrap();
        let overhead = region.overhead + u64::from(span.inner) * region.inner_overhead;
        (region.name, span.depth, span.inner, span.length - overhead)
    });
    assert_eq!(spans, [("inner", 1, 0, 200), ("inner", 1, 0, 200), ("outer", 0, 2, 900)]);
}

#[test]
fn calls_are_counted_by_function_and_caller_until_the_table_is_full() {
    let calls =
        [repeated(5, &[Call(0x100, 0x800)]), repeated(3, &[Call(0x100, 0), Call(0x200, 0x800)])];
    let more = (1..=20).map(|index| Call(0x1000 * index, 0x900)).collect();
    let records = records(&[vec![Call(9, 9), START], calls.concat(), more].concat());
    let mut counts = only!(records, Record::Calls(it) => (it.function, it.caller, it.count));
    counts.sort();
    assert_eq!(counts[..3], [(0x100, 0, 3), (0x100, 0x800, 5), (0x200, 0x800, 3)]);
    assert_eq!(counts.len(), 16);
    let dropped = only!(records, Record::Loss(loss) => (loss.what, loss.dropped));
    assert_eq!(dropped.last(), Some(&(Counted::Calls, 7)));
}

#[test]
fn images_come_and_go_with_their_times() {
    let (start, size) = (0x8000, 0x100);
    let image =
        AnImage { kind: 1, name: c"net.ko", start, size, shift: Some(-16), build_id: vec![9; 8] };
    let [load, unload] = [true, false].map(|is_loaded| Image(image.clone(), is_loaded));
    let records = records(&[load.clone(), START, Wait(5), unload, Wait(5), load]);
    let loads = only!(records, Record::Load(it) => (it.time, it.name, it.start, it.size, it.shift, it.identity));
    let load_at =
        |time| (time, "net.ko", 0x8000, 0x100, Some(-16i64 as u64), Identity::BuildId(&[9; 8]));
    assert_eq!(loads, [load_at(None), load_at(Some(10))]);
    assert_eq!(only!(records, Record::Unload(it) => (it.time, it.start)), [(Some(5), 0x8000)]);
}

fn long_name() -> &'static CStr {
    Box::leak(CString::new("€".repeat(50)).unwrap().into_boxed_c_str())
}

#[test]
fn a_long_name_is_cut_between_characters() {
    let records = records(&[START, Name(1, 0, long_name())]);
    assert_eq!(only!(records, Record::Task(task) => task.name), ["€".repeat(42)]);
}

fn any_step() -> impl Strategy<Value = Step> {
    let address =
        || (any::<isize>(), 0..usize::BITS).prop_map(|(bits, shift)| (bits >> shift) as usize);
    let name = || select(vec![c"", c"a", c"parse", c"grüße", long_name()]);
    let edge = select(vec![0, STACK_BYTES as isize]);
    let last = maybe((edge, -24isize..24).prop_map(|(edge, offset)| edge + offset));
    let stack = prop_oneof![
        Just(Stack::None),
        (many(address(), 0..20), last).prop_map(|(callers, last)| Stack::Chain(callers, last)),
        (0usize..700).prop_map(Stack::Copy),
    ];
    let image = (0..3u32, name(), address(), maybe(any::<isize>()), many(any::<u8>(), 0..40))
        .prop_map(|(kind, name, start, shift, build_id)| AnImage {
            kind,
            name,
            start,
            size: !start / 3,
            shift,
            build_id,
        });
    prop_oneof![
        1 => (select(vec![0, 1000, 2_900_000_000]), 0..4usize).prop_map(|(hz, choice)| Start(hz, choice)),
        1 => select(vec![Stop, AnnounceAgain, MeterCosts(3), DRAIN]),
        2 => (0..3usize, address()).prop_map(|(cpu, task)| Switch(cpu, task)),
        2 => (0..usize::BITS - 20).prop_map(|bits| Wait(1 << bits)),
        8 => (address(), any::<[bool; 3]>(), stack).prop_map(|(at, flags, stack)| Sample(at, flags, stack)),
        3 => name().prop_map(Begin),
        3 => (0..2usize).prop_map(End),
        2 => (address(), address()).prop_map(|(function, caller)| Call(function, caller)),
        1 => (image, any::<bool>()).prop_map(|(image, is_loaded)| Image(image, is_loaded)),
        1 => (address(), address(), name()).prop_map(|(task, process, name)| Name(task, process, name)),
        3 => (0..600usize, 1..40usize).prop_map(|(room, portion)| Drain(room, portion)),
    ]
}

proptest! {
    #![proptest_config(super::seeded(150))]

    /// `records` also holds the two probes to the same bytes, all in whole frames.
    #[test]
    fn every_sample_arrives_or_is_counted(steps in many(any_step(), 0..150)) {
        let (mut is_running, mut cpu, mut taken) = (true, 0, 0);
        for step in &steps {
            match *step {
                Start(..) | Stop => is_running = matches!(step, Start(..)),
                Switch(to, _) => cpu = to,
                Sample(..) if is_running && cpu < 2 => taken += 1,
                _ => {}
            }
        }
        let records = records(&[&[START], &steps[..]].concat());
        let totals = only!(records, Record::Loss(loss) if loss.what == Counted::Samples => loss);
        let last_of = |cpu| totals.iter().rfind(|loss| loss.cpu == cpu).copied().unwrap_or_default();
        let arrived = only!(records, Record::Sample(..) => ()).len() as u64;
        prop_assert_eq!(arrived, last_of(0).sent + last_of(1).sent);
        prop_assert_eq!(arrived + last_of(0).dropped + last_of(1).dropped, taken);
    }
}
