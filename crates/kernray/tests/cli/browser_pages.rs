//! The browser's annotation and flame graph, and its long names, in a real terminal.

use crate::support::*;
use crate::{perf_habits, views};

#[test]
#[ignore = "needs tmux and perf"]
fn an_annotation_is_searched_and_its_calls_are_followed() {
    let lab = perf_habits::lab();
    let terminal = Terminal::running(&lab, "report --dsos program");
    terminal.press("/ main Enter a").wait_for(&["Annotation of main"]);

    // The first match is the source line, and the next its call.
    terminal.press("/ MIDDLE Enter");
    terminal.wait_for_cursor(&["middle(1);"]);
    terminal.press("n");
    terminal.wait_for_cursor(&["→", "middle"]);
    terminal.wait_for(&["Enter follow call"]);
    terminal.press("Enter").wait_for(&["Annotation of middle"]);
    terminal.press("/ absent Enter").wait_for(&["No line holds absent"]);
    terminal.press("q").wait_for(&["Annotation of main"]);

    // Through the PLT into a library, without the source and back with it.
    terminal.press("s").wait_for_no("middle(1);");
    terminal.press("/ exported Enter s").wait_for(&["middle(1);"]);
    terminal.wait_for_cursor(&["→", "exported@plt"]);
    terminal.press("Right").wait_for(&["exported in libpart.so"]);
    terminal.press("Left q").wait_for(&["› /main"]);
}

#[test]
#[ignore = "needs tmux and perf"]
fn a_jump_has_an_arrow_and_can_be_followed() {
    let lab = perf_habits::lab();
    let terminal = Terminal::running(&lab, "report --no-children");
    let screen = terminal.press("/ heavy Enter a").wait_for(&["↑", "+0x"]);
    let jump = screen.lines().find(|line| line.contains('↑')).unwrap();
    let [own, .., destination] =
        jump.split_whitespace().skip_while(|it| !it.starts_with('+')).collect::<Vec<_>>()[..]
    else {
        panic!("{jump}")
    };
    terminal.press("/");
    terminal.enter(&jump[jump.find(own).unwrap()..]);
    assert_line(&terminal.wait_for(&["┌►", destination]), &["└─", "↑", own]);
    terminal.press("j").wait_for_no("┌►");
    terminal.press("Escape").wait_for_no("next match");
    terminal.press("Enter");
    terminal.wait_for_cursor(&[&format!("{destination} ")]);
    terminal.press("Left");
    terminal.wait_for_cursor(&["↑", own]);
}

#[test]
#[ignore = "needs tmux"]
fn a_flame_graph_has_each_stacks_width() {
    let lab = views::lab();
    let terminal = Terminal::running(&lab, &format!("report {}", views::SYMBOLS));
    // The screen has 120 cells, so a sample has 12.
    let has_row = |depth: usize, boxes: &[(&str, usize)]| {
        let row: String = boxes.iter().map(|(name, width)| format!("{name:width$}")).collect();
        terminal.wait_until(&row, |screen| screen.lines().nth(1 + depth) == Some(row.trim_end()));
    };
    terminal.press("G").wait_for(&["100.00% (10 samples)", "all"]);
    has_row(1, &[("▏app", 108), ("▏tool", 12)]);
    has_row(4, &[("▏do_syscall", 36), ("▏walk", 72)]);
    has_row(5, &[("▏vfs_read", 36), ("▏walk", 48)]);

    terminal.press("Down Down Down Down").wait_for(&["60.00% (6 samples), self 20.00%", "walk"]);
    terminal.press("Left Enter").wait_for(&["zoomed to 30.00%"]);
    has_row(5, &[("▏vfs_read", 120)]);
    // A stack counts once, however often the function is on it.
    terminal.press("/ WALK Enter").wait_for(&["/WALK matches 90.00%"]);
    terminal.press("/ visit Enter n").wait_for(&["40.00% (4 samples), self 40.00%", "visit"]);
    terminal.wait_for_no("zoomed");
    terminal.press("a").wait_for(&["Annotation of visit"]);
    terminal.press("q g").wait_for(&["? help"]);
    terminal.wait_for_cursor(&["40.00%", "visit"]);

    // It shows what the table is zoomed to.
    terminal.press("k G").wait_for(&["30.00% (3 samples)", "all"]);
}

#[test]
#[ignore = "needs tmux"]
fn a_long_name_loses_its_arguments_first_and_can_be_scrolled_to() {
    let list = "std::vector<std::pair<unsigned long, std::vector<int> > > const&";
    let name = format!("store::Index<{list}, {list}>::find({list}, LastParameter)");
    let mut data = PerfData::new(X86_64);
    data.start(10, "/bin/app").samples(3, in_user(in_function(0)).of(10));
    let lab = Lab::new(&data).with("root/bin/app", program(&[&name]).file());
    let terminal = Terminal::running(&lab, "report --symfs root");
    terminal.wait_for(&["100.00%", "store::Index<…>::find(…)"]);
    terminal.press("> > > > > > > >").wait_for(&["std::vector<int> > > const&, LastParameter)"]);
    terminal.press("< < < <").wait_for(&["100.00%", "<…>"]);

    let mut narrow = lab.kernray("report --symfs root --sort sym --no-children");
    assert_line(
        &Outcome::of(narrow.env("COLUMNS", "125")).success(),
        &["const&>::find(std::vector<…> const&, LastParameter)"],
    );
    assert_line(&lab.output("report --symfs root"), &[&name]);
}
