//! Debian packages of any suite or architecture, unpacked into a folder and never installed.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};

use crate::downloads;
use crate::process::output;

pub struct Download {
    /// The name of its folder.
    name: &'static str,
    suite: &'static str,
    /// `None` for this machine's.
    architecture: Option<&'static str>,
    /// What they depend on comes with them. Few name a build, since the archive drops old ones.
    packages: &'static [&'static str],
    /// Each gets a script in `run/` that starts it with the libraries of its own suite.
    programs: &'static [&'static str],
}

const fn without_programs(
    name: &'static str,
    suite: &'static str,
    architecture: &'static str,
    packages: &'static [&'static str],
) -> Download {
    Download { name, suite, architecture: Some(architecture), packages, programs: &[] }
}

pub const CLOUD_KERNEL: Download =
    without_programs("kernel-cloud-amd64", "bookworm", "amd64", &["linux-image-cloud-amd64"]);
pub const DEBUG_KERNEL: Download =
    without_programs("kernel-debug-amd64", "bookworm", "amd64", &["linux-image-cloud-amd64-dbg"]);
pub const ARMHF_KERNEL: Download =
    without_programs("kernel-armhf", "bookworm", "armhf", &["linux-image-armmp", "busybox-static"]);
pub const ARM64_KERNEL: Download = without_programs(
    "kernel-cloud-arm64",
    "bookworm",
    "arm64",
    &["linux-image-cloud-arm64", "busybox-static"],
);
pub const NEW_KERNEL: Download =
    without_programs("kernel-new-amd64", "sid", "amd64", &["linux-image-cloud-amd64"]);
/// That of the last point release, since the security archive no longer serves bullseye's files.
pub const OLD_KERNEL: Download = without_programs(
    "kernel-old-amd64",
    "bullseye",
    "amd64",
    &["linux-image-5.10.0-32-cloud-amd64"],
);
pub const RISCV64_KERNEL: Download =
    without_programs("kernel-riscv64", "trixie", "riscv64", &["linux-image-riscv64"]);
/// The nearest relatives of the example's kernel, which are the hardest to tell from it.
pub const OTHER_KERNELS: Download = without_programs(
    "kernels-other-amd64",
    "bookworm",
    "amd64",
    &[
        "linux-image-6.1.0-57-cloud-amd64",
        "linux-image-6.1.0-58-cloud-amd64",
        "linux-image-6.1.0-59-amd64",
    ],
);
pub const EXAMPLE_KERNEL: Download =
    without_programs("kernel-example", "bookworm", "amd64", &["linux-image-6.1.0-59-cloud-amd64"]);
pub const FIRMWARE: Download = without_programs(
    "firmware",
    "bookworm",
    "amd64",
    &[
        "opensbi",
        "u-boot-qemu",
        "seabios",
        "xen-hypervisor-4.17-amd64",
        "xen-hypervisor-4.17-amd64-dbg",
    ],
);
pub const BUSYBOX: Download =
    without_programs("busybox-amd64", "bookworm", "amd64", &["busybox-static"]);

pub const NEW_PERF: Download = Download {
    name: "perf-new",
    suite: "sid",
    architecture: None,
    packages: &["linux-perf"],
    programs: &["perf"],
};

pub const QEMU_10: Download = Download {
    name: "qemu-10",
    suite: "bookworm-backports",
    architecture: None,
    packages: &["qemu-system-x86", "qemu-system-arm", "qemu-system-riscv"],
    programs: &[
        "qemu-system-x86_64",
        "qemu-system-i386",
        "qemu-system-aarch64",
        "qemu-system-arm",
        "qemu-system-riscv64",
    ],
};

pub const QEMU_10_OTHERS: Download = Download {
    name: "qemu-10-others",
    packages: &[
        "qemu-system-mips",
        "qemu-system-ppc",
        "qemu-system-s390x",
        "qemu-system-misc",
        "qemu-system-arm",
        "qemu-system-riscv",
    ],
    programs: &[
        "qemu-system-mips",
        "qemu-system-mipsel",
        "qemu-system-mips64",
        "qemu-system-mips64el",
        "qemu-system-ppc",
        "qemu-system-ppc64",
        "qemu-system-s390x",
        "qemu-system-loongarch64",
        "qemu-system-riscv32",
        "qemu-system-aarch64",
        "qemu-system-arm",
    ],
    ..QEMU_10
};

pub const NEW_QEMU: Download = Download { name: "qemu-new", suite: "sid", ..QEMU_10 };

/// The readers of two exports. Go's toolchain has `pprof` as a program that needs no library.
pub const GO: Download = Download {
    name: "go",
    suite: "bookworm",
    architecture: None,
    packages: &["golang-1.19-go"],
    programs: &[],
};
pub const DUCKDB: Download = from_sid(&["duckdb"]);
pub const SAMPLY: Download = from_sid(&["samply"]);

/// A package with a program of the same name.
const fn from_sid(name: &'static [&'static str; 1]) -> Download {
    Download { name: name[0], suite: "sid", architecture: None, packages: name, programs: name }
}

impl Download {
    pub fn fetch(&self) -> Result<PathBuf> {
        downloads::once(self.name, |work| self.unpack(work))
            .with_context(|| format!("cannot download {}", self.name))
    }

    fn unpack(&self, work: &Path) -> Result<PathBuf> {
        eprintln!("Downloading {} from Debian {}", self.packages.join(", "), self.suite);
        for part in ["lists/partial", "archives/partial", "tree"] {
            fs::create_dir_all(work.join(part))?;
        }
        fs::write(work.join("status"), "")?;
        fs::write(work.join("sources.list"), self.sources()?)?;
        output(self.apt_get(work).arg("update"))?;
        let download = ["install", "--yes", "--download-only", "--no-install-recommends"];
        let mut install = self.apt_get(work);
        if self.suite.ends_with("-backports") {
            install.args(["--target-release", self.suite]);
        }
        output(install.args(download).args(self.packages))?;

        let tree = work.join("tree");
        for package in entries(&work.join("archives")).filter(|path| path.is_file()) {
            let is_wanted = !self.programs.is_empty() || self.is_requested(&package);
            if is_wanted && package.extension().is_some_and(|extension| extension == "deb") {
                output(Command::new("dpkg-deb").arg("--extract").arg(package).arg(&tree))?;
            }
        }
        self.programs.iter().try_for_each(|program| write_launcher(&tree, program))?;
        Ok(tree)
    }

    /// A kernel is several packages, and needs none of the tools that would install it.
    fn is_requested(&self, archive: &Path) -> bool {
        let file = archive.file_name().unwrap_or_default().to_string_lossy();
        file.starts_with("linux-") || self.packages.iter().any(|name| file.starts_with(name))
    }

    fn sources(&self) -> Result<String> {
        let line =
            |label, suite: &str| anyhow::Ok(format!("deb {} {suite} main\n", mirror(label)?));
        let release = self.suite.trim_end_matches("-backports");
        let mut sources = line("Debian", self.suite)?;
        if release != self.suite {
            sources += &line("Debian", release)?;
        }
        if release != "sid" {
            sources += &line("Debian-Security", &format!("{release}-security")).unwrap_or_default();
        }
        Ok(sources)
    }

    /// An apt that knows nothing of what is installed, and changes nothing outside `work`.
    fn apt_get(&self, work: &Path) -> Command {
        let mut command = Command::new("apt-get");
        for (option, path) in [
            ("Dir::Etc::SourceList", "sources.list"),
            ("Dir::Etc::SourceParts", "none"),
            ("Dir::State::Lists", "lists"),
            ("Dir::State::Status", "status"),
            ("Dir::Cache", ""),
        ] {
            command.arg(format!("-o{option}={}", work.join(path).display()));
        }
        command.arg("-oDebug::NoLocking=1");
        for option in ["Architecture", "Architectures"] {
            command.args(self.architecture.map(|name| format!("-oAPT::{option}={name}")));
        }
        command
    }
}

/// The mirror that this machine's apt uses, or else the one in `$DEBIAN_MIRROR`.
fn mirror(label: &str) -> Result<String> {
    let mut command = Command::new("apt-get");
    command.args(["indextargets", "--format", "$(REPO_URI)", &format!("Label: {label}")]);
    let own = output(&mut command)?.lines().next().map(String::from);
    own.or_else(|| env::var("DEBIAN_MIRROR").ok().filter(|_| label == "Debian")).context(
        "apt knows no Debian mirror; run `apt-get update`, or on another distribution install \
         debian-archive-keyring and set DEBIAN_MIRROR",
    )
}

fn write_launcher(tree: &Path, program: &str) -> Result<()> {
    let is_named = |path: &Path, part| {
        path.file_name().is_some_and(|name| name.to_string_lossy().contains(part))
    };
    let libraries: Vec<_> = ["lib", "usr/lib"]
        .iter()
        .flat_map(|parent| entries(&tree.join(parent)))
        .filter(|folder| is_named(folder, "-linux-gnu"))
        .collect();
    let mut files = libraries.iter().flat_map(|folder| entries(folder));
    let loader = files.find(|file| is_named(file, "ld-linux")).context("it has no loader")?;
    // QEMU finds its firmware relative to the running file, which is the loader.
    fs::copy(loader, tree.join("usr/bin/loader"))?;

    let inside = libraries.iter().filter_map(|folder| folder.strip_prefix(tree).ok());
    let path: Vec<_> = inside.map(|folder| format!("$root/{}", folder.display())).collect();
    // In looking for a sound driver, QEMU tries the installed version's modules and warns of each.
    let options = if program.starts_with("qemu-system") { "-audio none" } else { "" };
    let script = format!(
        "#!/bin/sh\nroot=$(dirname \"$0\")/..\n\
         exec \"$root/usr/bin/loader\" --library-path \"{}\" \\\n\
         \"$root/usr/bin/{program}\" {options} \"$@\"\n",
        path.join(":")
    );
    let launcher = tree.join("run").join(program);
    fs::create_dir_all(tree.join("run"))?;
    fs::write(&launcher, script)?;
    Ok(fs::set_permissions(launcher, fs::Permissions::from_mode(0o755))?)
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}
