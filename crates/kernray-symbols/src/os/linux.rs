//! What is particular to Linux. Its layout on each architecture is in [`LinuxLayout`].

use std::ops::Range;

use kernray_model::arch::LinuxLayout;
use kernray_model::{Arch, Family, RuntimeAddress};

use super::{Os, PAGE, UPPER_HALF};

pub struct Linux;

impl Os for Linux {
    fn kernel_name(&self) -> Option<&'static str> {
        Some("[kernel.kallsyms]")
    }

    fn has_kaslr(&self) -> bool {
        true
    }

    fn patches_itself(&self) -> bool {
        true
    }

    fn has_modules(&self) -> bool {
        true
    }

    fn has_entry_frames(&self) -> bool {
        true
    }

    fn load_step(&self, family: Option<Family>) -> u64 {
        LinuxLayout::of(family).kaslr_step
    }

    fn image_window(&self, family: Option<Family>) -> Option<Range<RuntimeAddress>> {
        LinuxLayout::of(family).image_window.clone()
    }

    fn user_split(&self, family: Option<Family>, text: RuntimeAddress) -> Option<RuntimeAddress> {
        let layout = LinuxLayout::of(family);
        let split = match u32::try_from(text.0) {
            Ok(text) => u64::from(text & 0xf000_0000).checked_sub(layout.modules_below_split)?,
            Err(_) => UPPER_HALF.0,
        };
        (!layout.has_own_address_space).then_some(RuntimeAddress(split))
    }

    fn may_be_module(&self, arch: Arch, text: RuntimeAddress, address: RuntimeAddress) -> bool {
        LinuxLayout::is_in_module_reach(arch, text, address)
    }

    /// In the upper half, or in the top gigabyte of 32 bits.
    fn may_run_at(&self, address: RuntimeAddress) -> bool {
        address >= UPPER_HALF || address.0 >> 30 == 3
    }

    fn is_reset(&self, address: RuntimeAddress) -> bool {
        address.0 < 0x8000_0000
    }

    /// With page-table isolation, a process has a second table in the page after its first.
    fn space_mask(&self, has_symbol: &dyn Fn(&str) -> bool) -> u64 {
        if has_symbol("pti_init") { !PAGE } else { !0 }
    }
}

/// Any one of these may turn up in another kernel.
#[inline]
pub(super) fn is_typical_symbol(name: &[u8]) -> bool {
    matches!(
        name,
        b"start_kernel"
            | b"rest_init"
            | b"kernel_init"
            | b"do_exit"
            | b"linux_banner"
            | b"init_task"
    )
}

/// Whether a function is where the kernel takes an interrupt or exception, so that the frame after
/// it in a stack is the interrupted instruction.
pub fn is_interrupt_entry(name: &str) -> bool {
    const ENTRIES: [&str; 10] = [
        "asm_",
        "el1h_64_",
        "el1_irq",
        "__irq_svc",
        "__dabt_svc",
        "apic_timer_interrupt",
        "ret_from_intr",
        "handle_exception",
        "ext_int_handler",
        "io_int_handler",
    ];
    ENTRIES.iter().any(|entry| name.starts_with(entry))
}

/// Whether a function is entered by a return, since its address is put on the stack by hand.
pub fn is_return_trampoline(name: &[u8]) -> bool {
    const PARTS: [&str; 8] = [
        "ret_fast_syscall",
        "ret_from_",
        "ret_to_user",
        "sys_trace_return",
        "return_to_handler",
        "trampoline",
        "restore_rt",
        "sigreturn",
    ];
    PARTS.iter().any(|part| memchr::memmem::find(name, part.as_bytes()).is_some())
}

/// Whether a symbol names the padding before a function, from which nothing is called.
pub fn is_function_padding(name: &[u8]) -> bool {
    name.starts_with(b"__pfx_") || name.starts_with(b"__cfi_")
}
