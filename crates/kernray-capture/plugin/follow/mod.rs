//! Follows the flow of control: to measure calls and stretches with interrupts off, and to start and
//! stop the recording at a call.
//!
//! kernray says what each block does. A CPU's [`Trail`] holds the last block that it ran and how
//! closely it must be watched, and only blocks that matter at that level call the [`Follower`].

mod follower;
mod machine;
mod results;
mod step;
mod stretch;
mod task;

use std::cell::UnsafeCell;
use std::mem::offset_of;
use std::ptr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, OnceLock};

use self::follower::Follower;
use self::machine::Machine;
use self::results::Results;
use self::step::{Attention, Step, Steps};
use self::task::Suspended;
use crate::block::Block;
use crate::qemu::{Access, Comparison, Cpu, Operation, Translation};
use crate::sampling::Sampler;
use crate::wire::{Entry, Following, Measured, Shows};
use crate::{IS_RECORDING, Settings, cpus, lock};

static SHARED: OnceLock<Shared> = OnceLock::new();

/// What all CPUs share.
struct Shared {
    settings: &'static Settings,
    asked: Following,
    is_m_profile: bool,
    /// Whose scoreboard holds the trails, if translated code keeps them.
    sampler: Option<&'static Sampler>,
    cpus: Box<[PerCpu]>,
    steps: Steps,
    suspended: Suspended,
    results: Mutex<Results>,
    /// The calls so far of the functions that start and stop the recording.
    starts: AtomicU64,
    stops: AtomicU64,
}

#[derive(Default)]
#[repr(align(128))]
struct PerCpu {
    /// Unless the scoreboard holds it.
    trail: UnsafeCell<Trail>,
    follower: UnsafeCell<Option<Follower>>,
    /// As it was when the follower was last called.
    clock: AtomicU64,
}

// SAFETY: the cells are used only by the thread that runs their CPU.
unsafe impl Sync for PerCpu {}
// SAFETY: a follower is made on that thread too, and never dropped.
unsafe impl Send for PerCpu {}

/// What is kept up as each block starts.
#[derive(Default)]
#[repr(C)]
pub struct Trail {
    /// Grows by each block's length. With `base`, it is the number of instructions so far.
    pub count: u64,
    base: u64,
    last: Option<&'static Step>,
    attention: Attention,
}

impl Trail {
    /// The clock stays as it is.
    pub fn set_count(&mut self, count: u64) {
        (self.base, self.count) = (self.clock().wrapping_sub(count), count);
    }

    fn clock(&self) -> u64 {
        self.base.wrapping_add(self.count)
    }
}

/// Called on a CPU's thread, as it translates.
pub fn prepare(settings: &'static Settings, asked: Following) -> Shows {
    // SAFETY: as said, and it is dropped here.
    let mut machine = unsafe { Machine::new(settings, asked, 0) };
    SHARED.get_or_init(|| Shared {
        settings,
        asked,
        is_m_profile: machine.is_m_profile(),
        sampler: Sampler::get().filter(|_| cpus::have_own_counters()),
        cpus: (0..settings.max_cpus).map(|_| PerCpu::default()).collect(),
        steps: Steps::default(),
        suspended: Suspended::default(),
        results: Mutex::new(Results::new()),
        starts: AtomicU64::new(0),
        stops: AtomicU64::new(0),
    });
    Shows {
        registers: machine.has_registers(),
        interrupt_mask: machine.are_interrupts_off().is_some(),
        cpu: cpus::are_told_apart(),
    }
}

pub fn instrument(translation: &Translation, block: &'static Block) {
    let Some(shared) = SHARED.get() else { return };
    let Some(step) = machine::with_translating(shared.settings, shared.asked, |machine| {
        shared.steps.of(block, translation.bytes(), machine)
    }) else {
        return;
    };
    let Some(sampler) = shared.sampler else {
        return translation.call(on_every_block, Access::Reads, step);
    };
    let attention = sampler.field(offset_of!(Trail, attention));
    translation.call_if((attention, Comparison::AtLeast, step.matters as u64), on_block, step);
    let address = ptr::from_ref(step).expose_provenance() as u64;
    translation.inline(Operation::Store, sampler.field(offset_of!(Trail, last)), address);
}

extern "C" fn on_block(cpu: Cpu, step: &'static Step) {
    // SAFETY: this is that CPU's callback, and may read registers.
    if let Some((trail, follower)) = unsafe { state_of(cpu) } {
        trail.attention = follower.visit(trail.last, step, trail.clock());
    }
}

/// Does what translated code cannot.
extern "C" fn on_every_block(cpu: Cpu, step: &'static Step) {
    let cpu = cpus::running(cpu);
    let Some(own) = SHARED.get().and_then(|shared| shared.cpus.get(cpu as usize)) else { return };
    // SAFETY: this is that CPU's thread, and no reference is held across the call.
    unsafe {
        let trail = own.trail.get();
        if (*trail).attention >= step.matters {
            on_block(cpu, step);
        }
        (*trail).count += step.length();
        (*trail).last = Some(step);
    }
}

/// The block that a CPU is in ends early, and it goes on at `next`.
pub fn cut_short(cpu: Cpu, next: u64) {
    // SAFETY: this is that CPU's callback. Its follower exists, so no registers are read.
    if let Some((trail, follower)) = unsafe { state_of(cpu) }
        && let Some(unrun) = trail.last.and_then(|last| last.instructions_from(next))
    {
        trail.base = trail.base.wrapping_sub(unrun);
        trail.attention = follower.cut_short();
    }
}

/// # Safety
///
/// They are used only during one callback of that CPU's.
unsafe fn state_of<'a>(cpu: Cpu) -> Option<(&'a mut Trail, &'a mut Follower)> {
    let shared = SHARED.get()?;
    let own = shared.cpus.get(cpu as usize)?;
    // SAFETY: only this thread uses them, as the caller promises.
    unsafe {
        let trail = shared.sampler.map_or_else(|| &mut *own.trail.get(), |it| it.trail(cpu));
        let follower = (*own.follower.get()).get_or_insert_with(|| {
            Follower::new(shared, cpu, Machine::new(shared.settings, shared.asked, cpu))
        });
        Some((trail, follower))
    }
}

pub fn take_measured() -> Measured {
    SHARED.get().map(|shared| lock(&shared.results).take()).unwrap_or_default()
}

impl Shared {
    /// Counts a call towards starting or stopping the recording. Returns whether it is recorded.
    fn admits(&self, entry: &Entry) -> bool {
        let is_due = |calls: &AtomicU64, nth| calls.fetch_add(1, Relaxed) + 1 == nth;
        let was_recording = IS_RECORDING.load(Relaxed);
        if !was_recording && entry.starts && is_due(&self.starts, self.asked.start_call) {
            crate::start_recording();
        } else if was_recording && entry.stops && is_due(&self.stops, self.asked.stop_call) {
            crate::finish(true);
        }
        IS_RECORDING.load(Relaxed)
    }

    fn clock_of(&self, cpu: Cpu) -> &AtomicU64 {
        &self.cpus[cpu as usize].clock
    }
}
