//! Inputs, exit statuses and errors.

use crate::support::*;

fn lab() -> Lab {
    let mut data = LINUX.recording();
    data.kernel_build_id(HOST, BUILD).samples(3, in_kernel(LINUX.inside("schedule")));
    Lab::new(&data).with("vmlinux", LINUX.vmlinux().build_id(BUILD).file())
}

#[test]
fn a_recording_from_an_arm_board() {
    let linux = Linux { target: ARM, text: 0xc000_8000, ..LINUX };
    let mut data = PerfData::new(ARM);
    // There the kernel's map runs to the top of memory.
    data.kernel_map(HOST, "_stext", linux.stext()..0xffff_ffff).exec(PID, "dd");
    let lab = Lab::empty()
        .with("arm/perf.data", data.samples(3, in_kernel(linux.inside("vfs_read"))).file())
        .with("arm/vmlinux", linux.vmlinux().file());
    let outcome = lab.run("report -v -i arm/perf.data --vmlinux arm/vmlinux --sort comm,dso");
    assert_line(&format!("{}{}", outcome.stdout, outcome.stderr), &["arm/vmlinux"]);
    assert_line(&outcome.success(), &["100.0", "dd", "[kernel.kallsyms]"]);
    assert_eq!(lab.report("-i arm/perf.data --vmlinux arm/vmlinux").names(), ["vfs_read: 3"]);
}

#[test]
fn the_header_and_the_build_ids() {
    let lab = lab();
    assert_line(&lab.output("report --header"), &["os release", "6.1.0-elsewhere"]);
    assert_line(&lab.output("buildid-list"), &[&hex(&BUILD), "[kernel.kallsyms]"]);
}

#[test]
fn a_file_that_is_no_recording_gets_one_line() {
    for (content, seems) in [
        (Vec::new(), "empty"),
        (LINUX.vmlinux().file(), "ELF"),
        (LINUX.kallsyms().into(), "symbol list"),
        (b"Dear reader,\n".into(), "text"),
        (vec![0; 5000], "zeros"),
        (b"PERFILE2\x68".into(), "header"),
    ] {
        let outcome = Lab::empty().with("mystery", content).run("report mystery");
        assert_eq!((outcome.status, outcome.stdout.as_str()), (Some(1), ""), "{outcome:?}");
        assert_eq!(outcome.stderr.lines().count(), 1, "{outcome:?}");
        assert_line(&outcome.stderr, &["mystery", seems]);
    }
}

#[test]
fn wrong_usage_names_the_culprit() {
    let lab = lab();
    for (arguments, culprit) in [
        ("report absent.data", "absent.data"),
        ("script -i absent.data", "absent.data"),
        ("report --symbols-from absent.elf", "absent.elf"),
        ("report --kallsyms absent.txt", "absent.txt"),
        ("report --sort colour", "colour"),
        ("report --format yaml", "yaml"),
        ("report --frobnicate", "--frobnicate"),
        // An option that could have no effect is refused.
        ("report --header --format csv", "header"),
        ("annotate schedule --symbols other", "--symbols"),
        ("spans --machines host", "--machines"),
        ("export --format folded --source-from .", "--source-from"),
        ("export --format trace --event cycles", "--event"),
        ("kvm -i other.data record true", "-o"),
        ("kvm -o other.data top true", "-o"),
    ] {
        let outcome = lab.run(arguments);
        assert_eq!((outcome.status, outcome.stdout.as_str()), (Some(2), ""), "{arguments}");
        assert_line(&outcome.stderr, &[culprit]);
    }
}

#[test]
fn kvm_reads_the_file_that_it_was_told_to_record_to() {
    let text = lab().output("kvm -o perf.data report --vmlinux vmlinux");
    assert_line(&text, &["100.0", "schedule"]);
}

#[test]
fn a_bundle_of_standard_input_gets_the_usual_name() {
    let (here, there) = (Lab::empty(), lab());
    let recording = std::fs::File::open(there.path("perf.data")).unwrap();
    assert!(here.kernray("bundle").stdin(recording).output().unwrap().status.success());
    assert!(here.path("perf.data.bundle").exists());
}

#[test]
fn no_command_writes_over_its_input() {
    let lab = lab();
    let before = std::fs::read(lab.path("perf.data")).unwrap();
    for command in ["export --format folded", "bundle"] {
        let outcome = lab.run(&format!("{command} -o ./perf.data"));
        assert_eq!(outcome.status, Some(2), "{outcome:?}");
    }
    assert_eq!(std::fs::read(lab.path("perf.data")).unwrap(), before);
}

#[test]
fn a_recording_without_samples_is_no_result() {
    let outcome = Lab::new(&LINUX.recording()).run("report");
    assert_eq!(outcome.status, Some(1), "{outcome:?}");
    assert_line(&outcome.stderr, &["perf.data", "sample"]);
}

#[test]
fn notes_go_to_standard_error() {
    let outcome = lab().run("export --format folded");
    assert_eq!(outcome.stdout.lines().count(), 1, "{outcome:?}");
    assert_line(&outcome.stderr, &["kallsyms"]);
}

#[test]
fn a_closed_pipe_ends_quietly() {
    let lab = lab();
    for command in [
        "report",
        "report --format json",
        "report --format csv",
        "script",
        "export --format folded",
    ] {
        let (_, closed) = std::io::pipe().unwrap();
        let mut kernray = lab.kernray(&format!("{command} -i perf.data --vmlinux vmlinux"));
        let output = kernray.stdout(closed).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stderr), "", "{command}");
        assert!(matches!(output.status.code(), Some(0) | None), "{command}: {}", output.status);
    }
}
