use kernray_model::query::{Direction, Query, Table};
use kernray_model::{EventId, Profile};

use rustc_hash::FxHashSet;

use super::Setup;
use super::cursor::Cursor;
use super::outline::Id;
use super::search::Search;
use super::zoom::Zoom;
use crate::options::table::keys;

/// All that the user chose. It outlasts a live profile.
#[derive(Default)]
pub struct Choices {
    pub event: EventId,
    pub children: bool,
    pub direction: Direction,
    pub zooms: Vec<Zoom>,
    pub is_relative: bool,
    pub search: Search,
    pub open: FxHashSet<Id>,
    pub cursor: Cursor,
    /// The line that the cursor follows when the lines change.
    pub followed: Option<Id>,
    pub liveness: Liveness,
    /// The answer to the last key, if it needs one. Not yet escaped.
    pub message: Option<String>,
}

#[derive(Default, PartialEq, Eq)]
pub enum Liveness {
    #[default]
    Recorded,
    Live,
    Frozen,
    Ended(String),
}

impl Choices {
    pub fn new(setup: &Setup, is_live: bool) -> Self {
        let (children, direction) = (setup.query.children, setup.graph.direction);
        let liveness = if is_live { Liveness::Live } else { Liveness::Recorded };
        Self { children, direction, liveness, is_relative: setup.query.relative, ..Self::default() }
    }

    /// The chosen event's table, and all the events that have one.
    pub fn run(&self, profile: &Profile, setup: &Setup) -> (Query, Table, Vec<EventId>) {
        let keys = keys(&setup.query.keys, profile.recording.machines.len());
        let mut query = Query {
            keys,
            children: self.children,
            graph: None,
            relative: false,
            ..setup.query.clone()
        };
        self.zooms.iter().for_each(|zoom| zoom.narrow(&mut query.filter));
        let tables = query.run(profile);
        let events: Vec<_> = tables.iter().map(|table| table.event).collect();
        let chosen = events.iter().position(|&event| event == self.event).unwrap_or(0);
        (query, tables.into_iter().nth(chosen).unwrap_or_default(), events)
    }
}
