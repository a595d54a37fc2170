//! From one poll of the modules to the next: whose code may have run where, and from when.

use std::ops::Range;

use kernray_model::UNKNOWN_MODULE;

use super::Region;

/// What the polls so far have shown.
pub(super) struct Tracker {
    pub loaded: Vec<Region>,
    /// The last poll was taken at some time in this range.
    pub polled: Range<u64>,
}

impl Tracker {
    /// Takes the result of a poll, and returns the maps that it adds to the recording.
    pub fn advance(
        &mut self,
        listed: Vec<Region>,
        unloaded: &[String],
        polled: Range<u64>,
        identify: impl Fn(&mut Region),
    ) -> Vec<Region> {
        let was_loaded = |name: &String| self.loaded.iter().any(|it| it.name == *name);
        let came_and_went = unloaded
            .iter()
            .enumerate()
            .any(|(index, name)| !was_loaded(name) || unloaded[..index].contains(name));
        let (mut gone, mut new) = (std::mem::take(&mut self.loaded), Vec::new());
        for mut module in listed {
            let is_same =
                |old: &Region| old.range.start == module.range.start && old.name == module.name;
            match gone.iter().position(is_same).filter(|_| !unloaded.contains(&module.name)) {
                Some(index) => {
                    let old = gone.swap_remove(index);
                    let range = old.range.start..old.range.end.min(module.range.end);
                    self.loaded.push(Region { range, ..old });
                }
                None => {
                    identify(&mut module);
                    new.push(module);
                }
            }
        }

        let earlier = std::mem::replace(&mut self.polled, polled.clone());
        let is_ambiguous = |module: &Region, others: &[Region]| {
            came_and_went || others.iter().any(|other| other.overlaps(module))
        };
        let unknown = |module: &Region, since: u64| Region {
            name: UNKNOWN_MODULE.into(),
            range: module.range.clone(),
            build_id: None,
            since: since.max(module.since + 1),
        };
        let mut changes = Vec::new();
        for module in &gone {
            let until = if is_ambiguous(module, &new) { earlier.start } else { polled.start };
            changes.push(unknown(module, until));
        }
        for mut module in new {
            if is_ambiguous(&module, &gone) {
                changes.push(unknown(&module, earlier.end + 1));
                module.since = polled.end;
            } else {
                module.since = earlier.end + 2;
            }
            self.loaded.push(module.clone());
            changes.push(module);
        }
        changes
    }
}

#[cfg(test)]
mod tests {
    use super::super::list;
    use super::*;

    const A: &str = "a 8192 0 - Live 0xffff0000";
    const B: &str = "b 4096 0 - Live 0xffff0000 (OE)";

    /// Polls at the times 100, 200 and so on. Returns who owns the address from when.
    fn owners(polls: &[(&str, &[&str])]) -> Vec<(String, u64)> {
        let mut tracker = Tracker { loaded: list(A, &[]), polled: 10..10 };
        let mut changes = Vec::new();
        for (&(text, unloaded), time) in polls.iter().zip((100..).step_by(100)) {
            let unloaded: Vec<_> = unloaded.iter().map(|&name| name.into()).collect();
            changes.extend(tracker.advance(list(text, &[]), &unloaded, time..time, |_| {}));
        }
        let mut owners: Vec<_> =
            changes.into_iter().map(|it| (it.name, it.since / 10 * 10)).collect();
        owners.dedup();
        owners
    }

    #[test]
    fn a_swap_that_was_seen_leaves_no_doubt() {
        let found = owners(&[(A, &[]), ("", &["a"]), (B, &[]), (B, &[])]);
        assert_eq!(found, [(UNKNOWN_MODULE.into(), 200), ("b".into(), 200)]);
    }

    #[test]
    fn nobody_gets_the_time_in_which_a_swap_was_missed() {
        let swap = owners(&[(A, &[]), (B, &[])]);
        assert_eq!(swap, [(UNKNOWN_MODULE.into(), 100), ("b".into(), 200)]);
        let there_and_back = owners(&[(A, &[]), (A, &["a", "b"])]);
        assert_eq!(there_and_back, [(UNKNOWN_MODULE.into(), 100), ("a".into(), 200)]);
        let unseen = owners(&[(A, &[]), ("", &["a", "b"])]);
        assert_eq!(unseen, [(UNKNOWN_MODULE.into(), 100)]);
    }
}
