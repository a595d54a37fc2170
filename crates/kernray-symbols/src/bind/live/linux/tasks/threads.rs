//! Knows a thread again from user mode, for a method that cannot read the kernel from there.
//!
//! glibc keeps each thread's id beside its thread pointer, and tells the kernel where. A thread that
//! was sampled in the kernel is recognised for as long as that word holds the same id.

use kernray_model::unwind::Memory;
use kernray_model::{Family, RuntimeAddress};
use rustc_hash::FxHashMap;

use crate::bind::live::{GuestTask, Stop};
use crate::os::PAGE;
use crate::types::{Field, Types};

const MOST_THREADS: usize = 1 << 14;
/// glibc's description of a thread is smaller than this, and two lie at least a stack apart.
const NEAR: u64 = 4096;

pub struct Threads {
    id_address: Field,
    /// By their page tables and their id's address, in units of [`NEAR`].
    known: FxHashMap<(u64, u64), Thread>,
}

struct Thread {
    id_address: u64,
    /// As its own namespace numbers it.
    id: [u8; 4],
    task: GuestTask,
}

impl Threads {
    pub fn new(types: &Types) -> Option<Self> {
        let id_address = types.field("task_struct.clear_child_tid")?;
        Some(Self { id_address, known: FxHashMap::default() })
    }

    /// `memory` reaches the program's too, and `address` is that of the task.
    pub fn remember(
        &mut self,
        memory: &mut dyn Memory,
        space: u64,
        address: u64,
        task: &GuestTask,
    ) -> Option<()> {
        let (id_address, mut id) = (self.id_address.read(memory, address)?, [0; 4]);
        memory.read(RuntimeAddress(id_address), &mut id).ok().filter(|()| id != [0; 4])?;
        if self.known.len() == MOST_THREADS {
            self.known.clear();
        }
        self.known.insert(key(space, id_address), Thread { id_address, id, task: task.clone() });
        Some(())
    }

    pub fn recognise(&self, stop: &mut Stop) -> Option<GuestTask> {
        let pointer = match stop.cpu.registers.arch.family {
            Family::X86 => stop.cpu.special.get("fs_base"),
            Family::Arm => stop.cpu.special.get("tpidr_el0"),
            _ => stop.cpu.registers.get(super::current::RISCV_TP),
        }?;
        let around = [pointer.wrapping_sub(NEAR), pointer, pointer.wrapping_add(NEAR)];
        let mut near = around.into_iter().filter_map(|at| self.known.get(&key(stop.space, at)));
        let is_it = |thread: &&Thread| {
            let mut id = [0; 4];
            thread.id_address.abs_diff(pointer) < NEAR
                && stop.memory.read(RuntimeAddress(thread.id_address), &mut id).is_ok()
                && id == thread.id
        };
        near.find(is_it).map(|thread| thread.task.clone())
    }
}

/// Under x86's isolation, a program's tables lie in the page after the kernel's.
fn key(space: u64, address: u64) -> (u64, u64) {
    (space & !PAGE, address / NEAR)
}
