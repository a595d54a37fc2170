use super::*;

fn pprof(lab: &Lab, arguments: &str) -> String {
    let program = downloaded("go/usr/lib/go-*/pkg/tool/linux_*/pprof");
    output_of(&mut lab.command(program, arguments))
}

/// The samples of each function, from lines of `FLAT FLAT% SUM% CUM CUM% NAME`.
fn top(lab: &Lab, arguments: &str) -> Counts {
    let text = pprof(lab, &format!("-top -sample_index=samples -nodefraction=0 {arguments}"));
    let (_, rows) = text.split_once("cum%\n").unwrap();
    let row = |line: &str| {
        let count = line.split_whitespace().next().unwrap().parse().unwrap();
        (line.splitn(4, '%').last().unwrap().trim().into(), count)
    };
    rows.lines().map(row).collect()
}

#[test]
#[ignore = "needs pprof"]
fn each_machines_functions_have_the_samples_that_report_gives() {
    let lab = example::lab();
    lab.output(&format!("export --format pprof -o out {EXAMPLE}"));
    let mut found = Counts::new();
    for machine in ["host", "guest/102", "guest/105"] {
        let functions = top(&lab, &format!("-tagfocus=machine={machine} out"));
        found.extend(functions.into_iter().map(|(name, n)| (format!("{machine} {name}"), n)));
    }
    assert_eq!(found, reported(&lab, "", &["machine"]));

    let period: u64 = lab.report(EXAMPLE).rows().map(|row| row["period"].as_u64().unwrap()).sum();
    let text = pprof(&lab, "-top -unit=ns out");
    assert_line(&text, &["Type: cpu"]);
    assert_line(&text, &[&format!("of {period}ns total")]);
}

#[test]
#[ignore = "needs pprof"]
fn filtered_exports_merge_into_the_whole() {
    let lab = example::lab();
    lab.output(&format!("export --format pprof -o one --cpu 0 {EXAMPLE}"));
    lab.output(&format!("export --format pprof -o two --cpu 1 {EXAMPLE}"));
    assert_eq!(top(&lab, "one"), reported(&lab, "--cpu 0", &[]));
    assert_eq!(top(&lab, "one two"), reported(&lab, "", &[]));
}

#[test]
#[ignore = "needs pprof and binutils"]
fn a_stack_has_its_inlined_functions_and_lines() {
    let lab = inlining_lab();
    lab.output("export --format pprof -o out --symbols-from kernel.elf log");
    let text = pprof(&lab, "-traces -lines out");
    let frames: Vec<_> = text.lines().filter(|line| line.contains("code.c:")).collect();
    let [inner, outer, start] = frames[..] else { panic!("{text}") };
    assert_line(inner, &[" 2 ", "inner", "code.c:2 (inline)"]);
    assert_line(outer, &["outer", "code.c:5"]);
    assert_line(start, &["_start", "code.c:8"]);
}

#[test]
#[ignore = "needs pprof"]
fn hostile_names_stay_text() {
    let lab = hostile_lab();
    lab.output("export --format pprof -o out --symbols-from program");
    assert_eq!(top(&lab, "out"), Counts::from([(HOSTILE_ESCAPED.into(), 3)]));
    let text = pprof(&lab, "-raw out");
    assert_line(&text, &[&format!("comm:[{HOSTILE_ESCAPED}]")]);
    assert!(!text.contains(|c: char| c.is_control() && c != '\n'), "{text:?}");
}

#[test]
#[ignore = "needs pprof"]
fn a_tracepoints_fields_are_tags() {
    let lab = crate::tracepoints::lab();
    lab.output("export --format pprof -o out --kallsyms kallsyms");
    for (tag, samples) in [("site=vfs_read", 5), ("hit.comm=^dd$", 2), ("port=0x0", 1)] {
        let expected = Counts::from([("schedule".into(), samples)]);
        assert_eq!(top(&lab, &format!("-tagfocus={tag} out")), expected, "{tag}");
    }
}
