//! A place in a stream, with all that it takes to read on from there.

use super::guests::Unwrapper;
use super::tracker::{Context, Tracker};
use crate::stream::decode::Depth;
use crate::stream::wire::Header;
use crate::stream::{Item, Parser, Record, Splitter};

/// The most bytes of an unfinished frame and line that are worth keeping for a fork.
const MAX_PENDING: usize = 16 << 10;

/// Both passes read through one, so they agree on every item and its context.
pub struct Cursor {
    splitter: Splitter,
    parser: Parser,
    unwrapper: Unwrapper,
    tracker: Tracker,
}

impl Cursor {
    pub fn new(first: Option<&Header>) -> Self {
        let (splitter, parser, unwrapper) = Default::default();
        Self { splitter, parser, unwrapper, tracker: Tracker::new(first) }
    }

    /// Whether its state is small. That of several guests' streams need not be.
    pub fn can_fork(&self) -> bool {
        self.unwrapper.is_empty() && self.splitter.pending() + self.parser.pending() <= MAX_PENDING
    }

    /// `is_checked` if all of the frames that it will meet are known to pass their checks.
    pub fn fork(&self, depth: Depth, is_checked: bool) -> Self {
        Self {
            splitter: self.splitter.fork(is_checked),
            parser: self.parser.fork(depth),
            unwrapper: Unwrapper::default(),
            tracker: self.tracker.clone(),
        }
    }

    pub fn push(&mut self, bytes: &[u8], each: &mut impl FnMut(&Item, Context)) {
        let Self { splitter, parser, unwrapper, tracker } = self;
        let each = &mut in_context(unwrapper, tracker, each);
        splitter.push(bytes, |token| parser.push(token, &mut |item| each(&item)));
    }

    /// Takes an item in place of its bytes, which were an unbroken frame or a whole line.
    #[inline(always)]
    pub fn push_item(&mut self, item: &Item, each: &mut impl FnMut(&Item, Context)) {
        let each = &mut in_context(&mut self.unwrapper, &mut self.tracker, each);
        if let Item::Record(Record::Sample(..)) = item {
            self.splitter.abandon(&mut |_| each(&Item::BadFrame));
            self.parser.has_frames = true;
        }
        each(item);
    }

    /// At the end of the stream.
    pub fn finish(&mut self, each: &mut impl FnMut(&Item, Context)) {
        let each = &mut in_context(&mut self.unwrapper, &mut self.tracker, each);
        self.parser.finish(&self.splitter, &mut |item| each(&item));
    }
}

#[inline(always)]
fn in_context(
    unwrapper: &mut Unwrapper,
    tracker: &mut Tracker,
    each: &mut impl FnMut(&Item, Context),
) -> impl FnMut(&Item) {
    #[inline(always)]
    |item| unwrapper.push(item, &mut |item| each(item, tracker.advance(item)))
}
