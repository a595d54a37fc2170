//! The embedded symbol table, and the profile that needs no host.

use std::cell::RefCell;
use std::ffi::{CStr, c_char};
use std::ops::Range;

use kernray_formats::symtab::encode;
use proptest::collection::vec as many;
use proptest::prelude::*;

use super::script::{STACK_BYTES, Stack, Step, guarded_stack, play};
use super::twins::{C, Rust, alone, call};
use crate::{Profile, Symtab};

/// `struct kernray_symtab`
#[repr(C)]
struct RawSymtab(*const u8, *const u8, isize);

impl RawSymtab {
    fn new(table: &[u8], shift: isize) -> Self {
        Self(table.as_ptr(), table.as_ptr_range().end, shift)
    }
}

/// What both probes find, in a table that ends where memory does.
fn look_up(table: &[u8], shift: isize, addresses: &[usize]) -> Vec<Option<(Vec<u8>, usize)>> {
    let (_alone, c) = (alone(), C::new());
    let start = (guarded_stack() + STACK_BYTES - table.len()) as *mut u8;
    // SAFETY: this is the end of the mapping, and `alone` keeps other tests out.
    let place = unsafe { std::slice::from_raw_parts_mut(start, table.len()) };
    place.copy_from_slice(table);
    let (rust, raw) = (Symtab::new(place).unwrap_or_default(), RawSymtab::new(place, shift));
    let find = |&address: &usize| {
        let mut offset = 0usize;
        let name = call!(c, kernray_function_at(&raw const raw, address, &raw mut offset) -> *const c_char);
        // SAFETY: a name is terminated, inside the table.
        let name = (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) });
        let of_rust = rust.shift(shift).function_at(address).map(|it| (it.name, it.offset));
        assert_eq!(name.and_then(|name| Some((name.to_str().ok()?, offset))), of_rust);
        of_rust.map(|(name, offset)| (name.into(), offset))
    };
    addresses.iter().map(find).collect()
}

fn any_functions() -> impl Strategy<Value = Vec<(Range<u64>, String)>> {
    let gap = prop_oneof![4 => Just(0), 4 => 0..20u64, 1 => 0..usize::MAX as u64 / 128];
    many((gap, 1..400u64, "[a-zé:]{1,30}"), 0..60).prop_map(|list| {
        let mut end = 1;
        let place = |(gap, size, name)| {
            end += gap + size;
            (end - size..end, name)
        };
        list.into_iter().map(place).collect()
    })
}

fn edges(functions: &[(Range<u64>, String)]) -> Vec<u64> {
    functions.iter().flat_map(|(it, _)| [it.start - 1, it.start, it.end - 1, it.end]).collect()
}

proptest! {
    #![proptest_config(super::seeded(64))]

    #[test]
    fn a_lookup_agrees_with_a_search_of_the_list(functions in any_functions(), shift: isize) {
        let search = |address: u64| {
            let (range, name) = functions.iter().find(|(range, _)| range.contains(&address))?;
            Some((name.clone().into_bytes(), (address - range.start) as usize))
        };
        let edges = edges(&functions);
        let running: Vec<_> = edges.iter().map(|&edge| (edge as usize).wrapping_add_signed(shift)).collect();
        let found = look_up(&encode(&functions).unwrap(), shift, &running);
        prop_assert_eq!(found, Vec::from_iter(edges.into_iter().map(search)));
    }

    #[test]
    fn a_damaged_table_is_never_read_past_its_end(
        functions in any_functions(),
        damage in many(any::<(prop::sample::Index, u8)>(), 0..8),
        kept: prop::sample::Index,
    ) {
        let mut table = encode(&functions).unwrap();
        for (at, byte) in damage {
            *at.get_mut(&mut table) = byte;
        }
        let edges: Vec<_> = edges(&functions).into_iter().map(|edge| edge as usize).collect();
        look_up(&table, 0, &edges);
        look_up(&table[..kept.index(table.len())], 0, &edges);
    }
}

/// What both probes print for a recursive function whose last instruction is a call.
fn profile<const ROWS: usize>() -> String {
    let functions = [(0x100..0x200, "main"), (0x200..0x300, "descend"), (0x300..0x400, "spin")];
    let table = encode(&functions.map(|(range, name)| (range, name.into()))).unwrap();
    let sample = |address, callers| Step::Sample(address, [false; 3], Stack::Chain(callers, None));
    let mut steps = vec![Step::Start(0, 1), Step::Name(1, 0, c"thrown away")];
    steps.extend(vec![sample(0x310, vec![0x300, 0x300, 0x300, 0x150]); 4]);
    steps.extend([sample(0x210, vec![0x300, 0x150]), sample(0x999, vec![0x150])]);

    let _alone = alone();
    let (rust, mut profile) = (Rust::new(), Profile::<ROWS>::new(Symtab::new(&table).unwrap()));
    play(&rust, &steps);
    rust.0.tally(&mut profile);

    thread_local!(static PRINTED: RefCell<String> = RefCell::default());
    extern "C" fn put(byte: u8) {
        PRINTED.with_borrow_mut(|text| text.push(byte.into()));
    }
    let (c, symtab, mut rows) = (C::new(), RawSymtab::new(&table, 0), [[0u64; 3]; ROWS]);
    let mut raw = [&raw const symtab as usize, &raw mut rows as usize, ROWS, 0, 0, 0, 0];
    play(&c, &steps);
    call!(c, kernray_tally(&raw mut raw));
    call!(c, kernray_print_profile(&raw mut raw, put as *const ()));
    assert_eq!(PRINTED.take(), format!("{profile}"));
    format!("{profile}")
}

#[test]
fn a_profile_counts_a_recursive_function_once() {
    let lines = [
        "6 samples, 0 dropped",
        "   Self  Total  Samples  Function",
        "  66.7%  66.7%        4  spin",
        "  16.7%  83.3%        1  descend",
        "   0.0% 100.0%        0  main",
        "  16.7%  16.7%        1  [unknown]",
    ];
    assert_eq!(Vec::from_iter(profile::<8>().lines()), lines);
}

#[test]
fn a_profile_says_when_it_has_no_room() {
    assert!(profile::<1>().ends_with("  16.7%  16.7%        1  [no room for more functions]\n"));
}
