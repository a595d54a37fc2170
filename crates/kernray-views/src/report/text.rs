use std::io::{self, Write};

use itertools::Itertools;
use kernray_model::query::{Cell, Form, Key, Measure, Row, Table, Weight};
use kernray_model::words::{counted, duration, grouped};
use kernray_model::{FunctionId, Interner, Mode, Names, ObjectId, Outcome, Reason, Source};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::tree::{self, Scale};
use super::{Field, Report, chains, function_of, object_of};
use crate::label::MachineNames;
use crate::text::{Column, Grid, Look, Tone};
use crate::{header, label};

/// The mode that each function ran in; unknown if there were several.
pub(super) type Modes = FxHashMap<(ObjectId, Result<FunctionId, Reason>), Mode>;

impl Report<'_> {
    pub fn write_text(&self, out: &mut dyn Write, look: Look) -> io::Result<()> {
        if self.layout.header {
            header::write_text(out, &self.profile.recording)?;
        }
        for table in self.tables {
            self.write_table(out, table, look)?;
        }
        let all: u64 = self.tables.iter().map(|table| table.whole.samples).sum();
        let unnamed: u64 = self.tables.iter().map(|table| table.unnamed.samples).sum();
        let percent = 100.0 * unnamed as f64 / all.max(1) as f64;
        let (part, whole) = (grouped(unnamed), grouped(all));
        let share = format!("Unnamed: {percent:.2}% of samples ({part} of {whole})");
        let tone = if unnamed > 0 { Tone::Doubtful } else { Tone::Faint };
        self.write_remark(out, &look.paint(tone, &share))
    }

    /// A line that is no row. Beside separated columns it is a comment, as in perf.
    pub(super) fn write_remark(&self, out: &mut dyn Write, text: &str) -> io::Result<()> {
        match &self.layout.separator {
            _ if self.layout.quiet => Ok(()),
            Some(_) => writeln!(out, "# {text}"),
            None => writeln!(out, "{text}"),
        }
    }

    fn write_table(&self, out: &mut dyn Write, table: &Table, look: Look) -> io::Result<()> {
        let event = &self.profile.recording.events[table.event];
        let (samples, amount) = (table.whole.samples, amount(table.whole.period, event.unit));
        let name = look.paint_name(Tone::Strong, &event.name);
        let amount = if event.unit == "samples" { String::new() } else { format!(", {amount}") };
        let method = event.method.map(|method| format!(", taken {}", method.phrase));
        let (samples, method) = (counted(samples, "sample"), method.unwrap_or_default());
        self.write_remark(out, &format!("{name}: {samples}{amount}{method}{}\n", basis(table)))?;
        if table.rows.is_empty() {
            return self.write_remark(out, "No row passes the filters.\n");
        }
        if self.layout.hierarchy {
            return self.write_hierarchy(out, table, look);
        }

        // Scripts tell a folded chain from a row by the digit that it begins with.
        let is_folded = self.query.graph.is_some_and(|graph| graph.form == Form::Folded);
        let indent = if is_folded { "  " } else { "" };
        let (grid, objects) = self.grid(table, look.narrowed(indent.len()));
        self.write_remark(out, &format!("{indent}{}", grid.headings()))?;
        let add_row = |mut text: Vec<u8>, (index, row): (usize, &Row)| {
            writeln!(text, "{indent}{}", grid.row(index))?;
            self.write_graph(&mut text, row, table, "", look)?;
            let is_set_apart = !row.branches.is_empty() && index + 1 < table.rows.len();
            text.extend(is_set_apart.then_some(b'\n'));
            Ok(text)
        };
        let texts = table.rows.par_iter().enumerate().try_fold(Vec::new, add_row);
        texts.collect::<io::Result<Vec<_>>>()?.iter().try_for_each(|text| out.write_all(text))?;
        writeln!(out)?;
        self.write_sources(out, &objects, look)
    }

    pub(super) fn write_graph(
        &self,
        out: &mut dyn Write,
        row: &Row,
        table: &Table,
        indent: &str,
        look: Look,
    ) -> io::Result<()> {
        let Some(graph) = self.query.graph else { return Ok(()) };
        let (names, value) = (&self.profile.names, self.layout.graph_value);
        let scale = Scale { base: table.base, is_fractal: graph.form == Form::Fractal, value };
        if graph.form.lists_chains() {
            let most = self.layout.most_chains.unwrap_or(usize::MAX);
            return chains::write(out, names, &row.branches, graph, most, scale, look);
        }
        tree::write(out, names, &row.branches, scale, indent, look)
    }

    /// A table's rows, and the objects that its `From` column numbers.
    pub fn grid(&self, table: &Table, look: Look) -> (Grid, Vec<ObjectId>) {
        let (modes, machines) = (modes(&self.profile.names), label::machine_names(self.profile));
        let column = |&field: &Field| match field {
            Field::Figure(measure) => {
                let weight =
                    |row: &Row| if measure == Measure::Total { row.total } else { row.own };
                let cells = table.rows.iter().map(|row| figure(measure, weight(row), table.base));
                Some(Column::numbers(figure_heading(measure), cells))
            }
            Field::Key(key) => {
                let index = self.query.keys.iter().position(|&it| it == key)?;
                let cells = table.rows.iter().map(|row| self.cell(row, index, &modes, &machines));
                Some(match key {
                    Key::Pid | Key::Tid | Key::Cpu => Column::numbers(heading(key), cells),
                    Key::Sym => Column::functions(heading(key), cells),
                    _ => Column::names(heading(key), cells),
                })
            }
        };
        let fields = self.fields(table);
        let mut columns: Vec<_> = fields.par_iter().filter_map(column).collect();
        let mut objects = Interner::default();
        if self.layout.sources {
            let at = fields.iter().take_while(|it| matches!(it, Field::Figure(_))).count();
            columns.splice(at..at, self.source_columns(table, &mut objects));
        }
        let grid = match &self.layout.separator {
            Some(separator) => Grid::separated(columns, separator),
            None => Grid::new(columns, look),
        };
        (grid, objects.into_values())
    }

    pub(super) fn fields(&self, table: &Table) -> Vec<Field> {
        let (layout, event) = (self.layout, self.profile.recording.events.get(table.event.index()));
        let has_total = self.query.children && event.is_some_and(|event| event.has_stacks);
        let figures = [
            (layout.fields.is_empty() && has_total, Measure::Total),
            (layout.fields.is_empty(), Measure::Own),
            (layout.counts, Measure::Samples),
            (layout.periods, Measure::Period),
        ];
        let figures = figures.into_iter().filter(|it| it.0).map(|it| Field::Figure(it.1));
        let keys = self.query.keys.iter().map(|&key| Field::Key(key));
        layout.fields.iter().copied().chain(figures).chain(keys).unique().collect()
    }

    /// Numbers the rows' objects in `objects`, for the list under the table.
    fn source_columns(&self, table: &Table, objects: &mut Interner<ObjectId>) -> Vec<Column> {
        let mut columns = Vec::new();
        if self.query.keys.contains(&Key::Sym) {
            let address = |row| match function_of(row) {
                Some(Ok(id)) => (self.profile.names.functions[id].address.to_string(), Tone::Faint),
                _ => ("-".into(), Tone::Faint),
            };
            columns.push(Column::numbers("Address", table.rows.iter().map(address)));
        }
        if table.rows.iter().all(|row| object_of(row).is_some()) {
            let mark = |id| (format!("#{}", objects.intern(id) + 1), self.trust_tone(id));
            columns
                .push(Column::numbers("From", table.rows.iter().filter_map(object_of).map(mark)));
        }
        columns
    }

    fn write_sources(
        &self,
        out: &mut dyn Write,
        objects: &[ObjectId],
        look: Look,
    ) -> io::Result<()> {
        if objects.is_empty() {
            return Ok(());
        }
        let machines = &self.profile.recording.machines;
        let marks = (1..).zip(objects).map(|(n, &id)| (format!("#{n}"), self.trust_tone(id)));
        let name = |&id: &ObjectId| {
            let object = &self.profile.names.objects[id];
            match machines.len() {
                1 => (object.name.clone(), Tone::Plain),
                _ => (format!("{} {}", machines[object.machine].role, object.name), Tone::Plain),
            }
        };
        let columns = vec![
            Column::numbers("From", marks),
            Column::names("Object", objects.iter().map(name)),
            Column::names("Symbols", objects.iter().map(|&id| (self.source(id), Tone::Plain))),
        ];
        // The evidence is what was asked for, so it is never cut.
        Grid::new(columns, Look { width: None, ..look }).write(out)?;
        writeln!(out)
    }

    fn source(&self, id: ObjectId) -> String {
        let object = &self.profile.names.objects[id];
        let rejected = object.trials.iter().find_map(|trial| match &trial.outcome {
            Outcome::Rejected { evidence, .. } => Some((trial.path.display(), evidence)),
            _ => None,
        });
        match (object.source(), rejected) {
            (Some((trial, Source { kind, trust, evidence, .. })), _) => {
                format!("{} ({kind}, {}: {evidence})", trial.path.display(), trust.name())
            }
            (None, Some((path, evidence))) => format!("none: {path} {evidence}"),
            (None, None) => "none found".into(),
        }
    }

    fn trust_tone(&self, id: ObjectId) -> Tone {
        let source = self.profile.names.objects[id].source();
        source.map_or(Tone::Faint, |(_, source)| Tone::of_trust(source.trust))
    }

    pub(super) fn cell(
        &self,
        row: &Row,
        index: usize,
        modes: &Modes,
        machines: &MachineNames,
    ) -> (String, Tone) {
        let (names, cell) = (&self.profile.names, &row.cells[index]);
        let &Cell::Sym(object, function) = cell else {
            let mut value = label::cell(self.profile, cell);
            if let Some(name) = machines.get(cell) {
                value = value.map(|role| format!("{role} ({name})"));
            }
            return value.map_or_else(|| ("-".into(), Tone::Faint), |text| (text, Tone::Plain));
        };
        let own =
            row.cells.iter().find_map(|it| if let Cell::Mode(it) = it { Some(it) } else { None });
        let mark = match own.or(modes.get(&(object, function))).copied().unwrap_or_default() {
            Mode::Kernel => "k",
            Mode::User => ".",
            Mode::Hypervisor => "H",
            Mode::Firmware => "F",
            Mode::Unknown => "?",
        };
        let name = if self.query.keys.contains(&Key::Dso) {
            label::function(names, function)
        } else {
            label::function_alone(names, object, function)
        };
        (
            ["[", mark, "] ", &name].concat(),
            if function.is_ok() { Tone::Plain } else { Tone::Doubtful },
        )
    }
}

pub(super) fn modes(names: &Names) -> Modes {
    let mut modes = Modes::default();
    for frame in names.inline_chains.items() {
        let mode = modes.entry((frame.object, frame.function)).or_insert(frame.mode);
        if *mode != frame.mode {
            *mode = Mode::Unknown;
        }
    }
    modes
}

pub fn heading(key: Key) -> &'static str {
    match key {
        Key::Machine => "Machine",
        Key::Mode => "Mode",
        Key::Comm => "Command",
        Key::Pid => "PID",
        Key::Tid => "TID",
        Key::Cpu => "CPU",
        Key::Dso => "Object",
        Key::Sym => "Function",
        Key::Srcline => "Line",
        Key::Srcfile => "File",
        Key::Label(name) => name,
    }
}

pub(super) fn figure_heading(measure: Measure) -> &'static str {
    match measure {
        Measure::Total => "Total",
        Measure::Own => "Self",
        Measure::Samples => "Samples",
        Measure::Period => "Period",
    }
}

pub(super) fn figure(measure: Measure, weight: Weight, base: Weight) -> (String, Tone) {
    let percent = weight.percent_of(base);
    match measure {
        Measure::Total | Measure::Own => (format!("{percent:6.2}%"), Tone::of_percent(percent)),
        Measure::Samples => (weight.samples.to_string(), Tone::Plain),
        Measure::Period => (weight.period.to_string(), Tone::Plain),
    }
}

/// What the shares are of, unless that is the whole.
fn basis(table: &Table) -> String {
    match table.base {
        base if base == table.whole || base.samples == 0 => String::new(),
        base => format!("; shares are of {}", counted(base.samples, "sample")),
    }
}

fn amount(period: u64, unit: &str) -> String {
    match unit {
        "nanoseconds" => duration(period as f64),
        _ => format!("{} {unit}", grouped(period)),
    }
}

#[cfg(test)]
mod tests {
    use kernray_model::query::Query;

    use super::*;
    use crate::fixture;
    use crate::report::Layout;

    #[test]
    fn a_table_ends_with_the_share_that_has_no_name() {
        let profile = fixture::profile(&[("main f+g\x1b", 3), ("main ?", 1)]);
        let query = Query { keys: vec![Key::Comm, Key::Sym], ..Query::default() };
        let tables = query.run(&profile);
        let (profile, query, tables) = (&profile, &query, &tables[..]);
        let layout = &Layout { counts: true, ..Layout::default() };
        let report = Report { profile, query, tables, layout };
        let expected = r"cycles: 4 samples, 4 events

   Self  Samples  Command  Function
 75.00%        3  sh       [.] g\u{1b} (inlined)
 25.00%        1  sh       [.] [unnamed: stripped] in prog

Unnamed: 25.00% of samples (1 of 4)
";
        assert_eq!(fixture::text(|out| report.write_text(out, Look::default())), expected);
    }
}
