//! Finds the places of the pages that a witness reads, by backtracking.
//!
//! Each page that the witness asks for is tried at every likely address in the VMM. Round offsets
//! come before odd ones, and few new offsets before many. Where several solutions are equally
//! simple, only what all of them agree on counts.

use std::ops::Range;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::{Context, FOUR_GIB, Host, PAGE, Place, Witness, area_at};

/// A region begins at a multiple of one of these, in the guest and from one end of its area.
const ALIGNMENTS: [u64; 4] = [256 << 20, 16 << 20, 1 << 20, PAGE];
/// Through how many regions that are not yet known a witness may lead.
const MAX_NEW_OFFSETS: usize = 3;
/// Of one page in one area.
const MAX_CANDIDATES: u64 = 4096;
/// Other stacks look much like the one that is sought, so a call must have fewer rivals.
const MAX_CANDIDATES_FOR_CALL: u64 = 256;
const MAX_TRIES: u32 = 50_000;
const MAX_PHYSICAL: u64 = 1 << 44;

type Page = Rc<[u8]>;

pub struct Search<'a, H> {
    host: &'a H,
    areas: &'a [Range<u64>],
    known_offsets: &'a [u64],
    context: &'a Context,
    /// By address in the VMM. `None` if it is empty, and so of use to no witness.
    pages: FxHashMap<u64, Option<Page>>,
    assumed: Vec<(Place, Page)>,
    /// What the solutions so far have in common.
    agreed: Option<Vec<Place>>,
    tries_left: u32,
}

impl<'a, H: Host> Search<'a, H> {
    pub fn new(
        host: &'a H,
        areas: &'a [Range<u64>],
        known_offsets: &'a [u64],
        context: &'a Context,
    ) -> Self {
        let (pages, assumed, agreed) = Default::default();
        Self { host, areas, known_offsets, context, pages, assumed, agreed, tries_left: MAX_TRIES }
    }

    /// Empty if no witness has a solution, or if its rivals could not all be tried.
    pub fn run(mut self, witnesses: &[Witness]) -> Vec<Place> {
        for alignment in ALIGNMENTS {
            for &witness in witnesses {
                for new_offsets in 0..=MAX_NEW_OFFSETS {
                    if self.explore(witness, alignment, new_offsets).is_none() {
                        return Vec::new();
                    }
                    match self.agreed.take() {
                        Some(places) if places.is_empty() => break,
                        Some(places) => return places,
                        None => {}
                    }
                }
            }
        }
        Vec::new()
    }

    /// `None` if it runs out of tries.
    fn explore(&mut self, witness: Witness, alignment: u64, new_offsets: usize) -> Option<()> {
        let guest = match self.ask(witness) {
            Ok(()) => {
                let places: Vec<_> = self.assumed.iter().map(|(place, _)| *place).collect();
                self.agreed.get_or_insert_with(|| places.clone()).retain(|it| places.contains(it));
                return Some(());
            }
            Err(Some(page)) if page < MAX_PHYSICAL => page,
            Err(_) => return Some(()),
        };
        let assumed = self.assumed.iter().map(|(place, _)| place.offset());
        let offsets = assumed.chain(self.known_offsets.iter().copied());
        let old: Vec<_> = offsets.map(|offset| guest.wrapping_add(offset)).collect();
        let mut hosts = old.clone();
        hosts.retain(|&host| area_at(self.areas, host).is_some());
        if new_offsets > 0 {
            let most = match witness {
                Witness::Call => MAX_CANDIDATES_FOR_CALL,
                _ => MAX_CANDIDATES,
            };
            hosts.extend(self.areas.iter().flat_map(|it| candidates(it, guest, alignment, most)));
        }
        hosts.sort_unstable();
        hosts.dedup();
        for host in hosts {
            self.tries_left = self.tries_left.checked_sub(1)?;
            let Some(page) = self.page(host) else { continue };
            self.assumed.push((Place { guest, host }, page));
            self.explore(witness, alignment, new_offsets - usize::from(!old.contains(&host)))?;
            self.assumed.pop();
        }
        Some(())
    }

    /// If the witness does not hold, returns the first page that it lacked, if any.
    fn ask(&self, witness: Witness) -> Result<(), Option<u64>> {
        let mut lacking = None;
        let holds = witness.holds(self.context, &mut |address, buffer| {
            let (guest, start) = (address - address % PAGE, (address % PAGE) as usize);
            let Some((_, page)) = self.assumed.iter().find(|(place, _)| place.guest == guest)
            else {
                lacking.get_or_insert(guest);
                return None;
            };
            buffer.copy_from_slice(page.get(start..start + buffer.len())?);
            Some(())
        });
        if holds { Ok(()) } else { Err(lacking) }
    }

    fn page(&mut self, address: u64) -> Option<Page> {
        const EMPTY: [u8; PAGE as usize] = [0; _];
        let read = || {
            let mut bytes = self.host.is_populated(address).then_some(EMPTY)?;
            self.host.read(address, &mut bytes).filter(|()| bytes != EMPTY).map(|()| bytes.into())
        };
        self.pages.entry(address).or_insert_with(read).clone()
    }
}

/// Where in an area a physical page may lie. Linux merges anonymous mappings that adjoin, so a region
/// may be aligned with either end of its area, or else only in the address space.
fn candidates(
    area: &Range<u64>,
    guest: u64,
    alignment: u64,
    most: u64,
) -> impl Iterator<Item = u64> {
    let Range { start, end } = *area;
    // Where there are too many, those remain by which the region begins early in the area.
    let skipped = if (end - start) / alignment > most { guest % FOUR_GIB } else { 0 };
    let start = start + skipped - skipped % alignment;
    let anchors = [area.start, end, 0].into_iter().take(if alignment == PAGE { 1 } else { 3 });
    anchors.flat_map(move |anchor| {
        let first = start + anchor.wrapping_add(guest).wrapping_sub(start) % alignment;
        (first..end).step_by(alignment as usize).take(most as usize)
    })
}
