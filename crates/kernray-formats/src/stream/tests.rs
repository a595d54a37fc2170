use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::bits::Bits;
use super::check::crc_of;
use super::wire::*;
use super::{Decoder, Record, Splitter, Token};

const KERNEL: u64 = 0xffff_ffff_8100_0000;

/// One record of each kind, with every field in use.
const RECORDS: &[Record] = &[
    Record::Header(Header {
        machine: 62,
        word_bits: 64,
        big_endian: false,
        boot_id: 0x0123_4567_89ab_cdef,
        serial: 3,
        build_id: b"\x01\x02\x03\xff",
        clock_hz: 1_000_000,
        clock_bits: 28,
        method: Method::Counter,
        unit: Unit::Cycles,
        weight: 100_000,
        block_bias: true,
        maskable: true,
        event: "cycles",
    }),
    Record::Load(Load {
        kind: ImageKind::Module,
        time: Some(7),
        space: 9,
        start: KERNEL,
        size: 0x5000,
        shift: Some(u64::MAX - 0xfff),
        identity: Identity::Hash(&[0xaa; 20]),
        name: "/boot/é.elf",
    }),
    Record::Task(Task { time: None, task: 12, process: 10, name: "init", is_zero: false }),
    Record::Sample(
        Sample {
            cpu: 1,
            sequence: 1023,
            time: 0xfff_ffff,
            mode: Mode::Kernel,
            idle: true,
            interrupts_off: true,
            task: 12,
            space: 9,
            address: KERNEL + 0x10,
            end: StackEnd::Copied,
            weight: 5,
            state: State {
                registers: &[(7, u64::MAX), (16, 0)],
                stack_address: 0x7000,
                stack: b"\0\n\r\xfc\xfd\xff",
            },
        },
        &[
            Caller::returning_to(KERNEL + 0x2345),
            Caller { address: KERNEL + 0x99, link: Link::Interrupt },
            Caller { address: 0x40_1000, link: Link::UserInterrupt },
        ],
    ),
    Record::Loss(Loss { cpu: 1, what: Counted::Spans, sent: 1024, dropped: 17 }),
    Record::Region(Region {
        id: 2,
        unit: Unit::Ticks,
        hz: 3_000_000_000,
        overhead: 24,
        inner_overhead: 60,
        name: "switch",
    }),
    Record::Span(Span {
        cpu: 2,
        sequence: 4,
        time: 99,
        task: 12,
        region: 2,
        length: 1500,
        depth: 1,
        inner: 3,
    }),
    Record::Calls(Calls { cpu: 1, space: 9, function: KERNEL, caller: 0x1234, count: 1 << 40 }),
    Record::Unload(Unload { time: Some(0), space: 9, start: KERNEL }),
    Record::Note(Note { kind: NoteKind::Warning, text: "the guest panicked" }),
];

fn encode(records: &[Record]) -> Vec<u8> {
    let mut bytes = Vec::new();
    let out: Out = &mut |byte| bytes.push(byte);
    for record in records {
        match record {
            Record::Header(header) => header.encode(out),
            Record::Sample(sample, callers) => sample.encode(callers.iter().copied(), out),
            Record::Loss(loss) => loss.encode(out),
            Record::Load(load) => load.encode(out),
            Record::Unload(unload) => unload.encode(out),
            Record::Map(map) => map.encode(out),
            Record::Task(task) => task.encode(out),
            Record::Region(region) => region.encode(out),
            Record::Span(span) => span.encode(out),
            Record::Calls(calls) => calls.encode(out),
            Record::Note(note) => note.encode(out),
            Record::Code(code) => code.encode(out),
            Record::Function(function) => function.encode(out),
            Record::Guest(guest) => guest.encode(out),
            Record::Exit(exit) => exit.encode(out),
            Record::Exact(exact) => exact.encode(out),
            Record::OtherVersion(_) | Record::Unknown => unreachable!(),
        }
    }
    bytes
}

/// The records, as text so that they can be kept, and the console's own text.
fn decode(bytes: &[u8], chunk: usize) -> (Vec<String>, Vec<u8>) {
    let (mut splitter, mut decoder) = (Splitter::default(), Decoder::default());
    let (mut records, mut text) = (Vec::new(), Vec::new());
    for bytes in bytes.chunks(chunk) {
        splitter.push(bytes, |token| match token {
            Token::Text(bytes) => text.extend(bytes),
            Token::Frame(frame) => records.extend(decoder.decode(frame).map(|r| format!("{r:?}"))),
            Token::Damaged(_) => {}
        });
    }
    (records, text)
}

fn shown(records: &[Record]) -> Vec<String> {
    records.iter().map(|record| format!("{record:?}")).collect()
}

/// The records whose frames lie wholly inside a range of the stream.
fn within(range: std::ops::Range<usize>) -> Vec<String> {
    let is_inside = |&index: &usize| {
        encode(&RECORDS[..index]).len() >= range.start
            && encode(&RECORDS[..=index]).len() <= range.end
    };
    (0..RECORDS.len()).filter(is_inside).map(|index| format!("{:?}", RECORDS[index])).collect()
}

#[test]
fn version_1_never_changes() {
    let kept = include_bytes!("version-1.kray");
    assert_eq!(decode(kept, usize::MAX).0, shown(RECORDS));
    assert_eq!(encode(RECORDS), kept);
}

#[test]
fn the_check_is_crc_16_ibm_3740() {
    assert_eq!(b"123456789".iter().fold(CRC_START, |sum, &byte| crc(sum, byte)), 0x29b1);
}

#[test]
fn every_cut_and_every_late_start_keeps_the_whole_frames() {
    let bytes = encode(RECORDS);
    for at in 0..bytes.len() {
        assert_eq!(decode(&bytes[..at], 64).0, within(0..at));
        assert_eq!(decode(&bytes[at..], 64).0, within(at..bytes.len()));
    }
}

#[test]
fn a_frame_too_long_is_dropped_and_the_next_is_read() {
    let bytes = [&[START][..], &vec![0x81; 2 * MAX_FRAME], &encode(RECORDS)].concat();
    assert_eq!(decode(&bytes, 100_000).0, shown(RECORDS));
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_typical_sample_takes_at_most_48_bytes(
        offsets in prop::array::uniform8(0..4u64 << 20),
        (cpu, task, time, sequence) in (0..16u32, 0..256u64, 0..1u64 << 28, any::<u32>()),
    ) {
        let [address, callers @ ..] = offsets.map(|offset| KERNEL + offset);
        let (mode, end) = (Mode::Kernel, StackEnd::Complete);
        let sample = Sample { cpu, sequence, time, mode, task, address, end, ..Sample::default() };
        let length = encode(&[Record::Sample(sample, &callers.map(Caller::returning_to))]).len();
        prop_assert!(length <= 48, "{length}");
    }

    #[test]
    fn any_sample_comes_back_and_fits_its_bound(
        numbers in prop::collection::vec((any::<u64>(), 0..64u32), 6..30),
        registers in prop::collection::vec(any::<(u16, u64)>(), 1..5),
        stack in prop::collection::vec(prop_oneof![Just(0xff), any::<u8>()], 0..40),
    ) {
        let n: Vec<u64> = numbers.iter().map(|(number, shift)| number >> shift).collect();
        let callers: Vec<_> = n[6..].iter().copied().map(Caller::returning_to).collect();
        let state = State { registers: &registers, stack_address: !n[5], stack: &stack };
        let (time, task, space, address, weight) = (n[0], n[1], n[2], n[3], n[4]);
        let sample = Sample { time, task, space, address, weight, state, ..Sample::default() };
        let records = [Record::Sample(sample, &callers)];
        let bytes = encode(&records);
        prop_assert!(bytes.len() <= Sample::max_len(callers.len(), registers.len(), stack.len()));
        prop_assert_eq!(decode(&bytes, 7).0, shown(&records));
    }

    #[test]
    fn text_at_any_byte_harms_neither_and_crlf_changes_only_text(
        lines in prop::collection::vec((any::<prop::sample::Index>(), "[\\x00-\\x7f]{0,9}\n"), 0..20),
        chunk in 1..200usize,
    ) {
        let mut bytes = encode(RECORDS);
        for (at, line) in lines {
            let at = at.index(bytes.len());
            bytes.splice(at..at, line.bytes());
        }
        let crlf = |&byte: &u8| if byte == b'\n' { b"\r\n".to_vec() } else { vec![byte] };
        let bytes: Vec<u8> = bytes.iter().flat_map(crlf).collect();
        let text = bytes.iter().copied().filter(u8::is_ascii).collect();
        prop_assert_eq!(decode(&bytes, chunk), (shown(RECORDS), text));
    }

    #[test]
    fn noise_costs_only_the_frames_that_it_touches(
        at in any::<prop::sample::Index>(),
        lost in 0..20usize,
        noise in prop::collection::vec(any::<u8>(), 0..40),
    ) {
        let mut bytes = encode(RECORDS);
        let (start, all) = (at.index(bytes.len()), bytes.len());
        let end = all.min(start + lost);
        bytes.splice(start..end, noise);
        let (records, _) = decode(&bytes, 33);
        prop_assert!(records.starts_with(&within(0..start)));
        prop_assert!(records.ends_with(&within(end..all)));
        prop_assert!(records.iter().all(|record| shown(RECORDS).contains(record)));
    }

    #[test]
    fn the_check_by_tables_is_the_check_by_bytes(bytes in prop::collection::vec(any::<u8>(), 0..70)) {
        prop_assert_eq!(crc_of(&bytes), bytes.iter().copied().fold(CRC_START, crc));
    }

    #[test]
    fn fields_are_read_as_they_would_be_a_bit_at_a_time(
        body in prop::collection::vec(prop_oneof![0x80..START, 0xbc..=0xbf_u8], 0..90),
        widths in prop::collection::vec(0..=64u32, 30),
    ) {
        let bits_of = |&byte: &u8| (0..if byte & 63 >= 60 { 6 } else { 7 }).map(move |bit| byte >> bit & 1);
        let (mut plain, mut scratch) = (body.iter().flat_map(bits_of), vec![0xff; 50]);
        let mut bits = Bits::new(&body, &mut scratch);
        for width in widths {
            let expected = (0..width).zip(&mut plain).map(|(at, bit)| u64::from(bit) << at).sum::<u64>();
            prop_assert_eq!(bits.take(width), expected);
        }
    }

    #[test]
    fn no_body_makes_the_decoder_panic(body in prop::collection::vec(0x80..START, 0..60)) {
        Decoder::default().decode(&[&[START][..], &body, &[0x80, 0x80, 0x80, END]].concat());
    }
}
