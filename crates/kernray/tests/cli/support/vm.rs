//! Builds the kernels in `guests/`, and boots them under QEMU.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, PoisonError};

use super::{Lab, Outcome, downloaded};

/// One of the machines in `guests/README.md`.
#[derive(Clone, Copy, Debug)]
pub struct Board {
    pub name: &'static str,
    pub program: &'static str,
    pub options: &'static str,
}

impl Board {
    pub const X86_64: Self = Self::new("x86_64", "qemu-system-x86_64", "");
    pub const I386: Self = Self::new("i386", "qemu-system-i386", "");
    pub const ARM64: Self = Self::new("arm64", "qemu-system-aarch64", "-M virt -cpu cortex-a57");
    pub const ARM: Self = Self::new("arm", "qemu-system-arm", "-M virt -cpu cortex-a15");
    pub const CORTEX_M: Self = Self::new("cortex_m", "qemu-system-arm", "-M mps2-an385 -no-reboot");
    pub const RISCV64: Self = Self::new("riscv64", "qemu-system-riscv64", "-M virt -bios none");

    pub const fn new(name: &'static str, program: &'static str, options: &'static str) -> Self {
        Self { name, program, options }
    }

    /// A folder with one of its kernels as `kernel.elf`.
    pub fn lab(self, variant: &str) -> Lab {
        let kernel = built(&format!("{}-{variant}.elf", self.name));
        Lab::empty().with("kernel.elf", fs::read(kernel).unwrap())
    }

    /// The command line that boots `kernel.elf` with the installed QEMU, and prints its console.
    pub fn qemu(self) -> String {
        const COMMON: &str = "-accel tcg -nic none -display none -serial stdio -kernel kernel.elf";
        format!("{} {} {COMMON}", self.program, self.options)
    }

    /// The same with QEMU 10.
    pub fn qemu_10(self) -> String {
        format!("{}/{}", downloaded("qemu-10/run").display(), self.qemu())
    }

    /// The same with Debian's newest QEMU.
    pub fn newest_qemu(self) -> String {
        format!("{}/{}", downloaded("qemu-new/run").display(), self.qemu())
    }
}

/// Makes a file of `guests/Makefile`, and returns its path.
pub fn built(name: &str) -> PathBuf {
    static MAKING: Mutex<()> = Mutex::new(());
    let _alone = MAKING.lock().unwrap_or_else(PoisonError::into_inner);
    let out = Path::new(env!("CARGO_TARGET_TMPDIR")).join("guests");
    let mut make = Command::new("make");
    make.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../guests"));
    Outcome::of(make.arg(format!("OUT={}", out.display())).arg(out.join(name))).success();
    out.join(name)
}

/// Sample counts by folded stack.
#[derive(Debug)]
pub struct Stacks(pub BTreeMap<String, u64>);

impl Stacks {
    #[track_caller]
    pub fn of(lab: &Lab, options: &str) -> Self {
        let entry = |line: &String| {
            let (stack, count) = line.rsplit_once(' ').unwrap();
            (format!(";{stack};"), count.parse().unwrap())
        };
        Self(lab.stacks(options).iter().map(entry).collect())
    }

    /// The samples whose stacks hold these frames in a row, such as `work;heavy`.
    pub fn through(&self, frames: &str) -> u64 {
        self.count(|stack| stack.contains(&format!(";{frames};")))
    }

    /// The samples whose innermost frames are these.
    pub fn ending_in(&self, frames: &str) -> u64 {
        self.count(|stack| stack.ends_with(&format!(";{frames};")))
    }

    /// Each stack is given with a `;` at both ends.
    pub fn count(&self, matches: impl Fn(&str) -> bool) -> u64 {
        self.0.iter().filter(|(stack, _)| matches(stack)).map(|(_, count)| count).sum()
    }
}

/// Checks that `part` of `whole` samples is `share`, closely enough to tell 10% from 15%: within
/// 2.5 points at 10%, and in proportion to the binomial standard error at other shares.
#[track_caller]
pub fn assert_share(part: u64, whole: u64, share: f64) {
    assert_within_five_errors(part, whole, share, 3600);
}

/// For a run that can afford only some hundreds of independent samples.
#[track_caller]
pub fn assert_rough_share(part: u64, whole: u64, share: f64) {
    assert_within_five_errors(part, whole, share, whole);
}

/// For samples by GDB at a high rate. A guest that waits for a busy host's CPU is sampled in one
/// place repeatedly, which widens the spread 1.6 times.
#[track_caller]
pub fn assert_correlated_share(part: u64, whole: u64, share: f64) {
    assert_within_five_errors(part, whole, share, (whole as f64 / 1.6_f64.powi(2)) as u64);
}

#[track_caller]
fn assert_within_five_errors(part: u64, whole: u64, share: f64, sample_size: u64) {
    assert!(whole >= 150, "{whole} samples are too few to tell anything");
    let error = (share * (1.0 - share) / sample_size as f64).sqrt();
    let found = part as f64 / whole as f64;
    assert!((found - share).abs() <= 5.0 * error, "{part} of {whole} is not a share of {share}");
}
