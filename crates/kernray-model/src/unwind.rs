//! What goes into unwinding a stack, and what comes out.

use crate::{Arch, Location, RuntimeAddress};

/// A thread's general registers, by their DWARF numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Registers {
    pub arch: Arch,
    pub pc: RuntimeAddress,
    /// On 32-bit ARM: the T bit of the status register, which an M profile always has.
    pub is_thumb: bool,
    /// On an M profile: PSP, where an exception leaves the frame of a thread that runs on it.
    pub process_stack: Option<u64>,
    /// The interrupted address, if the CPU may be at the first instruction of a trap's vector.
    pub exception_link: Option<RuntimeAddress>,
    values: [u64; Self::COUNT as usize],
    known: u32,
}

impl Registers {
    pub const COUNT: u8 = 32;

    pub fn new(arch: Arch, pc: RuntimeAddress) -> Self {
        Self {
            arch,
            pc,
            is_thumb: false,
            process_stack: None,
            exception_link: None,
            values: [0; _],
            known: 0,
        }
    }

    #[inline]
    pub fn get(&self, number: u8) -> Option<u64> {
        self.values.get(usize::from(number)).copied().filter(|_| self.known >> number & 1 == 1)
    }

    /// Numbers beyond the general registers play no part in unwinding, and are passed over.
    #[inline]
    pub fn set(&mut self, number: u8, value: u64) {
        if let Some(slot) = self.values.get_mut(usize::from(number)) {
            *slot = value;
            self.known |= 1 << number;
        }
    }

    #[inline]
    pub fn forget(&mut self, number: u8) {
        if let Some(slot) = self.values.get_mut(usize::from(number)) {
            *slot = 0;
            self.known &= !(1 << number);
        }
    }

    pub fn stack_pointer(&self) -> Option<RuntimeAddress> {
        self.get(self.arch.cpu()?.roles.stack).map(RuntimeAddress)
    }
}

/// The memory that a stack lies in. It is read a word at a time, so a slow one should buffer.
pub trait Memory {
    /// Fills all of `buffer`, or says why the stack ends here.
    fn read(&mut self, address: RuntimeAddress, buffer: &mut [u8]) -> Result<(), StackEnd>;
}

/// The top of a stack, as a sampler copied it.
pub struct CopiedStack<'a> {
    pub start: RuntimeAddress,
    pub bytes: &'a [u8],
}

impl Memory for CopiedStack<'_> {
    #[inline]
    fn read(&mut self, address: RuntimeAddress, buffer: &mut [u8]) -> Result<(), StackEnd> {
        /// Further than this from the copy, an address is not on the same stack.
        const LARGEST_STACK: u64 = 8 << 20;
        let offset = address.0.checked_sub(self.start.0).filter(|&offset| offset < LARGEST_STACK);
        let offset = offset.ok_or(StackEnd::Unreadable)? as usize;
        let bytes = self.bytes.get(offset..offset + buffer.len()).ok_or(StackEnd::Truncated)?;
        buffer.copy_from_slice(bytes);
        Ok(())
    }
}

/// A frame further out than the sampled one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Caller {
    /// With the Thumb bit and the pointer-authentication bits stripped.
    pub address: RuntimeAddress,
    /// False for the instruction that a signal or interrupt stopped.
    pub is_return: bool,
}

/// Why a stack has no more frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum StackEnd {
    /// It reached the outermost frame, or the kernel's entry from a program.
    Complete,
    Truncated,
    Unreadable,
    NoFile,
    NoUnwindInfo,
    BadFrame,
    Loop,
    TooDeep,
}

impl StackEnd {
    pub const ALL: [Self; 8] = [
        Self::Complete,
        Self::Truncated,
        Self::Unreadable,
        Self::NoFile,
        Self::NoUnwindInfo,
        Self::BadFrame,
        Self::Loop,
        Self::TooDeep,
    ];

    /// A stable word for scripts to match; also the code of the note that explains it.
    pub fn code(self) -> &'static str {
        match self {
            Self::Complete => "stack-complete",
            Self::Truncated => "stack-truncated",
            Self::Unreadable => "stack-unreadable",
            Self::NoFile => "stack-no-file",
            Self::NoUnwindInfo => "stack-no-unwind-info",
            Self::BadFrame => "stack-bad-frame",
            Self::Loop => "stack-loop",
            Self::TooDeep => "stack-too-deep",
        }
    }

    /// Continues "These stacks end".
    pub fn cause(self) -> &'static str {
        match self {
            Self::Complete => "at their outermost frame",
            Self::Truncated => "where the copy of the stack ends",
            Self::Unreadable => "at stack memory that could not be read",
            Self::NoFile => "in code whose file is not at hand",
            Self::NoUnwindInfo => "in code with neither unwind tables nor frame pointers",
            Self::BadFrame => "at a return address that no fitting call precedes",
            Self::Loop => "at a frame that leads back to itself",
            Self::TooDeep => "at the most frames that kernray follows",
        }
    }
}

/// Unwinds for a reader of recordings, which knows the mappings but not the files.
pub trait Unwind: Sync {
    /// Appends the callers, innermost first. `location` says what an address was in this sample.
    fn unwind(
        &self,
        registers: &Registers,
        memory: &mut dyn Memory,
        location: &dyn Fn(RuntimeAddress) -> Location,
        callers: &mut Vec<Caller>,
    ) -> StackEnd;

    /// The same for a chain of frame pointers that was followed already, of which it keeps what the
    /// code proves. Returns why the stack ends, if that is before the chain does.
    fn prove(
        &self,
        registers: &Registers,
        chain: &[Caller],
        location: &dyn Fn(RuntimeAddress) -> Location,
        callers: &mut Vec<Caller>,
    ) -> Option<StackEnd>;
}
