//! What all text views share: safe names, colour and columns.

mod escape;
mod grid;
mod look;

pub use escape::escaped;
pub use grid::{Column, Grid, elided, width};
pub use look::{Look, Tone};
