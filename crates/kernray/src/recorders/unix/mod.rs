//! The recorders that watch a target from outside, which takes Unix's sockets and terminals.

mod console;
pub mod interrupt;
pub mod line;
mod listen;
pub mod machine;
mod summary;
pub mod target;
mod vm;

pub use self::listen::Listen;
pub use self::vm::Vm;
