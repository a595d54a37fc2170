//! Applies the changes in time order.

use std::collections::BTreeSet;
use std::ops::Range;

use kernray_model::{Arch, ImageId, Interner, Machine, MachineId, Mapping, Role, RuntimeAddress};
use rustc_hash::{FxHashMap, FxHashSet};

use super::processes::{Process, Processes};
use super::{HOST, History, huge_text};
use crate::address_space::Builder;
use crate::perf::abi::misc;
use crate::perf::change::{Change, Map};
use crate::perf::features::Features;
use crate::perf::images::{Images, is_anonymous};

impl History {
    pub fn replay(
        mut changes: Vec<(u64, Change)>,
        guests: &BTreeSet<i32>,
        features: &Features,
    ) -> Self {
        // Since Linux 6.4 a module's size includes parts that lie elsewhere. In order of address,
        // each module cuts short the one before it.
        changes.sort_by_key(|(time, change)| match change {
            Change::Map(map) if is_kernel_map(map) => (*time, 0, Some(map.range.start)),
            _ => (*time, 1, None),
        });
        let mut replay = Replay::default();
        let host = (Role::Host, host_arch(features, &changes));
        let machines = [host].into_iter().chain(guests.iter().map(|&pid| (Role::Guest(pid), None)));
        replay.history.machines.extend(machines.map(|(role, arch)| Machine {
            role,
            name: None,
            arch,
        }));
        replay.kernels.resize_with(guests.len() + 1, Builder::default);
        for name in ["[unknown]", "swapper"] {
            replay.comms.intern(name.into());
        }
        for (time, change) in changes {
            replay.apply(time, change);
        }
        replay.finish(features)
    }

    /// The machine that a map or build id belongs to.
    fn owner(&self, cpumode: u16, pid: i32) -> Option<MachineId> {
        match cpumode {
            // perf files what `--guestkallsyms` told it under pid 0. That fits one guest at most.
            misc::GUEST_KERNEL | misc::GUEST_USER if pid == 0 && self.machines.len() == 2 => {
                Some(MachineId(1))
            }
            misc::GUEST_KERNEL | misc::GUEST_USER => self.guest(pid),
            _ => Some(HOST),
        }
    }
}

fn is_kernel_map(map: &Map) -> bool {
    matches!(map.cpumode, misc::KERNEL | misc::GUEST_KERNEL)
}

/// A 32-bit perf on a 64-bit kernel may report a 32-bit machine; the kernel's address does not.
fn host_arch(features: &Features, changes: &[(u64, Change)]) -> Option<Arch> {
    let is_64_bit = changes.iter().any(|(_, change)| match change {
        Change::Map(map) => {
            map.cpumode == misc::KERNEL && u32::try_from(map.range.start.0).is_err()
        }
        _ => false,
    });
    features.arch.map(|arch| if is_64_bit { Arch { bits: 64, ..arch } } else { arch })
}

#[derive(Default)]
struct Replay {
    history: History,
    images: Images,
    comms: Interner<String>,
    kernels: Vec<Builder<u64>>,
    processes: Vec<Process<Builder<u64>>>,
    /// Processes that have exited, and those that have not mapped anything since an exec.
    exited: FxHashSet<i32>,
    loading: FxHashSet<usize>,
    /// The first file that each process mapped, unless that is a library.
    executables: FxHashMap<usize, ImageId>,
}

impl Replay {
    fn apply(&mut self, time: u64, change: Change) {
        match change {
            Change::Map(map) if is_kernel_map(&map) => {
                if let Some(machine) = self.history.owner(map.cpumode, map.pid)
                    && let Some(image) = self.images.of_kernel_map(machine, &map)
                {
                    self.map_kernel(time, machine, image, map.range);
                }
            }
            Change::Map(map) if map.cpumode == misc::GUEST_USER => {}
            Change::Map(map) => self.map_user(time, &map),
            Change::Comm { pid, tid, name, is_exec } => {
                if pid == tid && self.exited.remove(&pid) && !is_exec {
                    self.start_process(pid, time, None);
                } else if is_exec {
                    let process = self.start_process(pid, time, self.current(pid));
                    self.loading.insert(process);
                }
                let comm = self.comms.intern(name).into();
                self.history.comm_of_tid.entry(tid).or_default().push((time, comm));
            }
            Change::Fork { pid, tid, parent_pid, parent_tid, inherits_maps } => {
                // The forks that perf synthesises for running processes have no time.
                if pid != parent_pid && pid == tid && (time != 0 || self.current(pid).is_none()) {
                    self.exited.remove(&pid);
                    let parent = self.current(parent_pid).filter(|_| inherits_maps);
                    self.start_process(pid, time, parent);
                }
                let inherited =
                    self.history.comm_of_tid.get(&parent_tid).and_then(|names| names.last());
                if let Some(&(_, comm)) = inherited {
                    self.history.comm_of_tid.entry(tid).or_default().push((time, comm));
                }
            }
            // Samples still come while a process exits, so its maps stay until the pid is reused.
            Change::Exit { pid, tid } => self.exited.extend((pid == tid).then_some(pid)),
            Change::KernelSymbol { range, is_removal: true, .. } => {
                self.kernels[HOST.index()].map(range, time, None);
            }
            Change::KernelSymbol { range, name, is_bpf, .. } => {
                let image = self.images.of_kernel_symbol(name, is_bpf, &range);
                self.map_kernel(time, HOST, image, range);
            }
        }
    }

    fn map_kernel(
        &mut self,
        time: u64,
        machine: MachineId,
        image: ImageId,
        range: Range<RuntimeAddress>,
    ) {
        let mappings = &mut self.history.mappings;
        self.kernels[machine.index()].map(range.clone(), time, Some(mappings.len() as u32));
        mappings.push(Mapping { image, pid: None, range, offset: None });
    }

    fn map_user(&mut self, time: u64, map: &Map) {
        let index = self.current(map.pid).unwrap_or_else(|| self.start_process(map.pid, 0, None));
        let process = &mut self.processes[index];
        let has_execed = self.loading.remove(&index);
        if has_execed {
            process.inherits_until = time;
        }
        let (mappings, executable) =
            (&self.history.mappings, self.executables.get(&index).copied());
        let layout = huge_text::Layout { space: &process.space, mappings, executable };
        if is_anonymous(&map.path)
            && let Some(original) = layout.original_of(&map.range)
        {
            return self.add_to_process(index, time, original);
        }
        let is_64_bit = self.history.machines[HOST].arch.is_some_and(|arch| arch.bits == 64);
        let (image, offset) = self.images.of_user_map(map, process.started, is_64_bit);
        let is_first = has_execed || process.parent.is_none() && process.space.is_empty();
        if is_first && !map.path.contains(".so") {
            self.executables.insert(index, image);
        }
        let mapping = Mapping { image, pid: Some(map.pid), range: map.range.clone(), offset };
        for mapping in layout.copy_before(&mapping).into_iter().chain([mapping]) {
            self.add_to_process(index, time, mapping);
        }
    }

    fn add_to_process(&mut self, index: usize, time: u64, mapping: Mapping) {
        let (space, mappings) = (&mut self.processes[index].space, &mut self.history.mappings);
        // A JIT compiler announces the same memory each time that it changes its protection.
        let known = space.covering(&mapping.range).map(|index| &mappings[index as usize]);
        let start = mapping.range.start;
        if known.is_none_or(|known| known.location(start) != mapping.location(start)) {
            space.map(mapping.range.clone(), time, Some(mappings.len() as u32));
            mappings.push(mapping);
        }
    }

    fn current(&self, pid: i32) -> Option<usize> {
        Some(self.history.process_of_pid.get(&pid)?.last()?.1)
    }

    fn start_process(&mut self, pid: i32, started: u64, parent: Option<usize>) -> usize {
        // A parent that has mapped nothing has only its own inheritance to pass on.
        let parent = parent.and_then(|index| match &self.processes[index] {
            empty if empty.space.is_empty() => empty.parent,
            _ => Some((index, started)),
        });
        self.processes.push(Process::new(started, parent));
        self.history
            .process_of_pid
            .entry(pid)
            .or_default()
            .push((started, self.processes.len() - 1));
        self.processes.len() - 1
    }

    fn finish(self, features: &Features) -> History {
        let Self { history, mut images, comms, kernels, processes, .. } = self;
        images.identify(&features.build_ids, |it| history.owner(it.cpumode, it.pid));
        History {
            notes: images.drop_shared_module_ids().into_iter().collect(),
            images: images.list,
            comms: comms.into_values(),
            kernels: kernels.into_iter().map(Builder::finish).collect(),
            processes: Processes::new(processes),
            ..history
        }
    }
}
