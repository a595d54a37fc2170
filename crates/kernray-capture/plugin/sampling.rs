//! Stops each CPU once in every `period` instructions, and lets kernray look at it.
//!
//! Translated code adds each block's length to a counter, and calls out only when the chosen
//! instruction lies in the block. The registers are then those of the block's start, but the
//! callers are the same throughout, as a call or return ends a block.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::net::UnixStream;
use std::sync::{Mutex, OnceLock, PoisonError};

use crate::block::Block;
use crate::events::Events;
use crate::qemu::{
    Access, Comparison, CoreApi, Cpu, CpuCounter, Handle, InspectionApi, Operation, StoppedCpu,
};
use crate::socket;
use crate::wire::{Channel, Report, Request, Stop, little_endian};

/// A CPU's counter stands at this when the chosen instruction is the next to run.
const DUE: u64 = 1 << 62;
/// Memory from the stack pointer to a multiple of this is sent with each stop.
const PAGE: u64 = 4096;

static SAMPLER: OnceLock<Sampler> = OnceLock::new();

pub struct Sampler {
    core: &'static CoreApi,
    qemu: &'static InspectionApi,
    counter: CpuCounter,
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
}

impl Events for Sampler {
    fn translate(handle: Handle) {
        let Some(&Sampler { core, qemu, counter, .. }) = SAMPLER.get() else { return };
        // SAFETY: `handle` is being translated, and the block lives for ever.
        unsafe {
            let Some(block) = Block::of(core.addresses(handle), Vec::new()) else { return };
            (qemu.inline_on_exec)(handle, Operation::Add, counter, block.length());
            (qemu.on_exec_if)(
                handle,
                on_sample,
                Access::Reads,
                Comparison::Above,
                counter,
                DUE,
                block,
            );
        }
    }

    /// QEMU holds its own lock here, which a sampled CPU may need: taking ours could deadlock.
    fn init_cpu(cpu: Cpu) {
        let Some(sampler) = SAMPLER.get() else { return };
        // SAFETY: QEMU has made room for this CPU's counter before this callback.
        unsafe { (sampler.qemu.set)(sampler.counter, cpu, DUE - sampler.sample_point(cpu, 0)) };
    }
}

extern "C" fn on_sample(cpu: Cpu, block: &'static Block) {
    let Some(sampler) = SAMPLER.get() else { return };
    let Sampler { qemu, counter, .. } = *sampler;
    // SAFETY: this is that CPU's thread, in a callback that may read registers.
    let (stopped, mut count) = unsafe { (StoppedCpu::new(qemu), (qemu.get)(counter, cpu)) };
    let mut cpus = sampler.cpus.lock().unwrap_or_else(PoisonError::into_inner);
    let state = cpus.entry(cpu).or_default();
    while count > DUE {
        let address = block.addresses[block.length().saturating_sub(count - DUE) as usize];
        let wanted = &mut state.wanted;
        if !socket::with_channel(|channel| {
            report_stop(channel, &stopped, wanted, cpu, block, address)
        }) {
            count = 0;
            break;
        }
        count -=
            sampler.sample_point(cpu, state.samples + 1) - sampler.sample_point(cpu, state.samples);
        state.samples += 1;
    }
    // SAFETY: as above.
    unsafe { (qemu.set)(counter, cpu, count) };
}

impl Sampler {
    pub fn prepare(core: &'static CoreApi, qemu: &'static InspectionApi, period: u64) {
        // SAFETY: a scoreboard may be made at any time.
        let scoreboard = unsafe { (qemu.new_scoreboard)(size_of::<u64>()) };
        let counter = CpuCounter { scoreboard, offset: 0 };
        SAMPLER.get_or_init(|| Self { core, qemu, counter, period, cpus: Mutex::default() });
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
    stopped: &StoppedCpu,
    wanted: &mut Option<Wanted>,
    cpu: Cpu,
    block: &Block,
    address: u64,
) -> io::Result<()> {
    let wanted = match wanted {
        Some(wanted) => wanted,
        None => wanted.insert(ask_which_registers(channel, stopped, cpu)?),
    };
    let registers: Vec<_> = wanted.registers.iter().map(|&it| stopped.register(it)).collect();
    let pointer = registers.first().filter(|_| wanted.with_stack);
    let stack_address = pointer.map_or(0, |bytes| little_endian(bytes));
    let stack = match stack_address {
        0 => Vec::new(),
        _ => stopped.memory(stack_address, (PAGE - stack_address % PAGE) as usize),
    };
    let block = block.addresses[0];
    let stop = Stop { cpu, block, address, registers, stack_address, stack };
    channel.send(&Report::Stop { stop })?;
    while let Request::Read { address, length } = channel.receive()? {
        channel.send(&Report::Memory { bytes: stopped.memory(address, length as usize) })?;
    }
    Ok(())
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
    Ok(Wanted { registers: registers.collect(), with_stack })
}
