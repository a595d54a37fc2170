use anyhow::Result;
use clap::Args;
use itertools::Itertools;
use kernray_capture::linux::{EventKind, ListedEvent, list_events};
use kernray_views::escaped;

use crate::{output, perf_habits};

/// The words that ask for each kind, and what perf calls it.
const KINDS: [(EventKind, &[&str], &str); 5] = [
    (EventKind::Hardware, &["hw", "hardware"], "Hardware event"),
    (EventKind::Software, &["sw", "software"], "Software event"),
    (EventKind::Cache, &["cache", "hwcache"], "Hardware cache event"),
    (EventKind::Pmu, &["pmu"], "Kernel PMU event"),
    (EventKind::Tracepoint, &["tracepoint"], "Tracepoint event"),
];

/// List the events that this machine has, as `record -e` takes them
#[derive(Args)]
pub struct List {
    /// Only these: hw, sw, cache, pmu, tracepoint, part of a name, or a name with * and ?
    #[arg(value_name = "WHICH")]
    wanted: Vec<String>,
}

impl List {
    pub fn run(self) -> Result<()> {
        self.wanted.iter().try_for_each(|word| perf_habits::refuse_word("list", word))?;
        let mut events = list_events();
        events.retain(|event| {
            self.wanted.is_empty() || self.wanted.iter().any(|it| picks(it, event))
        });
        if events.is_empty() {
            output::say("this machine has no such event; only root may list tracepoints");
        }
        output::paged(true, |out| {
            events.iter().try_for_each(|event| {
                let (.., title) = KINDS[event.kind as usize];
                let names = event.spellings().join(" OR ");
                writeln!(out, "  {:50} [{title}]", escaped(&names))
            })
        })
    }
}

fn picks(word: &str, event: &ListedEvent) -> bool {
    match KINDS.iter().find(|(_, words, _)| words.contains(&word)) {
        Some(&(kind, ..)) => event.kind == kind,
        None => event.matches(word),
    }
}
