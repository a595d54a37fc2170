//! Gives a target's tasks and address spaces the ids and names that views expect.
//!
//! All are given in the first pass, so none depends on how threads share the second.

use kernray_model::{CommId, Image, ImageId, ImageKind, Interner, Mode, ObjectKind};
use rustc_hash::FxHashMap;

use super::boot::TaskName;

/// A task that is known by its address, say, is numbered from here.
const FIRST_SYNTHETIC_ID: u64 = 1 << 30;

/// What is shown where neither a task nor a program has a name, in the order of their ids.
const UNNAMED: [&str; 4] = ["kernel", "idle", "firmware", "user"];
pub const KERNEL: CommId = CommId(0);
const IDLE: CommId = CommId(1);
const FIRMWARE: CommId = CommId(2);
const USER: CommId = CommId(3);

pub struct Tasks {
    pub comms: Interner<String>,
    program_comms: FxHashMap<ImageId, CommId>,
    space_comms: FxHashMap<u64, CommId>,
    synthetic_ids: Interner<u64>,
    space_ids: Interner<u64>,
}

/// What all of a task's names say of it.
#[derive(Clone, Copy)]
pub struct Naming {
    pub is_always_zero: bool,
    /// At some time.
    pub lacks_comm: bool,
}

impl Default for Tasks {
    fn default() -> Self {
        let (comms, program_comms, space_comms, synthetic_ids, space_ids) = Default::default();
        let mut tasks = Self { comms, program_comms, space_comms, synthetic_ids, space_ids };
        UNNAMED.into_iter().for_each(|name| _ = tasks.add_comm(name));
        tasks
    }
}

impl Tasks {
    pub fn add_comm(&mut self, name: &str) -> Option<CommId> {
        (!name.is_empty()).then(|| self.comms.intern(name.into()).into())
    }

    pub fn name_programs(&mut self, images: &[Image]) {
        for (index, image) in images.iter().enumerate() {
            if let ImageKind::Announced { kind: ObjectKind::Program, .. } = image.kind
                && let Some(comm) = self.add_comm(image.file_name())
            {
                self.program_comms.insert(index.into(), comm);
            }
        }
    }

    pub fn name_space(&mut self, space: u64) {
        if space != 0 {
            self.space_comms.insert(space, self.comms.intern(format!("space-{space:x}")).into());
        }
    }

    /// Makes up the ids that [`Self::ids`] will need.
    pub fn number(&mut self, task: u64, names: &[TaskName]) -> Naming {
        let is_always_zero = !names.is_empty() && names.iter().all(|name| name.is_zero);
        let ids = std::iter::once(task).chain(names.iter().map(|name| name.process));
        for id in ids.filter(|&id| id >= FIRST_SYNTHETIC_ID && !is_always_zero) {
            self.synthetic_ids.intern(id);
        }
        let lacks_comm = names.is_empty() || names.iter().any(|name| name.comm.is_none());
        Naming { is_always_zero, lacks_comm }
    }

    /// The same for a space that stands for a task.
    pub fn number_space(&mut self, space: u64) {
        if space != 0 {
            self.space_ids.intern(space);
        }
    }

    /// The process and the thread. With no task, each address space counts as one of each.
    #[inline]
    pub fn ids(&self, task: u64, named: Option<&TaskName>, space: u64) -> (i32, i32) {
        let tid = match (task, space) {
            _ if named.is_some_and(|named| named.is_zero) => return (0, 0),
            (0, 0) => return (-1, -1),
            (0, _) => self.space_ids.get_index_of(&space).map_or(-1, |index| index as i32 + 1),
            _ => self.id(task),
        };
        let process = named.map(|named| named.process).filter(|&process| process != 0);
        (process.map_or(tid, |process| self.id(process)), tid)
    }

    #[inline]
    fn id(&self, task: u64) -> i32 {
        if task < FIRST_SYNTHETIC_ID {
            return task as i32;
        }
        let index = self.synthetic_ids.get_index_of(&task);
        index.map_or(-1, |index| (FIRST_SYNTHETIC_ID + index as u64) as i32)
    }

    pub fn program_comm(&self, program: Option<ImageId>) -> Option<CommId> {
        self.program_comms.get(&program?).copied()
    }

    /// For a sample whose task has no name.
    pub fn comm(&self, program: Option<ImageId>, space: u64, mode: Mode, idle: bool) -> CommId {
        if idle {
            return IDLE;
        }
        self.program_comm(program).unwrap_or_else(|| match mode {
            Mode::User => self.space_comms.get(&space).copied().unwrap_or(USER),
            Mode::Firmware => FIRMWARE,
            _ => KERNEL,
        })
    }
}
