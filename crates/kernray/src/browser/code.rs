//! The annotation page: a function's source and instructions, with its calls and jumps to follow.

use std::cmp::Reverse;

use itertools::Itertools;
use kernray_model::{Annotation, Function, FunctionId, Instruction, Note, Profile};
use kernray_views::annotate::{CodeLine, Listing};
use kernray_views::{Look, Tone, notes};
use ratatui::text::Line;
use rustc_hash::FxHashMap;

use super::action::Action;
use super::cursor::Cursor;
use super::page::{Reply, around};
use super::paint::{marked, styled, wrapped, written};
use super::search::Search;

pub struct Code {
    annotation: Annotation,
    counts: bool,
    shows_source: bool,
    shows_arrows: bool,
    look: Look,
    /// The notes and the hottest lines, which stand above the listing.
    head: Vec<Line<'static>>,
    listing: Vec<CodeLine>,
    /// For each instruction: its line on the page, and the instruction here that it jumps to.
    rows: Vec<usize>,
    jumps: Vec<Option<usize>>,
    /// The jumps that were followed, the latest last.
    trail: Vec<usize>,
    pub cursor: Cursor,
    pub search: Search,
}

impl Code {
    pub fn new(profile: &Profile, annotation: Annotation, counts: bool, look: Look) -> Self {
        let instructions = annotation.instructions.iter().enumerate();
        let by_address: FxHashMap<_, _> =
            instructions.map(|(index, it)| ((it.within, it.address), index)).collect();
        let jump = |it: &Instruction| {
            let destination = it.destination.filter(|_| it.target.is_none())?;
            by_address.get(&(it.within, destination)).copied()
        };
        let jumps = annotation.instructions.iter().map(jump).collect();
        let (head, listing, rows, trail, cursor, search) = Default::default();
        let mut code = Self {
            annotation,
            counts,
            shows_source: true,
            shows_arrows: true,
            look,
            head,
            listing,
            rows,
            jumps,
            trail,
            cursor,
            search,
        };
        code.lay_out(profile, look);
        code
    }

    /// The cursor stays on its instruction, or goes from a source line to that one's first.
    pub fn lay_out(&mut self, profile: &Profile, look: Look) {
        let is_in_listing = self.cursor.at >= self.head.len() && !self.rows.is_empty();
        let followed = is_in_listing.then(|| self.rows.partition_point(|&it| it < self.cursor.at));
        let line_count = self.line_count();

        let (annotation, counts, source) = (&self.annotation, self.counts, self.shows_source);
        let listing = Listing { profile, annotation, counts, source, look: self.cursor.look(look) };
        let notes: Vec<&Note> = annotation.notes.iter().collect();
        let notes = written(|out| notes::write_all(out, &notes, look));
        let width = look.width.unwrap_or(usize::MAX);
        self.head = notes.lines().flat_map(|line| wrapped(&styled(line), width)).collect();
        self.head.extend(written(|out| listing.write_summary(out)).lines().map(styled));
        (self.listing, self.look) = (listing.code(), look);
        let rows = self.listing.iter().positions(|line| line.instruction.is_some());
        self.rows = rows.map(|row| self.head.len() + row).collect();

        let followed = followed.filter(|_| self.line_count() != line_count);
        if let Some(&row) = followed.and_then(|index| self.rows.get(index)) {
            self.cursor.carry_to(row);
        }
    }

    pub fn function(&self) -> FunctionId {
        self.annotation.function
    }

    pub fn line_count(&self) -> usize {
        self.head.len() + self.listing.len()
    }

    pub fn line(&self, row: usize) -> Line<'static> {
        let Some(index) = row.checked_sub(self.head.len()) else { return self.head[row].clone() };
        let CodeLine { figure, text, instruction } = &self.listing[index];
        let mark = instruction.map_or(String::new(), |index| format!("  {} ", self.mark(index)));
        let arrow = format!("{}{mark}", self.arrow(row));
        let figure = figure.as_deref();
        let line = styled(&figure.map_or(text.clone(), |figure| {
            format!("{figure} {}{text}", self.look.paint(Tone::Doubtful, &arrow))
        }));
        if self.matches(row) { marked(line) } else { line }
    }

    /// Which way an instruction branches, as in perf.
    fn mark(&self, index: usize) -> char {
        match self.jumps[index] {
            Some(to) if to > index => '↓',
            Some(_) => '↑',
            None if self.annotation.instructions[index].target.is_some() => '→',
            None => ' ',
        }
    }

    /// This row's part of the arrow from the jump under the cursor.
    fn arrow(&self, row: usize) -> &'static str {
        let jump = self.instruction().and_then(|index| self.jumps[index]);
        let Some(to) = jump.filter(|_| self.shows_arrows) else { return "  " };
        let (from, to) = (self.cursor.at, self.rows[to]);
        let (top, bottom) = (from.min(to), from.max(to));
        match row {
            _ if row < top || row > bottom => "  ",
            _ if top == bottom => "─►",
            _ if row == top && row == to => "┌►",
            _ if row == top => "┌─",
            _ if row == bottom && row == to => "└►",
            _ if row == bottom => "└─",
            _ => "│ ",
        }
    }

    /// The one under the cursor.
    fn instruction(&self) -> Option<usize> {
        self.rows.binary_search(&self.cursor.at).ok()
    }

    /// What Enter would do.
    pub fn way_on(&self) -> Option<&'static str> {
        match self.mark(self.instruction()?) {
            ' ' => None,
            '→' => Some("follow call"),
            _ => Some("follow jump"),
        }
    }

    pub fn act(&mut self, action: Action, profile: &Profile) -> Option<Reply> {
        match action {
            Action::Move(step) => self.cursor.step(step, self.line_count()),
            Action::Pan(rightwards) => self.pan(rightwards, profile),
            Action::Next | Action::Previous => self.visit(Some(action == Action::Next)),
            Action::Hottest => self.visit(None),
            Action::Search => self.search.restart(),
            Action::FindAgain(true) => return self.find(self.cursor.at + 1, true),
            Action::FindAgain(false) => return self.find(self.cursor.at, false),
            Action::Enter | Action::Expand => return self.follow(profile),
            Action::Source if self.annotation.lines.is_empty() => {
                return Some(Reply::Say("This code has no source lines".into()));
            }
            Action::Source => {
                self.shows_source ^= true;
                self.lay_out(profile, self.look);
            }
            Action::Arrows => self.shows_arrows ^= true,
            Action::Back if !self.search.text.is_empty() => self.search.text.clear(),
            Action::Back | Action::Collapse => match self.trail.pop() {
                Some(jump) => self.cursor.reveal(self.rows[jump]),
                None => return Some(Reply::Close),
            },
            Action::Close => return Some(Reply::Close),
            _ => {}
        }
        None
    }

    fn pan(&mut self, rightwards: bool, profile: &Profile) {
        // Only uncut lines tell how far there is to go.
        let left = std::mem::replace(&mut self.cursor.left, 1);
        self.lay_out(profile, self.look);
        let widest = self.cursor.shown(self.line_count()).map(|it| self.line(it).width()).max();
        self.cursor.left = left;
        self.cursor.pan(rightwards, widest.unwrap_or(0));
        self.lay_out(profile, self.look);
    }

    /// Goes through the sampled instructions, hottest first. From elsewhere, goes to the first.
    fn visit(&mut self, forwards: Option<bool>) {
        let weight = |index: usize| self.annotation.instructions[index].weight;
        let sampled = (0..self.rows.len()).filter(|&index| !weight(index).is_empty());
        let stops = sampled.sorted_by_key(|&index| Reverse(weight(index))).collect_vec();
        let here = stops.iter().position(|&stop| Some(stop) == self.instruction());
        let next = here.zip(forwards).map_or(0, |(here, way)| around(here, stops.len(), way));
        if let Some(&stop) = stops.get(next) {
            self.cursor.centre_on(self.rows[stop]);
        }
    }

    fn matches(&self, row: usize) -> bool {
        let line = row.checked_sub(self.head.len()).map(|index| &self.listing[index]);
        line.is_some_and(|CodeLine { text, instruction, .. }| {
            // A call's target may be shown shortened.
            let whole = instruction.and_then(|it| self.annotation.instructions[it].text.as_ref());
            self.search.finds(&styled(text).to_string())
                || whole.is_some_and(|it| self.search.finds(it))
        })
    }

    /// Goes to the first match from `start` on, or to the last before it, round the ends.
    pub fn find(&mut self, start: usize, forwards: bool) -> Option<Reply> {
        let mut ring = (start..self.line_count()).chain(0..start).filter(|&row| self.matches(row));
        match if forwards { ring.next() } else { ring.next_back() } {
            Some(row) => self.cursor.reveal(row),
            None if self.search.text.is_empty() => {}
            None => return Some(Reply::Say(format!("No line holds {}", self.search.text))),
        }
        None
    }

    fn follow(&mut self, profile: &Profile) -> Option<Reply> {
        let say = |text: &str| Some(Reply::Say(text.into()));
        let Some(index) = self.instruction() else { return say("This line is no instruction") };
        if let Some(to) = self.jumps[index] {
            self.trail.push(index);
            self.cursor.reveal(self.rows[to]);
            return None;
        }
        let instruction = &self.annotation.instructions[index];
        match (&instruction.target, instruction.destination) {
            (Some(name), _) => match callees(profile, instruction, name)[..] {
                [callee] => Some(Reply::Annotate(callee)),
                [] => say(&format!("No sample lies in {name}")),
                _ => say(&format!("Several functions are called {name}; choose one in the table")),
            },
            (None, Some(_)) => say("This leads out of the code that is shown"),
            (None, None) => say("This is no direct call or jump"),
        }
    }
}

/// The functions of the profile that an instruction may call by this name.
fn callees(profile: &Profile, instruction: &Instruction, name: &str) -> Vec<FunctionId> {
    let names = &profile.names;
    let home = names.functions[instruction.within].object;
    let imported = name.strip_suffix("@plt");
    let name = imported.unwrap_or(name);
    // A call that the linker has resolved stays in its file, unless it goes through the PLT.
    let is_local = imported.is_none() && instruction.destination.is_some();
    let answers = |it: &String| it.split('@').next() == Some(name) && !it.ends_with("@plt");
    let may_be_called = |function: &Function| {
        let is_in_reach = match is_local {
            true => function.object == home,
            false => names.objects[function.object].machine == names.objects[home].machine,
        };
        let is_named = answers(&function.name) || function.aliases.iter().any(answers);
        is_in_reach && is_named && !function.inlined
    };
    let all = names.functions.iter().positions(may_be_called).map(FunctionId::from);
    all.max_set_by_key(|&id| {
        let function = &names.functions[id];
        (function.object == home, Some(function.address) == instruction.destination)
    })
}
