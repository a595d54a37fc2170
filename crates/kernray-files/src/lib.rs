//! Internal to kernray: reading and writing files safely.
//!
//! Files are read with positioned reads and never mapped, so one that shrinks under us is an error
//! and not a crash.

mod blob;
mod compression;
mod lock;
mod open_limit;
mod output;
mod replace;
mod same;
mod spool;
pub mod text;
mod under;

pub use blob::{Blob, BlobReader};
pub use compression::{Allowance, Compression};
pub use open_limit::raise_open_limit;
pub use output::OutputFile;
pub use replace::{replace, replace_own};
pub use same::is_same_file;
pub use spool::{Spool, no_temporary_file};
pub use under::under;
