//! Builds `plugin/` into a shared library for the program to carry, since `cargo install` installs
//! none. Where that cannot be done the file is left empty, and only that method of sampling is lost.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=plugin");
    println!("cargo::rerun-if-changed=src/vm/plugin/wire.rs");
    let library = PathBuf::from(env::var_os("OUT_DIR").unwrap_or_default()).join("plugin.so");
    if env::var_os("CARGO_CFG_UNIX").is_none() {
        return fs::write(library, []);
    }
    if let Err(why) = compile(&library) {
        println!("cargo::warning=building without the QEMU plugin: {why}");
        fs::write(library, [])?;
    }
    Ok(())
}

/// The program's own flags are left out: the library is loaded by QEMU, so it must be neither
/// static nor instrumented.
fn compile(library: &Path) -> io::Result<()> {
    let mut rustc = Command::new(env::var_os("RUSTC").unwrap_or("rustc".into()));
    rustc.args(["plugin/lib.rs", "--crate-name=kernray_plugin", "--crate-type=cdylib"]);
    rustc.args(["--edition=2024", "--cap-lints=allow", "-Copt-level=3", "-Cpanic=abort"]);
    rustc.args(["-Cstrip=symbols", "-Ctarget-feature=-crt-static"]);
    rustc.arg("--target").arg(env::var_os("TARGET").unwrap_or_default());
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={linker}"));
    }
    let output = rustc.arg("-o").arg(library).output()?;
    if output.status.success() {
        return Ok(());
    }
    let errors = String::from_utf8_lossy(&output.stderr);
    let first = errors.lines().find(|line| line.starts_with("error"));
    Err(io::Error::other(first.unwrap_or("rustc failed")))
}
