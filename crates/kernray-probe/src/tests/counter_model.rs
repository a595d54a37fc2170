//! A model of x86's counter registers, after Intel's SDM (volume 3, "Performance Monitoring") and
//! AMD's APM (volume 2, "Performance Monitoring Counters"), and what Linux's driver shows of
//! Zhaoxin's. It shares no constant with our driver.

use std::cell::RefCell;

use crate::x86::machine::Machine;

pub const APIC_PAGE: usize = 0xfee0_0000;
const MASKED: u64 = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Chip {
    /// The version of its architectural monitoring, and the bits in a counter.
    Intel(u32, u32),
    /// Its family, and whether it has PerfCtrExtCore and PerfMonV2.
    Amd(u32, bool, bool),
    /// Its vendor string, family and model.
    Zhaoxin(&'static [u8; 12], u32, u32),
}

#[derive(Debug)]
pub struct Model {
    pub chip: Chip,
    pub is_x2apic: bool,
    /// As under a hypervisor that offers no counters.
    pub ignores_writes: bool,
    /// CPUID 0xA's EBX.
    pub missing_events: u32,
    pub select: [u64; 2],
    pub count: [u64; 2],
    pub global_enable: u64,
    overflowed: u64,
    apic_entry: u64,
    /// What would have been a general-protection fault, or has no defined result.
    pub faults: Vec<String>,
}

enum Register {
    Select(usize),
    Count(usize),
    GlobalEnable,
    ClearOverflow,
    ApicBase,
    ApicEntry,
}

impl Model {
    pub fn new(chip: Chip) -> Self {
        Self {
            chip,
            is_x2apic: false,
            ignores_writes: false,
            missing_events: 0,
            select: [0; 2],
            count: [0; 2],
            global_enable: 0,
            overflowed: 0,
            apic_entry: MASKED,
            faults: Vec::new(),
        }
    }

    pub fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    /// One event with this code happens. Returns whether that raises an NMI.
    pub fn event(&mut self, code: u64) -> bool {
        let mut interrupts = false;
        for index in 0..2 {
            let (select, bit) = (self.select[index], 1 << index);
            let is_enabled =
                select >> 22 & 1 == 1 && (!self.has_globals() || self.global_enable & bit != 0);
            if is_enabled && select >> 16 & 3 == 3 && select & 0xf_ff84_ffff == code {
                self.count[index] = (self.count[index] + 1) & self.count_mask();
                if self.count[index] == 0 {
                    // An overflow that was never cleared raises nothing more.
                    interrupts |= select >> 20 & 1 == 1 && self.overflowed & bit == 0;
                    self.overflowed |= if self.has_globals() { bit } else { 0 };
                }
            }
        }
        let is_nmi = interrupts && self.apic_entry == 0b100 << 8;
        if is_nmi && !matches!(self.chip, Chip::Amd(..)) {
            self.apic_entry |= MASKED;
        }
        is_nmi
    }

    fn has_globals(&self) -> bool {
        matches!(self.chip, Chip::Intel(2.., _) | Chip::Amd(_, _, true) | Chip::Zhaoxin(..))
    }

    fn count_mask(&self) -> u64 {
        (1 << if let Chip::Intel(_, bits) = self.chip { bits } else { 48 }) - 1
    }

    fn cpuid(&mut self, leaf: u32) -> [u32; 4] {
        let name = |text: &[u8; 4]| u32::from_le_bytes(*text);
        match (self.chip, leaf) {
            (Chip::Intel(..), 0) => [0x16, name(b"Genu"), name(b"ntel"), name(b"ineI")],
            (Chip::Intel(version, bits), 0xa) => {
                [7 << 24 | bits << 16 | 2 << 8 | version, self.missing_events, 0, 0]
            }
            (Chip::Zhaoxin(vendor, ..), 0) => [0xd, name(vendor.first_chunk().unwrap()), 0, 0],
            (Chip::Zhaoxin(_, family, model), 1) => {
                [model >> 4 << 16 | family << 8 | (model & 15) << 4 | 1, 0, 0, 0]
            }
            (Chip::Zhaoxin(..), 0xa) => [7 << 24 | 48 << 16 | 4 << 8 | 2, 0, 0, 0],
            (Chip::Amd(..), 0) => [0xd, name(b"Auth"), name(b"cAMD"), name(b"enti")],
            (Chip::Amd(family, ..), 1) => {
                [family.min(15) << 8 | family.saturating_sub(15) << 20, 0, 0, 0]
            }
            (Chip::Amd(_, _, v2), 0x8000_0000) => {
                [if v2 { 0x8000_0028 } else { 0x8000_001e }, 0, 0, 0]
            }
            (Chip::Amd(_, extended, _), 0x8000_0001) => [0, 0, u32::from(extended) << 23, 0],
            (Chip::Amd(_, _, true), 0x8000_0022) => [1, 6, 0, 0],
            _ => {
                self.faults.push(format!("CPUID has no leaf {leaf:#x}"));
                [u32::MAX; 4]
            }
        }
    }

    fn register(&mut self, number: u32) -> Option<Register> {
        let index = |first: u32| (number - first) as usize;
        let chip = if let Chip::Zhaoxin(..) = self.chip { Chip::Intel(2, 48) } else { self.chip };
        Some(match (chip, number) {
            (_, 0x1b) => Register::ApicBase,
            (_, 0x834) if self.is_x2apic => Register::ApicEntry,
            (Chip::Intel(1.., _), 0x186..=0x187) => Register::Select(index(0x186)),
            (Chip::Intel(1.., _), 0xc1..=0xc2) => Register::Count(index(0xc1)),
            (Chip::Intel(2.., _), 0x38f) | (Chip::Amd(_, _, true), 0xc000_0301) => {
                Register::GlobalEnable
            }
            (Chip::Intel(2.., _), 0x390) | (Chip::Amd(_, _, true), 0xc000_0302) => {
                Register::ClearOverflow
            }
            (Chip::Amd(6.., ..), 0xc001_0000..=0xc001_0001) => Register::Select(index(0xc001_0000)),
            (Chip::Amd(6.., ..), 0xc001_0004..=0xc001_0005) => Register::Count(index(0xc001_0004)),
            (Chip::Amd(_, true, _), 0xc001_0200 | 0xc001_0202) => {
                Register::Select(index(0xc001_0200) / 2)
            }
            (Chip::Amd(_, true, _), 0xc001_0201 | 0xc001_0203) => {
                Register::Count(index(0xc001_0200) / 2)
            }
            _ => {
                self.faults.push(format!("there is no MSR {number:#x}"));
                return None;
            }
        })
    }

    fn read_msr(&mut self, number: u32) -> u64 {
        match self.register(number) {
            Some(Register::Select(index)) => self.select[index],
            Some(Register::Count(index)) => self.count[index],
            Some(Register::GlobalEnable) => self.global_enable,
            Some(Register::ApicBase) => {
                APIC_PAGE as u64 | 1 << 11 | u64::from(self.is_x2apic) << 10
            }
            _ => 0,
        }
    }

    fn write_msr(&mut self, number: u32, value: u64) {
        let is_intel = matches!(self.chip, Chip::Intel(..));
        match self.register(number) {
            _ if self.ignores_writes => {}
            Some(Register::Select(index)) if value >> if is_intel { 32 } else { 36 } == 0 => {
                self.select[index] = value
            }
            Some(Register::Count(index))
                if self.select[index] >> 22 & 1 == 0 && value >> 48 == 0 =>
            {
                self.count[index] =
                    if is_intel { value as i32 as u64 } else { value } & self.count_mask()
            }
            Some(Register::GlobalEnable) => self.global_enable = value,
            Some(Register::ClearOverflow) => self.overflowed &= !value,
            Some(Register::ApicEntry) => self.apic_entry = value,
            _ => self.faults.push(format!("MSR {number:#x} cannot take {value:#x} now")),
        }
    }
}

thread_local!(pub static MODEL: RefCell<Model> = RefCell::new(Model::new(Chip::Intel(0, 0))));

/// This thread's model: `struct machine` in `twin.c`.
#[repr(C)]
pub struct Modelled([*const (); 4]);

pub const MODELLED: Modelled = Modelled([
    cpuid as *const (),
    read_msr as *const (),
    write_msr as *const (),
    write_memory as *const (),
]);

extern "C" fn cpuid(leaf: u32, out: &mut [u32; 4]) {
    *out = MODELLED.cpuid(leaf);
}

extern "C" fn read_msr(number: u32) -> u64 {
    MODELLED.read_msr(number)
}

extern "C" fn write_msr(number: u32, value: u64) {
    MODELLED.write_msr(number, value);
}

extern "C" fn write_memory(address: usize, value: u32) {
    MODELLED.write_memory(address, value);
}

impl Machine for Modelled {
    fn cpuid(&self, leaf: u32) -> [u32; 4] {
        MODEL.with_borrow_mut(|model| model.cpuid(leaf))
    }

    fn read_msr(&self, number: u32) -> u64 {
        MODEL.with_borrow_mut(|model| model.read_msr(number))
    }

    fn write_msr(&self, number: u32, value: u64) {
        MODEL.with_borrow_mut(|model| model.write_msr(number, value));
    }

    fn write_memory(&self, address: usize, value: u32) {
        MODEL.with_borrow_mut(|model| match address == APIC_PAGE + 0x340 && !model.is_x2apic {
            true => model.apic_entry = value.into(),
            false => model.faults.push(format!("there is nothing at {address:#x}")),
        });
    }
}
