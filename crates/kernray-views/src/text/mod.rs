//! What all text views share: safe names, colour and columns.

mod escape;
mod grid;
mod look;
mod shorten;

pub use escape::escaped;
pub use grid::{Column, Grid, width};
pub use look::{Look, Tone};
pub use shorten::shortened;
