//! Where symbols may be found.

mod cache;
pub mod candidate;
pub mod clue;
mod debuginfod;
mod given;
pub mod inventory;
mod offer;
pub mod places;
mod shelf;
pub mod this_machine;

use std::path::PathBuf;
use std::sync::Arc;

pub use self::cache::{BuildIdCache, CacheEntry};
pub use self::debuginfod::Debuginfod;
pub use self::given::{Given, Packed, Placement, Scope};
pub use self::offer::Offer;
pub use self::shelf::FileCache;

/// Every place to look for symbols. This crate looks nowhere else.
#[derive(Clone, Debug, Default)]
pub struct Search {
    pub given: Vec<Given>,
    /// The files that came in a bundle with the recording.
    pub packed: Vec<Packed>,
    /// The recorded host's files, under their own paths.
    pub symfs: Option<PathBuf>,
    /// Holds each guest's files, under the process id of its VMM.
    pub guestmount: Option<PathBuf>,
    /// The build-id cache that perf keeps in `~/.debug`.
    pub cache: Option<PathBuf>,
    /// The root of the machine that we run on.
    pub this_machine: Option<PathBuf>,
    pub debuginfod: Option<Debuginfod>,
    /// Use the given files even where they do not fit.
    pub trust: bool,
    /// Keeps the files for the next search. Without it, each is dropped as soon as it can be.
    pub shelf: Option<Arc<FileCache>>,
}
