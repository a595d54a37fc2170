//! Which image lay where in one address space, and when.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use kernray_model::{
    BuildId, Image, ImageId, ImageKind, MachineId, ObjectKind, RuntimeAddress, Shift,
};
use rustc_hash::FxHashMap;

use crate::stream::clock::Moment;
use crate::stream::wire;

/// How far an image of unknown size is taken to reach.
const USUAL_REACH: u64 = 16 << 20;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Announcement {
    pub kind: wire::ImageKind,
    pub id: Option<BuildId>,
    pub name: String,
    pub start: u64,
    pub size: u64,
    pub shift: Option<u64>,
}

impl Announcement {
    pub fn range(&self) -> Range<u64> {
        self.start..self.start.saturating_add(self.size)
    }

    pub fn has_place(&self) -> bool {
        self.start != 0 || self.size != 0 || self.shift.is_some()
    }

    pub fn is_program(&self) -> bool {
        self.kind == wire::ImageKind::Program
    }

    pub fn image(&self, machine: MachineId, kind: ObjectKind) -> Image {
        let Range { start, end } = self.range();
        Image {
            machine,
            kind: ImageKind::Announced { kind, shift: self.shift.map(Shift) },
            path: self.name.clone(),
            build_id: self.id,
            range: RuntimeAddress(start)..RuntimeAddress(end),
        }
    }
}

/// Stays that overlap in their addresses never do in time.
pub struct Stay {
    pub what: Announcement,
    pub image: ImageId,
    during: Range<Moment>,
}

#[derive(Default)]
pub struct Space {
    /// In the order in which they were told.
    pub stays: Vec<Stay>,
    by_start: FxHashMap<u64, Vec<usize>>,
    /// Stretches by their first addresses, each with its last one and its latest stay.
    latest: BTreeMap<u64, (u64, usize)>,
}

impl Space {
    pub fn has(&self, what: &Announcement) -> bool {
        let last = self.by_start.get(&what.start).and_then(|stays| stays.last());
        last.map(|&it| &self.stays[it])
            .is_some_and(|it| it.during.end == Moment::NEVER && it.what == *what)
    }

    /// Ends at `moment` whatever it overlaps. With no `since`, it came as soon as its place was free.
    pub fn load(&mut self, what: Announcement, since: Option<Moment>, moment: Moment) {
        let (first, last) = (what.start, what.start.saturating_add(what.size.saturating_sub(1)));
        let mut start = since.unwrap_or(Moment::FIRST);
        while let Some((&from, &(to, stay))) = self.latest.range(..=last).next_back()
            && to >= first
        {
            self.latest.remove(&from);
            self.latest.extend((from < first).then(|| (from, (first - 1, stay))));
            self.latest.extend((to > last).then(|| (last + 1, (to, stay))));
            let during = &mut self.stays[stay].during;
            during.end = moment.clamp(during.start, during.end);
            start = start.max(during.end);
        }
        self.latest.insert(first, (last, self.stays.len()));
        self.by_start.entry(first).or_default().push(self.stays.len());
        self.stays.push(Stay { what, image: ImageId::default(), during: start..Moment::NEVER });
    }

    /// Word of an unloading may come after that of the next load.
    pub fn unload(&mut self, start: u64, moment: Moment) {
        let there = self.by_start.get(&start).map_or(&[][..], Vec::as_slice);
        let begun = there.partition_point(|&stay| self.stays[stay].during.start <= moment);
        if let Some(&stay) = there[..begun].last() {
            let during = &mut self.stays[stay].during;
            during.end = during.end.min(moment);
        }
    }
}

/// A space at one moment. Records come nearly in order of time, so it is moved and not rebuilt.
pub struct View<'a> {
    stays: &'a [Stay],
    /// When each stay comes (true) and goes, in order.
    changes: Vec<(Moment, bool, usize)>,
    done: usize,
    /// The stays that are present, by their starts: those of known size, and the others.
    sized: BTreeMap<u64, usize>,
    open_ended: BTreeMap<u64, usize>,
    programs: BTreeSet<usize>,
}

impl<'a> View<'a> {
    pub fn of(Space { stays, .. }: &'a Space) -> Self {
        let mut changes: Vec<_> = (stays.iter().enumerate())
            .filter(|(_, stay)| !stay.during.is_empty())
            .flat_map(|(index, it)| [(it.during.start, true, index), (it.during.end, false, index)])
            .collect();
        changes.sort_unstable();
        let (done, sized, open_ended, programs) = Default::default();
        Self { stays, changes, done, sized, open_ended, programs }
    }

    pub fn move_to(&mut self, moment: Moment) {
        while let Some(&(_, comes, stay)) = self.changes.get(self.done).filter(|it| it.0 <= moment)
        {
            self.set(stay, comes);
            self.done += 1;
        }
        while let Some(&(_, comes, stay)) =
            self.changes[..self.done].last().filter(|it| it.0 > moment)
        {
            self.set(stay, !comes);
            self.done -= 1;
        }
    }

    fn set(&mut self, stay: usize, is_present: bool) {
        let what = &self.stays[stay].what;
        let present = if what.size > 0 { &mut self.sized } else { &mut self.open_ended };
        if is_present {
            present.insert(what.start, stay);
            self.programs.extend(what.is_program().then_some(stay));
        } else {
            present.remove(&what.start);
            self.programs.remove(&stay);
        }
    }

    /// The first that was told.
    pub fn program(&self) -> Option<&'a Stay> {
        Some(&self.stays[*self.programs.first()?])
    }

    /// Of the stays that reach an address and that `may_hold` it, the one that starts nearest.
    pub fn find(&self, address: u64, may_hold: impl Fn(&Announcement) -> bool) -> Option<&'a Stay> {
        let stay = |(_, &index): (&u64, &usize)| &self.stays[index];
        let sized = self.sized.range(..=address).next_back().map(stay);
        let sized = sized.filter(|it| address - it.what.start < it.what.size && may_hold(&it.what));
        let near = || self.open_ended.range(address.saturating_sub(USUAL_REACH - 1)..=address);
        sized.or_else(|| near().rev().map(stay).find(|it| may_hold(&it.what)))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::stream::clock::Clock;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        /// A size of 0 stands for an unloading here.
        #[test]
        fn any_moment_shows_what_a_replay_up_to_it_would(
            steps in prop::collection::vec((0..24u64, 0..8u64), 1..40),
            visits in prop::collection::vec(any::<prop::sample::Index>(), 20),
        ) {
            let (mut space, mut clock, mut present) = (Space::default(), Clock::new(0), Vec::<Range<u64>>::new());
            let mut truths = Vec::new();
            for (start, size) in steps {
                let moment = clock.moment(None);
                if size == 0 {
                    space.unload(start, moment);
                    present.retain(|it| it.start != start);
                } else {
                    space.load(Announcement { start, size, ..Default::default() }, Some(moment), moment);
                    present.retain(|it| it.end <= start || it.start >= start + size);
                    present.push(start..start + size);
                }
                truths.push((moment, present.clone()));
            }
            let mut view = View::of(&space);
            for (moment, present) in visits.iter().map(|visit| visit.get(&truths)) {
                view.move_to(*moment);
                for address in 0..32 {
                    let found = view.find(address, |_| true).map(|stay| stay.what.range());
                    prop_assert_eq!(found.as_ref(), present.iter().find(|it| it.contains(&address)));
                }
            }
        }
    }
}
