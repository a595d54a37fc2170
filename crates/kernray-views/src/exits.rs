//! The table of `kvm stat`: how long a guest's exits took, and the functions that caused them.

use std::cmp::Reverse;
use std::io::{self, Write};

use itertools::Itertools;
use kernray_model::query::{Cell, Key, Lengths, Selection, Weight};
use kernray_model::words::{counted, duration, grouped};
use kernray_model::{Profile, Role, Sample, TimedSample, is_halt};
use serde_json::{Value, json};

use crate::text::{Column, Grid, Look, Tone, escaped};
use crate::{json, label};

pub struct Exits<'a> {
    pub profile: &'a Profile,
    /// The event's name, and what one of its intervals is called.
    pub event: &'static str,
    pub noun: &'static str,
    pub keys: &'a [Key],
    pub rows: &'a [Lengths],
    /// How many functions the text shows under a row.
    pub most_functions: usize,
}

/// A row, or a function under it.
struct Line<'a> {
    weight: Weight,
    lengths: Option<&'a Lengths>,
    name: String,
}

impl Exits<'_> {
    pub fn write_text(&self, out: &mut dyn Write, look: Look) -> io::Result<()> {
        let whole = self.whole();
        let (count, time) = (counted(whole.samples, self.noun), duration(whole.period as f64));
        writeln!(out, "{}: {count}, {time}\n", look.paint(Tone::Strong, self.event))?;
        if self.rows.is_empty() {
            return Ok(());
        }
        let lines: Vec<_> = self.rows.iter().flat_map(|row| self.lines(row)).collect();
        let tone = |line: &Line| if line.lengths.is_some() { Tone::Plain } else { Tone::Faint };
        let column = |heading, text: &dyn Fn(&Line) -> String| {
            Column::numbers(heading, lines.iter().map(|line| (text(line), tone(line))))
        };
        let share =
            |part: u64, whole: u64| format!("{:.2}%", 100.0 * part as f64 / whole.max(1) as f64);
        let length = |heading, of: fn(&Lengths) -> u64| {
            column(heading, &|it| it.lengths.map(|it| duration(of(it) as f64)).unwrap_or_default())
        };
        let columns = vec![
            column("Count", &|it| grouped(it.weight.samples)),
            column("Share", &|it| share(it.weight.samples, whole.samples)),
            column("Time", &|it| duration(it.weight.period as f64)),
            column("Share", &|it| share(it.weight.period, whole.period)),
            length("Min", |it| it.min),
            length("Median", |it| it.median),
            length("p99", |it| it.p99),
            length("Max", |it| it.max),
            Column::names("Cause", lines.iter().map(|line| (line.name.clone(), tone(line)))),
        ];
        Grid::new(columns, look).write(out)
    }

    fn lines<'a>(&self, row: &'a Lengths) -> Vec<Line<'a>> {
        let name = row.cells.iter().filter_map(|cell| label::cell(self.profile, cell)).join(" ");
        if let [(only, _)] = &row.functions[..] {
            let name = format!("{name}, in {}", self.function(only));
            return vec![Line { weight: row.weight, lengths: Some(row), name }];
        }
        let mut lines = vec![Line { weight: row.weight, lengths: Some(row), name }];
        // A line that sums up a single function might as well name it.
        let is_cut = row.functions.len() - 1 > self.most_functions;
        let (shown, rest) =
            row.functions.split_at(if is_cut { self.most_functions } else { row.functions.len() });
        let mut add = |weight, name: String| {
            lines.push(Line { weight, lengths: None, name: format!("  {name}") });
        };
        shown.iter().for_each(|(function, weight)| add(*weight, self.function(function)));
        if !rest.is_empty() {
            let others = counted(rest.len() as u64, "other function");
            add(rest.iter().map(|&(_, weight)| weight).sum(), others);
        }
        lines
    }

    /// With its machine, if there are several guests.
    fn function(&self, cell: &Cell) -> String {
        let Profile { recording, names } = self.profile;
        let &Cell::Sym(object, function) = cell else { return String::new() };
        let name = label::function(names, function);
        match recording.machines.iter().filter(|it| matches!(it.role, Role::Guest(_))).count() {
            0 | 1 => name,
            _ => format!("{name} of {}", recording.machines[names.objects[object].machine]),
        }
    }

    pub fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        let rows = self.rows.iter().map(|row| self.json_row(row)).collect();
        json::write_about(out, self.profile, [("event", self.event.into()), ("rows", rows)])
    }

    fn json_row(&self, row: &Lengths) -> Value {
        let Lengths { cells, weight, min, median, p99, max, functions } = row;
        let cell = |(key, cell): (&Key, _)| (key.name(), label::cell(self.profile, cell));
        let mut value: Value = self.keys.iter().zip(cells).map(cell).collect();
        let figures = [
            ("samples", weight.samples),
            ("period", weight.period),
            ("min", *min),
            ("median", *median),
            ("p99", *p99),
            ("max", *max),
        ];
        figures.into_iter().for_each(|(name, figure)| value[name] = figure.into());
        value["functions"] = functions.iter().filter_map(|it| self.json_function(it)).collect();
        value
    }

    fn json_function(&self, (cell, weight): &(Cell, Weight)) -> Option<Value> {
        let Profile { recording, names } = self.profile;
        let &Cell::Sym(object, function) = cell else { return None };
        let object = &names.objects[object];
        let mut value = json!({
            "machine": recording.machines[object.machine].role.to_string(),
            "dso": object.name,
            "sym": label::cell(self.profile, cell),
            "samples": weight.samples,
            "period": weight.period,
        });
        if let Err(reason) = function {
            value["reason"] = reason.code().into();
        }
        Some(value)
    }

    fn whole(&self) -> Weight {
        self.rows.iter().map(|row| row.weight).sum()
    }
}

/// Lists the longest exits of a timeline that took more than `least` nanoseconds, apart from halts.
pub fn write_longest(out: &mut dyn Write, selection: &Selection, least: u64) -> io::Result<()> {
    const MOST: usize = 10;
    let Profile { recording, names } = selection.profile;
    let label = |sample: &Sample, name: &str| {
        recording.label(sample, name).map_or("?".into(), ToString::to_string)
    };
    let longest = |all: &[Sample]| {
        let rank = |it: &Sample| (it.period, Reverse((it.time, recording.task(it).tid)));
        Vec::from_iter(all.iter().copied().k_largest_by_key(MOST, rank))
    };
    let mut long = Vec::new();
    selection.read_timeline(None, |&TimedSample { sample, .. }| {
        long.extend(Some(sample).filter(|it| it.period > least && !is_halt(&label(it, "exit"))));
        if long.len() > 100 * MOST {
            long = longest(&long);
        }
        Ok(())
    })?;
    for (index, sample) in longest(&long).iter().enumerate() {
        let guest = &recording.machines[recording.leaf(sample).machine];
        let (vcpu, exit) = (label(sample, "vcpu"), label(sample, "exit"));
        let function = label::function(names, names.leaf(sample.stack.leaf).function);
        let length = duration(sample.period as f64);
        let line = format!("{guest}, vCPU {vcpu}: {exit} in {function} took {length}");
        writeln!(out, "{}{}", if index == 0 { "\n" } else { "" }, escaped(&line))?;
    }
    Ok(())
}
