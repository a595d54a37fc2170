//! The few registers that following needs.
//!
//! Before 9.2 the plugin interface has none. Those releases no longer change, so there the functions
//! of QEMU's own GDB stub are called, if it exports them.

use std::cell::RefCell;
use std::ffi::{CStr, c_int, c_void};
use std::mem;

use crate::Settings;
use crate::qemu::{ByteArray, Cpu, GArray, Handle, InspectionApi, InternalApi, StoppedCpu, lookup};
use crate::wire::{Family, Following, little_endian};

#[derive(Clone, Copy)]
enum Register {
    Stack,
    Link,
    Status,
    /// RISC-V's privilege level, or the M profile's PRIMASK.
    Extra,
}

/// GDB's names for each [`Register`], of which a CPU has at most one.
const NAMES: [&[&str]; 4] = [
    &["rsp", "esp", "sp"],
    &["lr", "x30", "ra"],
    &["eflags", "cpsr", "xpsr", "mstatus"],
    &["priv", "primask"],
];

// Bits of ARM's status registers.
const THUMB: u64 = 1 << 5;
const M_PROFILE_THUMB: u64 = 1 << 24;
const EXCEPTION_NUMBER: u64 = 0x1ff;

type ReadRegister = unsafe extern "C" fn(Handle, *mut GArray, c_int) -> c_int;

pub struct Machine {
    family: Family,
    word: u64,
    reader: Option<Reader>,
}

enum Reader {
    Plugin(StoppedCpu, [Option<Handle>; 4]),
    Stub { cpu: Handle, read: ReadRegister, numbers: [Option<c_int>; 4], bytes: ByteArray },
}

impl Machine {
    /// # Safety
    ///
    /// It is used only on that CPU's thread: while it translates, or as a block starts.
    pub unsafe fn new(settings: &Settings, asked: Following, cpu: Cpu) -> Self {
        let reader = match InspectionApi::get() {
            Some(qemu) => {
                // SAFETY: as the caller promises.
                let stopped = unsafe { StoppedCpu::new(settings.qemu, qemu) };
                let all = stopped.registers();
                let handle = |name: &&str| Some(all.iter().find(|it| it.1 == name.as_bytes())?.0);
                Some(Reader::Plugin(stopped, NAMES.map(|names| names.iter().find_map(handle))))
            }
            None => Reader::of_stub(settings, asked, cpu),
        };
        Self { family: asked.family, word: asked.word, reader }
    }

    fn read(&mut self, register: Register) -> Option<u64> {
        let bytes = match self.reader.as_mut()? {
            Reader::Plugin(stopped, handles) => stopped.register(handles[register as usize]?),
            Reader::Stub { cpu, read, numbers, bytes } => {
                let number = numbers[register as usize]?;
                // SAFETY: between blocks, these registers are where the stub looks for them.
                bytes.filled(|bytes| unsafe { read(*cpu, bytes, number) } > 0)
            }
        };
        (!bytes.is_empty()).then(|| little_endian(bytes))
    }

    /// Empty unless all of it can be read.
    pub fn memory(&mut self, address: u64, length: usize) -> Vec<u8> {
        match (&mut self.reader, InternalApi::get()) {
            (Some(Reader::Plugin(stopped, _)), _) => stopped.memory(address, length).into(),
            (Some(Reader::Stub { cpu, .. }), Some(qemu)) => {
                let mut bytes = vec![0; length];
                // SAFETY: the buffer is that long, and QEMU checks the guest's address.
                let failure = unsafe {
                    (qemu.access_memory)(*cpu, address, bytes.as_mut_ptr(), length, false)
                };
                if failure == 0 { bytes } else { Vec::new() }
            }
            _ => Vec::new(),
        }
    }

    pub fn has_registers(&mut self) -> bool {
        self.family != Family::Other && self.read(Register::Stack).is_some()
    }

    pub fn stack_pointer(&mut self) -> u64 {
        self.read(Register::Stack).unwrap_or(0)
    }

    /// How many bytes a call puts on the stack.
    pub fn pushed(&self) -> u64 {
        if self.family == Family::X86 { self.word } else { 0 }
    }

    /// Where a function returns to that is entered with this stack pointer.
    pub fn return_address(&mut self, stack: u64) -> u64 {
        match self.family {
            Family::X86 => little_endian(&self.memory(stack, self.word as usize)),
            // The lowest bit tells the instruction set.
            _ => self.read(Register::Link).unwrap_or(0) & !1,
        }
    }

    /// Whether a trap changes the stack pointer, by pushing a frame or by changing banks.
    pub fn traps_move_stack(&self) -> bool {
        self.family == Family::X86 || self.is_arm32()
    }

    /// Where they do not: whether a return that seems to lead here was followed by a trap.
    pub fn is_vector_after_return(&mut self, address: u64) -> bool {
        let alignment = if self.family == Family::Arm { 128 } else { 4 };
        // The link register's upper half may hold a signature.
        address.is_multiple_of(alignment)
            && self.read(Register::Link).is_some_and(|link| link as u32 != address as u32)
    }

    /// At a trap's first instruction: the stack pointer of what it interrupted. Only RISC-V always
    /// keeps it; arm64 changes it if the code ran on SP_EL0.
    pub fn interrupted_stack(&mut self) -> Option<u64> {
        (self.family == Family::RiscV).then(|| self.stack_pointer())
    }

    fn is_arm32(&self) -> bool {
        self.family == Family::Arm && self.word == 4
    }

    fn has_arm32_status(&mut self, bits: u64) -> bool {
        self.is_arm32() && self.read(Register::Status).is_some_and(|status| status & bits != 0)
    }

    pub fn is_m_profile(&mut self) -> bool {
        self.has_arm32_status(M_PROFILE_THUMB)
    }

    /// On the M profile.
    pub fn is_in_handler(&mut self) -> bool {
        self.has_arm32_status(EXCEPTION_NUMBER)
    }

    pub fn is_thumb(&mut self) -> bool {
        self.has_arm32_status(THUMB | M_PROFILE_THUMB)
    }

    /// At a trap's first instruction: whether it came although they were off. Only RISC-V is asked,
    /// whose machine mode interrupts a kernel whatever its mask.
    pub fn were_interrupts_off(&mut self) -> bool {
        let registers = self.read(Register::Status).zip(self.read(Register::Extra));
        let Some((status, level)) = registers.filter(|_| self.family == Family::RiscV) else {
            return false;
        };
        let has = |bit: u32| status >> bit & 1 == 1;
        // By the level before the trap: MPIE, SIE and SPIE.
        match (level & 3, status >> 11 & 3) {
            (3, 3) => !has(7),
            (3, 1) => !has(1),
            (3, _) => false,
            _ => has(8) && !has(5),
        }
    }

    pub fn are_interrupts_off(&mut self) -> Option<bool> {
        let status = self.read(Register::Status)?;
        let is_m_profile = self.is_arm32() && status & M_PROFILE_THUMB != 0;
        let has = |bit: u32| status >> bit & 1 == 1;
        Some(match self.family {
            Family::X86 => !has(9),
            Family::Arm if is_m_profile => self.read(Register::Extra)? & 1 == 1,
            Family::Arm => has(7),
            Family::RiscV => match self.read(Register::Extra)? & 3 {
                0 => false,
                3 => !has(3),
                _ => !has(1),
            },
            Family::Other => return None,
        })
    }
}

impl Reader {
    fn of_stub(settings: &Settings, asked: Following, cpu: Cpu) -> Option<Self> {
        let (name, [stack, link, status]): (&CStr, _) = match (asked.family, asked.word) {
            (Family::X86, _) if settings.target == b"x86_64" => {
                (c"x86_cpu_gdb_read_register", [Some(7), None, Some(17)])
            }
            (Family::X86, _) => (c"x86_cpu_gdb_read_register", [Some(4), None, Some(9)]),
            (Family::Arm, 8) => (c"aarch64_cpu_gdb_read_register", [31, 30, 33].map(Some)),
            (Family::Arm, _) => (c"arm_cpu_gdb_read_register", [13, 14, 25].map(Some)),
            (Family::RiscV, _) => (c"riscv_cpu_gdb_read_register", [Some(2), Some(1), None]),
            (Family::Other, _) => return None,
        };
        // SAFETY: it has had that type since 5.0. The other only searches QEMU's list of CPUs.
        let (read, cpu) = unsafe {
            let read = mem::transmute::<*mut c_void, ReadRegister>(lookup(name)?);
            (read, (InternalApi::get()?.cpu)(cpu as c_int))
        };
        let (numbers, bytes) = ([stack, link, status, None], ByteArray::new(settings.qemu));
        (cpu.0 != 0).then_some(Self::Stub { cpu, read, numbers, bytes })
    }
}

/// Lends the machine of the CPU that is translating, whose index QEMU does not say.
pub fn with_translating<T>(
    settings: &Settings,
    asked: Following,
    work: impl FnOnce(&mut Machine) -> T,
) -> T {
    thread_local!(static OWN: RefCell<Option<Machine>> = const { RefCell::new(None) });
    OWN.with_borrow_mut(|own| {
        // SAFETY: this thread is translating.
        let machine = own.get_or_insert_with(|| unsafe { Machine::new(settings, asked, 0) });
        if let Some(Reader::Stub { cpu, .. }) = &mut machine.reader
            && let Some(current) = lookup(c"current_cpu")
        {
            // SAFETY: it is this thread's pointer to the CPU that it runs.
            *cpu = unsafe { current.cast::<Handle>().read() };
        }
        work(machine)
    })
}
