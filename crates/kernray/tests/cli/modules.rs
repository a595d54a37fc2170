//! Kernel modules, named from kallsyms or from their own files.

use std::ops::Range;

use crate::support::*;

const PLACE: Range<u64> = MODULES..MODULES + 0x4000;
const PATH: &str = "/lib/modules/6.1.0-elsewhere/kernel/sound/snd-hda.ko";
const NAMES: [&str; 2] = ["[snd_hda] hda_irq: 1", "[snd_hda] hda_probe: 2"];

fn ko(functions: [&str; 2]) -> Elf {
    let text = Elf::relocatable(X86_64).code(".text", 0, 0x200);
    text.function(functions[0], 0, 0x100).function(functions[1], 0x100, 0x100)
}

fn hda() -> Elf {
    ko(["hda_probe", "hda_irq"])
}

fn recording(path: &str) -> PerfData {
    let mut data = LINUX.recording();
    data.module_map(path, PLACE);
    data.samples(2, in_kernel(MODULES + 0x10)).sample(in_kernel(MODULES + 0x110));
    data
}

fn kallsyms(base: u64) -> String {
    LINUX.kallsyms() + &module_symbols("snd_hda", &[(base, "hda_probe"), (base + 0x100, "hda_irq")])
}

#[test]
fn any_compression_and_either_spelling() {
    let file = hda().file();
    let forms =
        [("ko.gz", gzip(&file)), ("ko.xz", xz(&file)), ("ko.zst", zstd(&file)), ("ko", file)];
    for (suffix, content) in forms {
        for recorded in ["[snd_hda]".into(), PATH.replace(".ko", &format!(".{suffix}"))] {
            let lab =
                Lab::new(&recording(&recorded)).with(&format!("ko/snd-hda.{suffix}"), &content);
            assert_eq!(lab.report("--symbols-from ko").by("dso,sym"), NAMES, "{recorded} {suffix}");
        }
    }
}

#[test]
fn a_kallsyms_is_in_doubt_if_a_module_may_have_been_replaced_since() {
    let lab = Lab::new(&recording(PATH)).with("kallsyms", kallsyms(MODULES));
    assert!(lab.report("--kallsyms kallsyms").warnings().is_empty());
    lab.write("perf.data", recording(PATH).exec(77, "rmmod").file());
    let report = lab.report("--kallsyms kallsyms");
    assert_eq!(report.by("dso,sym"), NAMES);
    assert!(report.fix("module-changed").contains("kernray record"));
}

#[test]
fn found_under_symfs() {
    let lab = Lab::new(recording(PATH).build_id(HOST, mode::KERNEL, PATH, BUILD))
        .with(&format!("root{PATH}"), hda().build_id(BUILD).file());
    assert_eq!(lab.report("--symfs root").by("dso,sym"), NAMES);
}

#[test]
fn a_filter_in_any_spelling() {
    let lab = Lab::new(recording(PATH).sample(in_kernel(LINUX.inside("schedule"))))
        .with("kallsyms", kallsyms(MODULES));
    for filter in ["snd_hda", "[snd_hda]", "snd_hda.ko", "snd-hda.ko", "snd-hda.ko.xz"] {
        let report = lab.report(&format!("--kallsyms kallsyms --dsos {filter}"));
        assert_eq!(report.by("dso,sym"), NAMES, "{filter}");
    }
}

/// The names of one sample at each distance from the module's start.
fn names_at(module: Elf, offsets: &[u64]) -> Vec<String> {
    let mut data = LINUX.recording();
    data.module_map("[m]", PLACE);
    for offset in offsets {
        data.sample(in_kernel(MODULES + offset));
    }
    Lab::new(&data).with("m.ko", module.file()).report("--symbols-from m.ko").names()
}

#[test]
fn a_plt_before_the_text() {
    let module = (Elf::relocatable(X86_64).code(".plt", 0, 0x100).code(".text", 0, 0x200))
        .function("first", 0, 0x100)
        .function("second", 0x100, 0x100);
    assert_eq!(names_at(module, &[0x100, 0x1ff, 0x200]), ["first: 2", "second: 1"]);
}

#[test]
fn text_with_an_address_of_its_own() {
    // The loader ignores the address, and symbols still count from the start of their section.
    let module = (Elf::relocatable(X86_64).code(".text", 0x100, 0x200))
        .function("first", 0, 0x100)
        .function("second", 0x100, 0x100);
    assert_eq!(names_at(module, &[0, 0xff, 0x100]), ["first: 2", "second: 1"]);
}

#[test]
fn unlikely_text_follows_the_text_and_init_text_takes_no_room() {
    let module = Elf::relocatable(X86_64)
        .code(".text", 0, 0x104)
        .function("hot", 0, 0x104)
        .code(".init.text", 0, 0x200)
        .function("init", 0, 0x200)
        .code(".text.unlikely", 0, 0x40)
        .function("cold", 0, 0x40);
    assert_eq!(names_at(module, &[0, 0x103, 0x110, 0x14f]), ["cold: 2", "hot: 2"]);
}

#[test]
fn modules_whose_sizes_overlap() {
    let next = MODULES + 0x1000;
    let mut data = LINUX.recording();
    data.time = 0;
    data.module_map("[second]", next..next + 0x8000).time = 0;
    data.module_map("[first]", MODULES..MODULES + 0x8000);
    data.samples(2, in_kernel(MODULES + 0x10)).sample(in_kernel(next + 0x10));
    let list =
        module_symbols("first", &[(MODULES, "f")]) + &module_symbols("second", &[(next, "g")]);
    let lab = Lab::new(&data).with("kallsyms", LINUX.kallsyms() + &list);
    assert_eq!(lab.report("--kallsyms kallsyms").by("dso,sym"), ["[first] f: 2", "[second] g: 1"]);
}

#[test]
fn modules_that_share_a_build_id_are_matched_by_name() {
    let mut data = LINUX.recording();
    data.module_map_with_id("[first]", PLACE, BUILD);
    data.module_map_with_id("[second]", PLACE.end..PLACE.end + 0x4000, BUILD);
    data.samples(2, in_kernel(MODULES + 0x10)).sample(in_kernel(PLACE.end + 0x10));
    let report = Lab::new(&data)
        .with("ko/first.ko", ko(["f", "f2"]).build_id(BUILD).file())
        .with("ko/second.ko", ko(["g", "g2"]).build_id(OTHER_BUILD).file())
        .report("--symbols-from ko");
    assert_eq!(report.by("dso,sym"), ["[first] f: 2", "[second] g: 1"]);
    assert!(report.fix("shared-build-id").contains("--symbols-from"));
}

#[test]
fn a_rebuilt_module_is_not_used() {
    let lab = Lab::new(recording(PATH).build_id(HOST, mode::KERNEL, PATH, BUILD))
        .with("snd-hda.ko", hda().build_id(OTHER_BUILD).file());
    assert_eq!(lab.report("--symbols-from snd-hda.ko").names(), ["(wrong-build): 3"]);
}

#[test]
fn a_module_that_took_anothers_address_does_not_name_its_samples() {
    let later = module_symbols("later", &[(MODULES, "later_f"), (MODULES + 0x100, "later_g")]);
    let lab = Lab::new(&recording(PATH)).with("kallsyms", LINUX.kallsyms() + &later);
    let report = lab.report("--kallsyms kallsyms");
    assert_eq!(report.names(), ["(module-changed): 3"]);
    report.fix("module-changed");
}

#[test]
fn verbose_says_where_a_modules_names_came_from() {
    let mut data = recording("/lib/modules/6.1.0-elsewhere/e1000e.ko");
    let lab = Lab::new(data.sample(in_kernel(LINUX.inside("schedule"))))
        .with("kallsyms", LINUX.kallsyms())
        .with("build/e1000e.ko", ko(["e1000_xmit_frame", "e1000_clean"]).file());
    let outcome =
        lab.run("report --verbose --dsos [e1000e] --kallsyms kallsyms --symbols-from build");
    assert_line(&format!("{}{}", outcome.stdout, outcome.stderr), &["build/e1000e.ko"]);
    let text = outcome.success();
    assert_line(&text, &["e1000_xmit_frame"]);
    assert_line(&text, &["e1000_clean"]);
    assert!(!text.contains("schedule"), "{text}");
}
