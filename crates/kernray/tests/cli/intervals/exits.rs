//! `vm-exit` and `kvm stat report`, for each vendor's format.

use super::tracepoints::*;
use super::*;

const VMM: u32 = 100;
const VCPU: u32 = 101;
const GUEST: u64 = 0x40_0000;
const FUNCTIONS: [&str; 4] = ["probe", "print", "touch", "idle"];
const SYMBOLS: &str = "--symbols-from guest=guest.elf";

fn pc(function: &str) -> u64 {
    GUEST + 0x100 * FUNCTIONS.iter().position(|&it| it == function).unwrap() as u64 + 0x10
}

fn host<'a>(target: Target, tracepoints: &[Tracepoint<'a>]) -> Traced<'a> {
    let mut data = Linux { target, ..HOST_KERNEL }.recording();
    data.exec(VMM, "vmm").rename(VMM, VCPU, "vcpu");
    let mut traced = Traced::new(data, tracepoints);
    traced.by(VMM, VCPU).within(&stack("handle_io"));
    traced
}

fn with_guest(traced: &Traced) -> Lab {
    lab(traced).with("guest.elf", program_at(traced.data.target, GUEST, &FUNCTIONS).file())
}

fn exit(isa: u32, reason: u32, function: &str) -> String {
    format!("isa={isa} exit_reason={reason} guest_rip={} vcpu_id=3", pc(function))
}

/// One exit of each kind, and each phase. The numbers are those of Intel's manual.
fn intel(format: Tracepoint) -> Lab {
    let all = [format, X86_ENTRY, PIO, MSR, MMIO, PAGE_FAULT, TO_VMM, FPU, SWITCH, WAKING];
    let mut it = host(X86_64, &all);
    let (exit, entry) = (|reason, function| exit(1, reason, function), "vcpu_id=3");
    let (out, back) =
        (|state| format!("prev_pid={VCPU} prev_state={state}"), format!("next_pid={VCPU}"));
    it.at(0).hit("kvm_entry", entry);
    it.at(10).hit("kvm_exit", &exit(10, "probe")).at(12).hit("kvm_entry", entry);
    // The host's scheduler preempts this one.
    it.at(20).hit("kvm_exit", &exit(10, "probe")).at(21).hit("switch", &out(256));
    it.at(51).by(0, 0).hit("switch", &back).by(VMM, VCPU).at(53).hit("kvm_entry", entry);

    it.at(60).hit("kvm_exit", &(exit(30, "print") + " info1=0x3f80000"));
    it.at(61).hit("pio", "rw=1 port=0x3f8").at(62).hit("userspace_exit", "");
    it.at(65).tick().at(72).hit("fpu", "load=1").at(73).hit("kvm_entry", entry);
    it.at(80).hit("kvm_exit", &exit(32, "probe")).at(81).hit("msr", "write=1 ecx=0x6e0");
    it.at(84).hit("kvm_entry", entry);
    it.at(90).hit("kvm_exit", &exit(49, "print")).at(95).hit("mmio", "type=1 gpa=0xfee00030");
    it.at(97).hit("kvm_entry", entry);

    // After a snapshot's resume, the page must come from a disk.
    it.at(100).hit("kvm_exit", &(exit(48, "touch") + " info1=2"));
    it.at(101).hit("page_fault", "fault_address=0x7000").at(102).hit("switch", &out(2));
    it.by(0, 0).at(300).hit("waking", &format!("pid={VCPU}")).at(305).hit("switch", &back);
    it.by(VMM, VCPU).at(308).hit("kvm_entry", entry);

    it.at(310).hit("kvm_exit", &exit(12, "idle")).at(330).hit("switch", &out(1));
    it.by(0, 0).at(1310).hit("waking", &format!("pid={VCPU}")).at(1317).hit("switch", &back);
    it.by(VMM, VCPU).at(1318).hit("kvm_entry", entry);
    it.at(1320).hit("kvm_exit", &exit(12, "idle")).at(1500).by(0, 0).tick();
    with_guest(&it)
}

pub fn intel_lab() -> Lab {
    intel(X86_EXIT)
}

#[track_caller]
fn assert_intel(lab: &Lab) {
    let expected = [
        "CPUID probe - - - -: 2 in 35",
        "EPT_MISCONFIG print - - 0xfee00030 read: 1 in 7",
        "EPT_VIOLATION touch - - 0x7000 write: 1 in 208",
        "HLT idle - - - -: 1 in 1008",
        "IO_INSTRUCTION print 0x3f8 - - write: 1 in 13",
        "MSR_WRITE probe - 0x6e0 - write: 1 in 4",
    ];
    assert_eq!(times(lab, "vm-exit", "exit,sym,port,msr,gpa,access", SYMBOLS), expected);
}

#[test]
fn intels_exits_are_charged_to_the_guests_functions() {
    let lab = intel_lab();
    assert_intel(&lab);
    assert_eq!(times(&lab, "vm-exit", "machine,comm,vcpu", ""), ["guest/100 vcpu 3: 7 in 1275"]);
    let open =
        "1 without a start, 1 without an end; the oldest, in vcpu (101), had lasted 180.0 µs";
    assert!(left_out(&lab, "vm-exit").contains(open));
}

#[test]
fn an_exit_is_split_into_phases_and_counted_once() {
    let expected = [
        "CPUID kernel: 1 in 5",
        "CPUID runnable: 1 in 30",
        "EPT_MISCONFIG kernel: 1 in 7",
        "EPT_VIOLATION blocked: 1 in 198",
        "EPT_VIOLATION kernel: 0 in 5",
        "EPT_VIOLATION runnable: 0 in 5",
        "HLT halted: 1 in 1000",
        "HLT kernel: 0 in 1",
        "HLT runnable: 0 in 7",
        "IO_INSTRUCTION kernel: 0 in 3",
        "IO_INSTRUCTION vmm: 1 in 10",
        "MSR_WRITE kernel: 1 in 4",
    ];
    assert_eq!(times(&intel_lab(), "vm-exit", "exit,phase", ""), expected);
}

#[test]
fn the_hosts_samples_hang_under_the_guests_function_and_the_reason() {
    let stacks = intel_lab().stacks(&format!("--kallsyms kallsyms {SYMBOLS} -e vm-exit-host"));
    assert_eq!(stacks, ["guest/100;vcpu;print;[IO_INSTRUCTION];handle_io 1"]);
}

#[test]
fn amds_exits_tell_their_port_and_address_themselves() {
    let mut it = host(X86_64, &[X86_EXIT, X86_ENTRY]);
    it.at(0).hit("kvm_exit", &(exit(2, 0x7b, "print") + " info1=0x3fd0011"));
    it.at(5).hit("kvm_entry", "vcpu_id=3");
    it.at(6).hit("kvm_exit", &(exit(2, 0x400, "touch") + " info1=6 info2=0x20000000"));
    it.at(9).hit("kvm_entry", "vcpu_id=3");
    it.at(10).hit("kvm_exit", &exit(2, 0x999, "probe")).at(11).hit("kvm_entry", "vcpu_id=3");
    // The thread goes on to another vCPU.
    it.at(12).hit("kvm_exit", &exit(2, 0x72, "probe")).at(90).hit("kvm_entry", "vcpu_id=4");
    let expected = [
        "0x999 probe - - - host: 1 in 1",
        "io print 0x3fd - read host: 1 in 5",
        "npf touch - 0x20000000 write host: 1 in 3",
    ];
    assert_eq!(
        times(&with_guest(&it), "vm-exit", "exit,sym,port,gpa,access,phase", SYMBOLS),
        expected
    );
}

#[track_caller]
fn assert_arm64(target: Target, format: Tracepoint) {
    let mut it = host(target, &[format, ARM64_ENTRY, MMIO, GUEST_FAULT, WFX, TO_VMM]);
    let trap = |class: u32, function| format!("ret=2 esr_ec={class} vcpu_pc={}", pc(function));
    it.at(0).hit("kvm_exit", &trap(0x16, "probe")).at(4).hit("kvm_entry", "");
    it.at(100).hit("kvm_exit", &format!("vcpu_pc={}", pc("touch"))).at(102).hit("kvm_entry", "");
    it.at(200).hit("kvm_exit", &trap(0x24, "print")).at(201).hit("fault", "ipa=0x9000000");
    it.at(202).hit("mmio", "type=2 gpa=0x9000018").at(209).hit("kvm_entry", "");
    it.at(300).hit("kvm_exit", &trap(0x24, "touch")).at(301).hit("fault", "ipa=0x40001000");
    it.at(320).hit("kvm_entry", "");
    it.at(400).hit("kvm_exit", &trap(1, "idle")).at(401).hit("wfx_arm64", "");
    it.at(900).hit("kvm_entry", "");
    it.at(910).hit("kvm_exit", &trap(1, "probe")).at(911).hit("wfx_arm64", "is_wfe=1");
    it.at(913).hit("kvm_entry", "");
    let expected = [
        "DABT_LOW print 0x9000018 kernel: 1 in 9",
        "DABT_LOW touch 0x40001000 kernel: 1 in 20",
        "HVC64 probe - kernel: 1 in 4",
        "IRQ touch - kernel: 1 in 2",
        "WFx idle - halted: 1 in 500",
        "WFx probe - kernel: 1 in 3",
    ];
    assert_eq!(times(&with_guest(&it), "vm-exit", "exit,sym,gpa,phase", SYMBOLS), expected);
}

#[test]
fn arm64s_exits_have_their_class_in_either_byte_order() {
    assert_arm64(ARM64, ARM64_EXIT);
    assert_arm64(Target { is_big_endian: true, ..ARM64 }, ARM64_EXIT);
}

/// The print format that begins so, as it was compiled into a kernel or module.
fn print_format(file: &str, start: &str) -> String {
    let bytes = std::fs::read(downloaded(file)).unwrap();
    let mut texts = bytes.split(|&byte| byte == 0);
    String::from_utf8(texts.find(|text| text.starts_with(start.as_bytes())).unwrap().into())
        .unwrap()
}

#[test]
#[ignore = "needs Debian's kernels"]
fn the_kernels_own_print_formats_spell_the_reasons() {
    let module = "kernel-cloud-amd64/lib/modules/6*/kernel/arch/x86/kvm/kvm.ko";
    assert_intel(&intel(Tracepoint {
        print: &print_format(module, "\"vcpu %u reason "),
        ..X86_EXIT
    }));
    let print = &print_format("kernel-cloud-arm64/boot/vmlinuz-*", "\"%s: HSR_EC: ");
    assert_arm64(ARM64, Tracepoint { print, ..ARM64_EXIT });
}

#[test]
fn two_guests_at_one_address_are_kept_apart() {
    let mut it = host(X86_64, &[X86_EXIT, X86_ENTRY]);
    let (cpuid, entry) = (exit(1, 10, "probe"), "vcpu_id=3");
    it.at(0).hit("kvm_exit", &cpuid).at(1).by(200, 201).hit("kvm_exit", &cpuid);
    it.at(5).by(VMM, VCPU).hit("kvm_entry", entry).at(9).by(200, 201).hit("kvm_entry", entry);
    let lab = with_guest(&it).with("other.elf", program_at(X86_64, GUEST, &["other"]).file());
    let symbols = "--symbols-from 100=guest.elf --symbols-from 200=other.elf";
    let expected = ["guest/100 probe: 1 in 5", "guest/200 other: 1 in 8"];
    assert_eq!(times(&lab, "vm-exit", "machine,sym", symbols), expected);
    assert_line(
        &lab.output(&format!("kvm stat report -i perf.data {symbols}")),
        &["other of guest/200"],
    );
}

#[test]
fn kvm_stat_has_order_statistics_and_the_functions_behind_each_row() {
    let mut it = host(X86_64, &[X86_EXIT, X86_ENTRY]);
    for length in (1..=200).map(|index| index * 77 % 201) {
        let function = if length > 190 { "print" } else { "probe" };
        let start = 1000 * it.data.records.len() as u64;
        it.at(start).hit("kvm_exit", &exit(1, 10, function));
        it.at(start + length).hit("kvm_entry", "vcpu_id=3");
    }
    it.at(900_000).hit("kvm_exit", &exit(1, 12, "idle")).at(990_000).hit("kvm_entry", "vcpu_id=3");
    let lab = with_guest(&it).with("perf.data.guest", it.data.file());
    let table = |options: &str| -> Value {
        let command = format!("kvm stat report {SYMBOLS} --format json {options}");
        serde_json::from_str::<Value>(&lab.output(&command)).unwrap()["rows"].take()
    };
    let cpuid = &table("")[0];
    assert_eq!(
        ["min", "median", "p99", "max"].map(|it| &cpuid[it]),
        [1000, 100_000, 198_000, 200_000]
    );
    let functions = rows(cpuid["functions"].as_array().unwrap(), "sym");
    assert_eq!(functions, ["print: 10 in 1955", "probe: 190 in 18145"]);
    assert_eq!(table("-k time")[0]["exit"], "HLT");
    assert_eq!(
        ["--vcpu 3 -p 100", "--vcpu 2", "-p 7"].map(|it| table(it).as_array().unwrap().len()),
        [2, 0, 0]
    );

    let text = lab.output(&format!("kvm stat report {SYMBOLS}"));
    assert_line(&text, &["200", "99.50%", "20.10 ms", "1.00 µs", "100.0 µs", "198.0 µs", "CPUID"]);
    assert_line(&text, &["HLT, in idle"]);
}

/// A write lasts from its own event to the entry, and a read of memory from the exit to its event.
#[test]
fn kvm_stat_times_accesses_as_perf_does() {
    let lab = intel_lab();
    for (event, keys, expected) in [
        ("ioport", "port,access", "0x3f8 write: 1 in 12"),
        ("msr", "msr,access", "0x6e0 write: 1 in 3"),
        ("mmio", "gpa,access", "0xfee00030 read: 1 in 5"),
    ] {
        let json =
            lab.output(&format!("kvm -i perf.data stat report --event={event} --format json"));
        let json: Value = serde_json::from_str(&json).unwrap();
        assert_eq!(rows(json["rows"].as_array().unwrap(), keys), [expected]);
    }
}

/// Its host is sampled only outside its one exit.
fn one_exit() -> Traced<'static> {
    let mut it = host(X86_64, &[X86_EXIT, X86_ENTRY]);
    it.at(0).hit("kvm_exit", &exit(1, 10, "probe")).at(5).hit("kvm_entry", "vcpu_id=3");
    it.at(9).tick();
    it
}

#[test]
fn exits_without_the_hosts_samples_get_a_fix() {
    let outcome = with_guest(&one_exit()).run("report -e vm-exit-host");
    assert_eq!(outcome.status, Some(2));
    assert_line(&outcome.stderr, &["vm-exit-host", "fell in an exit", "record for longer"]);
}

#[test]
fn an_archive_has_the_symbols_of_a_guest_that_only_exits() {
    let guest = program_at(X86_64, GUEST, &FUNCTIONS).build_id(BUILD);
    let outcome =
        lab(&one_exit()).with("guest.elf", guest.file()).run(&format!("archive {SYMBOLS}"));
    assert_line(&outcome.stderr, &["wrote", "1 symbol file"]);
}
