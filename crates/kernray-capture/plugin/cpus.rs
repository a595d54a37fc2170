//! Tells which CPU is running.
//!
//! With `-icount` or `thread=single`, all CPUs take turns on one thread. From 10.0 on, QEMU then
//! builds the index of the CPU that translated a block into that block, and callbacks get that
//! index whichever CPU runs it. Its inline operations then even miss their scoreboards, so none is used.

use std::ffi::c_int;
use std::sync::{Mutex, OnceLock};
use std::thread::{self, ThreadId};

use crate::lock;
use crate::qemu::{Cpu, InspectionApi, InternalApi, lookup};

/// The thread that each CPU was started on.
static THREADS: Mutex<Vec<ThreadId>> = Mutex::new(Vec::new());
/// Set if indices cannot be trusted; to `None` if nothing can be done about it.
static TURNS: OnceLock<Option<Turns>> = OnceLock::new();

struct Turns {
    /// The address of QEMU's `current_cpu` on the one thread, and the values that it takes.
    current: usize,
    cpus: Vec<usize>,
}

pub fn init() {
    lock(&THREADS).push(thread::current().id());
}

/// Called on a CPU's thread.
pub fn prepare() {
    let threads = lock(&THREADS);
    let sharers = threads.iter().filter(|&&id| id == thread::current().id()).count();
    if sharers > 1 && InspectionApi::get().is_some() {
        TURNS.get_or_init(|| {
            let (qemu, current) = (InternalApi::get()?, lookup(c"current_cpu")?);
            // SAFETY: it only searches QEMU's list of CPUs.
            let cpus = (0..sharers).map(|index| unsafe { (qemu.cpu)(index as c_int) }.0);
            Some(Turns { current: current.expose_provenance(), cpus: cpus.collect() })
        });
    }
}

/// Whether translated code may use scoreboards.
pub fn have_own_counters() -> bool {
    TURNS.get().is_none()
}

pub fn are_told_apart() -> bool {
    TURNS.get().is_none_or(Option::is_some)
}

/// The CPU that is really running a callback that was given this index.
#[inline]
pub fn running(given: Cpu) -> Cpu {
    let Some(Some(Turns { current, cpus })) = TURNS.get() else { return given };
    // SAFETY: callbacks run on the thread whose variable this is.
    let current = unsafe { std::ptr::with_exposed_provenance::<usize>(*current).read() };
    cpus.iter().position(|&cpu| cpu == current).map_or(given, |index| index as Cpu)
}
