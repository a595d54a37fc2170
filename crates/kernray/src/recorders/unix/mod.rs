//! The recorders that watch a target from outside, which takes Unix's sockets and terminals.

pub mod channel;
mod console;
pub mod destination;
pub mod interrupt;
mod listen;
pub mod machine;
mod summary;
pub mod target;
mod vm;
mod watch;

pub use self::listen::Listen;
pub use self::vm::Vm;
