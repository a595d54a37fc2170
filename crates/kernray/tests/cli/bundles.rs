//! A bundle names its samples anywhere, with no options.

use std::fs;
use std::os::unix::fs::MetadataExt;

use crate::support::*;

const RUNNING: Linux = LINUX.slid(0x1a00_0000);
const GUEST: u32 = 102;
const ALL: [&str; 4] = [
    "guest/102 hobby.elf kmain: 4",
    "host [e1000e] transmit: 2",
    "host [kernel.kallsyms] schedule: 3",
    "host app main: 1",
];
const SYMBOLS: &str =
    "--kallsyms kallsyms --symbols-from app --symbols-from 102=hobby.elf@0x200000";

/// A host with a module and a program, and a guest whose place only the user knows.
fn recorded_machine() -> Lab {
    let mut data = RUNNING.recording();
    data.module_map("[e1000e]", MODULES..MODULES + 0x1000).start(PID, "/opt/app");
    data.samples(3, in_kernel(RUNNING.inside("schedule"))).samples(2, in_kernel(MODULES + 8));
    data.sample(in_user(in_function(0))).samples(4, in_guest(GUEST, 0x20_1010));
    let hobby = Elf::executable(X86_64).code(".text", 0, 0x8000).function("kmain", 0, 0x8000);
    Lab::new(&data)
        .with("kallsyms", RUNNING.kallsyms() + &module_symbols("e1000e", &[(MODULES, "transmit")]))
        .with("app", program(&["main"]).file())
        .with("hobby.elf", hobby.file())
}

fn bundle() -> Vec<u8> {
    let lab = recorded_machine();
    lab.output(&format!("bundle {SYMBOLS}"));
    fs::read(lab.path("perf.data.bundle")).unwrap()
}

#[test]
fn every_reader_opens_it_on_another_machine() {
    let lab = Lab::empty().with("b", bundle());
    assert_eq!(lab.report("b").by("machine,dso,sym"), ALL);
    assert_line(&lab.output("script b"), &["transmit"]);
    assert_line(&lab.output("explain b"), &["hobby.elf"]);
    assert_line(&lab.stacks("b").join("\n"), &["schedule 3"]);
}

#[test]
fn version_1_still_opens() {
    let whole = include_bytes!("kept/version-1.bundle");
    let frame_per_member = include_bytes!("kept/version-1-frames.bundle");
    for stored in [&whole[..], frame_per_member] {
        let lab = Lab::empty().with("b", stored);
        assert_eq!(lab.report("b").by("machine,dso,sym"), ALL);
    }
}

#[test]
fn bundling_a_bundle_adds_what_it_lacked() {
    let lab = recorded_machine();
    lab.output("bundle --kallsyms kallsyms -o first");
    assert_eq!(lab.report("first").unnamed(), 5);
    fs::remove_file(lab.path("kallsyms")).unwrap();
    lab.output("bundle first --symbols-from app --symbols-from 102=hobby.elf@0x200000 -o second");
    let elsewhere = Lab::empty().with("b", fs::read(lab.path("second")).unwrap());
    assert_eq!(elsewhere.report("b").by("machine,dso,sym"), ALL);
}

#[test]
fn a_program_does_not_name_another_that_ran_at_its_path() {
    let lab = Lab::empty().with("app", program(&["main"]).file());
    let (path, mut data) = (lab.path("app"), PerfData::new(X86_64).recorded_here());
    let inode = path.metadata().unwrap().ino();
    for (pid, inode, samples) in [(PID, inode, 2), (PID + 1, inode + 1, 3)] {
        data.inode = inode;
        data.start(pid, path.to_str().unwrap()).samples(samples, in_user(in_function(0)).of(pid));
    }
    lab.write("perf.data", data.file());
    lab.output("bundle -o first");
    fs::remove_file(path).unwrap();
    lab.output("bundle first -o second");
    for bundle in ["first", "second"] {
        assert_eq!(lab.report(bundle).names(), ["(wrong-build): 3", "main: 2"], "{bundle}");
    }
}

#[test]
fn two_builds_at_one_path_both_survive() {
    let (lab, mut stream) = (Lab::empty(), Kray::new(probe_header()));
    for (space, function, id) in [(1, "old", BUILD), (2, "new", OTHER_BUILD)] {
        lab.write(&format!("builds/{function}"), program(&[function]).build_id(id).file());
        let load = load_of(wire::ImageKind::Program, "/bin/app", TEXT);
        stream.load(wire::Load { space, identity: wire::Identity::BuildId(&id), ..load });
        stream.samples(1, user_at(space, in_function(0)), &[]);
    }
    lab.write("profile.kray", stream.bytes);
    lab.output("bundle --symbols-from builds -o first");
    lab.output("bundle first -o second");
    assert_eq!(lab.report("second").names(), ["new: 1", "old: 1"]);
}

#[test]
fn a_kernel_of_several_guests_is_stored_once() {
    let mut data = PerfData::new(X86_64);
    data.sample(in_guest(1, LINUX.inside("schedule"))).sample(in_guest(2, LINUX.inside("do_exit")));
    let lab = Lab::new(&data).with("list", LINUX.kallsyms());
    lab.output("bundle --guestkallsyms list -o b");
    assert_eq!(lab.report("b").by("machine,sym"), ["guest/1 schedule: 1", "guest/2 do_exit: 1"]);
    let archive = zstd::decode_all(&fs::read(lab.path("b")).unwrap()[..]).unwrap();
    assert_eq!(String::from_utf8_lossy(&archive).matches(&LINUX.kallsyms()).count(), 1);
}

#[test]
fn each_guest_keeps_its_own_place_for_one_file() {
    let mut data = PerfData::new(X86_64);
    data.sample(in_guest(1, 0x20_0110)).sample(in_guest(2, 0x20_0110));
    let lab = Lab::new(&data).with("k", program_at(X86_64, 0, &["first", "second"]).file());
    lab.output("bundle --symbols-from 1=k@0x200000 --symbols-from 2=k@0x200100 -o first");
    lab.output("bundle first -o second");
    for bundle in ["first", "second"] {
        assert_eq!(lab.report(bundle).by("machine,sym"), ["guest/1 second: 1", "guest/2 first: 1"]);
    }
}

#[test]
fn it_never_replaces_its_recording() {
    let lab = recorded_machine();
    let before = fs::read(lab.path("perf.data")).unwrap();
    assert_eq!(lab.run("bundle -o perf.data").status, Some(2));
    assert_eq!(fs::read(lab.path("perf.data")).unwrap(), before);
}

#[test]
fn a_cut_bundle_is_one_clear_error() {
    let whole = bundle();
    for len in [20, whole.len() / 2] {
        let outcome = Lab::empty().with("cut", &whole[..len]).run("report cut");
        assert_eq!((outcome.status, outcome.stderr.lines().count()), (Some(1), 1), "{outcome:?}");
        assert_line(&outcome.stderr, &["cut:"]);
    }
}

/// Where each of its zstd frames ends: the manifest, the recording, the symbol files, tar's end.
fn frame_ends(bundle: &[u8]) -> Vec<usize> {
    let next = |&end: &usize| {
        Some(end + zstd::zstd_safe::find_frame_compressed_size(&bundle[end..]).ok()?)
    };
    std::iter::successors(Some(0), next).skip(1).collect()
}

#[test]
fn damage_to_the_symbols_costs_no_sample_and_gives_no_wrong_name() {
    let whole = bundle();
    let ends = frame_ends(&whole);
    for at in (ends[1]..ends[ends.len() - 2]).step_by(37) {
        let mut damaged = whole.clone();
        damaged[at] ^= 0x55;
        let report = Lab::empty().with("b", damaged).report("b");
        assert_eq!(report.samples(), 10, "byte {at}");
        let rows = report.by("machine,dso,sym");
        assert!(rows.iter().all(|row| row.contains('(') || ALL.contains(&&**row)), "{rows:?}");
        let is_told = |note: &serde_json::Value| note["fix"].to_string().contains("copy it again");
        assert!(rows == ALL || report.notes().any(is_told), "byte {at}");
    }
}

/// The first release wrote one frame, with one checksum for all.
#[test]
fn a_bundle_with_one_bad_checksum_gives_its_samples_with_a_warning() {
    let mut archive = zstd::decode_all(&bundle()[..]).unwrap();
    archive.resize(1 << 20, 0);
    let mut encoder = zstd::Encoder::new(Vec::new(), 0).unwrap();
    encoder.include_checksum(true).unwrap();
    std::io::copy(&mut &archive[..], &mut encoder).unwrap();
    let mut damaged = encoder.finish().unwrap();
    *damaged.last_mut().unwrap() ^= 1;
    let report = Lab::empty().with("b", damaged).report("b");
    assert_eq!((report.samples(), report.unnamed()), (10, 10));
    report.note("damaged");
    report.note("saved-symbols-unreadable");
}

#[test]
fn a_later_version_asks_for_a_newer_kernray() {
    let archive = zstd::decode_all(&bundle()[..]).unwrap();
    let at = archive.windows(12).position(|text| text == b"\"version\": 1").unwrap();
    let archive = [&archive[..at + 11], b"9", &archive[at + 12..]].concat();
    let outcome = Lab::empty().with("b", zstd(&archive)).run("report b");
    assert_line(&outcome.stderr, &["version 9", "newer"]);
}

#[test]
#[ignore = "needs perf"]
fn a_recording_by_perf_outlives_its_program() {
    let lab = Lab::empty().with("workload.c", include_str!("workload.c"));
    Outcome::of(&mut lab.command("cc", "-O1 -fno-inline -o workload workload.c")).success();
    Outcome::of(&mut lab.command("perf", "record -e cpu-clock -o perf.data ./workload")).success();
    let expected = lab.report("").by("dso,sym");
    assert_line(&expected.join("\n"), &["workload heavy"]);
    lab.output("bundle -o b");
    let elsewhere = Lab::empty().with("b", fs::read(lab.path("b")).unwrap());
    drop(lab);
    assert_eq!(elsewhere.report("b").by("dso,sym"), expected);
}
