//! Guests in a host's recording, each named from its own symbols.

use crate::support::*;

const VMM: u32 = 102;
const KERNEL: u64 = 0xffff_ffff_8000_0000;

fn own_kernel() -> Elf {
    program_at(X86_64, KERNEL, &["kmain", "_ZN4thor8scheduleEPKci"])
}

/// What `nm -anC` prints for it.
const NM: &str = "                 U missing
                 w __gmon_start__
0000000000000000 a kernel.cpp
ffffffff80000000 t .text
ffffffff80000000 T kmain
ffffffff80000100 T thor::schedule(char const*, int)
ffffffff80000200 t (anonymous namespace)::idle()
ffffffff80001000 D ticks
";

const OWN_NAMES: [&str; 2] =
    ["guest/102 kernel kmain: 1", "guest/102 kernel thor::schedule(char const*, int): 3"];

fn own_kernel_recording() -> PerfData {
    let mut data = LINUX.recording();
    data.exec(VMM, "qemu").sample(in_guest(VMM, KERNEL + 0x10));
    // The recorded mode may be stale.
    data.samples(2, in_guest(VMM, KERNEL + 0x110)).sample(in_guest_user(VMM, KERNEL + 0x120));
    data
}

#[test]
fn an_own_kernel_by_any_option_and_kind_of_file() {
    for symbols in [own_kernel().file(), NM.into()] {
        let lab = Lab::new(&own_kernel_recording()).with("thor", symbols);
        for option in [
            "--guestkallsyms thor",
            "--guestvmlinux thor",
            "--symbols-from thor",
            "--symbols-from guest=thor",
            "--symbols-from 102=thor",
        ] {
            let report = lab.report(option);
            assert_eq!(report.by("machine,mode,sym"), OWN_NAMES, "{option}");
            assert_eq!(report.by("dso"), ["thor: 4"], "{option}");
        }
    }
}

#[test]
fn the_kvm_spelling_with_guestkallsyms_under_home() {
    let lab = Lab::empty()
        .with("perf.data.guest", own_kernel_recording().file())
        .with("home/my_syms", NM);
    let text = lab.output("kvm --guest --guestkallsyms=~/my_syms report");
    assert_line(&text, &["75.0", "thor::schedule(char const*, int)"]);
    assert_line(&text, &["25.0", "kmain"]);
}

#[test]
fn a_program_on_an_own_kernel_is_named_from_its_own_file() {
    let mut data = own_kernel_recording();
    data.samples(5, in_guest_user(VMM, in_function(0))).sample(in_guest_user(VMM, in_function(1)));
    let report = Lab::new(&data)
        .with("thor", own_kernel().file())
        .with("shell", program(&["main", "prompt"]).file())
        .report("--symbols-from guest=thor --symbols-from guest=shell");
    let expected = [
        "kernel thor kmain: 1",
        "kernel thor thor::schedule(char const*, int): 3",
        "user shell main: 5",
        "user shell prompt: 1",
    ];
    assert_eq!(report.by("mode,dso,sym"), expected);
}

#[test]
fn a_guest_that_runs_its_vmms_own_code() {
    let mut data = PerfData::new(X86_64);
    data.start(VMM, "/bin/vmm").sample(in_user(in_function(0)).of(VMM));
    let lab = Lab::new(data.samples(3, in_guest(VMM, in_function(1))))
        .with("root/bin/vmm", program(&["main", "guest_main"]).file());
    let report = lab.report("--symfs root --guest-code");
    assert_eq!(report.by("machine,dso,sym"), ["guest/102 vmm guest_main: 3", "host vmm main: 1"]);
    assert_eq!(lab.report("--symfs root").unnamed(), 3);
}

const GUESTS: [(u32, Linux, &str); 3] = [
    (101, Linux { target: I386, text: 0xc010_0000, ..LINUX }, "vfs_read"),
    (102, LINUX.slid(0x0a00_0000), "tcp_sendmsg"),
    (103, LINUX.slid(0x2400_0000), "do_exit"),
];

/// A host and three guests, whose maps the recorder may or may not have known.
fn many_guests(has_maps: bool) -> Lab {
    let (mut data, lab) = (LINUX.recording(), Lab::empty().with("kallsyms", LINUX.kallsyms()));
    data.samples(4, in_kernel(LINUX.inside("schedule")));
    for (count, (vmm, linux, function)) in (1..).zip(GUESTS) {
        if has_maps {
            data.kernel_map(vmm, "_text", linux.range());
        }
        data.samples(count, in_guest(vmm, linux.inside(function)));
        lab.write(&format!("guests/{vmm}/proc/kallsyms"), linux.kallsyms());
    }
    lab.with("perf.data", data.file())
}

#[test]
fn a_32_bit_guest_beside_64_bit_ones() {
    let expected = [
        "guest/101 kernel [kernel.kallsyms] vfs_read: 1",
        "guest/102 kernel [kernel.kallsyms] tcp_sendmsg: 2",
        "guest/103 kernel [kernel.kallsyms] do_exit: 3",
        "host kernel [kernel.kallsyms] schedule: 4",
    ];
    for has_maps in [true, false] {
        let lab = many_guests(has_maps);
        for options in ["--kallsyms kallsyms --guestmount guests", "--symbols-from ."] {
            let rows = lab.report(options).by("machine,mode,dso,sym");
            assert_eq!(rows, expected, "{options}, maps: {has_maps}");
        }
    }
}

/// Each guest is a boot of one kernel, with a module of its own.
#[test]
fn of_many_files_that_name_no_guest_each_guest_tries_only_a_few() {
    let (mut data, lab) = (PerfData::new(X86_64), Lab::empty());
    let (mut options, mut expected) = (String::new(), Vec::new());
    for (vmm, boot) in (110..130).zip(1..) {
        let (linux, driver) = (LINUX.slid(boot << 21), format!("driver{vmm}"));
        data.kernel_map(vmm, "_text", linux.range()).sample(in_guest(vmm, MODULES + 8));
        data.samples(2, in_guest(vmm, linux.inside("schedule")));
        let list = linux.kallsyms() + &module_symbols("own", &[(MODULES, &driver)]);
        for name in [format!("{vmm}.list"), format!("{vmm}.copy")] {
            options += &format!(" --symbols-from {name}");
            lab.write(&name, &list);
        }
        expected.extend([format!("guest/{vmm} {driver}: 1"), format!("guest/{vmm} schedule: 2")]);
    }
    lab.write("perf.data", data.file());
    let report = lab.report(&options);
    assert_eq!(report.by("machine,sym"), expected);
    assert!(report.notes().all(|note| note["code"] == "unverified"), "{}", report.json["notes"]);
    let explained = lab.output(&format!("explain -v {options}"));
    assert_eq!(explained.matches("(fits, but was not needed)").count(), 19, "{explained}");
}

#[test]
fn among_many_files_a_rival_build_still_withholds_the_names() {
    let other = Linux { functions: &["start_kernel", "do_exit", "a", "b", "c"], ..LINUX };
    let mut data = PerfData::new(X86_64);
    data.kernel_map(VMM, "_text", LINUX.range()).sample(in_guest(VMM, LINUX.inside("schedule")));
    let lab = Lab::new(&data);
    (0..20).for_each(|boot| lab.write(&format!("lists/{boot}"), LINUX.slid(boot << 21).kallsyms()));
    assert_eq!(lab.report("--symbols-from lists").names(), ["schedule: 1"]);
    lab.write("lists/other", other.slid(0x1000_0000).kallsyms());
    assert_eq!(lab.report("--symbols-from lists").names(), ["(ambiguous): 1"]);
}

#[test]
fn among_many_kernels_a_guest_tries_only_that_of_its_build_id() {
    let (mut data, lab) = (PerfData::new(X86_64), Lab::empty());
    for vmm in 110..130 {
        data.kernel_map(vmm, "_text", LINUX.range()).kernel_build_id(vmm, [vmm as u8; 20]);
        data.sample(in_guest(vmm, LINUX.inside("schedule")));
        lab.write(&format!("kernels/{vmm}"), LINUX.vmlinux().build_id([vmm as u8; 20]).file());
    }
    lab.write("perf.data", data.file());
    let explained = lab.output("explain -v --symbols-from kernels");
    (110..130).for_each(|vmm| assert_line(&explained, &["used", &format!("kernels/{vmm}")]));
    assert!(!explained.contains("rejected"), "{explained}");
}

#[test]
fn the_kvm_spelling_with_guestmount() {
    let lab = many_guests(true);
    std::fs::rename(lab.path("perf.data"), lab.path("perf.data.guest")).unwrap();
    let text = lab.output("kvm --guest --guestmount=guests report --stdio");
    for (vmm, _, function) in GUESTS {
        assert_line(&text, &[&format!("guest/{vmm}"), function]);
    }
}

#[test]
fn a_linux_guests_address_decides_its_mode() {
    let mut data = PerfData::new(X86_64);
    data.samples(3, in_guest_user(VMM, LINUX.inside("schedule"))).sample(in_guest(VMM, TEXT));
    let report = Lab::new(&data).with("list", LINUX.kallsyms()).report("--guestkallsyms list");
    assert_eq!(report.by("mode"), ["kernel: 3", "user: 1"]);
    assert_eq!(report.counts("sym")["schedule"], 3);
}

#[test]
fn a_guests_map_filed_under_pid_zero() {
    let running = LINUX.slid(0x0a00_0000);
    let mut data = PerfData::new(X86_64);
    data.kernel_map(0, "_text", running.range()).sample(in_guest(VMM, running.inside("schedule")));
    let report =
        Lab::new(&data).with("vmlinux", LINUX.vmlinux().file()).report("--guestvmlinux vmlinux");
    assert_eq!(report.by("machine,sym"), ["guest/102 schedule: 1"]);
}

#[test]
fn a_place_given_by_hand() {
    let lab = Lab::new(&own_kernel_recording())
        .with("low", program_at(X86_64, 0x10_0000, &["kmain", "other"]).file());
    for place in ["0xffffffff80000000", "+0xffffffff7ff00000", "-0x80100000"] {
        let report = lab.report(&format!("--symbols-from guest=low@{place}"));
        assert_eq!(report.names(), ["kmain: 1", "other: 3"], "{place}");
    }
}

#[test]
fn the_hosts_symbols_never_name_a_guest() {
    let mut data = LINUX.recording();
    data.sample(in_kernel(LINUX.inside("schedule")))
        .samples(2, in_guest(VMM, LINUX.inside("schedule")));
    let report = Lab::new(&data).with("list", LINUX.kallsyms()).report("--symbols-from host=list");
    assert_eq!(report.by("machine,sym"), ["guest/102 (no-symbols): 2", "host schedule: 1"]);
}

#[test]
fn a_vmm_without_guest_samples_gets_a_note() {
    let mut data = LINUX.recording();
    data.start(VMM, "/usr/bin/qemu-system-x86_64").module_map("[kvm]", MODULES..MODULES + 0x1000);
    data.samples(5, in_user(in_function(0)).of(VMM)).samples(5, in_kernel(MODULES + 8).of(VMM));
    assert!(Lab::new(&data).report("").fix("no-guest-samples").contains('`'));
}
