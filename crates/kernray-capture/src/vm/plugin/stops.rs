//! Records a CPU that the plugin has stopped.

use std::os::unix::net::UnixStream;

use kernray_model::arch::RegisterOrder;
use kernray_model::unwind::{Memory, Registers, StackEnd};
use kernray_model::{Arch, RuntimeAddress};
use rustc_hash::FxHashMap;

use super::wire::{Channel, Report, Request, Stop, little_endian};
use crate::vm::{Cpu, Recorder, Result};

/// No machine has smaller pages, so an aligned read of this size never crosses a page.
const SMALLEST_PAGE: u64 = 1024;

pub struct Stops {
    arch: Arch,
    has_big_endian_kernel: bool,
    /// For each CPU, each register's index in its stops.
    layouts: FxHashMap<u32, FxHashMap<&'static str, usize>>,
}

impl Stops {
    pub fn new(arch: Arch, has_big_endian_kernel: bool) -> Self {
        Self { arch, has_big_endian_kernel, layouts: FxHashMap::default() }
    }

    /// Picks from a CPU's registers. A failure to answer shows at the next report.
    pub fn choose(&mut self, channel: &mut Channel<&UnixStream>, cpu: u32, names: &[Vec<u8>]) {
        let find =
            |name: &str| names.iter().position(|it| it.eq_ignore_ascii_case(name.as_bytes()));
        // A 64-bit QEMU also has 32-bit CPUs.
        let arch = [self.arch, Arch { bits: 32, ..self.arch }]
            .into_iter()
            .find(|&arch| arch.cpu().is_some_and(|cpu| find(cpu.general[0]).is_some()));
        self.arch = arch.unwrap_or(self.arch);
        let wanted = self.arch.cpu().into_iter().flat_map(|cpu| {
            [&cpu.general[usize::from(cpu.roles.stack)]]
                .into_iter()
                .chain(cpu.general)
                .chain(cpu.special)
        });
        let (chosen, indices): (Vec<_>, _) =
            wanted.filter_map(|&name| Some((name, find(name)? as u32))).unzip();
        self.layouts.insert(cpu, chosen.into_iter().zip(0..).collect());
        let with_stack =
            self.arch.cpu().is_some_and(|it| it.register_order == RegisterOrder::Little);
        channel.send(&Request::Choose { indices, with_stack }).ok();
    }

    pub fn record(
        &self,
        channel: &mut Channel<&UnixStream>,
        recorder: &mut Recorder,
        stop: &Stop,
        time: u64,
    ) -> Result<()> {
        let read = |name: &str| {
            let bytes = stop.registers.get(*self.layouts.get(&stop.cpu)?.get(name)?)?;
            (!bytes.is_empty()).then(|| (little_endian(bytes), bytes.len().min(8)))
        };
        let recorded = match Cpu::read(stop.cpu, self.arch, self.has_big_endian_kernel, &read) {
            Some(mut cpu) => {
                cpu.registers.pc.0 = block_start(stop.block, cpu.registers.pc.0);
                cpu.ahead = stop.address.wrapping_sub(stop.block);
                let mut memory = GuestMemory::new(channel, stop.stack_address, &stop.stack);
                recorder.sample(&cpu, time, Some(&mut memory))
            }
            None => {
                let cpu =
                    Cpu::at(stop.cpu, Registers::new(self.arch, RuntimeAddress(stop.address)));
                recorder.sample(&cpu, time, None)
            }
        };
        channel.send(&Request::Resume).ok();
        recorded
    }
}

/// Where a block runs now. QEMU may share its translation between all the mappings of its
/// page, and then keeps the program counter up to date. Otherwise the counter may be that of an
/// earlier block, and the address at translation holds.
fn block_start(translated_at: u64, program_counter: u64) -> u64 {
    let is_same_offset = (translated_at ^ program_counter).is_multiple_of(SMALLEST_PAGE);
    if is_same_offset { program_counter } else { translated_at }
}

/// The stack that came with a stop, and whatever else is asked for.
pub struct GuestMemory<'a, 'b> {
    channel: &'a mut Channel<&'b UnixStream>,
    stack_address: u64,
    stack: &'a [u8],
    pages: FxHashMap<u64, Vec<u8>>,
}

impl<'a, 'b> GuestMemory<'a, 'b> {
    pub fn new(
        channel: &'a mut Channel<&'b UnixStream>,
        stack_address: u64,
        stack: &'a [u8],
    ) -> Self {
        Self { channel, stack_address, stack, pages: FxHashMap::default() }
    }

    /// At least one byte.
    fn starting_at(&mut self, address: u64) -> Option<&[u8]> {
        let into_stack = address.wrapping_sub(self.stack_address);
        if into_stack < self.stack.len() as u64 {
            return Some(&self.stack[into_stack as usize..]);
        }
        let (into_page, length) = (address % SMALLEST_PAGE, SMALLEST_PAGE as u32);
        let page = self.pages.entry(address - into_page).or_insert_with_key(|&address| {
            let asked = self.channel.send(&Request::Read { address, length });
            match asked.and_then(|()| self.channel.receive()) {
                Ok(Report::Memory { bytes }) => bytes,
                _ => Vec::new(),
            }
        });
        page.get(into_page as usize..).filter(|rest| !rest.is_empty())
    }
}

impl kernray_symbols::live::GuestMemory for GuestMemory<'_, '_> {
    fn read_physical(&mut self, address: u64, buffer: &mut [u8]) -> Result<(), StackEnd> {
        let asked =
            self.channel.send(&Request::ReadPhysical { address, length: buffer.len() as u32 });
        match asked.and_then(|()| self.channel.receive()) {
            Ok(Report::Memory { bytes }) if bytes.len() == buffer.len() => {
                buffer.copy_from_slice(&bytes)
            }
            _ => return Err(StackEnd::Unreadable),
        }
        Ok(())
    }
}

impl Memory for GuestMemory<'_, '_> {
    fn read(&mut self, address: RuntimeAddress, buffer: &mut [u8]) -> Result<(), StackEnd> {
        let mut done = 0;
        while done < buffer.len() {
            let bytes = self.starting_at(address.0.wrapping_add(done as u64));
            let bytes = bytes.ok_or(StackEnd::Unreadable)?;
            let length = bytes.len().min(buffer.len() - done);
            buffer[done..][..length].copy_from_slice(&bytes[..length]);
            done += length;
        }
        Ok(())
    }
}
