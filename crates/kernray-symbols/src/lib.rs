//! Internal to kernray.

pub mod kernel_image;
