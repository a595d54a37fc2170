//! A process's memory, and the page cache, both by way of the kernel's map of all physical memory.
//!
//! Where that map and the array of `struct page` lie differs between versions, and is randomised.
//! So each is worked out from one object whose two addresses are known.

use kernray_model::RuntimeAddress;
use kernray_model::arch::CpuState;
use kernray_model::unwind::{Memory, StackEnd};

use crate::bind::live::os::pages;
use crate::bind::live::{GuestMemory, Stop};
use crate::os::{PAGE, UPPER_HALF};
use crate::types::{Field, Types};

/// An xarray of 64 slots to a node has no more levels.
const DEEPEST: usize = 11;

/// Reaches a program's pages even where a method's own reads may not, as on arm64 from the kernel.
pub struct ProcessMemory<'a> {
    memory: &'a mut dyn GuestMemory,
    cpu: &'a CpuState,
    /// The address of physical address 0.
    direct_map: Option<u64>,
}

impl<'a> ProcessMemory<'a> {
    pub fn new(stop: &'a mut Stop, direct_map: Option<u64>) -> Self {
        Self { memory: stop.memory, cpu: stop.cpu, direct_map }
    }

    pub fn page_size(&self) -> u64 {
        self.cpu.page_tables(RuntimeAddress(0)).map_or(PAGE, |tables| tables.page_size())
    }

    /// The kernel's address for one of the program's.
    fn alias(&mut self, address: RuntimeAddress) -> Option<RuntimeAddress> {
        let direct_map = self.direct_map.filter(|_| address < UPPER_HALF)?;
        let alias = |physical: u64| RuntimeAddress(direct_map.wrapping_add(physical));
        let mut entry = |physical| {
            let mut bytes = [0; 8];
            self.memory.read(alias(physical), &mut bytes).ok().map(|()| u64::from_le_bytes(bytes))
        };
        self.cpu.page_tables(address)?.translate(address, &mut entry).map(alias)
    }
}

impl Memory for ProcessMemory<'_> {
    fn read(&mut self, address: RuntimeAddress, buffer: &mut [u8]) -> Result<(), StackEnd> {
        pages(address, buffer).try_for_each(|(address, piece)| {
            self.memory.read(address, piece).or_else(|end| {
                let alias = self.alias(address).ok_or(end)?;
                self.memory.read(alias, piece)
            })
        })
    }
}

/// Has the pages of a file that the process has never touched, as it seldom does its unwind tables.
pub struct PageCache {
    head: Field,
    shift: Field,
    slots: Field,
    flags: Field,
    owner: Field,
    index: Field,
    up_to_date: u32,
    page_struct: u64,
    /// One `struct page`, and the kernel's address of its page.
    origin: Option<(u64, u64)>,
}

impl PageCache {
    pub fn new(types: &Types) -> Option<Self> {
        Some(Self {
            head: types.field("address_space.i_pages.xa_head")?,
            shift: types.field("xa_node.shift")?,
            slots: types.field("xa_node.slots").filter(|slots| slots.size >= 8)?,
            flags: types.field("page.flags")?,
            owner: types.field("page.mapping")?,
            index: types.field("page.index").or_else(|| types.field("folio.index"))?,
            up_to_date: types.constant("PG_uptodate")?.try_into().ok()?,
            page_struct: types.size_of("page").filter(|&size| (1..PAGE).contains(&size))?,
            origin: None,
        })
    }

    /// Learns from an ELF file's page that is mapped at an address. The process may have a private
    /// copy of it, so the file's first bytes must bear the result out.
    pub fn calibrate(
        &mut self,
        memory: &mut ProcessMemory,
        file: u64,
        offset: u64,
        address: RuntimeAddress,
    ) {
        if self.origin.is_some() {
            return;
        }
        let (size, mut magic) = (memory.page_size(), [0; 4]);
        let alias = memory.alias(address).map(|alias| alias.0 & !(size - 1));
        self.origin = self.page(memory, file, offset / size).zip(alias);
        if self.read(memory, file, 0, &mut magic).is_none() || magic != *b"\x7fELF" {
            self.origin = None;
        }
    }

    /// `file` is the address of a `struct address_space`. The bytes lie within one page.
    pub fn read(
        &self,
        memory: &mut ProcessMemory,
        file: u64,
        offset: u64,
        buffer: &mut [u8],
    ) -> Option<()> {
        let ((known, its_address), size) = (self.origin?, memory.page_size());
        let distance = self.page(memory, file, offset / size)?.wrapping_sub(known) as i64;
        let distance = (distance / self.page_struct as i64).wrapping_mul(size as i64);
        let address = RuntimeAddress(its_address.wrapping_add_signed(distance) | (offset % size));
        (memory.memory.read_block(address, buffer) == buffer.len()).then_some(())
    }

    /// The address of the `struct page` with an index in a file.
    fn page(&self, memory: &mut dyn Memory, file: u64, index: u64) -> Option<u64> {
        let first = self.entry(memory, file, index).filter(|&it| it != 0 && it & 3 == 0)?;
        // A large folio has one entry for all of its pages.
        let within = index.checked_sub(self.index.read(memory, first)?).filter(|&it| it < PAGE)?;
        let is_read = self.flags.read(memory, first)?.checked_shr(self.up_to_date)? & 1 == 1;
        let is_its = is_read && self.owner.read(memory, first)? == file;
        is_its.then_some(first.wrapping_add(within * self.page_struct))
    }

    /// An xarray's own entries end in binary 10: a node, or if it is small the slot of a sibling.
    fn entry(&self, memory: &mut dyn Memory, file: u64, index: u64) -> Option<u64> {
        let (slots, mut rest) = (self.slots.size / 8, index);
        let mut entry = self.head.read(memory, file)?;
        for depth in 0..DEEPEST {
            if entry & 3 != 2 || entry < PAGE {
                return (depth > 0 || index == 0).then_some(entry);
            }
            let node = entry - 2;
            let span = 1u64.checked_shl(self.shift.read(memory, node)? as u32)?;
            let mut slot = |at: u64| self.slots.element(at, 8)?.read(memory, node);
            (entry, rest) = (slot(rest / span)?, rest % span);
            if entry & 3 == 2 && entry >> 2 < slots {
                entry = slot(entry >> 2)?;
            }
        }
        None
    }
}
