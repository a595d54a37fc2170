use std::ops::RangeInclusive;

use anyhow::Result;
use clap::{Arg, Args};
use itertools::Itertools;
use kernray_formats::perf::PerfData;
use kernray_model::Detail;
use kernray_model::query::Filter;
use kernray_model::words::shell_word;

use super::time::Times;
use crate::exit::usage;
use crate::input::Input;

/// The filters that a live view has too.
#[derive(Args)]
#[command(next_help_heading = "Filters")]
pub struct NameFilterOptions {
    /// Only these machines: host, target, guest or a guest's process id
    #[arg(long, value_name = "MACHINE,...", value_delimiter = ',')]
    machines: Vec<String>,

    /// Only these objects; a module is m, [m] or m.ko
    #[arg(short, long, value_name = "OBJECT,...", value_delimiter = ',')]
    dsos: Vec<String>,

    /// Only these functions
    #[arg(short = 'S', long, value_name = "FUNCTION,...")]
    symbols: Vec<String>,

    /// Only samples with one of these functions anywhere on their stack
    #[arg(long, value_name = "FUNCTION,...")]
    through: Vec<String>,

    /// Only these commands
    #[arg(short, long, value_name = "COMMAND,...", value_delimiter = ',')]
    comms: Vec<String>,

    /// Only the samples with this label, such as a tracepoint's field; repeat it for more values
    #[arg(long, value_name = "NAME=VALUE", value_parser = label)]
    label: Vec<(String, String)>,
}

#[derive(Args)]
#[command(next_help_heading = "Filters")]
pub struct FilterOptions {
    #[command(flatten)]
    names: NameFilterOptions,

    /// Only these processes
    #[arg(long, value_name = "PID,...", value_delimiter = ',')]
    pid: Vec<i32>,

    /// Only these threads
    #[arg(long, value_name = "TID,...", value_delimiter = ',')]
    tid: Vec<i32>,

    /// Only these CPUs, such as 0,4-7
    #[arg(short = 'C', long, value_name = "CPU,...", value_delimiter = ',', value_parser = cpus)]
    cpu: Vec<RangeInclusive<i32>>,

    /// Only these times: START,STOP in seconds, 10%/2 for the second tenth, or 0%-10%
    ///
    /// Either of START and STOP may be empty. Separate several ranges by spaces.
    #[arg(long, value_name = "RANGES")]
    time: Option<Times>,
}

impl NameFilterOptions {
    pub fn filter(&self) -> Filter {
        Filter {
            machines: self.machines.clone(),
            dsos: self.dsos.clone(),
            symbols: self.symbols.iter().flat_map(|list| functions(list)).collect(),
            through: self.through.iter().flat_map(|list| functions(list)).collect(),
            comms: self.comms.clone(),
            labels: self.label.clone(),
            ..Filter::default()
        }
    }
}

impl FilterOptions {
    pub fn filter(&self) -> Filter {
        Filter {
            pids: self.pid.clone(),
            tids: self.tid.clone(),
            cpus: self.cpu.clone(),
            ..self.names.filter()
        }
    }

    pub fn has_times(&self) -> bool {
        self.time.is_some()
    }

    /// The options that were given, each with its value, for an export to name.
    pub fn spelled(&self) -> Vec<String> {
        let Filter {
            machines,
            hidden_modes: _,
            dsos,
            symbols,
            through,
            comms,
            pids,
            tids,
            cpus,
            labels,
        } = self.filter();
        let cpus = cpus.iter().map(|it| [it.start(), it.end()].iter().dedup().join("-")).join(",");
        let options = [
            ("machines", machines.join(",")),
            ("dsos", dsos.join(",")),
            ("symbols", symbols.join(",")),
            ("through", through.join(",")),
            ("comms", comms.join(",")),
            ("pid", pids.iter().join(",")),
            ("tid", tids.iter().join(",")),
            ("cpu", cpus),
            ("time", self.time.iter().join("")),
        ];
        let labels = labels.iter().map(|(name, value)| ("label", format!("{name}={value}")));
        let given = options.into_iter().chain(labels).filter(|(_, value)| !value.is_empty());
        given.map(|(option, value)| format!("--{option} {}", shell_word(&value))).collect()
    }

    /// Percentages cost a quick pass over the input, to learn its span, unless pairing has made one.
    pub fn times(&self, input: &Input) -> Result<Vec<RangeInclusive<u64>>> {
        match &self.time {
            None => Ok(Vec::new()),
            Some(Times::Nanoseconds(ranges)) => Ok(ranges.clone()),
            Some(Times::Shares(shares)) => {
                let span = match input.perf_data().and_then(PerfData::paired_span) {
                    None => input.read(&Detail::default())?.header.span,
                    known => known,
                };
                let timeless = || usage(format!("{}: its samples have no times", input.name));
                let span = span.ok_or_else(timeless)?;
                Ok(shares.iter().map(|share| share.of(&span)).collect())
            }
        }
    }
}

/// Takes a filter by name away from a command on which it would have no effect.
pub fn withdrawn(filter: Arg) -> Arg {
    let refuse = |_: &str| Err::<String, _>("this command has no such filter");
    filter.hide(true).short(None).value_parser(refuse)
}

pub fn cpus(text: &str) -> Result<RangeInclusive<i32>, &'static str> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.trim().parse(), last.trim().parse()) {
        (Ok(first), Ok(last)) if first <= last => Ok(first..=last),
        _ => Err("expected numbers or rising ranges, such as 0,4-7"),
    }
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) =
        text.split_once('=').ok_or("expected a name and a value, such as vec=TIMER")?;
    Ok((name.into(), value.into()))
}

/// Splits at commas, but not at those inside a C++ or Rust name's brackets.
fn functions(list: &str) -> Vec<String> {
    let mut depth = 0_usize;
    let separates = |c| {
        match c {
            '(' | '<' => depth += 1,
            ')' | '>' => depth = depth.saturating_sub(1),
            _ => {}
        }
        c == ',' && depth == 0
    };
    list.split(separates).map(|name| name.trim().into()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpus_are_numbers_or_ranges() {
        assert_eq!([cpus("3"), cpus("4-7")], [Ok(3..=3), Ok(4..=7)]);
        assert!(["7-4", "-1", "x", ""].iter().all(|text| cpus(text).is_err()));
    }

    #[test]
    fn a_comma_inside_a_name_does_not_split_it() {
        assert_eq!(functions("a,f(int, int), m<k, v>::get"), ["a", "f(int, int)", "m<k, v>::get"]);
    }
}
