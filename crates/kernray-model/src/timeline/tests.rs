use std::io;
use std::sync::{Arc, Mutex};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::*;

/// Takes all that it is offered.
#[derive(Debug, Default)]
struct Disk(Mutex<Vec<u8>>);

impl SpillFile for Disk {
    fn offer(&self, bytes: &[u8]) -> Option<u64> {
        let mut all = self.0.lock().unwrap();
        all.extend(bytes);
        Some((all.len() - bytes.len()) as u64)
    }

    fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let bytes = self.0.lock().unwrap();
        io::Read::read_exact(&mut bytes.get(offset as usize..).unwrap_or_default(), buffer)
    }
}

/// Its fields are in the order that breaks ties.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Plain {
    time: u64,
    order: u32,
    tid: i32,
    event: u32,
    address: u64,
    period: u64,
    caller: u64,
    payload: u8,
}

fn plain() -> impl Strategy<Value = Plain> {
    let number = || prop_oneof![0..3u64, 0..100_000u64, u64::MAX - 1..];
    (number(), 0..2u32, 0..4, 0..2u32, number(), number(), 0..3u64, 0..3u8).prop_map(
        |(time, order, tid, event, address, period, caller, payload)| Plain {
            time,
            order,
            tid,
            event,
            address,
            period,
            caller,
            payload,
        },
    )
}

fn frame(address: u64) -> PackedFrame {
    let location = Location::Absolute(RuntimeAddress(address));
    Frame { machine: MachineId(0), location, mode: Mode::Kernel, is_return: false }.into()
}

fn strays(time: u64, caller: u64) -> impl Iterator<Item = u64> {
    (0..caller).map(move |index| time ^ index)
}

fn add(tally: &mut Tally, plain: Plain) {
    let Plain { time, order, tid, event, address, period, caller, payload } = plain;
    let (event, task) = (EventId(event), tally.task(Task { tid, ..Task::default() }));
    let (leaf, address) = (frame(address), RuntimeAddress(address));
    let sample = Sample { event, task, time, address, period, count: 1, ..Sample::default() };
    let payload = tally.payload(&[payload], std::iter::empty());
    let stray = |it| PackedFrame::from(Frame { mode: Mode::User, ..frame(it).unpack() });
    let mut callers = vec![frame(caller)];
    callers.extend(strays(time, caller).map(stray));
    tally.set_strays_aside(&mut callers);
    tally.add_in_order(sample, leaf, &callers, payload, order);
}

fn read(recording: &Recording) -> io::Result<Vec<Plain>> {
    let number = |frame: FrameId| recording.frames[frame].location.number();
    let plain = |&TimedSample { sample, payload, order, .. }: &TimedSample| Plain {
        time: sample.time,
        order,
        tid: recording.task(&sample).tid,
        event: sample.event.0,
        address: number(sample.stack.leaf),
        period: sample.period,
        caller: number(recording.callers(sample.stack)[0]),
        payload: recording.payloads.get(payload).0[0],
    };
    let mut all = Vec::new();
    recording.read_timeline(|batch| {
        for timed in batch.iter() {
            let plain = plain(timed);
            assert_eq!(batch.strays(timed), Vec::from_iter(strays(plain.time, plain.caller)));
            all.push(plain);
        }
        Ok(())
    })?;
    Ok(all)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 24, ..Default::default() })]

    #[test]
    fn spilled_runs_merge_into_what_plain_sorting_gives(
        samples in prop::collection::vec((plain(), 0..4usize), 1..2000),
        only_event in prop::option::of(0..2u32),
    ) {
        let disk = Arc::new(Disk::default());
        let detail = Detail { timeline: true, spill: Spill::to(disk.clone()), ..Detail::default() };
        let mut tallies = [(); 4].map(|()| Tally::new(&detail));
        let (early, late) = samples.split_at(samples.len() * 9 / 10);
        early.iter().for_each(|&(plain, thread)| add(&mut tallies[thread], plain));
        let [mut all, mut half, third, fourth] = tallies;
        half.absorb(third);
        late.iter().for_each(|&(plain, _)| add(&mut half, plain));
        all.absorb(half);
        all.absorb(fourth);
        let mut recording = Recording::default();
        all.finish_into(&mut recording);

        let mut expected: Vec<_> = samples.iter().map(|it| it.0).collect();
        expected.sort();
        let span = expected[0].time..=expected[samples.len() - 1].time;
        prop_assert_eq!(recording.timeline.span(), Some(span));
        if let Some(event) = only_event {
            recording.keep_only(EventId(event));
            expected.retain(|it| it.event == event);
        }
        let mut found = read(&recording).unwrap();
        let rank = |it: &Plain| Plain { caller: 0, payload: 0, ..*it };
        prop_assert!(found.is_sorted_by_key(rank));
        found.sort();
        prop_assert_eq!(found, expected);

        disk.0.lock().unwrap().clear();
        prop_assert!(read(&recording).is_err());
    }
}
