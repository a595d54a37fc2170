//! Where a kernel put its modules: a copy of `/proc/modules`, or the output of
//! `grep -r . /sys/module/*/sections`.

use std::ops::Range;

use kernray_model::RuntimeAddress;
use rustc_hash::FxHashMap;

use super::text::{hex, lines};

#[derive(Default)]
pub struct LoadAddresses {
    /// In order of address.
    modules: Vec<(String, Range<RuntimeAddress>)>,
    largest: u64,
    /// Each module's sections, with their addresses.
    sections: FxHashMap<String, Vec<(String, RuntimeAddress)>>,
}

impl LoadAddresses {
    pub fn parse(text: &[u8]) -> Self {
        let mut addresses = Self::default();
        for line in lines(text).filter_map(|line| str::from_utf8(line).ok()) {
            addresses.add(line);
        }
        addresses.modules.sort_by_key(|(_, range)| range.start);
        addresses
    }

    pub fn is_empty(&self) -> bool {
        self.modules.is_empty() && self.sections.is_empty()
    }

    fn add(&mut self, line: &str) -> Option<()> {
        let address = |word: &str| hex(word.as_bytes()).map(RuntimeAddress);
        if let Some((directory, rest)) = line.split_once("/sections/") {
            let (name, value) = rest.rsplit_once([':', ' ', '\t'])?;
            let (module, section) =
                (directory.rsplit('/').next()?, (name.trim_end().into(), address(value)?));
            self.sections.entry(module.into()).or_default().push(section);
        } else if let [name, size, _, _, "Live" | "Loading" | "Unloading", value, ..] =
            line.split_whitespace().collect::<Vec<_>>()[..]
        {
            let (start, size) = (address(value)?, size.parse().ok()?);
            self.modules.push((name.into(), start..RuntimeAddress(start.0.checked_add(size)?)));
            self.largest = self.largest.max(size);
        }
        Some(())
    }

    /// Sizes can overlap the next module, so the nearest start below decides.
    pub fn module_at(&self, address: RuntimeAddress) -> Option<(&str, RuntimeAddress)> {
        let below = &self.modules[..self.modules.partition_point(|it| it.1.start <= address)];
        let near = below.iter().rev().take_while(|it| address.0 - it.1.start.0 < self.largest);
        let mut holders = near.filter(|(_, range)| range.start.0 != 0 && range.contains(&address));
        holders.next().map(|(name, range)| (&**name, range.start))
    }

    pub fn start_of(&self, module: &str) -> Option<RuntimeAddress> {
        self.modules.iter().find(|(name, _)| name == module).map(|(_, range)| range.start)
    }

    pub fn sections_of(&self, module: &str) -> &[(String, RuntimeAddress)] {
        self.sections.get(module).map_or(&[], Vec::as_slice)
    }
}
