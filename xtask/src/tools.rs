//! The programs that tests and benchmarks need, and how to get them.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::process::{is_root, kernel_setting, output, run, works};

/// A program, with the packages that have it. The first that apt knows is installed.
pub type Tool = (&'static str, &'static [&'static str]);

pub const FOR_TESTS: &[Tool] = &[
    ("perf", &["linux-perf", "linux-tools-generic"]),
    ("cc", &["gcc"]),
    ("c++", &["g++"]),
    ("objcopy", &["binutils"]),
    ("clang", &["clang"]),
    ("arm-none-eabi-gcc", &["gcc-arm-none-eabi"]),
    ("riscv64-linux-gnu-gcc", &["gcc-riscv64-linux-gnu"]),
    ("ld.lld", &["lld"]),
    ("clang-19", &["clang-19"]),
    ("ld.lld-19", &["lld-19"]),
    ("llvm-objcopy", &["llvm"]),
    ("gdb-multiarch", &["gdb-multiarch"]),
    ("cpio", &["cpio"]),
    ("make", &["make"]),
    ("qemu-system-x86_64", &["qemu-system-x86"]),
    ("qemu-system-arm", &["qemu-system-arm"]),
    ("qemu-system-riscv64", &["qemu-system-riscv", "qemu-system-misc"]),
    ("qemu-system-mips", &["qemu-system-mips"]),
    ("qemu-system-ppc", &["qemu-system-ppc"]),
    ("qemu-system-s390x", &["qemu-system-s390x", "qemu-system-misc"]),
    ("qemu-system-avr", &["qemu-system-misc"]),
    ("qemu-riscv64", &["qemu-user"]),
    ("openocd", &["openocd"]),
    ("xz", &["xz-utils"]),
    ("zstd", &["zstd"]),
    ("/usr/bin/python3", &["python3"]),
    ("dwz", &["dwz"]),
    ("debuginfod", &["debuginfod"]),
    ("openssl", &["openssl"]),
    ("ss", &["iproute2"]),
    ("tmux", &["tmux"]),
    ("less", &["less"]),
    ("bzip2", &["bzip2"]),
    ("chromium", &["chromium"]),
    ("firefox-esr", &["firefox-esr"]),
    ("npm", &["npm"]),
    ("script", &["bsdutils"]),
    ("shellcheck", &["shellcheck"]),
    ("git", &["git"]),
    ("lintian", &["lintian"]),
    ("man", &["man-db"]),
    ("zsh", &["zsh"]),
    ("fish", &["fish"]),
];

pub fn install_missing(tools: &[Tool]) -> Result<()> {
    let missing: Vec<_> = tools.iter().filter(|(program, _)| find(program).is_none()).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let names = missing.iter().map(|&&(program, _)| program).collect::<Vec<_>>().join(", ");
    let mut install = installer(&names)?;
    for (program, packages) in missing {
        let package = packages.iter().find(|package| apt_knows(package));
        install.arg(package.with_context(|| format!("apt has no package with {program}"))?);
    }
    run(&mut install)
}

pub fn install(packages: &[&str]) -> Result<()> {
    run(installer(&packages.join(", "))?.args(packages))
}

/// Brings apt's lists up to date, and returns a command that lacks only the packages.
fn installer(names: &str) -> Result<Command> {
    eprintln!("Installing {names}");
    run(apt_get().arg("update")).with_context(|| format!("install these by hand: {names}"))?;
    let mut install = apt_get();
    install.args(["install", "--yes", "--no-install-recommends"]);
    Ok(install)
}

/// Ubuntu's `perf` is a script that refuses to run unless the package for this very kernel is
/// installed, which in a container it never is. Any of the real ones behind it will do.
pub fn find(program: &str) -> Option<PathBuf> {
    let folders = std::fs::read_dir("/usr/lib/linux-tools").into_iter().flatten().flatten();
    let elsewhere = folders.map(|folder| folder.path().join(program));
    std::iter::once(program.into()).chain(elsewhere).find(|path| works(path))
}

/// Debian and Ubuntu forbid recording by default. Allowing it is for the machine's owner to do.
pub fn warn_if_recording_is_forbidden() {
    if !is_root() && kernel_setting("perf_event_paranoid").is_some_and(|level| level > 2) {
        eprintln!(
            "This machine lets only root record with perf. To allow it until the next boot, run \
             `sudo sysctl kernel.perf_event_paranoid=2`."
        );
    }
}

fn apt_get() -> Command {
    let mut command = Command::new(if is_root() { "env" } else { "sudo" });
    command.args(["DEBIAN_FRONTEND=noninteractive", "apt-get"]);
    command
}

fn apt_knows(package: &str) -> bool {
    output(Command::new("apt-cache").args(["show", package])).is_ok_and(|text| !text.is_empty())
}
