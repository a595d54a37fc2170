//! Stands in for the KVM method where it cannot work.

use kernray_symbols::live::GuestFiles;

use super::{Error, Outcome, QemuCommand, Result, Settings};

pub struct Vmm {
    pub pid: i32,
}

impl Vmm {
    pub fn open(_: i32) -> Result<Self> {
        refuse()
    }

    pub fn all(_: &dyn Fn(&str)) -> Result<Vec<Self>> {
        refuse()
    }
}

pub fn attach(_: Vec<(Vmm, GuestFiles)>, _: Settings) -> Result<Outcome> {
    refuse()
}

pub fn launch(_: &QemuCommand, _: GuestFiles, _: Settings) -> Result<Outcome> {
    refuse()
}

pub fn suits(_: &QemuCommand) -> bool {
    false
}

pub fn run_if_requested() {}

fn refuse<T>() -> Result<T> {
    Err(Error::Unsupported(
        "the KVM method needs an x86-64 Linux host; here, give the VMM a GDB stub and attach with \
         --gdb, or on Linux use `kernray kvm --guest record`, which gives no call stacks"
            .into(),
    ))
}
