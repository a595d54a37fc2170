//! What each key does to one profile.

use kernray_model::query::{Direction, Table};
use kernray_model::{EventId, FunctionId, Profile};
use kernray_symbols::Bindings;
use kernray_views::Look;
use ratatui::crossterm::event::KeyEvent;
use rustc_hash::FxHashSet;

use super::action::{self, Action};
use super::choices::{Choices, Liveness};
use super::outline::{Id, Line, Outline};
use super::page::{Item, Overlay, Reply, Subject, around};
use super::paint::styled;
use super::search::Edit;
use super::zoom::{Level, Zoom};
use super::{Setup, draw};
use crate::output;

/// What a session cannot do by itself.
pub enum Request {
    Quit,
    Zero,
    /// It may take long enough to be announced first.
    Annotate(FunctionId),
}

pub struct Session<'a> {
    pub profile: &'a Profile,
    pub bindings: &'a Bindings,
    pub setup: &'a Setup,
    pub choices: Choices,
    pub outline: Outline<'a>,
    /// Those that have samples.
    pub events: Vec<EventId>,
    /// What covers the table, the topmost last.
    pub overlays: Vec<Overlay>,
    pub look: Look,
}

impl<'a> Session<'a> {
    pub fn new(
        profile: &'a Profile,
        bindings: &'a Bindings,
        setup: &'a Setup,
        choices: Choices,
    ) -> Self {
        let look = look();
        let (query, table, events) = choices.run(profile, setup);
        let outline = Outline::new(profile, setup, &choices, query, table, look);
        let mut session =
            Self { profile, bindings, setup, choices, outline, events, overlays: Vec::new(), look };
        session.lay_out();
        session
    }

    pub fn into_choices(mut self) -> Choices {
        // At the top, the cursor stays there while the rows change places.
        self.choices.followed =
            self.line().filter(|_| self.choices.cursor.at > 0).map(|line| line.id);
        self.choices
    }

    /// Whether a newer profile must wait.
    pub fn holds_still(&self) -> bool {
        self.choices.liveness == Liveness::Frozen || !self.overlays.is_empty()
    }

    pub fn line(&self) -> Option<&Line> {
        self.outline.lines.get(self.choices.cursor.at)
    }

    pub fn fit_screen(&mut self) {
        let look = look();
        if look.width != self.look.width {
            self.look = look;
            self.redraw(|_| {});
            for overlay in &mut self.overlays {
                match overlay {
                    Overlay::Page(page) => page.fit_screen(),
                    Overlay::Code(code) => code.lay_out(self.profile, look),
                    Overlay::Flame(flame) => flame.lay_out(self.profile, look.width.unwrap_or(0)),
                    Overlay::Menu(_) => {}
                }
            }
        }
    }

    pub fn press(&mut self, key: KeyEvent) -> Option<Request> {
        self.choices.message = None;
        if self.type_in(key) {
            return None;
        }
        let reply = match (Action::of(key)?, self.overlays.last_mut()) {
            (Action::Quit, _) => return Some(Request::Quit),
            (action, None)
            | (action @ Action::Help, Some(Overlay::Code(_) | Overlay::Flame(_))) => {
                return self.act(action);
            }
            (action, Some(Overlay::Code(code))) => code.act(action, self.profile)?,
            (action, Some(Overlay::Flame(flame))) => flame.act(action, self.profile)?,
            (Action::Move(step), Some(Overlay::Page(page))) => {
                page.cursor.scroll(step, page.lines.len());
                return None;
            }
            (Action::Move(step), Some(Overlay::Menu(menu))) => {
                menu.cursor.step(step, menu.items.len());
                return None;
            }
            (Action::Enter | Action::Expand, Some(Overlay::Menu(menu))) => {
                let (_, item) = menu.items.get(menu.cursor.at)?.clone();
                self.overlays.pop();
                match item {
                    Item::Act(action) => return self.act(action),
                    Item::Zoom(zoom) => self.zoom_in(zoom),
                }
                return None;
            }
            (Action::Close | Action::Back | Action::Collapse | Action::Enter, _) => Reply::Close,
            (action @ Action::Help, _) | (action, Some(Overlay::Menu(_))) => {
                self.overlays.pop();
                return self.act(action);
            }
            _ => return None,
        };
        self.answer(reply)
    }

    fn answer(&mut self, reply: Reply) -> Option<Request> {
        match reply {
            Reply::Say(message) => self.say(message),
            Reply::Close => _ = self.overlays.pop(),
            Reply::Annotate(function) => return Some(Request::Annotate(function)),
            Reply::Explain((object, function)) => self.explain(object, Some(function)),
            Reply::GoToRow(subject) => self.go_to_row(Some(subject)),
        }
        None
    }

    /// Returns whether the key was for a search.
    fn type_in(&mut self, key: KeyEvent) -> bool {
        let edit = match self.overlays.last_mut() {
            Some(Overlay::Code(code)) => code.search.press(key),
            Some(Overlay::Flame(flame)) => flame.search.press(key),
            _ => self.choices.search.press(key),
        };
        match (edit, self.overlays.last_mut()) {
            (Edit::None, _) => return false,
            (_, Some(Overlay::Code(code))) => {
                if let Some(reply) = code.find(code.cursor.at, true) {
                    self.answer(reply);
                }
            }
            (Edit::Finished, _) => {}
            (Edit::Changed, Some(Overlay::Flame(flame))) => flame.find(self.profile),
            (Edit::Changed, _) => {
                self.choices.cursor.at = 0;
                self.lay_out();
            }
        }
        true
    }

    fn act(&mut self, action: Action) -> Option<Request> {
        let is_open = self.line().and_then(|line| line.is_open);
        let is_live = matches!(self.choices.liveness, Liveness::Live | Liveness::Frozen);
        match action {
            Action::Move(step) => self.choices.cursor.step(step, self.outline.lines.len()),
            Action::Pan(rightwards) => self.pan(rightwards),
            Action::Enter | Action::Toggle | Action::Expand if is_open == Some(false) => {
                self.open(true)
            }
            Action::Enter | Action::Toggle | Action::Collapse if is_open == Some(true) => {
                self.open(false)
            }
            Action::Enter | Action::Menu => self.offer_actions(),
            Action::Collapse => self.climb(),
            Action::Toggle
            | Action::Expand
            | Action::ExpandFully
            | Action::ExpandAll
            | Action::Invert
            | Action::Reorder
            | Action::Flames
                if !self.outline.has_stacks =>
            {
                self.say(if self.setup.has_read_stacks {
                    "These samples have no call stacks; record them with -g"
                } else {
                    "No call stacks were read; leave out -g none"
                });
            }
            Action::Toggle | Action::Expand => {}
            Action::ExpandFully => self.open_fully(),
            Action::ExpandAll => {
                let ids = self.outline.all_but_the_lightest();
                self.refold(|open| open.extend(ids));
            }
            Action::CollapseAll => self.refold(FxHashSet::clear),
            Action::Invert => self.redraw(|choices| {
                let is_up = choices.direction == Direction::Up;
                choices.direction = if is_up { Direction::Down } else { Direction::Up };
            }),
            Action::Reorder => {
                self.change(|choices| {
                    choices.children ^= true;
                    choices.direction =
                        if choices.children { Direction::Down } else { Direction::Up };
                });
                self.choices.cursor.at = 0;
            }
            Action::GoToRow => self.go_to_row(self.subject()),
            Action::Search => self.choices.search.is_typing = true,
            Action::Zoom(level) => self.zoom(level),
            Action::Back if !self.choices.search.text.is_empty() => {
                self.choices.search.text.clear();
                self.refold(|_| {});
            }
            Action::Back if self.choices.zooms.is_empty() => {
                self.say("There is no zoom to leave; q quits")
            }
            Action::Back => self.change(|choices| _ = choices.zooms.pop()),
            Action::Relative => self.redraw(|choices| choices.is_relative ^= true),
            Action::Next | Action::Previous => self.switch_event(action == Action::Next),
            Action::Annotate => match self.subject() {
                Some((_, Ok(function))) => return Some(Request::Annotate(function)),
                Some(_) => self.say("Without a name there is no function to annotate; w says why"),
                None => self.say("This line is no function; sort by sym to annotate"),
            },
            Action::FindAgain(_) | Action::Hottest | Action::Source | Action::Arrows => {
                self.say("This key is for an annotation, which a opens")
            }
            Action::Flames => self.show_flames(),
            Action::Why => self.explain_line(),
            Action::Findings => self.show_findings(),
            Action::Header => self.show_header(),
            Action::Help => self.show_text("Keys", &action::help(self.look)),
            Action::Freeze | Action::Zero if !is_live => self.say("This view is not live"),
            Action::Freeze if self.choices.liveness == Liveness::Live => {
                self.choices.liveness = Liveness::Frozen
            }
            Action::Freeze => self.choices.liveness = Liveness::Live,
            Action::Zero => {
                self.say("The next refresh starts afresh");
                return Some(Request::Zero);
            }
            Action::Close | Action::Quit => return Some(Request::Quit),
        }
        None
    }

    pub fn say(&mut self, message: impl Into<String>) {
        self.choices.message = Some(message.into());
    }

    fn open(&mut self, is_open: bool) {
        let Some(id) = self.line().map(|line| line.id) else { return };
        self.refold(|open| _ = if is_open { open.insert(id) } else { open.remove(&id) });
        let at = self.choices.cursor.at;
        if is_open && self.outline.lines.get(at + 1).is_none_or(|next| next.depth() == 0) {
            self.refold(|open| _ = open.remove(&id));
            let (lacking, other) = match self.choices.direction {
                Direction::Down => ("callees", "callers"),
                Direction::Up => ("callers", "callees"),
            };
            self.say(format!("No {lacking} were sampled; c shows {other}"));
        }
    }

    fn open_fully(&mut self) {
        if self.line().is_some() {
            let subtree = self.outline.subtree(self.choices.cursor.at);
            self.refold(|open| {
                if subtree.iter().all(|id| open.contains(id)) {
                    subtree.iter().for_each(|id| _ = open.remove(id));
                } else {
                    open.extend(subtree);
                }
            });
        }
    }

    /// To the open line that this one hangs under.
    fn climb(&mut self) {
        let Some(mut depth) = self.line().map(Line::depth) else { return };
        let is_open_ancestor = |line: &Line| {
            let is_ancestor = line.depth() < depth;
            depth = depth.min(line.depth());
            is_ancestor && line.is_open == Some(true)
        };
        let at = &mut self.choices.cursor.at;
        *at = self.outline.lines[..*at].iter().rposition(is_open_ancestor).unwrap_or(*at);
    }

    fn pan(&mut self, rightwards: bool) {
        let left = self.choices.cursor.left;
        if left == 0 {
            // Only uncut lines tell how far there is to go.
            self.redraw(|choices| choices.cursor.left = 1);
        }
        let Self { outline, choices: Choices { cursor, .. }, .. } = self;
        let width = |index: usize| styled(&outline.text(&outline.lines[index])).width();
        let widest = cursor.shown(outline.lines.len()).map(width).max().unwrap_or(0);
        cursor.left = left;
        cursor.pan(rightwards, widest);
        if cursor.left == 0 {
            self.redraw(|_| {});
        }
    }

    fn go_to_row(&mut self, subject: Option<Subject>) {
        let Some(id) = subject.and_then(|it| self.outline.own_row(it, self.line())) else {
            return self.say("This function has no row of its own here");
        };
        self.choices.search.text.clear();
        self.choices.followed = Some(id);
        self.overlays.clear();
        self.lay_out();
    }

    fn switch_event(&mut self, forwards: bool) {
        let shown = self.events.iter().position(|&event| event == self.outline.table.event);
        let Some(shown) = shown.filter(|_| self.events.len() > 1) else {
            return self.say("There is no other event with samples");
        };
        let event = self.events[around(shown, self.events.len(), forwards)];
        self.change(|choices| choices.event = event);
        self.choices.cursor.at = 0;
    }

    /// In, or out if there is a zoom of this level already.
    fn zoom(&mut self, level: Level) {
        match self.choices.zooms.iter().position(|zoom| zoom.level() == level) {
            Some(index) => self.change(|choices| _ = choices.zooms.remove(index)),
            None => self.offer_zooms(level),
        }
    }

    pub fn zoom_in(&mut self, zoom: Zoom) {
        self.change(|choices| choices.zooms.push(zoom));
    }

    /// Makes a choice that needs the query to run again.
    fn change(&mut self, choose: impl FnOnce(&mut Choices)) {
        self.choices.followed = self.line().map(|line| self.outline.row_id(line));
        self.choices.cursor.at = 0;
        choose(&mut self.choices);
        let (query, table, events) = self.choices.run(self.profile, self.setup);
        self.outline =
            Outline::new(self.profile, self.setup, &self.choices, query, table, self.look);
        self.events = events;
        self.lay_out();
    }

    /// Makes a choice that only shows the same table in another way.
    fn redraw(&mut self, choose: impl FnOnce(&mut Choices)) {
        self.in_place(|Self { profile, setup, choices, outline, look, .. }| {
            choose(choices);
            let table = Table { base: outline.all, ..std::mem::take(&mut outline.table) };
            *outline = Outline::new(profile, setup, choices, outline.query.clone(), table, *look);
        });
    }

    fn refold(&mut self, fold: impl FnOnce(&mut FxHashSet<Id>)) {
        self.in_place(|session| fold(&mut session.choices.open));
    }

    /// The cursor stays on its line through the change, or else on that line's row.
    fn in_place(&mut self, change: impl FnOnce(&mut Self)) {
        let (line, row) = self.line().map(|line| (line.id, self.outline.row_id(line))).unzip();
        change(self);
        self.choices.followed = row;
        self.lay_out();
        self.follow(line);
    }

    fn lay_out(&mut self) {
        self.outline.lay_out(&self.choices.search.text, &self.choices.open);
        let followed = self.choices.followed.take();
        self.follow(followed);
    }

    fn follow(&mut self, id: Option<Id>) {
        let (lines, at) = (&self.outline.lines, &mut self.choices.cursor.at);
        let found = lines.iter().position(|line| Some(line.id) == id);
        *at = found.unwrap_or(*at).min(lines.len().saturating_sub(1));
    }
}

/// The screen's own width counts here, whatever `COLUMNS` says.
fn look() -> Look {
    Look { width: Some(draw::size().width.into()), ..output::look() }
}
