//! What a kernel has before it gets the probe: boot code, a console, and something to do.

#![no_std]

#[cfg_attr(target_arch = "x86_64", path = "machines/x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "machines/arm64.rs")]
#[cfg_attr(target_arch = "riscv64", path = "machines/riscv64.rs")]
#[cfg_attr(target_arch = "arm", path = "machines/cortex_m.rs")]
pub mod machine;
mod released;
pub mod workload;

use core::fmt;
use core::ops::Range;

/// The symbols that `link.ld` defines.
mod linked {
    unsafe extern "C" {
        pub safe static build_id: [u8; 20];
        pub safe static symtab_start: u8;
        pub safe static symtab_end: u8;
        pub safe static stack_bottom: u8;
        pub safe static stack_top: u8;
    }
}

pub fn build_id() -> &'static [u8] {
    &linked::build_id
}

/// Zeros, until `kernray symtab --embed` has run.
pub fn symtab_bytes() -> &'static [u8] {
    let (start, end) = (&raw const linked::symtab_start, &raw const linked::symtab_end);
    // SAFETY: the two symbols bound one section, which nothing writes to.
    unsafe { core::slice::from_raw_parts(start, end as usize - start as usize) }
}

/// The stacks of all CPUs, which are always mapped.
pub fn stacks() -> Range<usize> {
    &raw const linked::stack_bottom as usize..&raw const linked::stack_top as usize
}

pub struct Console;

impl fmt::Write for Console {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        text.bytes().for_each(machine::put_byte);
        Ok(())
    }
}

#[macro_export]
macro_rules! println {
    ($($argument:tt)*) => {{
        use core::fmt::Write;
        let _ = writeln!($crate::Console, $($argument)*);
    }};
}

/// Defines a panic handler that prints the message and powers off.
#[macro_export]
macro_rules! print_panics {
    () => {
        #[panic_handler]
        fn panic(info: &core::panic::PanicInfo) -> ! {
            $crate::println!("guest: {info}");
            $crate::machine::power_off()
        }
    };
}

/// # Safety
/// There is a device's register at this address, and the value suits it.
unsafe fn write_register<T>(address: usize, value: T) {
    // SAFETY: the caller's promise.
    unsafe { (address as *mut T).write_volatile(value) }
}
