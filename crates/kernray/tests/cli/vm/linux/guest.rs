//! Debian's kernels running `guests/linux`, and what must hold of a recording of that.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use crate::support::*;

#[derive(Clone, Copy)]
pub struct Guest {
    /// The download with its kernel.
    pub kernel: &'static str,
    pub compiler: &'static str,
    pub qemu: &'static str,
    pub append: &'static str,
    /// The function that all system calls go through.
    pub entry: &'static str,
}

impl Guest {
    pub const LINUX_6_1: Self = Self {
        kernel: "kernel-cloud-amd64",
        compiler: "cc",
        qemu: "qemu-system-x86_64",
        append: "console=ttyS0 tsc=reliable no_timer_check",
        entry: "entry_SYSCALL_64_after_hwframe",
    };
    pub const NEWEST: Self = Self { kernel: "kernel-new-amd64", ..Self::LINUX_6_1 };

    /// A folder with its files, and a script `machine` that boots them with these options of QEMU
    /// and of the kernel. Behind the script, kernray sees none of the files.
    pub fn lab(self, options: &str, append: &str) -> Lab {
        let lab = Lab::empty();
        let make = concat!(env!("CARGO_MANIFEST_DIR"), "/../../guests/linux/make.sh");
        Outcome::of(lab.command(make, "").arg(downloaded(self.kernel)).arg(self.compiler))
            .success();
        let boot =
            format!("-kernel vmlinuz -initrd initrd -append '{}'", self.command_line(append));
        self.write_machine(&lab, &format!("{boot} {options}"));
        lab
    }

    pub fn command_line(self, more: &str) -> String {
        format!("{} quiet panic=-1 cryptomgr.notests {more}", self.append)
    }

    pub fn write_machine(self, lab: &Lab, options: &str) {
        const COMMON: &str = "-accel tcg -m 256 -nic none -display none -serial file:console \
            -drive if=none,id=out,format=raw,file=disk,cache=unsafe -device virtio-blk-pci,drive=out";
        lab.write("machine", format!("exec {} {COMMON} {options} \"$@\"\n", self.qemu));
        fs::File::create(lab.path("disk")).unwrap().set_len(48 << 20).unwrap();
    }

    /// Starts the machine under kernray, and waits for its end.
    #[track_caller]
    pub fn record(self, lab: &Lab, options: &str) {
        let mut kernray = lab.kernray(&format!("vm {options} -- sh machine -no-reboot"));
        if options.contains("plugin") {
            let usual = std::env::var("PATH").unwrap();
            kernray.env("PATH", format!("{}:{usual}", downloaded("qemu-10/run").display()));
        }
        Running::start(lab, "kernray", &mut kernray).finish().success();
        assert_line(&console(lab), &["guest: done"]);
    }

    /// Starts the machine by itself, with a stub at `stub`, and waits until it is at work.
    pub fn start(self, lab: &Lab) -> Running {
        let mut machine = lab.command("sh", "machine -no-reboot -gdb unix:stub,server=on,wait=off");
        let machine = Running::start(lab, "qemu", &mut machine);
        wait_for("the guest to boot", || console(lab).contains("guest: working").then_some(()));
        machine
    }

    /// With the kernel's files out of reach, as on another machine.
    #[track_caller]
    pub fn check(self, lab: &Lab) {
        let loads = console(lab);
        let loads =
            loads.lines().filter(|line| line.starts_with("md4 ") || line.starts_with("rmd160 "));
        let loads: Vec<_> = loads.map(|line| (&line[..3], line.rsplit(' ').next())).collect();
        let is_replacement = |pair: &[(_, _)]| pair[0].0 != pair[1].0 && pair[0].1 == pair[1].1;
        assert!(loads.windows(2).any(is_replacement), "the modules never met: {loads:?}");

        let stacks = Stacks::of(lab, "--symfs root");
        let of = |comm: &str, frames: &[&str]| {
            let has_all = |stack: &str| frames.iter().all(|frame| stack.contains(frame));
            stacks.count(|stack| stack.starts_with(&format!(";{comm};")) && has_all(stack))
        };
        let [alpha, beta] = ["alpha", "beta"].map(|comm| of(comm, &[";work;"]));
        assert_rough_share(alpha, alpha + beta, 0.75);

        let entry = format!(";{};", self.entry);
        for (comm, hash) in [("alpha", ";md4_update"), ("beta", ";rmd160_update")] {
            let all = stacks.count(|stack| stack.contains(hash));
            let whole = of(comm, &[";work;submit;", &entry, ";vfs_write;", ";hash_sendmsg;", hash]);
            assert!(all >= 20 && whole == all, "{whole} of {all}: {stacks:#?}");
        }
        let all = stacks.count(|stack| stack.contains("_spin;"));
        let whole = of("filter", &[&entry, ";bpf_test_run;", ";bpf_prog_", "_spin;"]);
        assert!(whole == all && of("filter", &["_spin;bpf_user_rnd_u32;"]) > 0, "{stacks:#?}");

        let names = check_names(lab);
        assert!(
            ["kernel.kallsyms", "md4", "rmd160", "algif_hash", "bpf"]
                .iter()
                .all(|it| names.contains(*it))
        );
        let counts = lab.report("").counts("mode,sym");
        let of_kernel = |prefix| {
            counts.iter().filter(|it| it.0.starts_with(prefix)).map(|it| it.1).sum::<u64>()
        };
        assert!(100 * of_kernel("kernel (") < of_kernel("kernel "), "{counts:#?}");
    }
}

pub fn console(lab: &Lab) -> String {
    String::from_utf8_lossy(&fs::read(lab.path("console")).unwrap_or_default()).into()
}

/// Checks each name in the kernel against the guest's /proc/kallsyms, and returns their objects.
#[track_caller]
pub fn check_names(lab: &Lab) -> BTreeSet<String> {
    let hex = |digits: &str| u64::from_str_radix(digits.trim_start_matches("0x"), 16).unwrap();
    let disk = String::from_utf8(fs::read(lab.path("disk")).unwrap()).unwrap();
    let mut kallsyms = BTreeMap::<&str, BTreeMap<u64, Vec<&str>>>::new();
    for line in disk.trim_end_matches('\0').lines() {
        let words: Vec<_> = line.split_whitespace().collect();
        let object = words.get(3).map_or("kernel.kallsyms", |it| it.trim_matches(['[', ']']));
        // RISC-V's modules list their local labels too.
        if !words[2].starts_with(['.', '$']) {
            kallsyms.entry(object).or_default().entry(hex(words[0])).or_default().push(words[2]);
        }
    }
    let (console, script) = (console(lab), lab.output("script"));
    let mut objects = BTreeSet::new();
    // kallsyms was saved when each module had started, and had freed the code for that.
    for line in
        script.split("\n\n").filter(|it| !it.contains(" do_init_module+")).flat_map(str::lines)
    {
        let &[address, place, object] = &line.split_whitespace().collect::<Vec<_>>()[..] else {
            continue;
        };
        let object = object.trim_matches(['(', '[', ']', ')']);
        let (Some(symbols), Some((name, offset))) = (kallsyms.get(object), place.split_once('+'))
        else {
            continue;
        };
        if name.starts_with('[') {
            continue;
        }
        // A module's addresses are shown from its start, which /proc/modules has told.
        let listed = console.lines().find(|it| it.starts_with(&format!("{object} ")));
        let base =
            listed.and_then(|it| it.split(' ').find(|word| word.starts_with("0x"))).map_or(0, hex);
        let (address, offset) = (base + hex(address), hex(offset));
        let (&start, names) = symbols.range(..=address - offset.min(1)).next_back().unwrap();
        assert!(start + offset == address && names.contains(&name), "{line}: {start:x} {names:?}");
        objects.insert(object.into());
    }
    objects
}
