//! Time between two events: an exit and the next entry, a switch-out and the next switch-in.
//!
//! A reader offers each kind of interval as an ordinary [`Event`](crate::Event). A sample's time is
//! the start, and its period the length. Where the label `phase` is kept, an interval is split into
//! a sample for each phase, and only the longest of them has a count.

use strum::{EnumString, IntoStaticStr, VariantArray};

use crate::Task;
use crate::query::Key;

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    EnumString,
    IntoStaticStr,
    VariantArray,
)]
#[strum(serialize_all = "kebab-case")]
pub enum IntervalKind {
    VmExit,
    OffCpu,
    Wall,
    LockWait,
    Irq,
    /// No interval itself: the host's samples that were taken during one of `VmExit`.
    VmExitHost,
    /// These three are the accesses that a guest's exits were for, timed as by `perf kvm stat`.
    #[strum(serialize = "vm-mmio")]
    Mmio,
    #[strum(serialize = "vm-ioport")]
    Ioport,
    #[strum(serialize = "vm-msr")]
    Msr,
}

impl IntervalKind {
    /// The kinds that `report` suggests and that timelines show unasked: all but the accesses.
    pub const MAIN: [Self; 6] =
        [Self::VmExit, Self::VmExitHost, Self::OffCpu, Self::Wall, Self::LockWait, Self::Irq];

    pub const ALL: &[Self] = Self::VARIANTS;

    /// Its event's name.
    pub fn name(self) -> &'static str {
        self.into()
    }

    pub fn is_of_exits(self) -> bool {
        !matches!(self, Self::OffCpu | Self::Wall | Self::LockWait | Self::Irq)
    }

    /// What its rows are grouped by, unless the user says.
    pub fn keys(self) -> &'static [Key] {
        use Key::{Comm, Label, Sym};
        match self {
            Self::VmExit | Self::VmExitHost => &[Label("exit"), Sym],
            Self::Mmio => &[Label("gpa"), Label("access"), Sym],
            Self::Ioport => &[Label("port"), Label("access"), Sym],
            Self::Msr => &[Label("msr"), Label("access"), Sym],
            Self::OffCpu => &[Comm, Label("state")],
            Self::Wall => &[Comm, Label("phase")],
            Self::LockWait => &[Label("lock"), Label("type"), Sym],
            Self::Irq => &[Label("type"), Label("handler")],
        }
    }
}

/// Whether an exit's reason means that the guest has nothing to do. On arm64 it may also yield.
pub fn is_halt(reason: &str) -> bool {
    matches!(reason, "hlt" | "idle-halt" | "HLT" | "WFx")
}

/// What a thread was doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Phase {
    Running,
    /// Waiting for a CPU.
    Runnable,
    Blocked,
    /// A vCPU's thread is in one of these instead of `Running`: first, in its guest.
    Guest,
    /// Handling an exit in the host's kernel.
    Kernel,
    /// Handling an exit in the VMM.
    Vmm,
    /// In one of those two, where the recording does not tell them apart.
    Host,
    /// The guest had nothing to do.
    Halted,
}

impl Phase {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// A thread's time in one [`Phase`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stretch {
    pub task: Task,
    /// Nanoseconds on the samples' clock.
    pub start: u64,
    pub length: u64,
    pub phase: Phase,
}
