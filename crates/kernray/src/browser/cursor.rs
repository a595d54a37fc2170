//! A position in a list that is longer than the screen.

use std::ops::Range;

use kernray_views::Look;

use super::draw;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Up,
    Down,
    PageUp,
    PageDown,
    First,
    Last,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Cursor {
    pub at: usize,
    /// The first line on the screen.
    top: usize,
    /// How many lines fitted when it was last drawn.
    height: usize,
    /// How many cells of each line lie to the left of the screen.
    pub left: u16,
}

impl Cursor {
    pub fn step(&mut self, step: Step, len: usize) {
        if matches!(step, Step::PageUp | Step::PageDown) {
            self.top = self.stepped(self.top, step);
        }
        self.at = self.stepped(self.at, step).min(len.saturating_sub(1));
    }

    /// Scrolls the text, without a cursor.
    pub fn scroll(&mut self, step: Step, len: usize) {
        self.top = self.stepped(self.top, step).min(len.saturating_sub(self.height.max(1)));
        self.at = self.top;
    }

    /// Goes to a line and shows what lies around it.
    pub fn centre_on(&mut self, at: usize) {
        (self.at, self.top) = (at, at.saturating_sub(self.height / 2));
    }

    /// The same, unless the line is on the screen already.
    pub fn reveal(&mut self, at: usize) {
        if self.shown(usize::MAX).contains(&at) { self.at = at } else { self.centre_on(at) }
    }

    /// Follows its line to a new index, and keeps its place on the screen.
    pub fn carry_to(&mut self, at: usize) {
        (self.at, self.top) = (at, at.saturating_sub(self.at.saturating_sub(self.top)));
    }

    /// Scrolls sideways by a third of the screen, at most until the widest line ends on it.
    pub fn pan(&mut self, rightwards: bool, widest: usize) {
        let screen = draw::size().width;
        let most = u16::try_from(widest).unwrap_or(u16::MAX).saturating_sub(screen);
        let step = if rightwards { u16::saturating_add } else { u16::saturating_sub };
        self.left = step(self.left, screen.div_ceil(3)).min(most);
    }

    /// Once the user scrolls sideways, names are no longer cut to fit.
    pub fn look(&self, look: Look) -> Look {
        Look { width: look.width.filter(|_| self.left == 0), ..look }
    }

    /// The lines that were last drawn.
    pub fn shown(&self, len: usize) -> Range<usize> {
        self.top..len.min(self.top + self.height)
    }

    /// The lines to draw: they hold the cursor and move as little as they can.
    pub fn window(&mut self, len: usize, height: usize) -> Range<usize> {
        self.height = height;
        self.at = self.at.min(len.saturating_sub(1));
        let lowest = self.at.saturating_sub(height.saturating_sub(1));
        self.top = self.top.clamp(lowest, self.at).min(len.saturating_sub(height));
        self.shown(len)
    }

    fn stepped(&self, line: usize, step: Step) -> usize {
        match step {
            Step::Up => line.saturating_sub(1),
            Step::Down => line.saturating_add(1),
            Step::PageUp => line.saturating_sub(self.height),
            Step::PageDown => line.saturating_add(self.height),
            Step::First => 0,
            Step::Last => usize::MAX,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::Step::*;
    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn the_cursor_stays_on_a_screen_that_is_as_full_as_it_can_be(
            moves in prop::collection::vec((0..6_usize, 0..40_usize, 0..12_usize), 1..30),
        ) {
            let mut cursor = Cursor::default();
            for (step, len, height) in moves {
                cursor.step([Up, Down, PageUp, PageDown, First, Last][step], len);
                let window = cursor.window(len, height);
                prop_assert_eq!(window.len(), len.min(height));
                prop_assert!(window.is_empty() || window.contains(&cursor.at));
            }
        }
    }
}
