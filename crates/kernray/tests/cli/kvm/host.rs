//! A KVM host under emulation: Debian's kernel with `kvm_amd`. This machine's own KVM is never used.

use std::fs;

use crate::record::machine::Machine;
use crate::support::*;

pub struct Host(pub Lab);

impl Host {
    /// With our VMM, and these kernels from `guests/` as `/NAME.elf`.
    pub fn new(kernels: &[&str]) -> Self {
        let lab = Machine::KVM_HOST.prepare(&[], "irqbypass kvm kvm-amd");
        lab.write("vmm.c", include_str!("vmm.c"));
        let options = "-O1 -fno-inline -pthread -o root/bin/vmm vmm.c";
        Outcome::of(&mut lab.command("cc", options)).success();
        for name in kernels.iter().map(|name| format!("{name}.elf")) {
            lab.write(&format!("root/{name}"), fs::read(built(&name)).unwrap());
        }
        Self(lab)
    }

    /// With the installed QEMU, and the firmware of its PC.
    pub fn with_qemu(self) -> Self {
        self.shell(
            "cd root; qemu=$(command -v qemu-system-x86_64); mkdir firmware
             cp $qemu bin; cp --parents $(ldd $qemu | grep -o '/[^ ]*') .
             cp /usr/share/seabios/bios-256k.bin firmware; cd /usr/share/qemu
             cp pvh.bin linuxboot_dma.bin kvmvapic.bin $OLDPWD/firmware",
        );
        self
    }

    pub fn shell(&self, script: &str) {
        Outcome::of(self.0.command("sh", "-ec").arg(script)).success();
    }

    /// Runs a script as root after `host.sh`. The files that it makes then lie in the lab.
    pub fn run(self, script: &str) -> Lab {
        Machine::KVM_HOST.run(&self.0, &format!("{}{script}", include_str!("host.sh")));
        self.0
    }
}

pub fn read(lab: &Lab, name: &str) -> String {
    fs::read_to_string(lab.path(name)).unwrap()
}

/// Checks the samples of `guests/steady.c`. Their stacks begin with `root`.
#[track_caller]
pub fn assert_steady(stacks: &Stacks, root: &str) {
    let all = stacks.count(|stack| stack.starts_with(&format!(";{root};")));
    let exactly = |frames: &str| {
        stacks.count(|stack| stack == format!(";{root};_start;kernel_main;work;{frames};"))
    };
    let [heavy, light, rare] = ["heavy", "light", "descend;descend;descend;rare"].map(exactly);
    assert!(100 * (heavy + light + rare) >= 95 * all, "{stacks:#?}");
    [(heavy, 0.6), (light, 0.3), (rare, 0.1)]
        .into_iter()
        .for_each(|(part, share)| assert_rough_share(part, all, share));
}

/// Checks the samples of `guests/exits.c`: each device's code is under the function that used it.
#[track_caller]
pub fn assert_exits(stacks: &Stacks) {
    for (guest, vmm) in [
        ("notify_device;[exit: port 0x510 write]", "run_vcpu;handle_port;emulate_device"),
        ("flush_disk;[exit: MMIO 0xe00000 write]", "run_vcpu;wait_for_disk;sleep_for"),
    ] {
        let whole = stacks.count(|stack| {
            let from_exit = stack.split_once(&format!(";_start;kernel_main;work;{guest};"));
            from_exit.is_some_and(|(_, rest)| rest.contains(&format!(";{vmm};")))
        });
        assert!(whole >= 5 && 100 * whole >= 90 * stacks.through(vmm), "{stacks:#?}");
        let exit = guest.split_once(';').unwrap().1;
        assert_eq!(stacks.count(|it| it.contains(vmm) && !it.contains(exit)), 0, "{stacks:#?}");
    }
    assert!(stacks.ending_in("_start;kernel_main;work;compute") > 0, "{stacks:#?}");
    assert!(stacks.ending_in("_start;kernel_main;work;rest;[idle]") >= 5, "{stacks:#?}");
}
