//! The map file that a real linker writes names a guest.

use crate::support::*;

/// The script puts each function at a known address.
const SCRIPT: &str = "SECTIONS { .text 0x100000 : {
    *(.text.kmain) *(.text.local) *(.text.schedule) } }";
const SOURCE: &str = "volatile int n;
    static void local(void) { n++; }
    void schedule(void) { n++; local(); }
    void kmain(void) { n++; schedule(); }";

fn report(linker: &str, edit: fn(String) -> String) -> Report {
    let mut data = PerfData::new(X86_64);
    for (count, address) in [(1, 0x10_0004), (2, 0x10_0104), (3, 0x10_0204)] {
        data.samples(count, in_guest(102, address));
    }
    let lab = Lab::new(&data).with("k.c", edit(SOURCE.into())).with("k.ld", edit(SCRIPT.into()));
    let run = |program, arguments| Outcome::of(&mut lab.command(program, arguments)).success();
    run(
        "cc",
        "-c -fno-pic -fno-asynchronous-unwind-tables -ffunction-sections -falign-functions=256 -O1 -fno-inline k.c",
    );
    run(linker, "-T k.ld -e kmain -Map k.map -o k.elf k.o");
    lab.report("--symbols-from k.map")
}

const ALL: [&str; 3] = ["kmain: 1", "local: 2", "schedule: 3"];

#[test]
fn gnu_ld() {
    let report = report("ld", |text| text);
    assert_eq!(report.names(), ALL);
    assert!(report.warnings().is_empty());
}

#[test]
#[ignore = "needs lld"]
fn lld() {
    assert_eq!(report("ld.lld", |text| text).names(), ALL);
}

#[test]
fn a_map_that_may_hide_static_functions_says_so() {
    let in_one_section = |text: String| {
        let section = "__attribute__((section(\".text\"), aligned(256))) void";
        text.replace("*(.text.kmain) *(.text.local) *(.text.schedule)", "*(.text)")
            .replace("static void", &format!("static {section}"))
            .replace("    void", section)
    };
    let report = report("ld", in_one_section);
    assert_line(report.fix("statics-unlisted"), &["-ffunction-sections"]);
    assert_eq!(report.note("statics-unlisted")["severity"], "warning");
}

const LLD_MAP: &str = "     VMA      LMA     Size Align Out     In      Symbol
  100000   100000      200    16 .text
  100000   100000      200    16         k.o:(.text)
  100000   100000      100     1                 kmain
  100100   100100      100     1                 schedule
";

fn symbolized(map: &str) -> Outcome {
    Lab::empty().with("k.map", map).run("symbolize --symbols-from k.map 100104")
}

#[test]
fn any_line_ending_will_do() {
    for ending in ["\n", "\r\n", "\r"] {
        assert_line(&symbolized(&LLD_MAP.replace('\n', ending)).success(), &["schedule+0x4"]);
    }
}

#[test]
fn a_map_from_a_web_page_has_non_breaking_spaces() {
    assert_line(&symbolized(&LLD_MAP.replace(' ', "\u{a0}")).success(), &["schedule+0x4"]);
}

#[test]
fn without_its_heading_a_map_is_not_taken_for_a_list_of_another_kind() {
    let outcome = symbolized(LLD_MAP.split_once('\n').unwrap().1);
    assert_eq!(outcome.status, Some(1), "{}", outcome.stdout);
    assert_line(&outcome.stderr, &["k.map was not used"]);
}

#[test]
fn functions_that_run_from_ram_are_told_from_the_data_around_them() {
    let source = "int ramfunc_calls = 1;
        __attribute__((section(\".data.ramfunc\"))) void among_data(void) { ramfunc_calls++; }
        __attribute__((section(\".time_critical.f\"))) void apart(void) { ramfunc_calls--; }";
    let script = "SECTIONS { .data 0x200000 : { *(.data.ramfunc) . = 0x100; *(.time_critical*) \
                  . = 0x200; *(.data*) } }";
    let lab = Lab::empty().with("k.c", source).with("k.ld", script);
    let run = |program, arguments| Outcome::of(&mut lab.command(program, arguments)).success();
    run("cc", "-c -fno-pic -fno-asynchronous-unwind-tables -fdata-sections k.c");
    run("ld", "-T k.ld -e apart -Map k.map -o k.elf k.o");
    assert_eq!(
        lab.output("symbolize --symbols-from k.map 200004 200104 200200"),
        "200004  among_data+0x4\n200104  apart+0x4\n200200  [unnamed: outside-symbols]\n"
    );
}
