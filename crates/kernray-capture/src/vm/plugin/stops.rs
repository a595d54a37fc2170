//! Records a CPU that the plugin has stopped.

use std::os::unix::net::UnixStream;

use kernray_model::arch::RegisterOrder;
use kernray_model::unwind::{Memory, Registers, StackEnd};
use kernray_model::{Arch, RuntimeAddress};
use rustc_hash::FxHashMap;

use super::wire::{Channel, Report, Request, SMALLEST_PAGE, Stop, little_endian};
use crate::vm::{Cpu, Recorder, Result};

const MOST_PREFETCHED: usize = 16;

pub struct Stops {
    arch: Arch,
    has_big_endian_kernel: bool,
    /// For each CPU, each register's index in its stops.
    layouts: FxHashMap<u32, FxHashMap<&'static str, usize>>,
    /// The pages that each CPU's last sample needed.
    needed: FxHashMap<u32, Vec<u64>>,
}

impl Stops {
    pub fn new(arch: Arch, has_big_endian_kernel: bool) -> Self {
        Self {
            arch,
            has_big_endian_kernel,
            layouts: FxHashMap::default(),
            needed: FxHashMap::default(),
        }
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
        &mut self,
        channel: &mut Channel<&UnixStream>,
        recorder: &mut Recorder,
        stop: Stop,
        time: u64,
    ) -> Result<()> {
        let read = |name: &str| {
            let bytes = stop.registers.get(*self.layouts.get(&stop.cpu)?.get(name)?)?;
            (!bytes.is_empty()).then(|| (little_endian(bytes), bytes.len().min(8)))
        };
        let mut needed = Vec::new();
        let recorded = match Cpu::read(stop.cpu, self.arch, self.has_big_endian_kernel, &read) {
            Some(mut cpu) => {
                cpu.registers.pc.0 = block_start(stop.block, cpu.registers.pc.0);
                cpu.ahead = stop.address.wrapping_sub(stop.block);
                let mut memory = GuestMemory::new(channel, stop.stack_address, &stop.stack);
                memory.pages.extend(
                    stop.pages
                        .into_iter()
                        .map(|(start, bytes)| (start, Page { bytes, is_needed: false })),
                );
                let recorded = recorder.sample(&cpu, time, Some(&mut memory));
                needed.extend(memory.needed());
                recorded
            }
            None => {
                let cpu =
                    Cpu::at(stop.cpu, Registers::new(self.arch, RuntimeAddress(stop.address)));
                recorder.sample(&cpu, time, None)
            }
        };
        channel.send(&Request::Resume { pages: self.predict(stop.cpu, needed) }).ok();
        recorded
    }

    /// What two samples in a row have read, such as the current task, the next will most likely read
    /// too. A program's addresses are left out, since the next program may have a device there.
    fn predict(&mut self, cpu: u32, needed: Vec<u64>) -> Vec<u64> {
        let mut pages = self.needed.insert(cpu, needed).unwrap_or_default();
        pages.retain(|page| page >> 63 == 1 && self.needed[&cpu].contains(page));
        pages.truncate(MOST_PREFETCHED);
        pages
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
    pages: FxHashMap<u64, Page>,
}

struct Page {
    /// Empty if it cannot be read.
    bytes: Vec<u8>,
    is_needed: bool,
}

impl<'a, 'b> GuestMemory<'a, 'b> {
    pub fn new(
        channel: &'a mut Channel<&'b UnixStream>,
        stack_address: u64,
        stack: &'a [u8],
    ) -> Self {
        Self { channel, stack_address, stack, pages: FxHashMap::default() }
    }

    fn needed(&self) -> impl Iterator<Item = u64> {
        let needed = self.pages.iter().filter(|(_, page)| page.is_needed && !page.bytes.is_empty());
        needed.map(|(&start, _)| start)
    }

    /// At least one byte.
    fn starting_at(&mut self, address: u64) -> Option<&[u8]> {
        let into_stack = address.wrapping_sub(self.stack_address);
        if into_stack < self.stack.len() as u64 {
            return Some(&self.stack[into_stack as usize..]);
        }
        let (into_page, length) = (address % SMALLEST_PAGE, SMALLEST_PAGE as u32);
        let page = self.pages.entry(address - into_page);
        let page = page.or_insert_with_key(|&address| Page {
            bytes: ask(self.channel, Request::Read { address, length }),
            is_needed: false,
        });
        page.is_needed = true;
        page.bytes.get(into_page as usize..).filter(|rest| !rest.is_empty())
    }

    /// Returns how many bytes were read before the first page that could not be.
    fn read_by_pages(&mut self, address: u64, buffer: &mut [u8]) -> usize {
        let mut done = 0;
        while done < buffer.len()
            && let Some(bytes) = self.starting_at(address.wrapping_add(done as u64))
        {
            let length = bytes.len().min(buffer.len() - done);
            buffer[done..][..length].copy_from_slice(&bytes[..length]);
            done += length;
        }
        done
    }

    fn fill(&mut self, request: Request, buffer: &mut [u8]) -> Option<()> {
        let bytes = ask(self.channel, request);
        (bytes.len() == buffer.len()).then(|| buffer.copy_from_slice(&bytes))
    }
}

/// Empty unless all could be read.
fn ask(channel: &mut Channel<&UnixStream>, request: Request) -> Vec<u8> {
    match channel.send(&request).and_then(|()| channel.receive()) {
        Ok(Report::Memory { bytes }) => bytes,
        _ => Vec::new(),
    }
}

impl kernray_symbols::live::GuestMemory for GuestMemory<'_, '_> {
    fn read_block(&mut self, RuntimeAddress(address): RuntimeAddress, buffer: &mut [u8]) -> usize {
        match self.fill(Request::Read { address, length: buffer.len() as u32 }, buffer) {
            Some(()) => buffer.len(),
            None => self.read_by_pages(address, buffer),
        }
    }

    fn read_physical(&mut self, address: u64, buffer: &mut [u8]) -> Result<(), StackEnd> {
        let request = Request::ReadPhysical { address, length: buffer.len() as u32 };
        self.fill(request, buffer).ok_or(StackEnd::Unreadable)
    }
}

impl Memory for GuestMemory<'_, '_> {
    fn read(&mut self, address: RuntimeAddress, buffer: &mut [u8]) -> Result<(), StackEnd> {
        let is_read = self.read_by_pages(address.0, buffer) == buffer.len();
        is_read.then_some(()).ok_or(StackEnd::Unreadable)
    }
}
