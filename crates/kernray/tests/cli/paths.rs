//! A path that a file names never makes us wait or write, and what we write is whole.

use std::fs;
use std::os::unix::fs::symlink;

use rustix::pty::{self, OpenptFlags};

use crate::support::*;

/// Where `name` is in the lab, with its folder made.
fn vacant(lab: &Lab, name: &str) -> String {
    fs::create_dir_all(lab.path(name).parent().unwrap()).unwrap();
    lab.path(name).to_str().unwrap().into()
}

fn fifo(lab: &Lab, name: &str) -> String {
    let path = vacant(lab, name);
    Outcome::of(lab.command("mkfifo", "").arg(&path)).success();
    path
}

fn sampled_in(path: &str) -> PerfData {
    let mut data = PerfData::new(X86_64);
    data.start(PID, path).build_id(HOST, mode::USER, path, BUILD).sample(in_user(in_function(0)));
    data
}

fn cached(kind: &str) -> String {
    format!("home/.debug/.build-id/{}/{}/{kind}", hex(&BUILD[..1]), hex(&BUILD[1..]))
}

#[test]
fn a_program_that_is_a_fifo_a_terminal_or_endless() {
    let lab = Lab::empty();
    let terminal = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
    pty::unlockpt(&terminal).unwrap();
    let silent = pty::ptsname(&terminal, []).unwrap().into_string().unwrap();
    // The last claims to be an empty, regular file, and holds hundreds of gigabytes.
    for path in [&fifo(&lab, "app"), &silent, "/proc/self/pagemap"] {
        lab.write("perf.data", sampled_in(path).file());
        assert_eq!(lab.report("--trust-symbols").unnamed(), 1, "{path}");

        let mut stream = Kray::new(probe_header());
        stream.load(load_of(wire::ImageKind::Kernel, path, KERNEL_TEXT));
        lab.write("profile.kray", &stream.samples(1, kernel_at(WORK), &[]).bytes);
        assert_eq!(lab.report("profile.kray").unnamed(), 1, "{path}");
    }
}

#[test]
fn a_fifo_in_every_place_where_symbols_are_looked_for() {
    let mut data = sampled_in("/opt/app");
    data.kernel_map(HOST, "_text", LINUX.range()).kernel_build_id(HOST, BUILD);
    data.module_map("/lib/m.ko", MODULES..MODULES + 0x1000).map(PID, "//anon", 0x1000..0x2000, 0);
    data.sample(in_kernel(LINUX.stext())).sample(in_kernel(MODULES)).sample(in_user(0x1010));
    let lab = Lab::new(data.sample(in_guest(7, LINUX.stext())));
    let map = format!("tmp/perf-{PID}.map");
    let files = ["proc/kallsyms", "proc/modules", "proc/sys/kernel/osrelease", "sys/kernel/notes"];
    for file in files.into_iter().chain(["vmlinux", "lib/m.ko", "opt/app", &map]) {
        fifo(&lab, &format!("tree/7/{file}"));
    }
    for kind in ["elf", "debug", "kallsyms"] {
        fifo(&lab, &cached(kind));
    }
    let options = "--symfs tree/7 --guestmount tree --symbols-from tree";
    assert_eq!(lab.report(options).unnamed(), 5);
    lab.output(&format!("bundle {options}"));
}

#[test]
fn a_debug_link_to_a_fifo() {
    let lab = Lab::new(&sampled_in("/opt/app"));
    let supplement = [fifo(&lab, "shared.dwz").as_bytes(), b"\0", &OTHER_BUILD].concat();
    fifo(&lab, "app.debug");
    let app = program(&["main"]).build_id(BUILD);
    lab.write("app", app.clone().debuglink("app.debug", b"").file());
    assert_eq!(lab.report("--symbols-from app --inline").names(), ["main: 1"]);

    lab.write(
        "app",
        app.extra(".debug_info", vec![0; 16]).extra(".gnu_debugaltlink", supplement).file(),
    );
    assert_eq!(lab.report("--symbols-from app --inline").names(), ["main: 1"]);
}

#[test]
fn a_source_file_that_is_a_fifo() {
    let lab = Lab::empty().with("app.c", "int main(void) {\n    return 42;\n}\n");
    let link = format!("-g -nostdlib -static -Wl,-e,main,-Ttext={TEXT:#x} app.c -o app");
    Outcome::of(&mut lab.command("cc", &link)).success();
    let mut stream = Kray::new(wire::Header { machine: 0, build_id: &[], ..probe_header() });
    lab.write("profile.kray", &stream.samples(1, kernel_at(TEXT), &[]).bytes);
    let annotated = || lab.output("annotate main --symbols-from app@+0 --trust-symbols");
    assert_line(&annotated(), &["int main(void)"]);

    fs::remove_file(lab.path("app.c")).unwrap();
    fifo(&lab, "app.c");
    assert_line(&annotated(), &["app.c:1"]);
}

#[test]
fn the_cache_is_written_inside_itself_whatever_lies_there() {
    let entry = cached("elf");
    let folder = entry.strip_suffix("/elf").unwrap();
    let traps: [&dyn Fn(&Lab); 3] = [
        &|lab| _ = fifo(lab, &entry),
        &|lab| symlink(lab.path("outside/elf"), vacant(lab, &entry)).unwrap(),
        &|lab| symlink(lab.path("outside"), vacant(lab, folder)).unwrap(),
    ];
    for set_trap in traps {
        let lab = Lab::new(&sampled_in("/opt/app")).with("outside/elf", "mine");
        lab.write("app", program(&["main"]).build_id(BUILD).file());
        set_trap(&lab);
        lab.output("buildid-cache --add app");
        assert_eq!(lab.report("").names(), ["main: 1"]);
        assert_eq!(fs::read(lab.path("outside/elf")).unwrap(), b"mine");
    }
}

fn files_in(lab: &Lab) -> Vec<String> {
    sorted_lines(&Outcome::of(&mut lab.command("find", ". -not -type d")).success())
}

#[test]
fn a_bundle_is_never_unpacked_wherever_its_paths_lead() {
    let lab = Lab::empty();
    let path = format!("/../..{}", vacant(&lab, "escaped/app"));
    lab.write("perf.data", sampled_in(&path).file());
    lab.write("app", program(&["main"]).build_id(BUILD).file());
    lab.output("bundle --symbols-from app -o b");
    let before = files_in(&lab);
    assert_eq!(lab.report("b").names(), ["main: 1"]);
    lab.output("annotate main -i b");
    assert_eq!(files_in(&lab), before);
}

#[test]
fn a_full_disk_leaves_the_old_output_and_nothing_else() {
    let kernel = hobby_kernel().data(".kernray_symtab", 0x20_0000, vec![0; 0x100]).file();
    let lab = Lab::new(&sampled_in("/opt/app")).with("out", &kernel).with("kernel", &kernel);
    let before = files_in(&lab);
    for command in [
        "export --format html -o out",
        "bundle -o out",
        "symtab kernel -o out",
        "symtab out --embed",
    ] {
        let script = format!("trap '' XFSZ; ulimit -f 0; exec \"$0\" {command}");
        let mut shell = lab.command("sh", "-c");
        let outcome = Outcome::of(shell.args([&script, env!("CARGO_BIN_EXE_kernray")]));
        assert_eq!(outcome.status, Some(1), "{command}");
        assert_line(&outcome.stderr, &["cannot write out"]);
        assert!(fs::read(lab.path("out")).unwrap() == kernel, "{command}");
        assert_eq!(files_in(&lab), before, "{command}");
    }
}
