//! From one look at the modules to the next: whose code may have run where, and from when.

use std::ops::Range;

use kernray_model::UNKNOWN_MODULE;

use super::Loaded;

/// What the looks so far have shown.
pub(super) struct Timeline {
    pub loaded: Vec<Loaded>,
    /// The last look was taken at some time in this range.
    pub looked: Range<u64>,
}

impl Timeline {
    /// Takes in a look, and returns the maps that it adds to the recording.
    pub fn advance(
        &mut self,
        listed: Vec<Loaded>,
        unloaded: &[String],
        looked: Range<u64>,
        identify: impl Fn(&mut Loaded),
    ) -> Vec<Loaded> {
        let was_loaded = |name: &String| self.loaded.iter().any(|it| it.name == *name);
        let came_and_went = unloaded
            .iter()
            .enumerate()
            .any(|(index, name)| !was_loaded(name) || unloaded[..index].contains(name));
        let (mut gone, mut new) = (std::mem::take(&mut self.loaded), Vec::new());
        for mut module in listed {
            let is_same =
                |old: &Loaded| old.range.start == module.range.start && old.name == module.name;
            match gone.iter().position(is_same).filter(|_| !unloaded.contains(&module.name)) {
                Some(index) => {
                    let old = gone.swap_remove(index);
                    let range = old.range.start..old.range.end.min(module.range.end);
                    self.loaded.push(Loaded { range, ..old });
                }
                None => {
                    identify(&mut module);
                    new.push(module);
                }
            }
        }

        let earlier = std::mem::replace(&mut self.looked, looked.clone());
        let is_open = |module: &Loaded, others: &[Loaded]| {
            came_and_went || others.iter().any(|other| other.overlaps(module))
        };
        let unknown = |module: &Loaded, since: u64| Loaded {
            name: UNKNOWN_MODULE.into(),
            range: module.range.clone(),
            build_id: None,
            since: since.max(module.since + 1),
        };
        let mut changes = Vec::new();
        for module in &gone {
            let until = if is_open(module, &new) { earlier.start } else { looked.start };
            changes.push(unknown(module, until));
        }
        for mut module in new {
            if is_open(&module, &gone) {
                changes.push(unknown(&module, earlier.end + 1));
                module.since = looked.end;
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

    /// Looks at the times 100, 200 and so on. Returns who holds the address from when.
    fn holders(looks: &[(&str, &[&str])]) -> Vec<(String, u64)> {
        let mut timeline = Timeline { loaded: list(A, &[]), looked: 10..10 };
        let mut changes = Vec::new();
        for (&(text, unloaded), time) in looks.iter().zip((100..).step_by(100)) {
            let unloaded: Vec<_> = unloaded.iter().map(|&name| name.into()).collect();
            changes.extend(timeline.advance(list(text, &[]), &unloaded, time..time, |_| {}));
        }
        let mut holders: Vec<_> =
            changes.into_iter().map(|it| (it.name, it.since / 10 * 10)).collect();
        holders.dedup();
        holders
    }

    #[test]
    fn a_swap_that_was_seen_leaves_no_doubt() {
        let found = holders(&[(A, &[]), ("", &["a"]), (B, &[]), (B, &[])]);
        assert_eq!(found, [(UNKNOWN_MODULE.into(), 200), ("b".into(), 200)]);
    }

    #[test]
    fn nobody_gets_the_time_in_which_a_swap_was_missed() {
        let swap = holders(&[(A, &[]), (B, &[])]);
        assert_eq!(swap, [(UNKNOWN_MODULE.into(), 100), ("b".into(), 200)]);
        let there_and_back = holders(&[(A, &[]), (A, &["a", "b"])]);
        assert_eq!(there_and_back, [(UNKNOWN_MODULE.into(), 100), ("a".into(), 200)]);
        let unseen = holders(&[(A, &[]), ("", &["a", "b"])]);
        assert_eq!(unseen, [(UNKNOWN_MODULE.into(), 100)]);
    }
}
