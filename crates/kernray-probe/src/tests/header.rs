//! The C header under the compilers and options that kernels have, and the hooks of both probes.

use std::fs;
use std::process::Command;

const CRATE: &str = env!("CARGO_MANIFEST_DIR");

/// Runs command lines in a folder with these files, and returns what the last one printed.
fn run(files: &[(&str, &str)], lines: &[&str]) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in [("kernray.h", include_str!("../../include/kernray.h"))].iter().chain(files)
    {
        fs::write(folder.path().join(name), text).unwrap();
    }
    std::os::unix::fs::symlink(CRATE, folder.path().join("probe")).unwrap();
    let run = |line: &&str| {
        let output = Command::new("sh").args(["-c", line]).current_dir(&folder).output().unwrap();
        assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
        output.stdout
    };
    Vec::from_iter(lines.iter().map(run)).pop().unwrap()
}

/// The symbols that `nm` lists with these options, in a file that uses the probe.
fn symbols(compiler: &str, options: &str) -> String {
    const USER: &str = r#"
        #include "kernray.h"
        #ifdef __thumb__
        KERNRAY_EXCEPTION_HANDLER(SysTick_Handler, kernray_record)
        #endif
        bool use(kernray_sink *sink, const struct kernray_sample *sample) {
        #ifndef __arm__
            KERNRAY_SPAN("one"); KERNRAY_SPAN("two");
        #endif
            kernray_start(kernray_sampling_timer(997));
            kernray_record(sample);
            return kernray_drain(sink, NULL);
        }
    "#;
    let compile = format!(
        "{compiler} -Wall -Wextra -Wpedantic -Wconversion -Wshadow -Wundef -Werror -ffreestanding \
         -fno-pic -fno-stack-protector -DKERNRAY_IMPLEMENTATION -DKERNRAY_CALLS=64 -c user.c"
    );
    let list = format!("llvm-nm --just-symbol-name {options} user.o");
    String::from_utf8(run(&[("user.c", USER.trim_end_matches(' '))], &[&compile, &list])).unwrap()
}

#[test]
#[ignore = "needs clang"]
fn the_header_needs_no_library() {
    for compiler in [
        "cc -std=c99 -O0",
        "clang --target=i386-none-elf -O1 -pg -finstrument-functions -mregparm=3",
        "clang --target=x86_64-none-elf -O0 -x c++ -fno-exceptions",
        "clang --target=aarch64-none-elf -O0",
        "clang --target=thumbv7m-none-eabi -Os",
        "clang --target=riscv32-none-elf -march=rv32imc -O1",
    ] {
        assert_eq!(symbols(compiler, "--undefined-only"), "", "{compiler}");
    }
}

/// With the options that the guide gives for each, and those that a kernel for it has anyway.
#[test]
#[ignore = "needs clang, and GCC for ARM and RISC-V"]
fn each_compiler_takes_the_guides_options() {
    const BOTH: &str = "-fno-omit-frame-pointer -mno-omit-leaf-frame-pointer";
    for (compiler, options) in [
        ("clang --target=x86_64-none-elf -mgeneral-regs-only", BOTH),
        ("clang --target=aarch64-none-elf -mgeneral-regs-only", BOTH),
        ("clang --target=thumbv8m.main-none-eabi -x c++ -fno-exceptions", BOTH),
        ("clang --target=riscv64-none-elf -x c++ -fno-exceptions", BOTH),
        ("cc", BOTH),
        ("riscv64-linux-gnu-gcc -march=rv64imac -mabi=lp64", "-fno-omit-frame-pointer"),
        ("riscv64-linux-gnu-gcc -march=rv32imac_zicsr -mabi=ilp32", "-fno-omit-frame-pointer"),
        ("arm-none-eabi-gcc -mcpu=cortex-m4 -mfloat-abi=hard", "-g"),
    ] {
        assert!(include_str!("../../../../docs/probe.md").contains(&format!("| `{options}` |")));
        assert_eq!(symbols(&format!("{compiler} -O2 {options}"), "--undefined-only"), "");
    }
}

#[test]
fn the_headers_variables_do_not_shadow_the_kernels_names() {
    const KERNEL: &str = r#"
        unsigned cpu(void), time(void), sample(void), span(void);
        #define KERNRAY_IMPLEMENTATION
        #define KERNRAY_CPU() cpu()
        #define KERNRAY_NOW() time()
        #define KERNRAY_TASK() span()
        #define KERNRAY_SPACE() sample()
        #include "kernray.h"
    "#;
    run(&[("kernel.c", KERNEL)], &["cc -ffreestanding -fsyntax-only kernel.c"]);
}

#[test]
#[ignore = "needs clang"]
fn compiled_out_the_header_leaves_nothing() {
    assert_eq!(symbols("cc -O0 -DKERNRAY_OFF", ""), "use\n");
}

/// On a 32-bit PC, the example kernel tests them.
#[cfg(target_arch = "x86_64")]
#[test]
fn the_hooks_count_calls_and_keep_arguments() {
    use kernray_formats::stream::Record;

    use super::script::{decoded, only};

    const IN_C: &str = r#"
        #define KERNRAY_IMPLEMENTATION
        #define KERNRAY_CALLS 16
        #include "kernray.h"
        #include <stdio.h>
        long caller(void);
        static size_t put(void *file, const uint8_t *bytes, size_t count) { return fwrite(bytes, 1, count, file); }
        int main(void) {
            kernray_start(kernray_sampling_none());
            return caller() != 500 || !kernray_drain(put, stdout);
        }"#;
    const IN_RUST: &str = r#"
        #![no_main]
        use kernray_probe::*;
        use std::io::{Write, stdout};
        struct Host;
        impl Kernel for Host {}
        static PROBE: Probe<Host, 1, 64, 16> = Probe::new();
        call_hooks!(PROBE);
        unsafe extern "C" { safe fn caller() -> i64; }
        #[unsafe(no_mangle)]
        extern "C" fn main() -> i32 {
            PROBE.start(Sampling::NONE);
            let put = &mut |bytes: &[u8]| stdout().write(bytes).unwrap();
            (caller() != 500 || !PROBE.drain(put) || stdout().flush().is_err()).into()
        }"#;
    const RUSTC: &str = "rustc --edition 2024 -L .";
    let build = [
        "cc -c main.c -o c.a",
        &format!("{RUSTC} --crate-type lib --crate-name kernray_probe probe/src/lib.rs"),
        &format!("{RUSTC} --crate-type staticlib --extern kernray_probe main.rs -o rust.a"),
        // Each program sends a header and then its counts.
        "set -e; for hooks in -finstrument-functions -pg '-pg -mfentry'; do for probe in c.a rust.a; do
            cc -O1 -fno-inline -fno-ipa-pure-const $hooks -c probe/src/tests/hooks.c; cc hooks.o $probe; ./a.out
        done; done",
    ];
    let records = decoded(&run(&[("main.c", IN_C), ("main.rs", IN_RUST)], &build));
    let runs = Vec::from_iter(records.split(|record| matches!(record, Record::Header(_))).skip(1));
    assert_eq!(runs.len(), 6);
    for records in runs {
        let mut calls = only!(records, Record::Calls(it) => (it.count, it.function, it.caller));
        calls.sort();
        let [(1, caller, _), (5, leaf, call_site)] = calls[..] else { panic!("{calls:x?}") };
        assert!(leaf < caller && (caller..caller + 200).contains(&call_site), "{calls:x?}");
    }
}
