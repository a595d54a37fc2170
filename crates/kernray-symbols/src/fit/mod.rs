//! Checks a file against what was observed, before any name is taken from it.
//!
//! Independent checks each give [`Evidence`] for or against a build and a place, and
//! [`Verdict::with`] decides.

mod checks;
pub mod choice;
pub mod code;
mod identity;
pub mod image;
mod offset;
pub mod samples;
#[cfg(test)]
mod tests;
mod verdict;

pub use self::identity::Identity;
pub use self::verdict::{Evidence, Strength, Subject, Verdict};
