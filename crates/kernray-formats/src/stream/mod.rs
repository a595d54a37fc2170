//! The `.kray` stream, which `docs/stream.md` specifies.
//!
//! A [`Writer`] makes one. A [`Splitter`] separates its frames from the text around them, and a
//! [`Decoder`] turns each frame back into the [`Record`] that was written. A [`Stream`] reads
//! them all, or samples in text or Managarm's words, into a recording.

mod arch;
mod bits;
mod check;
mod clock;
mod decode;
mod exact;
mod health;
mod hosted;
mod identity;
mod items;
mod lines;
mod managarm;
mod preamble;
mod read;
mod slicer;
mod split;
mod swar;
#[cfg(test)]
mod tests;
mod writer;

pub use arch::{arch_of, header_for};
pub use decode::{Decoder, Record};
pub use exact::{Exact, Total};
pub use health::Health;
pub use hosted::{Exit, Guest, VmmFile, VmmFrame};
pub use identity::{build_id_of, identity_of};
pub use items::{Item, Parser};
pub use kernray_probe::wire;
pub use read::{Dialect, Stream};
pub use slicer::Slicer;
pub use split::{Splitter, Token};
pub use writer::Writer;
