//! What a record takes from those before it: its guest, boot, header and moment.

use std::collections::BTreeMap;
use std::mem::replace;
use std::sync::Arc;

use crate::stream::clock::{Clock, Moment, RebootDetector};
use crate::stream::wire::Header;
use crate::stream::{Exit, Item, Record};

/// The number of the header that stands for none, which samples in text have.
pub const NO_HEADER: usize = 0;
/// The first header also describes what came before it, and so has two numbers.
const BEFORE_FIRST_HEADER: usize = 1;

/// Targets, boots and headers are numbered in the order in which they come.
pub struct Context {
    /// The process of its VMM, if its target is one guest of several; else 0.
    pub guest: i32,
    pub target: usize,
    pub boot: usize,
    pub header: usize,
    pub moment: Moment,
    /// Its number in the whole stream, which orders samples of equal times.
    pub order: u32,
    /// Where a sample's stack goes on in the VMM.
    pub exit: Option<Arc<Exit>>,
}

#[derive(Clone)]
pub struct Tracker {
    /// Whose records come now. `None` before the first.
    guest: Option<i32>,
    current: Target,
    others: BTreeMap<i32, Target>,
    items: u32,
    latest_boot: usize,
    latest_header: usize,
    /// Of each guest's next sample. Every part of the stream keeps a tracker, so they are shared.
    exits: BTreeMap<i32, Arc<Exit>>,
}

#[derive(Clone, Default)]
struct Target {
    number: usize,
    boot: usize,
    header: usize,
    clock: Clock,
    detector: RebootDetector,
}

impl Tracker {
    pub fn new(first: Option<&Header>) -> Self {
        let clock = Clock::new(first.map_or(0, |header| header.clock_bits));
        let current = Target { header: BEFORE_FIRST_HEADER, clock, ..Target::default() };
        let (guest, others, exits) = Default::default();
        Self {
            guest,
            items: 0,
            latest_boot: 0,
            latest_header: current.header,
            current,
            others,
            exits,
        }
    }

    #[inline(always)]
    pub fn advance(&mut self, item: &Item) -> Context {
        let (time, exit) = match item {
            Item::Record(Record::Sample(sample, _)) => {
                let guest = *self.guest.get_or_insert(0);
                let exit = if self.exits.is_empty() { None } else { self.exits.remove(&guest) };
                (Some(sample.time), exit)
            }
            _ => (self.follow(item), None),
        };
        let Target { number: target, boot, header, ref mut clock, .. } = self.current;
        let header = if matches!(item, Item::Plain(..)) { NO_HEADER } else { header };
        let (guest, moment) = (self.guest.unwrap_or(0), clock.moment(time));
        self.items = self.items.wrapping_add(1);
        Context { guest, target, boot, header, moment, order: self.items, exit }
    }

    /// Returns the item's time, if it has one.
    fn follow(&mut self, item: &Item) -> Option<u64> {
        match item {
            Item::Record(Record::Guest(guest)) => self.switch_to(guest.pid),
            Item::Record(_) | Item::Plain(..) => _ = self.guest.get_or_insert(0),
            // Its own sample may be what was lost.
            Item::BadFrame => self.exits.clear(),
            _ => {}
        }
        let Item::Record(record) = item else { return None };
        match record {
            Record::Header(header) => self.header(header),
            &Record::Exit(exit) => _ = self.exits.insert(self.guest?, exit.clone().into()),
            Record::Span(span) => return Some(span.time),
            Record::Load(load) => return load.time,
            Record::Unload(unload) => return unload.time,
            Record::Task(task) => return task.time,
            Record::Map(map) => return map.time,
            _ => {}
        }
        None
    }

    fn header(&mut self, header: &Header) {
        let target = &mut self.current;
        if target.detector.is_reboot(header) {
            self.latest_boot += 1;
            (target.boot, target.clock) = (self.latest_boot, Clock::default());
        }
        self.latest_header += 1;
        (target.header, target.clock.bits) = (self.latest_header, header.clock_bits);
    }

    /// Until its own header comes, a new guest goes by that of the one before.
    fn switch_to(&mut self, guest: i32) {
        let Some(before) = self.guest.replace(guest).filter(|&it| it != guest) else { return };
        let next = self.others.remove(&guest).unwrap_or_else(|| {
            self.latest_boot += 1;
            Target {
                number: self.others.len() + 1,
                boot: self.latest_boot,
                header: self.current.header,
                clock: Clock::new(self.current.clock.bits),
                detector: RebootDetector::default(),
            }
        });
        self.others.insert(before, replace(&mut self.current, next));
    }
}
