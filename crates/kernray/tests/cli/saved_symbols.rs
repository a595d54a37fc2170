//! Symbols that `record` saved inside a perf.data.

use crate::support::*;

/// Three modules take one address in turn: `first`, `second`, and another build of `second`. One
/// sample falls between the first two. A guest's symbols were given while recording.
const VERSION_1: &[u8] = include_bytes!("kept/version-1.data");

const NAMES: [&str; 6] = [
    "[first] first_work: 2",
    "[kernel.kallsyms] schedule: 1",
    "[second] rebuilt_work: 4",
    "[second] second_work: 3",
    "[unknown module] (module-changed): 1",
    "guest.nm serve: 5",
];

#[test]
fn version_1_is_still_read() {
    let lab = Lab::empty().with("perf.data", VERSION_1);
    let report = lab.report("");
    assert_eq!(report.by("dso,sym"), NAMES);
    assert_eq!(report.warnings(), [report.note("module-changed")]);
    let guest = report.rows().find(|row| row["machine"] == "guest/7").unwrap();
    assert_eq!(guest["machine_name"], "web");
    assert_line(&lab.output("report --stdio"), &["guest/7 (web)", "serve"]);
}

#[test]
fn a_later_version_asks_for_a_newer_kernray() {
    let mut data = LINUX.recording();
    data.push(65, 0, X86_64.bytes().raw(b"KERNRAY\0").u16(2).u16(1).u32(0));
    let report = Lab::new(data.sample(in_kernel(LINUX.inside("schedule")))).report("");
    assert_eq!((report.samples(), report.fix("saved-symbols-unreadable")), (1, "upgrade kernray"));
}

#[test]
fn saved_formats_decode_the_tracepoints_of_a_recording_without_its_features() {
    let hit = Tracepoint { name: "lab:hit", fields: "int port:4", print: r#""%d", REC->port"# };
    let mut traced = Traced::new(LINUX.recording(), &[hit]);
    let (_, formats) = traced.data.features.pop().unwrap();
    for (part, bytes) in [(2, &formats[..]), (1, br#"{"item":"tracing_data"}"#)] {
        let start = X86_64.bytes().raw(b"KERNRAY\0").u16(1).u16(part).u32(bytes.len() as u32);
        traced.data.push(65, 0, start.raw(bytes).align(8));
    }
    traced.hit("hit", "port=80");
    let report = Lab::new(&traced.data).output("report --format json --sort port");
    assert_eq!(Report::parse(&report).by("port"), ["80: 1"]);
}

#[test]
fn they_survive_a_bundle() {
    let lab = Lab::empty().with("perf.data", VERSION_1);
    lab.output("bundle -o all");
    assert_eq!(lab.report("all").by("dso,sym"), NAMES);
}

#[test]
fn a_kallsyms_of_one_moment_does_not_rename_the_modules_of_another() {
    let kallsyms = "ffffffff81000000 T _text\nffffffff81000100 T schedule\n\
                    ffffffff81001000 T _etext\nffffffffc0000000 t rebuilt_work\t[second]\n";
    let lab = Lab::empty().with("perf.data", VERSION_1).with("kallsyms", kallsyms);
    assert_eq!(lab.report("--kallsyms kallsyms").by("dso,sym"), NAMES);
}
