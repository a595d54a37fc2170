//! A target's kernel, modules and programs get their names, or a reason and a fix.

use kernray_formats::stream::identity_of;
use kernray_symbols::BuildIdCache;

use crate::support::wire::{Caller, Header, Identity, ImageKind, Link, Load, Sample, Task, Unload};
use crate::support::*;

const KERNEL: &str = "--symbols-from kernel.elf";
const PROGRAMS: &str = "--symbols-from kernel.elf --symbols-from ping --symbols-from pong";

fn busy(header: Header) -> Kray {
    let mut stream = Kray::new(header);
    stream.samples(3, kernel_at(WORK), &[KMAIN]).samples(1, kernel_at(KMAIN), &[]);
    stream
}

fn anonymous() -> Header<'static> {
    Header { build_id: &[], ..probe_header() }
}

#[test]
fn a_report_states_the_machine_the_method_and_the_unit() {
    let lab = busy(probe_header()).lab();
    let report = lab.report(KERNEL);
    assert_eq!(
        report.by("machine,mode,dso,sym"),
        ["target kernel kernel.elf kmain: 1", "target kernel kernel.elf work: 3"]
    );
    assert_eq!(report.notes().count(), 0, "{:#}", report.json["notes"]);
    let event = &report.json["events"][0];
    assert_eq!([&event["method"], &event["unit"]], ["timer-nmi", "nanoseconds"]);
    assert_eq!(event["rows"][0]["period"], 3_000_000);
    let text = lab.output(&format!("report --header {KERNEL}"));
    assert_line(&text, &["4 samples", "4.00 ms", "NMI"]);
    assert_line(&text, &["# arch", "x86-64"]);
    assert_eq!(lab.stacks(KERNEL), ["kernel;kmain 1", "kernel;kmain;work 3"]);
    assert_line(&lab.output(&format!("script {KERNEL}")), &["[000]", "0.000003:"]);
}

#[test]
fn without_symbols_the_fix_names_the_build() {
    let report = busy(probe_header()).lab().report("");
    assert_eq!(report.by("dso,sym"), ["[kernel] (no-symbols): 4"]);
    assert_line(report.fix("no-symbols"), &["--symbols-from", &hex(&BUILD)]);
}

#[test]
fn another_build_or_architecture_is_refused() {
    let lab = busy(probe_header()).lab();
    lab.write("other", hobby_kernel().build_id(OTHER_BUILD).file());
    lab.write("arm", program_at(ARM64, KERNEL_TEXT, &["a", "b", "c"]).file());
    assert_eq!(lab.report("--symbols-from other").names(), ["(wrong-build): 4"]);
    assert_eq!(lab.report("--symbols-from arm").names(), ["(wrong-architecture): 4"]);
    assert_eq!(lab.report("--symbols-from other --trust-symbols").names(), ["kmain: 1", "work: 3"]);
}

#[test]
fn a_list_of_symbols_serves() {
    let line = |(index, name): (u64, _)| format!("{:016x} T {name}\n", KERNEL_TEXT + 0x100 * index);
    let list: String = (0..).zip(["kmain", "work", "halt"]).map(line).collect();
    let lab = busy(anonymous()).lab().with("kernel.sym", list);
    assert_eq!(lab.report("--symbols-from kernel.sym").names(), ["kmain: 1", "work: 3"]);
}

#[test]
fn a_recording_outlives_its_kernel() {
    for kernel in [hobby_kernel(), hobby_kernel().build_id(BUILD)] {
        let lab = Lab::empty().with("kernel.elf", kernel.file());
        let kept = BuildIdCache(&lab.path("home/.debug")).keep(&lab.path("kernel.elf")).unwrap();
        let (name, identity) = (kept.path.to_str().unwrap(), identity_of(&kept.build_id));
        let load = Load { identity, ..load_of(ImageKind::Kernel, name, KERNEL_TEXT) };
        lab.write("profile.kray", &busy(anonymous()).load(load).bytes);
        let rebuilt = program_at(X86_64, KERNEL_TEXT, &["new", "newer", "newest"]);
        lab.write("kernel.elf", rebuilt.build_id(OTHER_BUILD).file());

        let names = ["kernel.elf kmain: 1", "kernel.elf work: 3"];
        assert_eq!(lab.report("").by("dso,sym"), names);
        assert_eq!(lab.report("").notes().count(), 0);
        assert_eq!(lab.report(KERNEL).by("dso,sym"), names);
        lab.output("bundle -o packed");
        std::fs::remove_dir_all(lab.path("home/.debug")).unwrap();
        assert_eq!(lab.report("packed").by("dso,sym"), names);
        assert_eq!(lab.report("").names(), ["(wrong-build): 4"]);
    }
}

/// Recordings find their files by this, however old they are.
#[test]
fn the_cache_files_a_list_under_its_sha_256() {
    const LIST: &str = "00100000 T kmain\n00100100 T work\n00100200 T halt\n";
    const HASH: &str = "e2f28af1f30315a32fad4ece08cb0993faca32cc";
    let lab = Lab::empty().with("log", busy(anonymous()).bytes).with("kernel.sym", LIST);
    lab.output("listen log --symbols-from kernel.sym");
    let saved = lab.path(&format!("home/.debug/.build-id/{}/{}/elf", &HASH[..2], &HASH[2..]));
    assert_eq!(std::fs::read_to_string(saved).unwrap(), LIST);
    std::fs::remove_file(lab.path("kernel.sym")).unwrap();
    assert_eq!(lab.report("").names(), ["kmain: 1", "work: 3"]);
}

#[test]
fn a_stripped_kernel_takes_its_names_from_the_unstripped_one() {
    let lab = Lab::empty().with("log", busy(anonymous()).bytes);
    lab.write("kernel.elf", hobby_kernel().file());
    lab.write("boot.elf", Elf::executable(X86_64).code(".text", KERNEL_TEXT, 0x1000).file());
    lab.output("listen log --symbols-from boot.elf");
    assert_line(lab.report("").fix("stripped"), &["unstripped", "--symbols-from"]);
    assert_eq!(lab.report(KERNEL).names(), ["kmain: 1", "work: 3"]);
}

#[test]
fn a_rebuilt_kernel_does_not_pass_for_a_program() {
    let mut stream = Kray::new(probe_header());
    stream.load(load_of(ImageKind::Kernel, "kernel.elf", KERNEL_TEXT));
    let lab = stream.samples(2, user_at(0, WORK), &[]).lab();
    assert_eq!(lab.report(KERNEL).by("mode,sym"), ["user work: 2"]);
    lab.write("kernel.elf", hobby_kernel().build_id(OTHER_BUILD).file());
    assert_eq!(lab.report(KERNEL).unnamed(), 2);
    lab.report(KERNEL).fix("wrong-build");
}

#[test]
fn a_moved_kernel_is_placed_as_announced() {
    let slid = LINUX.slid(0x1e0_0000);
    let mut stream = Kray::new(anonymous());
    stream.samples(2, kernel_at(slid.inside("schedule")), &[]);
    stream.samples(1, user_at(0x5000, TEXT), &[]);
    stream.load(Load { shift: Some(0x1e0_0000), ..Load::default() });
    let lab = stream.lab().with("vmlinux", LINUX.vmlinux().file());
    for file in [LINUX.vmlinux().file(), LINUX.kallsyms().into(), slid.kallsyms().into()] {
        lab.write("symbols", file);
        assert_eq!(
            lab.report("--symbols-from symbols").by("mode,dso,sym"),
            ["kernel [kernel.kallsyms] schedule: 2", "user [unknown] (no-symbols): 1"]
        );
    }
}

#[test]
fn a_kernel_that_does_not_say_where_it_lay_is_placed_by_its_samples() {
    let mut stream = Kray::new(probe_header());
    for address in [KMAIN, WORK, WORK + 8, HALT] {
        stream.samples(1, kernel_at(address + 0x7700_0000), &[]);
    }
    let report = stream.lab().report(KERNEL);
    assert_eq!(report.names(), ["halt: 1", "kmain: 1", "work: 2"]);
    assert_line(report.fix("offset-inferred"), &["kernel.elf@+0x77000000"]);
}

#[test]
fn a_halted_cpu_is_idle() {
    let mut stream = Kray::new(probe_header());
    stream.samples(5, Sample { idle: true, cpu: 1, ..kernel_at(HALT) }, &[KMAIN]);
    assert_eq!(stream.lab().stacks(KERNEL), ["idle;kmain;halt;[idle] 5"]);
    let report = stream.samples(1, kernel_at(WORK), &[]).lab().report(KERNEL);
    assert_eq!(report.by("dso,sym"), ["[idle] [idle]: 5", "kernel.elf work: 1"]);
}

#[test]
fn where_idle_cpus_stopped_places_a_kernel_and_is_never_unnamed() {
    let mut stream = Kray::new(probe_header());
    for address in [KMAIN, WORK, WORK + 8, HALT] {
        stream.samples(1, Sample { idle: true, ..kernel_at(address + 0x7700_0000) }, &[]);
    }
    let lab = stream.lab();
    assert_eq!(
        lab.stacks(KERNEL),
        ["idle;halt;[idle] 1", "idle;kmain;[idle] 1", "idle;work;[idle] 2"]
    );
    let outcome = lab.run("report --strict");
    assert_eq!(outcome.status, Some(0));
    assert_line(&outcome.stdout, &["Unnamed: 0.00%"]);
}

fn with_programs(stream: &Kray, pong: &[&str]) -> Lab {
    stream.lab().with("ping", program(&["ping"]).file()).with("pong", program(pong).file())
}

#[test]
fn programs_at_one_address_are_told_apart_by_their_spaces() {
    let mut stream = busy(probe_header());
    stream.samples(2, user_at(1, in_function(0)), &[]).samples(4, user_at(2, in_function(0)), &[]);
    let interrupted = Caller { address: in_function(0), link: Link::UserInterrupt };
    stream.sample(Sample { space: 2, ..kernel_at(WORK) }, &[interrupted]);
    let report = with_programs(&stream, &["pong"]).report(PROGRAMS);
    assert_eq!(report.by("comm,sym")[2..], ["space-1 (ambiguous): 2", "space-2 (ambiguous): 4"]);
    report.fix("ambiguous");

    for (space, name) in [(1, "ping"), (2, "pong")] {
        stream.load(Load { space, shift: Some(0), ..load_of(ImageKind::Program, name, TEXT) });
    }
    assert_eq!(
        with_programs(&stream, &["pong"]).stacks(PROGRAMS)[2..],
        ["ping;ping 2", "pong;pong 4", "pong;pong;work 1"]
    );
}

#[test]
fn mangled_names_tell_programs_apart_too() {
    let mut stream = Kray::new(probe_header());
    let lab = stream.samples(2, user_at(1, in_function(0)), &[]).lab();
    lab.write("ping", program(&["_ZN4ping4spinEv"]).file());
    for other in ["_ZN4pong4spinEv", "pong"] {
        lab.write("pong", program(&[other]).file());
        assert_eq!(lab.report(PROGRAMS).names(), ["(ambiguous): 2"], "{other}");
    }
    lab.write("pong", format!("{TEXT:016x} T ping::spin()\n"));
    assert_eq!(lab.report(PROGRAMS).names(), ["ping::spin(): 2"]);
}

#[test]
fn a_modules_map_is_doubted_once() {
    let map =
        "Linker script and memory map\n\n.text 0x0 0x100\n .text 0x0 0x100 net.o\n   0x0 receive\n";
    let mut stream = Kray::new(probe_header());
    stream.load(load_of(ImageKind::Module, "net", 0x90_0000));
    let lab = stream.samples(1, kernel_at(0x90_0010), &[]).lab().with("net.map", map);
    let report = lab.report("--symbols-from net.map");
    assert_eq!(report.names(), ["receive: 1"]);
    assert_eq!(report.warnings(), [report.note("statics-unlisted")]);
}

#[test]
fn a_space_takes_the_program_that_explains_it() {
    let mut stream = busy(probe_header());
    stream.samples(4, user_at(2, in_function(0)), &[in_function(1)]);
    stream.samples(1, user_at(3, WORK), &[]).samples(2, user_at(4, 0x7000_0000), &[]);
    let lab = with_programs(&stream, &["pong", "main"]);
    assert_eq!(
        lab.stacks(PROGRAMS)[2..],
        ["space-2;main;pong 4", "space-3;work 1", "space-4;[unknown] 2"]
    );
}

#[test]
fn each_sample_gets_the_module_of_its_time() {
    const PLACE: u64 = 0x90_0000;
    let module =
        |name, time| Load { time, shift: Some(PLACE), ..load_of(ImageKind::Module, name, PLACE) };
    let mut stream = busy(probe_header());
    // Samples wait in their ring while the loads go straight out.
    stream.load(module("net", None));
    stream.frame(|out| Unload { time: Some(7), space: 0, start: PLACE }.encode(out));
    stream.load(module("disk.o", Some(8))).load(module("disk.o", None));
    stream.samples(7, kernel_at(PLACE + 0x10), &[]);
    stream.load(Load { start: 2 * PLACE, shift: Some(2 * PLACE), ..module("net", Some(11)) });
    stream.samples(1, kernel_at(2 * PLACE + 0x10), &[]);
    let disk = Elf::relocatable(X86_64).code(".text", 0, 0x100).function("read_block", 0, 0x100);
    let lab = stream.lab().with("drivers/disk.o", disk.file());
    lab.write("drivers/net.so", program_at(X86_64, 0, &["receive"]).file());
    let options = format!("{KERNEL} --symbols-from drivers --symbols-from drivers/disk.o");
    assert_eq!(
        lab.report(&options).by("dso,sym")[..3],
        ["[disk.o] read_block: 4", "[net] receive: 3", "[unknown] (no-symbols): 1"]
    );
}

#[test]
fn tasks_have_the_names_of_their_time() {
    let name =
        |time, name| Task { time, task: 0xffff_8000_0000_1000, process: 7, name, is_zero: false };
    let sample = Sample { task: 0xffff_8000_0000_1000, ..kernel_at(WORK) };
    let mut stream = Kray::new(probe_header());
    stream.samples(5, sample, &[]);
    stream.frame(|out| name(None, "init").encode(out)).frame(|out| name(Some(2), "sh").encode(out));
    let report = Report::parse(&stream.lab().output("report --format json --sort comm,pid"));
    assert_eq!(report.by("comm,pid"), ["init 7: 2", "sh 7: 3"]);
}

#[test]
fn each_boot_is_named_from_its_own_kernel() {
    let mut stream = busy(probe_header());
    stream.boot(probe_header()).samples(2, kernel_at(WORK), &[]);
    stream.boot(Header { build_id: &OTHER_BUILD, ..probe_header() });
    stream.samples(7, kernel_at(WORK), &[]);
    let rebuilt = program_at(X86_64, KERNEL_TEXT, &["kmain", "faster"]).build_id(OTHER_BUILD);
    let lab = stream.lab().with("new.elf", rebuilt.file());
    let report = lab.report(&format!("{KERNEL} --symbols-from new.elf"));
    assert_eq!(report.names(), ["faster: 7", "kmain: 1", "work: 5"]);
    assert_line(report.note("rebooted")["message"].as_str().unwrap(), &["2 times"]);
    assert_eq!(report.warnings().len(), 0);
    assert_eq!(lab.report(KERNEL).unnamed(), 7);
    assert_line(&lab.output("script"), &["0.000013:"]);
}

#[test]
fn with_no_build_id_a_kernels_name_tells_the_boots_apart() {
    let mut stream = Kray::default();
    for name in ["kernel.elf", "new.elf"] {
        stream.boot(anonymous()).load(load_of(ImageKind::Kernel, name, KERNEL_TEXT));
        stream.samples(1, kernel_at(WORK), &[]);
    }
    let lab =
        stream.lab().with("new.elf", program_at(X86_64, KERNEL_TEXT, &["kmain", "faster"]).file());
    assert_eq!(lab.report("--symbols-from .").names(), ["faster: 1", "work: 1"]);
}

#[test]
fn a_path_is_used_if_it_still_holds_the_build() {
    let lab = busy(probe_header()).lab();
    let path = lab.path("kernel.elf");
    let load = load_of(ImageKind::Kernel, path.to_str().unwrap(), KERNEL_TEXT);
    let load = Load { identity: Identity::BuildId(&BUILD), ..load };
    lab.write("profile.kray", &busy(probe_header()).load(load).bytes);
    assert_eq!(lab.report("").names(), ["kmain: 1", "work: 3"]);
    assert_line(&lab.output(&format!("explain --address {WORK:#x}")), &["work+0x10"]);
}
