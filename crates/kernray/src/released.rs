//! Holds the command line to the list of what was released.

use clap::{Command, CommandFactory, FromArgMatches};

use crate::Cli;

const KEPT: &str = include_str!("../tests/cli/kept/command-lines.txt");

fn kept_lines() -> Vec<Vec<String>> {
    let mut lines = Vec::new();
    for paragraph in KEPT.split("\n\n").filter(|it| !it.starts_with('#')) {
        let (commands, tries): (Vec<_>, Vec<_>) =
            paragraph.lines().partition(|it| it.starts_with('['));
        for command in commands.iter().flat_map(|it| it.trim_matches(['[', ']']).split(", ")) {
            let (before, after) = command.split_once("..").unwrap_or((command, ""));
            for arguments in tries.iter().flat_map(|it| it.split('|')) {
                let line = format!("kernray {before} {arguments} {after}");
                lines.push(line.split_whitespace().map(String::from).collect());
            }
        }
    }
    lines
}

/// Each option of a command and of those under it, as the words that use it.
fn options(command: &Command, path: &[String]) -> Vec<Vec<String>> {
    let path = [path, &[command.get_name().into()]].concat();
    let shown = command.get_arguments().filter(|option| !option.is_hide_set());
    let spellings = shown.flat_map(|option| {
        [
            option.get_short().map(|it| format!("-{it}")),
            option.get_long().map(|it| format!("--{it}")),
        ]
    });
    let own = spellings.flatten().map(|spelling| [&path[..], &[spelling]].concat());
    own.chain(command.get_subcommands().flat_map(|it| options(it, &path))).collect()
}

#[test]
fn every_released_line_still_parses() {
    let mut command = Cli::command();
    for line in kept_lines() {
        let matches = command.try_get_matches_from_mut(&line);
        let parsed = matches.and_then(|matches| Cli::from_arg_matches(&matches));
        parsed.unwrap_or_else(|error| panic!("{}: {error}", line.join(" ")));
    }
}

#[test]
fn every_option_is_on_the_list() {
    let lines = kept_lines();
    let is_listed = |words: &Vec<String>| {
        let (option, path) = words.split_last().unwrap();
        // An option of `kvm` itself stands before the command.
        let uses = |line: &Vec<String>| match &line[path.len()..] {
            [first, ..] if path == ["kernray", "kvm"] && !first.starts_with('-') => false,
            rest => rest.iter().any(|word| word.split('=').next() == Some(option)),
        };
        lines.iter().filter(|line| line.starts_with(path)).any(uses)
    };
    let mut missing = options(&Cli::command(), &[]);
    // The commands of `kvm stat` share most of their options with another.
    let as_in_kvm = |words: &[String]| {
        let line = words.join(" ").replace("kvm stat live", "kvm top").replace("kvm stat", "kvm");
        line.split(' ').map(String::from).collect()
    };
    missing.retain(|words| !is_listed(words) && !is_listed(&as_in_kvm(words)));
    assert!(missing.is_empty(), "add these to the list: {missing:?}");
}
