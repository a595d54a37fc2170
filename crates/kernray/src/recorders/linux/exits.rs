//! The events that `kvm stat` records.

use kernray_model::IntervalKind;

use super::sampling::SamplingOptions;

/// Every hit and no stack, whatever rate and stacks are asked of other events.
macro_rules! every_hit {
    ($($name:literal),*) => { [$(concat!($name, "/period=1,call-graph=no/")),*] };
}

const ENDS: [&str; 2] = every_hit!["kvm:kvm_entry", "kvm:kvm_exit"];
const ACCESSES: [&str; 3] = every_hit!["kvm:kvm_mmio", "kvm:kvm_pio", "kvm:kvm_msr"];
/// What tells an exit's address and phases. No architecture has them all.
const DETAILS: [&str; 8] = every_hit![
    "kvm:kvm_fast_mmio",
    "kvm:kvm_page_fault",
    "kvm:kvm_guest_fault",
    "kvm:kvm_userspace_exit",
    "kvm:kvm_fpu",
    "kvm:kvm_vcpu_wakeup",
    "kvm:kvm_wfx_arm64",
    "sched:sched_waking"
];

pub fn add_events(sampling: &mut SamplingOptions) {
    sampling.add_events(&ENDS, &[&ACCESSES[..], &DETAILS].concat());
    sampling.switch_events = true;
}

/// No more than one table needs, since each hit slows its guest.
pub fn add_live_events(sampling: &mut SamplingOptions, kind: IntervalKind) {
    let kinds = [IntervalKind::Mmio, IntervalKind::Ioport, IntervalKind::Msr];
    let access = kinds.into_iter().zip(ACCESSES).find(|&(own, _)| own == kind);
    sampling.add_events(&Vec::from_iter(ENDS.into_iter().chain(access.map(|it| it.1))), &[]);
}
