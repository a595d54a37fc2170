//! Looks addresses up in the table that `kernray symtab` makes. `docs/formats.md` has its format.

use core::ffi::CStr;
use core::fmt;

use crate::wire::symtab::{BLOCK, HEADER_BYTES, INDEX_ENTRY_BYTES, MAGIC, VERSION};

/// The names of a kernel's functions, inside that kernel. No content makes a lookup fail or panic.
#[derive(Clone, Copy, Debug, Default)]
pub struct Symtab<'a> {
    bytes: &'a [u8],
    index: &'a [[u8; INDEX_ENTRY_BYTES]],
    functions: usize,
    shift: isize,
}

/// The function at an address. It prints as `name+0x1c`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Function<'a> {
    /// Demangled.
    pub name: &'a str,
    /// The address of its first instruction.
    pub start: usize,
    /// How far into it the address lies.
    pub offset: usize,
}

impl<'a> Symtab<'a> {
    /// `None` if the bytes do not start with a table, as before `kernray symtab --embed` has run.
    /// The default table knows no function.
    pub fn new(bytes: &'a [u8]) -> Option<Self> {
        let (header, rest) = bytes.split_first_chunk::<HEADER_BYTES>()?;
        let &[magic, version, functions] = header.as_chunks().0 else { return None };
        let functions = u32::from_le_bytes(functions) as usize;
        let index = rest.as_chunks().0.get(..functions.div_ceil(BLOCK))?;
        (magic == MAGIC && u32::from_le_bytes(version) == VERSION).then_some(Self {
            bytes,
            index,
            functions,
            shift: 0,
        })
    }

    /// For a kernel that runs this far from the addresses in its file.
    pub fn shift(self, shift: isize) -> Self {
        Self { shift, ..self }
    }

    /// The function that holds an instruction.
    pub fn function_at(&self, address: usize) -> Option<Function<'a>> {
        let wanted = address.wrapping_sub(self.shift as usize) as u64;
        let start_of = |&[start @ .., _, _, _, _]: &[u8; 12]| u64::from_le_bytes(start);
        let block = self.index.partition_point(|entry| start_of(entry) <= wanted).checked_sub(1)?;
        let entry = self.index.get(block)?;
        let mut rest = self.bytes.get(u32::from_le_bytes(*entry.last_chunk()?) as usize..)?;
        let mut end = start_of(entry);
        for _ in 0..BLOCK.min(self.functions - block * BLOCK) {
            let start = end.wrapping_add(number(&mut rest)?);
            let size = number(&mut rest)?;
            let name = CStr::from_bytes_until_nul(rest).ok()?;
            rest = rest.get(name.count_bytes() + 1..)?;
            if wanted.checked_sub(start)? < size {
                let (name, offset) = (name.to_str().ok()?, (wanted - start) as usize);
                return Some(Function { name, start: address.wrapping_sub(offset), offset });
            }
            end = start.wrapping_add(size);
        }
        None
    }

    /// The function that made a call. Its return address may be the first byte of the next one.
    pub fn caller_at(&self, return_address: usize) -> Option<Function<'a>> {
        let function = self.function_at(return_address.wrapping_sub(1))?;
        Some(Function { offset: function.offset.wrapping_add(1), ..function })
    }
}

/// Unsigned LEB128.
fn number(bytes: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let &byte = bytes.split_off_first()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

impl fmt::Display for Function<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}+{:#x}", self.name, self.offset)
    }
}
