//! Walks page tables: x86's of two to five levels, arm64's, and RISC-V's Sv39 to Sv57.

use super::CpuState;
use crate::{Family, RuntimeAddress};

/// One tree of tables, as a CPU's registers describe it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PageTables {
    /// The physical address of the top table.
    pub root: u64,
    format: Format,
    /// How many low bits of an address are translated.
    address_bits: u32,
    page_bits: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Format {
    X86,
    /// Entries of 32 bits.
    X86Legacy {
        has_large_pages: bool,
    },
    Arm,
    RiscV,
}

enum Entry {
    Table(u64),
    Leaf(u64),
}

impl CpuState {
    /// The tables by which this CPU translates an address. `None` while paging is off.
    pub fn page_tables(&self, address: RuntimeAddress) -> Option<PageTables> {
        let register = |name| self.special.get(name);
        let (format, root, address_bits, page_bits) = match self.registers.arch.family {
            _ if self.registers.arch.bits != 64 => return None,
            Family::X86 => (Format::X86, self.space, x86_64_bits(register("cr4")?), 12),
            // Each half has its own root, size and granule.
            Family::Arm => {
                let (root, control, granules) = match address.0 >> 55 & 1 {
                    0 => (register("ttbr0_el1")?, register("tcr_el1")?, [12, 16, 14, 12]),
                    _ => (register("ttbr1_el1")?, register("tcr_el1")? >> 16, [12, 14, 12, 16]),
                };
                let (bits, granule) = (64 - (control & 63), granules[(control >> 14 & 3) as usize]);
                (Format::Arm, root & 0xffff_ffff_ffc0, bits as u32, granule)
            }
            Family::RiscV => {
                let extra_levels = (register("satp")? >> 60).checked_sub(8)? as u32;
                (Format::RiscV, self.space, 39 + 9 * extra_levels, 12)
            }
            _ => return None,
        };
        let tables = PageTables { root, format, address_bits, page_bits };
        (root != 0 && (25..=57).contains(&address_bits)).then_some(tables)
    }
}

impl PageTables {
    pub fn page_size(&self) -> u64 {
        1 << self.page_bits
    }

    /// For a CPU in any mode. `None` while paging is off.
    pub fn of_x86(cr0: u64, cr3: u64, cr4: u64, efer: u64) -> Option<Self> {
        const PAGING: u64 = 1 << 31;
        const LARGE_PAGES: u64 = 1 << 4;
        const PAE: u64 = 1 << 5;
        const LONG_MODE: u64 = 1 << 10;
        let (format, root, address_bits) = match (efer & LONG_MODE, cr4 & PAE) {
            (0, 0) => {
                let has_large_pages = cr4 & LARGE_PAGES != 0;
                (Format::X86Legacy { has_large_pages }, cr3 & 0xffff_f000, 32)
            }
            (0, _) => (Format::X86, cr3 & 0xffff_ffe0, 32),
            _ => (Format::X86, cr3 & low_bits(52) & !0xfff, x86_64_bits(cr4)),
        };
        (cr0 & PAGING != 0).then_some(Self { root, format, address_bits, page_bits: 12 })
    }

    /// The physical address of a mapped one, whoever may access it. `read` gives the 64 bits at
    /// an aligned physical address, and is called once for each level.
    pub fn translate(
        &self,
        RuntimeAddress(address): RuntimeAddress,
        read: &mut dyn FnMut(u64) -> Option<u64>,
    ) -> Option<u64> {
        let is_unsigned = self.format == Format::Arm || self.address_bits == 32;
        let sign_bit = self.address_bits - u32::from(!is_unsigned);
        matches!(address.cast_signed() >> sign_bit, 0 | -1).then_some(())?;
        let entry_size: u64 = if matches!(self.format, Format::X86Legacy { .. }) { 4 } else { 8 };
        let index_bits = self.page_bits - entry_size.ilog2();
        let address = address & low_bits(self.address_bits);
        let mut table = self.root;
        for shift in (self.page_bits..self.address_bits).step_by(index_bits as usize).rev() {
            let place = table + entry_size * (address >> shift & low_bits(index_bits));
            let entry = read(place & !7)? >> (8 * (place & 7));
            match self.decode(entry, shift == self.page_bits)? {
                Entry::Table(next) => table = next,
                Entry::Leaf(page) => {
                    let offset = low_bits(shift.max(self.contiguous_bits(entry)));
                    return Some(page & !offset | address & offset);
                }
            }
        }
        None
    }

    fn decode(&self, entry: u64, is_last: bool) -> Option<Entry> {
        let bits = |end| entry & low_bits(end) & !low_bits(self.page_bits);
        let (address, is_leaf) = match self.format {
            Format::X86 => (bits(52), is_last || entry & 1 << 7 != 0),
            Format::X86Legacy { has_large_pages: true } if !is_last && entry & 1 << 7 != 0 => {
                // PSE-36 keeps the high bits of a large page's address below the others.
                (bits(32) | (entry >> 13 & 0xff) << 32, true)
            }
            Format::X86Legacy { .. } => (bits(32), is_last),
            // The bit that marks a table marks a page at the last level.
            Format::Arm => (bits(48), is_last == (entry & 2 != 0)),
            Format::RiscV => ((entry >> 10 & low_bits(44)) << 12, entry & 0b1110 != 0),
        };
        (entry & 1 != 0).then_some(if is_leaf { Entry::Leaf } else { Entry::Table }(address))
    }

    /// RISC-V's Svnapot joins 16 pages, and keeps a marker in the low bits of their number.
    fn contiguous_bits(&self, leaf: u64) -> u32 {
        if self.format == Format::RiscV && leaf >> 63 == 1 { 16 } else { 0 }
    }
}

fn x86_64_bits(cr4: u64) -> u32 {
    const FIVE_LEVELS: u64 = 1 << 12;
    if cr4 & FIVE_LEVELS != 0 { 57 } else { 48 }
}

fn low_bits(count: u32) -> u64 {
    (1 << count) - 1
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Arch;

    fn translate(arch: Arch, cpu: &[(&str, u64)], entries: &[(u64, u64)], at: u64) -> Option<u64> {
        let cpu = CpuState::read(arch, &|name| Some(cpu.iter().find(|it| it.0 == name)?.1))?;
        let mut read = |address| Some(entries.iter().find(|it| it.0 == address)?.1);
        cpu.page_tables(RuntimeAddress(at))?.translate(RuntimeAddress(at), &mut read)
    }

    #[test]
    fn x86_64_has_large_pages_and_refuses_addresses_that_are_not_canonical() {
        let cpu =
            [("rip", 0), ("eflags", 0), ("cs", 16), ("cr0", !0), ("cr3", 0x1001), ("cr4", 0x20)];
        let entries = [(0x1ff8, 0x2003), (0x2ff0, 0x3003), (0x3040, 1 << 63 | 0x60_1083)];
        let at = |address| translate(Arch::X86_64, &cpu, &entries, address);
        assert_eq!(at(0xffff_ffff_8101_2345), Some(0x61_2345));
        assert_eq!(at(0x0000_ffff_8101_2345), None);
    }

    #[test]
    fn i386_has_two_levels_of_short_entries_or_three_of_long_ones() {
        let at = |cr3, cr4, entries: &[(u64, u64)], address| {
            let mut read = |address| Some(entries.iter().find(|it| it.0 == address)?.1);
            PageTables::of_x86(1 << 31, cr3, cr4, 0)?.translate(RuntimeAddress(address), &mut read)
        };
        let legacy = [(0x1c00, 0x0080_2083 << 32 | 0x2003), (0x2008, 0x7003 << 32)];
        assert_eq!(at(0x1000, 0x10, &legacy, 0xc000_3abc), Some(0x7abc));
        assert_eq!(at(0x1000, 0x10, &legacy, 0xc041_2345), Some(0x1_0081_2345));
        let pae = [(0x1038, 0x2001), (0x2008, 0x2_0040_0083)];
        assert_eq!(at(0x1020, 0x20, &pae, 0xc021_2345), Some(0x2_0041_2345));
    }

    #[test]
    fn arm64_has_a_root_for_each_half() {
        let control = 2 << 30 | 25 << 16 | 25;
        let roots = [("ttbr0_el1", 0x9000), ("ttbr1_el1", 7 << 48 | 0x1001)];
        let cpu = [("pc", 0), ("cpsr", 0), ("tcr_el1", control), roots[0], roots[1]];
        let entries = [(0x1008, 0x2003), (0x2000, 0x3003), (0x3010, 0x7703), (0x9000, 0x4000_0701)];
        let at = |address| translate(Arch::ARM64, &cpu, &entries, address);
        assert_eq!(at(0xffff_ff80_4000_2abc), Some(0x7abc));
        assert_eq!(at(0x123_4567), Some(0x4123_4567));
    }

    #[test]
    fn a_riscv_leaf_is_an_entry_with_permissions() {
        let (arch, cpu) =
            (Arch { family: Family::RiscV, bits: 64 }, [("pc", 0), ("satp", 8 << 60 | 1)]);
        let entries = [(0x1ff0, 2 << 10 | 1), (0x2000, 0x8_0200 << 10 | 0xcb), (0x2008, 0xca)];
        assert_eq!(translate(arch, &cpu, &entries, 0xffff_ffff_8000_1234), Some(0x8020_1234));
        assert_eq!(translate(arch, &cpu, &entries, 0xffff_ffff_8020_1234), None);
    }
}
