//! However a stream is cut up among threads, and however little is decoded, it reads the same.

use std::collections::BTreeMap;

use kernray_model::Wanted;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use super::*;
use crate::stream::wire::{self, Caller, Link, Method, Mode, Out, StackEnd};
use crate::stream::{Exact, Exit, Guest, Health, Parser, Splitter, Total, VmmFrame};

/// A record or some text. Its fields come from few values, so that records bear on each other.
fn piece() -> impl Strategy<Value = Vec<u8>> {
    (0..40u8, any::<[u8; 6]>()).prop_map(|(kind, random)| {
        let mut bytes = Vec::new();
        write(kind, random.map(u64::from), &mut |byte| bytes.push(byte));
        bytes
    })
}

fn write(kind: u8, [a, b, c, d, e, time]: [u64; 6], out: Out) {
    let (cpu, sequence, address) = (a as u32 % 2, e as u32 % 4, 0x1000 + b % 4 * 0x100);
    let (task, space) = ([0, 7, 1 << 40, 1 << 41][c as usize % 4], d % 3 * 0x5000);
    let (when, name) = ((e % 4 > 0).then_some(time), ["one", "two", ""][a as usize % 3]);
    let (start, size) = (address, e % 3 * 0x100);
    match kind {
        0 | 1 => wire::Header {
            machine: 62,
            word_bits: 64,
            serial: a as u32 % 8,
            clock_bits: 8,
            method: [Method::Timer, Method::Plugin][b as usize % 2],
            weight: c % 3,
            maskable: d % 2 == 0,
            ..Default::default()
        }
        .encode(out),
        2 | 3 => {
            let kind = [wire::ImageKind::Module, wire::ImageKind::Program][c as usize % 2];
            wire::Load { kind, time: when, space, start, size, name, ..Default::default() }
                .encode(out)
        }
        4 => wire::Unload { time: when, space, start }.encode(out),
        5 | 6 => wire::Task { time: when, task, process: d % 2, name, is_zero: false }.encode(out),
        7 => wire::Loss { cpu, sent: b, dropped: c, ..Default::default() }.encode(out),
        8 | 9 => {
            wire::Span { cpu, sequence, time, task, region: b % 3, length: d, depth: 0, inner: 0 }
                .encode(out)
        }
        10 => wire::Calls { cpu, space, function: address, caller: c % 2, count: e }.encode(out),
        11 => Exact::Total(Total { space, count: e, address, ..Default::default() }).encode(out),
        12 => {
            let frames = vec![VmmFrame { file: None, address, is_return: false }];
            Exit { reason: name.into(), frames, ..Exit::default() }.encode(out)
        }
        13..19 => format!("x KRAY {cpu} {address:x} {:x}\n", c % 3).bytes().for_each(out),
        19..22 => {
            let texts = [
                "KRAY 1 11",
                "00\r\n",
                "\n",
                "KRAY 0 z\n",
                "é\n",
                "\x1b[0m",
                "KRAY 1 5 KRAY 0 6\n",
            ];
            texts[a as usize % texts.len()].bytes().for_each(out)
        }
        // A frame that never ends.
        22 => [wire::START, 0x81].into_iter().for_each(out),
        _ => {
            let link = [Link::Call, Link::UserInterrupt][e as usize % 2];
            let callers = (0..a % 7).map(|depth| Caller { address: address << (9 * depth), link });
            wire::Sample {
                cpu,
                sequence,
                time,
                mode: [Mode::Kernel, Mode::User][b as usize / 128],
                idle: c > 230,
                interrupts_off: d > 200,
                task,
                space,
                address,
                end: [StackEnd::Complete, StackEnd::TooDeep][e as usize / 128],
                weight: time.saturating_sub(240),
                ..Default::default()
            }
            .encode(callers, out)
        }
    }
}

/// Somewhere, some bytes are lost and others take their place.
fn damaged_stream() -> impl Strategy<Value = Vec<u8>> {
    let byte = prop_oneof![any::<u8>(), Just(b'\n'), wire::START..];
    let harm = (any::<Index>(), 0..3usize, prop::collection::vec(byte, 0..3));
    (prop::collection::vec(piece(), 20..90), prop::collection::vec(harm, 0..6)).prop_map(
        |(pieces, harms)| {
            let mut bytes = pieces.concat();
            for (at, lost, noise) in harms {
                let at = at.index(bytes.len());
                bytes.splice(at..bytes.len().min(at + lost), noise);
            }
            bytes
        },
    )
}

fn open(bytes: &[u8], chunk_size: usize) -> Option<Stream> {
    let blob = Blob::Memory(bytes.into());
    Stream::open_in_chunks(blob, Dialect::Kray, chunk_size, &Progress::default()).unwrap()
}

fn read(stream: &Stream, detail: &Detail) -> Recording {
    stream.read(detail, None, &Progress::default()).unwrap()
}

/// Counts and periods by all else that a sample has, with at most so many frames.
fn sums(recording: &Recording, depth: usize) -> BTreeMap<String, (u64, u64)> {
    let mut sums = BTreeMap::<_, (u64, u64)>::new();
    for sample in &recording.samples {
        let frames = recording.stack(sample.stack).take(depth).map(|id| recording.frames[id]);
        let kernray_model::Task { pid, tid, cpu, idle, .. } = recording.task(sample);
        let (comm, label) = (recording.comm(sample), recording.label(sample, "interrupts"));
        let key = (sample.event, comm, pid, tid, cpu, idle, label, Vec::from_iter(frames));
        let (count, period) = sums.entry(format!("{key:?}")).or_default();
        (*count, *period) = (*count + sample.count, *period + sample.period);
    }
    sums
}

fn all_but_samples(it: &Recording) -> String {
    let calls = it.calls.iter().map(|calls| (it.frames[calls.function], calls.count));
    let lists = (&it.machines, &it.events, &it.images, &it.comms, &it.regions, &it.spans);
    format!("{:#?}", (it.records, &it.header, &it.notes, lists, Vec::from_iter(calls)))
}

fn assert_same_in_any_chunks(bytes: &[u8], chunk_size: usize, detail: &Detail) {
    let detail =
        Detail { comms: true, threads: true, cpus: true, labels: Wanted::all(), ..detail.clone() };
    let with_stacks = Detail { stacks: true, ..detail.clone() };
    // In chunks of one byte nothing can be skimmed, and in one chunk nothing is shared.
    let streams = [1, chunk_size, bytes.len()].map(|size| open(bytes, size));
    assert!(streams.iter().all(|it| it.is_some() == streams[0].is_some()));
    let Some(expected) = streams[2].as_ref().map(|it| read(it, &with_stacks)) else { return };
    for stream in streams.iter().flatten() {
        for (detail, depth) in [(&with_stacks, usize::MAX), (&detail, 1)] {
            let found = read(stream, detail);
            assert_eq!(sums(&found, usize::MAX), sums(&expected, depth));
            assert_eq!(all_but_samples(&found), all_but_samples(&expected));
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        cases: 48,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_chunks_give_the_same_recording(
        bytes in damaged_stream(),
        chunk_size in 20..300usize,
        exact in prop::bool::weighted(0.2),
        times in prop::collection::vec((0..4000u64).prop_map(|end| end / 2..=end), 0..2),
    ) {
        assert_same_in_any_chunks(&bytes, chunk_size, &Detail { exact, times, ..Detail::default() });
    }

    #[test]
    fn so_do_the_streams_of_several_guests(
        (mut bytes, shared) in (damaged_stream(), damaged_stream()),
        chunk_size in 20..300usize,
    ) {
        for (inner, pid) in shared.chunks(chunk_size).zip([1, 1, 2, 0].into_iter().cycle()) {
            bytes.extend(if pid == 0 { inner.into() } else { Guest { pid, name: "", bytes: inner }.frames() });
        }
        assert_same_in_any_chunks(&bytes, chunk_size, &Detail::default());
    }

    #[test]
    fn a_file_is_as_healthy_as_it_was_when_received(bytes in damaged_stream(), chunk_size in 20..300usize) {
        let (mut splitter, mut parser, mut health) = (Splitter::default(), Parser::default(), Health::default());
        for byte in bytes.chunks(1) {
            splitter.push(byte, |token| parser.push(token, &mut |item| _ = health.observe(&item)));
        }
        parser.finish(&splitter, &mut |item| _ = health.observe(&item));
        let recording = read(&open(&bytes, chunk_size).unwrap(), &Detail::default());
        prop_assert_eq!(recording.records, health.samples);
        prop_assert_eq!(recording.spans.len() as u64, health.spans);
        prop_assert_eq!(&recording.notes[..health.notes().len()], health.notes());
    }
}
