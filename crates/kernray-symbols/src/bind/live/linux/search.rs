//! From an address in the kernel's code to its tables, a piece at a time.
//!
//! kallsyms lies in the read-only data after the code, and tells where all else is.

use std::sync::Arc;
use std::time::Instant;

use kernray_model::{Arch, Family, Mode, RuntimeAddress};

use super::block::{Background, Block, CHUNK, LONGEST_BLOCK, Stall};
use super::kernel::{Kernel, Symbols, Tables};
use crate::CodeImage;
use crate::file::kernel_image;
use crate::live::Stop;
use crate::os::PAGE;

/// The gaps between a kernel's sections may be unmapped, but are smaller.
const LONGEST_HOLE: u64 = 4 << 20;
/// Each search for kallsyms's tokens starts this far back, since a chunk may end among them.
const OVERLAP: usize = 16 << 10;
/// Since Linux 6.4 the addresses follow the tokens. This is room for a million.
const AFTER_TOKENS: u64 = 4 << 20;
/// After so many stops in a row that do not show the kernel, it is taken to be gone.
const MOST_FAILURES: u32 = 2048;

pub struct Search {
    anchor: u64,
    arch: Arch,
    given: Option<Arc<CodeImage>>,
    stage: Stage,
    failures: u32,
}

enum Stage {
    Scanning { block: Block, scanned: usize, hole: u64 },
    Finishing(Block),
    Decoding(Background<Option<(Symbols, Block)>>),
    Copying(Box<(Symbols, Block, Tables)>),
    Indexing(Background<Kernel>),
    Failed,
}

impl Search {
    /// `given` is a file that may be of this kernel.
    pub fn new(anchor: u64, arch: Arch, given: Option<Arc<CodeImage>>) -> Self {
        let block = Block { start: anchor - anchor % PAGE, ..Block::default() };
        let stage = Stage::Scanning { block, scanned: 0, hole: 0 };
        Self { anchor, arch, given, stage, failures: 0 }
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.stage, Stage::Failed) || self.failures >= MOST_FAILURES
    }

    /// Goes on until the stop's deadline, and returns the kernel once it is whole.
    pub fn advance(&mut self, stop: &mut Stop) -> Option<Kernel> {
        let began = Instant::now();
        let is_copying = !matches!(self.stage, Stage::Decoding(_) | Stage::Indexing(_));
        if is_copying && stop.deadline.is_some_and(|deadline| deadline <= began) {
            return None;
        }
        // Over a slow link this check alone may take all of the time, so its own is not counted.
        let is_visible = is_visible(self.anchor, stop);
        stop.deadline = stop.deadline.map(|deadline| deadline + began.elapsed());
        while !self.has_failed() {
            let result = match &mut self.stage {
                Stage::Indexing(kernel) => return kernel.poll(stop.deadline).ok(),
                Stage::Decoding(_) => self.step(stop),
                _ if !is_visible => Err(Stall::Unreadable),
                _ => self.step(stop),
            };
            self.failures = if result == Err(Stall::Unreadable) { self.failures + 1 } else { 0 };
            result.ok()?;
        }
        None
    }

    /// Moves on to the next stage.
    fn step(&mut self, stop: &mut Stop) -> Result<(), Stall> {
        let (anchor, arch) = (self.anchor, self.arch);
        self.stage = match &mut self.stage {
            Stage::Scanning { block, scanned, hole } => loop {
                match block.fill(stop.memory, stop.deadline, &Block::default()) {
                    Ok(()) => *hole = 0,
                    Err(Stall::Unreadable) => {
                        block.skip_hole();
                        *hole += CHUNK;
                    }
                    Err(stall) => return Err(stall),
                }
                if kernel_image::has_tokens(&block.bytes[scanned.saturating_sub(OVERLAP)..]) {
                    block.len += AFTER_TOKENS;
                    break Stage::Finishing(std::mem::take(block));
                }
                if *hole > LONGEST_HOLE || block.len >= LONGEST_BLOCK {
                    break Stage::Failed;
                }
                *scanned = block.bytes.len();
                block.len += CHUNK - block.start.wrapping_add(block.len) % CHUNK;
            },
            Stage::Finishing(block) => {
                if block.fill(stop.memory, stop.deadline, &Block::default())
                    == Err(Stall::OutOfTime)
                {
                    return Err(Stall::OutOfTime);
                }
                let block = std::mem::take(block);
                Stage::Decoding(Background::start(move || {
                    Some((Symbols::decode(&block, anchor)?, block))
                }))
            }
            Stage::Decoding(symbols) => {
                symbols.poll(stop.deadline)?.map_or(Stage::Failed, |(symbols, block)| {
                    let tables = Tables::listed_in(&symbols, &block);
                    Stage::Copying((symbols, block, tables).into())
                })
            }
            Stage::Copying(copying) => {
                let (symbols, known, tables) = &mut **copying;
                tables.fill(stop, known)?;
                let (symbols, tables) = (std::mem::take(symbols), std::mem::take(tables));
                let given = self.given.take();
                Stage::Indexing(Background::start(move || {
                    Kernel::new(arch, &symbols, tables, given)
                }))
            }
            Stage::Indexing(_) | Stage::Failed => return Ok(()),
        };
        Ok(())
    }
}

/// Whether memory that cannot be read at this stop is truly unmapped. On x86-64 an isolated
/// program and the entry code have the anchor mapped and little else, and only physical addresses
/// reach the rest.
fn is_visible(anchor: u64, stop: &mut Stop) -> bool {
    let cpu = stop.cpu;
    let may_be_isolated = cpu.registers.arch.family == Family::X86
        && cpu.space & PAGE != 0
        && (cpu.mode == Mode::User || cpu.interrupts_off);
    if may_be_isolated {
        return stop.memory.read_physical(cpu.space, &mut [0]).is_ok();
    }
    stop.memory.read_block(RuntimeAddress(anchor), &mut [0]) == 1
}
