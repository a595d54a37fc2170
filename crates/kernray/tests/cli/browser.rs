//! The browser, driven in a real terminal.

use std::path::Path;

use crate::support::*;
use crate::{example, views};

fn browser(lab: &Lab) -> Terminal<'_> {
    Terminal::running(lab, &format!("report {}", views::SYMBOLS))
}

#[test]
#[ignore = "needs tmux"]
fn the_rows_are_those_of_the_text_report() {
    let (lab, arguments) = (example::lab(), "report -n example/perf.data --symbols-from example");
    let words = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    let rows = |text: &str| text.lines().skip(2).take(20).map(words).collect::<Vec<_>>();
    let terminal = Terminal::running(&lab, arguments);
    assert_line(&terminal.wait_for(&["cpu-clock: 2,199 samples"]), &["435", "crypto_sha3_update"]);
    let expected = rows(&lab.output(arguments));
    terminal.wait_until(&expected.join("\n"), |screen| rows(screen) == expected);
}

#[test]
#[ignore = "needs tmux"]
fn rows_open_to_callees_and_callers() {
    let lab = views::lab();
    let terminal = browser(&lab);
    terminal.wait_for(&["+", "90.00%", "0.00%", "main"]);
    terminal.press("Enter").wait_for(&["└──", "90.00% walk"]);
    let screen = terminal.wait_for(&["└──+ 30.00% do_syscall"]);
    assert_line(&screen, &["├──+ 60.00% walk"]);
    assert_eq!(screen.matches("vfs_read").count(), 1, "only as a row:\n{screen}");
    terminal.press("Down Down Right").wait_for(&["│", "40.00% walk"]);
    terminal.press("Down Left Left").wait_for(&["├──+ 60.00% walk"]);
    terminal.press("C").wait_for_no("──");
    terminal.press("E").wait_for(&["├──- 60.00% walk"]);

    terminal.press("C / vfs Enter Enter").wait_for(&["No callees were sampled"]);
    terminal.press("c Enter").wait_for(&["└──", "30.00% do_syscall"]);
    // From the caller's line to its own row, whose callee it is.
    terminal.press("Down g").wait_for_no("/vfs");
    terminal.press("C c Enter").wait_for(&["└──", "30.00% vfs_read"]);

    let screen = terminal.press("C o").wait_for_no("Total");
    assert!(screen.lines().nth(3).unwrap().contains("visit"), "{screen}");
}

#[test]
#[ignore = "needs tmux"]
fn zooms_to_machines_modules_and_the_kernel() {
    let lab = example::lab();
    let terminal = Terminal::running(&lab, "report -n example/perf.data --symbols-from example");
    terminal.press("/ SHA3_UPD Enter").wait_for_no("clear_user_erms");
    terminal.press("M").wait_for(&["› machine guest/102"]);
    let screen = terminal.press("Escape").wait_for(&["61", "native_write_msr"]);
    assert!(!screen.contains("guest/105") && !screen.contains(" host "), "{screen}");

    terminal.press("d").wait_for_no("native_write_msr");
    terminal.wait_for(&["› [sha3_generic] on guest/102"]);
    terminal.wait_for(&["19.78%", "435", "crypto_sha3_update"]);
    let counts = lab.report("example/perf.data --symbols-from example").counts("machine,dso");
    let share = 100.0 * 435.0 / counts["guest/102 [sha3_generic]"] as f64;
    terminal.press("F").wait_for(&[&format!("{share:.2}%"), "435", "crypto_sha3_update"]);

    terminal.press("d M / unnamed Enter").wait_for(&["[.] [unnamed: no-symbols]"]);
    terminal.press("k").wait_for_no("[.] [unnamed");
}

#[test]
#[ignore = "needs tmux"]
fn zooms_to_a_command_or_one_of_its_threads() {
    let lab = views::lab();
    let terminal = browser(&lab);
    terminal.press("t").wait_for(&["Zoom to thread 11 (app), 30.00%"]);
    terminal.press("Enter").wait_for(&["› command app", "(90.00%)"]);
    terminal.wait_for_no("tool_main");
    terminal.press("t t End Enter").wait_for(&["› thread 11 (app)", "(30.00%)"]);
    assert_line(&terminal.wait_for_no("visit"), &["30.00%", "0.00%", "main"]);
    terminal.press("Escape").wait_for(&["tool_main"]);
}

#[test]
#[ignore = "needs tmux"]
fn tab_switches_events() {
    let mut data = PerfData { events: vec![0, 2], ..LINUX.recording() };
    data.samples(3, in_kernel(LINUX.inside("vfs_read")));
    data.sample(in_kernel(LINUX.inside("do_syscall")));
    // A sample's id follows the record's header.
    data.records.last_mut().unwrap()[8] = 2;
    let lab = Lab::new(&data).with("kallsyms", LINUX.kallsyms());
    let terminal = Terminal::running(&lab, "report --kallsyms kallsyms");
    assert_line(&terminal.wait_for(&["(event 1 of 2): 3 samples"]), &["100.00%", "vfs_read"]);
    terminal.press("Tab").wait_for(&["page-faults", "(event 2 of 2): 1 sample"]);
    terminal.wait_for(&["100.00%", "do_syscall"]);
    terminal.press("Tab").wait_for(&["100.00%", "vfs_read"]);
}

#[test]
#[ignore = "needs tmux"]
fn a_row_without_a_name_says_why_and_how_to_fix_it() {
    let lab = views::lab();
    let terminal = Terminal::running(&lab, "report --kallsyms kallsyms --no-children");
    terminal.wait_for(&["No name (no-symbols)"]);
    let screen = terminal.press("w").wait_for(&["q back"]);
    assert_line(&screen, &["6 samples in /bin/app have no name"]);
    assert_line(&screen, &["fix:", "--sym"]);
    assert!(!screen.contains("/bin/tool"), "another row's finding:\n{screen}");
    terminal.press("q Down m").wait_for(&["Annotate (a)"]);
    terminal.press("w").wait_for(&["used", "kallsyms"]);
    terminal.press("q W").wait_for(&["1 sample in /bin/tool has no name"]);
    terminal.press("q i").wait_for(&["elsewhere"]);
    terminal.press("?").wait_for(&["Annotate this function"]);
}

#[test]
#[ignore = "needs tmux"]
fn any_keys_on_a_screen_of_any_size_do_no_harm() {
    let lab = views::lab();
    let terminal = browser(&lab);
    let keys = "E End PageUp e Left m End Enter t Enter d k F c o g Tab w End PageUp q ? NPage q \
                G End Right Enter Up Left / a Enter n N a > s j H Tab Enter n BSpace BSpace BSpace BSpace BSpace > > < n \
                / zzz Enter > Enter e Left g d t M m f z a BSpace BSpace BSpace BSpace BSpace Home";
    for (round, (columns, rows)) in
        [("1", "1"), ("7", "4"), ("30", "6"), ("300", "90")].into_iter().enumerate()
    {
        terminal.tmux(&["resize-window", "-x", columns, "-y", rows]);
        // One by one, so that each is drawn.
        keys.split_whitespace().for_each(|key| _ = terminal.press(key));
        terminal.tmux(&["resize-window", "-x", "120", "-y", "40"]);
        terminal.press(&format!("/ round{round}")).wait_for(&[&format!("Search: round{round}")]);
        terminal.press("C-u Enter");
    }
    terminal.press("q").assert_ends_with(0);
}

#[test]
#[ignore = "needs tmux"]
fn every_way_out_restores_the_terminal() {
    let lab = views::lab();
    let terminal = Terminal::new(&lab);
    for (way, status) in
        [("q", 0), ("C-c", 0), ("HUP", 129), ("INT", 130), ("QUIT", 131), ("TERM", 143)]
    {
        terminal.start("report");
        terminal.wait_for(&["? help"]);
        assert_eq!(terminal.property("#{alternate_on} #{cursor_flag}"), "1 0");
        if status == 0 {
            terminal.press(way);
        } else {
            terminal.signal(way);
        }
        terminal.assert_ends_with(status);
    }
}

#[test]
#[ignore = "needs tmux"]
fn it_can_be_suspended_and_go_on() {
    let lab = views::lab();
    let terminal = browser(&lab);
    terminal.press("/ visit Enter").wait_for(&["› /visit"]);
    for by_key in [true, false] {
        if by_key {
            terminal.press("C-z");
        } else {
            terminal.signal("TSTP");
        }
        terminal.assert_restored();
        terminal.enter("fg");
        terminal.wait_for(&["› /visit"]);
    }
    terminal.press("q");
    terminal.assert_restored();
}

#[test]
#[ignore = "needs tmux"]
fn it_ends_when_its_terminal_goes_away() {
    let lab = views::lab();
    let terminal = browser(&lab);
    let program = Path::new("/proc").join(terminal.pid()).join("exe");
    assert!(program.exists());
    drop(terminal);
    wait_for("its end", || (!program.exists()).then_some(()));
}

#[test]
#[ignore = "needs tmux"]
fn it_opens_for_a_piped_recording_but_not_for_text() {
    let lab = views::lab();
    let terminal = Terminal::running(&lab, "report - <perf.data");
    terminal.press("q").assert_ends_with(0);
    for line in ["./kernray report --stdio", "./kernray report | cat", "TERM=dumb ./kernray report"]
    {
        terminal.enter(line);
        terminal.wait_for(&["Unnamed: 100.00% of samples (10 of 10)"]);
        terminal.assert_ends_with(0);
    }
}
