//! Runs a script as root inside Debian's kernel under QEMU, and brings back the files that it makes.

use std::fs;
use std::path::{Path, PathBuf};

use super::{KERNRAY, compile, shell};
use crate::support::*;

#[derive(Clone, Copy)]
pub struct Machine {
    /// The download with its kernel.
    kernel: &'static str,
    qemu: &'static str,
    console: &'static str,
    compiler: &'static str,
    /// For which `cargo xtask cross` builds kernray, unless it is this machine's.
    target: Option<&'static str>,
    /// The drivers of the disk, each after those that it needs.
    drivers: &'static str,
}

const BUSYBOX: &str = "busybox-amd64";

const INIT: &str = r#"#!/bin/busybox sh
/bin/busybox --install -s /bin
mount -t proc proc /proc; mount -t sysfs sys /sys; mount -t devtmpfs dev /dev
echo nobody:x:65534:65534::/:/bin/sh > /etc/passwd
for module in $drivers; do insmod /modules/$module.ko || poweroff -f; done
cd /out
TERM=dumb sh -ex /script && touch passed
tar -cf /dev/vda .
sync
poweroff -f
"#;

impl Machine {
    pub const X86_64: Self = Self {
        kernel: "kernel-cloud-amd64",
        qemu: "qemu-system-x86_64 -cpu max -m 768 -smp 2 -device virtio-blk-pci,drive=out",
        console: "ttyS0 tsc=reliable no_timer_check",
        compiler: "cc",
        target: None,
        drivers: "virtio_ring virtio virtio_pci_modern_dev virtio_pci_legacy_dev virtio_pci",
    };

    /// It can load `kvm-amd`. With two CPUs, it may hang while it boots a guest.
    pub const KVM_HOST: Self = Self {
        qemu: "qemu-system-x86_64 -cpu max -m 1536 -device virtio-blk-pci,drive=out",
        ..Self::X86_64
    };

    pub const ARMHF: Self = Self {
        kernel: "kernel-armhf",
        qemu: "qemu-system-arm -M virt -cpu cortex-a15,pmu=off -m 768 \
               -device virtio-blk-device,drive=out",
        console: "ttyAMA0",
        compiler: "arm-linux-gnueabihf-gcc",
        target: Some("armv7-unknown-linux-gnueabihf"),
        drivers: "virtio_mmio",
    };

    /// It has a counter of cycles.
    pub const ARM64: Self = Self {
        kernel: "kernel-cloud-arm64",
        qemu: "qemu-system-aarch64 -M virt -cpu cortex-a57 -m 768 \
               -device virtio-blk-device,drive=out",
        console: "ttyAMA0",
        compiler: "aarch64-linux-gnu-gcc",
        target: Some("aarch64-unknown-linux-gnu"),
        drivers: "virtio_ring virtio virtio_mmio",
    };

    /// A folder whose `root` will be the machine's, with these programs of ours and these modules.
    pub fn prepare(self, programs: &[&str], modules: &str) -> Lab {
        let drivers = format!("{} virtio_blk", self.drivers);
        let lab = Lab::empty().with("root/init", INIT.replace("$drivers", &drivers));
        let (kernel, kernray, busybox) = (downloaded(self.kernel), self.kernray(), self.busybox());
        let (kernel, kernray, busybox) = (kernel.display(), kernray.display(), busybox.display());
        let script = format!(
            "set -e; cd root; chmod +x init; mkdir -p bin dev etc modules proc sys; mkdir -m 777 out
             cp '{kernray}' '{busybox}' bin
             for library in $(ldd '{kernray}' | grep -o '/[^ ]*'); do cp --parents $library .; done
             for module in {drivers} {modules}; do
                 cp $(find '{kernel}' -name $module.ko) modules
             done"
        );
        shell(&lab, &script).success();
        for name in programs {
            let options = format!("-static -o root/bin/{name}");
            compile(&lab, self.compiler, &format!("{name}.c"), &options);
        }
        lab
    }

    fn kernray(self) -> PathBuf {
        let Some(target) = self.target else { return KERNRAY.into() };
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("cross");
        let program = folder.join(target).join("debug/kernray");
        assert!(program.exists(), "{program:?} is missing; `cargo xtask test --slow` builds it");
        program
    }

    fn busybox(self) -> PathBuf {
        downloaded(&format!("{}/bin/busybox", self.target.map_or(BUSYBOX, |_| self.kernel)))
    }

    /// The files that `script` makes in its folder then lie in the lab's, and `root` is gone.
    pub fn run(self, lab: &Lab, script: &str) {
        lab.write("root/script", script);
        let busybox = downloaded(BUSYBOX).join("bin/busybox");
        let cpio = format!("'{}' cpio -o -H newc", busybox.display());
        shell(lab, &format!("(cd root; find . | {cpio}) > initrd; truncate -s 256M disk"))
            .success();
        let options = "-accel tcg -nic none -display none -no-reboot -serial file:console \
                       -initrd initrd -drive file=disk,format=raw,if=none,id=out -kernel";
        let mut qemu = lab.command("timeout", &format!("1800 {} {options}", self.qemu));
        qemu.arg(downloaded(&format!("{}/boot/vmlinuz-*", self.kernel))).arg("-append");
        qemu.arg(format!("console={} quiet panic=-1 cryptomgr.notests", self.console));
        let status = qemu.status().unwrap();
        shell(lab, "rm -r root; tar -xf disk").success();
        let console = String::from_utf8_lossy(&fs::read(lab.path("console")).unwrap()).into_owned();
        println!("{console}");
        assert!(status.success() && lab.path("passed").exists(), "QEMU ended with {status}");
    }
}
