//! A stream gives every sample that arrived whole, and says what is missing or in doubt.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::support::wire::{Counted, Header, ImageKind, Load, Loss, Sample, StackEnd, State};
use crate::support::*;

const KERNEL: &str = "--symbols-from kernel.elf";

#[test]
fn what_the_target_dropped_and_what_the_line_lost_are_told_apart() {
    let mut stream = Kray::new(probe_header());
    stream.samples(5, kernel_at(WORK), &[]).number(0, 3);
    stream.samples(5, kernel_at(WORK), &[]);
    // Too many for a sequence number to show.
    stream.samples(1, Sample { cpu: 1, ..kernel_at(WORK) }, &[]).number(1, 2048);
    stream.samples(1, Sample { cpu: 1, ..kernel_at(WORK) }, &[]);
    let loss = Loss { cpu: 1, what: Counted::Samples, sent: 2050, dropped: 7 };
    stream.frame(|out| loss.encode(out)).frame(|out| loss.encode(out));
    let report = stream.lab().report(KERNEL);
    let notes = report.json["notes"].to_string().replace("},", "\n");
    assert_line(&notes, &["lost-samples", "the target dropped 7 samples"]);
    assert_line(&notes, &["lost-samples", "the line lost 2,051 samples"]);
}

#[test]
fn a_late_joiner_has_lost_nothing() {
    let mut stream = Kray::default();
    stream.number(0, 700);
    stream.samples(9, kernel_at(WORK), &[]);
    assert_eq!(stream.lab().report(KERNEL).warnings()[0]["code"], "no-header");
    stream.frame(|out| Header { serial: 40, ..probe_header() }.encode(out));
    stream.frame(|out| Loss { sent: 5 * 1024 + 709, ..Loss::default() }.encode(out));
    let report = stream.samples(1, kernel_at(WORK), &[]).lab().report(KERNEL);
    assert_eq!(report.by("sym,period"), ["work 10000000: 10"]);
    assert_eq!(report.notes().map(|note| &note["code"]).collect::<Vec<_>>(), ["joined-late"]);
}

#[test]
fn a_clock_that_wraps_keeps_rising() {
    let mut stream = Kray::new(Header { clock_bits: 8, clock_hz: 1, ..probe_header() });
    for time in [200, 250, 4, 252, 130] {
        stream.time = time - 1;
        stream.samples(1, kernel_at(WORK), &[]);
    }
    let script = stream.lab().output("script");
    let times: Vec<_> = script.lines().filter_map(|line| line.split_whitespace().nth(3)).collect();
    assert_eq!(times, [200, 250, 252, 260, 386].map(|seconds| format!("{seconds}.000000:")));
}

#[test]
fn a_biased_method_is_warned_of() {
    for (code, header) in [
        ("block-bias", Header { block_bias: true, method: wire::Method::Gdb, ..probe_header() }),
        ("maskable", Header { maskable: true, ..probe_header() }),
    ] {
        let lab = Kray::new(header).samples(2, kernel_at(WORK), &[]).lab();
        assert_line(lab.report(KERNEL).fix(code), &["kernray vm"]);
        assert_eq!(lab.run(&format!("report --strict {KERNEL}")).status, Some(3));
    }
}

#[test]
fn other_units_are_other_events() {
    let misses = Header { serial: 1, event: "misses", unit: wire::Unit::Events, ..probe_header() };
    let mut stream = Kray::new(probe_header());
    stream.samples(2, kernel_at(WORK), &[]).frame(|out| misses.encode(out));
    let report = stream.samples(1, Sample { weight: 9, ..kernel_at(WORK) }, &[]).lab().report("");
    assert_eq!(report.by("period"), ["2000000: 2", "9: 1"]);
    assert_eq!(report.json["events"][1]["name"], "misses");
}

#[test]
fn stacks_that_end_early_say_why() {
    let mut stream = Kray::new(probe_header());
    stream.samples(20, Sample { end: StackEnd::NoRule, ..kernel_at(WORK) }, &[KMAIN]);
    stream.samples(1, Sample { end: StackEnd::TooDeep, ..kernel_at(WORK) }, &[KMAIN]);
    let report = stream.lab().report(KERNEL);
    let weight =
        |code| format!("{} {}", report.note(code)["severity"], report.note(code)["samples"]);
    assert_eq!(weight("stack-no-unwind-info"), r#""warning" 20"#);
    assert_eq!(weight("stack-too-deep"), r#""info" 1"#);
    assert_line(report.fix("stack-no-unwind-info"), &["-fno-omit-frame-pointer"]);
}

#[test]
fn copied_stacks_are_unwound_through_kernel_and_module() {
    const MODULE: u64 = 0x90_0000;
    const STACK: u64 = 0x8000;
    // At a function's first instruction the return address is on top, and frame records follow.
    let stack = X86_64.bytes().u64s(&[MODULE + 0x120, 0, STACK + 32, KMAIN + 8, 0, 0]).data;
    let state =
        State { registers: &[(7, STACK), (6, STACK + 16)], stack_address: STACK, stack: &stack };
    let mut stream = Kray::new(probe_header());
    stream.load(Load { shift: Some(MODULE), ..load_of(ImageKind::Module, "net", MODULE) });
    stream.samples(3, Sample { end: StackEnd::Copied, state, ..kernel_at(WORK - 0x10) }, &[]);
    let call_rax = [0xff, 0xd0];
    let kernel = hobby_kernel().patch(KMAIN + 6, &call_rax).build_id(BUILD);
    let module = program_at(X86_64, 0, &["entry", "receive"]).patch(0x11e, &call_rax);
    let lab = stream.lab().with("kernel.elf", kernel.file()).with("net.so", module.file());
    let symbols = format!("{KERNEL} --symbols-from net.so");
    assert_eq!(lab.stacks(&symbols), ["kernel;kmain;receive;work 3"]);
    lab.output(&format!("bundle {symbols} -o packed"));
    assert_eq!(lab.stacks("packed"), ["kernel;kmain;receive;work 3"]);
}

#[test]
fn the_probes_callers_are_proved_and_those_of_lines_beside_them_are_not() {
    let mut stream = Kray::new(probe_header());
    stream.samples(2, kernel_at(WORK), &[KMAIN + 8]).samples(3, kernel_at(WORK), &[KMAIN + 12]);
    let line = format!("KRAY 0 {WORK:x} {:x}\n", KMAIN + 12);
    stream.frame(|out| line.bytes().for_each(out));
    // Only the first of the two return addresses follows a call, which is to `work`.
    let kernel = hobby_kernel().patch(KMAIN + 3, &[0xe8, 0xe8, 0, 0, 0]).build_id(BUILD);
    let report = stream.lab().with("kernel.elf", kernel.file()).output(&format!("script {KERNEL}"));
    assert_eq!(report.matches("kmain+0x18").count(), 2, "{report}");
    assert_eq!(report.matches("kmain+0x1c").count(), 1, "{report}");
}

#[test]
fn a_later_version_is_refused() {
    // A header's kind, its magic, and the version 2.
    let fields = u64::from(u32::from_le_bytes(*b"KRAY")) << 4 | 1 << 36 | 2 << 40;
    let (mut body, mut rest) = (Vec::new(), fields);
    while rest != 0 {
        let width = if rest & 63 >= 60 { 6 } else { 7 };
        body.push(0x80 | (rest & ((1 << width) - 1)) as u8);
        rest >>= width;
    }
    let check = wire::check_bytes(body.iter().fold(wire::CRC_START, |sum, &it| wire::crc(sum, it)));
    let frame = [&[wire::START][..], &body, &check, &[wire::END]].concat();
    let outcome = Lab::empty().with("profile.kray", frame).run("report");
    assert_eq!(outcome.status, Some(1));
    assert_line(&outcome.stderr, &["profile.kray", "version 2", "upgrade"]);
}

#[test]
fn the_stored_file_of_version_1_opens_everywhere() {
    let stored = include_bytes!("../../../kernray-formats/src/stream/version-1.kray");
    let lab = Lab::empty().with("profile.kray", stored);
    assert!(lab.report("").samples() > 0);
    for command in ["script", "explain", "spans", "export --format folded", "bundle"] {
        lab.output(command);
    }
}

#[test]
fn the_newer_default_is_read() {
    let lab = Kray::new(probe_header()).samples(2, kernel_at(WORK), &[]).lab();
    lab.write("perf.data", LINUX.recording().samples(5, in_kernel(LINUX.text)).file());
    for (older, samples) in [("perf.data", 2), ("profile.kray", 5)] {
        let age = std::time::Duration::from_secs(1000 / samples);
        let file = std::fs::File::open(lab.path(older)).unwrap();
        file.set_modified(std::time::UNIX_EPOCH + age).unwrap();
        assert_eq!(lab.report("").samples(), samples);
        assert_line(&lab.run("report").stderr, &["newer than", older]);
    }
}

/// The stream, and where each of its samples ends.
fn forty_samples() -> (Vec<u8>, Vec<usize>) {
    let mut stream = Kray::new(probe_header());
    let ends = (0..40).map(|_| stream.samples(1, kernel_at(WORK), &[KMAIN]).bytes.len()).collect();
    (stream.bytes, ends)
}

/// A sound frame of any kind, whose numbers are the ones that arithmetic trips over.
fn strange_record() -> impl Strategy<Value = Vec<u8>> {
    let edges = vec![0, 1, 2, 5, 64, WORK, KERNEL_TEXT, 1 << 31, 1 << 63, u64::MAX - 1, u64::MAX];
    (0..12, prop::array::uniform6(prop::sample::select(edges))).prop_map(|(kind, numbers)| {
        let ([a, b, c, d, e, f], mut bytes) = (numbers, Vec::new());
        let (cpu, time, name) = (a as u32, (f % 2 == 0).then_some(e), "kernel.elf");
        let registers = &[(7, e), (6, f), (u16::MAX, 0)];
        let state = State { registers, stack_address: e, stack: &[0x10; 32] };
        let sample =
            Sample { cpu, time: b, task: c, weight: f, idle: f == 1, state, ..kernel_at(d) };
        let image = ImageKind::from_code(f % 3).unwrap();
        let out: wire::Out = &mut |byte| bytes.push(byte);
        match kind {
            0 => {
                let (clock_bits, serial) = (c.min(64) as u8, d as u32);
                Header { clock_hz: a, weight: b, clock_bits, serial, ..probe_header() }.encode(out)
            }
            1 => sample.encode([wire::Caller::returning_to(e)].into_iter(), out),
            2 => Sample { end: StackEnd::Copied, ..sample }.encode([].into_iter(), out),
            3 => Sample { mode: wire::Mode::User, space: e, ..sample }.encode([].into_iter(), out),
            4 => Loss { cpu, sent: b, dropped: c, ..Loss::default() }.encode(out),
            5 => Load { time, space: a, size: c, shift: Some(d), ..load_of(image, name, b) }
                .encode(out),
            6 => Load { size: 0, ..load_of(image, "", b) }.encode(out),
            7 => wire::Unload { time, space: a, start: b }.encode(out),
            8 => wire::Task { time, task: a, process: b, name, is_zero: false }.encode(out),
            9 => {
                let (unit, overhead, inner_overhead) = (wire::Unit::Cycles, c, d);
                wire::Region { id: a % 2, unit, hz: b, overhead, inner_overhead, name }.encode(out)
            }
            10 => {
                let (region, depth, inner) = (d % 2, f as u32, f as u32);
                wire::Span { cpu, sequence: 0, time: b, task: c, region, length: e, depth, inner }
                    .encode(out)
            }
            _ => wire::Calls { cpu, space: b, function: c, caller: d, count: e }.encode(out),
        }
        bytes
    })
}

fn report(bytes: &[u8]) -> Report {
    Kray::default().lab().with("profile.kray", bytes).report(KERNEL)
}

proptest! {
    #![proptest_config(Config {
        cases: 24,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn any_cut_keeps_the_whole_samples(at in any::<prop::sample::Index>()) {
        let (bytes, ends) = forty_samples();
        let cut = ends[0] + at.index(bytes.len() - ends[0]);
        let report = report(&bytes[..cut]);
        let whole = ends.iter().filter(|&&end| end <= cut).count();
        prop_assert_eq!(report.names(), [format!("work: {whole}")]);
        prop_assert_eq!(report.warnings().len(), usize::from(!ends.contains(&cut)));
    }

    #[test]
    fn any_burst_of_noise_costs_its_samples_and_is_counted(
        at in any::<prop::sample::Index>(),
        noise in prop::collection::vec(any::<u8>(), 1..40),
    ) {
        let (sound, ends) = forty_samples();
        let (mut bytes, start) = (sound.clone(), ends[0] + at.index(ends[35] - ends[0]));
        bytes[start..][..noise.len()].copy_from_slice(&noise);
        let hit = ends.windows(2).filter(|it| bytes[it[0]..it[1]] != sound[it[0]..it[1]]).count();
        let report = report(&bytes);
        prop_assert_eq!(report.names(), [format!("work: {}", 40 - hit)]);
        prop_assert_eq!(&report.note("lost-samples")["samples"], hit);
    }

    #[test]
    fn no_record_makes_a_command_fail(records in prop::collection::vec(strange_record(), 20..80)) {
        let lab = Kray::default().lab().with("profile.kray", [forty_samples().0, records.concat()].concat());
        for command in ["report", "script", "explain", "spans", "export --format trace"] {
            let outcome = lab.run(&format!("{command} {KERNEL}"));
            let is_sound = outcome.status == Some(0) || outcome.stderr.contains("no timed regions");
            prop_assert!(is_sound, "{}: {}", command, outcome.stderr);
        }
    }

    #[test]
    fn text_anywhere_costs_nothing(
        texts in prop::collection::vec((any::<prop::sample::Index>(), "[ -~\r\n]{1,30}"), 1..30),
    ) {
        let (mut bytes, _) = forty_samples();
        for (at, text) in texts {
            let at = at.index(bytes.len());
            bytes.splice(at..at, text.bytes());
        }
        let report = report(&bytes);
        prop_assert_eq!(report.names(), ["work: 40"]);
        prop_assert_eq!(report.notes().count(), 0);
    }
}
