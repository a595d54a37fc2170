//! Two recordings whose difference is known.

use serde_json::Value;

use crate::support::*;

const SYMBOLS: &str = "--symbols-before old.kallsyms --symbols-after new.kallsyms";

/// The later build has other addresses and another clone, and is booted at another offset.
const OLD: Linux = Linux { functions: &["do_syscall", "vfs_read.isra.0", "schedule"], ..LINUX };
const NEW: Linux =
    Linux { functions: &["added", "schedule", "vfs_read.isra.7", "do_syscall"], ..LINUX }
        .slid(0x1e0_0000);

/// The samples of each of the kernel's functions, all of which `do_syscall` calls.
fn recording(kernel: Linux, counts: &[u64]) -> Vec<u8> {
    let mut data = kernel.recording();
    for (function, &count) in kernel.functions.iter().zip(counts) {
        let sample = in_kernel(kernel.inside(function));
        data.samples(count, sample.called_from(&[kernel.inside("do_syscall")]));
    }
    data.file()
}

fn lab(old: &[u64], new: &[u64]) -> Lab {
    (Lab::empty().with("perf.data.old", recording(OLD, old)).with("perf.data", recording(NEW, new)))
        .with("old.kallsyms", OLD.kallsyms())
        .with("new.kallsyms", NEW.kallsyms())
}

/// `vfs_read` goes from 20% to 40%, and `schedule` from 70% to 49%.
fn changed() -> Lab {
    lab(&[100, 200, 700], &[2, 490, 400, 108])
}

fn json(lab: &Lab, options: &str) -> Value {
    serde_json::from_str(&lab.output(&format!("diff --format json {options}"))).unwrap()
}

/// Each row as its `key`, its change and its verdict.
fn rows(lab: &Lab, key: &str, options: &str) -> Vec<String> {
    let describe = |row: &Value| {
        let change = row["change"].as_f64().map_or("-".into(), |change| format!("{change:+.1}"));
        format!("{} {change} {}", row[key], row["verdict"]).replace('"', "")
    };
    json(lab, options)["rows"].as_array().unwrap().iter().map(describe).collect()
}

#[test]
fn functions_are_matched_across_a_rebuild_and_a_reboot() {
    assert_eq!(
        rows(&changed(), "sym", SYMBOLS),
        [
            "schedule -21.0 shrank",
            "vfs_read +20.0 grew",
            "do_syscall +0.8 noise",
            "added +0.2 noise"
        ]
    );
    let text = changed().output(&format!("diff {SYMBOLS}"));
    assert_line(&text, &["20.00%", "40.00%", "+20.00%", "±", "grew", "vfs_read"]);
    assert_line(&text, &["2 of 4 rows changed"]);
}

#[test]
fn the_same_shares_of_few_samples_are_noise() {
    let rows = rows(&lab(&[1, 2, 7], &[0, 5, 4, 1]), "sym", SYMBOLS);
    assert!(rows.contains(&"vfs_read +20.0 noise".into()), "{rows:?}");
}

#[test]
fn counts_agree_with_report() {
    let lab = changed();
    let diff = json(&lab, SYMBOLS);
    let report = lab.report("perf.data --kallsyms new.kallsyms --merge-clones");
    let count = |row: &Value| {
        (row["sym"].as_str().unwrap().to_owned(), row["after"]["samples"].as_u64().unwrap())
    };
    let counts = diff["rows"].as_array().unwrap().iter().map(count).collect();
    assert_eq!(report.counts("sym"), counts);
    assert_eq!(diff["after"]["samples"], report.samples());
}

#[test]
fn children_sort_keys_and_filters() {
    let lab = changed();
    for (key, options, expected) in [
        ("sym", "--children -S do_syscall", "do_syscall +0.0 noise"),
        ("sym", "-S vfs_read", "vfs_read +20.0 grew"),
        ("dso", "--sort dso", "[kernel.kallsyms] +0.0 noise"),
    ] {
        assert_eq!(rows(&lab, key, &format!("{SYMBOLS} {options}")), [expected]);
    }
}

#[test]
fn only_amounts_show_that_everything_is_slower() {
    let lab = lab(&[0, 300, 700], &[0, 1400, 600, 0]);
    assert!(rows(&lab, "sym", SYMBOLS).iter().all(|row| row.ends_with("+0.0 noise")));
    assert_eq!(
        rows(&lab, "sym", &format!("{SYMBOLS} --absolute")),
        ["schedule +70.0 grew", "vfs_read +30.0 grew"]
    );
}

#[test]
fn fail_above_takes_growth_that_is_both_large_and_real() {
    let run = |lab: &Lab, limit| lab.run(&format!("diff {SYMBOLS} --fail-above {limit}"));
    let failed = run(&changed(), "15%");
    assert_eq!(failed.status, Some(3));
    assert_line(&failed.stderr, &["--fail-above 15", "vfs_read (+20.00%)"]);
    assert_line(&failed.stdout, &["grew", "vfs_read"]);
    assert_eq!(run(&changed(), "20.5").status, Some(0));
    assert_eq!(run(&lab(&[1, 2, 7], &[0, 5, 4, 1]), "0").status, Some(0));
}

#[test]
fn a_restarted_guest_and_a_renamed_kernel_are_the_same() {
    let lab = Lab::empty();
    for (name, vmm, counts) in [("v1", 102, [300, 100]), ("v2", 977, [100, 300])] {
        let mut data = LINUX.recording();
        data.exec(vmm, "qemu");
        data.samples(counts[0], in_guest(vmm, KMAIN)).samples(counts[1], in_guest(vmm, WORK));
        lab.write(&format!("{name}.data"), data.file());
        lab.write(&format!("{name}.elf"), hobby_kernel().file());
    }
    let options = "v1.data v2.data --symbols-before guest=v1.elf --symbols-after guest=v2.elf";
    assert_eq!(rows(&lab, "sym", options), ["kmain -50.0 shrank", "work +50.0 grew"]);
    let row = &json(&lab, options)["rows"][0];
    assert_eq!([&row["machine"], &row["dso"]], ["guest", "v2.elf"]);
}

#[test]
fn build_ids_tell_which_file_is_whose() {
    let lab = Lab::empty();
    for (name, kernel, build) in [("old", OLD, BUILD), ("new", NEW, OTHER_BUILD)] {
        let mut data = kernel.recording();
        data.kernel_build_id(HOST, build).samples(50, in_kernel(kernel.inside("schedule")));
        lab.write(name, data.file());
        lab.write(&format!("{name}.elf"), kernel.vmlinux().build_id(build).file());
    }
    let options = "old new --symbols-from old.elf --symbols-from new.elf --strict";
    assert_eq!(rows(&lab, "sym", options), ["schedule +0.0 noise"]);
}

#[test]
fn regions_are_compared_by_their_medians() {
    let lab = Lab::empty();
    for (file, lock, other) in [("a.kray", 100, "gone"), ("b.kray", 150, "\x1b[2Jnew")] {
        let mut stream = Kray::new(probe_header());
        stream.region(1, "lock").region(2, "steady").region(3, "rare").region(4, other);
        for jitter in 0..41 {
            stream.span(0, 1, lock - 20 + jitter).span(0, 2, 500 + jitter);
        }
        // One long interruption, and a region that is too rare to judge.
        stream.span(0, 2, lock * 1000).span(0, 3, lock).span(0, 4, 1);
        lab.write(file, &stream.bytes);
    }
    assert_eq!(
        rows(&lab, "region", "--regions a.kray b.kray"),
        [
            "lock +50.0 grew",
            r"\u001b[2Jnew - added",
            "gone - removed",
            "rare +50.0 noise",
            "steady +0.0 noise"
        ]
    );
    let outcome = lab.run("diff --regions a.kray b.kray --fail-above 40");
    assert_eq!(outcome.status, Some(3));
    assert_line(&outcome.stdout, &["100.0 µs", "150.0 µs", "+50.00%", "lock"]);
    assert!(!outcome.stdout.contains('\x1b'));
}

#[test]
fn what_cannot_be_compared_is_refused() {
    let other_event = PerfData { events: vec![2], ..LINUX.recording() };
    let lab = changed().with("faults", { other_event }.sample(in_kernel(LINUX.stext())).file());
    for (arguments, status, words) in [
        ("perf.data missing", 2, ["missing", "BEFORE AFTER"]),
        ("perf.data faults", 2, ["faults has only page-faults", "record both"]),
        ("perf.data faults -e cpu-clock", 2, ["faults", "no sample is of event `cpu-clock"]),
        ("- -", 2, ["only one", "standard input"]),
        ("--regions", 1, ["perf.data.old", "no timed regions"]),
        ("--comms nobody", 1, ["nothing to compare", "filters"]),
        ("--fail-above x", 2, ["--fail-above", "0 or more"]),
    ] {
        let outcome = lab.run(&format!("diff {arguments}"));
        assert_eq!(outcome.status, Some(status), "{arguments}");
        assert_line(&outcome.stderr, &words);
    }
}

#[test]
fn a_limit_within_the_sampling_error_gets_a_warning() {
    let lab = lab(&[100, 200, 700], &[0, 680, 220, 100]);
    let gate = |limit| lab.run(&format!("diff {SYMBOLS} --absolute --fail-above {limit}"));
    let narrow = gate(1);
    assert_line(&narrow.stderr, &["--fail-above 1 cannot be enforced", "schedule (±"]);
    narrow.success();
    assert!(!gate(30).stderr.contains("cannot be enforced"));
}

/// The manual's recipe, on a kernel with a timer.
#[test]
#[ignore = "needs QEMU 7.2 and 10, clang and lld"]
fn the_recipe_for_ci_catches_one_percent_and_passes_an_unchanged_kernel() {
    let manual = include_str!("../../../../docs/diff.md");
    let line = |start| manual.lines().find_map(|it| it.strip_prefix(start)).unwrap();
    let (record, gate) = (line("    kernray vm "), line("    kernray diff base.kray new.kray "));
    let (record, icount) = record.split_once("qemu-system-riscv64").unwrap();
    let lab = Lab::empty();
    let board = Board::RISCV64;
    for qemu in [board.qemu(), board.qemu_10()] {
        let run = |rounds: u32, file: &str| {
            let out = lab.path(&rounds.to_string());
            let mut make = lab.command("make", "-C");
            make.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/../../guests"));
            make.arg(format!("variant.cfi=$(CFI) -DROUNDS={rounds} mixed.c"));
            let kernel = out.join("riscv64-cfi.elf");
            Outcome::of(make.arg(format!("OUT={}", out.display())).arg(&kernel)).success();
            lab.write("kernel.elf", std::fs::read(kernel).unwrap());
            let options = record.replace("run_benchmark", "work").replace("new.kray", file);
            let icount = icount.trim_end_matches("...");
            lab.output(&format!("vm --stop-at await_long_tick {options} {qemu} {icount}"));
        };
        run(100, "base.kray");
        run(100, "same.kray");
        run(101, "new.kray");
        let [same, slower] =
            ["same", "new"].map(|it| lab.run(&format!("diff base.kray {it}.kray {gate}")));
        assert!(!same.stderr.contains("cannot be enforced"));
        assert_line(&same.success(), &["0 of 1 row changed", "exact"]);
        assert_eq!(slower.status, Some(3), "{}", slower.stdout);
        // One round in a hundred, beside as many ticks of the timer as before.
        assert_line(&slower.stderr, &["failing under --fail-above 0.5", "kernel.elf (+0.9"]);
    }
}

/// Only some of the measured calls have times.
#[test]
fn measured_calls_are_not_exact_within_a_range_of_time() {
    let mut stream = Kray::new(probe_header());
    stream.time = 5;
    let lab = stream.measured().lab();
    let diff = |options| lab.output(&format!("diff --regions profile.kray profile.kray {options}"));
    assert_line(&diff(""), &["These counts are exact"]);
    let cut = diff("--time 0,1");
    assert_line(&cut, &["by more than sampling error"]);
    assert_line(&cut, &["too few", "work"]);
}
