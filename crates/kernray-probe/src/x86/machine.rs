//! All that the counters touch, so that tests can put a model in the processor's place.

use core::arch::asm;

pub trait Machine {
    /// eax, ebx, ecx and edx.
    fn cpuid(&self, leaf: u32) -> [u32; 4];
    fn read_msr(&self, number: u32) -> u64;
    fn write_msr(&self, number: u32, value: u64);
    fn write_memory(&self, address: usize, value: u32);
}

pub struct Processor(());

impl Processor {
    /// # Safety
    /// This is ring 0, and the result is used only on registers that exist.
    pub unsafe fn new() -> Self {
        Self(())
    }

    #[inline]
    pub fn read_memory(&self, address: usize) -> u32 {
        // SAFETY: promised to `new`.
        unsafe { core::ptr::with_exposed_provenance::<u32>(address).read_volatile() }
    }
}

impl Machine for Processor {
    fn cpuid(&self, leaf: u32) -> [u32; 4] {
        #[cfg(target_arch = "x86")]
        use core::arch::x86::__cpuid;
        #[cfg(target_arch = "x86_64")]
        use core::arch::x86_64::__cpuid;
        #[allow(unused_unsafe, reason = "older compilers need it")]
        // SAFETY: every processor that Rust supports has CPUID.
        let result = unsafe { __cpuid(leaf) };
        [result.eax, result.ebx, result.ecx, result.edx]
    }

    #[inline]
    fn read_msr(&self, number: u32) -> u64 {
        let (low, high): (u32, u32);
        // SAFETY: promised to `new`.
        unsafe {
            asm!("rdmsr", in("ecx") number, out("eax") low, out("edx") high, options(nostack))
        };
        u64::from(high) << 32 | u64::from(low)
    }

    #[inline]
    fn write_msr(&self, number: u32, value: u64) {
        let (low, high) = (value as u32, (value >> 32) as u32);
        // SAFETY: promised to `new`.
        unsafe { asm!("wrmsr", in("ecx") number, in("eax") low, in("edx") high, options(nostack)) };
    }

    #[inline]
    fn write_memory(&self, address: usize, value: u32) {
        // SAFETY: promised to `new`.
        unsafe { core::ptr::with_exposed_provenance_mut::<u32>(address).write_volatile(value) };
    }
}
