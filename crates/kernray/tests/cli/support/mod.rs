//! Builders of inputs, written from the formats' specifications and sharing no code with kernray.

mod compress;
mod elf;
mod kernels;
mod lab;
mod perf_data;
mod perf_file;
mod report;
mod sample;
mod target;

pub use compress::*;
pub use elf::*;
pub use kernels::*;
pub use lab::*;
pub use perf_data::*;
pub use report::*;
pub use sample::*;
pub use target::*;

pub type BuildId = [u8; 20];

pub const BUILD: BuildId = *b"the build that ran..";
pub const OTHER_BUILD: BuildId = *b"some other build....";

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
