//! Counts every run of every block, for a QEMU that does not let a plugin look into a CPU.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::{mem, ptr};

use crate::block::Block;
use crate::events::Events;
use crate::qemu::{Access, CoreApi, Cpu, Handle};
use crate::socket;
use crate::wire::{BlockCount, Report};

const MAX_CPUS: usize = 4096;
const SLOTS: usize = 1 << 15;
/// A CPU reports after this many instructions, so that a QEMU that is killed loses few.
const REPORT_EVERY: u64 = 1 << 24;

/// Whether there are programs to tell apart.
pub static SENDS_CODE: AtomicBool = AtomicBool::new(false);
static COUNTS: [OnceLock<Box<Counts>>; MAX_CPUS] = [const { OnceLock::new() }; MAX_CPUS];

/// One CPU's runs since its last report. Only that CPU changes them, and it takes no lock for a
/// block that has a slot. They are atomic so that any thread can read them as QEMU exits.
#[repr(align(128))]
pub struct Counts {
    instructions: AtomicU64,
    slots: Box<[Slot]>,
    /// What blocks had counted when they lost their slot.
    evicted: Mutex<Vec<BlockCount>>,
}

#[derive(Default)]
struct Slot {
    block: AtomicPtr<Block>,
    runs: AtomicU64,
}

impl Events for Counts {
    fn translate(handle: Handle) {
        let Some(qemu) = CoreApi::get() else { return };
        // SAFETY: `handle` is being translated, and the block lives for ever.
        unsafe {
            let code = if SENDS_CODE.load(Relaxed) { qemu.code(handle) } else { Vec::new() };
            let Some(block) = Block::of(qemu.addresses(handle), code) else { return };
            (qemu.on_exec)(handle, run, Access::None, block);
        }
    }

    fn exit() {
        for (cpu, counts) in (0..).zip(&COUNTS) {
            if let Some(counts) = counts.get() {
                counts.report(cpu);
            }
        }
        socket::close();
    }
}

extern "C" fn run(cpu: Cpu, block: &'static Block) {
    let Some(counts) = COUNTS.get(cpu as usize) else { return };
    let counts = counts.get_or_init(Counts::new);
    let slot = &counts.slots[block.number % SLOTS];
    if !ptr::eq(slot.block.load(Relaxed), block) {
        counts.evicted().extend(slot.take());
        slot.block.store(ptr::from_ref(block).cast_mut(), Release);
    }
    slot.runs.store(slot.runs.load(Relaxed) + 1, Relaxed);
    let instructions = counts.instructions.load(Relaxed) + block.length();
    counts.instructions.store(instructions, Relaxed);
    if instructions >= REPORT_EVERY {
        counts.report(cpu);
    }
}

impl Counts {
    fn new() -> Box<Self> {
        let slots = (0..SLOTS).map(|_| Slot::default()).collect();
        Box::new(Self { instructions: AtomicU64::new(0), slots, evicted: Mutex::default() })
    }

    fn evicted(&self) -> MutexGuard<'_, Vec<BlockCount>> {
        self.evicted.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn report(&self, cpu: Cpu) {
        let mut evicted = self.evicted();
        let mut blocks = mem::take(&mut *evicted);
        blocks.extend(self.slots.iter().filter_map(Slot::take));
        self.instructions.store(0, Relaxed);
        socket::with_channel(|channel| channel.send(&Report::Counts { cpu, blocks }));
    }
}

impl Slot {
    fn take(&self) -> Option<BlockCount> {
        // SAFETY: it is null, or a block, and those live for ever.
        let block = unsafe { self.block.load(Acquire).as_ref()? };
        let count = self.runs.swap(0, Relaxed);
        (count > 0).then(|| BlockCount {
            count,
            addresses: block.addresses.into(),
            code: block.code.clone(),
        })
    }
}
