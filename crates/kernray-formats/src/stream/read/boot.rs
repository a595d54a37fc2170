//! One run of one target, from a reset to the next.

use kernray_model::{Arch, CommId, Excerpt, ImageId, MachineId, Mode};
use rustc_hash::FxHashMap;

use super::loads::{Loads, Spaces};
use crate::stream::clock::{Moment, nanoseconds};
use crate::stream::wire::{self, Unit};

#[derive(Default)]
pub struct Boot {
    /// The process of its VMM, if it is one guest of several; else 0.
    pub guest: i32,
    pub machine: MachineId,
    pub kernel: ImageId,
    pub arch: Option<Arch>,
    /// Becomes `spaces` when the first pass ends.
    pub loads: Loads,
    pub spaces: Spaces,
    /// For each address space, the image that stands for what no known program holds.
    pub space_images: FxHashMap<u64, ImageId>,
    /// The kernel was found in memory, and runs in the upper half.
    pub is_in_upper_half: bool,
    pub code: Vec<Excerpt>,
    pub regions: FxHashMap<u64, RegionDefinition>,
    /// Each task's names, in the order in which it had them.
    pub tasks: FxHashMap<u64, Vec<TaskName>>,
    pub clock_hz: u64,
    /// Its latest time.
    pub ticks: u64,
    /// When the boots before it had ended, in nanoseconds.
    pub base: u64,
}

pub struct TaskName {
    since: Moment,
    pub process: u64,
    pub is_zero: bool,
    pub comm: Option<CommId>,
}

pub struct RegionDefinition {
    pub name: String,
    pub unit: Unit,
    pub hz: u64,
    pub overhead: u64,
    pub inner_overhead: u64,
}

impl Boot {
    #[inline]
    pub fn nanoseconds(&self, ticks: u64) -> u64 {
        self.base.saturating_add(nanoseconds(ticks, self.clock_hz))
    }

    /// Until it had found the kernel, the recorder could not tell that from what boots it.
    #[inline]
    pub fn mode_of(&self, sample: &wire::Sample) -> Mode {
        match mode_of(sample.mode) {
            Mode::Kernel if self.is_in_upper_half && sample.address >> 63 == 0 => Mode::Firmware,
            mode => mode,
        }
    }

    pub fn lacks_clock_rate(&self) -> bool {
        self.clock_hz == 0 && self.ticks > 0
    }

    /// The address space that is given a task's id where a sample has no task, or 0. Such ids would
    /// be taken for those of a guest's own tasks.
    #[inline]
    pub fn space_as_task(&self, space: u64, is_by_probe: bool) -> u64 {
        if self.tasks.is_empty() || is_by_probe { space } else { 0 }
    }

    /// A task's first name also serves for the time before its record.
    #[inline]
    pub fn task(&self, task: u64, moment: Moment) -> Option<&TaskName> {
        let (first, later) = self.tasks.get(&task)?.split_first()?;
        later[..later.partition_point(|name| name.since <= moment)].last().or(Some(first))
    }

    pub fn name_task(&mut self, task: &wire::Task, comm: Option<CommId>, since: Moment) {
        let wire::Task { process, is_zero, .. } = *task;
        let names = self.tasks.entry(task.task).or_default();
        if names.last().is_none_or(|last| last.comm != comm || last.process != process) {
            // The later record wins, even if its time is earlier.
            names.truncate(names.iter().rposition(|name| name.since <= since).unwrap_or(0) + 1);
            names.push(TaskName { since, process, is_zero, comm });
        }
    }
}

#[inline]
pub fn mode_of(mode: wire::Mode) -> Mode {
    match mode {
        wire::Mode::Unknown => Mode::Unknown,
        wire::Mode::Kernel => Mode::Kernel,
        wire::Mode::User => Mode::User,
        wire::Mode::Hypervisor => Mode::Hypervisor,
        wire::Mode::Firmware => Mode::Firmware,
    }
}
