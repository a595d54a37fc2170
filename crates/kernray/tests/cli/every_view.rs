//! What must hold for all views at once. The web report and the exports that need a reader of
//! their own are held to the same in `web` and `exports`.

use serde_json::Value;

use crate::support::*;

const INPUT: &str = "profile.kray --symbols-from kernel.elf";
const TOP: &str = "top --listen profile.kray --symbols-from kernel.elf -d 60";

/// 100 samples: 60 in `function`, 25 in `kmain` which calls it, and 15 in a module with no file.
/// The task, the module, the event, a region and a note are all called `name`.
fn lab(function: &str, name: &str) -> Lab {
    let mut stream = Kray::new(wire::Header { event: name, ..probe_header() });
    stream.frame(|out| {
        wire::Task { time: None, task: 7, process: 0, name, is_zero: false }.encode(out)
    });
    stream.frame(|out| wire::Note { kind: wire::NoteKind::Warning, text: name }.encode(out));
    stream.frame(|out| wire::Region { id: 1, name, ..Default::default() }.encode(out));
    stream.frame(|out| {
        wire::Span { task: 7, region: 1, length: 5, ..Default::default() }.encode(out)
    });
    stream.load(load_of(wire::ImageKind::Module, name, MODULES));
    let at = |address| wire::Sample { task: 7, ..kernel_at(address) };
    stream.samples(60, at(WORK), &[KMAIN]).samples(25, at(KMAIN), &[]).samples(
        15,
        at(MODULES),
        &[KMAIN],
    );
    let kernel = program_at(X86_64, KERNEL_TEXT, &["kmain", function]).build_id(BUILD);
    stream.lab().with("kernel.elf", kernel.file())
}

#[test]
#[ignore = "needs tmux"]
fn totals_agree() {
    let lab = lab("work", "name");
    let text = |command: &str| lab.output(&format!("{command} {INPUT}"));
    let json = |command: &str| {
        serde_json::from_str::<Value>(&text(&format!("{command} --format json"))).unwrap()
    };

    let browsed = Terminal::running(&lab, &format!("report -n {INPUT}")).wait_for(&["work"]);
    for table in [text("report -n"), lab.output(&format!("{TOP} -n")), browsed] {
        assert_line(&table, &["name: 100 samples"]);
        assert_line(&table, &["100.00%   25.00%       25", "kmain"]);
        assert_line(&table, &[" 60.00%   60.00%       60", "work"]);
        assert_line(&table, &[" 15.00%   15.00%       15", "unnamed"]);
    }
    assert_eq!(lab.report(INPUT).names(), ["(no-symbols): 15", "kmain: 25", "work: 60"]);
    let csv = text("report --format csv --sort sym");
    let rows: Vec<Vec<_>> = csv.lines().map(|line| line.split(',').collect()).collect();
    let samples = rows[0].iter().position(|&title| title == "samples").unwrap();
    assert_eq!(rows[1..].iter().map(|row| row[samples]).collect::<Vec<_>>(), ["60", "25", "15"]);

    let script = text("script");
    assert_eq!(
        ["name:", " kmain+", " work+"].map(|word| script.matches(word).count()),
        [100, 100, 60]
    );
    let stacks = Stacks::of(&lab, INPUT);
    assert_eq!(
        [stacks.0.values().sum(), stacks.through("kmain"), stacks.through("work")],
        [100, 100, 60]
    );
    let flames = text("export --format svg");
    assert_line(&flames, &["kmain", "100 samples, 100.00%"]);
    assert_line(&flames, &["work", "60 samples, 60.00%"]);

    let machine = &json("explain")["machines"][0];
    assert_eq!([&machine["samples"], &machine["unnamed"]], [100, 15]);
    assert_eq!(json("annotate work")["functions"][0]["samples"], 60);
    let difference = json("diff profile.kray");
    let work =
        difference["rows"].as_array().unwrap().iter().find(|row| row["sym"] == "work").unwrap();
    assert_eq!([&difference["before"]["samples"], &work["after"]["samples"]], [100, 60]);
}

/// It would set the title, clear the screen, break the line and turn what follows around.
const HOSTILE: &str = "a\x1b]2;owned\x07\x1b[2J\u{9b}\r\n\u{202e}z";
const SHOWN: &str = r"a\u{1b}]2;owned\u{7}\u{1b}[2J\u{9b}\r\n\u{202e}z";

#[test]
fn hostile_names_stay_text_when_printed() {
    let lab = lab(HOSTILE, HOSTILE);
    let readers = [
        "report -v --header",
        "script",
        "explain -v",
        "spans",
        "diff profile.kray",
        "diff --regions profile.kray",
    ];
    let mut commands: Vec<_> =
        readers.map(|command| lab.kernray(&format!("{command} {INPUT}"))).into();
    commands.push(lab.kernray(&format!("explain --address {WORK:x} {INPUT}")));
    commands.push(lab.kernray(&format!("symbolize --symbols-from kernel.elf {WORK:x}")));
    commands.push(lab.kernray(&format!("{TOP} -v")));
    commands.push(lab.kernray("listen profile.kray -o copy.kray"));
    let mut annotate = lab.kernray("annotate");
    annotate.arg(HOSTILE).args(INPUT.split(' '));
    commands.push(annotate);
    for mut command in commands {
        let Outcome { status, stdout, stderr } = Outcome::of(&mut command);
        let text = stdout + &stderr;
        let steers = |c: char| c.is_control() && c != '\n' && c != '\t' || c == '\u{202e}';
        assert!(
            status == Some(0) && text.contains(SHOWN) && !text.contains(steers),
            "{:?}: {text:?}",
            command.get_args()
        );
    }
}

#[test]
#[ignore = "needs tmux"]
fn hostile_names_stay_text_in_the_browser() {
    let lab = lab(HOSTILE, HOSTILE);
    let terminal = Terminal::running(&lab, &format!("report {INPUT}"));
    terminal.tmux(&["resize-window", "-x", "300"]);
    for (keys, before) in [
        ("", "[k] "),
        ("Enter", "60.00% "),
        ("Down w", "function    "),
        ("q a", "\n"),
        ("q W", "warning: "),
        ("q i", "events     : "),
        ("q t", "› thread 7 ("),
        ("End m", "Zoom to ["),
        ("Escape", "› thread 7 ("),
        ("d", "› ["),
    ] {
        let expected = format!("{before}{SHOWN}");
        let has_menu = |screen: &str| screen.contains("Zoom to [");
        terminal.press(keys).wait_until(&expected, |screen| {
            screen.contains(&expected) && has_menu(screen) == has_menu(before)
        });
    }
    terminal.press("q").assert_ends_with(0);
    assert!(!terminal.property("#{pane_title}").contains("owned"));
}
