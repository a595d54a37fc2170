//! Internal to kernray: what was observed, what it means, and what is asked of it. No I/O.
//!
//! A [`Recording`] holds addresses, [`Names`] says what each one is or why nobody knows, and a
//! [`query`] sums the two into the tables and trees that every view draws.

mod address;
mod annotation;
pub mod arch;
mod build_id;
mod frame;
mod idle;
mod ids;
mod image;
mod intern;
mod interval;
mod jagged;
mod label;
mod lock_callers;
pub mod lookup;
mod names;
mod note;
mod packed;
mod parent;
mod payload;
mod provenance;
pub mod query;
mod recent;
mod recording;
mod sample;
mod spill;
mod tally;
mod timeline;
mod timing;
pub mod unwind;
pub mod words;

pub use address::{FileOffset, LinkAddress, RuntimeAddress, Shift};
pub use annotation::{Annotation, Instruction, SourceLine};
pub use arch::{Arch, Family};
pub use build_id::BuildId;
pub use frame::{Frame, Location, Mode};
pub use ids::*;
pub use image::{Anchor, Excerpt, Image, ImageKind, Mapping, UNKNOWN_MODULE, module_name};
pub use intern::Interner;
pub use interval::{IntervalKind, Phase, Stretch, is_halt};
pub use jagged::Jagged;
pub use label::{DATA_ADDRESS, INTERRUPTS, Labels, Value, Wanted};
pub use names::{
    Function, Line, Names, Object, ObjectKind, Reason, ResolvedFrame, SymbolizedFrame,
};
pub use note::{Note, Severity};
pub use packed::PackedFrame;
pub use parent::PARENT;
pub use payload::{Namer, Payloads, PrintPayload};
pub use provenance::{Outcome, Source, Trial, Trust};
pub use recent::Recent;
pub use recording::{
    Detail, Event, Header, ListedFunction, ListedFunctions, Machine, Method, Recording, Role,
    Trigger,
};
pub use sample::{Sample, Stack, Task};
pub use spill::{Piece, Spill, SpillFile};
pub use tally::Tally;
pub use timeline::{Batch, TimedSample, Timeline};
pub use timing::{Calls, Census, InterruptsOff, Region, Span, SummedSpans};

/// A recording together with its names: all that a view needs.
pub struct Profile {
    pub recording: Recording,
    pub names: Names,
}

impl Profile {
    pub fn new(recording: Recording, names: Names) -> Self {
        let mut profile = Self { recording, names };
        profile.name_labels();
        profile.show_lock_callers();
        profile.show_idle();
        profile
    }

    /// Every note: warnings first, and among them those with most samples at stake.
    pub fn notes(&self) -> Vec<&Note> {
        let mut notes: Vec<_> = self.recording.notes.iter().chain(&self.names.notes).collect();
        // A note that counts no samples, such as one on damage, is about all of them.
        notes.sort_by_key(|note| {
            std::cmp::Reverse((note.severity, note.samples.unwrap_or(u64::MAX)))
        });
        notes
    }

    /// A stack as it is shown, innermost first, with inlined functions in their places.
    pub fn symbolized(&self, stack: Stack) -> impl DoubleEndedIterator<Item = &SymbolizedFrame> {
        self.recording.stack(stack).flat_map(|frame| self.names.symbolized(frame))
    }
}
