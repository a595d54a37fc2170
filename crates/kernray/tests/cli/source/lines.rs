//! Inlined functions and source lines in a profile.

use super::*;

const STACKS: [&str; 2] = ["sh;host 1", "sh;host;middle;inner 3"];

#[track_caller]
fn assert_lines(lab: &Lab, options: &str) {
    assert_eq!(lab.stacks(options), STACKS, "{options}");
    let report = lab.output(&format!("report --format json --sort sym,srcline {options}"));
    let expected = [("host", "shallow", 1), ("inner", "deep", 3)]
        .map(|(sym, mark, count)| format!("{sym} /build/tree/marked.c:{}: {count}", line(mark)));
    assert_eq!(Report::parse(&report).by("sym,srcline"), expected, "{options}");
}

#[test]
#[ignore = "needs clang"]
fn a_module_of_each_architecture() {
    for machine in WITH_MODULES {
        for dwarf in ["-gdwarf-4", "-gdwarf-5"] {
            println!("{} {dwarf}", machine.clang);
            let built = Built::module(machine, dwarf).recorded();
            assert_lines(&built.lab, "--symbols-from m.ko");

            // In the file this section starts at 0 just as `.text` does.
            let cold = built.spelled("rare", "cold");
            let text = built.lab.output(&format!("symbolize --symbols-from m.ko {cold}"));
            assert_line(&text, &["complain (inlined)", &format!("marked.c:{}", line("cold"))]);
            assert_line(&text, &[&cold, &format!("marked.c:{}", line("calls complain"))]);
        }
    }
}

#[test]
#[ignore = "needs clang"]
fn a_module_with_compressed_or_split_debug_information() {
    for machine in [ON_X86_64, ON_ARM, ON_S390X] {
        let Built { lab, .. } = Built::module(machine, "-g").recorded();
        tool(&lab, "llvm-objcopy", "--compress-debug-sections m.ko");
        assert_lines(&lab, "--symbols-from m.ko");

        tool(&lab, "llvm-objcopy", "--only-keep-debug m.ko m.ko.debug");
        tool(&lab, "llvm-objcopy", "--strip-debug --add-gnu-debuglink=m.ko.debug m.ko");
        assert_lines(&lab, "--symbols-from m.ko");
        assert_lines(&lab, "--symbols-from m.ko.debug");
        std::fs::rename(lab.path("m.ko.debug"), lab.path("home/m.ko.debug")).unwrap();
        assert_lines(&lab, "--symbols-from m.ko --symbols-from home");
        assert_eq!(lab.stacks("--symbols-from m.ko"), ["sh;host 4"]);
    }
}

#[test]
#[ignore = "needs clang"]
fn a_program_whole_or_split() {
    for options in ["-gdwarf-4", "-gdwarf-5", "-g -gdwarf64", "-g -flto"] {
        let Built { lab, .. } = Built::program(ON_X86_64, options).recorded();
        assert_lines(&lab, "--symbols-from program");
        tool(
            &lab,
            "llvm-objcopy",
            "--only-keep-debug --compress-debug-sections program program.debug",
        );
        tool(&lab, "llvm-objcopy", "--strip-all --add-gnu-debuglink=program.debug program");
        assert_lines(&lab, "--symbols-from program");
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
#[ignore = "needs dwz"]
fn a_program_from_gcc_that_shares_its_dwarf_with_another() {
    let lab = Lab::empty().with("marked.c", SOURCE);
    let link = "-static -nostdlib -Wl,-z,noseparate-code,-e,host";
    let moved =
        format!("-fdebug-prefix-map={}=/build/tree", lab.path("").components().as_path().display());
    tool(&lab, "cc", &format!("-g -O1 {link} {moved} marked.c -o program"));
    let Built { lab, .. } = Built::of(lab, ON_X86_64, "program").recorded();
    assert_lines(&lab, "--symbols-from program");

    std::fs::copy(lab.path("program"), lab.path("other")).unwrap();
    tool(&lab, "dwz", "--multifile common.debug program other");
    assert_lines(&lab, "--symbols-from program");
    std::fs::remove_file(lab.path("common.debug")).unwrap();
    let report = lab.report("--symbols-from program");
    assert_eq!(report.names(), ["host: 4"]);
    assert!(
        report.note("partial-debug-info")["message"].as_str().unwrap().contains("debugaltlink")
    );
}

#[test]
#[ignore = "needs clang"]
fn inlined_functions_are_marked_unless_turned_off() {
    let Built { lab, .. } = Built::program(ON_ARM64, "-g").recorded();
    assert_line(
        &lab.output("report --stdio --symbols-from program"),
        &["75.00%", "inner (inlined)"],
    );
    let script = lab.output("script --symbols-from program");
    assert_line(&script, &["middle+", "(inlined)"]);
    assert_line(&script, &["host+", "(/bin/program)"]);

    let options = "--symbols-from program --no-inline";
    assert_eq!(lab.stacks(options), ["sh;host 4"]);
    let by_line = lab.output(&format!("report --stdio --sort srcline {options}"));
    assert_line(&by_line, &["75.00%", &format!("marked.c:{}", line("calls middle"))]);
}

#[test]
#[ignore = "needs clang"]
fn a_filter_that_inlining_leaves_without_a_row_says_so() {
    let Built { lab, .. } = Built::program(ON_X86_64, "-g").recorded();
    let run = |line: &str| lab.run(&format!("{line} --symbols-from program"));
    let outcome = run("report --no-children --symbols middle");
    assert_line(&outcome.stdout, &["No row passes the filters"]);
    assert_line(
        &outcome.stderr,
        &["`--symbols middle` matches only code that is inlined", "inner"],
    );
    assert_line(&run("diff perf.data perf.data -S middle").stderr, &["inlined into it"]);
    for line in ["report -S middle", "script -S middle", "report -S middle,inner"] {
        let outcome = run(line);
        assert!(
            outcome.stdout.contains("middle") && !outcome.stderr.contains("no-match"),
            "{outcome:?}"
        );
    }
    assert_line(&run("report -S inner --no-inline").stderr, &["leave out `--no-inline`"]);
}

/// Where a section's bytes lie in `program`.
fn section(lab: &Lab, name: &str) -> std::ops::Range<usize> {
    let headers = tool(lab, "llvm-readelf", "--sections program");
    let (_, rest) = headers.split_once(&format!("{name} ")).unwrap();
    let number = |at| usize::from_str_radix(rest.split_whitespace().nth(at).unwrap(), 16).unwrap();
    number(2)..number(2) + number(3)
}

#[test]
#[ignore = "needs clang"]
fn bad_or_partial_dwarf_leaves_the_symbols_and_a_note() {
    let Built { lab, .. } = Built::program(ON_X86_64, "-g").recorded();
    let intact = std::fs::read(lab.path("program")).unwrap();
    for name in [".debug_info", ".debug_abbrev", ".debug_line"] {
        let mut damaged = intact.clone();
        damaged[section(&lab, name)].fill(0xfe);
        lab.write("program", damaged);
        let report = lab.report("--symbols-from program");
        assert_eq!(report.names(), ["host: 4"], "{name}");
        assert!(report.fix("bad-debug-info").contains("intact"));
    }

    let Built { lab, .. } = Built::module(ON_X86_64, "-g -gsplit-dwarf").recorded();
    assert_lines(&lab, "--symbols-from m.ko");
    std::fs::remove_file(lab.path("m.dwo")).unwrap();
    let report = lab.report("--symbols-from m.ko");
    assert_eq!(report.names(), ["host: 4"]);
    assert!(report.note("partial-debug-info")["message"].as_str().unwrap().contains(".dwo"));
}

#[test]
#[ignore = "needs clang"]
fn no_damage_to_dwarf_loses_a_sample() {
    let Built { lab, .. } = Built::program(ON_X86_64, "-g").recorded();
    let intact = std::fs::read(lab.path("program")).unwrap();
    for name in [".debug_info", ".debug_abbrev", ".debug_line"] {
        let range = section(&lab, name);
        for (at, byte) in
            range.clone().step_by(range.len() / 20).zip([0, 0x7f, 0xff].iter().cycle())
        {
            let mut damaged = intact.clone();
            damaged[at] = *byte;
            lab.write("program", damaged);
            let report = lab.report("--symbols-from program");
            assert_eq!((report.by("dso"), report.unnamed()), (vec!["program: 4".into()], 0));
        }
    }
}

mod slow {
    use super::*;

    /// `keccakf` is a static function in Linux's sha3_generic.c, and no symbol in the module.
    #[test]
    #[ignore = "needs Debian's debug kernel"]
    fn a_real_module_shows_its_inlined_functions() {
        let release = downloaded("kernel-debug-amd64/usr/lib/debug/lib/modules/*");
        let module = release.join("kernel/crypto/sha3_generic.ko");
        let lab = Lab::empty().with("sha3_generic.ko", std::fs::read(module).unwrap());
        let symbols = Outcome::of(&mut lab.command("llvm-nm", "-S sha3_generic.ko")).success();
        let update = symbols.lines().find(|line| line.ends_with(" T crypto_sha3_update")).unwrap();
        let [start, size] =
            [0, 1].map(|at| u64::from_str_radix(update.split(' ').nth(at).unwrap(), 16).unwrap());
        let mut data = LINUX.recording();
        data.release = release.file_name().unwrap().display().to_string();
        data.module_map("[sha3_generic]", MODULES..MODULES + 0x4000);
        for offset in start..start + size {
            data.sample(in_kernel(MODULES + offset));
        }
        lab.write("perf.data", data.file());

        let without = lab.report("--symbols-from sha3_generic.ko --no-inline");
        assert_eq!(without.names(), [format!("crypto_sha3_update: {size}")]);
        let with = lab.report("--symbols-from sha3_generic.ko");
        assert!(with.rows().any(|row| row["sym"] == "keccakf" && row["inlined"] == true));
        assert_eq!(with.by("dso"), without.by("dso"));
    }
}
