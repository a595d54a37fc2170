//! What the reports and exports make of known samples.

use inferno::collapse::Collapse;

use crate::support::*;

pub const SYMBOLS: &str = "--kallsyms kallsyms --symfs root";

/// `app` (pid 10) calls `walk`, which recurses and reads. A second later `tool` (pid 20) runs.
pub fn lab() -> Lab {
    let [main, walk, visit] = [0, 1, 2].map(in_function);
    let reading = in_kernel(LINUX.inside("vfs_read")).called_from(&[LINUX.inside("do_syscall")]);
    let mut data = LINUX.recording();
    data.start(10, "/bin/app").start(20, "/bin/tool");
    data.samples(4, in_user(visit).called_from(&[walk, walk, walk, main]).of(10));
    data.samples(2, in_user(walk).called_from(&[walk, main]).of(10));
    data.samples(3, Sample { tid: 11, ..reading.then(&[marker::USER, walk, main]).of(10) });
    data.time = 2000 * MILLISECOND;
    data.sample(Sample { cpu: 1, ..in_user(main).called_from(&[]).of(20) });
    Lab::new(&data)
        .with("kallsyms", LINUX.kallsyms())
        .with("root/bin/app", program(&["main", "walk", "visit"]).file())
        .with("root/bin/tool", program(&["tool_main"]).file())
}

const STACKS: [&str; 4] = [
    "app;main;walk;do_syscall;vfs_read 3",
    "app;main;walk;walk 2",
    "app;main;walk;walk;walk;visit 4",
    "tool;tool_main 1",
];

#[test]
fn folded_stacks() {
    assert_eq!(lab().stacks(SYMBOLS), STACKS);
}

#[test]
fn an_export_to_a_file() {
    let lab = lab();
    assert_eq!(lab.output(&format!("export --format folded -o out {SYMBOLS}")), "");
    assert_eq!(sorted_lines(&std::fs::read_to_string(lab.path("out")).unwrap()), STACKS);
}

#[test]
fn inferno_reads_the_same_stacks_from_script() {
    let (script, mut folded) = (lab().output(&format!("script {SYMBOLS}")), Vec::new());
    inferno::collapse::perf::Folder::default().collapse(script.as_bytes(), &mut folded).unwrap();
    // It weighs each sample by its period.
    let weighed = STACKS.map(|line| {
        let (stack, samples) = line.rsplit_once(' ').unwrap();
        format!("{stack} {}", samples.parse::<u64>().unwrap() * PERIOD)
    });
    assert_eq!(sorted_lines(&String::from_utf8(folded).unwrap()), weighed);
}

#[test]
fn recursion_counts_once_in_a_total() {
    let json = lab().output(&format!("report --format json --children --sort sym {SYMBOLS}"));
    assert_eq!(
        Report::parse(&json).by("sym,total_samples"),
        [
            "do_syscall 3: 0",
            "main 9: 0",
            "tool_main 1: 1",
            "vfs_read 3: 3",
            "visit 4: 4",
            "walk 9: 2"
        ]
    );
}

#[test]
fn json_has_its_schema_events_and_periods() {
    let json = lab().report(SYMBOLS).json;
    let event = &json["events"][0];
    assert_eq!(json["schema"], 1);
    assert!(event["name"].as_str().unwrap().starts_with("cpu-clock"));
    assert_eq!(event["unit"], "nanoseconds");
    assert_eq!(event["rows"][0]["sym"], "visit");
    assert_eq!(event["rows"][0]["period"], 4 * PERIOD);
}

#[test]
fn text_has_own_and_total_shares() {
    let text = lab().output(&format!("report --stdio {SYMBOLS}"));
    assert_line(&text, &["90.0", "20.0", "walk"]);
    assert!(!text.contains('\x1b'), "colour outside a terminal: {text}");
}

#[test]
fn csv_has_a_row_for_each_function() {
    let text = lab().output(&format!("report --format csv --no-children --sort sym {SYMBOLS}"));
    let rows: Vec<Vec<&str>> = text.lines().map(|line| line.split(',').collect()).collect();
    let column = |name| {
        let index = rows[0].iter().position(|&title| title == name).unwrap();
        rows[1..].iter().map(|row| row[index]).collect::<Vec<_>>()
    };
    assert_eq!(column("sym"), ["visit", "vfs_read", "walk", "tool_main"]);
    assert_eq!(column("samples"), ["4", "3", "2", "1"]);
}

#[test]
fn sort_keys() {
    let lab = lab();
    for (key, expected) in [
        ("pid", &["10: 9", "20: 1"][..]),
        ("tid", &["10: 6", "11: 3", "20: 1"]),
        ("cpu", &["0: 9", "1: 1"]),
        ("mode", &["kernel: 3", "user: 7"]),
        ("comm,dso", &["app [kernel.kallsyms]: 3", "app app: 6", "tool tool: 1"]),
    ] {
        let json =
            lab.output(&format!("report --format json --no-children --sort {key} {SYMBOLS}"));
        assert_eq!(Report::parse(&json).by(key), expected);
    }
}

#[test]
fn filters() {
    let lab = lab();
    for (filter, expected) in [
        ("--comms tool", &["tool_main: 1"][..]),
        ("--pid 20", &["tool_main: 1"]),
        ("--tid 11", &["vfs_read: 3"]),
        ("--cpu 1", &["tool_main: 1"]),
        ("--time 1.5,2.5", &["tool_main: 1"]),
        ("--dsos app,tool", &["tool_main: 1", "visit: 4", "walk: 2"]),
        ("--symbols walk,visit", &["visit: 4", "walk: 2"]),
        ("--through do_syscall", &["vfs_read: 3"]),
        ("--through walk", &["vfs_read: 3", "visit: 4", "walk: 2"]),
        ("--through visit,tool_main", &["tool_main: 1", "visit: 4"]),
        ("--through main --dsos app", &["visit: 4", "walk: 2"]),
        ("--pid 10 --dsos [kernel.kallsyms]", &["vfs_read: 3"]),
        ("--percent-limit 25", &["vfs_read: 3", "visit: 4"]),
    ] {
        assert_eq!(lab.report(&format!("{SYMBOLS} {filter}")).names(), expected, "{filter}");
    }
}

#[test]
fn through_keeps_whole_stacks_in_every_reader() {
    let (lab, options) = (lab(), format!("{SYMBOLS} --through do_syscall"));
    assert_eq!(lab.stacks(&options), STACKS[..1]);
    for command in
        ["report --children", "script", "diff perf.data perf.data", "export --format svg"]
    {
        let output = lab.output(&format!("{command} {options}"));
        assert!(output.contains("vfs_read") && !output.contains("visit"), "{command}: {output}");
    }
    let missed = lab.run(&format!("report {SYMBOLS} --through do_syscal"));
    assert_line(&missed.stderr, &["`--through do_syscal` matches no sample", "do_syscall"]);
}

#[test]
fn a_filter_that_matches_only_a_caller_says_so() {
    let outcome = lab().run(&format!("report --no-children --symbols main {SYMBOLS}"));
    assert_line(&outcome.stdout, &["No row passes the filters"]);
    assert_line(&outcome.stderr, &["match only callers"]);
    assert_line(&outcome.stderr, &["--children", "--through"]);
}

#[test]
fn unnamed_samples_share_one_row_for_each_object() {
    let lab = lab();
    let report = lab.report("--kallsyms kallsyms");
    assert_eq!(report.rows().count(), 3);
    let expected = ["[kernel.kallsyms] vfs_read: 3", "app (no-symbols): 6", "tool (no-symbols): 1"];
    assert_eq!(report.by("dso,sym"), expected);
}

#[test]
fn hostile_names_stay_text() {
    const NAME: &str = "a\x1b]0;title\x07\x1b[2J\u{9b}b\nc;d 9\r\"e\\";
    let mut data = PerfData { hostname: NAME.into(), ..PerfData::new(X86_64) };
    let path = format!("/bin/{NAME}");
    data.start(10, &path)
        .build_id(HOST, mode::USER, &path, BUILD)
        .start(20, &format!("/lost/{NAME}"));
    data.sample(in_user(in_function(0)).called_from(&[in_function(0)]).of(10));
    let lab = Lab::new(data.sample(in_user(in_function(0)).of(20)))
        .with(&format!("root{path}"), program(&[NAME]).build_id(BUILD).file());
    assert_eq!(lab.report("--symfs root").counts("comm,dso,sym")[&[NAME; 3].join(" ")], 1);

    for command in [
        "report -v --header",
        "report --format csv",
        "script",
        "export --format folded",
        "buildid-list",
    ] {
        let symbols = if command == "buildid-list" { "" } else { "--symfs root" };
        let Outcome { status, stdout, stderr } = lab.run(&format!("{command} {symbols}"));
        let text = stdout + &stderr;
        assert_eq!(status, Some(0), "{text}");
        let has_control = text.contains(|c: char| c.is_control() && c != '\n' && c != '\t');
        assert!(!has_control && !text.contains("b\nc"), "{command}: {text:?}");
    }
    let frames: Vec<_> =
        lab.stacks("--symfs root").iter().map(|line| line.split(';').count()).collect();
    assert_eq!(frames.iter().sum::<usize>(), 3 + 2, "{frames:?}");
}
