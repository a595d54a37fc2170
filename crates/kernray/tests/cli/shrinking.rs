//! A file that shrinks between any two reads gives the whole result, or says what happened.

use std::fs;

use crate::support::*;

#[track_caller]
fn assert_whole_or_told(lab: &Lab, victim: &str, options: &str) {
    lab.write("shrinking.c", include_str!("shrinking.c"));
    Outcome::of(&mut lab.command("cc", "-shared -fPIC shrinking.c -o shrinking.so -ldl")).success();
    let contents = fs::read(lab.path(victim)).unwrap();
    let (expected, mut told) = (lab.report(options).names(), 0);
    for read in 0.. {
        lab.write(victim, &contents);
        let mut command = lab.kernray(&format!("report --format json {options}"));
        command.env("LD_PRELOAD", lab.path("shrinking.so")).env("SHRINK", victim);
        let outcome = Outcome::of(command.env("AT", read.to_string()));
        assert!(matches!(outcome.status, Some(0 | 1)), "{outcome:?}");
        if outcome.status == Some(1) || Report::parse(&outcome.stdout).names() != expected {
            let text = outcome.stdout + &outcome.stderr;
            let is_told = ["shrank", "is empty", "damaged"].iter().any(|word| text.contains(word));
            assert!(is_told && text.contains(victim), "at read {read}: {text}");
            told += 1;
        }
        if fs::read(lab.path(victim)).unwrap() == contents {
            break;
        }
    }
    assert!(told > 0, "it never shrank in time");
}

fn lab() -> Lab {
    let mut data = LINUX.recording();
    data.samples(200, in_kernel(LINUX.inside("schedule")));
    let kallsyms = LINUX.kallsyms() + &"\n".repeat(5000);
    Lab::new(&data).with("vmlinux", LINUX.vmlinux().file()).with("kallsyms", kallsyms)
}

#[test]
fn a_perf_data() {
    assert_whole_or_told(&lab(), "perf.data", "--vmlinux vmlinux");
}

#[test]
fn a_stream() {
    let lab = Kray::new(probe_header()).samples(500, kernel_at(WORK), &[]).lab();
    assert_whole_or_told(&lab, "profile.kray", "--symbols-from kernel.elf");
}

#[test]
fn a_symbol_file() {
    assert_whole_or_told(&lab(), "kallsyms", "--kallsyms kallsyms");
    assert_whole_or_told(&lab(), "vmlinux", "--vmlinux vmlinux");
}
