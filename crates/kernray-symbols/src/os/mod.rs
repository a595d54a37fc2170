//! What can be assumed of a file from the operating system that it is the kernel of.

mod landmarks;
pub mod linux;

use std::ops::Range;

use kernray_model::{Arch, Family, RuntimeAddress};

pub use self::landmarks::Landmarks;

pub const PAGE: u64 = 4096;
pub const UPPER_HALF: RuntimeAddress = RuntimeAddress(1 << 63);

pub struct Os {
    /// What reports call the kernel, whichever file names it.
    pub kernel_name: Option<&'static str>,
    /// The kernel moves itself at each boot, so its addresses say nothing of where it ran, and a
    /// list of its symbols may be of any boot.
    pub has_kaslr: bool,
    pub patches_itself: bool,
    /// Code outside the image runs in kernel mode too, and a kallsyms lists it.
    pub has_modules: bool,
    /// Its entry code links frames by frame pointer in ways that no scan follows, and an interrupt
    /// frame that leads to unknown code is an entry from a program.
    pub has_entry_frames: bool,
    /// The step in which the image can have been moved.
    pub load_step: fn(Option<Family>) -> u64,
    /// The addresses at which nothing but the image can lie.
    pub image_window: fn(Option<Family>) -> Option<Range<RuntimeAddress>>,
    /// The lowest address that is the kernel's and not a program's.
    pub user_split: fn(Option<Family>, text: RuntimeAddress) -> Option<RuntimeAddress>,
    pub may_be_module: fn(Arch, text: RuntimeAddress, RuntimeAddress) -> bool,
    /// Whether the kernel can run at an address once it has booted.
    pub may_run_at: fn(RuntimeAddress) -> bool,
    /// Whether a CPU at a privileged address must have been reset.
    pub is_reset: fn(RuntimeAddress) -> bool,
    /// A kernel with this function gives a process a second page table in the page after its first.
    pub isolation_symbol: Option<&'static str>,
}

/// Assumes nothing, and so holds for any kernel, firmware or program.
pub static UNKNOWN: Os = Os {
    kernel_name: None,
    has_kaslr: false,
    patches_itself: false,
    has_modules: false,
    has_entry_frames: false,
    load_step: |_| PAGE,
    image_window: |_| None,
    user_split: |_, _| None,
    may_be_module: |_, _, _| false,
    may_run_at: |_| true,
    is_reset: |_| false,
    isolation_symbol: None,
};

impl Os {
    /// A file of a known system is surely a kernel. Any other may be a program.
    pub fn is_known(&self) -> bool {
        self.kernel_name.is_some()
    }
}
