//! Internal to kernray.

pub mod kernel_image;
pub mod linker_map;
