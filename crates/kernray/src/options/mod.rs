//! Groups of options that several commands share.
//!
//! A group has the letters of `perf report`. A command whose namesake in perf gives one of them
//! another meaning takes it away.

pub mod cache;
pub mod event;
mod exits;
pub mod filter;
mod graph;
mod input;
pub mod intervals;
mod kvm;
mod layout;
mod notes;
pub mod path;
mod profile;
mod source;
mod style;
pub mod symbols;
pub mod table;
mod time;

use clap::ValueEnum;

pub use self::exits::ExitOptions;
pub use self::graph::GraphChoice;
pub use self::input::{InputOptions, OpenOptions};
pub use self::intervals::EventOption;
pub use self::kvm::KvmOptions;
pub use self::layout::LayoutOptions;
pub use self::notes::{Strictness, Verbosity};
pub use self::profile::{Needs, ProfileOptions, resolve};
pub use self::source::SourceOptions;
pub use self::style::StyleOptions;
pub use self::symbols::{FileOptions, SymbolOptions, given};
pub use self::table::{TableOptions, key_parser};

/// What `record` writes, and what `vm` and `listen` do, unless -o says otherwise.
pub const PERF_FILE: &str = "perf.data";
pub const STREAM_FILE: &str = "profile.kray";

/// For people or for programs.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Text,
    Json,
}
