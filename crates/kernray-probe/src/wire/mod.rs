//! Writes version 1 of the `.kray` stream, which `docs/stream.md` specifies.
//!
//! **This module is no part of the probe's interface.** It is public only so that kernray itself
//! can share it, and it may change in any release. The bytes that it writes will not.
//!
//! Each record has an `encode` that hands one whole frame to a function, a byte at a time.
//! Nothing here buffers, divides, looks up a table or panics.

mod codes;
mod frame;
mod records;
pub mod symtab;

pub use codes::{Counted, ImageKind, Kind, Method, Mode, NoteKind, StackEnd, Unit};
pub use frame::{CRC_START, END, Frame, Out, START, check_bytes, crc, symbol_bits};
pub use records::{
    Caller, Calls, Code, Function, Header, Identity, Link, Load, Loss, Map, Note, Region, Sample,
    Span, State, Task, Unload,
};

pub const MAGIC: [u8; 4] = *b"KRAY";
pub const VERSION: u64 = 1;

/// Sequence numbers keep this many of their low bits.
pub const SEQUENCE_BITS: u32 = 10;

/// Readers drop a frame of more bytes than this.
pub const MAX_FRAME: usize = 128 << 10;

/// The most stack bytes that a sample may carry.
pub const MAX_STACK_BYTES: usize = 64 << 10;
