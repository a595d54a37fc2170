//! GCC's leaf functions on RISC-V, whose frame record lacks the return address.

use crate::support::{Lab, Outcome};

const KERNEL: &str = r#"
    #define KERNRAY_IMPLEMENTATION
    #include "kernray.h"
    __asm__(".text; .globl _start; _start: li sp, 0x80100000; li s0, 0; la t0, vector;"
            "csrw mtvec, t0; call outer; nop;"
            ".balign 4; vector: csrr a0, mepc; mv a1, s0; mv a2, ra; tail trap");
    static struct kernray_uart uart = {.address = 0x10000000};
    void trap(uintptr_t pc, uintptr_t s0, uintptr_t ra) {
        static struct kernray_sample sample = {.stack_start = 0x800f0000, .stack_end = 0x80100000};
        sample.address = pc, sample.frame_pointer = s0;
        kernray_record(&sample);
        sample.link = ra;
        kernray_record(&sample);
        kernray_stop();
        while (!kernray_drain(kernray_uart16550_mmio, &uart));
        for (;;) *(volatile int *)0x100000 = 0x5555;
    }
    void leaf(void) { __asm__ volatile("ecall"); }
    void middle(void) { leaf(); }
    void outer(void) { kernray_start(kernray_sampling_timer(100)); middle(); }
"#;

#[test]
#[ignore = "needs QEMU and GCC for RISC-V"]
fn the_link_register_gives_a_leafs_caller_and_without_it_the_stack_ends() {
    let lab = Lab::empty()
        .with("kernel.c", KERNEL)
        .with("kernray.h", include_str!("../../../../kernray-probe/include/kernray.h"));
    let run = |program, arguments| Outcome::of(&mut lab.command(program, arguments)).success();
    run(
        "riscv64-linux-gnu-gcc",
        "-O1 -fno-omit-frame-pointer -fno-inline -mno-relax -mcmodel=medany \
         -ffreestanding -fno-pie -no-pie -static -nostdlib -Wl,-N,--build-id=none,-Ttext=0x80000000 \
         kernel.c -o kernel.elf",
    );
    run(
        "qemu-system-riscv64",
        "-accel tcg -nic none -display none -serial file:line -M virt -bios none -kernel kernel.elf",
    );
    assert_eq!(
        lab.stacks("line --symbols-from kernel.elf --trust-symbols"),
        ["kernel;_start;outer;middle;leaf 1", "kernel;leaf 1"]
    );
}
