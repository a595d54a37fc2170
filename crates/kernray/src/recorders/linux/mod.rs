//! The recorders that need Linux's perf events.

mod events;
mod exits;
mod list;
mod record;
mod sampling;
mod top;

pub use self::list::List;
pub use self::record::Record;
pub use self::top::{LiveExits, Top};
