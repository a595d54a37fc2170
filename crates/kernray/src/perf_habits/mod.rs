//! One line of answer to each command, option and word of perf's that kernray lacks.
//!
//! The list is looked at only once something has been refused, so it never hides what works.

use std::ffi::OsString;

use anyhow::Result;
use clap::Command;
use clap::error::{ContextKind, ErrorKind};
use itertools::Itertools;

use crate::exit::usage;

const LACKING: &str = include_str!("lacking.txt");

/// The answer to a command line that clap has refused, if it holds a habit from perf.
pub fn answer(error: &clap::Error, cli: &Command, arguments: &[OsString]) -> Option<anyhow::Error> {
    let path = subcommands(cli, arguments);
    let perf = ["perf"].iter().chain(&path).join(" ");
    let message = match error.kind() {
        ErrorKind::InvalidSubcommand => {
            let name = error.get(ContextKind::InvalidSubcommand)?.to_string();
            let (ours, theirs) = (path.iter().chain([&&*name]).join(" "), format!("{perf} {name}"));
            let place = format!("{} commands", path.last().unwrap_or(&"perf"));
            let is_misspelt = error.get(ContextKind::SuggestedSubcommand).is_some();
            let advice = advice(&place, &name).or(advice(&place, "*").filter(|_| !is_misspelt))?;
            format!("there is no `kernray {ours}`; {}", with_default(advice, &theirs))
        }
        ErrorKind::UnknownArgument => {
            let option = error.get(ContextKind::InvalidArg)?.to_string();
            let advice = option_advice(cli, &path, &option)?;
            let ours = ["kernray"].iter().chain(&path).join(" ");
            let advice = with_default(advice, &format!("{perf} {option}"));
            format!("`{ours}` lacks perf's `{option}`; {advice}")
        }
        ErrorKind::InvalidValue | ErrorKind::ValueValidation => {
            // Such as `--sort <KEY,...>`.
            let option = error.get(ContextKind::InvalidArg)?.to_string();
            let place = format!("{} {}", path.last()?, option.split(' ').next()?);
            let word = error.get(ContextKind::InvalidValue)?.to_string();
            return refuse_word(&place, &word).err();
        }
        _ => return None,
    };
    Some(usage(message))
}

/// Fails if perf takes `word` in this place, such as after `--sort`, and kernray does not.
pub fn refuse_word(place: &str, word: &str) -> Result<()> {
    let Some(advice) = advice(&format!("{place} words"), word) else { return Ok(()) };
    let advice = with_default(advice, &format!("perf {place} {word}"));
    Err(usage(format!("kernray lacks perf's `{place} {word}`; {advice}")))
}

/// The names of the nested commands that the arguments call for.
fn subcommands<'a>(mut command: &'a Command, arguments: &[OsString]) -> Vec<&'a str> {
    let mut path = Vec::new();
    for inner in arguments.iter().skip(1) {
        if let Some(inner) = command.find_subcommand(inner) {
            path.push(inner.get_name());
            command = inner;
        }
    }
    path
}

fn option_advice(cli: &Command, path: &[&str], option: &str) -> Option<&'static str> {
    let place = match path {
        [] => "perf".into(),
        ["kvm", "stat"] | ["kvm", "stat", "report" | "live"] => path.join(" "),
        [.., last] => last.to_string(),
    };
    advice(&place, option).or_else(|| {
        // perf takes the opposite of every long option.
        let name = option.strip_prefix("--no-")?;
        let command = path.iter().try_fold(cli, |command, name| command.find_subcommand(name))?;
        let is_ours = command.get_arguments().any(|it| it.get_long() == Some(name));
        let is_known = is_ours || advice(&place, &format!("--{name}")).is_some();
        is_known.then_some("leave it out, or use PERF")
    })
}

/// Empty if there is nothing to say but to use perf.
fn advice(place: &str, word: &str) -> Option<&'static str> {
    let mut is_here = false;
    LACKING.lines().filter(|line| !line.starts_with('#')).find_map(|line| {
        if let Some(places) = line.strip_prefix('[') {
            is_here = places.trim_end_matches(']').split(", ").any(|it| it == place);
        }
        let (words, advice) = line.split_once(": ").unwrap_or((line, ""));
        (is_here && words.split_whitespace().any(|it| it == word)).then_some(advice)
    })
}

fn with_default(advice: &str, perf: &str) -> String {
    let advice = if advice.is_empty() { "use PERF" } else { advice };
    advice.replace("PERF", &format!("`{perf}`"))
}
