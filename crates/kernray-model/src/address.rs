//! The three kinds of address, kept apart because mixing them is how names go wrong.

use std::fmt;
use std::ops::Add;

macro_rules! address {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u64);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                write!(f, "{:#x}", self.0)
            }
        }
    };
}

address! {
    /// Where an instruction was while it ran.
    RuntimeAddress
}
address! {
    /// Where a symbol file says that it is.
    LinkAddress
}
address! {
    /// Where it lies in a program's file.
    FileOffset
}

impl Add<FileOffset> for RuntimeAddress {
    type Output = Self;

    fn add(self, offset: FileOffset) -> Self {
        Self(self.0.wrapping_add(offset.0))
    }
}

/// The load bias: how far code ran from where its symbol file puts it, as by KASLR.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Shift(pub u64);

impl Shift {
    pub const NONE: Self = Self(0);

    pub fn between(link: LinkAddress, runtime: RuntimeAddress) -> Self {
        Self(runtime.0.wrapping_sub(link.0))
    }

    pub fn apply(self, address: LinkAddress) -> RuntimeAddress {
        RuntimeAddress(address.0.wrapping_add(self.0))
    }

    pub fn undo(self, address: RuntimeAddress) -> LinkAddress {
        LinkAddress(address.0.wrapping_sub(self.0))
    }
}

impl fmt::Display for Shift {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let signed = self.0.cast_signed();
        write!(f, "{}{:#x}", if signed < 0 { '-' } else { '+' }, signed.unsigned_abs())
    }
}
