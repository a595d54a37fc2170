//! Checks a file against what was observed, before any name is taken from it.
//!
//! Independent checks each give [`Evidence`] for or against a build and a place, and
//! [`Verdict::with`] decides.

mod boundaries;
mod checks;
mod choice;
mod code;
mod identity;
mod image;
mod offset;
mod samples;
#[cfg(test)]
mod tests;
mod verdict;

pub use self::choice::{Choice, agree};
pub use self::code::{CONVINCING, Similarity, Text};
pub use self::identity::Identity;
pub use self::image::{Basis, Fit, Observed};
pub use self::samples::{Coverage, Sampled, Samples};
pub use self::verdict::{Evidence, Strength, Subject, Verdict};
