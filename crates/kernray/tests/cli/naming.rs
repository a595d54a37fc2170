//! Which symbol an address gets, and how it is spelled.

use crate::support::*;

/// Has one sample at each address of a program that is mapped where it is linked.
fn sampled(target: Target, elf: Elf, addresses: &[u64]) -> Lab {
    let mut data = PerfData::new(target);
    data.start(PID, "/bin/app");
    for &address in addresses {
        data.sample(in_user(address));
    }
    data.build_id(HOST, mode::USER, "/bin/app", BUILD);
    Lab::new(&data).with("root/bin/app", elf.build_id(BUILD).file())
}

fn names(target: Target, elf: Elf, addresses: &[u64]) -> Vec<String> {
    sampled(target, elf, addresses).report("--symfs root").names()
}

/// Has one sample in each function.
fn each_sampled(functions: &[&str]) -> Lab {
    let addresses: Vec<u64> = (0..functions.len() as u64).map(in_function).collect();
    sampled(X86_64, program(functions), &addresses)
}

fn text(target: Target) -> Elf {
    Elf::executable(target).code(".text", TEXT, 0x400)
}

#[test]
fn a_kernel_anchored_on_text_or_stext() {
    let running = LINUX.slid(0x1a00_0000);
    for (anchor, start) in [("_text", running.text), ("_stext", running.stext())] {
        let mut data = PerfData::new(X86_64);
        data.kernel_map(HOST, anchor, start..running.range().end);
        data.samples(2, in_kernel(running.inside("schedule")));
        data.sample(in_kernel(running.inside("tcp_sendmsg")));
        for symbols in [running.kallsyms().into(), LINUX.kallsyms().into(), LINUX.vmlinux().file()]
        {
            let report = Lab::new(&data).with("symbols", symbols).report("--vmlinux symbols");
            let expected = ["[kernel.kallsyms] schedule: 2", "[kernel.kallsyms] tcp_sendmsg: 1"];
            assert_eq!(report.by("dso,sym"), expected, "{anchor}");
        }
    }
}

#[test]
fn a_kernel_build_id_filed_under_a_vmlinux_path() {
    let mut data = LINUX.recording();
    data.build_id(HOST, mode::KERNEL, "/src/linux/vmlinux", BUILD);
    let lab = Lab::new(data.sample(in_kernel(LINUX.inside("schedule"))))
        .with("right", LINUX.vmlinux().build_id(BUILD).file())
        .with("wrong", LINUX.vmlinux().build_id(OTHER_BUILD).file());
    assert_eq!(lab.report("--vmlinux right").names(), ["schedule: 1"]);
    assert_eq!(lab.report("--vmlinux wrong").names(), ["(wrong-build): 1"]);
}

const MARKS: [&str; 6] = ["$a", "$d", "$t", "$x", "$x.1", ".L1"];

#[test]
fn mapping_symbols_and_local_labels_name_nothing() {
    for target in [ARM, ARM64] {
        let (mut elf, mut addresses) = (text(target), vec![TEXT]);
        for (inside, mark) in (TEXT + 0x10..).step_by(0x10).zip(MARKS) {
            elf = elf.symbol(mark, symbol::LOCAL_LABEL, TEXT, 0);
            elf = elf.symbol(mark, symbol::LOCAL_LABEL, inside, 0);
            addresses.push(inside + 4);
        }
        assert_eq!(names(target, elf.function("f", TEXT, 0x100), &addresses), ["f: 7"]);
    }
}

#[test]
fn mapping_symbols_in_kallsyms_name_nothing() {
    let linux = Linux { target: ARM, text: 0xc000_8000, ..LINUX };
    let (mut data, mut list) = (linux.recording(), String::new());
    for (address, mark) in (linux.start_of("schedule")..).step_by(0x10).zip(MARKS) {
        list += &format!("{address:08x} t {mark}\n");
        data.sample(in_kernel(address + 4));
    }
    let lab = Lab::new(&data).with("kallsyms", list + &linux.kallsyms());
    assert_eq!(lab.report("--kallsyms kallsyms").names(), ["schedule: 6"]);
}

#[test]
fn thumb_functions_start_one_byte_before_their_symbols() {
    let elf =
        text(ARM).function("first", TEXT | 1, 0x20).function("second", (TEXT + 0x20) | 1, 0x20);
    assert_eq!(names(ARM, elf, &[TEXT, TEXT + 0x1e, TEXT + 0x20]), ["first: 2", "second: 1"]);
}

#[test]
fn an_untyped_entry_point_reaches_the_next_symbol_or_its_sections_end() {
    let elf = text(X86_64)
        .symbol("entry", symbol::LABEL, TEXT, 0)
        .function("f", TEXT + 0x100, 0x100)
        .symbol("last", symbol::LABEL, TEXT + 0x200, 0);
    let addresses = [TEXT, TEXT + 0xff, TEXT + 0x100, TEXT + 0x3ff, TEXT + 0x400];
    assert_eq!(
        names(X86_64, elf, &addresses),
        ["(outside-symbols): 1", "entry: 2", "f: 1", "last: 1"]
    );
}

/// Many named samples, so that a few stray ones do not cast doubt on the symbols.
fn busy_kernel() -> PerfData {
    let mut data = LINUX.recording();
    for function in LINUX.functions {
        data.samples(10, in_kernel(LINUX.inside(function)));
    }
    data
}

#[test]
fn the_last_label_of_a_kernel_and_a_symbol_at_zero_swallow_nothing() {
    let end = LINUX.range().end + 0x2000;
    let vmlinux = (LINUX.vmlinux().code(".exit.text", end, 0x10))
        .symbol("last_label", symbol::LABEL, end, 0)
        .code(".vectors", 0, 0x10)
        .symbol("at_zero", symbol::LABEL, 0, 0);
    let list = format!("{:016x} T at_zero\n{}{end:x} T last_label\n", 0, LINUX.kallsyms());
    let mut data = busy_kernel();
    data.load_bpf("bpf_prog_1", MODULES..MODULES + 0x80).sample(in_kernel(MODULES + 8));
    data.module_map("[m]", MODULES + 0x1000..MODULES + 0x2000).sample(in_kernel(MODULES + 0x1008));
    data.sample(in_kernel(MODULES + 0x9000)).sample(in_kernel(0xffff_8880_0000_0000));
    for symbols in [vmlinux.file(), list.into()] {
        let report = Lab::new(&data).with("symbols", symbols).report("--vmlinux symbols");
        assert_eq!(report.unnamed(), 3, "{:?}", report.names());
        assert_eq!(report.counts("sym")["bpf_prog_1"], 1);
    }
}

#[test]
fn gaps_and_what_lies_beyond_the_last_function_have_no_name() {
    let addresses = [TEXT + 0x7f, TEXT + 0x80, TEXT + 0x100, TEXT + 0x180, TEXT + 0xf00];
    let expected = ["(outside-symbols): 3", "f: 1", "g: 1"];
    assert_eq!(names(X86_64, program(&["f", "g"]), &addresses), expected);
}

#[test]
fn firmware_below_the_kernel_has_no_name() {
    let lab = Lab::new(busy_kernel().sample(in_kernel(0xffff_fffe_f000_0000)));
    let report = lab.with("kallsyms", LINUX.kallsyms()).report("--kallsyms kallsyms");
    assert_eq!(report.unnamed(), 1);
    let stray = report.rows().find(|row| row["sym"].is_null()).unwrap();
    assert_eq!(report.note(stray["reason"].as_str().unwrap())["samples"], 1);
}

#[test]
fn aliases_give_one_stable_name_and_all_match_filters() {
    let mut aliases =
        [("local", symbol::LOCAL), ("weak", symbol::WEAK), ("global", symbol::GLOBAL)];
    for order in 0..6 {
        aliases.swap(order % 2, order % 2 + 1);
        let elf = aliases
            .iter()
            .fold(text(X86_64), |elf, &(name, info)| elf.symbol(name, info, TEXT, 0x80));
        let lab = sampled(X86_64, elf.function("other", TEXT + 0x100, 0x80), &[TEXT, TEXT + 0x100]);
        let filter = aliases[0].0;
        assert_eq!(lab.report(&format!("--symfs root --symbols {filter}")).names(), ["global: 1"]);
    }
}

#[test]
fn the_padding_before_a_function_does_not_take_its_samples() {
    let start = LINUX.start_of("schedule");
    let lab = Lab::new(LINUX.recording().sample(in_kernel(start)).sample(in_kernel(start + 8)))
        .with("kallsyms", format!("{}{:x} T __pfx_schedule\n", LINUX.kallsyms(), start - 16));
    assert_eq!(lab.report("--kallsyms kallsyms").names(), ["schedule: 2"]);
}

#[test]
fn clones_keep_their_suffix_until_they_are_merged() {
    let clones = ["f", "f.cold", "f.isra.0", "f.llvm.123", "f.part.0.constprop.1"];
    let lab = each_sampled(&clones);
    assert_eq!(lab.report("--symfs root").names(), clones.map(|name| format!("{name}: 1")));
    assert_eq!(lab.report("--symfs root --merge-clones").names(), ["f: 5"]);
    let padded = each_sampled(&["__pfx_f", "f"]);
    assert_eq!(padded.report("--symfs root --merge-clones").names(), ["f: 2"]);
}

#[test]
fn a_cpp_clone_is_demangled_and_merged() {
    let lab = each_sampled(&["_Z1fv", "_Z1fv.constprop.1"]);
    let names = lab.report("--symfs root").names();
    assert!(
        matches!(&names[..], [a, b] if a.starts_with("f()") && b.starts_with("f()")),
        "{names:?}"
    );
    assert!(names.concat().contains(".constprop.1"), "{names:?}");
    assert_eq!(lab.report("--symfs root --merge-clones").names(), ["f(): 2"]);
}

#[test]
fn cpp_and_rust_names_are_demangled_in_programs_and_kernels() {
    const MANGLED: &[&str] = &[
        "_ZN4thor9Scheduler6updateEPKci",
        "_ZN4core3ptr13drop_in_place17h0123456789abcdefE",
        "_RNvNtCs1234_7mycrate5queue4push",
    ];
    let expected = [
        "core::ptr::drop_in_place: 1",
        "mycrate::queue::push: 1",
        "thor::Scheduler::update(char const*, int): 1",
    ];
    assert_eq!(each_sampled(MANGLED).report("--symfs root").names(), expected);

    let linux = Linux { functions: MANGLED, ..LINUX };
    let mut data = linux.recording();
    for function in MANGLED {
        data.sample(in_kernel(linux.inside(function)));
    }
    let lab = Lab::new(&data).with("kallsyms", linux.kallsyms());
    assert_eq!(lab.report("--kallsyms kallsyms").names(), expected);
}

#[test]
fn a_long_rust_name_is_kept_whole() {
    let mangled = format!("_R{}Cs1234_7mycrate{}", "Nv".repeat(100), "11a_long_part".repeat(100));
    let expected = format!("mycrate{}: 1", "::a_long_part".repeat(100));
    assert_eq!(each_sampled(&[&mangled]).report("--symfs root").names(), [expected]);
}

#[test]
fn two_static_functions_with_one_name_stay_apart() {
    let elf = (text(X86_64).symbol("init", symbol::LOCAL, TEXT, 0x80)).symbol(
        "init",
        symbol::LOCAL,
        TEXT + 0x100,
        0x80,
    );
    let report = sampled(X86_64, elf, &[TEXT, TEXT + 4, TEXT + 0x100]).report("--symfs root");
    let counts: Vec<_> = report.rows().map(|row| &row["samples"]).collect();
    assert_eq!(counts, [2, 1]);
    assert_eq!(report.names(), ["init: 3"]);
}

#[test]
fn a_call_that_ends_a_function_belongs_to_it() {
    let mut data = LINUX.recording();
    data.sample(
        in_kernel(LINUX.start_of("schedule")).called_from(&[LINUX.start_of("tcp_sendmsg")]),
    );
    let lab = Lab::new(&data).with("kallsyms", LINUX.kallsyms());
    assert_eq!(lab.stacks("--kallsyms kallsyms"), ["app;vfs_read;schedule 1"]);
}

#[test]
fn arm64_return_addresses_may_be_signed() {
    let mut data = PerfData::new(ARM64);
    let signed = in_function(0) | 0x002b << 48;
    data.start(PID, "/bin/app").sample(in_user(in_function(1)).called_from(&[signed]));
    let lab = Lab::new(&data).with("root/bin/app", program_at(ARM64, TEXT, &["main", "f"]).file());
    assert_eq!(lab.stacks("--symfs root"), ["app;main;f 1"]);
}

#[test]
fn signatures_are_stripped_for_each_size_of_address_space_that_linux_has() {
    for size in [52, 48, 47, 42, 39, 36] {
        let signature = 0x5b << size & !(1 << 55);
        let mut data = PerfData::new(ARM64);
        data.start(PID, "/bin/app");
        data.sample(in_user(in_function(1)).called_from(&[in_function(0) ^ signature]));
        let caller = LINUX.inside("vfs_read") ^ signature;
        data.sample(in_kernel(LINUX.inside("schedule")).called_from(&[caller]));
        let program = program_at(ARM64, TEXT, &["main", "f"]);
        let lab =
            Lab::new(&data).with("root/bin/app", program.file()).with("list", LINUX.kallsyms());
        let stacks = lab.stacks("--symfs root --kallsyms list");
        assert_eq!(stacks, ["app;main;f 1", "app;vfs_read;schedule 1"], "{size}");
    }
}

#[test]
fn ppc64_symbols_may_point_at_descriptors() {
    const OPD: u64 = 0x41_0000;
    let descriptors = PPC64.bytes().u64s(&[TEXT, 0, 0, TEXT + 0x100, 0, 0]).data;
    let elf = (text(PPC64).data(".opd", OPD, descriptors)).function("f", OPD, 0x80).function(
        "g",
        OPD + 24,
        0x80,
    );
    assert_eq!(names(PPC64, elf, &[TEXT + 0x40, TEXT + 0x100, TEXT + 0x140]), ["f: 1", "g: 2"]);
}
