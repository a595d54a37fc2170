//! Unwraps the streams of several guests.

use rustc_hash::FxHashMap;

use crate::stream::{Guest, Item, Parser, Record, Splitter};

/// Passes each guest record on, and then the items inside it. A guest record with a process id of 0
/// says that what follows belongs to no guest.
#[derive(Default)]
pub struct Unwrapper {
    streams: FxHashMap<i32, (Splitter, Parser)>,
    is_in_guest: bool,
}

impl Unwrapper {
    pub fn is_empty(&self) -> bool {
        self.streams.is_empty()
    }

    #[inline(always)]
    pub fn push(&mut self, item: &Item, each: &mut impl FnMut(&Item)) {
        if self.is_in_guest || matches!(item, Item::Record(Record::Guest(_))) {
            self.push_among_guests(item, each)
        } else {
            each(item)
        }
    }

    fn push_among_guests(&mut self, item: &Item, each: &mut dyn FnMut(&Item)) {
        let Item::Record(Record::Guest(guest)) = item else {
            // Damage between two guests' frames is no sign of another machine.
            if matches!(item, Item::Record(_) | Item::Plain(..)) {
                self.is_in_guest = false;
                each(&Item::Record(Record::Guest(Guest::default())));
            }
            return each(item);
        };
        self.is_in_guest = true;
        each(item);
        let (splitter, parser) = self.streams.entry(guest.pid).or_default();
        splitter.push(guest.bytes, |token| {
            parser.push(token, &mut |item| {
                if !matches!(item, Item::Record(Record::Guest(_))) {
                    each(&item);
                }
            })
        });
    }
}
