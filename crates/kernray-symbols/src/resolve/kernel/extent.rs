//! What is a kernel's beyond its image.

use std::ops::Range;

use kernray_model::{Anchor, Family, RuntimeAddress, Shift};

use crate::fit::evidence::Evidence;
use crate::fit::image::Fit;

pub const UPPER_HALF: RuntimeAddress = RuntimeAddress(1 << 63);

/// The lowest address of a Linux guest's kernel. `None` on s390x, whose kernel has a space of its own.
pub fn linux_split(kernel: Option<&Fit>, anchor: Option<&Anchor>) -> Option<RuntimeAddress> {
    let family = kernel.and_then(|kernel| kernel.file.family());
    let text = kernel
        .and_then(|kernel| Some(kernel.shift.apply(kernel.file.table().landmarks.get("_stext")?)));
    let text = text.or(kernel.and_then(Fit::start)).or(anchor.map(|anchor| anchor.address))?;
    // 32-bit ARM keeps its modules in the 16 MiB below the split.
    let modules = if family == Some(Family::Arm) { 16 << 20 } else { 0 };
    match family {
        Some(Family::S390) => None,
        _ if text.0 > u32::MAX.into() => Some(UPPER_HALF),
        _ => Some(RuntimeAddress((text.0 & 0xf000_0000).checked_sub(modules)?)),
    }
}

/// A higher-half kernel starts out running where it was loaded. Its ELF file says where that is,
/// and the samples there must bear it out.
pub fn boot_alias(kernel: &Fit, evidence: &Evidence) -> Option<(Range<RuntimeAddress>, Shift)> {
    let mut segments =
        kernel.file.elf.as_ref().filter(|_| !kernel.file.is_linux())?.segments.iter();
    let segment = segments.find(|it| it.is_code && (1..it.address.0).contains(&it.physical))?;
    let alias = RuntimeAddress(segment.physical)
        ..RuntimeAddress(segment.physical.saturating_add(segment.size));
    let shift = Shift::between(segment.address, alias.start);
    let there = evidence.filter(|it| alias.contains(&it.address) && !kernel.contains(it.address));
    let cover = there.cover(kernel.file.table(), kernel.file.regions(), shift);
    (cover.hits > 0 && cover.gaps == 0 && cover.in_kernel == cover.samples)
        .then_some((alias, shift))
}
