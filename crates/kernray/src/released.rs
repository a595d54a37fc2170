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

/// Each spelling of an option's name and values, and of a command, after the commands above it.
fn spellings(command: &Command, path: &[String]) -> Vec<Vec<String>> {
    let path = [path, &[command.get_name().into()]].concat();
    let mut words = Vec::new();
    for option in command.get_arguments().filter(|option| !option.is_hide_set()) {
        let letters = option.get_all_short_aliases().into_iter().flatten();
        words.extend(letters.chain(option.get_short()).map(|it| format!("-{it}")));
        let names = option.get_all_aliases().into_iter().flatten();
        words.extend(names.chain(option.get_long()).map(|it| format!("--{it}")));
        if option.get_action().takes_values() {
            for value in option.get_possible_values() {
                words.extend(value.get_name_and_aliases().map(String::from));
            }
        }
    }
    for inner in command.get_subcommands() {
        words.extend(inner.get_all_aliases().chain([inner.get_name()]).map(String::from));
    }
    let own = words.into_iter().map(|word| [&path[..], &[word]].concat());
    own.chain(command.get_subcommands().flat_map(|it| spellings(it, &path))).collect()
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
fn every_spelling_is_on_the_list() {
    let lines = kept_lines();
    let is_listed = |words: &Vec<String>| {
        let (wanted, path) = words.split_last().unwrap();
        // An option of `kvm` itself stands before the command.
        let is_of_kvm = path == ["kernray", "kvm"] && wanted.starts_with('-');
        let uses = |line: &Vec<String>| match &line[path.len()..] {
            [first, ..] if is_of_kvm && !first.starts_with('-') => false,
            rest => rest.iter().flat_map(|word| word.split(['=', ','])).any(|it| it == wanted),
        };
        lines.iter().filter(|line| line.starts_with(path)).any(uses)
    };
    let mut missing = spellings(&Cli::command(), &[]);
    missing.retain(|words| !is_listed(words));
    let missing: Vec<_> = missing.iter().map(|words| words.join(" ")).collect();
    assert!(missing.is_empty(), "add these to the list: {missing:#?}");
}
