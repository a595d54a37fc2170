//! Where a kernel put its modules: a copy of `/proc/modules`, or the output of
//! `grep -r . /sys/module/*/sections`.

use std::ops::Range;

use kernray_model::RuntimeAddress;

use super::text::{hex, lines};

#[derive(Default)]
pub struct LoadAddresses {
    pub modules: Vec<(String, Range<RuntimeAddress>)>,
    pub sections: Vec<LoadedSection>,
}

pub struct LoadedSection {
    pub module: String,
    pub name: String,
    pub address: RuntimeAddress,
}

impl LoadAddresses {
    pub fn parse(text: &[u8]) -> Self {
        let mut found = Self::default();
        for line in lines(text).filter_map(|line| str::from_utf8(line).ok()) {
            found.add(line);
        }
        found
    }

    pub fn is_empty(&self) -> bool {
        self.modules.is_empty() && self.sections.is_empty()
    }

    fn add(&mut self, line: &str) -> Option<()> {
        let address = |word: &str| hex(word.as_bytes()).map(RuntimeAddress);
        if let Some((directory, rest)) = line.split_once("/sections/") {
            let (name, place) = rest.rsplit_once([':', ' ', '\t'])?;
            let module = directory.rsplit('/').next()?.into();
            self.sections.push(LoadedSection {
                module,
                name: name.trim_end().into(),
                address: address(place)?,
            });
        } else if let [name, size, _, _, "Live" | "Loading" | "Unloading", place, ..] =
            line.split_whitespace().collect::<Vec<_>>()[..]
        {
            let start = address(place)?;
            self.modules.push((
                name.into(),
                start..RuntimeAddress(start.0.checked_add(size.parse().ok()?)?),
            ));
        }
        Some(())
    }

    /// Sizes can overlap the next module, so the nearest start below decides.
    pub fn module_at(&self, address: RuntimeAddress) -> Option<&(String, Range<RuntimeAddress>)> {
        let holders =
            self.modules.iter().filter(|(_, range)| range.start.0 != 0 && range.contains(&address));
        holders.max_by_key(|(_, range)| range.start)
    }
}
