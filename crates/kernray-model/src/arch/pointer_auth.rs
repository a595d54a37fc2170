//! Strips pointer-authentication bits, which fill a return address above the address space's size.
//!
//! No recording says what that size is, so each is tried.

use crate::{Arch, RuntimeAddress};

/// The sizes in bits that Linux can be built for, the usual one first.
const LINUX_SIZES: [u32; 6] = [48, 47, 42, 39, 36, 52];
/// Those that TCR_ELx allows without the extension for small tables.
const ALL_SIZES: std::ops::RangeInclusive<u32> = 25..=52;
/// A kernel's code, with its modules, lies within this.
const KERNEL_EXTENT: u64 = 2 << 30;

impl Arch {
    #[inline]
    pub fn has_pointer_auth(self) -> bool {
        self.cpu().is_some_and(|cpu| cpu.has_pointer_auth)
    }

    /// What a signed return address may have been, the likeliest first. Empty on an architecture
    /// without pointer authentication.
    pub fn strip_pointer_auth(
        self,
        signed: RuntimeAddress,
    ) -> impl Iterator<Item = RuntimeAddress> + Clone {
        let sizes = LINUX_SIZES.into_iter().chain(ALL_SIZES.rev());
        sizes.take_while(move |_| self.has_pointer_auth()).map(move |size| {
            // Signing leaves bit 55, which tells the half of the address space.
            let fill = if signed.0 >> 55 & 1 == 1 { !0 } else { 0 };
            RuntimeAddress(signed.0 & !(!0 << size) | fill << size)
        })
    }

    /// The same, for an address that is known to be from Linux.
    pub fn strip_linux_pointer_auth(
        self,
        signed: RuntimeAddress,
    ) -> impl Iterator<Item = RuntimeAddress> {
        self.strip_pointer_auth(signed).take(LINUX_SIZES.len())
    }

    /// For want of a map, takes the reading that lies nearest to an unsigned address of the same
    /// kernel, such as the sample's own.
    #[inline]
    pub fn strip_pointer_auth_near(
        self,
        address: RuntimeAddress,
        near: RuntimeAddress,
    ) -> RuntimeAddress {
        // A signature hardly ever leaves all of the upper 24 bits as they were.
        if (address.0 ^ near.0) >> 40 == 0 { address } else { self.nearest_reading(address, near) }
    }

    #[cold]
    fn nearest_reading(self, address: RuntimeAddress, near: RuntimeAddress) -> RuntimeAddress {
        let distance = |it: &RuntimeAddress| it.0.abs_diff(near.0);
        let nearest = self.strip_pointer_auth(address).min_by_key(distance);
        nearest.filter(|it| distance(it) < KERNEL_EXTENT).unwrap_or(address)
    }
}
