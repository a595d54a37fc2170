//! A sorted table of functions, whatever kind of file they came from.

use std::cmp::Reverse;
use std::ops::Range;

use kernray_model::{Interner, LinkAddress};

use crate::os::{Landmarks, PAGE, linux};

/// No function is longer, so a symbol this far before the next does not reach it.
const LONGEST_FUNCTION: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SymbolBinding {
    Global,
    Local,
    Weak,
}

#[derive(Clone, Copy, Default)]
struct Symbol {
    address: u64,
    /// 0 if unknown.
    size: u32,
    name: u32,
    name_len: u16,
    /// 0 for the file's own, else one more than an index into `modules`.
    owner: u16,
    /// `None` for what only marks where the code before it ends.
    binding: Option<SymbolBinding>,
}

/// A range of addresses that belongs to one function. Intervals never overlap.
#[derive(Clone, Copy)]
struct Interval {
    start: u64,
    len: u32,
    /// The first of the symbols at the function's address.
    symbol: u32,
}

#[derive(Default)]
pub struct TableBuilder {
    names: Vec<u8>,
    symbols: Vec<Symbol>,
    modules: Interner<String>,
    owner: u16,
    landmarks: Landmarks,
}

impl TableBuilder {
    /// With room for a list of so many bytes. What stays unused is never paged in.
    pub fn for_list(bytes: usize) -> Self {
        const SHORT_LINE: usize = 32;
        let (names, symbols) = (Vec::with_capacity(bytes), Vec::with_capacity(bytes / SHORT_LINE));
        Self { names, symbols, ..Self::default() }
    }

    /// The module that the following symbols belong to; `None` for the file's own.
    pub fn set_module(&mut self, module: Option<&[u8]>) {
        let current =
            usize::from(self.owner).checked_sub(1).map(|index| self.modules[index].as_bytes());
        if module == current {
            return;
        }
        self.owner = module.map_or(0, |name| {
            let index = self.modules.intern(String::from_utf8_lossy(name).into());
            u16::try_from(index + 1).unwrap_or(u16::MAX)
        });
    }

    /// A line of `nm` or kallsyms, with its type letter.
    pub fn add_listed(&mut self, address: u64, size: u64, letter: u8, name: &[u8]) {
        match letter {
            b'T' | b'i' => self.add_code(address, size, name, SymbolBinding::Global),
            b't' => self.add_code(address, size, name, SymbolBinding::Local),
            b'W' | b'w' => self.add_code(address, size, name, SymbolBinding::Weak),
            b'A' | b'a' | b'N' | b'n' | b'U' => self.add_absolute(address, name),
            _ => self.add_other(address, name),
        }
    }

    pub fn add_code(&mut self, address: u64, size: u64, name: &[u8], binding: SymbolBinding) {
        if is_assembler_label(name) {
            return;
        }
        let Ok(size) = u32::try_from(size) else { return };
        let is_end = size == 0 && marks_an_end(name);
        self.add(address, size, name, Some(binding).filter(|_| !is_end));
    }

    /// Data, or the end of a section: code before it goes no further.
    pub fn add_other(&mut self, address: u64, name: &[u8]) {
        if !is_assembler_label(name) || name.is_empty() {
            self.add(address, 0, name, None);
        }
    }

    #[inline]
    fn add(&mut self, address: u64, size: u32, name: &[u8], binding: Option<SymbolBinding>) {
        let Ok(offset) = u32::try_from(self.names.len()) else { return };
        self.add_absolute(address, name);
        let name = &name[..name.len().min(u16::MAX.into())];
        self.names.extend_from_slice(name);
        let (name_len, owner) = (name.len() as u16, self.owner);
        self.symbols.push(Symbol { address, size, name: offset, name_len, owner, binding });
    }

    /// An absolute symbol: a constant, and no address in the code.
    pub fn add_absolute(&mut self, address: u64, name: &[u8]) {
        if self.owner == 0 {
            self.landmarks.notice(name, LinkAddress(address));
        }
    }

    pub fn finish(self) -> SymbolTable {
        let Self { names, mut symbols, modules, landmarks, .. } = self;
        // This sort is quick on the sorted runs that lists mostly are.
        symbols.sort_by_key(|symbol| symbol.address);
        let intervals = cut_into_intervals(&symbols);
        SymbolTable { names, symbols, intervals, modules: modules.into_values(), landmarks }
    }
}

/// ARM's and RISC-V's mapping symbols, and local labels.
fn is_assembler_label(name: &[u8]) -> bool {
    match name {
        [b'$', b'a' | b'd' | b't' | b'x', rest @ ..] => {
            matches!(rest, [] | [b'.', ..] | [b'r', b'v', ..])
        }
        [] | [b'.', b'L', ..] | [b'L', b'0', 1, ..] => true,
        _ => false,
    }
}

/// The labels that linker scripts put after a section, which no code follows.
fn marks_an_end(name: &[u8]) -> bool {
    let bare = &name[name.iter().take_while(|&&byte| byte == b'_').count()..];
    let is_reserved = bare.len() < name.len();
    matches!(bare, b"etext" | b"einittext" | b"edata" | b"end" | b"text_end" | b"kernel_end")
        || is_reserved && (bare.ends_with(b"text_end") || bare.ends_with(b"thunk_end"))
}

/// Gives each address to the innermost function with a size, or else to the last label before it.
fn cut_into_intervals(symbols: &[Symbol]) -> Vec<Interval> {
    let mut intervals = Vec::with_capacity(symbols.len());
    // The sized functions that we are inside of, outermost first, with their ends.
    let mut open: Vec<(u32, u64)> = Vec::new();
    let mut first = 0;
    for group in symbols.chunk_by(|a, b| a.address == b.address) {
        let (mut start, symbol) = (group[0].address, first as u32);
        first += group.len();
        let next = symbols.get(first).map_or(u64::MAX, |next| next.address);
        let mut add = |symbol, start: u64, end: u64| {
            intervals.push(Interval { start, len: (end - start) as u32, symbol })
        };
        let size = group.iter().map(|symbol| symbol.size).max().unwrap_or(0);
        while open.pop_if(|&mut (_, end)| end <= start).is_some() {}
        if size > 0 {
            open.push((symbol, start.saturating_add(size.into())));
        } else if open.is_empty() && group.iter().any(|symbol| symbol.binding.is_some()) {
            add(symbol, start, next.min(start.saturating_add(LONGEST_FUNCTION)));
        }
        while let Some(&(symbol, end)) = open.last()
            && start < next
        {
            if start < end {
                add(symbol, start, end.min(next));
                start = end.min(next);
            }
            open.pop_if(|_| end <= next);
        }
    }
    intervals
}

#[derive(Default)]
pub struct SymbolTable {
    names: Vec<u8>,
    symbols: Vec<Symbol>,
    intervals: Vec<Interval>,
    modules: Vec<String>,
    pub landmarks: Landmarks,
}

/// A function's address, name and module.
type Listed<'a> = (LinkAddress, &'a [u8], Option<&'a str>);

/// The function at an address.
#[derive(Clone, Copy)]
pub struct Hit<'a> {
    table: &'a SymbolTable,
    symbol: usize,
    pub start: LinkAddress,
    pub offset: u64,
}

impl SymbolTable {
    /// The function that surely holds an address.
    pub fn find(&self, address: LinkAddress) -> Option<Hit<'_>> {
        self.find_last(address)
            .filter(|hit| hit.has_known_end() || hit.start.0 / PAGE == address.0 / PAGE)
    }

    /// Like [`Self::find`], for a caller who knows that the code goes on as far as this address:
    /// the last function of a module or file counts too, though nothing says where it ends.
    pub fn find_last(&self, address: LinkAddress) -> Option<Hit<'_>> {
        let next = self.intervals.partition_point(|interval| interval.start <= address.0);
        let interval = self.intervals[..next].last()?;
        let symbol = interval.symbol as usize;
        let start = LinkAddress(self.symbols[symbol].address);
        let hit = Hit { table: self, symbol, start, offset: address.0 - start.0 };
        (address.0 - interval.start < u64::from(interval.len)).then_some(hit)
    }

    /// The addresses from this one on for which searches give the same function, or none.
    pub fn alike(&self, LinkAddress(address): LinkAddress) -> Range<LinkAddress> {
        let next = self.intervals.partition_point(|interval| interval.start <= address);
        let around = self.intervals[next.saturating_sub(1)..].iter().take(2);
        let edges = around.flat_map(|interval| {
            [interval.start, interval.start.saturating_add(interval.len.into())]
        });
        let page_end = (address | (PAGE - 1)).saturating_add(1);
        let end = edges.filter(|&edge| edge > address).fold(page_end, u64::min);
        LinkAddress(address)..LinkAddress(end)
    }

    /// Shortens the functions that have no size. `end_of` gets the addresses of each.
    pub fn shorten_labels(&mut self, mut end_of: impl FnMut(Range<u64>) -> u64) {
        let mut intervals = std::mem::take(&mut self.intervals);
        intervals.retain_mut(|Interval { start, len, symbol }| {
            let hit = Hit {
                table: self,
                symbol: *symbol as usize,
                start: LinkAddress(*start),
                offset: 0,
            };
            if self.symbols[hit.symbol].address == *start && !hit.has_size() {
                let end = *start + u64::from(*len);
                *len = (end_of(*start..end).clamp(*start, end) - *start) as u32;
            }
            *len > 0
        });
        self.intervals = intervals;
    }

    /// Roughly how many functions there are.
    pub fn len(&self) -> usize {
        self.intervals.len()
    }

    pub fn is_empty(&self) -> bool {
        self.intervals.is_empty()
    }

    pub fn has_modules(&self) -> bool {
        !self.modules.is_empty()
    }

    pub fn has_data(&self, name: &[u8]) -> bool {
        self.symbols.iter().any(|symbol| symbol.binding.is_none() && self.name(symbol) == name)
    }

    /// In order of address.
    pub fn functions(&self) -> impl Iterator<Item = Listed<'_>> {
        self.functions_among(&self.symbols)
    }

    /// The same, of those that start in a range.
    pub fn functions_in(
        &self,
        range: &Range<LinkAddress>,
    ) -> impl Iterator<Item = Listed<'_>> + use<'_> {
        let [first, end] = [range.start, range.end]
            .map(|bound| self.symbols.partition_point(|symbol| symbol.address < bound.0));
        self.functions_among(&self.symbols[first..end])
    }

    fn functions_among<'a>(&'a self, symbols: &'a [Symbol]) -> impl Iterator<Item = Listed<'a>> {
        let code = symbols.iter().filter(|symbol| symbol.binding.is_some());
        code.map(|symbol| (LinkAddress(symbol.address), self.name(symbol), self.module(symbol)))
    }

    /// The ranges that each belong to one function, in order. An unknown end is the end of the page.
    pub fn stretches(&self) -> impl Iterator<Item = Range<u64>> {
        self.intervals.iter().map(|interval| {
            let is_open = u64::from(interval.len) == LONGEST_FUNCTION;
            let len = if is_open { PAGE - interval.start % PAGE } else { interval.len.into() };
            interval.start..interval.start.saturating_add(len)
        })
    }

    /// The ranges that hold the file's own code, with the small gaps in them.
    pub fn regions(&self) -> Vec<Range<LinkAddress>> {
        let mut regions: Vec<Range<LinkAddress>> = Vec::new();
        let is_own =
            |(_, interval): &(_, &Interval)| self.symbols[interval.symbol as usize].owner == 0;
        for (stretch, _) in self.stretches().zip(&self.intervals).filter(is_own) {
            let range = LinkAddress(stretch.start)..LinkAddress(stretch.end);
            match regions.last_mut() {
                Some(last) if range.start.0.saturating_sub(last.end.0) < LONGEST_FUNCTION => {
                    last.end = range.end
                }
                _ => regions.push(range),
            }
        }
        regions
    }

    fn name(&self, symbol: &Symbol) -> &[u8] {
        &self.names[symbol.name as usize..][..symbol.name_len.into()]
    }

    fn module(&self, symbol: &Symbol) -> Option<&str> {
        Some(&self.modules[usize::from(symbol.owner).checked_sub(1)?])
    }
}

impl<'a> Hit<'a> {
    fn group(&self) -> impl Iterator<Item = &'a Symbol> + use<'a> {
        let address = self.start.0;
        self.table.symbols[self.symbol..].iter().take_while(move |symbol| symbol.address == address)
    }

    fn next(&self) -> Option<&'a Symbol> {
        self.table.symbols.get(self.symbol + self.group().count())
    }

    pub fn has_size(&self) -> bool {
        self.group().any(|symbol| symbol.size > 0)
    }

    /// The function's addresses: by its size, or else up to the next symbol.
    pub fn range(&self) -> Range<LinkAddress> {
        let len = match self.group().map(|symbol| symbol.size).max() {
            Some(size @ 1..) => size.into(),
            _ => self.next().map_or(PAGE, |next| LONGEST_FUNCTION.min(next.address - self.start.0)),
        };
        self.start..LinkAddress(self.start.0.saturating_add(len))
    }

    /// Where the functions and labels after it start, as far as they are of the same module.
    pub fn successors(&self) -> impl Iterator<Item = LinkAddress> + use<'a> {
        let (start, symbols) = (self.start.0, &self.table.symbols[self.symbol..]);
        let later = symbols.iter().filter(move |it| it.address > start && it.binding.is_some());
        later.take_while(|it| it.owner == symbols[0].owner).map(|it| LinkAddress(it.address))
    }

    fn has_known_end(&self) -> bool {
        let first = &self.table.symbols[self.symbol];
        self.has_size()
            || self.next().is_some_and(|next| {
                next.owner == first.owner && next.address - first.address < LONGEST_FUNCTION
            })
    }

    /// The module that a kallsyms gives the function to.
    pub fn module(&self) -> Option<&'a str> {
        self.table.module(self.group().find(|symbol| symbol.binding.is_some())?)
    }

    /// All of the function's names, best first. The order is perf's, so that reports compare,
    /// but for system calls, and does not depend on the order in the file.
    pub fn names(&self) -> Vec<&'a [u8]> {
        self.names_of(|symbol| symbol.binding.is_some())
    }

    /// The same without labels.
    pub fn sized_names(&self) -> Vec<&'a [u8]> {
        self.names_of(|symbol| symbol.size > 0)
    }

    pub fn has_aliases(&self) -> bool {
        self.group().filter(|symbol| symbol.size > 0).nth(1).is_some()
    }

    fn names_of(&self, is_wanted: fn(&&Symbol) -> bool) -> Vec<&'a [u8]> {
        let rank = |symbol: &Symbol| {
            let name = self.table.name(symbol);
            let underscores = name.iter().take_while(|&&byte| byte == b'_').count();
            let is_bound = matches!(name, b"_text" | b"_stext" | b"_sinittext")
                || name.ends_with(b"text_start");
            (symbol.size == 0, is_bound, symbol.binding, underscores, Reverse(name.len()), name)
        };
        let mut ranked: Vec<_> = self.group().filter(is_wanted).map(rank).collect();
        ranked.sort_unstable();
        let mut names: Vec<_> = ranked.into_iter().map(|rank| rank.5).collect();
        names.dedup();
        linux::prefer_native_system_call(&mut names);
        names
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn an_address_belongs_to_the_nearest_function_that_covers_it(
            functions in prop::collection::btree_map(0..60u64, 1..30u64, 0..10),
        ) {
            let mut builder = TableBuilder::default();
            for (&start, &size) in &functions {
                builder.add_code(start, size, b"f", SymbolBinding::Global);
                builder.add_code(start + size - 1, 0, b"label", SymbolBinding::Global);
            }
            let table = builder.finish();
            for address in 0..100 {
                let expected = functions.range(..=address).rfind(|&(start, size)| address < start + size);
                prop_assert_eq!(table.find(LinkAddress(address)).map(|hit| hit.start.0), expected.map(|(&start, _)| start));
                let start_at = |address| table.find(LinkAddress(address)).map(|hit| hit.start);
                let alike = address..table.alike(LinkAddress(address)).end.0.min(100);
                prop_assert!(!alike.is_empty() && alike.map(start_at).all(|it| it == start_at(address)));
            }
        }
    }
}
