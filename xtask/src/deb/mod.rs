//! `cargo xtask deb`: a Debian package for this machine's architecture.

mod licences;
mod tree;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use self::tree::Tree;
use crate::process::{self, output, workspace};
use crate::tools;

const VERSION: &str = env!("CARGO_PKG_VERSION");
const PROGRAM: &str = "usr/bin/kernray";
const DOCS: &str = "usr/share/doc/kernray";

const DESCRIPTION: &str = "\
profiler for kernels, modules, guests and firmware
 kernray samples Linux and its KVM guests, any kernel that boots in QEMU, and
 kernels or firmware that link in its probe. It also reads perf.data from any
 machine. Every sample gets its right name, or a reason and a fix.
 .
 The package includes the probe as a C header.";

#[derive(clap::Args)]
pub struct Options {
    /// Package this program, instead of making a release build
    #[arg(long, value_name = "FILE")]
    program: Option<PathBuf>,
    /// Where to put the package [default: target/deb]
    #[arg(long, value_name = "DIR")]
    folder: Option<PathBuf>,
}

/// The last commit's maker and time stand for the package's, so that it can be built again.
struct Commit {
    maker: String,
    date: String,
    seconds: String,
}

pub fn run(options: &Options) -> Result<()> {
    tools::install_missing(&[("dpkg-shlibdeps", &["dpkg-dev"])])?;
    let commit = Commit::last().context("the package is made from a git checkout")?;
    let target = process::target_folder()?;
    let folder = std::path::absolute(options.folder.clone().unwrap_or(target.join("deb")))?;
    let program = match &options.program {
        Some(program) => program.clone(),
        None => {
            process::run(&mut process::cargo("build --release --locked --package kernray"))?;
            target.join("release/kernray")
        }
    };

    let work = tempfile::tempdir()?;
    let tree = Tree::new(work.path().join("debian/kernray"));
    add_program(&tree, &program)?;
    add_manual(&tree, &commit)?;
    tree.copy(
        &workspace().join("crates/kernray-probe/include/kernray.h"),
        "usr/include/kernray.h",
    )?;
    let architecture = output(Command::new("dpkg").arg("--print-architecture"))?;
    let architecture = architecture.trim();
    add_control(&tree, architecture, &libraries(work.path(), &tree)?, &commit)?;
    tree.set_modes(PROGRAM)?;

    fs::create_dir_all(&folder)?;
    let package = folder.join(format!("kernray_{VERSION}_{architecture}.deb"));
    let mut dpkg = Command::new("dpkg-deb");
    dpkg.args(["--root-owner-group", "--build"]).arg(tree.path("")).arg(&package);
    output(dpkg.env("SOURCE_DATE_EPOCH", &commit.seconds))?;
    println!("{}", package.display());
    Ok(())
}

/// The program writes its own man pages and completions.
fn add_program(tree: &Tree, program: &Path) -> Result<()> {
    tree.copy(program, PROGRAM)?;
    let sections = ["--remove-section=.comment", "--remove-section=.note"];
    output(Command::new("strip").args(sections).arg(tree.path(PROGRAM)))?;
    let mut kernray = Command::new(tree.path(PROGRAM));
    output(kernray.arg("--write-packaging-files").arg(tree.path("usr/share")))?;
    tree.files("usr/share/man")?.iter().try_for_each(|page| tree.compress(page))
}

fn add_manual(tree: &Tree, commit: &Commit) -> Result<()> {
    for file in git("ls-files README.md ARCHITECTURE.md docs")?.lines() {
        tree.copy(&workspace().join(file), &format!("{DOCS}/{file}"))?;
    }
    tree.write(&format!("{DOCS}/copyright"), licences::copyright()?)?;

    let Commit { maker, date, .. } = commit;
    let changelog = format!(
        "kernray ({VERSION}) unstable; urgency=medium\n\n  * Version {VERSION}.\n\n -- {maker}  {date}\n"
    );
    for (name, text) in [("changelog", changelog), (licences::FILE, licences::of_libraries()?)] {
        let file = format!("{DOCS}/{name}");
        tree.write(&file, text)?;
        tree.compress(&file)?;
    }
    Ok(())
}

fn add_control(tree: &Tree, architecture: &str, libraries: &str, commit: &Commit) -> Result<()> {
    let files = tree.files("usr")?;
    let mut kibibytes = 0;
    for file in &files {
        kibibytes += tree.path(file).metadata()?.len().div_ceil(1024);
    }
    let control = format!(
        "Package: kernray\nVersion: {VERSION}\nArchitecture: {architecture}\nMaintainer: {}\n\
         Installed-Size: {kibibytes}\nDepends: {libraries}\nSuggests: qemu-system\n\
         Section: devel\nPriority: optional\nDescription: {DESCRIPTION}\n",
        commit.maker
    );
    tree.write("DEBIAN/control", control)?;
    let sums = output(Command::new("md5sum").args(files).current_dir(tree.path("")))?;
    tree.write("DEBIAN/md5sums", sums)
}

/// The packages of the shared libraries that the program needs, with their least versions.
fn libraries(work: &Path, tree: &Tree) -> Result<String> {
    // The tool runs only in a source package.
    fs::write(work.join("debian/control"), "")?;
    let mut shlibdeps = Command::new("dpkg-shlibdeps");
    let text = output(shlibdeps.arg("-O").arg(tree.path(PROGRAM)).current_dir(work))?;
    let list = text.trim().strip_prefix("shlibs:Depends=");
    Ok(list.context("the program needs no shared library")?.into())
}

impl Commit {
    fn last() -> Result<Self> {
        let show = |format| git(&format!("show --no-patch --format=format:{format}"));
        Ok(Self { maker: show("%cn%x20<%ce>")?, date: show("%cD")?, seconds: show("%ct")? })
    }
}

fn git(arguments: &str) -> Result<String> {
    output(Command::new("git").args(arguments.split_whitespace()).current_dir(workspace()))
}
