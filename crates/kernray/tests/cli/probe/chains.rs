//! The callers that the probe found by frame pointer are checked against the kernel's code.

use std::collections::HashMap;

use crate::support::*;

const KERNEL: &str = "
    .macro function name, body
        .globl \\name; .type \\name, @function
        \\name: push %rbp; mov %rsp, %rbp; \\body; in_\\name: pop %rbp; ret
        .size \\name, . - \\name
    .endm
    function _start, \"call outer\"
    function outer, \"call middle\"
    function middle, \"call leaf\"
    function leaf, nop
    function by_pointer, \"call *%rax\"
    function calls_twice, \"call twice\"
    function twice, \"call leaf; call leaf\"
    function idle, nop
    .type vector, @function
    vector: call leaf; in_vector: iretq
    .size vector, . - vector
";

#[test]
#[ignore = "needs clang and lld"]
fn a_skipped_caller_is_put_back_and_a_false_one_ends_the_stack() {
    let lab = Lab::empty().with("kernel.s", KERNEL);
    let run =
        |program, arguments: &str| Outcome::of(&mut lab.command(program, arguments)).success();
    let link = format!("-static -nostdlib -fuse-ld=lld -Wl,--build-id=0x{}", hex(&BUILD));
    run("clang", &format!("--target=x86_64-linux-gnu {link} kernel.s -o kernel.elf"));
    let symbols = run("llvm-nm", "kernel.elf");
    let symbols = symbols.lines().map(|line| Vec::from_iter(line.split(' ')));
    let symbols: HashMap<_, _> =
        symbols.map(|it| (it[2], u64::from_str_radix(it[0], 16).unwrap())).collect();
    run("llvm-objcopy", "--wildcard --strip-symbol=in_* kernel.elf");

    for (sent, shown, note) in [
        ("in_leaf in_middle in_outer in__start", "_start;outer;middle;leaf", None),
        ("leaf in_outer in__start", "_start;outer;middle;leaf", None),
        ("leaf in_calls_twice", "calls_twice;twice;leaf", None),
        ("in_leaf in_vector in__start", "_start;outer;vector;leaf", None),
        ("in_leaf in_by_pointer", "by_pointer;leaf", None),
        ("leaf in_by_pointer", "leaf", Some("stack-no-unwind-info")),
        ("in_leaf in_middle in_idle in__start", "middle;leaf", Some("stack-bad-frame")),
        ("in_idle in_outer in__start", "idle", Some("stack-bad-frame")),
    ] {
        let addresses: Vec<_> = sent.split(' ').map(|label| symbols[label]).collect();
        let mut stream = Kray::new(probe_header());
        stream.samples(9, kernel_at(addresses[0]), &addresses[1..]);
        lab.write("profile.kray", &stream.bytes);
        assert_eq!(
            lab.stacks("--symbols-from kernel.elf"),
            [format!("kernel;{shown} 9")],
            "{sent}"
        );
        let report = lab.report("--symbols-from kernel.elf --children");
        let mut codes = report.notes().filter_map(|note| note["code"].as_str());
        assert_eq!(codes.find(|code| code.starts_with("stack-")), note, "{sent}");
    }
}
