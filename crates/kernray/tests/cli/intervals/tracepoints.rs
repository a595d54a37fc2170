//! The tracepoints that intervals are made from, with the fields that Linux 6.1 gives them. Each
//! print format names only the values that a test uses.

use crate::support::Tracepoint;

const fn tracepoint(name: &'static str, fields: &'static str) -> Tracepoint<'static> {
    Tracepoint { name, fields, print: "\"\"" }
}

/// AMD's and Intel's alike: `isa` is 1 for Intel.
pub const X86_EXIT: Tracepoint = Tracepoint {
    name: "kvm:kvm_exit",
    fields: "unsigned int exit_reason:4, unsigned long guest_rip:8, u32 isa:4, u64 info1:8, \
             u64 info2:8, u32 intr_info:4, u32 error_code:4, unsigned int vcpu_id:4",
    print: r#""reason %s", REC->isa == 1 ? __print_symbolic(REC->exit_reason, { 10, "CPUID" }, { 12, "HLT" }, { 30, "IO_INSTRUCTION" }, { 32, "MSR_WRITE" }, { 48, "EPT_VIOLATION" }, { 49, "EPT_MISCONFIG" }) : __print_symbolic(REC->exit_reason, { 0x72, "cpuid" }, { 0x78, "hlt" }, { 0x7b, "io" }, { 0x400, "npf" })"#,
};
pub const X86_ENTRY: Tracepoint =
    tracepoint("kvm:kvm_entry", "unsigned int vcpu_id:4, unsigned long rip:8");
pub const PIO: Tracepoint =
    tracepoint("kvm:kvm_pio", "unsigned int rw:4, unsigned int port:4, unsigned int size:4");
pub const MSR: Tracepoint = tracepoint("kvm:kvm_msr", "unsigned write:4, u32 ecx:4, u64 data:8");
pub const MMIO: Tracepoint =
    tracepoint("kvm:kvm_mmio", "u32 type:4, u32 len:4, u64 gpa:8, u64 val:8");
pub const PAGE_FAULT: Tracepoint = tracepoint(
    "kvm:kvm_page_fault",
    "unsigned int vcpu_id:4, unsigned long guest_rip:8, u64 fault_address:8, u64 error_code:8",
);
pub const TO_VMM: Tracepoint = tracepoint("kvm:kvm_userspace_exit", "__u32 reason:4, int errno:4");
pub const FPU: Tracepoint = tracepoint("kvm:kvm_fpu", "u32 load:4");

pub const ARM64_EXIT: Tracepoint = Tracepoint {
    name: "kvm:kvm_exit",
    fields: "int ret:4, unsigned int esr_ec:4, unsigned long vcpu_pc:8",
    print: r#""%s 0x%x (%s)", __print_symbolic(REC->ret, {0, "IRQ" }, {2, "TRAP" }), REC->esr_ec, __print_symbolic(REC->esr_ec, { (0x00), "UNKNOWN" }, { (0x01), "WFx" }, { (0x16), "HVC64" }, { (0x24), "DABT_LOW" })"#,
};
pub const ARM64_ENTRY: Tracepoint = tracepoint("kvm:kvm_entry", "unsigned long vcpu_pc:8");
pub const GUEST_FAULT: Tracepoint = tracepoint(
    "kvm:kvm_guest_fault",
    "unsigned long vcpu_pc:8, unsigned long hsr:8, unsigned long hxfar:8, unsigned long long ipa:8",
);
pub const WFX: Tracepoint =
    tracepoint("kvm:kvm_wfx_arm64", "unsigned long vcpu_pc:8, bool is_wfe:1");

pub const SWITCH: Tracepoint = Tracepoint {
    name: "sched:sched_switch",
    fields: "char prev_comm[16]:16, pid_t prev_pid:4, int prev_prio:4, long prev_state:8, \
             char next_comm[16]:16, pid_t next_pid:4, int next_prio:4",
    print: r#""%s%s", REC->prev_state & 255 ? __print_flags(REC->prev_state & 255, "|", { 1, "S" }, { 2, "D" }, { 16, "X" }) : "R", REC->prev_state & 256 ? "+" : """#,
};
pub const WAKING: Tracepoint = tracepoint("sched:sched_waking", "char comm[16]:16, pid_t pid:4");

pub const LOCKS: [Tracepoint; 2] = [
    tracepoint("lock:contention_begin", "void * lock_addr:8, unsigned int flags:4"),
    tracepoint("lock:contention_end", "void * lock_addr:8, int ret:4"),
];

pub const IRQS: [Tracepoint; 6] = [
    tracepoint("irq:irq_handler_entry", "int irq:4, __data_loc char[] name:4"),
    tracepoint("irq:irq_handler_exit", "int irq:4, int ret:4"),
    Tracepoint {
        print: r#""vec=%u [action=%s]", REC->vec, __print_symbolic(REC->vec, { 1, "TIMER" }, { 3, "NET_RX" })"#,
        ..tracepoint("irq:softirq_entry", "unsigned int vec:4")
    },
    tracepoint("irq:softirq_exit", "unsigned int vec:4"),
    tracepoint("irq_vectors:local_timer_entry", "int vector:4"),
    tracepoint("irq_vectors:local_timer_exit", "int vector:4"),
];
