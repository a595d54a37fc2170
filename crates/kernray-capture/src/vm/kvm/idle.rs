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
    /// KVM polls for a while before it lets the thread sleep, and a sleeping thread may wait for a
    /// page. A CPU that was never started sleeps in real mode.
    pub fn is_halted(
        &mut self,
        registers: &Registers,
        slept: bool,
        memory: &mut dyn Memory,
    ) -> bool {
        let (pc, mut before) = (registers.pc, [0; 2]);
        if self.0.contains(&pc) {
            return true;
        }
        let is_real_mode = registers.stack_pointer().is_none();
        if is_real_mode || memory.read(RuntimeAddress(pc.0.wrapping_sub(2)), &mut before).is_err() {
            return slept;
        }
        let is_halted = before == [STI, HLT] || slept && before[1] == HLT;
        self.0.extend(Some(pc).filter(|_| is_halted && self.0.len() < MAX_SITES));
        is_halted
    }
}
