//! Samples that come without the probe: as lines in a log, or in Managarm's own format.

use crate::support::*;

const KERNEL: &str = "--symbols-from kernel.elf";

fn lab(log: impl AsRef<[u8]>) -> Lab {
    Lab::empty().with("log", log).with("kernel.elf", hobby_kernel().file())
}

fn stacks(log: impl AsRef<[u8]>) -> Vec<String> {
    lab(log).stacks(&format!("log {KERNEL}"))
}

#[test]
fn a_line_may_be_written_in_many_ways() {
    for line in [
        "KRAY 0 100110 100018\n",
        "KRAY 0 0x100110 0X0000000000100018",
        "[    1.250] prof: KRAY 12 100110 100018 0\r\n",
        "login: KRAY\t0  100110 pid=7 100018 later=1\r",
        "\x1b[32mKRAY\x1b[0m 0 \x1b[1m100110 100018\x1b[0m\n",
        "{\"message\": \"KRAY 0 100110 100018\\n\", \"level\": 6}\n",
        "KRAY 0 100110 100018 [    1.251] eth0: up\n",
    ] {
        assert_eq!(stacks(format!("Booting KRAY OS\n{line}")), ["kernel;kmain;work 1"], "{line:?}");
    }
}

#[test]
fn a_return_address_may_be_signed_for_any_size_of_address_space() {
    for text in [0x4020_0000, 0xffff_ffff_8020_0000u64] {
        let kernel = program_at(ARM64, text, &["kmain", "work"]).file();
        let line = |size: u32| {
            format!(
                "KRAY 0 {:x} {:x}\n",
                text + 0x110,
                (text + 0x18) ^ (0x5b5b_5b5b_0000_0000_u64 >> size << size)
            )
        };
        let lab = lab([52, 48, 39, 32].map(line).concat()).with("kernel.elf", kernel);
        assert_eq!(lab.stacks(&format!("log {KERNEL}")), ["kernel;kmain;work 4"], "{text:x}");
    }
}

#[test]
fn a_log_may_be_saved_in_many_ways() {
    let log = "grüße\nKRAY 0 100110\nKRAY 1 100110\n";
    let utf16 = format!("\u{feff}{log}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let latin1 = log.chars().map(|letter| letter as u8).collect();
    for bytes in [utf16, latin1, gzip(log.as_bytes())] {
        let report = lab(bytes).report(&format!("log {KERNEL}"));
        assert_eq!(report.by("machine,mode,dso,sym"), ["target kernel kernel.elf work: 2"]);
        assert_eq!(report.warnings().len(), 0);
    }
}

#[test]
fn samples_with_no_clock_keep_their_order() {
    // Enough for several threads.
    let addresses =
        Vec::from_iter((0..50_000).map(|n| format!("{:x}", 0x10_0000 + n * 7919 % 500)));
    let log: String = addresses.iter().map(|it| format!("KRAY 0 {it}\n")).collect();
    let text = lab(log).output("script log -F ip");
    assert!(text.split_whitespace().eq(addresses));
}

#[test]
fn a_garbled_line_is_counted_and_gives_no_sample() {
    let report =
        lab("KRAY 0 100110\nKRAY 0 1001eth0: up\nKRAY 1\n").report(&format!("log {KERNEL}"));
    assert_eq!(report.names(), ["work: 1"]);
    assert_line(report.note("damaged")["message"].as_str().unwrap(), &["2 garbled"]);
}

#[test]
fn a_log_with_no_sample_says_what_one_looks_like() {
    let outcome = lab("Booting KRAY OS\n").run("report log");
    assert_eq!(outcome.status, Some(1));
    assert_line(&outcome.stderr, &["log", "KRAY CPU ADDRESS"]);
}

#[test]
fn managarm() {
    const HIGH: u64 = 0xffff_ffff_8000_0000;
    let (work, kmain) = (HIGH + 0x110, HIGH + 0x18);
    let words = X86_64.bytes().u64s(&[2, work, kmain, 1 | 1 << 32, work]);
    let words = words.raw(b"\xaa\xbb\xcc").u64s(&[1, kmain, 3, work]);
    let lab = lab(words.data).with("thor", program_at(X86_64, HIGH, &["kmain", "work"]).file());
    let options = "log --input-format managarm --symbols-from thor";
    let expected = ["kernel;kmain 1", "kernel;kmain;work 1", "kernel;work 1"];
    assert_eq!(lab.stacks(options), expected);
    let report = lab.report(options);
    assert_eq!(report.note("interrupts-off")["samples"], 1);
    assert_eq!(lab.stacks(&format!("{options} --label interrupts=off")), ["kernel;work 1"]);
    assert_line(report.note("damaged")["message"].as_str().unwrap(), &["3 stray bytes"]);
    report.fix("truncated");

    lab.write("old", X86_64.bytes().u64s(&[work, 0x40_1000, work]).data);
    let old = lab.report(&options.replace("log", "old"));
    assert_eq!(old.by("mode,sym"), ["kernel work: 2", "user (no-symbols): 1"]);

    lab.output(&format!("bundle {options} -o packed"));
    assert_eq!(lab.stacks("packed"), expected);
    assert_line(&lab.run("report log").stderr, &["--input-format managarm"]);
    assert_line(&lab.run("report thor --input-format managarm").stderr, &["thor", "Managarm"]);
}
