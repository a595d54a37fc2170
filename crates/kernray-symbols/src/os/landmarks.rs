//! The few symbols that tell what kind of kernel a table describes, and how large it is.

use std::ops::Range;

use kernray_model::arch::LinuxLayout;
use kernray_model::{Family, LinkAddress};

use super::linux;

#[derive(Clone, Default)]
pub struct Landmarks {
    bounds: Vec<(&'static str, LinkAddress)>,
    linux_names: u32,
    /// The only architecture whose Linux has one of the symbols seen.
    pub family: Option<Family>,
}

const BOUNDS: [&str; 6] = ["_text", "_stext", "_etext", "_einittext", "_edata", "_end"];

impl Landmarks {
    #[inline]
    pub fn notice(&mut self, name: &[u8], address: LinkAddress) {
        self.linux_names += u32::from(linux::is_typical_symbol(name));
        self.family = LinuxLayout::family_with_symbol(name).or(self.family);
        if let [b'_', b't' | b's' | b'e', ..] = name {
            let bound = BOUNDS.iter().find(|bound| bound.as_bytes() == name);
            self.bounds.extend(bound.map(|&bound| (bound, address)));
        }
    }

    pub fn get(&self, name: &str) -> Option<LinkAddress> {
        self.bounds.iter().find(|(bound, _)| *bound == name).map(|&(_, address)| address)
    }

    pub fn suggest_linux(&self) -> bool {
        self.linux_names >= 2
    }

    /// From the first to the last of the bounds that are there.
    pub fn image(&self) -> Option<Range<LinkAddress>> {
        let addresses = || self.bounds.iter().map(|&(_, address)| address);
        Some(addresses().min()?..addresses().max()?).filter(|range| !range.is_empty())
    }
}
