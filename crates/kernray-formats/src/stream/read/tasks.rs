//! Gives a target's tasks and address spaces the numbers and names that views expect.

use kernray_model::{CommId, Image, Interner};
use rustc_hash::FxHashMap;

use super::history::TaskName;

/// A task that is known by its address, say, is numbered from here.
const FIRST_STAND_IN: i32 = 1 << 30;

/// What a sample's command is called.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Doer<'a> {
    Named(&'a str),
    Space(u64),
}

impl<'a> Doer<'a> {
    pub const KERNEL: Self = Self::Named("kernel");
    pub const IDLE: Self = Self::Named("idle");
    pub const FIRMWARE: Self = Self::Named("firmware");
    pub const USER: Self = Self::Named("user");

    pub fn of(task: Option<&'a TaskName>, program: Option<&'a Image>) -> Option<Self> {
        let names = [task.map(|task| &*task.name), program.map(Image::file_name)];
        names.into_iter().flatten().find(|name| !name.is_empty()).map(Self::Named)
    }
}

pub struct Tasks<'a> {
    doers: Interner<Doer<'a>>,
    stand_ins: FxHashMap<u64, i32>,
    spaces: Interner<u64>,
}

impl<'a> Tasks<'a> {
    pub fn new() -> Self {
        let mut doers = Interner::default();
        doers.intern(Doer::KERNEL);
        Self { doers, stand_ins: FxHashMap::default(), spaces: Interner::default() }
    }

    pub fn comm(&mut self, doer: Doer<'a>) -> CommId {
        self.doers.intern(doer).into()
    }

    /// The process and the thread. With no task, each address space counts as one of each.
    pub fn numbers(&mut self, task: u64, named: Option<&TaskName>, space: u64) -> (i32, i32) {
        let tid = match (task, space) {
            (0, 0) => return (-1, -1),
            (0, _) => self.spaces.intern(space) as i32 + 1,
            _ => self.number(task),
        };
        let process = named.map(|named| named.process).filter(|&process| process != 0);
        (process.map_or(tid, |process| self.number(process)), tid)
    }

    fn number(&mut self, task: u64) -> i32 {
        let next = FIRST_STAND_IN + self.stand_ins.len() as i32;
        let own = i32::try_from(task).ok().filter(|&task| task < FIRST_STAND_IN);
        own.unwrap_or_else(|| *self.stand_ins.entry(task).or_insert(next))
    }

    pub fn into_comms(self) -> Vec<String> {
        let name = |doer| match doer {
            Doer::Named(name) => name.into(),
            Doer::Space(space) => format!("space-{space:x}"),
        };
        self.doers.into_values().into_iter().map(name).collect()
    }
}
