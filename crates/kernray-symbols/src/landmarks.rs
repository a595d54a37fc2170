//! The few symbols that tell what kind of kernel a table describes, and how large it is.

use std::ops::Range;

use kernray_model::{Family, LinkAddress};

#[derive(Clone, Default)]
pub struct Landmarks {
    bounds: Vec<(&'static str, LinkAddress)>,
    linux_names: u32,
    /// The only architecture whose Linux has one of the symbols seen.
    pub family: Option<Family>,
}

const BOUNDS: [&str; 6] = ["_text", "_stext", "_etext", "_einittext", "_edata", "_end"];

impl Landmarks {
    #[inline]
    pub fn notice(&mut self, name: &[u8], address: LinkAddress) {
        match name {
            b"start_kernel" | b"rest_init" | b"kernel_init" | b"do_exit" | b"linux_banner"
            | b"init_task" => self.linux_names += 1,
            b"entry_SYSCALL_64" | b"entry_INT80_32" => self.family = Some(Family::X86),
            b"vector_swi" | b"el0t_64_sync" | b"el0_sync" => self.family = Some(Family::Arm),
            b"pgm_check_handler" => self.family = Some(Family::S390),
            b"do_trap_ecall_u" => self.family = Some(Family::RiscV),
            [b'_', b't' | b's' | b'e', ..] => {
                self.bounds.extend(
                    BOUNDS
                        .iter()
                        .find(|bound| bound.as_bytes() == name)
                        .map(|&bound| (bound, address)),
                );
            }
            _ => {}
        }
    }

    pub fn get(&self, name: &str) -> Option<LinkAddress> {
        self.bounds.iter().find(|(bound, _)| *bound == name).map(|&(_, address)| address)
    }

    /// Any one of the names may turn up in another kernel.
    pub fn suggest_linux(&self) -> bool {
        self.linux_names >= 2
    }

    /// From the first to the last of the bounds that are there.
    pub fn image(&self) -> Option<Range<LinkAddress>> {
        let addresses = || self.bounds.iter().map(|&(_, address)| address);
        Some(addresses().min()?..addresses().max()?).filter(|range| !range.is_empty())
    }
}
