//! What can be assumed of a file from the operating system that it is the kernel of.

mod landmarks;
pub mod linux;

use std::ops::Range;

use kernray_model::{Arch, Family, RuntimeAddress};

pub use self::landmarks::Landmarks;

pub const PAGE: u64 = 4096;
pub const UPPER_HALF: RuntimeAddress = RuntimeAddress(1 << 63);

/// The defaults assume nothing, and so hold for any kernel, firmware or program.
pub trait Os: Sync {
    /// What reports call the kernel, whichever file names it.
    fn kernel_name(&self) -> Option<&'static str> {
        None
    }

    /// The kernel moves itself at each boot, so its addresses say nothing of where it ran, and a
    /// list of its symbols may be of any boot.
    fn has_kaslr(&self) -> bool {
        false
    }

    /// The kernel patches its own code at boot.
    fn patches_itself(&self) -> bool {
        false
    }

    /// Code outside the image runs in kernel mode too, and a kallsyms lists it.
    fn has_modules(&self) -> bool {
        false
    }

    /// Its entry code links frames by frame pointer in ways that no scan follows, and an interrupt
    /// frame that leads to unknown code is an entry from a program.
    fn has_entry_frames(&self) -> bool {
        false
    }

    /// The step in which the image can have been moved.
    fn load_step(&self, _: Option<Family>) -> u64 {
        PAGE
    }

    /// The addresses at which nothing but the image can lie.
    fn image_window(&self, _: Option<Family>) -> Option<Range<RuntimeAddress>> {
        None
    }

    /// The lowest address that is the kernel's and not a program's, if its code starts at `text`.
    fn user_split(&self, _: Option<Family>, _text: RuntimeAddress) -> Option<RuntimeAddress> {
        None
    }

    /// Whether a module can lie at an address, if the kernel's code starts at `text`.
    fn may_be_module(&self, _: Arch, _text: RuntimeAddress, _: RuntimeAddress) -> bool {
        false
    }

    /// Whether the kernel can run at an address once it has booted.
    fn may_run_at(&self, _: RuntimeAddress) -> bool {
        true
    }

    /// Whether a CPU at a privileged address must have been reset.
    fn is_reset(&self, _: RuntimeAddress) -> bool {
        false
    }

    /// The bits of a page table's address that tell one address space from another.
    fn space_mask(&self, _has_symbol: &dyn Fn(&str) -> bool) -> u64 {
        !0
    }
}

pub struct Unknown;

impl Os for Unknown {}

impl dyn Os {
    /// A file of a known system is surely a kernel. Any other may be a program.
    pub fn is_known(&self) -> bool {
        self.kernel_name().is_some()
    }
}
