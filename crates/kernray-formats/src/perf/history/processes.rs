//! The processes' address spaces, each laid over those that it inherited.
//!
//! A fork copies nothing, so a lookup climbs from a process to its ancestors. To keep that short in a
//! long line of forks, the tree is cut into heavy paths, and the maps along each are joined in one
//! space. A lookup then visits a logarithmic number of spaces.

use kernray_model::RuntimeAddress;

use crate::address_space::{AddressSpace, Builder, Extent};

/// One process between a fork or exec and the next.
pub struct Process<S> {
    pub space: S,
    pub started: u64,
    /// The process whose maps this one has too, as they were at some time. It has a lower index.
    pub parent: Option<(usize, u64)>,
    /// When those stop counting: after an exec, the old program is on the stack a little longer.
    pub inherits_until: u64,
    /// The path with the maps of the generations between `parent` and this one.
    path: Option<usize>,
}

impl Process<Builder<u64>> {
    pub fn new(started: u64, parent: Option<(usize, u64)>) -> Self {
        Self { space: Builder::default(), started, parent, inherits_until: u64::MAX, path: None }
    }
}

#[derive(Default)]
pub struct Processes {
    list: Vec<Process<AddressSpace<u64>>>,
    /// In a path, the time of a map is the index of the first process that inherited it.
    paths: Vec<AddressSpace<usize>>,
}

impl Processes {
    pub fn new(mut list: Vec<Process<Builder<u64>>>) -> Self {
        let mut paths = Vec::<Builder<usize>>::new();
        for (parent, heir) in heavy_children(&list).into_iter().enumerate() {
            let Some((heir, forked)) = heir else { continue };
            let path = list[parent].path.unwrap_or_else(|| {
                paths.push(Builder::default());
                paths.len() - 1
            });
            for it in list[parent].space.log().iter().take_while(|it| it.since <= forked) {
                paths[path].map(it.start..it.end, heir, it.mapping);
            }
            (list[heir].parent, list[heir].path) = (list[parent].parent, Some(path));
        }
        let finish = |it: Process<Builder<u64>>| {
            let Process { space, started, parent, inherits_until, path } = it;
            Process { space: space.finish(), started, parent, inherits_until, path }
        };
        let paths = paths.into_iter().map(Builder::finish).collect();
        Self { list: list.into_iter().map(finish).collect(), paths }
    }

    /// What the process itself mapped at an address last.
    #[inline]
    pub fn last(&self, process: usize, address: RuntimeAddress) -> Option<&Extent<u64>> {
        self.list[process].space.last(address)
    }

    /// The mapping at an address at a time or, failing that, the first that the process made later.
    pub fn at_or_after(&self, process: usize, address: RuntimeAddress, time: u64) -> Option<u32> {
        match self.list[process].space.at_or_after(address, time) {
            Some(own) if own.since <= time => own.mapping,
            later => self.inherited(process, address, time).or_else(|| later?.mapping),
        }
    }

    /// The same for an address that the process itself had not mapped by then.
    #[inline]
    pub fn inherited(
        &self,
        mut index: usize,
        address: RuntimeAddress,
        mut time: u64,
    ) -> Option<u32> {
        loop {
            let process = Some(&self.list[index]).filter(|it| time < it.inherits_until)?;
            let on_path = process.path.and_then(|path| self.paths[path].at(address, index));
            (index, time) = process.parent?;
            if let found @ Some(_) = on_path.or_else(|| self.list[index].space.at(address, time)) {
                return found;
            }
        }
    }
}

/// For each process that passes on inherited maps, the child with most descendants, and its fork's time.
fn heavy_children<S>(list: &[Process<S>]) -> Vec<Option<(usize, u64)>> {
    let (mut sizes, mut heavy) = (vec![1_usize; list.len()], vec![None; list.len()]);
    for (child, process) in list.iter().enumerate().rev() {
        if let Some((parent, forked)) = process.parent
            && list[parent].parent.is_some()
            && forked < list[parent].inherits_until
        {
            sizes[parent] += sizes[child];
            if heavy[parent].is_none_or(|(rival, _)| sizes[child] > sizes[rival]) {
                heavy[parent] = Some((child, forked));
            }
        }
    }
    heavy
}

#[cfg(test)]
mod tests {
    use std::iter::successors;

    use proptest::prelude::*;
    use proptest::sample::Index;
    use proptest::test_runner::RngSeed;

    use super::*;

    const ADDRESSES: usize = 12;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        /// The model copies the whole space at each fork, as the kernel does.
        #[test]
        fn a_process_has_what_a_copy_at_its_fork_would(
            steps in prop::collection::vec((any::<Index>(), 0..9, 0..ADDRESSES, 1..4_usize), 0..80),
        ) {
            let mut list = vec![Process::new(0, None)];
            let mut copies = vec![([None; ADDRESSES], [None; ADDRESSES])];
            let mut expected = Vec::new();
            for (time, (process, action, start, len)) in (1..).zip(steps) {
                let process = list.len() - 1 - process.index(list.len().min(3));
                let (own, inherited) = &mut copies[process];
                let seen = |own: &[_], inherited: &[_]| -> [Option<u32>; ADDRESSES] {
                    std::array::from_fn(|at| Option::or(own[at], inherited[at]))
                };
                match action {
                    0 => {
                        list[process].inherits_until = time.min(list[process].inherits_until);
                        inherited.fill(None);
                    }
                    1..4 => {
                        let copy = seen(own, inherited);
                        list.push(Process::new(time, Some((process, time))));
                        copies.push(([None; ADDRESSES], copy));
                    }
                    _ => {
                        let (end, mapping) = (ADDRESSES.min(start + len), Some(time as u32));
                        let range = RuntimeAddress(start as u64)..RuntimeAddress(end as u64);
                        list[process].space.map(range, time, mapping);
                        own[start..end].fill(mapping);
                    }
                }
                let (own, inherited) = &copies[process];
                expected.push((process, time, seen(own, inherited)));
            }
            let processes = Processes::new(list);
            for (process, time, mappings) in expected {
                for (address, mapping) in (0..).zip(mappings) {
                    let found = processes.at_or_after(process, RuntimeAddress(address), time);
                    prop_assert_eq!(found.filter(|&mapped| u64::from(mapped) <= time), mapping);
                }
            }
        }
    }

    #[test]
    fn a_line_with_a_branch_at_each_fork_is_climbed_in_two_steps() {
        let (mut list, mut latest) = (vec![Process::new(0, None)], 0);
        for time in 1..1000 {
            list.extend([(); 2].map(|()| Process::new(time, Some((latest, time)))));
            latest = list.len() - 1;
        }
        let Processes { list, .. } = Processes::new(list);
        let steps = |it| successors(Some(it), |&it: &usize| Some(list[it].parent?.0)).count() - 1;
        assert_eq!((0..list.len()).map(steps).max(), Some(2));
    }
}
