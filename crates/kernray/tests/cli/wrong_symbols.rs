//! Symbols that do not fit give no names, and a note that says why.

use crate::fixes::options;
use crate::support::*;

const RUNNING: Linux = LINUX.slid(0x1a00_0000);

fn recording() -> PerfData {
    let mut data = RUNNING.recording();
    data.kernel_build_id(HOST, BUILD).samples(3, in_kernel(RUNNING.inside("schedule")));
    data
}

#[track_caller]
fn assert_rejected(symbols: impl AsRef<[u8]>, reason: &str) {
    let report = Lab::new(&recording()).with("symbols", symbols).report("--vmlinux symbols");
    assert_eq!(report.names(), [format!("({reason}): 3")]);
    assert_eq!(report.note(reason)["severity"], "warning");
    assert_eq!(report.note(reason)["samples"], 3);
    report.fix(reason);
}

#[test]
fn kallsyms_with_every_address_zero() {
    assert_rejected(RUNNING.hidden_kallsyms(), "addresses-hidden");
}

#[test]
fn a_good_list_is_used_beside_a_hidden_one() {
    let (good, bad) = (RUNNING.kallsyms(), RUNNING.hidden_kallsyms());
    let cached = format!("home/.debug/[kernel.kallsyms]/{}/kallsyms", hex(&BUILD));
    for (in_cache, given) in [(&bad, &good), (&good, &bad)] {
        let lab = Lab::new(&recording()).with(&cached, in_cache).with("given", given);
        assert_eq!(lab.report("--kallsyms given").names(), ["schedule: 3"]);
    }
}

#[test]
fn a_kernel_of_another_architecture() {
    assert_rejected(Linux { target: ARM64, ..LINUX }.vmlinux().file(), "wrong-architecture");
}

#[test]
fn the_stub_that_debian_installs_as_system_map() {
    let stub =
        "ffffffffffffffff B The real System.map is in the linux-image-<version>-dbg package\n";
    assert_rejected(stub, "stub-symbols");
}

#[test]
fn a_rebuilt_kernel_by_its_build_id() {
    assert_rejected(LINUX.vmlinux().build_id(OTHER_BUILD).file(), "wrong-build");
}

#[test]
fn a_rebuilt_kernel_without_ids_by_its_fit() {
    let functions = [&["added"; 64], LINUX.functions].concat().leak();
    let rebuilt = Linux { functions, ..LINUX };
    let lab = Lab::new(RUNNING.recording().samples(3, in_kernel(RUNNING.inside("schedule"))));
    let report = lab.with("System.map", rebuilt.kallsyms()).report("--kallsyms System.map");
    assert_eq!(report.names(), ["(wrong-build): 3"]);
}

#[test]
fn this_machines_kernel_never_names_anothers_samples() {
    // The worst case: the other kernel lay exactly where ours does, if we may see where that is.
    let ours = std::fs::read_to_string("/proc/kallsyms").unwrap_or_default();
    let address = |name: &str| {
        let line = ours.lines().find(|line| line.ends_with(&format!(" {name}")))?;
        u64::from_str_radix(line.split(' ').next()?, 16).ok().filter(|&address| address != 0)
    };
    let text = address("_stext").zip(address("_etext"));
    let text = text.map_or(LINUX.range(), |(start, end)| start..end);
    let mut data = PerfData::new(X86_64);
    data.kernel_map(HOST, "_stext", text.clone());
    for step in 1..=20 {
        data.sample(in_kernel(text.start + (text.end - text.start) / 32 * step));
    }
    assert_eq!(Lab::new(&data).report("").unnamed(), 20);
    assert_eq!(Lab::new(data.kernel_build_id(HOST, BUILD)).report("").unnamed(), 20);
}

#[test]
fn another_boots_kallsyms_never_names_a_module_after_its_neighbour() {
    let mut data = recording();
    data.module_map("[first]", MODULES..MODULES + 0x1000).samples(2, in_kernel(MODULES + 8));
    let list = LINUX.slid(0x0400_0000).kallsyms()
        + &module_symbols("second", &[(MODULES, "in_second")])
        + &module_symbols("first", &[(MODULES + 0x8000, "in_first")]);
    let report = Lab::new(&data).with("kallsyms", list).report("--kallsyms kallsyms");
    assert_eq!(report.by("dso,sym"), ["[first] (wrong-boot): 2", "[kernel.kallsyms] schedule: 3"]);
    report.fix("wrong-boot");
}

/// A kernel of 64 functions with gaps between them, over five pages.
struct Sparse {
    text: u64,
}

impl Sparse {
    const STEP: u64 = 0x140;

    fn elf(&self) -> Elf {
        let text = Elf::executable(X86_64).code(".text", self.text, 64 * Self::STEP);
        (0..64).fold(text, |elf, n| {
            elf.function(&format!("f{n:02}"), self.text + n * Self::STEP, 0x60)
        })
    }

    /// One sample in each function.
    fn run(&self, data: &mut PerfData, vmm: u32) {
        for n in 0..64 {
            data.sample(in_guest(vmm, self.text + n * Self::STEP + n));
        }
    }

    fn names() -> Vec<String> {
        (0..64).map(|n| format!("f{n:02}: 1")).collect()
    }
}

#[test]
fn one_file_and_two_different_guests() {
    let (kernel, mut data) = (Sparse { text: 0x10_0000 }, PerfData::new(X86_64));
    kernel.run(&mut data, 101);
    for n in 0..100 {
        data.sample(in_guest(102, kernel.text + n * 0xc7));
    }
    let report =
        Lab::new(&data).with("kernel", kernel.elf().file()).report("--guestvmlinux kernel");
    let mut named = report.rows().filter(|row| !row["sym"].is_null());
    assert!(named.all(|row| row["machine"] == "guest/101"), "{:?}", report.by("machine,sym"));
    assert_eq!(report.unnamed(), 100);
}

#[test]
fn a_kernel_linked_at_zero_and_loaded_elsewhere() {
    let mut data = PerfData::new(X86_64);
    Sparse { text: 0x7654_3000 }.run(&mut data, 101);
    let lab = Lab::new(&data).with("kernel", Sparse { text: 0 }.elf().file());
    let report = lab.report("--guestvmlinux kernel");
    assert_eq!(report.names(), Sparse::names());
    assert_line(report.note("offset-inferred")["message"].as_str().unwrap(), &["76543000"]);
}

#[test]
fn a_higher_half_kernel_sampled_in_its_low_alias() {
    // Masking the upper bits would put it at 1 MiB.
    let mut data = PerfData::new(X86_64);
    Sparse { text: 0x10_2000 }.run(&mut data, 101);
    let lab = Lab::new(&data).with("kernel", Sparse { text: 0xffff_ffff_8010_0000 }.elf().file());
    let report = lab.report("--guestvmlinux kernel");
    assert_eq!(report.names(), Sparse::names());
    let stated = options(report.fix("offset-inferred"))[0];
    assert_eq!(lab.report(&stated.replace('\'', "")).names(), Sparse::names());
}

#[test]
fn trust_symbols_overrides_a_rejection() {
    let lab = Lab::new(&recording()).with("vmlinux", LINUX.vmlinux().build_id(OTHER_BUILD).file());
    assert_eq!(lab.report("--vmlinux vmlinux --trust-symbols").names(), ["schedule: 3"]);
}

#[test]
fn strict_fails_on_a_warning_and_only_then() {
    let lab = Lab::new(&recording())
        .with("right", LINUX.vmlinux().build_id(BUILD).file())
        .with("wrong", LINUX.vmlinux().build_id(OTHER_BUILD).file());
    for command in ["report", "script", "export --format folded"] {
        let status = |options| lab.run(&format!("{command} {options}")).status;
        assert_eq!(status("--vmlinux right --strict"), Some(0), "{command}");
        assert_eq!(status("--vmlinux wrong"), Some(0), "{command}");
        assert_eq!(status("--vmlinux wrong --strict"), Some(3), "{command}");
    }
}

#[test]
fn names_that_cannot_be_verified_say_so() {
    let lab = Lab::new(&recording())
        .with("with-id", LINUX.vmlinux().build_id(BUILD).file())
        .with("System.map", LINUX.kallsyms());
    assert_eq!(lab.report("--vmlinux with-id").notes().count(), 0);
    lab.report("--vmlinux System.map").note("unverified");
}
