//! Turns a sample's addresses into frames.

use kernray_model::{Arch, Detail, Frame, MachineId, Mode, Place, RuntimeAddress};

use super::abi::{marker, misc};
use super::cursor::Endian;
use super::history::{HOST, History, Thread};
use super::scan::DeferredChains;

/// Everything that decides what an address in one sample means.
pub struct Scene<'a> {
    pub history: &'a History,
    pub thread: &'a Thread,
    pub time: u64,
    pub detail: &'a Detail,
}

/// Whose addresses these are.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Context {
    machine: MachineId,
    mode: Mode,
}

impl Scene<'_> {
    /// The interrupted instruction.
    #[inline]
    pub fn leaf(&self, cpumode: u16, address: u64) -> Option<Frame> {
        Some(self.frame(self.context(cpumode)?, address, false))
    }

    /// Adds the callers to a stack that holds its leaf.
    #[inline]
    pub fn add_callers(
        &self,
        stack: &mut Vec<Frame>,
        chain: &[[u8; 8]],
        endian: Endian,
        deferred: &DeferredChains,
    ) {
        let Some(&Frame { machine, mode, .. }) = stack.first() else { return };
        let sampled = Context { machine, mode };
        let (mut context, mut is_return) = (sampled, false);
        let (mut words, mut may_defer) = (chain.iter(), true);
        while let Some(word) = words.next().map(|&word| endian.u64(word)) {
            if word < marker::LOWEST {
                // A chain begins with the leaf again, or with where the interrupt caught up with it.
                let repeats_leaf = !is_return && context == sampled && stack.len() == 1;
                if !repeats_leaf && word != 0 {
                    stack.push(self.caller(context, word, is_return));
                }
                is_return = true;
                continue;
            }
            let cpumode = match word {
                marker::KERNEL => misc::KERNEL,
                marker::USER => misc::USER,
                marker::USER_DEFERRED if std::mem::take(&mut may_defer) => {
                    words = words
                        .next()
                        .map_or(&[][..], |&cookie| deferred.get(endian.u64(cookie), self.time))
                        .iter();
                    misc::USER
                }
                marker::HYPERVISOR => misc::HYPERVISOR,
                marker::GUEST_KERNEL => misc::GUEST_KERNEL,
                marker::GUEST_USER => misc::GUEST_USER,
                _ => continue,
            };
            let Some(next) = self.context(cpumode) else { return };
            (context, is_return) = (next, false);
        }
    }

    #[inline]
    fn context(&self, cpumode: u16) -> Option<Context> {
        let (machine, mode) = match cpumode {
            misc::KERNEL => (HOST, Mode::Kernel),
            misc::USER => (HOST, Mode::User),
            misc::HYPERVISOR => (HOST, Mode::Hypervisor),
            misc::GUEST_KERNEL => (self.history.guest(self.thread.pid)?, Mode::Kernel),
            misc::GUEST_USER => (self.history.guest(self.thread.pid)?, Mode::User),
            _ => (HOST, Mode::Unknown),
        };
        Some(Context { machine, mode })
    }

    #[inline(always)]
    fn caller(&self, context: Context, address: u64, is_return: bool) -> Frame {
        let frame = self.frame(context, address, is_return);
        let is_stray = context == Context { machine: HOST, mode: Mode::User }
            && matches!(frame.place, Place::Bare(_));
        if is_stray && !self.detail.stray_callers {
            return Frame { place: Place::Bare(RuntimeAddress(0)), ..frame };
        }
        frame
    }

    // Called from afar, it would pass each frame through memory, at several times the cost.
    #[inline(always)]
    fn frame(&self, Context { machine, mode }: Context, address: u64, is_return: bool) -> Frame {
        let (address, history) = (RuntimeAddress(address), self.history);
        let in_process = if machine == HOST { mode == Mode::User } else { self.detail.guest_code };
        let place = if in_process {
            match history.place_in_process(self.thread, address, self.time) {
                Place::Bare(_) if is_return => self.place_signed(address),
                place => place,
            }
        } else if machine != HOST || mode == Mode::Kernel {
            // A guest's recorded mode may be stale, so all of its addresses are tried as the kernel's.
            let is_signed = is_return && address.0 >> 48 != 0xffff && self.is_arm64();
            let address =
                RuntimeAddress(if is_signed { address.0 | 0xffff << 48 } else { address.0 });
            history.place_in_kernel(machine, address, self.time)
        } else {
            Place::Bare(address)
        };
        Frame { machine, place, mode, is_return }
    }

    fn is_arm64(&self) -> bool {
        self.history.machines[HOST].arch == Some(Arch::ARM64)
    }

    /// On arm64 a return address may carry a signature above its 48 or 39 bits of address.
    #[cold]
    fn place_signed(&self, address: RuntimeAddress) -> Place {
        let widths = if self.is_arm64() { &[48, 39][..] } else { &[] };
        let stripped = widths.iter().map(|width| RuntimeAddress(address.0 & ((1 << width) - 1)));
        let mut places =
            stripped.map(|address| self.history.place_in_process(self.thread, address, self.time));
        places.find(|place| place.image().is_some()).unwrap_or(Place::Bare(address))
    }
}
