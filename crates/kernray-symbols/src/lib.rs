//! Internal to kernray: from addresses to names, or to the reason why there is none.
//!
//! [`search`] says where files may be, [`file`] reads one of any kind, [`fit`] checks it against
//! the recording, [`bind`] puts the three together for each image, and [`resolve`] names the frames.

mod annotate;
mod arch;
mod bind;
mod code;
mod demangle;
mod dwarf;
mod elf;
mod file;
mod fit;
mod flat;
mod once;
mod os;
mod pack;
mod rejection;
mod resolve;
mod search;
mod symbolize;
mod table;
pub mod types;
mod unwind;

pub use annotate::{Annotator, SourceRoot, SourceText};
pub use arch::block::{BlockEffect, Exit, Masking, StackEffect};
pub use bind::{Bindings, Offer, Offers, Unwinder, live};
pub use code::{CodeImage, OpenError};
pub use elf::{build_id_in_notes, build_id_of};
pub use pack::pack;
pub use resolve::{Style, minor_notes, resolve};
pub use search::{
    Archive, BuildIdCache, CacheEntry, Debuginfod, Given, Packed, Placement, Scope, Search,
    own_vdso,
};
pub use symbolize::Symbolizer;
pub use unwind::CodeMap;
