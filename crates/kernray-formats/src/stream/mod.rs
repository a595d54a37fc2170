//! The `.kray` stream, which `docs/stream.md` specifies.
//!
//! A [`Writer`] makes one. A [`Splitter`] parts its frames from the text around them, and a
//! [`Decoder`] turns each frame back into the [`Record`] that was written.

mod arch;
mod bits;
mod decode;
mod identity;
mod split;
#[cfg(test)]
mod tests;
mod writer;

pub use arch::{arch_of, header_for};
pub use decode::{Decoder, Record};
pub use identity::{build_id_of, identity_of};
pub use kernray_probe::wire;
pub use split::{Piece, Splitter};
pub use writer::Writer;
