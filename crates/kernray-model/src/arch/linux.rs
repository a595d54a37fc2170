//! How Linux lays itself out on each family.

use std::ops::Range;

use crate::{Arch, Family, RuntimeAddress};

pub struct LinuxLayout {
    /// Symbols that only this family's kernels have.
    pub(super) symbols: &'static [&'static [u8]],
    /// The step in which KASLR moves the kernel.
    pub kaslr_step: u64,
    /// Wherever KASLR puts a 64-bit kernel, it lies here, and nothing else does.
    pub image_window: Option<Range<RuntimeAddress>>,
    /// The kernel's addresses overlap those of programs.
    pub has_own_address_space: bool,
    /// How many bytes below a 32-bit kernel's share of the address space are for its modules.
    pub modules_below_split: u64,
    /// The loader puts a table of unknown size before a module's code.
    pub module_has_leading_table: bool,
    /// The loader adds stubs, which no symbol names, to a module's code.
    pub module_has_stubs: bool,
}

impl LinuxLayout {
    /// What is safe to assume of any kernel.
    pub(super) const GENERIC: Self = Self {
        symbols: &[],
        kaslr_step: 4 << 10,
        image_window: None,
        has_own_address_space: false,
        modules_below_split: 0,
        module_has_leading_table: false,
        module_has_stubs: true,
    };

    pub fn of(family: Option<Family>) -> &'static Self {
        family.map_or(&Self::GENERIC, |family| &family.spec().linux)
    }

    /// The only family whose Linux has a symbol.
    #[inline]
    pub fn family_with_symbol(name: &[u8]) -> Option<Family> {
        // Every symbol of every file is asked about, and the first letter rules out most.
        let is_it = |symbol: &&[u8]| symbol.first() == name.first() && *symbol == name;
        Family::ALL.into_iter().find(|family| family.spec().linux.symbols.iter().any(is_it))
    }

    /// Whether modules and generated code can lie at `address`: within a call's reach of `text`.
    pub fn is_in_module_reach(arch: Arch, text: RuntimeAddress, address: RuntimeAddress) -> bool {
        let distance = text.0.abs_diff(address.0);
        // Where modules lie below the kernel, above it is only data.
        let is_on_their_side = address < text || arch.family.spec().linux.modules_below_split == 0;
        if arch.bits == 64 { distance < 2 << 30 } else { distance < 32 << 20 && is_on_their_side }
    }
}
