//! perf's `--sort parent`: each sample goes by a function of some name on its stack.

use rustc_hash::FxHashMap;

use crate::query::Direction;
use crate::{Interner, Profile, Sample, Task, Value};

/// The name of the label.
pub const PARENT: &str = "parent";
const NONE: &str = "[other]";

impl Profile {
    /// Labels each sample with the first function that `matches`, going along its stack as a call
    /// tree in that direction does. It renumbers the tasks, so it is not for a profile with a timeline.
    pub fn label_parents(&mut self, matches: impl Fn(&str) -> bool, direction: Direction) {
        let is_parent: Vec<_> = self.names.functions.iter().map(|it| matches(&it.name)).collect();
        let parent = |sample: &Sample| {
            let functions = self.symbolized(sample.stack).filter_map(|frame| frame.function.ok());
            let mut parents = functions.filter(|function| is_parent[function.index()]);
            if direction == Direction::Up { parents.next() } else { parents.next_back() }
        };
        let parents: Vec<_> = self.recording.samples.iter().map(parent).collect();

        let Self { recording, names } = self;
        let (mut tasks, mut known) = (Interner::<Task>::default(), FxHashMap::default());
        for (sample, parent) in recording.samples.iter_mut().zip(parents) {
            sample.task = *known.entry((sample.task, parent)).or_insert_with(|| {
                let task = recording.tasks[sample.task];
                let name = parent.map_or(NONE, |function| &names.functions[function].name);
                let own = recording.labels.of(task.labels);
                let mut labels: Vec<_> =
                    own.map(|(name, it)| (name.to_owned(), it.clone())).collect();
                labels.push((PARENT.into(), Value::from(name)));
                let labels =
                    recording.labels.intern(labels.iter().map(|(name, it)| (&**name, it.clone())));
                tasks.intern(Task { labels, ..task }).into()
            });
        }
        recording.tasks = tasks.into_values();
    }
}
