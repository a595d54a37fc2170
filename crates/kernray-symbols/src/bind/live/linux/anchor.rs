//! Finds an address in Linux's code from a CPU's registers, wherever KASLR has put it.
//!
//! Whatever the CPU runs, its trap vector leads into the kernel. Megabytes are read from there on,
//! so the vector must first look like Linux's.

use kernray_model::arch::{CpuState, LinuxLayout};
use kernray_model::{Family, RuntimeAddress};

use super::block::read_array;
use crate::CodeImage;
use crate::live::Stop;
use crate::os::UPPER_HALF;
use crate::os::linux::IDT;

pub fn find(stop: &mut Stop) -> Option<u64> {
    let (arch, special) = (stop.cpu.registers.arch, stop.cpu.special);
    let mut instruction = |address: u64| {
        (address >= UPPER_HALF.0).then(|| read_array(stop.memory, address))?.map(u32::from_le_bytes)
    };
    let anchor = match arch.family {
        _ if arch.bits != 64 => None,
        Family::X86 => by_idt(stop).or_else(|| with_fred(stop)),
        // The entry for the kernel's own faults begins with `sub sp, sp, #N`, and then checks for an
        // overflow with `add sp, sp, x0` or just branches. The vectors that isolation shows to
        // programs have no such entry, and lie beside devices' registers.
        Family::Arm => {
            let vectors = vectors(stop.cpu)?;
            let (first, second) = (instruction(vectors | 0x200)?, instruction(vectors | 0x204)?);
            let is_linux =
                first & 0xffc0_03ff == 0xd100_03ff && (second == 0x8b20_63ff || second >> 26 == 5);
            is_linux.then_some(vectors)
        }
        // `csrrw tp, sscratch, tp`
        Family::RiscV => special.get("stvec").filter(|&it| instruction(it) == Some(0x1402_1273)),
        _ => None,
    };
    let is_anothers = |(file, _): (&CodeImage, _)| !file.file().os().is_known();
    anchor.filter(|&anchor| !stop.files.find(RuntimeAddress(anchor)).is_some_and(is_anothers))
}

/// arm64's.
pub fn vectors(cpu: &CpuState) -> Option<u64> {
    cpu.special.get("vbar").or(cpu.special.get("vbar_el1"))
}

/// The handler of the first exception.
fn by_idt(stop: &mut Stop) -> Option<u64> {
    /// Of the kernel, and of 32-bit and 64-bit programs.
    const CODE_SEGMENTS: [u64; 3] = [0x10, 0x23, 0x33];
    CODE_SEGMENTS.contains(&stop.cpu.special.get("cs")?).then_some(())?;
    let [a, b, 0x10, 0, _, _, c, d, e, f, g, h] = read_array(stop.memory, IDT.0)? else {
        return None;
    };
    Some(u64::from_le_bytes([a, b, c, d, e, f, g, h])).filter(|&handler| is_in_window(handler))
}

/// FRED needs no such table. The program counter may lie past the symbols, in the code for booting,
/// so this goes down to the first large page of the image.
fn with_fred(stop: &mut Stop) -> Option<u64> {
    const FRED: u64 = 1 << 32;
    const MOST_PAGES: u64 = 64;
    let (pc, step) = (stop.cpu.registers.pc.0, LinuxLayout::of(Some(Family::X86)).kaslr_step);
    (stop.cpu.special.get("cr4")? & FRED != 0).then_some(())?;
    let pages = (0..MOST_PAGES).map_while(|down| (pc / step).checked_sub(down));
    let is_mapped =
        |&page: &u64| is_in_window(page) && read_array::<1>(stop.memory, page).is_some();
    pages.map(|page| page * step).take_while(is_mapped).last()
}

fn is_in_window(address: u64) -> bool {
    let window = &LinuxLayout::of(Some(Family::X86)).image_window;
    window.as_ref().is_some_and(|window| window.contains(&RuntimeAddress(address)))
}
