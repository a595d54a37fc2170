//! What covers the table for a while: a page of text, or a menu.

use ratatui::text::Line;

use super::action::Action;
use super::cursor::{Cursor, Step};
use super::paint::{styled, wrapped};
use super::zoom::Zoom;

pub enum Cover {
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

pub struct Page {
    pub title: &'static str,
    text: Vec<Line<'static>>,
    /// The text as it fits the screen.
    pub lines: Vec<Line<'static>>,
    pub cursor: Cursor,
    /// The lines that Tab visits, in order. A page with any is a listing: it has a cursor, and
    /// its long lines are cut.
    stops: Vec<usize>,
}

impl Page {
    pub fn prose(title: &'static str, painted: &str, width: usize) -> Self {
        let mut page = Self::listing(title, painted, Vec::new(), 0);
        page.fit(width);
        page
    }

    pub fn listing(title: &'static str, painted: &str, stops: Vec<usize>, height: usize) -> Self {
        let text: Vec<_> = painted.trim_end().lines().map(styled).collect();
        let mut cursor = Cursor::default();
        cursor.centre_on(stops.first().copied().unwrap_or(0), height);
        Self { title, lines: text.clone(), text, cursor, stops }
    }

    pub fn is_listing(&self) -> bool {
        !self.stops.is_empty()
    }

    pub fn fit(&mut self, width: usize) {
        if !self.is_listing() {
            self.lines = self.text.iter().flat_map(|line| wrapped(line, width)).collect();
        }
    }

    pub fn step(&mut self, step: Step) {
        let step_or_scroll = if self.is_listing() { Cursor::step } else { Cursor::scroll };
        step_or_scroll(&mut self.cursor, step, self.lines.len());
    }

    /// From a line that is no stop, goes to the first.
    pub fn visit(&mut self, forwards: bool, height: usize) {
        let here = self.stops.iter().position(|&stop| stop == self.cursor.at);
        let next = here.map_or(0, |here| around(here, self.stops.len(), forwards));
        if let Some(&stop) = self.stops.get(next) {
            self.cursor.centre_on(stop, height);
        }
    }
}

/// The next or the previous of `len` things in a ring.
pub fn around(index: usize, len: usize, forwards: bool) -> usize {
    (if forwards { index + 1 } else { index + len - 1 }) % len
}
