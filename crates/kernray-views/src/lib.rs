//! Internal to kernray: reports and exports.
//!
//! A view draws a [`Profile`](kernray_model::Profile) onto a writer. It cannot see where the
//! samples came from, and knows of the terminal only what [`Look`] says.

pub mod annotate;
pub mod build_ids;
pub mod diff;
mod digits;
mod embed;
pub mod exits;
pub mod explain;
pub mod export;
pub mod flame;
pub mod folded;
pub mod header;
pub mod html;
mod json;
pub mod label;
pub mod notes;
pub mod report;
pub mod script;
pub mod spans;
mod spilled;
pub mod symbolize;
mod text;

#[cfg(test)]
mod fixture;

pub use text::{Grid, Look, Tone, escaped, shortened};
