//! How to ask a stub for the registers that a sample needs, and where they are in its replies.

use kernray_model::Arch;
use rustc_hash::FxHashMap;

use super::description::Description;
use crate::vm::Cpu;

pub struct Layout {
    pub arch: Arch,
    /// `g`, then a `p` for each register that its reply lacks.
    pub requests: Vec<String>,
    /// An x86-64 whose stub has no EFER is then taken to be outside long mode.
    pub has_32_bit_kernel: bool,
    pub has_big_endian_kernel: bool,
    fields: FxHashMap<String, Field>,
}

struct Field {
    reply: usize,
    /// In hexadecimal digits.
    offset: usize,
    len: usize,
}

impl Layout {
    /// `general_len` is the length of a reply to `g`.
    pub fn new(arch: Arch, description: Description, general_len: usize) -> Self {
        let wanted =
            arch.cpu().map(|cpu| [cpu.general, cpu.special].concat()).unwrap_or(vec!["pc"]);
        let mut layout = Self {
            arch,
            requests: vec!["g".into()],
            has_32_bit_kernel: false,
            has_big_endian_kernel: false,
            fields: FxHashMap::default(),
        };
        let mut registers = description.registers;
        registers.sort_by_key(|register| register.number);
        let mut offset = 0;
        for register in registers {
            let len = 2 * register.bytes;
            // QEMU lists PowerPC's link register twice, and keeps only the first up to date.
            if wanted.contains(&&*register.name) && !layout.fields.contains_key(&register.name) {
                let mut field = Field { reply: 0, offset, len };
                if offset + len > general_len {
                    field = Field { reply: layout.requests.len(), offset: 0, len };
                    layout.requests.push(format!("p{:x}", register.number));
                }
                layout.fields.insert(register.name, field);
            }
            offset += len;
        }
        layout
    }

    /// `replies` are those to the requests. `None` if they hold no program counter.
    pub fn cpu(&self, index: u32, replies: &[Vec<u8>]) -> Option<Cpu> {
        Cpu::read(index, self.arch, self.has_big_endian_kernel, &|name| {
            let Some(&Field { reply, offset, len }) = self.fields.get(name) else {
                return (name == "efer" && self.has_32_bit_kernel).then_some((0, 8));
            };
            let digits = str::from_utf8(replies.get(reply)?.get(offset..offset + len)?).ok()?;
            let unused_bits = 64usize.checked_sub(4 * len)?;
            Some(((u64::from_str_radix(digits, 16).ok()? << unused_bits).swap_bytes(), len / 2))
        })
    }
}
