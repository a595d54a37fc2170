//! Small kernels and programs, which can say where their functions are.

use std::ops::Range;

use super::{Elf, HOST, PID, PerfData, TEXT_OFFSET, Target, X86_64, symbol};

/// A Linux kernel whose text has a head of one page, and then a function every 256 bytes.
#[derive(Clone, Copy)]
pub struct Linux {
    pub target: Target,
    pub text: u64,
    pub functions: &'static [&'static str],
}

/// At its link address.
pub const LINUX: Linux = Linux {
    target: X86_64,
    text: 0xffff_ffff_8100_0000,
    functions: &[
        "start_kernel",
        "rest_init",
        "kernel_init",
        "do_exit",
        "schedule",
        "do_syscall",
        "vfs_read",
        "tcp_sendmsg",
    ],
};

/// Where x86-64 loads modules.
pub const MODULES: u64 = 0xffff_ffff_c020_0000;

impl Linux {
    /// As KASLR moves it.
    pub const fn slid(self, offset: u64) -> Self {
        Self { text: self.text + offset, ..self }
    }

    pub fn start_of(self, function: &str) -> u64 {
        let index = self.functions.iter().position(|&name| name == function).unwrap();
        self.stext() + 0x100 * index as u64
    }

    pub fn inside(self, function: &str) -> u64 {
        self.start_of(function) + 0x24
    }

    pub fn stext(self) -> u64 {
        self.text + 0x1000
    }

    pub fn range(self) -> Range<u64> {
        self.text..self.stext() + 0x100 * self.functions.len() as u64
    }

    /// The start of a recording of a host that runs it.
    pub fn recording(self) -> PerfData {
        let mut data = PerfData::new(self.target);
        data.kernel_map(HOST, "_text", self.range()).exec(PID, "app");
        data
    }

    pub fn kallsyms(self) -> String {
        let end = self.range().end;
        let start = [(self.text, 'T', "_text"), (self.stext(), 'T', "_stext")];
        let functions = self.functions.iter().map(|&name| (self.start_of(name), 'T', name));
        let rest = [
            (end, 'T', "_etext"),
            (end + 0x1000, 'D', "linux_banner"),
            (end + 0x1100, 'D', "init_task"),
        ];
        let width = if self.target.is_64_bit { 16 } else { 8 };
        let line = |(address, kind, name)| format!("{address:0width$x} {kind} {name}\n");
        start.into_iter().chain(functions).chain(rest).map(line).collect()
    }

    /// As a user without privileges reads it.
    pub fn hidden_kallsyms(self) -> String {
        self.kallsyms().lines().map(|line| format!("{:016x}{}\n", 0, &line[16..])).collect()
    }

    pub fn vmlinux(self) -> Elf {
        let end = self.range().end;
        let start = Elf::executable(self.target)
            .code(".text", self.text, end - self.text)
            .symbol("_text", symbol::LABEL, self.text, 0)
            .symbol("_stext", symbol::LABEL, self.stext(), 0);
        (self.functions.iter())
            .fold(start, |elf, name| elf.function(name, self.start_of(name), 0xf0))
            .symbol("_etext", symbol::LABEL, end, 0)
            .data(".data", end + 0x1000, vec![0; 0x200])
            .symbol("linux_banner", symbol::OBJECT, end + 0x1000, 0x100)
            .symbol("init_task", symbol::OBJECT, end + 0x1100, 0x100)
    }
}

/// A module's lines in kallsyms.
pub fn module_symbols(module: &str, functions: &[(u64, &str)]) -> String {
    functions
        .iter()
        .map(|(address, name)| format!("{address:016x} t {name}\t[{module}]\n"))
        .collect()
}

/// Where `program` is linked.
pub const TEXT: u64 = 0x40_1000;

/// A page of code with a function every 256 bytes, each 128 long.
pub fn program(functions: &[&str]) -> Elf {
    program_at(X86_64, TEXT, functions)
}

pub fn program_at(target: Target, text: u64, functions: &[&str]) -> Elf {
    let elf = Elf::executable(target).code(".text", text, 0x1000);
    (0..)
        .zip(functions)
        .fold(elf, |elf, (index, name)| elf.function(name, text + 0x100 * index, 0x80))
}

/// An address inside a function of `program`.
pub const fn in_function(index: u64) -> u64 {
    TEXT + 0x100 * index + 0x10
}

impl PerfData {
    /// A process starts to run a `program`.
    pub fn start(&mut self, pid: u32, path: &str) -> &mut Self {
        let name = path.rsplit('/').next().unwrap();
        self.exec(pid, name).map(pid, path, TEXT..TEXT + 0x1000, TEXT_OFFSET)
    }
}
