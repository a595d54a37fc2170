//! Finds a CPU's `current` where the kernel itself does.
//!
//! Most kernels list no variables among their symbols. So the place of a per-CPU variable is read
//! from the instructions of a function that uses it.

use kernray_model::unwind::Memory;
use kernray_model::{Arch, Family, Mode, RuntimeAddress};
use rustc_hash::FxHashMap;

use super::Symbols;
use crate::bind::live::Stop;
use crate::os::UPPER_HALF;

pub const RISCV_TP: u8 = 4;
const MOST_CPUS: u64 = 1024;

pub enum CurrentTask {
    /// In the per-CPU variable `current_task`, at the base of GS.
    X86 { variable: PerCpu, bases: Bases },
    /// In SP_EL0, and while a program has that, in the per-CPU variable `__entry_task`.
    Arm { variable: Option<PerCpu> },
    /// In `tp`, and while a program has that, in `sscratch`.
    RiscV,
}

pub struct PerCpu {
    used_by: RuntimeAddress,
    decode: fn(u64, &[u8]) -> Option<u64>,
    offset: Option<u64>,
}

/// KVM does not show the kernel's GS while a program runs.
pub struct Bases {
    by_cpu: FxHashMap<u32, u64>,
    /// The addresses of `__per_cpu_offset` and `x86_cpu_to_apicid`.
    table: Option<(RuntimeAddress, RuntimeAddress)>,
}

impl CurrentTask {
    pub fn new(symbols: Symbols, arch: Arch) -> Option<Self> {
        let variable = |users: &[&str], decode| {
            let used_by = users.iter().find_map(|name| symbols(name))?;
            Some(PerCpu { used_by, decode, offset: None })
        };
        Some(match arch.family {
            _ if arch.bits != 64 => return None,
            Family::X86 => {
                let table = symbols("__per_cpu_offset").zip(symbols("x86_cpu_to_apicid"));
                Self::X86 {
                    variable: variable(&["__do_sys_gettid", "__x64_sys_gettid"], first_gs_load)?,
                    bases: Bases { by_cpu: FxHashMap::default(), table },
                }
            }
            Family::Arm => {
                Self::Arm { variable: variable(&["el0t_64_sync", "el0_sync"], x28_address) }
            }
            Family::RiscV => Self::RiscV,
            _ => return None,
        })
    }

    /// Just after an entry or before an exit, the registers are still or already the program's.
    pub fn find(&mut self, stop: &mut Stop) -> Option<u64> {
        let cpu = stop.cpu;
        let in_kernel =
            |value: Option<u64>| value.filter(|it| cpu.mode != Mode::User && is_kernels(it));
        let task = match self {
            Self::X86 { variable, bases } => {
                let hidden = cpu.special.get("k_gs_base").filter(is_kernels);
                let base = bases.of(stop, in_kernel(cpu.special.get("gs_base")).or(hidden))?;
                variable.read(stop.memory, base)
            }
            Self::Arm { variable } => in_kernel(cpu.special.get("sp_el0"))
                .or_else(|| variable.as_mut()?.read(stop.memory, cpu.special.get("tpidr_el1")?)),
            Self::RiscV => in_kernel(cpu.registers.get(RISCV_TP)).or(cpu.special.get("sscratch")),
        };
        task.filter(is_kernels)
    }
}

fn is_kernels(&address: &u64) -> bool {
    address >= UPPER_HALF.0
}

fn read<const N: usize>(memory: &mut dyn Memory, address: u64) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    memory.read(RuntimeAddress(address), &mut bytes).ok().map(|()| bytes)
}

impl PerCpu {
    fn read(&mut self, memory: &mut dyn Memory, base: u64) -> Option<u64> {
        if self.offset.is_none() {
            self.offset = (self.decode)(self.used_by.0, &read::<512>(memory, self.used_by.0)?);
        }
        read(memory, base.wrapping_add(self.offset?)).map(u64::from_le_bytes)
    }
}

impl Bases {
    fn of(&mut self, stop: &mut Stop, shown: Option<u64>) -> Option<u64> {
        let known = shown.or(self.by_cpu.get(&stop.index).copied());
        let base = known.or_else(|| self.by_apic_id(stop.memory, stop.index))?;
        self.by_cpu.insert(stop.index, base);
        Some(base)
    }

    fn by_apic_id(&self, memory: &mut dyn Memory, id: u32) -> Option<u64> {
        let (offsets, ids) = self.table?;
        let cpu = |index| {
            let base = u64::from_le_bytes(read(memory, offsets.0.wrapping_add(8 * index))?);
            Some((base, u16::from_le_bytes(read(memory, base.wrapping_add(ids.0))?)))
        };
        (0..MOST_CPUS).map_while(cpu).find(|it| u32::from(it.1) == id).map(|it| it.0)
    }
}

/// The operand of the first `mov %gs:..., %reg` of 64 bits, absolute or relative to RIP.
fn first_gs_load(start: u64, code: &[u8]) -> Option<u64> {
    const WITHIN: usize = 48;
    let displacement = |bytes: &[u8]| Some(i64::from(i32::from_le_bytes(*bytes.first_chunk()?)));
    (0..WITHIN).find_map(|at| match code.get(at..)? {
        [0x65, 0x48 | 0x4c, 0x8b, form, 0x25, rest @ ..] if form & 0xc7 == 4 => {
            Some(displacement(rest)? as u64)
        }
        [0x65, 0x48 | 0x4c, 0x8b, form, rest @ ..] if form & 0xc7 == 5 => {
            Some(start.wrapping_add(at as u64 + 8).wrapping_add_signed(displacement(rest)?))
        }
        _ => None,
    })
}

/// What the first `adrp x28, ...; add x28, x28, ...` computes. The entry code keeps the task there.
fn x28_address(start: u64, code: &[u8]) -> Option<u64> {
    const X28: u32 = 28;
    let words: Vec<_> = code.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect();
    let is_pair = |pair: &[u32]| {
        pair[0] & 0x9f00_001f == 0x9000_0000 | X28
            && pair[1] & 0xffc0_03ff == 0x9100_0000 | X28 << 5 | X28
    };
    let index = words.windows(2).position(is_pair)?;
    let (adrp, add) = (words[index], words[index + 1]);
    let pages = ((adrp >> 5 << 13 | (adrp >> 29 & 3) << 11) as i32 >> 11) as i64;
    let page = (start.wrapping_add(4 * index as u64) & !0xfff).wrapping_add_signed(pages << 12);
    Some(page | u64::from(add >> 10 & 0xfff))
}
