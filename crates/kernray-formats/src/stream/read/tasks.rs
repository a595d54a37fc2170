//! Gives a target's tasks and address spaces the ids and names that views expect.

use kernray_model::{CommId, Image, Interner};
use rustc_hash::FxHashMap;

use super::metadata::TaskName;

/// A task that is known by its address, say, is numbered from here.
const FIRST_SYNTHETIC_ID: i32 = 1 << 30;

/// A sample's command name, before it is made a string.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Comm<'a> {
    Named(&'a str),
    Space(u64),
}

impl<'a> Comm<'a> {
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
    comms: Interner<Comm<'a>>,
    synthetic_ids: FxHashMap<u64, i32>,
    spaces: Interner<u64>,
}

impl<'a> Tasks<'a> {
    pub fn new() -> Self {
        let mut comms = Interner::default();
        comms.intern(Comm::KERNEL);
        Self { comms, synthetic_ids: FxHashMap::default(), spaces: Interner::default() }
    }

    pub fn comm(&mut self, comm: Comm<'a>) -> CommId {
        self.comms.intern(comm).into()
    }

    /// The process and the thread. With no task, each address space counts as one of each.
    pub fn ids(&mut self, task: u64, named: Option<&TaskName>, space: u64) -> (i32, i32) {
        let tid = match (task, space) {
            _ if named.is_some_and(|named| named.is_zero) => return (0, 0),
            (0, 0) => return (-1, -1),
            (0, _) => self.spaces.intern(space) as i32 + 1,
            _ => self.id(task),
        };
        let process = named.map(|named| named.process).filter(|&process| process != 0);
        (process.map_or(tid, |process| self.id(process)), tid)
    }

    fn id(&mut self, task: u64) -> i32 {
        let next = FIRST_SYNTHETIC_ID + self.synthetic_ids.len() as i32;
        let own = i32::try_from(task).ok().filter(|&task| task < FIRST_SYNTHETIC_ID);
        own.unwrap_or_else(|| *self.synthetic_ids.entry(task).or_insert(next))
    }

    pub fn into_comms(self) -> Vec<String> {
        let name = |comm| match comm {
            Comm::Named(name) => name.into(),
            Comm::Space(space) => format!("space-{space:x}"),
        };
        self.comms.into_values().into_iter().map(name).collect()
    }
}
