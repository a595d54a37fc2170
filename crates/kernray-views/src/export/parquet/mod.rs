//! A Parquet table with a row for each sample. `docs/exports.md` lists its columns.
//!
//! Writing this one kind of table takes a small part of the format, and far less time to compile
//! than a library for all of it.

mod column;
mod thrift;

use std::io::{self, Write};

use kernray_model::query::Selection;
use kernray_model::{EventId, Interner, Profile, Sample, SymbolizedFrame};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use self::column::{Cells, Column, Part, TIMESTAMP_MILLIS, UINT_64};
use self::thrift::Value::{self, I32, I64, List, Struct, Text};
use super::{function_name, gnu_build_id, when};

const MAGIC: &[u8] = b"PAR1";
const ROWS_IN_GROUP: usize = 1 << 16;

/// The recording must have been read with a timeline. Without an event, all are written.
pub fn write(out: &mut dyn Write, selection: &Selection, event: Option<EventId>) -> io::Result<()> {
    let profile = selection.profile;
    let mut table = Columns { profile, columns: Vec::new(), words: Interner::default() };
    table.add_columns();
    let Columns { columns, words, .. } = table;

    out.write_all(MAGIC)?;
    let (mut offset, mut groups, mut total) = (MAGIC.len(), Vec::new(), 0);
    let mut write_group = |rows: &mut Vec<Sample>| {
        let chunks = columns.par_iter().map(|column| column.chunk(rows, &words));
        let (mut described, mut size) = (Vec::new(), 0);
        for (column, chunk) in columns.iter().zip(chunks.collect::<io::Result<Vec<_>>>()?) {
            out.write_all(&chunk.bytes)?;
            described.push(column.describe(&chunk, offset));
            offset += chunk.bytes.len();
            size += chunk.uncompressed as i64;
        }
        let count = rows.len() as i64;
        groups.push(Struct(vec![(1, List(described)), (2, I64(size)), (3, I64(count))]));
        total += rows.len();
        rows.clear();
        Ok(())
    };
    let mut rows = Vec::new();
    selection.read_timeline(event, |timed| {
        rows.push(timed.sample);
        if rows.len() == ROWS_IN_GROUP { write_group(&mut rows) } else { Ok(()) }
    })?;
    if !rows.is_empty() {
        write_group(&mut rows)?;
    }

    let mut bytes = Vec::new();
    footer(&columns, total, groups).encode(&mut bytes);
    out.write_all(&[&bytes, &(bytes.len() as u32).to_le_bytes()[..], MAGIC].concat())
}

fn footer(columns: &[Column], rows: usize, groups: Vec<Value>) -> Value {
    let fields = columns.iter().filter(|it| !matches!(it.cells, Cells::Lists(Part::Values, _)));
    let root = Struct(vec![(4, Text("sample")), (5, I32(fields.count() as i32))]);
    let schema = [root].into_iter().chain(columns.iter().flat_map(Column::schema));
    Struct(vec![
        (1, I32(1)),
        (2, List(schema.collect())),
        (3, I64(rows as i64)),
        (4, List(groups)),
        (5, List(vec![Struct(vec![(1, Text("kernray.schema")), (2, Text("1"))])])),
        (6, Text(concat!("kernray version ", env!("CARGO_PKG_VERSION")))),
    ])
}

struct Columns<'a> {
    profile: &'a Profile,
    columns: Vec<Column<'a>>,
    /// Every text is looked up once, and cells hold its index.
    words: Interner<String>,
}

impl<'a> Columns<'a> {
    fn add_columns(&mut self) {
        let Profile { recording, names } = self.profile;
        let known = |number: i32| u64::try_from(number).ok();
        let object = |frame: &SymbolizedFrame| &names.objects[frame.object];
        let start = when(recording).start / 1_000_000;

        self.texts("hostname", [recording.header.hostname.clone()], |_| 0);
        self.numbers("recorded", Some(TIMESTAMP_MILLIS), move |_| Some(start));
        let events = || recording.events.iter();
        self.texts("event", events().map(|it| Some(it.name.clone())), |it| it.event.index());
        self.texts("unit", events().map(|it| Some(it.unit.into())), |it| it.event.index());
        self.numbers("period", Some(UINT_64), |sample| Some(sample.period));
        self.numbers("time", Some(UINT_64), |sample| Some(sample.time));
        self.numbers("cpu", None, move |sample| known(recording.task(sample).cpu));
        self.numbers("pid", None, move |sample| known(recording.task(sample).pid));
        self.numbers("tid", None, move |sample| known(recording.task(sample).tid));
        let comms = recording.comms.iter().cloned().map(Some);
        self.texts("comm", comms, |sample| recording.task(sample).comm.index());
        let role = |frame: &SymbolizedFrame| recording.machines[object(frame).machine].role;
        self.of_leaf("machine", |frame| Some(role(frame).to_string()));
        self.of_leaf("mode", |frame| Some(frame.mode.name().into()));
        self.of_leaf("dso", |frame| Some(object(frame).name.clone()));
        self.of_leaf("build_id", |frame| gnu_build_id(object(frame)));
        self.of_leaf("sym", |frame| Some(names.functions[frame.function.ok()?].name.clone()));
        self.of_leaf("reason", |frame| Some(frame.function.err()?.code().into()));
        self.of_leaf("file", |frame| Some(frame.line.as_ref()?.file.to_string()));
        self.numbers("line", None, |sample| {
            Some(names.leaf(sample.stack.leaf).line.as_ref()?.number.into())
        });
        self.numbers("address", Some(UINT_64), |sample| Some(sample.address.0));
        self.stacks("stack");
        self.labels("labels", Part::Keys);
        self.labels("labels", Part::Values);
    }

    fn numbers(
        &mut self,
        name: &'static str,
        converted_type: Option<i32>,
        get: impl Fn(&Sample) -> Option<u64> + Sync + 'a,
    ) {
        self.columns.push(Column { name, cells: Cells::Numbers(converted_type, Box::new(get)) });
    }

    fn texts(
        &mut self,
        name: &'static str,
        choices: impl IntoIterator<Item = Option<String>>,
        choose: impl Fn(&Sample) -> usize + Sync + 'a,
    ) {
        let word = |text: Option<String>| Some(self.words.intern(text?) as u32);
        let choices: Vec<_> = choices.into_iter().map(word).collect();
        let cells = Cells::Texts(Box::new(move |sample| choices[choose(sample)]));
        self.columns.push(Column { name, cells });
    }

    /// A text about the sample's innermost frame.
    fn of_leaf(&mut self, name: &'static str, text: impl Fn(&SymbolizedFrame) -> Option<String>) {
        let names = &self.profile.names;
        let choices = names.inline_chains.iter().map(|frames| text(&frames[0]));
        self.texts(name, choices, |sample| names.inline_chain(sample.stack.leaf).index());
    }

    fn stacks(&mut self, name: &'static str) {
        let Profile { recording, names } = self.profile;
        let chains =
            names.inline_chains.map(|it| self.words.intern(function_name(names, it)) as u32);
        let append = move |sample: &Sample, list: &mut Vec<u32>| {
            let stack = recording.stack(sample.stack);
            list.extend(stack.flat_map(|frame| chains.get(names.inline_chain(frame).index())));
        };
        self.columns.push(Column { name, cells: Cells::Lists(Part::Elements, Box::new(append)) });
    }

    fn labels(&mut self, name: &'static str, part: Part) {
        let recording = &self.profile.recording;
        let mut words = FxHashMap::default();
        for label @ (key, value) in recording.labels.all() {
            let text = if part == Part::Keys { key.into() } else { value.to_string() };
            words.insert(label, self.words.intern(text) as u32);
        }
        let append = move |sample: &Sample, list: &mut Vec<u32>| {
            list.extend(recording.labels.of(recording.task(sample).labels).map(|it| words[&it]));
        };
        self.columns.push(Column { name, cells: Cells::Lists(part, Box::new(append)) });
    }
}
