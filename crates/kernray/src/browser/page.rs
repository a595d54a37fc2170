//! What covers the table for a while: a page of text, a menu, an annotation or a flame graph.

use kernray_model::{FunctionId, ObjectId, Reason};
use ratatui::text::Line;

use super::action::Action;
use super::code::Code;
use super::cursor::Cursor;
use super::draw;
use super::flame::Flame;
use super::paint::{styled, wrapped};
use super::zoom::Zoom;

pub enum Overlay {
    Page(Page),
    Menu(Menu),
    Code(Box<Code>),
    Flame(Box<Flame>),
}

/// A function, or the code of an object that has no name for one reason.
pub type Subject = (ObjectId, Result<FunctionId, Reason>);

/// What an overlay asks of the session, in answer to a key.
pub enum Reply {
    Say(String),
    Close,
    Annotate(FunctionId),
    Explain(Subject),
    GoToRow(Subject),
}

pub struct Menu {
    /// Each with its words, which are not yet escaped.
    pub items: Vec<(String, Item)>,
    pub cursor: Cursor,
}

#[derive(Clone)]
pub enum Item {
    Act(Action),
    Zoom(Zoom),
}

/// Prose, which is wrapped.
pub struct Page {
    pub title: &'static str,
    prose: Vec<Line<'static>>,
    /// The same, as it fits the screen.
    pub lines: Vec<Line<'static>>,
    pub cursor: Cursor,
}

impl Page {
    /// The text is painted.
    pub fn new(title: &'static str, prose: &str) -> Self {
        let (lines, cursor) = Default::default();
        let mut page = Self { title, prose: prose.lines().map(styled).collect(), lines, cursor };
        page.fit_screen();
        page
    }

    pub fn fit_screen(&mut self) {
        let width = draw::size().width.into();
        self.lines = self.prose.iter().flat_map(|line| wrapped(line, width)).collect();
    }
}

/// The next or the previous of `len` things in a ring.
pub fn around(index: usize, len: usize, forwards: bool) -> usize {
    (if forwards { index + 1 } else { index + len - 1 }) % len
}
