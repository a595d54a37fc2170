//! What is particular to Linux. Its layout on each architecture is in [`LinuxLayout`].

use kernray_model::arch::LinuxLayout;
use kernray_model::{Family, RuntimeAddress};

use super::{Os, UPPER_HALF};

pub static LINUX: Os = Os {
    kernel_name: Some("[kernel.kallsyms]"),
    has_kaslr: true,
    patches_itself: true,
    has_modules: true,
    has_entry_frames: true,
    load_step: |family| LinuxLayout::of(family).kaslr_step,
    image_window: |family| LinuxLayout::of(family).image_window.clone(),
    user_split,
    may_be_module: LinuxLayout::is_in_module_reach,
    // The upper half, or the top gigabyte of 32 bits.
    may_run_at: |address| address >= UPPER_HALF || address.0 >> 30 == 3,
    is_reset: |address| address.0 < 0x8000_0000,
    isolation_symbol: Some("pti_init"),
};

/// x86-64's table of interrupts has a fixed address, which even an isolated program has mapped.
pub const IDT: RuntimeAddress = RuntimeAddress(0xffff_fe00_0000_0000);

fn user_split(family: Option<Family>, text: RuntimeAddress) -> Option<RuntimeAddress> {
    let layout = LinuxLayout::of(family);
    let split = match u32::try_from(text.0) {
        Ok(text) => u64::from(text & 0xf000_0000).checked_sub(layout.modules_below_split)?,
        Err(_) => UPPER_HALF.0,
    };
    (!layout.has_own_address_space).then_some(RuntimeAddress(split))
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

/// On x86-64 a system call without arguments has one entry for 64-bit and for 32-bit programs.
pub fn prefer_native_system_call(aliases: &mut [&[u8]]) {
    if aliases.first().is_some_and(|best| best.starts_with(b"__ia32_"))
        && let Some(native) = aliases.iter().position(|name| name.starts_with(b"__x64_"))
    {
        aliases[..=native].rotate_right(1);
    }
}
