//! Frames that no call made, in guests without call-frame information for them.

use super::VM;
use crate::support::*;

/// The stacks that end in `leaf`, without the machine's name, and the codes of the notes on stacks.
fn stacks(target: &str, qemu: &str, source: &str, leaf: &str) -> (Vec<String>, Vec<String>) {
    let lab = Lab::empty().with("kernel.c", source);
    let usual = "-O1 -g -ffreestanding -fno-pic -fno-inline -fno-optimize-sibling-calls -nostdlib \
                 -static -fuse-ld=lld -Wl,-N,--build-id=none kernel.c -o kernel.elf";
    Outcome::of(&mut lab.command("clang", &format!("{target} {usual}"))).success();
    let quiet = "-accel tcg -nic none -display none -kernel kernel.elf";
    lab.run(&format!("{VM} -F 200 --duration 1 -- {qemu} {quiet}")).success();
    let stacks = lab.stacks("").into_iter().filter_map(|line| {
        let stack = line.rsplit_once(' ')?.0.split_once(';')?.1;
        stack.ends_with(leaf).then(|| stack.to_owned())
    });
    let report = lab.report("--children");
    let codes = report.notes().map(|note| note["code"].as_str().unwrap().to_owned());
    (stacks.collect(), codes.filter(|code| code.starts_with("stack-")).collect())
}

fn on_a_pc(source: &str, leaf: &str) -> Vec<String> {
    let start = r#"__asm__(".text; .long 0x1badb002, 0, -0x1badb002; .globl _start; "
        "_start: mov $0x200000, %esp; call kernel_main");"#;
    let target = "--target=i386-none-elf -Wl,-Ttext=0x100000";
    stacks(target, "qemu-system-i386", &format!("{start}\n{source}"), leaf).0
}

#[test]
#[ignore = "needs QEMU, clang and lld"]
fn an_x86_stub_that_pushes_a_trap_number_leads_to_the_interrupted_code() {
    // The number is an address in `decoy`, after a call.
    let source = r#"
        __asm__("vector: push $0; push $in_decoy; jmp stub\n"
                "stub: pusha; call handler; popa; add $8, %esp; iret\n"
                "decoy: call *%eax; in_decoy: ret");
        void vector(void);
        unsigned long long gdt[2] = {0, 0x00cf9a000000ffff}, idt[65];
        struct __attribute__((packed)) table { short limit; void *base; };
        void handler(void) { for (volatile int i = 0; i < 100000; i++); }
        void interrupted(void) { __asm__ volatile("int $64"); }
        void kernel_main(void) {
            unsigned long long at = (unsigned)vector;
            idt[64] = (at & 0xffff) | 8 << 16 | 0x8eULL << 40 | at >> 16 << 48;
            struct table segments = {sizeof gdt - 1, gdt}, gates = {sizeof idt - 1, idt};
            __asm__ volatile("lgdt %0; lidt %1" : : "m"(segments), "m"(gates) : "memory");
            for (;;) interrupted();
        }"#;
    assert_eq!(on_a_pc(source, "handler"), ["_start;kernel_main;interrupted;stub;handler"]);
}

#[test]
#[ignore = "needs QEMU, clang and lld"]
fn a_call_that_was_patched_in_counts() {
    let source = r#"
        extern volatile char site[];
        void hook(void) { for (volatile int i = 0; i < 100000; i++); }
        void traced(void) { __asm__ volatile("site: .fill 5, 1, 0x90" : : : "eax", "ecx", "edx"); }
        void kernel_main(void) {
            site[0] = 0xe8;
            *(volatile int *)(site + 1) = (char *)hook - (site + 5);
            for (;;) traced();
        }"#;
    assert_eq!(on_a_pc(source, "hook"), ["_start;kernel_main;traced;hook"]);
}

#[test]
#[ignore = "needs QEMU, clang and lld"]
fn a_task_is_the_root_whatever_its_link_register_holds() {
    for link in ["exit_hook", "decoy + 2", "0xfffffff9"] {
        let source = format!(
            r#"__asm__(".text; .word 0x20008000, _start; .globl _start; .thumb_func\n"
                       "_start: ldr lr, ={link}; b task; .ltorg");
            void spin(void) {{ for (volatile int i = 0; i < 100000; i++); }}
            void task(void) {{ for (;;) spin(); }}
            int decoy(int a) {{ return 3 * a + 1; }}
            void exit_hook(void) {{ for (;;); }}"#
        );
        let target = "--target=thumbv7m-none-eabi -Wl,-Ttext=0";
        let found = stacks(target, "qemu-system-arm -M mps2-an385", &source, "spin");
        assert_eq!(found, (vec!["task;spin".into()], vec![]), "{link}");
    }
}

#[test]
#[ignore = "needs QEMU, clang and lld"]
fn a_handler_in_c_is_not_called_from_where_the_link_register_points() {
    let source = r#"
        __asm__(".text; .globl _start; _start: li sp, 0x80100000; call kernel_main");
        void spin(void) { for (volatile int i = 0; i < 100000; i++); }
        __attribute__((interrupt, aligned(4))) void handler(void) { spin(); }
        void interrupted(void) { __asm__ volatile("ecall"); }
        void (*volatile pointer)(void) = interrupted;
        void kernel_main(void) {
            __asm__ volatile("csrw mtvec, %0" : : "r"(handler));
            for (;;) pointer();
        }"#;
    let target = "--target=riscv32-none-elf -march=rv32imac -mno-relax -Wl,-Ttext=0x80000000";
    let found = stacks(target, "qemu-system-riscv32 -M virt -bios none", source, "spin");
    assert_eq!(found, (vec!["handler;spin".into()], vec!["stack-no-unwind-info".into()]));
}
