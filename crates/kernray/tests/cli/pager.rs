//! Text on a terminal goes through the pager.

use std::fs;

use crate::support::*;
use crate::views;

#[test]
#[ignore = "needs tmux"]
fn text_is_paged_and_nothing_else() {
    let lab = views::lab();
    let terminal = Terminal::new(&lab);
    terminal.enter("export PAGER='cat >paged'; stty -g >before");
    for (round, (line, is_paged)) in [
        ("./kernray report --stdio", true),
        ("./kernray script", true),
        ("./kernray explain", true),
        ("./kernray diff perf.data perf.data", true),
        ("./kernray annotate --kallsyms kallsyms", true),
        ("./kernray --no-pager report --stdio", false),
        ("./kernray report --format csv", false),
        ("./kernray script | cat", false),
        ("PERF_PAGER=cat ./kernray script", false),
        ("TERM=dumb ./kernray script", false),
    ]
    .into_iter()
    .enumerate()
    {
        terminal.enter(&format!("rm -f paged; {line}; echo round {round}: $?."));
        terminal.wait_for(&[&format!("round {round}: 0.")]);
        assert_eq!(fs::read(lab.path("paged")).is_ok_and(|it| !it.is_empty()), is_paged, "{line}");
    }
    terminal.enter("PAGER=absent ./kernray script");
    terminal.wait_for(&["cannot run the pager", "--no-pager"]);
    terminal.assert_ends_with(1);
}

#[test]
#[ignore = "needs tmux and less"]
fn less_keeps_the_terminal_until_it_is_left_and_the_notes_follow() {
    let mut data = LINUX.recording();
    data.samples(5000, in_kernel(LINUX.inside("schedule")));
    let lab = Lab::new(&data);
    let terminal = Terminal::new(&lab);
    terminal.start("script --strict");
    let at_prompt = |screen: &str| screen.trim_end().ends_with("\n:");
    terminal.wait_until("less", at_prompt);
    terminal.press("C-c");
    // less rings once it has handled the signal, and loses a key that comes before.
    wait_for("the bell", || (terminal.property("#{window_bell_flag}") == "1").then_some(()));
    terminal.press("-").wait_until("an option's prompt", |it| it.trim_end().ends_with("\n-"));
    terminal.press("BSpace").wait_until("less", at_prompt);
    terminal.press("q").wait_for(&["warning"]);
    terminal.assert_ends_with(3);
}
