//! Doing what a note's fix says brings the names.

use crate::support::*;

/// What stands in backquotes in a fix.
fn quotes(fix: &str) -> impl Iterator<Item = &str> {
    fix.split('`').skip(1).step_by(2)
}

pub fn options(fix: &str) -> Vec<&str> {
    quotes(fix).filter(|quote| quote.starts_with("--")).collect()
}

/// The names, after the option is pasted into a shell.
fn pasting(lab: &Lab, option: &str) -> Vec<String> {
    let mut shell = lab.command("sh", "-c");
    shell.arg(format!("\"$0\" report --format json --no-children {option}"));
    Report::parse(&Outcome::of(shell.arg(env!("CARGO_BIN_EXE_kernray"))).success()).names()
}

/// The names, after the file is fetched to where `--option [MACHINE=]FILE[@PLACE]` expects it.
fn fetching(lab: &Lab, option: &str, file: &[u8]) -> Vec<String> {
    let argument = option.split_once(' ').unwrap().1.trim_matches('\'');
    let name = argument.rsplit('=').next().unwrap().split('@').next().unwrap();
    lab.write(name, file);
    pasting(lab, option)
}

/// Runs the fix's command on a machine with this kallsyms, and then adds the option after it.
fn saving_kallsyms(lab: &Lab, fix: &str, kallsyms: &str) -> Vec<String> {
    let mut steps = quotes(fix).skip_while(|quote| !quote.starts_with("sudo cat /proc/kallsyms"));
    let (command, option) = steps.next().zip(steps.next()).expect(fix);
    lab.write("there/proc/kallsyms", kallsyms);
    let command = command.replace("sudo ", "").replace("/proc/", "there/proc/");
    Outcome::of(lab.command("sh", "-c").arg(command)).success();
    pasting(lab, option)
}

const RUNNING: Linux = LINUX.slid(0x1a00_0000);

fn host() -> Lab {
    Lab::new(RUNNING.recording().samples(3, in_kernel(RUNNING.inside("schedule"))))
}

#[test]
fn a_host_without_symbols() {
    let lab = host();
    let report = lab.report("");
    let fix = report.fix("no-symbols");
    assert_eq!(saving_kallsyms(&lab, fix, &RUNNING.kallsyms()), ["schedule: 3"]);
    assert_eq!(fetching(&lab, options(fix)[1], &LINUX.vmlinux().file()), ["schedule: 3"]);
}

#[test]
fn hidden_addresses() {
    let lab = host().with("hidden", RUNNING.hidden_kallsyms());
    let report = lab.report("--kallsyms hidden");
    let fix = report.fix("addresses-hidden");
    assert_eq!(saving_kallsyms(&lab, fix, &RUNNING.kallsyms()), ["schedule: 3"]);
}

#[test]
fn a_guest_without_symbols() {
    let lab = Lab::new(PerfData::new(X86_64).samples(3, in_guest(102, RUNNING.inside("schedule"))));
    let report = lab.report("");
    let fix = report.fix("no-symbols");
    assert_eq!(fetching(&lab, options(fix)[0], &RUNNING.vmlinux().file()), ["schedule: 3"]);
    assert_eq!(saving_kallsyms(&lab, fix, &RUNNING.kallsyms()), ["schedule: 3"]);
}

#[test]
fn a_module_without_symbols() {
    let mut data = RUNNING.recording();
    data.module_map("[e1000e]", MODULES..MODULES + 0x1000).samples(3, in_kernel(MODULES + 8));
    let lab = Lab::new(&data);
    let report = lab.report("");
    let fix = report.fix("no-symbols");
    let list = RUNNING.kallsyms() + &module_symbols("e1000e", &[(MODULES, "transmit")]);
    let ko = Elf::relocatable(X86_64).code(".text", 0, 0x100).function("transmit", 0, 0x100);
    assert_eq!(saving_kallsyms(&lab, fix, &list), ["transmit: 3"]);
    assert_eq!(fetching(&lab, options(fix)[1], &ko.file()), ["transmit: 3"]);
}

#[test]
fn a_module_that_was_given_and_cannot_be_placed() {
    let mut data = PerfData::new(ARM64);
    data.module_map("[m]", MODULES..MODULES + 0x1000).samples(3, in_kernel(MODULES + 0x188));
    let ko =
        Elf::relocatable(ARM64).code(".plt", 0, 1).code(".text", 0, 0x100).function("f", 0, 0x100);
    let lab = Lab::new(&data).with("m.ko", ko.file());
    let report = lab.report("--symbols-from m.ko");
    let fix = report.fix("offset-unknown");
    assert!(fix.contains("/sys/module/m/sections") && !fix.contains("m.ko"), "{fix}");
    lab.write("FILE", format!("/sys/module/m/sections/.text:{:#x}\n", MODULES + 0x180));
    assert_eq!(pasting(&lab, &format!("--symbols-from m.ko {}", options(fix)[1])), ["f: 3"]);
}

#[test]
fn a_program_whose_name_the_shell_would_split() {
    let lab =
        Lab::new(PerfData::new(X86_64).start(PID, "/opt/my app").sample(in_user(in_function(0))));
    let report = lab.report("");
    let option = options(report.fix("no-symbols"))[0];
    assert_eq!(fetching(&lab, option, &program(&["main"]).file()), ["main: 1"]);
}

#[test]
fn a_kernel_whose_place_is_unknown() {
    let kernel =
        Elf::executable(X86_64).code(".text", 0, 0x8000).function("kmain", 0, 0x8000).file();
    let lab = Lab::new(PerfData::new(X86_64).samples(50, in_guest(102, 0x10_0010)))
        .with("kernel", &kernel);
    let report = lab.report("--guestvmlinux kernel");
    assert_eq!(report.names(), ["(offset-unknown): 50"]);
    let option = options(report.fix("offset-unknown"))[0].replace("ADDRESS", "0x100000");
    assert_eq!(fetching(&lab, &option, &kernel), ["kmain: 50"]);
}
