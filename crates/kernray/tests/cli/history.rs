//! Each sample is named after what lay at its address at its time.

use crate::support::*;

/// Has `/bin/one` and `/bin/two`, which are linked at one address.
fn report(data: &PerfData) -> Report {
    Lab::new(data)
        .with("root/bin/one", program(&["one_a", "one_b", "one_c"]).file())
        .with("root/bin/two", program(&["two_a", "two_b", "two_c"]).file())
        .report("--symfs root")
}

#[test]
fn maps_with_zero_or_junk_times() {
    for time in [0, 0xdead_beef_dead_beef] {
        let mut data = PerfData { time, ..PerfData::new(X86_64) };
        data.start(PID, "/bin/one").time = 5000 * MILLISECOND;
        data.samples(3, in_user(in_function(0)));
        assert_eq!(report(&data).by("comm,sym"), ["one one_a: 3"], "{time:#x}");
    }
}

#[test]
fn maps_stored_after_their_samples() {
    let mut data = PerfData::new(X86_64);
    data.start(PID, "/bin/one").samples(3, in_user(in_function(0)));
    data.start(PID, "/bin/two").samples(2, in_user(in_function(0)));
    data.records.reverse();
    assert_eq!(report(&data).by("comm,sym"), ["one one_a: 3", "two two_a: 2"]);
}

#[test]
fn a_pid_reused_after_exit() {
    let mut data = PerfData::new(X86_64);
    data.start(10, "/bin/two").start(20, "/bin/one").samples(3, in_user(in_function(0)).of(20));
    data.exit(20).fork(10, 20).samples(2, in_user(in_function(0)).of(20));
    assert_eq!(report(&data).by("comm,sym"), ["one one_a: 3", "two two_a: 2"]);
}

#[test]
fn fork_then_exec() {
    let mut data = PerfData::new(X86_64);
    data.start(10, "/bin/one").fork(10, 20).samples(3, in_user(in_function(0)).of(20));
    data.start(20, "/bin/two").samples(2, in_user(in_function(0)).of(20));
    data.sample(in_user(in_function(1)).of(10));
    assert_eq!(report(&data).by("comm,sym"), ["one one_a: 3", "one one_b: 1", "two two_a: 2"]);
}

#[test]
fn a_grandchild_has_the_maps_of_the_first_fork() {
    let mut data = PerfData::new(X86_64);
    data.start(10, "/bin/one").fork(10, 20);
    data.map(10, "/bin/two", TEXT..TEXT + 0x300, TEXT_OFFSET).fork(20, 30);
    data.samples(3, in_user(in_function(0)).of(30)).sample(in_user(in_function(0)).of(10));
    assert_eq!(report(&data).names(), ["one_a: 3", "two_a: 1"]);
}

#[test]
fn a_caller_in_no_map_keeps_its_address_in_script() {
    let mut data = PerfData::new(X86_64);
    data.start(PID, "/bin/one");
    for junk in [0x1234, 0x5678] {
        data.sample(in_user(in_function(0)).called_from(&[junk]));
    }
    let lab = Lab::new(&data).with("root/bin/one", program(&["one_a"]).file());
    assert_eq!(lab.stacks("--symfs root"), ["one;[unknown];one_a 2"]);
    let script = lab.output("script --symfs root");
    assert!(script.contains(" 1234 [unknown]") && script.contains(" 5678 [unknown]"), "{script}");
}

#[test]
fn callers_in_no_map_keep_their_places_among_the_others() {
    let mut data = PerfData::new(X86_64);
    data.start(PID, "/bin/one");
    let real = in_function(0);
    for callers in [[0x12, real, 0x34, real], [real; 4], [real, 0x56, real, 0x78], [real; 4]] {
        data.sample(in_user(real).called_from(&callers));
    }
    let lab = Lab::new(&data).with("root/bin/one", program(&["one_a"]).file());
    let strays = |options: &str| {
        let script = lab.output(&format!("script --symfs root -F ip,sym {options}"));
        let frame = |line: &str| line.trim().strip_suffix(" [unknown]").unwrap_or("-").to_owned();
        let stack = |text: &str| text.trim().lines().map(frame).collect::<Vec<_>>().join(" ");
        script.trim().split("\n\n").map(stack).collect::<Vec<_>>()
    };
    assert_eq!(strays(""), ["- 12 - 34 -", "- - - - -", "- - 56 - 78", "- - - - -"]);
    assert_eq!(strays("--max-stack 3"), ["- 12 -", "- - -", "- - 56", "- - -"]);
    assert_line(&lab.output("script --symfs root -F +srcline"), &["[unknown][78]"]);
}

#[test]
fn any_number_of_threads_count_scattered_samples_of_two_programs_exactly() {
    let mut data = PerfData::new(X86_64);
    for (pid, path) in [(10, "/bin/absent"), (20, "/bin/missing")] {
        data.exec(pid, &path[5..]).map(pid, path, TEXT..TEXT + 0x10_0000, 0);
        for offset in 0..230_000 {
            data.sample(in_user(TEXT + offset % 210_000).of(pid));
        }
    }
    let lab = Lab::new(&data);
    for threads in ["1", "14"] {
        let mut report = lab.kernray("report --format json");
        let report =
            Report::parse(&Outcome::of(report.env("RAYON_NUM_THREADS", threads)).success());
        assert_eq!(report.by("comm,dso"), ["absent absent: 230000", "missing missing: 230000"]);
    }
}

#[test]
fn a_map_laid_over_part_of_another() {
    let mut data = PerfData::new(X86_64);
    data.start(PID, "/bin/one").samples(4, in_user(in_function(1)));
    data.map(PID, "/bin/two", TEXT + 0x100..TEXT + 0x200, TEXT_OFFSET + 0x100);
    for index in 0..3 {
        data.sample(in_user(in_function(index)));
    }
    assert_eq!(report(&data).names(), ["one_a: 1", "one_b: 4", "one_c: 1", "two_b: 1"]);
}

#[test]
fn a_renamed_thread_keeps_its_maps() {
    let mut data = PerfData::new(X86_64);
    data.start(10, "/bin/one").samples(3, in_user(in_function(0)).of(10));
    data.rename(10, 10, "worker").samples(2, in_user(in_function(0)).of(10));
    assert_eq!(report(&data).by("comm,sym"), ["one one_a: 3", "worker one_a: 2"]);
}

#[test]
fn a_bpf_program_replaced_by_another() {
    let (place, sample) = (MODULES..MODULES + 0x80, in_kernel(MODULES + 8));
    let mut data = LINUX.recording();
    data.load_bpf("bpf_prog_first", place.clone()).samples(3, sample.clone());
    data.unload_bpf("bpf_prog_first", place.clone());
    data.load_bpf("bpf_prog_second", place).samples(2, sample);
    assert_eq!(
        report(&data).by("dso,sym"),
        ["[bpf] bpf_prog_first: 3", "[bpf] bpf_prog_second: 2"]
    );
}

const HUGE: u64 = 2 << 20;

/// Its functions begin its first three huge pages.
fn large_library() -> Lab {
    let elf = Elf::shared(X86_64).code(".text", HUGE, 3 * HUGE);
    let elf =
        (1..).zip(["a", "b", "c"]).fold(elf, |elf, (n, name)| elf.function(name, n * HUGE, 0x80));
    Lab::empty().with("root/lib/large.so", elf.file())
}

#[test]
fn a_program_that_maps_a_copy_over_its_own_text_keeps_its_names() {
    let mut data = PerfData::new(X86_64);
    data.start(PID, "/bin/one").map(PID, "//anon", TEXT..TEXT + 0x1000, 0);
    assert_eq!(report(data.sample(in_user(in_function(1)))).names(), ["one_b: 1"]);
}

#[test]
fn a_librarys_text_in_huge_pages_keeps_its_names() {
    let page = |n: u64| 0x7f00_0000_0000 + n * HUGE;
    let (file, copy) = ("/lib/large.so", "/anon_hugepage (deleted)");
    // As it is made, and then as `/proc/PID/maps` shows it, with the file before it or after.
    for maps in
        [[(file, 0..3), (copy, 1..2)], [(file, 0..1), (copy, 1..2)], [(copy, 0..2), (file, 2..3)]]
    {
        let (mut data, lab) = (PerfData::new(X86_64), large_library());
        data.start(PID, "/bin/one");
        for (path, pages) in maps {
            data.map(
                PID,
                path,
                page(pages.start)..page(pages.end),
                TEXT_OFFSET + pages.start * HUGE,
            );
        }
        lab.write("perf.data", data.sample(in_user(page(1) + 0x10)).file());
        assert_eq!(lab.report("--symfs root").names(), ["b: 1"]);
    }
}

#[test]
fn jit_code_where_a_closed_library_lay_does_not_get_its_names() {
    let (mut data, lab, start) = (PerfData::new(X86_64), large_library(), 0x7f00_0000_0000);
    data.start(PID, "/bin/one").map(PID, "/lib/large.so", start..start + 3 * HUGE, TEXT_OFFSET);
    data.map(PID, "//anon", start..start + 0x1000, 0).sample(in_user(start + 0x10));
    lab.write("perf.data", data.file());
    assert_eq!(lab.report("--symfs root").by("dso,sym"), ["[anon] (no-symbols): 1"]);
}
