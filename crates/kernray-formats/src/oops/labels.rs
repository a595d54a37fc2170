//! What a word says of the numbers that follow it.

use super::words::Word;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Label {
    /// The interrupted instruction.
    Pc,
    /// A return address.
    Link,
    /// A general register, which may hold anything.
    Register,
    /// An error code, a status, a faulting data address, or a pointer to a stack or a task.
    Data,
    /// It introduces a list of frames.
    Heading,
    Other,
}

impl Label {
    pub fn of(word: Word) -> Option<Self> {
        word.text.chars().next().filter(char::is_ascii_alphabetic)?;
        let text = word.text.to_ascii_lowercase();
        // Arm's system registers end in their exception level.
        Some(match text.split_once("_el").map_or(&*text, |(register, _)| register) {
            // ARM's scratch register, as Zephyr spells it.
            "ip" if word.before.ends_with("r12/") => Self::Register,
            "pc"
            | "ip"
            | "rip"
            | "eip"
            | "epc"
            | "epc1"
            | "sepc"
            | "mepc"
            | "era"
            | "elr"
            | "nip"
            | "psw"
            | "r15"
            | "instruction"
            | "instruction_pointer"
            | "warning" => Self::Pc,
            "lr" | "ra" | "x30" | "from" | "caller" | "return" => Self::Link,
            "code" | "err" | "errno" | "error" | "error_code" | "errcode" | "ec" | "esr"
            | "iss" | "cause" | "mcause" | "scause" | "exccause" | "cfsr" | "hfsr" | "dfsr"
            | "fsr" | "status" | "mstatus" | "sstatus" | "psr" | "xpsr" | "cpsr" | "spsr"
            | "pstate" | "ps" | "flags" | "eflags" | "rflags" | "cr0" | "cr2" | "cr3" | "cr4"
            | "far" | "dar" | "bfar" | "mmfar" | "mtval" | "stval" | "badaddr" | "excvaddr"
            | "virtual" | "sp" | "esp" | "rsp" | "msp" | "psp" | "fp" | "ebp" | "rbp" | "gp"
            | "tp" | "thread" | "size" | "len" => Self::Data,
            "trace" | "backtrace" | "stacktrace" | "traceback" | "stack" | "callstack" => {
                Self::Heading
            }
            text if is_register(text) && word.after.trim_start().starts_with([':', '=']) => {
                Self::Register
            }
            _ => return word.after.starts_with('=').then_some(Self::Other),
        })
    }
}

/// Such as `r0`, `a12` or `eax`.
fn is_register(name: &str) -> bool {
    matches!(
        name.as_bytes(),
        [_, b'0'..=b'9']
            | [_, b'0'..=b'3', b'0'..=b'9']
            | [b'e' | b'r', b'a'..=b'd', b'x']
            | [b'e' | b'r', b's' | b'd', b'i']
    )
}
