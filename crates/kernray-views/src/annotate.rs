//! A function's hottest lines, then its source and instructions with each one's share.

use std::io::{self, Write};

use itertools::Itertools;
use kernray_model::query::Weight;
use kernray_model::words::counted;
use kernray_model::{Annotation, Instruction, Profile, SourceLine};
use serde_json::{Value, json};

use crate::text::{Column, Grid, Look, Tone, escaped, shortened, width};
use crate::{json, label};

/// How many of the hottest lines or instructions stand before a listing.
const HOTTEST: usize = 10;
const NARROWEST_NAME: usize = 40;
/// What stands before a call's target, but for the offset: a figure, arrows and a mnemonic.
const BEFORE_TARGET: usize = 24;

pub struct Listing<'a> {
    pub profile: &'a Profile,
    pub annotation: &'a Annotation,
    /// Show sample counts in place of shares.
    pub counts: bool,
    /// Show source lines among the instructions.
    pub source: bool,
    pub look: Look,
}

/// A line of the listing. Its texts are painted.
pub struct CodeLine {
    /// Its share or count. A heading has none.
    pub figure: Option<String>,
    pub text: String,
    /// An index into [`Annotation::instructions`].
    pub instruction: Option<usize>,
}

impl Listing<'_> {
    pub fn write_text(&self, out: &mut dyn Write) -> io::Result<()> {
        self.write_summary(out)?;
        self.code().iter().try_for_each(|CodeLine { figure, text, instruction }| match figure {
            Some(figure) if instruction.is_some() => writeln!(out, "{figure}      {text}"),
            Some(figure) => writeln!(out, "{figure}  {text}"),
            None => writeln!(out, "{text}"),
        })
    }

    /// The title, and the hottest lines or instructions.
    pub fn write_summary(&self, out: &mut dyn Write) -> io::Result<()> {
        self.write_title(out)?;
        let most = if self.annotation.has_code() { HOTTEST } else { usize::MAX };
        if self.annotation.weight.is_empty() {
            writeln!(out, "No sample was taken in its own code.")
        } else if self.annotation.hot_lines().is_empty() || !self.source {
            self.write_hot_instructions(out, most)
        } else {
            self.write_hot_lines(out, most)
        }
    }

    fn write_title(&self, out: &mut dyn Write) -> io::Result<()> {
        let Profile { recording, names } = self.profile;
        let &Annotation { function, event, weight, whole, .. } = self.annotation;
        let object = &names.objects[names.functions[function].object];
        let mut title = format!(" in {}", object.name);
        if recording.machines.len() > 1 {
            title += &format!(" of {}", recording.machines[object.machine].role);
        }
        let (samples, event) = (counted(weight.samples, "sample"), &recording.events[event].name);
        let figures =
            format!(": {samples}, {:.2}% of {}", weight.percent_of(whole), escaped(event));
        let name = self.fit(&label::function(names, Ok(function)), width(&title) + width(&figures));
        writeln!(out, "{}{figures}\n", self.look.paint_name(Tone::Strong, &(name + &title)))
    }

    /// A function's name, for a line of which so many cells are `taken`.
    fn fit(&self, name: &str, taken: usize) -> String {
        let room = self.look.narrowed(taken).width.unwrap_or(usize::MAX);
        shortened(name, room.max(NARROWEST_NAME)).into()
    }

    fn write_hot_lines(&self, out: &mut dyn Write, most: usize) -> io::Result<()> {
        let lines = || self.annotation.hot_lines().iter().take(most);
        let column = |heading, tone, cell: fn(&SourceLine) -> Option<String>| {
            let cells = lines().map(|line| (cell(line).unwrap_or_default(), tone));
            lines().any(|line| cell(line).is_some()).then(|| Column::names(heading, cells))
        };
        let columns = [
            Some(self.shares(lines().map(|line| line.weight))),
            column("Line", Tone::Advice, |line| Some(short_location(line))),
            column("Inlined from", Tone::Plain, |line| line.inlined.clone()),
            column("Source", Tone::Plain, |line| Some(line.text.as_ref()?.trim().into())),
        ];
        Grid::new(columns.into_iter().flatten().collect(), self.look).write(out)
    }

    fn write_hot_instructions(&self, out: &mut dyn Write, most: usize) -> io::Result<()> {
        let hot = self.annotation.instructions.iter().filter(|it| !it.weight.is_empty());
        let hot = hot.sorted_by_key(|it| std::cmp::Reverse(it.weight)).take(most).collect_vec();
        let offsets = hot.iter().map(|it| (format!("+{:#x}", it.offset), Tone::Faint));
        let mut columns =
            vec![self.shares(hot.iter().map(|it| it.weight)), Column::numbers("Offset", offsets)];
        if self.annotation.has_code() {
            let texts = hot.iter().map(|it| (it.text.clone().unwrap_or_default(), Tone::Plain));
            columns.push(Column::names("Instruction", texts));
        }
        Grid::new(columns, self.look).write(out)
    }

    /// Empty without the code's bytes.
    pub fn code(&self) -> Vec<CodeLine> {
        if !self.annotation.has_code() {
            return Vec::new();
        }
        let (look, mut host, mut lines, mut indices) = (self.look, None, Vec::new(), 0..);
        let offsets = self.annotation.instructions.iter().map(|instruction| instruction.offset);
        let room = format!("+{:#x}", offsets.max().unwrap_or(0)).len();
        for (line, run) in self.annotation.runs() {
            let Instruction { within, address, offset, .. } = run[0];
            if host.replace(within) != Some(within) {
                let start = format!(" at {:#x}", address.0.wrapping_sub(offset));
                let name = self.fit(&self.profile.names.functions[within].name, start.len());
                let heading = look.paint_name(Tone::Strong, &name) + &start;
                let bare = |text| CodeLine { figure: None, text, instruction: None };
                lines.extend([String::new(), heading].map(bare));
            }
            if let Some(line) = line.filter(|_| self.source) {
                let mut location = short_location(line);
                let inlined = line.inlined.as_ref().map(|name| self.fit(name, usize::MAX));
                location.extend(inlined.map(|name| format!(" in {name}")));
                let text = line.text.as_ref().map(|text| format!("  {}", escaped(text.trim())));
                let share = self.share(run.iter().map(|instruction| instruction.weight).sum());
                let location = look.paint_name(Tone::Advice, &location);
                let text = format!("{location}{}", text.unwrap_or_default());
                lines.push(CodeLine { figure: Some(share), text, instruction: None });
            }
            for Instruction { offset, text, target, weight, .. } in run {
                let offset = format!("{:>room$}", format!("+{offset:#x}"));
                let mut text = text.clone().unwrap_or("?".into());
                if let Some(name) = target {
                    text = text.replacen(name, &self.fit(name, BEFORE_TARGET + room), 1);
                }
                let text = format!("{}  {}", look.paint(Tone::Faint, &offset), escaped(&text));
                let (figure, instruction) = (Some(self.share(*weight)), indices.next());
                lines.push(CodeLine { figure, text, instruction });
            }
        }
        lines
    }

    fn cell(&self, weight: Weight) -> (String, Tone) {
        let percent = weight.percent_of(self.annotation.weight);
        let text = match weight.samples {
            _ if weight.is_empty() => " ".repeat(7),
            samples if self.counts => format!("{samples:7}"),
            _ => format!("{percent:6.2}%"),
        };
        (text, Tone::of_percent(percent))
    }

    fn share(&self, weight: Weight) -> String {
        let (text, tone) = self.cell(weight);
        self.look.paint(tone, &text).into()
    }

    fn shares(&self, weights: impl Iterator<Item = Weight>) -> Column {
        let heading = if self.counts { "Samples" } else { "Share" };
        Column::numbers(heading, weights.map(|it| self.cell(it)))
    }
}

/// Without its folders, which would push the source off the screen.
fn short_location(line: &SourceLine) -> String {
    label::line(&line.line).rsplit('/').next().unwrap_or_default().into()
}

pub fn write_json(
    out: &mut dyn Write,
    profile: &Profile,
    annotations: &[Annotation],
) -> io::Result<()> {
    let functions = annotations.iter().map(|annotation| annotation_json(profile, annotation));
    json::write_about(out, profile, [("functions", functions.collect())])
}

fn annotation_json(profile: &Profile, annotation: &Annotation) -> Value {
    let Profile { recording, names } = profile;
    let function = &names.functions[annotation.function];
    let object = &names.objects[function.object];
    let line = |SourceLine { line, inlined, text, weight }: &SourceLine| {
        json!({
            "file": &*line.file,
            "line": line.number,
            "inlined_from": inlined,
            "text": text,
            "samples": weight.samples,
            "period": weight.period,
        })
    };
    let instruction = |instruction: &Instruction| {
        let line = instruction.line.map(|index| &annotation.lines[index].line);
        json!({
            "address": instruction.address.to_string(),
            "sym": names.functions[instruction.within].name,
            "offset": instruction.offset,
            "text": instruction.text,
            "target": instruction.target,
            "file": line.map(|line| &*line.file),
            "line": line.map(|line| line.number),
            "samples": instruction.weight.samples,
            "period": instruction.weight.period,
        })
    };
    json!({
        "event": recording.events[annotation.event].name,
        "machine": recording.machines[object.machine].role.to_string(),
        "dso": object.name,
        "sym": function.name,
        "inlined": function.inlined,
        "samples": annotation.weight.samples,
        "period": annotation.weight.period,
        "lines": annotation.lines.iter().map(line).collect::<Value>(),
        "notes": annotation.notes.iter().map(json::note).collect::<Value>(),
        "instructions": annotation.instructions.iter().map(instruction).collect::<Value>(),
    })
}
