//! What covers the table for a while: a page of text, or a menu.

use ratatui::text::Line;

use super::action::Action;
use super::cursor::{Cursor, Step};
use super::draw;
use super::paint::{styled, wrapped};
use super::zoom::Zoom;

pub enum Overlay {
    Page(Page),
    Menu(Menu),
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

/// Prose, which is wrapped, and then a listing, whose long lines are cut. Either may be empty.
pub struct Page {
    pub title: &'static str,
    prose: Vec<Line<'static>>,
    listing: Vec<Line<'static>>,
    /// Both, as they fit the screen.
    pub lines: Vec<Line<'static>>,
    pub cursor: Cursor,
    /// The lines that Tab visits, in order, counted from the end. With any, there is a cursor.
    pub stops: Vec<usize>,
}

impl Page {
    /// The texts are painted.
    pub fn new(title: &'static str, prose: &str, listing: &str, stops: Vec<usize>) -> Self {
        let [prose, listing] = [prose, listing].map(|text| text.lines().map(styled).collect());
        let (lines, cursor) = Default::default();
        let mut page = Self { title, prose, listing, lines, cursor, stops };
        page.fit_screen();
        page
    }

    pub fn fit_screen(&mut self) {
        let width = draw::size().width.into();
        let prose = self.prose.iter().flat_map(|line| wrapped(line, width));
        self.lines = prose.chain(self.listing.iter().cloned()).collect();
    }

    pub fn step(&mut self, step: Step) {
        let step_or_scroll = if self.stops.is_empty() { Cursor::scroll } else { Cursor::step };
        step_or_scroll(&mut self.cursor, step, self.lines.len());
    }

    /// From a line that is no stop, goes to the first.
    pub fn visit(&mut self, forwards: bool) {
        let line = |stop: &usize| self.lines.len().saturating_sub(stop + 1);
        let here = self.stops.iter().position(|stop| line(stop) == self.cursor.at);
        let next = here.map_or(0, |here| around(here, self.stops.len(), forwards));
        if let Some(stop) = self.stops.get(next) {
            self.cursor.centre_on(line(stop));
        }
    }
}

/// The next or the previous of `len` things in a ring.
pub fn around(index: usize, len: usize, forwards: bool) -> usize {
    (if forwards { index + 1 } else { index + len - 1 }) % len
}
