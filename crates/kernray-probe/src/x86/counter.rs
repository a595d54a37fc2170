//! Intel's architectural performance counters, Zhaoxin's variant of them, and AMD's core counters.

use core::arch::asm;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU8, AtomicUsize};

use super::apic::{AS_NMI, COUNTER_ENTRY, LocalApic, MASKED};
use super::machine::{Machine, Processor};
use crate::sampling::{check_period, clamp_period};
use crate::{Event, Sampling, Unavailable};

// The bits of an event-select register, which all vendors share.
const USER_AND_KERNEL: u64 = 3 << 16;
const INTERRUPT: u64 = 1 << 20;
const ENABLE: u64 = 1 << 22;
/// What a raw event may set: event, unit mask, edge, invert and threshold.
const RAW_BITS: u64 = 0xff84_ffff;
const AMD_HIGH_EVENT_BITS: u64 = 0xf << 32;

// In CPUID's signature: family 7, models 0x1b and 0x3b.
const FAMILY_AND_MODEL: u32 = 0xf_0ff0;
const ZHAOXIN_ZXD: u32 = 0x1_07b0;
const ZHAOXIN_ZXE: u32 = 0x3_07b0;

/// A performance counter on every CPU that starts it. Make it a `static`.
///
/// This has been tested against a model of the registers, and never on hardware.
#[derive(Debug)]
pub struct Counter {
    event: Event,
    /// 0 if it only counts.
    period: u32,
    take_over: bool,
    /// An index into `LAYOUTS`; past its end until a CPU has started.
    layout: AtomicU8,
    /// A [`LocalApic`].
    apic: AtomicUsize,
}

/// The MSRs of one kind of processor.
struct Layout {
    select: u32,
    count: u32,
    /// From one counter's registers to the next's.
    stride: u32,
    /// What a count may be loaded with. Intel takes 32 bits and extends their sign.
    loadable: u64,
    /// The registers with a bit for each counter that enable it, and that clear its overflow.
    global: Option<(u32, u32)>,
}

const INTEL: Layout =
    Layout { select: 0x186, count: 0xc1, stride: 1, loadable: 0xffff_ffff, global: None };
const AMD: Layout = Layout {
    select: 0xc001_0200,
    count: 0xc001_0201,
    stride: 2,
    loadable: (1 << 48) - 1,
    global: None,
};
const LAYOUTS: [Layout; 6] = [
    INTEL,
    Layout { global: Some((0x38f, 0x390)), ..INTEL },
    Layout { select: 0xc001_0000, count: 0xc001_0004, stride: 1, ..AMD },
    AMD,
    Layout { global: Some((0xc000_0301, 0xc000_0302)), ..AMD },
    Layout { global: Some((0x38f, 0x390)), loadable: (1 << 48) - 1, ..INTEL },
];

impl Counter {
    /// Raises an NMI after every `period` events, which must be below 2³¹. It uses counter 0.
    pub const fn sampling(event: Event, period: u32) -> Self {
        Self { period: clamp_period(period), ..Self::counting(event) }
    }

    /// Only counts, to be [read](Self::read) around a region. It uses counter 1.
    pub const fn counting(event: Event) -> Self {
        let (layout, apic) = (AtomicU8::new(u8::MAX), AtomicUsize::new(0));
        Self { event, period: 0, take_over: false, layout, apic }
    }

    /// Starts even if the counter is running, where it would otherwise be
    /// [`InUse`](Unavailable::InUse). Firmware or an earlier boot may have left it so.
    pub const fn take_over(self) -> Self {
        Self { take_over: true, ..self }
    }

    /// Starts it on this CPU.
    ///
    /// # Safety
    /// This and all later calls are made in ring 0. For sampling, the local APIC is enabled and,
    /// unless it is in x2APIC mode, mapped at `apic`; and the kernel is ready for NMIs.
    pub unsafe fn start(&self, apic: usize) -> Result<Sampling, Unavailable> {
        // SAFETY: the caller's promise; CPUID tells which registers exist.
        self.start_on(&unsafe { Processor::new() }, apic)
    }

    /// Call it in the NMI. If this counter raised it, this starts the next period and says so.
    #[inline]
    pub fn acknowledge(&self) -> bool {
        // SAFETY: nothing is touched unless `start` has succeeded.
        self.acknowledge_on(&unsafe { Processor::new() })
    }

    /// This CPU's count, of which at least the low 40 bits are valid.
    #[inline]
    pub fn read(&self) -> u64 {
        // SAFETY: as in `acknowledge`; the fences keep a region's instructions inside it.
        unsafe {
            asm!("lfence", options(nostack));
            let count = self.read_on(&Processor::new());
            asm!("lfence", options(nostack));
            count
        }
    }

    /// Stops it on this CPU. One NMI may still be on its way.
    pub fn stop(&self) {
        // SAFETY: as in `acknowledge`.
        self.stop_on(&unsafe { Processor::new() });
    }

    pub(crate) fn start_on(
        &self,
        cpu: &impl Machine,
        apic: usize,
    ) -> Result<Sampling, Unavailable> {
        check_period(self.event, self.period)?;
        let (kind, event) = identify(cpu, self.event)?;
        let layout = LAYOUTS.get(usize::from(kind)).ok_or(Unavailable::NoCounters)?;
        let (select, count) = self.registers(layout);
        if cpu.read_msr(select) & ENABLE != 0 {
            if !self.take_over {
                return Err(Unavailable::InUse);
            }
            cpu.write_msr(select, 0);
        }
        // A hypervisor without counters ignores writes to their registers.
        cpu.write_msr(count, 0x5a5a);
        if cpu.read_msr(count) != 0x5a5a {
            return Err(Unavailable::NoCounters);
        }
        let is_sampling = self.period != 0;
        if is_sampling {
            self.apic.store(LocalApic::new(cpu, apic).0, Relaxed);
        }
        self.layout.store(kind, Release);
        self.reload(cpu, layout);
        if let Some((enable, _)) = layout.global {
            cpu.write_msr(enable, cpu.read_msr(enable) | 1 << self.index());
        }
        let interrupt = if is_sampling { INTERRUPT } else { 0 };
        cpu.write_msr(select, event | USER_AND_KERNEL | interrupt | ENABLE);
        Ok(Sampling::counter(self.event, self.period).non_maskable())
    }

    pub(crate) fn acknowledge_on(&self, cpu: &impl Machine) -> bool {
        let Some(layout) = self.layout().filter(|_| self.period != 0) else { return false };
        let (select, count) = self.registers(layout);
        let selected = cpu.read_msr(select);
        // The count starts below zero, and every counter has at least 40 bits.
        if selected & ENABLE == 0 || cpu.read_msr(count) & 1 << 39 != 0 {
            return false;
        }
        // KVM latches a new count only when the counter is enabled.
        cpu.write_msr(select, selected & !ENABLE);
        self.reload(cpu, layout);
        cpu.write_msr(select, selected);
        true
    }

    pub(crate) fn read_on(&self, cpu: &impl Machine) -> u64 {
        self.layout().map_or(0, |layout| cpu.read_msr(self.registers(layout).1))
    }

    pub(crate) fn stop_on(&self, cpu: &impl Machine) {
        if let Some(layout) = self.layout() {
            cpu.write_msr(self.registers(layout).0, 0);
            self.route(cpu, AS_NMI | MASKED);
        }
    }

    fn reload(&self, cpu: &impl Machine, layout: &Layout) {
        let count = u64::from(self.period).wrapping_neg() & layout.loadable;
        cpu.write_msr(self.registers(layout).1, count);
        if let Some((_, clear_overflow)) = layout.global {
            cpu.write_msr(clear_overflow, 1 << self.index());
        }
        // Intel masks the entry each time that it delivers.
        self.route(cpu, AS_NMI);
    }

    fn route(&self, cpu: &impl Machine, entry: u32) {
        if self.period != 0 {
            LocalApic(self.apic.load(Relaxed)).write(cpu, COUNTER_ENTRY, entry);
        }
    }

    fn layout(&self) -> Option<&'static Layout> {
        LAYOUTS.get(usize::from(self.layout.load(Acquire)))
    }

    fn index(&self) -> u32 {
        (self.period == 0).into()
    }

    /// The event-select and count registers.
    fn registers(&self, layout: &Layout) -> (u32, u32) {
        let offset = self.index() * layout.stride;
        (layout.select + offset, layout.count + offset)
    }
}

/// The processor's index in `LAYOUTS`, and its code for the event.
fn identify(cpu: &impl Machine, event: Event) -> Result<(u8, u64), Unavailable> {
    let [leaves, vendor, ..] = cpu.cpuid(0);
    match &vendor.to_le_bytes() {
        b"Auth" | b"Hygo" => identify_amd(cpu, event),
        _ if leaves < 0xa => Err(Unavailable::NoCounters),
        b"Cent" | b"  Sh" => identify_zhaoxin(cpu, event),
        _ => identify_intel(cpu, event),
    }
}

fn identify_intel(cpu: &impl Machine, event: Event) -> Result<(u8, u64), Unavailable> {
    let [eax, missing, ..] = cpu.cpuid(0xa);
    let [version, counters, bits, events] = eax.to_le_bytes();
    if version == 0 || counters < 2 || bits < 40 {
        return Err(Unavailable::NoCounters);
    }
    let listed = |number: u8, code| {
        (number < events && missing >> number & 1 == 0)
            .then_some(code)
            .ok_or(Unavailable::NoSuchEvent)
    };
    let code = match event {
        Event::Cycles => listed(0, 0x003c)?,
        Event::Instructions => listed(1, 0x00c0)?,
        Event::CacheMisses => listed(4, 0x412e)?,
        Event::BranchMisses => listed(6, 0x00c5)?,
        Event::Raw(code) if code & !RAW_BITS == 0 => code,
        Event::Raw(_) => return Err(Unavailable::NoSuchEvent),
    };
    Ok(((version >= 2).into(), code))
}

/// Its registers are Intel's, but counts are loaded at full width, and the event codes are its own.
fn identify_zhaoxin(cpu: &impl Machine, event: Event) -> Result<(u8, u64), Unavailable> {
    let branch_misses = match cpu.cpuid(1)[0] & FAMILY_AND_MODEL {
        ZHAOXIN_ZXD => 0x0709,
        ZHAOXIN_ZXE => 0x0029,
        _ => return Err(Unavailable::NoCounters),
    };
    let code = match event {
        Event::Cycles => 0x0082,
        Event::Instructions => 0x00c0,
        Event::CacheMisses => 0x051a,
        Event::BranchMisses => branch_misses,
        Event::Raw(code) => code,
    };
    match identify_intel(cpu, Event::Raw(code))? {
        (1, code) => Ok((5, code)),
        _ => Err(Unavailable::NoCounters),
    }
}

fn identify_amd(cpu: &impl Machine, event: Event) -> Result<(u8, u64), Unavailable> {
    let signature = cpu.cpuid(1)[0];
    let family = (signature >> 8 & 0xf) + (signature >> 20 & 0xff);
    let last_leaf = cpu.cpuid(0x8000_0000)[0];
    let kind = match () {
        () if family < 6 => return Err(Unavailable::NoCounters),
        () if last_leaf >= 0x8000_0022 && cpu.cpuid(0x8000_0022)[0] & 1 != 0 => 4,
        () if last_leaf >= 0x8000_0001 && cpu.cpuid(0x8000_0001)[2] & 1 << 23 != 0 => 3,
        () => 2,
    };
    let code = match event {
        Event::Cycles => 0x0076,
        Event::Instructions => 0x00c0,
        Event::CacheMisses if family >= 0x17 => 0x0964,
        Event::CacheMisses => 0x077e,
        Event::BranchMisses => 0x00c3,
        Event::Raw(code) if code & !(RAW_BITS | AMD_HIGH_EVENT_BITS) == 0 => code,
        Event::Raw(_) => return Err(Unavailable::NoSuchEvent),
    };
    Ok((kind, code))
}
