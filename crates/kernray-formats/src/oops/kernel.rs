//! What an oops says about the kernel that printed it.

use kernray_model::lookup::KernelOffset;
use kernray_model::{LinkAddress, Shift};

use super::words::hex_after;

pub const BANNER: &str = "Linux version ";

/// From the banner, or from `CPU: 0 PID: 1 Comm: sh Not tainted 6.1.7 #1`.
pub fn release(line: &str) -> Option<&str> {
    let (_, rest) =
        [BANNER, "Not tainted", "Tainted: "].iter().find_map(|it| line.split_once(it))?;
    let is_flags = |word: &&str| word.bytes().all(|byte| byte.is_ascii_uppercase());
    let release = rest.split_whitespace().find(|word| !is_flags(word))?;
    let (major, _) = release.split_once('.')?;
    major.parse::<u8>().ok().map(|_| release)
}

/// From `Kernel Offset: 0x1e000000 from 0xffffffff81000000`.
pub fn offset(line: &str) -> Option<KernelOffset> {
    let (_, rest) = line.split_once("Kernel Offset: ")?;
    let (shift, rest) =
        hex_after(rest, "0x").or(rest.strip_prefix("disabled").map(|it| (0, it)))?;
    let from = hex_after(rest, " from 0x").map(|(from, _)| LinkAddress(from));
    Some(KernelOffset { shift: Shift(shift), from })
}
