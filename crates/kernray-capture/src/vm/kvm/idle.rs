//! Tells whether a vCPU that was in KVM had halted, which its registers do not say.

use kernray_model::RuntimeAddress;
use kernray_model::unwind::{Memory, Registers};
use rustc_hash::FxHashSet;

const HLT: u8 = 0xf4;
const STI: u8 = 0xfb;
const MAX_SITES: usize = 1024;

/// The addresses that follow a `hlt`. That byte alone proves nothing: it ends other instructions too.
#[derive(Default)]
pub struct HaltSites(FxHashSet<RuntimeAddress>);

impl HaltSites {
    /// A thread that slept may also have waited for a page, or been woken just now. A CPU that was
    /// never started sleeps in real mode.
    pub fn is_halted(
        &mut self,
        registers: &Registers,
        has_slept: bool,
        memory: &mut dyn Memory,
    ) -> bool {
        self.0.contains(&registers.pc)
            || has_slept && self.learn(registers, &[HLT], memory).unwrap_or(true)
    }

    /// KVM polls for a while before it lets the thread sleep, and a guest may be allowed to halt the
    /// CPU itself. This finds the usual way to halt without a sleep, and needs no pause.
    pub fn look(&mut self, registers: &Registers, memory: &mut dyn Memory) {
        self.learn(registers, &[STI, HLT], memory);
    }

    /// Whether the program counter follows this code. `None` if that cannot be read.
    fn learn(
        &mut self,
        registers: &Registers,
        code: &[u8],
        memory: &mut dyn Memory,
    ) -> Option<bool> {
        let (pc, mut before) = (registers.pc, vec![0; code.len()]);
        registers.stack_pointer()?;
        memory.read(RuntimeAddress(pc.0.wrapping_sub(code.len() as u64)), &mut before).ok()?;
        self.0.extend((before == code && self.0.len() < MAX_SITES).then_some(pc));
        Some(before == code)
    }
}
