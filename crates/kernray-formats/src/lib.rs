//! Internal to kernray: readers and writers of recordings.

mod address_space;
pub mod bundle;
mod error;
pub mod oops;
pub mod perf;
mod progress;
mod sniff;
pub mod stream;
mod summing;
pub mod symtab;
pub mod tracepoint;

pub use error::Error;
pub use progress::Progress;
