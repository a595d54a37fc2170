//! Every command, option and sort key that perf lists either works or gets one line of answer.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use crate::support::*;

/// A perf, and the folder of its manual.
struct Perf {
    program: PathBuf,
    manual: PathBuf,
    lab: Lab,
}

impl Perf {
    /// Help goes to either stream, with any status.
    fn says(&self, arguments: &str) -> String {
        let Outcome { stdout, stderr, .. } =
            Outcome::of(&mut self.lab.command(&self.program, arguments));
        stdout + &stderr
    }

    /// The spellings of each option in a command's help and manual.
    fn options(&self, command: &str) -> BTreeSet<Vec<String>> {
        let help =
            if command == "archive" { String::new() } else { self.says(&format!("{command} -h")) };
        let in_help =
            help.lines().filter(|it| it.starts_with("    -") || it.starts_with("        --"));
        let page = self.manual.join(format!("perf-{command}.1.gz"));
        let page =
            Outcome::of(self.lab.command("gzip", "-dc").arg(page)).stdout.replace(r"\-", "-");
        // The manual of `kvm` is that of `kvm stat` too.
        let lines = page.lines().take_while(|line| !line.contains("STAT REPORT OPTIONS"));
        let headings = lines.tuple_windows().filter(|(_, next)| next.starts_with(".RS"));
        let in_manual = headings.map(|(line, _)| line).filter(|line| line.starts_with('-'));
        let spellings = |line: &str| {
            let parts = line.trim().split("  ").next().unwrap().split(", ");
            let name =
                |part: &str| part.split([' ', '=', '[', ':', '\\', ',']).next().unwrap().to_owned();
            parts.filter(|part| part.starts_with('-')).map(name).collect_vec()
        };
        in_help.chain(in_manual).map(spellings).collect()
    }
}

/// Whether kernray took the last word. If not, it must have said what to do in one line.
#[track_caller]
fn is_taken(lab: &Lab, line: &str, word: &str, faults: &mut Vec<String>) -> bool {
    // No command runs, since the help comes first or the option takes this for its value.
    let outcome = lab.run(&format!("{line} {word} --help"));
    let is_answered = outcome.stderr.starts_with("kernray: ");
    let is_unknown = [format!("unexpected argument '{word}'"), "unrecognized subcommand".into()];
    let is_sound = outcome.status == Some(2)
        && outcome.stderr.lines().count() == 1
        && outcome.stderr.contains(&format!("{word}`"))
        && outcome.stderr.contains("; ");
    if is_unknown.iter().any(|it| outcome.stderr.contains(it)) || (is_answered && !is_sound) {
        faults.push(format!("{line} {word}: {}", outcome.stderr.lines().next().unwrap()));
    }
    !is_answered
}

fn go_through(program: &Path, manual: &Path) {
    let perf = Perf { program: program.into(), manual: manual.into(), lab: Lab::empty() };
    let (lab, mut faults, mut tried) = (crate::views::lab(), Vec::new(), 0);
    let (commands, of_kvm) = (perf.says("--list-cmds"), perf.says("kvm --list-cmds"));
    let mut shared = commands.split_whitespace().filter(|&it| it != "help").collect_vec();
    shared.retain(|command| is_taken(&lab, "", command, &mut faults));
    of_kvm.split_whitespace().for_each(|command| _ = is_taken(&lab, "kvm", command, &mut faults));
    for option in perf.says("--list-opts").split_whitespace() {
        is_taken(&lab, "", option, &mut faults);
    }
    for command in shared.into_iter().chain(["kvm stat report", "kvm stat live"]) {
        let ours = lab.output(&format!("{command} --help"));
        for spellings in perf.options(command) {
            tried += spellings.len();
            // What the help lists needs no run.
            let is_listed = |word: &str| ours.lines().any(|it| listed(it).contains(&word));
            for word in spellings.iter().filter(|word| !is_listed(word)) {
                is_taken(&lab, command, word, &mut faults);
            }
            // A letter that both have stands for the same option.
            if let [letter, long] = &spellings[..]
                && let Some(line) = ours.lines().find(|it| listed(it).contains(&&**letter))
                && !letter.starts_with("--")
                && !listed(line).contains(&&*long.replace('_', "-"))
            {
                faults.push(format!("{command} {letter} is {long} to perf, but here:{line}"));
            }
        }
    }

    let help = perf.says("report -h");
    let keys = help.split_once("sort by key(s):").unwrap().1.split_whitespace();
    let keys = keys.take_while(|word| !word.starts_with('-')).unique().collect_vec();
    // `trace` is a label, which only a recording of tracepoints has.
    for key in keys.iter().filter(|&&key| key != "trace") {
        let Outcome { status, stderr, .. } = lab.run(&format!("report -q --sort {key}"));
        if status != Some(0) && !stderr.contains(&format!("lacks perf's `report --sort {key}`; ")) {
            faults.push(format!("--sort {key}: {stderr}"));
        }
    }
    assert!(tried > 400 && keys.len() > 40, "only {tried} options and {} keys", keys.len());
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

/// The options that a line of kernray's help is about.
fn listed(line: &str) -> Vec<&str> {
    let is_heading = line.starts_with("  -") || line.starts_with("      --");
    let words = line.split([' ', ',', '[', '=']).filter(|word| is_heading && !word.is_empty());
    words.take_while(|word| word.starts_with('-')).collect()
}

#[test]
#[ignore = "needs perf"]
fn all_that_perf_lists() {
    go_through("perf".as_ref(), "/usr/share/man/man1".as_ref());
}

#[test]
fn the_answer_is_the_nearest_way_or_perfs_command() {
    let lab = crate::views::lab();
    for (line, words) in [
        ("stat -e cycles true", &["no `kernray stat`", "use `perf stat`"][..]),
        ("kvm --guest diff", &["no `kernray kvm diff`", "`kernray diff BEFORE AFTER`"]),
        ("report -nx", &["`kernray report` lacks perf's `-x`", "--through"]),
        ("kvm report --mem-mode", &["use `perf kvm report --mem-mode`"]),
        ("report --prefix=/src", &["`--prefix`", "--source-from"]),
        ("report --no-header", &["leave it out", "`perf report --no-header`"]),
        ("report -g graph,address", &["--sort srcline"]),
        ("report --sort comm,socket", &["`--sort cpu`"]),
        ("diff --sort dso,comm", &["lacks perf's `diff --sort comm`", "--comms"]),
        ("diff -c cycles", &["branch stacks", "`perf diff --compute cycles`"]),
        ("top --sort parent", &["lacks perf's `top --sort parent`", "`kernray report`"]),
        ("record -gb true", &["branch stacks", "`perf record -b`"]),
        ("kvm stat sleep 1", &["use `perf kvm stat sleep`"]),
        ("kvm stat record -b", &["use `perf kvm stat record -b`"]),
        ("list metric", &["use `perf list metric`"]),
    ] {
        let outcome = lab.run(line);
        assert_eq!((outcome.status, outcome.stderr.lines().count()), (Some(2), 1), "{outcome:?}");
        assert_line(&outcome.stderr, words);
    }
}

#[test]
fn the_answers_name_only_options_that_exist() {
    let kept = include_str!("../kept/command-lines.txt").split([' ', '\n', '=']).collect_vec();
    let quoted = include_str!("../../../src/perf_habits/lacking.txt").split('`').skip(1).step_by(2);
    let ours = quoted.filter(|it| it.starts_with('-') || it.starts_with("kernray "));
    let mut options =
        ours.flat_map(str::split_whitespace).filter(|it| it.starts_with('-')).collect_vec();
    assert!(options.len() > 40, "{options:?}");
    options.retain(|option| !kept.contains(option) && *option != "--help");
    assert_eq!(options, [""; 0]);
}

#[test]
fn a_misspelling_still_gets_its_tip() {
    let lab = Lab::empty();
    assert_line(&lab.run("reprot").stderr, &["tip", "report"]);
    assert_line(&lab.run("report --childern").stderr, &["tip", "--children"]);
}

/// It fails whenever perf gains an option, which should stop no other change.
mod slow {
    use super::*;

    #[test]
    #[ignore = "needs the newest perf"]
    fn all_that_the_newest_perf_lists() {
        go_through(&downloaded("perf-new/run/perf"), &downloaded("perf-new/usr/share/man/man1"));
    }
}
