//! The pages and menus about the line under the cursor.

use kernray_model::query::{Cell, Key, Query, Row};
use kernray_model::{FunctionId, ObjectId, Reason};
use kernray_symbols::Annotator;
use kernray_views::{explain, header, notes};

use super::action::Action;
use super::code::Code;
use super::cursor::Cursor;
use super::flame::Flame;
use super::page::{Item, Menu, Overlay, Page, Subject};
use super::paint::written;
use super::session::Session;
use super::zoom::{Level, Zoom};

impl Session<'_> {
    pub fn show_text(&mut self, title: &'static str, painted: &str) {
        self.overlays.push(Overlay::Page(Page::new(title, painted)));
    }

    pub fn show_header(&mut self) {
        let text = written(|out| header::write_text(out, &self.profile.recording));
        let facts: Vec<_> = text.lines().filter_map(|line| line.strip_prefix("# ")).collect();
        self.show_text("The recording", &facts.join("\n"));
    }

    pub fn show_findings(&mut self) {
        let all = self.profile.notes();
        if all.is_empty() {
            return self.say("There are no warnings or notes");
        }
        self.show_text("Findings", &written(|out| notes::write_all(out, &all, self.look)));
    }

    pub fn explain_line(&mut self) {
        let about = |line| Some((self.outline.object(line)?, self.outline.function(line)));
        match self.line().and_then(about) {
            Some((object, function)) => self.explain(object, function),
            None => self.show_findings(),
        }
    }

    pub fn explain(&mut self, object: ObjectId, function: Option<Result<FunctionId, Reason>>) {
        let title = match function {
            Some(Err(_)) => "Why there is no name",
            _ => "Where names came from",
        };
        let text =
            written(|out| explain::write_row(out, self.profile, object, function, self.look));
        self.show_text(title, &text);
    }

    /// The function of the line under the cursor.
    pub fn subject(&self) -> Option<Subject> {
        let line = self.line()?;
        self.outline.object(line).zip(self.outline.function(line))
    }

    pub fn annotate(&mut self, function: FunctionId) {
        let Self { profile, bindings, setup, outline, look, .. } = self;
        let annotator = Annotator::new(profile, bindings, setup.style, &outline.query.filter);
        let annotation =
            annotator.with_source_from(&setup.roots).annotate(function, outline.table.event);
        let code = Code::new(profile, annotation, setup.layout.counts, *look);
        self.overlays.push(Overlay::Code(code.into()));
        self.choices.message = None;
    }

    pub fn show_flames(&mut self) {
        let (table, width) = (&self.outline.table, self.look.width.unwrap_or_default());
        let selection = self.outline.query.filter.select(self.profile);
        match Flame::new(&selection, table.event, table.base, width) {
            Some(flame) => self.overlays.push(Overlay::Flame(flame.into())),
            None => self.say("No sample was taken here"),
        }
    }

    pub fn offer_actions(&mut self) {
        let Some(line) = self.line() else { return };
        let function = self.outline.function(line);
        let mut items = Vec::new();
        let mut offer = |words: &str, action| items.push((words.into(), Item::Act(action)));
        match function {
            Some(Ok(_)) => {
                offer("Annotate (a)", Action::Annotate);
                offer("Where did this name come from? (w)", Action::Why);
            }
            Some(Err(_)) => offer("Why is there no name? (w)", Action::Why),
            None => offer("Findings (W)", Action::Findings),
        }
        for level in [Level::Machine, Level::Object, Level::Thread] {
            let toggle = Item::Act(Action::Zoom(level));
            if let Some(zoom) = self.choices.zooms.iter().find(|zoom| zoom.level() == level) {
                items.push((format!("Zoom out of {zoom}"), toggle));
            } else if level == Level::Thread {
                items.push(("Zoom to a thread or command (t)".into(), toggle));
            } else if level != Level::Machine || self.profile.recording.machines.len() > 1 {
                items.extend(self.zooms(level).into_iter().map(zoom_item));
            }
        }
        self.offer(items);
    }

    pub fn offer_zooms(&mut self, level: Level) {
        let mut zooms = self.zooms(level);
        match (zooms.len(), level) {
            (0, Level::Thread) => self.say("No thread was recorded for this line"),
            (0, _) => self.say("This line does not lie in one object; sort by dso or sym"),
            (1, _) => self.zoom_in(zooms.remove(0).0),
            _ => self.offer(zooms.into_iter().map(zoom_item).collect()),
        }
    }

    fn offer(&mut self, items: Vec<(String, Item)>) {
        self.overlays.push(Overlay::Menu(Menu { items, cursor: Cursor::default() }));
    }

    /// What the line lies in, each with the line's share there if it has several.
    fn zooms(&self, level: Level) -> Vec<(Zoom, Option<f64>)> {
        let object = self.line().and_then(|line| self.outline.object(line));
        let object = object.map(|id| &self.profile.names.objects[id]);
        let machine = object.map(|object| self.profile.recording.machines[object.machine].role);
        let role = |cell: &Cell| if let Cell::Machine(role) = *cell { Some(role) } else { None };
        let zoom = match level {
            Level::Kernel => Some(Zoom::Kernel),
            Level::Machine => {
                machine.or_else(|| self.cells().iter().find_map(role)).map(Zoom::Machine)
            }
            Level::Object => object.zip(machine).map(|(object, machine)| Zoom::Object {
                machine,
                name: object.name.clone(),
                path: object.path.clone(),
            }),
            Level::Thread => return self.threads(),
        };
        zoom.map(|zoom| (zoom, None)).into_iter().collect()
    }

    /// The row's command, unless just one thread has that name, and the threads that ran the row.
    fn threads(&self) -> Vec<(Zoom, Option<f64>)> {
        let (recording, shown) = (&self.profile.recording, &self.outline.table);
        let keys = [&self.outline.query.keys[..], &[Key::Comm, Key::Tid]].concat();
        let mut query = Query { keys, percent_limit: 0.0, ..self.outline.query.clone() };
        for cell in self.cells() {
            if let Cell::Comm(comm) = cell {
                query.filter.comms = vec![recording.comms[*comm].clone()];
            }
        }
        let tables = query.run(self.profile).into_iter().filter(|table| table.event == shown.event);
        let thread = |row: Row| match *row.cells.strip_prefix(self.cells())? {
            [Cell::Comm(comm), Cell::Number(tid @ 0..)] => {
                Some((comm, tid, row.total.percent_of(shown.base)))
            }
            _ => None,
        };
        let threads: Vec<_> = tables.flat_map(|table| table.rows).filter_map(thread).collect();
        let mut tasks = recording.samples.iter().map(|sample| recording.task(sample));
        let command = threads.first().filter(|&&(comm, tid, _)| {
            self.cells().contains(&Cell::Comm(comm))
                && tasks.any(|task| task.comm == comm && task.tid != tid)
        });
        let command =
            command.map(|&(comm, ..)| (Zoom::Command(recording.comms[comm].clone()), None));
        let threads = threads.iter().map(|&(comm, tid, percent)| {
            (Zoom::Thread { tid, command: recording.comms[comm].clone() }, Some(percent))
        });
        command.into_iter().chain(threads).collect()
    }

    /// Those of the row that the cursor is on or under.
    fn cells(&self) -> &[Cell] {
        self.line().map_or(&[], |line| &self.outline.table.rows[line.row].cells)
    }
}

fn zoom_item((zoom, percent): (Zoom, Option<f64>)) -> (String, Item) {
    let share = percent.map_or(String::new(), |percent| format!(", {percent:.2}%"));
    (format!("Zoom to {zoom}{share}"), Item::Zoom(zoom))
}
