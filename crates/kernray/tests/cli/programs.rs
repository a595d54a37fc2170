//! Where the symbols of a program are found.

use std::fs;
#[cfg(target_os = "linux")]
use std::time::{Duration, SystemTime};

use crate::support::*;

const LOADED: u64 = 0x7f12_3456_7000;
const ALL: [&str; 2] = ["libwork.so exported: 2", "libwork.so hidden: 1"];

/// Its text is linked at another number than its offset in the file.
fn library() -> Elf {
    Elf::shared(X86_64).code(".text", 0x5000, 0x1000).function("exported", 0x5000, 0x80).symbol(
        "hidden",
        symbol::LOCAL,
        0x5100,
        0x80,
    )
}

fn recording(path: &str) -> PerfData {
    let mut data = PerfData::new(X86_64);
    data.exec(PID, "app").map(PID, path, LOADED..LOADED + 0x1000, TEXT_OFFSET);
    data.samples(2, in_user(LOADED + 0x10)).sample(in_user(LOADED + 0x110));
    data
}

fn lab() -> Lab {
    Lab::new(recording("/lib/libwork.so").build_id(HOST, mode::USER, "/lib/libwork.so", BUILD))
}

/// As in `.build-id/ab/cdef`.
fn split(id: BuildId) -> String {
    format!(".build-id/{}/{}", hex(&id[..1]), hex(&id[1..]))
}

#[test]
fn at_its_recorded_path() {
    let lab = Lab::empty().with("libwork.so", library().build_id(BUILD).file());
    let path = lab.path("libwork.so").display().to_string();
    lab.write("perf.data", recording(&path).build_id(HOST, mode::USER, &path, BUILD).file());
    assert_eq!(lab.report("").by("dso,sym"), ALL);
}

#[cfg(target_os = "linux")]
#[test]
fn the_inode_that_was_mapped_outweighs_a_build_id_that_was_read_later() {
    let lab = Lab::empty().with("libwork.so", library().build_id(BUILD).file());
    let path = lab.path("libwork.so").display().to_string();
    let own = std::os::unix::fs::MetadataExt::ino(&fs::metadata(&path).unwrap());
    let record = |inode, seconds_later| {
        let mut data = PerfData::new(X86_64).recorded_here();
        data.inode = inode;
        data.exec(PID, "app").map(PID, &path, LOADED..LOADED + 0x1000, TEXT_OFFSET);
        data.sample(in_user(LOADED + 0x10)).build_id(HOST, mode::USER, &path, BUILD);
        lab.write("perf.data", data.file());
        let written = SystemTime::now() + Duration::from_secs(seconds_later);
        fs::File::open(lab.path("perf.data")).unwrap().set_modified(written).unwrap();
    };
    record(own, 1);
    assert_eq!(lab.report("").names(), ["exported: 1"]);
    record(own + 1, 1);
    for options in ["", "--symbols-from libwork.so"] {
        assert_eq!(lab.report(options).names(), ["(wrong-build): 1"], "{options}");
    }
    // It was there long before, as a host's file is when a container's runs.
    record(own + 1, 3600);
    assert_eq!(lab.report("").note("other-inode")["severity"], "warning");
}

#[test]
fn under_another_name_in_a_given_folder() {
    let lab = lab()
        .with("build/out/renamed", library().build_id(BUILD).file())
        .with("build/libwork.so", program(&["wrong"]).build_id(OTHER_BUILD).file());
    assert_eq!(lab.report("--symbols-from build").by("dso,sym"), ALL);
}

#[test]
fn more_given_programs_than_may_be_open_at_first() {
    let (lab, mut data) = (Lab::empty(), PerfData::new(X86_64));
    for pid in 1..=200 {
        data.start(pid, &format!("/bin/p{pid}")).sample(in_user(in_function(0)).of(pid));
        lab.write(&format!("bin/p{pid}"), program(&["main"]).file());
    }
    lab.write("perf.data", data.file());
    let script = r#"ulimit -Sn 128 && exec "$0" report --format json --symbols-from bin"#;
    let outcome =
        Outcome::of(lab.command("sh", "-c").args([script, env!("CARGO_BIN_EXE_kernray")]));
    assert_eq!(Report::parse(&outcome.success()).names(), ["main: 200"]);
}

#[test]
fn exported_symbols_name_only_their_own_code() {
    let lab = lab().with("root/lib/libwork.so", library().build_id(BUILD).stripped().file());
    assert_eq!(lab.report("--symfs root").names(), ["(stripped): 1", "exported: 2"]);
}

#[test]
fn a_debug_file_by_build_id() {
    let library = library().build_id(BUILD);
    let lab = lab()
        .with("root/lib/libwork.so", library.clone().stripped().file())
        .with(&format!("root/usr/lib/debug/{}.debug", split(BUILD)), library.only_debug().file());
    assert_eq!(lab.report("--symfs root").by("dso,sym"), ALL);
}

#[test]
fn a_debug_file_by_debuglink() {
    let debug = library().only_debug().file();
    for folder in ["lib", "lib/.debug", "usr/lib/debug/lib"] {
        let lab = Lab::new(&recording("/lib/libwork.so"))
            .with("root/lib/libwork.so", library().stripped().debuglink("work.dbg", &debug).file())
            .with(&format!("root/{folder}/work.dbg"), &debug);
        assert_eq!(lab.report("--symfs root").by("dso,sym"), ALL, "{folder}");
    }
}

#[test]
fn a_debug_file_with_another_checksum_is_not_used() {
    let linked = library().stripped().debuglink("work.dbg", b"another file");
    let lab = Lab::new(&recording("/lib/libwork.so"))
        .with("root/lib/libwork.so", linked.file())
        .with("root/lib/work.dbg", library().only_debug().file());
    assert_eq!(lab.report("--symfs root").unnamed(), 1);
}

#[test]
fn mini_debug_info_adds_to_the_exported_symbols() {
    let text = Elf::shared(X86_64).code(".text", 0x5000, 0x1000);
    let mini = text.symbol("hidden", symbol::LOCAL, 0x5100, 0x80).only_debug();
    let library = library().build_id(BUILD).stripped().extra(".gnu_debugdata", xz(&mini.file()));
    let lab = lab().with("root/lib/libwork.so", library.file());
    assert_eq!(lab.report("--symfs root").by("dso,sym"), ALL);
}

#[test]
fn in_the_cache_that_perf_keeps() {
    let (file, entry) = (library().build_id(BUILD).file(), format!("{}/elf", split(BUILD)));
    assert_eq!(lab().with(&format!("home/.debug/{entry}"), &file).report("").by("dso,sym"), ALL);
    let lab = lab().with(&format!("cache/{entry}"), &file);
    assert_eq!(lab.report("--buildid-dir cache").by("dso,sym"), ALL);
    assert_eq!(lab.report("").names(), ["(no-symbols): 3"]);
}

#[test]
fn a_rebuilt_program_is_not_used() {
    let lab = lab().with("root/lib/libwork.so", library().build_id(OTHER_BUILD).file());
    assert_eq!(lab.report("--symfs root").names(), ["(wrong-build): 3"]);
}

#[test]
fn the_vdso_is_named_from_its_saved_image_alone() {
    let mut data = PerfData::new(X86_64);
    data.exec(PID, "app").map(PID, "[vdso]", LOADED..LOADED + 0x2000, 0);
    data.build_id(HOST, mode::USER, "[vdso]", BUILD).sample(in_user(LOADED + TEXT_OFFSET + 0x10));
    let lab = Lab::new(&data);
    assert_eq!(lab.report("").by("dso,sym"), ["[vdso] (no-symbols): 1"]);

    let text = Elf::shared(X86_64).code(".text", TEXT_OFFSET, 0x100);
    let vdso = text.function("__vdso_time", TEXT_OFFSET, 0x80).build_id(BUILD).stripped();
    lab.write(&format!("home/.debug/{}/vdso", split(BUILD)), vdso.file());
    assert_eq!(lab.report("").by("dso,sym"), ["[vdso] __vdso_time: 1"]);
}

fn jit(pid: u32) -> PerfData {
    let mut data = PerfData::new(X86_64);
    data.exec(pid, "node").map(pid, "//anon", LOADED..LOADED + 0x1000, 0);
    data.samples(2, in_user(LOADED + 0x10).of(pid)).sample(in_user(LOADED + 0x110).of(pid));
    data
}

fn perf_map() -> String {
    format!("{LOADED:x} 80 JS:*parse a.js:1\n{:x} 80 JS:~render b.js:7\n", LOADED + 0x100)
}

const JIT_NAMES: [&str; 2] = ["[anon] JS:*parse a.js:1: 2", "[anon] JS:~render b.js:7: 1"];

#[test]
fn a_given_perf_map_names_its_own_process() {
    let mut data = jit(77);
    data.records.extend(jit(78).records);
    let report =
        Lab::new(&data).with("perf-77.map", perf_map()).report("--symbols-from perf-77.map");
    assert_eq!(report.by("dso,sym"), ["[anon] (no-symbols): 3", JIT_NAMES[0], JIT_NAMES[1]]);
}

#[test]
fn a_perf_map_in_tmp_names_only_a_recording_of_this_machine() {
    // No real process has this id, and no other run of the tests.
    let pid = PID + std::process::id();
    let mut name = tempfile::Builder::new();
    let map = name.prefix(&format!("perf-{pid}.map")).rand_bytes(0).tempfile_in("/tmp").unwrap();
    fs::write(&map, perf_map()).unwrap();
    assert_eq!(Lab::new(&jit(pid).recorded_here()).report("").by("dso,sym"), JIT_NAMES);
    assert_eq!(Lab::new(&jit(pid)).report("").unnamed(), 3);
}

#[test]
fn a_perf_map_is_not_taken_for_the_output_of_nm() {
    for (start, size, name) in [
        (LOADED, "b", "py::run:/app/main.py"),
        (0xf7fc_1000, "c", "py::<module>:<frozen site>"),
        (LOADED, "f", "stub"),
        (LOADED, "40", "f"),
        (LOADED, "0x0000000000000040", "I demo.Main.size()"),
    ] {
        let mut data = PerfData::new(X86_64);
        data.exec(77, "python").map(77, "//anon", start..start + 0x1000, 0);
        let lab = Lab::new(data.sample(in_user(start + 4).of(77)));
        lab.write("maps/perf-77.map", format!("{start:x} {size} {name}\n"));
        assert_eq!(lab.report("--symbols-from maps").names(), [format!("{name}: 1")]);
    }
}
