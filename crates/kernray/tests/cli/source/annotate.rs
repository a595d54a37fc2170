//! `kernray annotate`

use serde_json::Value;

use super::*;

fn annotation(lab: &Lab, arguments: &str) -> Value {
    let text = lab.output(&format!("annotate --format json {arguments}"));
    serde_json::from_str::<Value>(&text).unwrap()["functions"][0].take()
}

fn list<'a>(annotation: &'a Value, field: &str) -> impl Iterator<Item = &'a Value> {
    annotation[field].as_array().unwrap().iter()
}

#[track_caller]
fn assert_host(built: Built, file: &str) {
    println!("{} {file}", built.machine.clang);
    let Built { lab, symbols, .. } = built.recorded();
    let host = annotation(&lab, &format!("host --symbols-from {file}"));
    let hot = |it: &Value| (it["line"].as_u64().unwrap() as usize, it["samples"].as_u64().unwrap());
    let hottest: Vec<_> = list(&host, "lines").take(2).map(hot).collect();
    assert_eq!(hottest, [(line("deep"), 3), (line("shallow"), 1)]);
    assert_eq!(host["lines"][0]["inlined_from"], "inner");

    let sampled: Vec<_> = list(&host, "instructions").filter(|it| it["samples"] != 0).collect();
    let deep = sampled.iter().find(|it| it["samples"] == 3).unwrap();
    assert_eq!(deep["address"], format!("{:#x}", symbols["deep"]));
    let text = |it: &Value| it["text"].as_str().unwrap().to_owned();
    // On s390x it is a branch that is never taken.
    assert!(sampled.iter().all(|it| text(it).contains("nop") || text(it).starts_with("bcr")));

    let mut targets: Vec<_> =
        list(&host, "instructions").filter_map(|it| it["target"].as_str()).collect();
    targets.sort();
    assert_eq!(targets, ["imported", "rare"]);
    let texts: Vec<_> = list(&host, "instructions").map(text).collect();
    // The loop's branches lead to instructions of the function itself.
    let local: Vec<_> = texts.iter().filter_map(|text| text.split_once(" +0x")).collect();
    let is_start = |offset| list(&host, "instructions").any(|it| it["offset"] == offset);
    assert!(local.len() >= 2, "{texts:#?}");
    assert!(local.iter().all(|it| is_start(u64::from_str_radix(it.1, 16).unwrap())), "{texts:#?}");
}

#[test]
#[ignore = "needs clang"]
fn a_module_of_each_architecture() {
    for machine in WITH_MODULES {
        assert_host(Built::module(machine, "-g"), "m.ko");
    }
}

#[test]
#[ignore = "needs clang"]
fn a_program_of_each_architecture() {
    for machine in [ON_X86_64, ON_I386, ON_ARM, ON_THUMB, ON_ARM64, ON_RISCV64] {
        assert_host(Built::program(machine, "-g"), "program");
    }
}

#[test]
#[ignore = "needs clang"]
fn a_guests_kernel() {
    let Built { lab, symbols, .. } = Built::program(ON_X86_64, "-g");
    let mut data = PerfData::new(X86_64);
    data.samples(3, in_guest(77, symbols["deep"])).sample(in_guest(77, symbols["shallow"]));
    let text = lab.with("perf.data", data.file()).output("annotate host --guestvmlinux program");
    assert_line(&text, &["host in program of guest/77", "4 samples"]);
    assert_line(&text, &["75.00%", "nop"]);
}

#[test]
#[ignore = "needs clang"]
fn an_inlined_function_has_only_its_own_code() {
    let Built { lab, .. } = Built::program(ON_X86_64, "-g").recorded();
    let middle = annotation(&lab, "middle --symbols-from program");
    assert_eq!((&middle["samples"], &middle["inlined"]), (&3.into(), &true.into()));
    let targets = list(&middle, "instructions").filter_map(|it| it["target"].as_str());
    assert_eq!(targets.collect::<Vec<_>>(), ["imported"]);
}

#[test]
#[ignore = "needs clang"]
fn source_is_found_where_it_was_moved() {
    let Built { lab, .. } = Built::program(ON_X86_64, "-g").recorded();
    let outcome = lab.run("annotate host --symbols-from program");
    assert_line(&outcome.stderr, &["/build/tree/marked.c was not found"]);
    assert_line(&outcome.stdout, &["75.00%", "nop"]);

    lab.write("copy/tree/marked.c", SOURCE.replace("/* deep */", "/* \x1b[2J */"));
    for place in ["copy", "copy/tree", "/build=copy", "/build/tree/=copy/tree"] {
        let text =
            lab.output(&format!("annotate host --symbols-from program --source-from {place}"));
        let first = text.lines().find(|line| line.contains("marked.c")).unwrap();
        assert_line(first, &["75.00%", "inner", r"MARK(deep); /* \u{1b}[2J */"]);
    }
}

#[test]
#[ignore = "needs clang"]
fn lines_without_code_and_code_without_lines() {
    let Built { lab, .. } = Built::module(ON_X86_64, "-g").recorded();
    lab.write("debug/.keep", "");
    tool(&lab, "llvm-objcopy", "--only-keep-debug m.ko debug/m.ko");
    tool(&lab, "llvm-objcopy", "--strip-debug m.ko");
    let deep = format!("marked.c:{}", line("deep"));

    let lines = lab.run("annotate host --symbols-from debug/m.ko");
    assert_line(&lines.stdout, &["75.00%", &deep]);
    assert_line(&lines.stderr, &["[no-code]"]);
    let code = lab.run("annotate host --symbols-from m.ko");
    assert_line(&code.stdout, &["75.00%", "nop"]);
    assert_line(&code.stderr, &["[no-lines]"]);
    let both = lab.output("annotate host --symbols-from debug/m.ko --symbols-from m.ko");
    assert!(both.contains(&deep) && both.contains("nop"), "{both}");
}

#[test]
fn a_list_gives_offsets_and_a_misspelling_a_hint() {
    let mut data = LINUX.recording();
    data.samples(2, in_kernel(LINUX.inside("schedule")));
    let lab = Lab::new(&data).with("kallsyms", LINUX.kallsyms());
    assert_line(&lab.output("annotate schedule --kallsyms kallsyms"), &["100.00%", "+0x"]);
    let outcome = lab.run("annotate shedule --kallsyms kallsyms");
    assert_eq!(outcome.status, Some(1));
    assert_line(&outcome.stderr, &["similar names are schedule"]);
}
