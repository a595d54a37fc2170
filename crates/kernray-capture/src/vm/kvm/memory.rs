//! A guest's memory as one of its CPUs sees it.

use kernray_model::RuntimeAddress;
use kernray_model::unwind::{Memory, StackEnd};
use kernray_symbols::live::GuestMemory;
use rustc_hash::FxHashMap;

use super::prefetch::Prefetch;
use super::process::PAGE;
use super::ram::{Context, Doubt, Ram};

/// Small reads are served from aligned blocks, since each fetch lengthens the pause.
const BLOCK: usize = 1024;

pub struct VcpuMemory<'a> {
    /// `None` if the CPU's addresses cannot be translated at all.
    context: Option<Context>,
    ram: &'a Ram,
    prefetch: Option<&'a mut Prefetch>,
    /// Whether the CPU still stands where its registers were taken.
    is_still: &'a dyn Fn() -> bool,
    /// Page-table entries, by their physical address.
    entries: FxHashMap<u64, [u8; 8]>,
    /// By virtual address.
    blocks: FxHashMap<u64, Result<Vec<u8>, StackEnd>>,
    pub doubt: Option<Doubt>,
}

impl<'a> VcpuMemory<'a> {
    pub fn new(context: Option<Context>, ram: &'a Ram, is_still: &'a dyn Fn() -> bool) -> Self {
        let (entries, blocks) = Default::default();
        Self { context, ram, prefetch: None, is_still, entries, blocks, doubt: None }
    }

    pub fn with(self, prefetch: &'a mut Prefetch) -> Self {
        Self { prefetch: Some(prefetch), ..self }
    }

    /// Fetches the top of the stack, which any sample needs, and checks the layout by it.
    pub fn check_stack(&mut self) {
        let Some(Context { registers, .. }) = self.context else { return };
        let Some(RuntimeAddress(top)) = registers.stack_pointer() else { return };
        let is_absurd = match self.block(top - top % BLOCK as u64) {
            Ok(bytes) => bytes.iter().all(|&byte| byte == 0),
            Err(StackEnd::Truncated) => false,
            // One of the two may be about to fault.
            Err(_) => self.doubt.is_none() && self.translate(registers.pc.0).is_none(),
        };
        self.doubt = self.doubt.max(is_absurd.then_some(Doubt::Contradicted));
    }

    fn translate(&mut self, address: u64) -> Option<u64> {
        self.context?.translate(address, &mut |physical, entry| {
            if let Some(known) = self.entries.get(&physical) {
                entry.copy_from_slice(known);
                return Some(());
            }
            self.read_ram(physical, entry)?;
            self.entries.insert(physical, (*entry).try_into().ok()?);
            Some(())
        })
    }

    fn read_ram(&mut self, physical: u64, buffer: &mut [u8]) -> Option<()> {
        self.context.as_ref()?;
        let prefetched = self.prefetch.as_mut().and_then(|it| it.read(physical, buffer));
        let result = prefetched.or_else(|| self.ram.read(physical, buffer));
        self.doubt = self.doubt.max(result.is_none().then_some(Doubt::Incomplete));
        result
    }

    /// The bytes lie within one page.
    fn fetch(&mut self, address: u64, buffer: &mut [u8]) -> Result<(), StackEnd> {
        let physical = self.translate(address).ok_or(StackEnd::Unreadable)?;
        self.read_physical(physical, buffer)
    }

    fn block(&mut self, start: u64) -> Result<&[u8], StackEnd> {
        if !self.blocks.contains_key(&start) {
            let mut bytes = vec![0; BLOCK];
            let block = self.fetch(start, &mut bytes).map(|()| bytes);
            self.blocks.insert(start, block);
        }
        self.blocks[&start].as_deref().map_err(|&end| end)
    }
}

impl Memory for VcpuMemory<'_> {
    fn read(&mut self, address: RuntimeAddress, mut buffer: &mut [u8]) -> Result<(), StackEnd> {
        let (mut address, is_large) = (address.0, buffer.len() > BLOCK);
        let unit = if is_large { PAGE as usize } else { BLOCK };
        while !buffer.is_empty() {
            let skipped = address as usize % unit;
            let (part, rest) = buffer.split_at_mut(buffer.len().min(unit - skipped));
            if is_large {
                self.fetch(address, part)?;
            } else {
                let block = self.block(address - skipped as u64)?;
                part.copy_from_slice(&block[skipped..skipped + part.len()]);
            }
            (address, buffer) = (address.wrapping_add(part.len() as u64), rest);
        }
        Ok(())
    }
}

impl GuestMemory for VcpuMemory<'_> {
    fn read_physical(&mut self, address: u64, buffer: &mut [u8]) -> Result<(), StackEnd> {
        self.read_ram(address, buffer).ok_or(StackEnd::Unreadable)?;
        if (self.is_still)() { Ok(()) } else { Err(StackEnd::Truncated) }
    }
}
