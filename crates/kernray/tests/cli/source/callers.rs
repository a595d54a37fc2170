//! A return address counts only if a call precedes it that can lead to the frame below.

use super::*;

struct Program {
    built: Built,
    /// perf's numbers for the stack pointer, the program counter and any link register.
    registers: (u8, u8, Option<u8>),
}

impl Program {
    fn new(machine: Machine, registers: (u8, u8, Option<u8>)) -> Self {
        let lab = Lab::empty()
            .with("callers.S", include_str!("callers.S"))
            .with("asm.h", include_str!("../../../../../guests/machines/asm.h"));
        let link =
            format!("-static -nostdlib -fuse-ld=lld -Wl,--no-rosegment,--image-base={LINKED}");
        // For assembly, clang heeds only the assembler's own option.
        let target = machine.clang.replace("-mthumb", "-Wa,-mthumb");
        tool(&lab, "clang", &format!("{target} {link} -mno-relax callers.S -o program"));
        Self { built: Built::of(lab, machine, "program"), registers }
    }

    fn address(&self, label: &str) -> u64 {
        self.built.symbols[label] | u64::from(self.built.machine.clang.ends_with("-mthumb"))
    }

    /// The stack of a sample at a function's first instruction, and whether it counts as complete.
    fn stack(&self, function: &str, return_address: u64) -> (String, bool) {
        let Built { lab, machine, symbols } = &self.built;
        let (stack, pc, link) = self.registers;
        let mut values = BTreeMap::from([(stack, 0x7ff0_0100), (pc, symbols[function])]);
        values.extend(link.map(|link| (link, return_address)));
        let mut data = PerfData::new(machine.target);
        data.fields |= field::REGS_USER | field::STACK_USER;
        data.user_registers = values.keys().map(|number| 1 << number).sum();
        data.user_stack_size = 16;
        data.exec(PID, "sh").map(PID, "/bin/program", LINKED..LINKED + 0x1000, 0);
        let abi = if machine.target.is_64_bit { 2 } else { 1 };
        let tail = [abi].into_iter().chain(values.into_values()).chain([16, return_address, 0, 16]);
        data.samples(100, Sample { tail: tail.collect(), ..in_user(symbols[function]) });
        lab.write("perf.data", data.file());

        let report = lab.report("--symbols-from program --children");
        let is_complete =
            !report.notes().any(|it| it["code"].as_str().unwrap().starts_with("stack-"));
        let folded = lab.stacks("--symbols-from program").concat();
        (folded.trim_start_matches("sh;").trim_end_matches(" 100").into(), is_complete)
    }

    fn check(&self) {
        let stack = |function, label: &str| self.stack(function, self.address(label));
        for caller in ["direct", "indirect", "by_tail_calls", "by_running_on", "by_stub"] {
            assert_eq!(
                stack("sampled", &format!("in_{caller}")),
                (format!("{caller};sampled"), true)
            );
        }
        for label in ["in_calls_other", "in_calls_nothing"] {
            assert_eq!(stack("sampled", label), ("sampled".into(), false), "{label}");
        }
        // A stale link register, at a task's first function and at the entry point.
        assert_eq!(stack("sampled", "exit_hook"), ("sampled".into(), true));
        assert_eq!(stack("task", "in_calls_other"), ("task".into(), true));
        assert_eq!(self.stack("task", 0xdead_beef), ("task".into(), true));
        assert_eq!(stack("_start", "in_indirect"), ("_start".into(), true));
    }
}

#[test]
#[ignore = "needs clang"]
fn on_x86() {
    Program::new(ON_X86_64, (7, 8, None)).check();
    Program::new(ON_I386, (7, 8, None)).check();
}

/// Generated code has a frame record. Its caller keeps no frame pointer, so rbp may hold anything.
#[test]
#[ignore = "needs clang"]
fn a_frame_record_may_have_saved_a_code_address() {
    const GENERATED: u64 = 0x5000_0000;
    const STACK: u64 = 0x7ff0_0100;
    let program = Program::new(ON_X86_64, (7, 8, None));
    let mut data = PerfData::new(X86_64);
    data.fields |= field::REGS_USER | field::STACK_USER;
    // rbp, rsp and rip.
    (data.user_registers, data.user_stack_size) = (0b111 << 6, 16);
    data.exec(PID, "sh").map(PID, "/bin/program", LINKED..LINKED + 0x1000, 0);
    data.map(PID, "//anon", GENERATED..GENERATED + 0x1000, 0);
    let record = ["decoy", "in_indirect"].map(|label| program.address(label));
    let tail = vec![2, STACK, STACK, GENERATED, 16, record[0], record[1], 16];
    data.sample(Sample { tail, ..in_user(GENERATED) });
    program.built.lab.write("perf.data", data.file());
    let stacks = program.built.lab.stacks("--symbols-from program").concat();
    assert!(stacks.starts_with("sh;indirect;"), "{stacks}");
}

#[test]
#[ignore = "needs clang"]
fn on_arm_and_thumb() {
    Program::new(ON_ARM, (13, 15, Some(14))).check();
    Program::new(ON_THUMB, (13, 15, Some(14))).check();
}

#[test]
#[ignore = "needs clang"]
fn on_risc_v() {
    let target = Target { uname: "riscv32", elf_machine: 243, ..I386 };
    Program::new(Machine { target, clang: "--target=riscv32-linux-gnu" }, (2, 0, Some(1))).check();
    Program::new(ON_RISCV64, (2, 0, Some(1))).check();
}

#[test]
#[ignore = "needs clang"]
fn on_arm64_with_signed_return_addresses() {
    let program = Program::new(ON_ARM64, (31, 32, Some(30)));
    program.check();
    for size in [52, 48, 47, 42, 39, 36, 32, 25] {
        let signed = program.address("in_direct") | 0x5b << size & !(1 << 55);
        assert_eq!(program.stack("sampled", signed), ("direct;sampled".into(), true), "{size}");
    }
}
