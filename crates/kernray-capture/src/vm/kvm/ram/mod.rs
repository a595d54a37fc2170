//! Where a guest's physical memory lies in its VMM.
//!
//! KVM tells that to no other process, so it is found by a [`search`], and believed only on the
//! evidence of a [`Witness`] at two different samples.

mod backoff;
mod search;
#[cfg(test)]
mod tests;
mod witness;

use std::cell::RefCell;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use rustc_hash::FxHashSet;

pub use self::backoff::Backoff;
use self::search::Search;
pub use self::witness::Context;
use self::witness::Witness;
use super::process::{self, Mapping, PAGE};

/// A PC's RAM is interrupted below here, so what holds on one side says nothing of the other.
const FOUR_GIB: u64 = 1 << 32;
const SMALLEST_AREA: u64 = 16 << 10;
/// Of the places that are proved, and of those that wait for their second witness.
const MAX_PLACES: usize = 256;

/// The VMM's memory.
pub trait Host {
    fn read(&self, address: u64, buffer: &mut [u8]) -> Option<()>;

    /// Reading any other page could make the kernel allocate it, even a huge one.
    fn is_populated(&self, address: u64) -> bool;
}

pub struct Process {
    pid: i32,
    pagemap: Option<File>,
}

impl Process {
    pub fn new(pid: i32) -> Self {
        Self { pid, pagemap: File::open(format!("/proc/{pid}/pagemap")).ok() }
    }
}

impl Host for Process {
    fn read(&self, address: u64, buffer: &mut [u8]) -> Option<()> {
        process::read(self.pid, address, buffer).ok()
    }

    fn is_populated(&self, address: u64) -> bool {
        const PRESENT_OR_SWAPPED: u64 = 3 << 62;
        let (Some(pagemap), mut entry) = (&self.pagemap, [0; 8]) else { return true };
        pagemap.read_exact_at(&mut entry, address / PAGE * 8).is_ok()
            && u64::from_ne_bytes(entry) & PRESENT_OR_SWAPPED != 0
    }
}

/// One physical page, and its address in the VMM.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Place {
    guest: u64,
    host: u64,
}

impl Place {
    fn offset(self) -> u64 {
        self.host.wrapping_sub(self.guest)
    }
}

/// A place that is proved. Its offset is taken to hold throughout its area, up to the next place.
struct Region {
    place: Place,
    area: Range<u64>,
}

pub struct Ram<H = Process> {
    host: H,
    /// The stretches of the VMM's memory that may be RAM.
    areas: Vec<Range<u64>>,
    /// The newest first.
    regions: Vec<Region>,
    /// Offsets that have had one witness.
    suspected: Vec<u64>,
    /// The VMM's pages that were seen to be populated since its mappings were last read.
    populated: RefCell<FxHashSet<u64>>,
}

/// What a sample's reads say of the layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Doubt {
    /// A physical address had no place.
    Incomplete,
    /// What the CPU must have been using was not there.
    Contradicted,
}

impl<H: Host> Ram<H> {
    pub fn new(host: H) -> Self {
        let (areas, regions, suspected, populated) = Default::default();
        Self { host, areas, regions, suspected, populated }
    }

    pub fn update(&mut self, mappings: &[Mapping]) {
        self.areas = areas(mappings);
        self.populated.get_mut().clear();
        let Self { areas, regions, .. } = self;
        regions.retain_mut(|region| {
            area_at(areas, region.place.host).map(|area| region.area = area.clone()).is_some()
        });
    }

    fn locate(&self, guest: u64) -> Option<u64> {
        let host = |region: &Region| guest.wrapping_add(region.place.offset());
        let holds = |region: &&Region| {
            (region.place.guest < FOUR_GIB) == (guest < FOUR_GIB)
                && region.area.contains(&host(region))
        };
        self.regions.iter().filter(holds).min_by_key(|it| it.place.guest.abs_diff(guest)).map(host)
    }

    fn is_populated(&self, host: u64) -> bool {
        let mut known = self.populated.borrow_mut();
        known.contains(&(host / PAGE)) || self.host.is_populated(host) && known.insert(host / PAGE)
    }

    /// A physical address in the VMM, if it may be read there.
    pub fn populated_at(&self, guest: u64) -> Option<u64> {
        self.locate(guest).filter(|&host| self.is_populated(host))
    }

    /// The bytes lie within one page. One that was never touched reads as zeros, and stays untouched.
    pub fn read(&self, guest: u64, buffer: &mut [u8]) -> Option<()> {
        let host = self.locate(guest)?;
        if self.is_populated(host) {
            return self.host.read(host, buffer);
        }
        buffer.fill(0);
        Some(())
    }

    /// Looks for what a sample missed, while the guest runs on. Returns whether anything was learnt.
    pub fn learn(&mut self, context: &Context, doubt: Doubt) -> bool {
        let is_wanted = |witness: &Witness| {
            let mut is_placed = true;
            let holds = witness.holds(context, &mut |guest, buffer| {
                self.read(guest, buffer).or_else(|| {
                    is_placed = false;
                    None
                })
            });
            !holds && (!is_placed || doubt == Doubt::Contradicted)
        };
        let witnesses: Vec<_> = Witness::ALL.into_iter().filter(is_wanted).collect();
        let proved = self.regions.iter().map(|region| region.place.offset());
        let known: Vec<_> = proved.chain(self.suspected.iter().copied()).collect();
        let places = Search::new(&self.host, &self.areas, &known, context).run(&witnesses);

        let mut has_learnt = false;
        for place in places {
            if !known.contains(&place.offset()) {
                // By now the tables of that sample may be freed, and a wrong place fit by chance.
                self.suspected.insert(0, place.offset());
            } else if self.locate(place.guest) != Some(place.host) {
                let area = area_at(&self.areas, place.host).cloned().unwrap_or_default();
                self.regions.insert(0, Region { place, area });
            } else {
                continue;
            }
            has_learnt = true;
        }
        self.suspected.truncate(MAX_PLACES);
        self.regions.truncate(MAX_PLACES);
        has_learnt
    }
}

fn area_at(areas: &[Range<u64>], host: u64) -> Option<&Range<u64>> {
    let index = areas.partition_point(|area| area.end <= host);
    areas.get(index).filter(|area| area.contains(&host))
}

/// In order. A file that is mapped in adjoining parts is one area, and one that is shared twice
/// counts once, or each place in it would have a rival.
fn areas(mappings: &[Mapping]) -> Vec<Range<u64>> {
    let mut joined = Vec::<Mapping>::new();
    for next in mappings.iter().filter(|mapping| may_be_ram(mapping)) {
        let is_same_file = |known: &Mapping| known.file.is_some() && known.file == next.file;
        let repeats = |known: &Mapping| {
            let both_shared = known.is_shared && next.is_shared;
            let (known, next) = (in_file(known), in_file(next));
            both_shared && known.start <= next.start && next.end <= known.end
        };
        let is_repeat = next.is_shared && joined.iter().any(|it| is_same_file(it) && repeats(it));
        match joined.last_mut().filter(|last| is_same_file(last)) {
            _ if is_repeat => {}
            Some(last)
                if (last.range.end, in_file(last).end) == (next.range.start, next.offset) =>
            {
                last.range.end = next.range.end;
            }
            _ => joined.push(next.clone()),
        }
    }
    let ranges = joined.into_iter().map(|mapping| mapping.range);
    ranges.filter(|range| range.end - range.start >= SMALLEST_AREA).collect()
}

fn in_file(Mapping { range, offset, .. }: &Mapping) -> Range<u64> {
    *offset..offset.saturating_add(range.end - range.start)
}

fn may_be_ram(Mapping { is_writable, path, .. }: &Mapping) -> bool {
    let is_memory = |device: &str| {
        ["zero", "shm/", "hugepages", "dax"].iter().any(|name| device.starts_with(name))
    };
    *is_writable
        && !path.starts_with("anon_inode:")
        && path.strip_prefix("/dev/").is_none_or(is_memory)
}
