//! Down to the source: inlined functions, lines, unwinding, `symbolize` and `annotate`.

mod annotate;
mod callers;
mod lines;
mod linking;
mod symbolize;
mod traces;
mod unwinding;

use std::collections::BTreeMap;

use crate::support::*;

/// A machine as the compiler and the recording know it.
#[derive(Clone, Copy)]
struct Machine {
    target: Target,
    clang: &'static str,
}

const ON_X86_64: Machine = Machine { target: X86_64, clang: "--target=x86_64-linux-gnu" };
const ON_I386: Machine = Machine { target: I386, clang: "--target=i686-linux-gnu" };
const ON_ARM: Machine = Machine { target: ARM, clang: "--target=armv7-linux-gnueabi -marm" };
const ON_THUMB: Machine = Machine { target: ARM, clang: "--target=armv7-linux-gnueabi -mthumb" };
const ON_ARM64: Machine = Machine { target: ARM64, clang: "--target=aarch64-linux-gnu" };
const ON_RISCV64: Machine = Machine {
    target: Target { uname: "riscv64", elf_machine: 243, ..X86_64 },
    clang: "--target=riscv64-linux-gnu",
};
const ON_S390X: Machine = Machine {
    target: Target { uname: "s390x", elf_machine: 22, ..PPC64 },
    clang: "--target=s390x-linux-gnu",
};
const WITH_MODULES: [Machine; 7] =
    [ON_X86_64, ON_I386, ON_ARM, ON_THUMB, ON_ARM64, ON_RISCV64, ON_S390X];

const SOURCE: &str = include_str!("marked.c");
/// Where the module's `.text` is loaded.
const LOADED: u64 = 0x7f00_0100;
/// Where the program is linked.
const LINKED: u64 = 0x40_0000;

/// A lab with `marked.c` compiled, and the addresses of its symbols.
struct Built {
    lab: Lab,
    machine: Machine,
    symbols: BTreeMap<String, u64>,
}

#[track_caller]
fn tool(lab: &Lab, program: &str, arguments: &str) -> String {
    Outcome::of(&mut lab.command(program, arguments)).success()
}

/// The number of the line in `marked.c` that ends with a comment.
fn line(comment: &str) -> usize {
    1 + SOURCE.lines().position(|line| line.ends_with(&format!("/* {comment} */"))).unwrap()
}

/// `m.ko` with its DWARF, and a recording of it.
pub fn sampled_module() -> Lab {
    Built::module(ON_X86_64, "-g").recorded().lab
}

impl Built {
    /// As `m.ko`.
    fn module(machine: Machine, options: &str) -> Self {
        Self::new(machine, &format!("-c -DMODULE {options}"), "m.ko")
    }

    /// As `program`, whose first segment holds its code.
    fn program(machine: Machine, options: &str) -> Self {
        let link = format!(
            "-static -nostdlib -fuse-ld=lld -Wl,--no-rosegment,--image-base={LINKED},-e,host"
        );
        Self::new(machine, &format!("{link} -mno-relax {options}"), "program")
    }

    fn new(machine: Machine, options: &str, file: &str) -> Self {
        let lab = Lab::empty().with("marked.c", SOURCE);
        let usual = "-O2 -fno-pic -fdebug-compilation-dir=/build/tree";
        tool(&lab, "clang", &format!("{} {usual} {options} marked.c -o {file}", machine.clang));
        Self::of(lab, machine, file)
    }

    fn of(lab: Lab, machine: Machine, file: &str) -> Self {
        let thumb = u64::from(machine.target.uname == ARM.uname);
        let symbol = |line: &str| match line.split(' ').collect::<Vec<_>>()[..] {
            [address, _, name] => {
                Some((name.into(), u64::from_str_radix(address, 16).ok()? & !thumb))
            }
            _ => None,
        };
        let symbols = tool(&lab, "llvm-nm", file).lines().filter_map(symbol).collect();
        Self { lab, machine, symbols }
    }

    /// Writes a recording with three samples at the mark `deep` and one at `shallow`.
    fn recorded(self) -> Self {
        let mut data = PerfData::new(self.machine.target);
        data.exec(PID, "sh");
        let at = |mark: &str| match self.lab.path("m.ko").exists() {
            true => in_kernel(LOADED + self.symbols[mark]),
            false => in_user(self.symbols[mark]),
        };
        data.module_map("[m]", LOADED..LOADED + 0x1000);
        data.map(PID, "/bin/program", LINKED..LINKED + 0x1000, 0);
        data.samples(3, at("deep")).sample(at("shallow"));
        self.lab.write("perf.data", data.file());
        self
    }

    /// How Linux spells a mark in a function.
    fn spelled(&self, function: &str, mark: &str) -> String {
        format!("{function}+{:#x}", self.symbols[mark] - self.symbols[function])
    }
}
