use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::vm::kvm::run_page::RunPage;

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;
const BASE: u64 = 0x7f00_3e20_0000;
const GDT: u64 = 0xffff_fe00_0000_1000;

/// Guest address, host address and length.
type Slot = (u64, u64, u64);
/// Start and length.
type Stretch = (u64, u64);

/// The slots of each, and the mappings that they lie in.
fn layouts() -> Vec<(Vec<Slot>, Vec<Stretch>)> {
    let (low, odd) = (3 * GIB + 256 * MIB, BASE + 5 * PAGE);
    vec![
        // One block that the hole below 4 GiB cuts in two.
        (vec![(0, BASE, 3 * GIB), (4 * GIB, BASE + 3 * GIB, 5 * GIB)], vec![(BASE, 8 * GIB)]),
        // Two mappings that Linux has merged, the later one below the earlier.
        (vec![(0, odd + 700 * MIB, low), (4 * GIB, odd, 700 * MIB)], vec![(odd, low + 700 * MIB)]),
        // Three nodes, of which one spans the hole.
        (
            vec![
                (0, BASE + 16 * GIB, GIB),
                (GIB, BASE + 8 * GIB, GIB),
                (4 * GIB, BASE + 9 * GIB, GIB),
                (5 * GIB, BASE, 2 * GIB),
            ],
            vec![(BASE, 2 * GIB), (BASE + 8 * GIB, 2 * GIB), (BASE + 16 * GIB, GIB)],
        ),
        // An array among a program's other data.
        (vec![(0, odd, 4 * MIB)], vec![(BASE, 5 * MIB)]),
    ]
}

#[derive(Default)]
struct Pages(BTreeMap<u64, Vec<u8>>);

impl Pages {
    fn put(&mut self, address: u64, word: u64) {
        let page = self.0.entry(address / PAGE).or_insert_with(|| vec![0; PAGE as usize]);
        page[(address % PAGE) as usize..][..8].copy_from_slice(&word.to_le_bytes());
    }
}

impl Host for Pages {
    fn read(&self, address: u64, buffer: &mut [u8]) -> Option<()> {
        let page = self.0.get(&(address / PAGE)).expect("the read would fault a page in");
        buffer.copy_from_slice(&page[(address % PAGE) as usize..][..buffer.len()]);
        Some(())
    }

    fn is_populated(&self, address: u64) -> bool {
        self.0.contains_key(&(address / PAGE))
    }
}

/// Writes four tables and a GDT to these pages, and returns a CPU that uses them.
fn boot(places: &[Place], pages: &mut Pages) -> Context {
    for (pair, shift) in places.windows(2).zip([39, 30, 21, 12]) {
        pages.put(pair[0].host + 8 * (GDT >> shift & 511), pair[1].guest | 0x63);
    }
    pages.put(places[4].host + 16, 0x00af_9b00_0000_ffff);

    // The code segment, the GDT, CR0, CR3, CR4 and EFER, at their offsets in `struct kvm_run`.
    let segment = [(456, 0x010b_0010_ffff_ffff), (464, 0x01_0101_0000), (640, GDT), (648, 127)];
    let control = [(672, 0x8000_0001), (688, places[0].guest), (696, 0x20), (712, 0x500)];
    let mut page = RunPage::ZERO;
    for (offset, value) in segment.into_iter().chain(control) {
        page.0[offset..offset + 8].copy_from_slice(&value.to_le_bytes());
    }
    let (tables, descriptor) = (page.page_tables(), page.code_descriptor());
    Context { registers: page.cpu(0).unwrap().registers, tables, descriptor }
}

fn ram_of(pages: Pages, mappings: &[Stretch]) -> Ram<Pages> {
    let line = |(start, len): &Stretch| format!("{start:x}-{:x} rw-p 0 00:00 0 ", start + len);
    let mut ram = Ram::new(pages);
    ram.update(&Vec::from_iter(mappings.iter().map(|it| Mapping::parse(&line(it)).unwrap())));
    ram
}

fn first_pages(host: u64) -> Vec<Place> {
    (1..=5).map(|page| Place { guest: page * PAGE, host: host + page * PAGE }).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn tables_that_are_strewn_over_any_layout_are_found_at_the_second_look(
        (slots, mappings) in prop::sample::select(layouts()),
        seed: u64,
    ) {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut place = |index: u64| {
            let (guest, host, len) = slots[random.usize(..slots.len().min(3)) + slots.len() / 4];
            let offset = (random.u64(..len / PAGE / 8) * 8 + index) * PAGE;
            Place { guest: guest + offset, host: host + offset }
        };
        let (places, mut pages) = (Vec::from_iter((0..5).map(&mut place)), Pages::default());
        let context = boot(&places, &mut pages);
        let mut ram = ram_of(pages, &mappings);

        prop_assert!(ram.learn(&context, Doubt::Incomplete));
        prop_assert!(places.iter().all(|place| ram.locate(place.guest).is_none()));
        // A place that is added may come nearer to another than that one's own.
        while ram.learn(&context, Doubt::Contradicted) {}
        for Place { guest, host } in places {
            prop_assert_eq!(ram.locate(guest), Some(host));
        }
    }
}

#[test]
fn a_place_with_a_rival_is_not_believed() {
    let (mut pages, copy) = (Pages::default(), BASE + GIB);
    boot(&first_pages(copy), &mut pages);
    let context = boot(&first_pages(BASE), &mut pages);
    let mut ram = ram_of(pages, &[(BASE, 64 * MIB), (copy, 64 * MIB)]);
    assert!(!ram.learn(&context, Doubt::Incomplete));
}

#[test]
fn a_region_ends_at_4_gib_and_with_its_mapping() {
    let mut pages = Pages::default();
    let context = boot(&first_pages(BASE), &mut pages);
    let mut ram = ram_of(pages, &[(BASE, 8 * GIB)]);
    while ram.learn(&context, Doubt::Incomplete) {}
    assert_eq!([GIB, 4 * GIB].map(|guest| ram.locate(guest)), [Some(BASE + GIB), None]);
    ram.update(&[]);
    assert_eq!(ram.locate(GIB), None);
}

#[test]
fn a_page_that_the_vmm_has_not_populated_is_not_read() {
    let mut pages = Pages::default();
    let context = boot(&first_pages(BASE), &mut pages);
    let (mut ram, mut word) = (ram_of(pages, &[(BASE, GIB)]), [1; 8]);
    while ram.learn(&context, Doubt::Incomplete) {}
    assert_eq!((ram.read(MIB, &mut word), word, ram.populated_at(MIB)), (Some(()), [0; 8], None));
    ram.host.put(BASE + MIB, 7);
    assert_eq!((ram.read(MIB, &mut word), word), (Some(()), 7_u64.to_le_bytes()));
}

#[test]
fn a_file_is_one_area_however_it_is_mapped_and_a_device_is_none() {
    let maps = [
        "100000-200000 rw-s 00000000 00:01 7 /memfd:ram (deleted)",
        "200000-400000 rw-s 00100000 00:01 7 /memfd:ram (deleted)",
        "500000-600000 rw-s 00100000 00:01 7 /memfd:ram (deleted)",
        "700000-800000 rw-s 00000000 00:05 9 /dev/vfio/devices/vfio0",
        "800000-a00000 rw-s 00000000 00:2b 3 /dev/hugepages/ram",
    ];
    let mappings = maps.map(|line| Mapping::parse(line).unwrap());
    assert_eq!(areas(&mappings), [0x10_0000..0x40_0000, 0x80_0000..0xa0_0000]);
}
