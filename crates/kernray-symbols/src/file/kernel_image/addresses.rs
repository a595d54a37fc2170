//! The addresses of kallsyms. Nothing records how they are stored, so each way is tried.

use std::ops::Range;

use object::{File, Object, ObjectSegment};

use super::KernelSymbol;
use super::layout::Layout;
use super::pointers::Votes;

/// No kernel has more code. A copy of memory may hold only the end of it.
const LONGEST_TEXT: u64 = 128 << 20;

/// Where the bytes that hold the table come from.
#[derive(Clone, Copy)]
pub enum Origin<'a> {
    File(Option<&'a File<'a>>),
    /// A running kernel's memory from `start` on. Its code is known to reach over `code`.
    Memory {
        start: u64,
        code: u64,
    },
}

/// Gives `symbols` their addresses, from an array next to the `names` part of the table.
pub fn fill(
    symbols: &mut [KernelSymbol],
    kernel: &[u8],
    names: Range<usize>,
    layout: Layout,
    origin: Origin,
) -> Option<()> {
    let position = |name| symbols.iter().position(|symbol| symbol.name == name);
    let (stext, etext) = (position("_stext")?, position("_etext")?);
    let reader = AddressReader { kernel, origin, layout, symbols, stext, etext };

    let (count, word) = (symbols.len(), layout.word);
    let after = layout.after(names.end);
    let addresses = reader
        .self_relative(after)
        .or_else(|| reader.base_relative(after, layout.after(after + 4 * count)))
        .or_else(|| {
            let base_at = layout.before(names.start, word)?;
            reader.base_relative(layout.before(base_at, 4 * count)?, base_at)
        })
        .or_else(|| reader.absolute(after))
        .or_else(|| reader.absolute(layout.before(names.start, word * count)?))?;

    for (symbol, address) in symbols.iter_mut().zip(addresses) {
        symbol.address = address;
    }
    Some(())
}

struct AddressReader<'a> {
    kernel: &'a [u8],
    origin: Origin<'a>,
    layout: Layout,
    symbols: &'a [KernelSymbol],
    /// The positions of the two symbols that bound the code.
    stext: usize,
    etext: usize,
}

impl AddressReader<'_> {
    /// Before Linux 4.6, and again since 7.0 in 32-bit kernels that cannot move.
    fn absolute(&self, at: usize) -> Option<Vec<u64>> {
        let addresses: Vec<u64> = self.array(at, self.layout.word)?.collect();
        let array = at..at + addresses.len() * self.layout.word;
        self.confirmed(addresses, array)
    }

    /// From Linux 4.6 until 7.0: offsets from a base, which is stored after them.
    fn base_relative(&self, at: usize, base_at: usize) -> Option<Vec<u64>> {
        let base = self.layout.number(self.kernel, base_at, self.layout.word)?;
        let offsets: Vec<u32> = self.array(at, 4)?.map(|offset| offset as u32).collect();
        // x86-64 had per-CPU symbols at zero, too far from the base. It stored those as they are,
        // and the offsets of all others inverted.
        let is_inverted = |offset: u32| offset.cast_signed() < 0;
        let has_absolute = is_inverted(offsets[self.stext]);
        let address = |&offset: &u32| match (has_absolute, is_inverted(offset)) {
            (true, false) => Some(offset.into()),
            (true, true) => base.checked_add((!offset).into()),
            (false, _) => base.checked_add(offset.into()),
        };
        let addresses: Vec<u64> = offsets.iter().map(address).collect::<Option<_>>()?;
        if addresses[self.etext].checked_sub(base)? > self.longest_text() {
            return None;
        }

        let array = at..base_at + self.layout.word;
        if base == 0 && matches!(self.origin, Origin::File(_)) {
            // A relocatable kernel may leave the base for its own start-up code to fill in.
            return self.rebase(addresses, array);
        }
        self.confirmed(addresses, array)
    }

    /// Since Linux 7.0: each entry is the distance from itself to its symbol.
    fn self_relative(&self, at: usize) -> Option<Vec<u64>> {
        let array = at..at + 4 * self.symbols.len();
        let entries = self.array(at, 4)?.zip(array.clone().step_by(4));
        let offsets: Vec<i64> =
            entries.map(|(distance, entry)| entry as i64 + i64::from(distance as i32)).collect();
        let with_file_at = |start: u64| -> Option<Vec<u64>> {
            offsets.iter().map(|&offset| start.checked_add_signed(offset)).collect()
        };
        let elf = match self.origin {
            Origin::File(elf) => elf,
            Origin::Memory { start, .. } => return self.confirmed(with_file_at(start)?, array),
        };
        // Code comes before the table.
        let stext = u64::try_from(offsets[self.stext]).ok().filter(|&stext| stext < at as u64)?;
        match elf {
            Some(elf) => {
                let holds = |(start, len): (u64, u64)| stext.wrapping_sub(start) < len;
                let segment = elf.segments().find(|it| holds(it.file_range()))?;
                let addresses =
                    with_file_at(segment.address().checked_sub(segment.file_range().0)?)?;
                self.confirmed(addresses, array)
            }
            // Any start will do that keeps every symbol above zero.
            None if self.layout.word == 8 => self.rebase(with_file_at(1 << 32)?, array),
            // The low halves of 64-bit pointers would vote for a 32-bit reading too.
            None => None,
        }
    }

    /// The addresses, if something besides their `array` bears them out.
    fn confirmed(&self, addresses: Vec<u64>, array: Range<usize>) -> Option<Vec<u64>> {
        let text = addresses[self.stext]..addresses[self.etext];
        let is_confirmed = match self.origin {
            Origin::File(_) => self.votes(&addresses, array)?.confirm(),
            Origin::Memory { code, .. } => self.is_sane(&addresses) && text.contains(&code),
        };
        is_confirmed.then_some(addresses)
    }

    fn longest_text(&self) -> u64 {
        if matches!(self.origin, Origin::File(_)) { self.kernel.len() as u64 } else { LONGEST_TEXT }
    }

    /// Moves addresses that are right only relative to each other to where the kernel is linked.
    fn rebase(&self, mut addresses: Vec<u64>, array: Range<usize>) -> Option<Vec<u64>> {
        let shift = self.votes(&addresses, array)?.clear_winner()?;
        for address in &mut addresses {
            *address = address.wrapping_add(shift);
        }
        self.is_sane(&addresses).then_some(addresses)
    }

    /// What the kernel outside `array` says about `addresses`, if they could be right at all.
    fn votes(&self, addresses: &[u64], array: Range<usize>) -> Option<Votes> {
        if !self.is_sane(addresses) {
            return None;
        }
        let functions: Vec<u64> = (self.stext..self.etext)
            .filter(|&n| is_function(&self.symbols[n]))
            .map(|n| addresses[n])
            .collect();
        let after = self.kernel.get(array.end.next_multiple_of(self.layout.word)..);
        let rest = [self.kernel.get(..array.start)?, after.unwrap_or_default()];
        Some(Votes::count(&functions, rest, self.layout))
    }

    fn is_sane(&self, addresses: &[u64]) -> bool {
        let text = addresses[self.etext].saturating_sub(addresses[self.stext]);
        let highest = u64::MAX >> (64 - self.layout.bits());
        (1..=self.longest_text()).contains(&text)
            && addresses.is_sorted()
            && addresses.last().is_some_and(|&last| last <= highest)
    }

    fn array(&self, at: usize, size: usize) -> Option<impl Iterator<Item = u64>> {
        self.layout.numbers(self.kernel, at, size, self.symbols.len())
    }
}

/// x86 names the padding before each function too, and nothing points to that.
fn is_function(symbol: &KernelSymbol) -> bool {
    symbol.kind.eq_ignore_ascii_case(&b't')
        && !["__pfx_", "__cfi_"].iter().any(|padding| symbol.name.starts_with(padding))
}
