//! The local APIC, in xAPIC or x2APIC mode.

use super::machine::{Machine, Processor};

// In an interrupt command, a local vector table entry or an I/O APIC redirection entry.
pub const AS_NMI: u32 = 4 << 8;
pub const MASKED: u32 = 1 << 16;

const BASE_MSR: u32 = 0x1b;
const IS_X2APIC: u64 = 1 << 10;

// Registers, by their offset in xAPIC mode.
const ID: usize = 0x20;
const COMMAND: usize = 0x300;
const DESTINATION: usize = 0x310;
pub const COUNTER_ENTRY: usize = 0x340;

const SEND_PENDING: u32 = 1 << 12;
const ASSERT: u32 = 1 << 14;

/// Where it is mapped, or 0 in x2APIC mode.
#[derive(Clone, Copy)]
pub struct LocalApic(pub usize);

impl LocalApic {
    pub fn new(cpu: &impl Machine, address: usize) -> Self {
        Self(if cpu.read_msr(BASE_MSR) & IS_X2APIC == 0 { address } else { 0 })
    }

    pub fn write(self, cpu: &impl Machine, register: usize, value: u32) {
        match self.0 {
            0 => cpu.write_msr(msr(register), value.into()),
            base => cpu.write_memory(base + register, value),
        }
    }

    pub fn id(self, cpu: &Processor) -> u32 {
        match self.0 {
            0 => cpu.read_msr(msr(ID)) as u32,
            base => cpu.read_memory(base + ID) >> 24,
        }
    }

    pub fn send_nmi(self, cpu: &Processor, id: u32) {
        if self.0 == 0 {
            return cpu.write_msr(msr(COMMAND), u64::from(id) << 32 | u64::from(AS_NMI | ASSERT));
        }
        let wait = || while cpu.read_memory(self.0 + COMMAND) & SEND_PENDING != 0 {};
        // This may have interrupted the kernel between the two writes of an IPI of its own.
        let saved = cpu.read_memory(self.0 + DESTINATION);
        wait();
        self.write(cpu, DESTINATION, id << 24);
        self.write(cpu, COMMAND, AS_NMI | ASSERT);
        wait();
        self.write(cpu, DESTINATION, saved);
    }
}

fn msr(register: usize) -> u32 {
    0x800 + register as u32 / 16
}
