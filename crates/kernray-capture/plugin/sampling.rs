//! Stops each CPU once in every `period` instructions, and lets kernray look at it.
//!
//! Translated code adds each block's length to a counter, and calls out only when the chosen
//! instruction lies in the block. The registers are then those of the block's start, but the
//! callers are the same throughout, as a call or return ends a block.

use std::collections::BTreeMap;
use std::io;
use std::mem::offset_of;
use std::os::unix::net::UnixStream;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, OnceLock};

use crate::block::Block;
use crate::follow::Trail;
use crate::qemu::{
    Access, Comparison, CoreApi, Cpu, CpuCounter, Handle, InspectionApi, Operation, StoppedCpu,
    Translation,
};
use crate::wire::{Channel, Report, Request, SMALLEST_PAGE, Stop, little_endian};
use crate::{IS_RECORDING, cpus, lock, socket};

/// A CPU's counter stands at this when the chosen instruction is the next to run.
const DUE: u64 = 1 << 62;
/// Memory from the stack pointer to a multiple of this is sent with each stop.
const PAGE: u64 = 4096;

static SAMPLER: OnceLock<Sampler> = OnceLock::new();

pub struct Sampler {
    core: &'static CoreApi,
    qemu: &'static InspectionApi,
    /// Each CPU has a [`Trail`] here, whose `count` is the counter.
    scoreboard: Handle,
    period: u64,
    cpus: Mutex<BTreeMap<Cpu, CpuState>>,
}

#[derive(Default)]
struct CpuState {
    samples: u64,
    wanted: Option<Wanted>,
}

/// What kernray asked to be sent with each stop.
struct Wanted {
    registers: Vec<Handle>,
    /// The memory that the first register, read as little-endian, points to.
    with_stack: bool,
    pages: Vec<u64>,
}

/// All functions here do nothing under a QEMU that does not let a plugin look into a CPU.
pub fn prepare(core: &'static CoreApi, period: u64) {
    let Some(qemu) = InspectionApi::get() else { return };
    // SAFETY: a scoreboard may be made at any time.
    let scoreboard = unsafe { (qemu.new_scoreboard)(size_of::<Trail>()) };
    SAMPLER.get_or_init(|| Sampler { core, qemu, scoreboard, period, cpus: Mutex::default() });
}

/// QEMU holds its own lock here, which a sampled CPU may need: taking ours could deadlock.
pub fn init_cpu(cpu: Cpu) {
    let Some(sampler) = SAMPLER.get() else { return };
    // SAFETY: QEMU has made room for this CPU's entry, and the CPU does not run yet.
    unsafe { sampler.trail(cpu) }.set_count(DUE - sampler.sample_point(cpu, 0));
}

pub fn instrument(translation: &Translation, block: &'static Block) {
    let Some(sampler) = SAMPLER.get() else { return };
    if !cpus::have_own_counters() {
        return translation.call(on_every_block, Access::Reads, block);
    }
    let counter = sampler.field(offset_of!(Trail, count));
    translation.inline(Operation::Add, counter, block.length());
    translation.call_if((counter, Comparison::Above, DUE), on_sample, block);
}

/// Does what translated code cannot.
extern "C" fn on_every_block(cpu: Cpu, block: &'static Block) {
    let (Some(sampler), cpu) = (SAMPLER.get(), cpus::running(cpu)) else { return };
    // SAFETY: this is that CPU's callback, and the trail is not used after the call.
    let trail = unsafe { sampler.trail(cpu) };
    trail.count += block.length();
    if trail.count > DUE {
        on_sample(cpu, block);
    }
}

extern "C" fn on_sample(cpu: Cpu, block: &'static Block) {
    let Some(sampler) = SAMPLER.get() else { return };
    // SAFETY: this is that CPU's thread, in a callback that may read registers.
    let (mut stopped, trail) =
        unsafe { (StoppedCpu::new(sampler.core, sampler.qemu), sampler.trail(cpu)) };
    let (mut states, mut count) = (lock(&sampler.cpus), trail.count);
    let CpuState { samples, wanted } = states.entry(cpu).or_default();
    while count > DUE {
        let address = block.addresses[block.length().saturating_sub(count - DUE) as usize];
        if !socket::with_channel(|channel| match IS_RECORDING.load(Relaxed) {
            true => report_stop(channel, &mut stopped, wanted, cpu, block, address),
            false => Ok(()),
        }) {
            count = 0;
            break;
        }
        count -= sampler.sample_point(cpu, *samples + 1) - sampler.sample_point(cpu, *samples);
        *samples += 1;
    }
    trail.set_count(count);
}

impl Sampler {
    pub fn get() -> Option<&'static Self> {
        SAMPLER.get()
    }

    /// A field of each CPU's [`Trail`].
    pub fn field(&self, offset: usize) -> CpuCounter {
        CpuCounter { scoreboard: self.scoreboard, offset }
    }

    /// # Safety
    ///
    /// It is used only during one callback of that CPU's, and only one is made there.
    pub unsafe fn trail<'a>(&self, cpu: Cpu) -> &'a mut Trail {
        // SAFETY: QEMU fills an entry with zeros, which is a `Trail`, and moves it only while all
        // CPUs stand still.
        unsafe { &mut *(self.qemu.entry)(self.scoreboard, cpu).cast() }
    }

    /// How many instructions run before a CPU's `nth` sample. This is stratified sampling with a
    /// fixed seed: one instruction from each period, so there is no lockstep, and runs repeat.
    fn sample_point(&self, cpu: Cpu, nth: u64) -> u64 {
        // SplitMix64.
        let mut bits = (u64::from(cpu) << 48 | nth).wrapping_add(1);
        bits = bits.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        nth * self.period + (bits ^ bits >> 31) % self.period
    }
}

/// Reports a sample, and answers until kernray resumes the CPU.
fn report_stop(
    channel: &mut Channel<UnixStream>,
    stopped: &mut StoppedCpu,
    wanted: &mut Option<Wanted>,
    cpu: Cpu,
    block: &Block,
    address: u64,
) -> io::Result<()> {
    let wanted = match wanted {
        Some(wanted) => wanted,
        None => wanted.insert(ask_which_registers(channel, stopped, cpu)?),
    };
    let registers: Vec<_> =
        wanted.registers.iter().map(|&it| stopped.register(it).to_vec()).collect();
    let pointer = registers.first().filter(|_| wanted.with_stack);
    let stack_address = pointer.map_or(0, |bytes| little_endian(bytes));
    let stack = match stack_address {
        0 => Vec::new(),
        _ => stopped.memory(stack_address, (PAGE - stack_address % PAGE) as usize).into(),
    };
    let block = block.addresses[0];
    let page = |&start| (start, stopped.memory(start, SMALLEST_PAGE as usize).into());
    let pages = wanted.pages.iter().map(page).collect();
    let stop = Stop { cpu, block, address, registers, stack_address, stack, pages };
    channel.send(&Report::Stop { stop })?;
    loop {
        let bytes = match channel.receive()? {
            Request::Read { address, length } => stopped.memory(address, length as usize),
            Request::ReadPhysical { address, length } => {
                stopped.physical_memory(address, length as usize)
            }
            Request::Resume { pages } => {
                wanted.pages = pages;
                return Ok(());
            }
            _ => return Ok(()),
        };
        channel.send(&Report::Memory { bytes: bytes.into() })?;
    }
}

fn ask_which_registers(
    channel: &mut Channel<UnixStream>,
    stopped: &StoppedCpu,
    cpu: Cpu,
) -> io::Result<Wanted> {
    let (handles, names): (Vec<_>, _) = stopped.registers().into_iter().unzip();
    channel.send(&Report::Registers { cpu, names })?;
    let Request::Choose { indices, with_stack } = channel.receive()? else {
        return Err(io::ErrorKind::InvalidData.into());
    };
    let registers = indices.iter().filter_map(|&index| handles.get(index as usize).copied());
    Ok(Wanted { registers: registers.collect(), with_stack, pages: Vec::new() })
}
