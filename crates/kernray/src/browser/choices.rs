use kernray_model::query::{Direction, Graph, Query, Table};
use kernray_model::{EventId, Profile};
use kernray_views::Look;
use rustc_hash::FxHashSet;

use super::Setup;
use super::cursor::Cursor;
use super::outline::{Id, Outline};
use super::zoom::Zoom;
use crate::options::table::keys;

/// All that the user chose. It outlasts a live profile.
pub struct Choices {
    pub event: EventId,
    pub children: bool,
    pub direction: Direction,
    pub zooms: Vec<Zoom>,
    pub is_relative: bool,
    pub search: String,
    pub is_typing: bool,
    pub open: FxHashSet<Id>,
    pub cursor: Cursor,
    /// The line that the cursor follows when the lines change.
    pub followed: Option<Id>,
    pub liveness: Liveness,
    /// The answer to the last key, if it needs one. Not yet escaped.
    pub message: Option<String>,
}

#[derive(PartialEq, Eq)]
pub enum Liveness {
    Recorded,
    Live,
    Frozen,
    Ended(String),
}

impl Choices {
    pub fn new(setup: &Setup, is_live: bool) -> Self {
        Self {
            event: EventId(0),
            children: setup.query.children,
            direction: setup.graph.direction,
            zooms: Vec::new(),
            is_relative: false,
            search: String::new(),
            is_typing: false,
            open: FxHashSet::default(),
            cursor: Cursor::default(),
            followed: None,
            liveness: if is_live { Liveness::Live } else { Liveness::Recorded },
            message: None,
        }
    }

    pub fn end(&mut self, why: String) {
        self.liveness = Liveness::Ended(why);
    }

    /// The chosen event's table, and all the events that have one.
    pub fn run(&self, profile: &Profile, setup: &Setup) -> (Query, Table, Vec<EventId>) {
        let keys = keys(&setup.query.keys, profile.recording.machines.len());
        let mut query = Query { keys, children: self.children, graph: None, ..setup.query.clone() };
        self.zooms.iter().for_each(|zoom| zoom.narrow(&mut query.filter));
        let tables = query.run(profile);
        let events: Vec<_> = tables.iter().map(|table| table.event).collect();
        let chosen = events.iter().position(|&event| event == self.event).unwrap_or(0);
        (query, tables.into_iter().nth(chosen).unwrap_or_default(), events)
    }

    pub fn outline<'a>(
        &self,
        profile: &'a Profile,
        setup: &Setup,
        query: Query,
        table: Table,
        look: Look,
    ) -> Outline<'a> {
        let graph = Graph { direction: self.direction, ..setup.graph };
        Outline::new(profile, setup, query, table, graph, self.is_relative, look)
    }
}
