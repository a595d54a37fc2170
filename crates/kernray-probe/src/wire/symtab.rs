//! Version 1 of the symbol table that a kernel embeds, which `docs/formats.md` specifies.

pub const MAGIC: [u8; 4] = *b"KSYM";
pub const VERSION: u32 = 1;

/// The magic, the version and the number of functions.
pub const HEADER_BYTES: usize = 12;
/// The index has an entry for every so many functions: an address, and an offset in the table.
pub const BLOCK: usize = 16;
pub const INDEX_ENTRY_BYTES: usize = 12;
