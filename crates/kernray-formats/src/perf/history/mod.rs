//! Who ran what at any time, for any thread to ask.

mod huge_text;
mod processes;
mod replay;

use std::cell::Cell;

use kernray_model::{CommId, Image, Machine, MachineId, Mapping, Note, Role, RuntimeAddress};
use rustc_hash::FxHashMap;

use self::processes::Processes;
use crate::address_space::{AddressSpace, Extent};

pub const HOST: MachineId = MachineId(0);

/// Each value with the time at which it was set, in time order. The first also holds before that.
type Versions<T> = Vec<(u64, T)>;

/// The value at a time, and the span of time in which it holds.
fn at<T: Copy>(versions: Option<&Versions<T>>, time: u64) -> (Option<T>, u64, u64) {
    let Some(versions) = versions else { return (None, 0, u64::MAX) };
    let index = versions.partition_point(|&(since, _)| since <= time).saturating_sub(1);
    let since = if index == 0 { 0 } else { versions[index].0 };
    (Some(versions[index].1), since, versions.get(index + 1).map_or(u64::MAX, |next| next.0))
}

/// A thread at some time.
#[derive(Default)]
pub struct Thread {
    pub pid: i32,
    pub tid: i32,
    pub comm: CommId,
    process: Option<usize>,
    since: u64,
    until: u64,
    /// Consecutive lookups mostly hit the same mapping.
    last_hit: Cell<Option<Extent<u64>>>,
}

impl Thread {
    #[inline]
    pub fn is(&self, pid: i32, tid: i32, time: u64) -> bool {
        self.tid == tid && self.pid == pid && (self.since..self.until).contains(&time)
    }
}

#[derive(Default)]
pub struct History {
    pub machines: Vec<Machine>,
    pub images: Vec<Image>,
    pub mappings: Vec<Mapping>,
    pub comms: Vec<String>,
    pub notes: Vec<Note>,
    /// Each machine's modules and generated code.
    kernels: Vec<AddressSpace<u64>>,
    processes: Processes,
    process_of_pid: FxHashMap<i32, Versions<usize>>,
    comm_of_tid: FxHashMap<i32, Versions<CommId>>,
}

const UNKNOWN_COMM: CommId = CommId(0);
const IDLE_COMM: CommId = CommId(1);

impl History {
    pub fn guest(&self, pid: i32) -> Option<MachineId> {
        self.machines
            .binary_search_by_key(&Role::Guest(pid), |machine| machine.role)
            .ok()
            .map(MachineId::from)
    }

    pub fn thread(&self, pid: i32, tid: i32, time: u64) -> Thread {
        let (process, since, until) = at(self.process_of_pid.get(&pid), time);
        let (comm, named_since, named_until) =
            at(self.comm_of_tid.get(&tid).or(self.comm_of_tid.get(&pid)), time);
        let comm = comm.unwrap_or(if pid == 0 { IDLE_COMM } else { UNKNOWN_COMM });
        let (since, until) = (since.max(named_since), until.min(named_until));
        Thread { pid, tid, comm, process, since, until, last_hit: Cell::default() }
    }

    #[inline(always)]
    pub fn in_kernel(
        &self,
        machine: MachineId,
        address: RuntimeAddress,
        time: u64,
    ) -> Option<&Mapping> {
        // The times of maps are not always sound, so a later one is better than none.
        let extent = self.kernels[machine.index()].at_or_after(address, time)?;
        self.mappings.get(extent.mapping? as usize)
    }

    #[inline(always)]
    pub fn in_process(
        &self,
        thread: &Thread,
        address: RuntimeAddress,
        time: u64,
    ) -> Option<&Mapping> {
        let mapping = match thread.last_hit.get() {
            Some(it) if it.start <= address && address < it.end && it.since <= time => it.mapping,
            _ => self.search(thread, address, time),
        };
        self.mappings.get(mapping? as usize)
    }

    fn search(&self, thread: &Thread, address: RuntimeAddress, time: u64) -> Option<u32> {
        let process = thread.process?;
        match self.processes.last(process, address) {
            Some(&extent) if extent.since <= time => {
                thread.last_hit.set(Some(extent));
                extent.mapping
            }
            Some(_) => self.processes.at_or_after(process, address, time),
            None => self.processes.inherited(process, address, time),
        }
    }
}
