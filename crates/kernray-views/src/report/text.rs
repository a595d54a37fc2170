use std::io::{self, Write};

use kernray_model::query::{Cell, Key, Row, Table, Weight};
use kernray_model::words::{counted, grouped};
use kernray_model::{FunctionId, Interner, Mode, Names, ObjectId, Outcome, Reason, Source};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::{Report, function_of, object_of, tree};
use crate::label::MachineNames;
use crate::text::{Column, Grid, Look, Tone};
use crate::{header, label};

/// The mode that each function ran in; unknown if there were several.
type Modes = FxHashMap<(ObjectId, Result<FunctionId, Reason>), Mode>;

impl Report<'_> {
    pub fn write_text(&self, out: &mut dyn Write, look: Look) -> io::Result<()> {
        if self.header {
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
        writeln!(out, "{}", look.paint(tone, &share))
    }

    fn write_table(&self, out: &mut dyn Write, table: &Table, look: Look) -> io::Result<()> {
        let event = &self.profile.recording.events[table.event];
        let (samples, amount) = (table.whole.samples, amount(table.whole.period, event.unit));
        let name = look.paint_name(Tone::Strong, &event.name);
        let amount = if event.unit == "samples" { String::new() } else { format!(", {amount}") };
        let method = event.method.map(|method| format!(", taken {}", method.phrase));
        let (samples, method) = (counted(samples, "sample"), method.unwrap_or_default());
        writeln!(out, "{name}: {samples}{amount}{method}\n")?;
        if table.rows.is_empty() {
            return Ok(());
        }

        let (grid, objects) = self.grid(table, look);
        writeln!(out, "{}", grid.headings())?;
        let add_row = |mut text: Vec<u8>, (index, row): (usize, &Row)| {
            writeln!(text, "{}", grid.row(index))?;
            tree::write(&mut text, &self.profile.names, &row.branches, table.whole, look)?;
            let is_set_apart = !row.branches.is_empty() && index + 1 < table.rows.len();
            text.extend(is_set_apart.then_some(b'\n'));
            Ok(text)
        };
        let texts = table.rows.par_iter().enumerate().try_fold(Vec::new, add_row);
        texts.collect::<io::Result<Vec<_>>>()?.iter().try_for_each(|text| out.write_all(text))?;
        writeln!(out)?;
        self.write_sources(out, &objects, look)
    }

    /// A table's rows, and the objects that its `From` column numbers.
    pub fn grid(&self, table: &Table, look: Look) -> (Grid, Vec<ObjectId>) {
        let event = self.profile.recording.events.get(table.event.index());
        let has_stacks = event.is_some_and(|event| event.has_stacks);
        let mut objects = Interner::default();
        let figures = || {
            let mut columns = self.weight_columns(table, self.query.children && has_stacks);
            if self.sources {
                columns.extend(self.source_columns(table, &mut objects));
            }
            columns
        };
        let (modes, machines) = (modes(&self.profile.names), label::machine_names(self.profile));
        let column = |(index, &key): (usize, &Key)| {
            let cells = table.rows.iter().map(|row| self.cell(row, index, &modes, &machines));
            match key {
                Key::Pid | Key::Tid | Key::Cpu => Column::numbers(heading(key), cells),
                _ => Column::names(heading(key), cells),
            }
        };
        let keys = || self.query.keys.par_iter().enumerate().map(column).collect::<Vec<_>>();
        let (keys, mut columns) = rayon::join(keys, figures);
        columns.extend(keys);
        (Grid::new(columns, look), objects.into_values())
    }

    fn weight_columns(&self, table: &Table, with_total: bool) -> Vec<Column> {
        let percents = |heading, weight: fn(&Row) -> Weight| {
            let percents = table.rows.iter().map(|row| weight(row).percent_of(table.whole));
            Column::numbers(heading, percents.map(|p| (format!("{p:6.2}%"), Tone::of_percent(p))))
        };
        let counts = table.rows.iter().map(|row| (row.own.samples.to_string(), Tone::Plain));
        let columns = [
            with_total.then(|| percents("Total", |row| row.total)),
            Some(percents("Self", |row| row.own)),
            self.counts.then(|| Column::numbers("Samples", counts)),
        ];
        columns.into_iter().flatten().collect()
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

    fn cell(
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
            return value.map_or(("-".into(), Tone::Faint), |text| (text, Tone::Plain));
        };
        let own =
            row.cells.iter().find_map(|it| if let Cell::Mode(it) = it { Some(it) } else { None });
        let mark = match own.or(modes.get(&(object, function))).copied().unwrap_or_default() {
            Mode::Kernel => 'k',
            Mode::User => '.',
            Mode::Hypervisor => 'H',
            Mode::Firmware => 'F',
            Mode::Unknown => '?',
        };
        let name = if self.query.keys.contains(&Key::Dso) {
            label::function(names, function)
        } else {
            label::function_alone(names, object, function)
        };
        (format!("[{mark}] {name}"), if function.is_ok() { Tone::Plain } else { Tone::Doubtful })
    }
}

fn modes(names: &Names) -> Modes {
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
        Key::Label(name) => name,
    }
}

fn amount(period: u64, unit: &str) -> String {
    match (unit, period) {
        ("nanoseconds", 1_000_000_000..) => format!("{:.2} s", period as f64 / 1e9),
        ("nanoseconds", _) => format!("{:.2} ms", period as f64 / 1e6),
        _ => format!("{} {unit}", grouped(period)),
    }
}

#[cfg(test)]
mod tests {
    use kernray_model::query::Query;

    use super::*;
    use crate::fixture;

    #[test]
    fn a_table_ends_with_the_share_that_has_no_name() {
        let profile = fixture::profile(&[("main f+g\x1b", 3), ("main ?", 1)]);
        let query = Query { keys: vec![Key::Comm, Key::Sym], ..Query::default() };
        let tables = query.run(&profile);
        let (profile, query, tables) = (&profile, &query, &tables[..]);
        let report = Report { profile, query, tables, counts: true, sources: false, header: false };
        let expected = r"cycles: 4 samples, 4 events

   Self  Samples  Command  Function
 75.00%        3  sh       [.] g\u{1b} (inlined)
 25.00%        1  sh       [.] [unnamed: stripped] in prog

Unnamed: 25.00% of samples (1 of 4)
";
        assert_eq!(fixture::text(|out| report.write_text(out, Look::default())), expected);
    }
}
