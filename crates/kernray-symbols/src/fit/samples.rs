//! What the sampled addresses say about a table of functions.

use std::ops::Range;

use kernray_model::words::counted;
use kernray_model::{LinkAddress, RuntimeAddress, Shift};

use crate::table::SymbolTable;

/// Farther than this past a symbol with no size, an address is more likely in padding.
const FARTHEST_LIKELY: u64 = 64 << 10;
/// Addresses closer together than this are one visit to a function, and one piece of evidence.
const CLUSTER: u64 = 256;
const LEAST_CLUSTERS: usize = 12;
const MOST_CLUSTERS: usize = 1024;
/// With fewer functions, moving the samples a little moves them out of the code.
const LEAST_FUNCTIONS: usize = 200;
/// A sample's likelihood falls with its distance from a function's start, and has a peak there.
const AT_THE_START: f64 = 2.25;
/// The weight of the mixture's uniform part, which bounds what one cluster can count against.
const ANYWHERE: f64 = 0.3;
/// Log odds that settle a question: about 400 to 1.
pub const DECISIVE: f64 = 6.0;

/// A distinct interrupted address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Sampled {
    pub address: RuntimeAddress,
    pub samples: u64,
    /// How many of them were recorded in kernel mode.
    pub in_kernel: u64,
    /// A tracepoint or the like took them, which may be anywhere in a function.
    pub is_hook: bool,
}

/// In order of address.
#[derive(Clone, Default)]
pub struct Samples(pub Vec<Sampled>);

/// How the addresses fall when a table is laid over them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Coverage {
    /// Addresses in the table's own functions.
    pub hits: usize,
    /// Addresses inside the image but in no function, where no processor can have been.
    pub gaps: usize,
    pub in_modules: usize,
    /// The samples at the hits, and those of them recorded in kernel mode.
    pub samples: u64,
    pub in_kernel: u64,
}

/// How strongly the samples cluster at a table's function entries.
#[derive(Clone, Copy, Debug)]
pub struct Clustering {
    /// The log-likelihood ratio of the table being the right one to its being unrelated.
    pub log_odds: f64,
    pub clusters: usize,
}

impl Samples {
    pub const NONE: &'static Self = &Self(Vec::new());

    pub fn new(sampled: impl IntoIterator<Item = Sampled>) -> Self {
        let mut sampled: Vec<Sampled> =
            sampled.into_iter().filter(|sampled| sampled.samples > 0).collect();
        sampled.sort_unstable();
        let sum = |same: &[Sampled]| Sampled {
            address: same[0].address,
            samples: same.iter().map(|it| it.samples).sum(),
            in_kernel: same.iter().map(|it| it.in_kernel).sum(),
            is_hook: same.iter().all(|it| it.is_hook),
        };
        Self(sampled.chunk_by(|a, b| a.address == b.address).map(sum).collect())
    }

    pub fn filter(&self, keep: impl FnMut(&Sampled) -> bool) -> Self {
        Self(self.0.iter().copied().filter(keep).collect())
    }

    /// At most so many, evenly spread.
    pub fn thinned(&self, most: usize) -> Self {
        Self(self.0.iter().step_by(self.0.len().div_ceil(most).max(1)).copied().collect())
    }

    pub fn addresses(&self) -> impl Iterator<Item = RuntimeAddress> {
        self.0.iter().map(|sampled| sampled.address)
    }

    pub fn in_kernel(&self) -> u64 {
        self.0.iter().map(|sampled| sampled.in_kernel).sum()
    }

    /// `regions` are where every address should be in some function.
    pub fn coverage(
        &self,
        table: &SymbolTable,
        regions: &[Range<LinkAddress>],
        shift: Shift,
    ) -> Coverage {
        let mut coverage = Coverage::default();
        for sampled in &self.0 {
            let address = shift.undo(sampled.address);
            match table.find(address).filter(|hit| hit.offset < FARTHEST_LIKELY || hit.has_size()) {
                Some(hit) if hit.module().is_some() => coverage.in_modules += 1,
                Some(_) => {
                    coverage.hits += 1;
                    coverage.samples += sampled.samples;
                    coverage.in_kernel += sampled.in_kernel;
                }
                None => {
                    coverage.gaps +=
                        usize::from(regions.iter().any(|region| region.contains(&address)))
                }
            }
        }
        coverage
    }

    /// Any table of a large kernel puts nearly any address in some function, so that alone says
    /// little. But code is entered at the start of a function and is hottest there, on real and
    /// emulated processors alike. The right table shows this; another build's does no better than
    /// the right one moved by a few kilobytes, which is this likelihood-ratio test's null hypothesis.
    /// Each cluster counts for or against, so a build that is right only in part loses too.
    ///
    /// `None` if there are too few samples or functions to tell.
    pub fn clustering(&self, table: &SymbolTable, shift: Shift) -> Option<Clustering> {
        let offset = |address: LinkAddress| {
            Some(table.find(address).filter(|hit| hit.module().is_none())?.offset)
        };
        let clusters = self.0.chunk_by(|a, b| b.address.0 - a.address.0 <= CLUSTER);
        let firsts = clusters.filter_map(|cluster| cluster.iter().find(|it| !it.is_hook));
        let firsts = firsts.map(|first| shift.undo(first.address));
        let firsts: Vec<_> = firsts.filter(|&address| offset(address).is_some()).collect();
        if firsts.len() < LEAST_CLUSTERS || table.len() < LEAST_FUNCTIONS {
            return None;
        }
        let closeness = |address: LinkAddress, nudge: i64| {
            let offset = offset(LinkAddress(address.0.wrapping_add_signed(nudge)))?;
            Some(if offset == 0 { AT_THE_START } else { 1.0 / (offset.min(CLUSTER) + 2) as f64 })
        };
        let odds = |&address: &LinkAddress| {
            // Multiples of 64 keep the address's place relative to the alignment of functions.
            let nudges = (1..=24).flat_map(|step| [-64, 64].map(|unit| unit * (5 * step + 3)));
            let all: Vec<_> = nudges.chain([0]).filter_map(|it| closeness(address, it)).collect();
            let chance = all.iter().sum::<f64>() / all.len() as f64;
            Some(ANYWHERE + (1.0 - ANYWHERE) * closeness(address, 0)? / chance)
        };
        let some = firsts.iter().step_by(firsts.len().div_ceil(MOST_CLUSTERS));
        Some(Clustering {
            log_odds: some.filter_map(odds).map(f64::ln).sum(),
            clusters: firsts.len(),
        })
    }
}

impl Coverage {
    /// From whether each address lies in a function.
    pub fn of(addresses: impl Iterator<Item = bool>) -> Self {
        addresses.fold(Self::default(), |coverage, is_hit| Self {
            hits: coverage.hits + usize::from(is_hit),
            gaps: coverage.gaps + usize::from(!is_hit),
            ..coverage
        })
    }

    /// "3 of 10 sampled addresses"
    pub fn gaps_in_words(&self) -> String {
        format!("{} of {}", self.gaps, counted((self.gaps + self.hits) as u64, "sampled address"))
    }

    /// A few addresses may lie in patched or unnamed code; more than one in twenty do not.
    pub fn has_many_gaps(&self) -> bool {
        self.gaps >= 3 && 20 * self.gaps > self.hits + self.gaps
    }
}
