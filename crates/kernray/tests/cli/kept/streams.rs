//! Stored streams with the records that only `vm` writes. `guests.kray` has those of kind 13.

use serde_json::{Value, json};
use wire::{Caller, Function, ImageKind, Link, Load, Map, Sample, Task};

use crate::support::*;

const STEXT: u64 = 0xffff_ffff_8100_0000;
const MODULE: u64 = 0xffff_ffff_c000_0000;
const BPF: u64 = 0xffff_ffff_c010_0000;
const MAPPED: u64 = 0x5555_0000_1000;

/// What `vm` reads from a Linux guest's memory: kinds 10 to 12, a BPF function and an idle task.
fn linux() -> Kray {
    let mut stream = Kray::new(wire::Header { method: wire::Method::Gdb, ..probe_header() });
    stream.load(load_of(ImageKind::Module, "ext4", MODULE));
    stream.load(Load { size: 0x40, ..load_of(ImageKind::Generated, "bpf_prog_filter", BPF) });
    stream.frame(|out| wire::Code { start: STEXT, bytes: &[0x90; 16] }.encode(out));
    for (start, size, name) in [
        (STEXT, 0, "_stext"),
        (STEXT + 0x100, 0x100, "do_syscall_64"),
        (STEXT + 0x200, 0x100, "default_idle"),
        (MODULE + 0x80, 0x100, "ext4_readdir"),
    ] {
        stream.frame(|out| Function { start, size, name }.encode(out));
    }
    for (task, process, name, is_zero) in [(31, 30, "find", false), (1 << 32, 0, "swapper", true)] {
        stream.frame(|out| Task { time: None, task, process, name, is_zero }.encode(out));
    }
    let (space, process, start, size, offset) = (0x9000, 30, MAPPED, 0x1000, TEXT_OFFSET);
    let (time, build_id, path) = (None, &OTHER_BUILD, "/usr/bin/find");
    stream
        .frame(|out| Map { time, space, process, start, size, offset, build_id, path }.encode(out));

    let in_find = |address| Sample { task: 31, space, ..kernel_at(address) };
    let callers = [
        Caller::returning_to(STEXT + 0x110),
        Caller { address: MAPPED + (in_function(1) - TEXT), link: Link::UserInterrupt },
    ];
    (0..3).for_each(|_| stream.sample(in_find(MODULE + 0x90), &callers));
    (0..2).for_each(|_| stream.sample(in_find(BPF + 4), &callers));
    stream.samples(1, Sample { task: 1 << 32, ..kernel_at(STEXT + 0x210) }, &[]);
    stream
}

#[test]
fn a_linux_guest_is_named_from_what_was_read_in_its_memory() {
    let stored = include_bytes!("linux.kray");
    assert!(linux().bytes == stored, "the format has changed");
    let find = program(&["main", "walk"]).build_id(OTHER_BUILD).file();
    let lab = Lab::empty().with("profile.kray", stored).with("root/usr/bin/find", find);
    let expected = [
        "find;walk;do_syscall_64;bpf_prog_filter 2",
        "find;walk;do_syscall_64;ext4_readdir 3",
        "swapper;default_idle 1",
    ];
    assert_eq!(lab.stacks("--symfs root"), expected);
    let report = Report::parse(&lab.output("report --format json --sort comm,pid,tid"));
    assert_eq!(report.by("comm,pid,tid"), ["find 30 31: 5", "swapper 0 0: 1"]);
}

/// Kinds 14 and 15, from `vm --span leaf --interrupts-off --stop-at round_of_calls:11` on
/// `guests/exact.c` for arm64. By its source, a round calls `leaf` three times, which has four
/// instructions, and `critical` masks interrupts for 4,004.
#[test]
fn a_recording_by_the_plugin_keeps_its_counts() {
    const LEAF: u64 = 0x4020_0ca8;
    let lab = Lab::empty().with("profile.kray", include_bytes!("plugin.kray"));
    let spans: Value = serde_json::from_str(&lab.output("spans --format json")).unwrap();
    let figures = ["name", "count", "min", "max", "unfinished"].map(|it| &spans["regions"][0][it]);
    assert_eq!(json!(figures), json!(["leaf", 30, 4, 4, 0]));
    assert_eq!(spans["interrupts_off"][0]["longest"], 4004);

    let runs = lab.output("script --exact -F period,ip");
    for instruction in (LEAF..).step_by(4).take(4) {
        assert_line(&runs, &[" 30 ", &format!("{instruction:x}")]);
    }
}

/// The KVM method's header, and the records of a function whose calls were only counted by length.
#[test]
fn measured_lengths_keep_their_counts() {
    let stored = include_bytes!("measured.kray");
    let mut stream = Kray::new(wire::Header { method: wire::Method::Kvm, ..probe_header() });
    stream.measured().samples(1, kernel_at(STEXT), &[]);
    assert!(stream.bytes == stored, "the format has changed");
    let lab = Lab::empty().with("profile.kray", stored);
    let json = |command| serde_json::from_str::<Value>(&lab.output(command)).unwrap();
    let spans = json("spans --format json");
    let figures = ["count", "min", "max", "unfinished"].map(|it| &spans["regions"][0][it]);
    assert_eq!(json!(figures), json!([1_000_004, 10, 500, 1]));
    assert_eq!(json("report --format json")["events"][0]["method"], "kvm");
}
