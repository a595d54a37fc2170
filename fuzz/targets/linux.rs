//! A running guest's memory, then the stops at which it is sampled, and then its kernel's file unless
//! that is a Linux. Memory alone is a VMM's, in which the guest's is yet to be found.

#![no_main]

libfuzzer_sys::fuzz_target!(init: kernray_fuzz::start_outside_pool(), |input: &[u8]| {
    match &kernray_fuzz::files(input)[..] {
        [memory, stops, files @ ..] => _ = kernray_fuzz::guest::sample(memory, stops, files),
        #[cfg(target_arch = "x86_64")]
        [memory] => _ = kernray_fuzz::kvm::search(memory),
        _ => {}
    }
});
