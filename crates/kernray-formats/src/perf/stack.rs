//! Turns a sample's addresses into frames.

use kernray_model::{
    Arch, Detail, Frame, Location, MachineId, Mapping, Mode, PackedFrame, RuntimeAddress,
};

use super::abi::{marker, misc};
use super::cursor::Endian;
use super::history::{HOST, History, Thread};
use super::scan::DeferredChains;

/// Finds where the addresses of one sample lay.
pub struct Locator<'a> {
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

impl Locator<'_> {
    /// The interrupted instruction.
    #[inline(always)]
    pub fn leaf(&self, cpumode: u16, address: u64) -> Option<PackedFrame> {
        let context = self.context(cpumode)?;
        let (address, mapping) = self.find(context, address, false);
        Some(context.frame(address, mapping, false).into())
    }

    #[inline(always)]
    pub fn add_callers(
        &self,
        leaf: PackedFrame,
        callers: &mut Vec<PackedFrame>,
        chain: &[[u8; 8]],
        endian: Endian,
        deferred: &DeferredChains,
    ) {
        let Frame { machine, mode, .. } = leaf.unpack();
        let sampled = Context { machine, mode };
        let (mut context, mut is_return) = (sampled, false);
        let (mut words, mut may_defer) = (chain.iter(), true);
        let mut interrupted = RuntimeAddress(0);
        while let Some(mut word) = words.next().map(|&word| endian.u64(word)) {
            if word < marker::LOWEST {
                if !is_return {
                    interrupted = RuntimeAddress(word);
                } else if context.mode != Mode::User
                    && let Some(arch) = self.arch()
                {
                    word = arch.strip_pointer_auth_near(RuntimeAddress(word), interrupted).0;
                }
                // A chain begins with the leaf again, or with where the interrupt skidded to.
                let repeats_leaf = !is_return && context == sampled && callers.is_empty();
                if !repeats_leaf && word != 0 {
                    callers.push(self.caller(context, word, is_return));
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

    #[inline(always)]
    fn context(&self, cpumode: u16) -> Option<Context> {
        // Two predictable tests are quicker than a jump through a table.
        match cpumode {
            misc::KERNEL => Some(Context { machine: HOST, mode: Mode::Kernel }),
            misc::USER => Some(Context { machine: HOST, mode: Mode::User }),
            _ => Self::other_context(self.history, self.thread.pid, cpumode),
        }
    }

    #[inline(never)]
    fn other_context(history: &History, pid: i32, cpumode: u16) -> Option<Context> {
        let (machine, mode) = match cpumode {
            misc::HYPERVISOR => (HOST, Mode::Hypervisor),
            misc::GUEST_KERNEL => (history.guest(pid)?, Mode::Kernel),
            misc::GUEST_USER => (history.guest(pid)?, Mode::User),
            _ => (HOST, Mode::Unknown),
        };
        Some(Context { machine, mode })
    }

    #[inline(always)]
    fn caller(&self, context: Context, address: u64, is_return: bool) -> PackedFrame {
        let (address, mapping) = self.find(context, address, is_return);
        let frame = context.frame(address, mapping, is_return);
        if frame.is_stray() && !self.detail.stray_callers { frame.at_zero() } else { frame }.into()
    }

    /// The address, with a program's pointer-authentication bits stripped, and what lay there.
    // Unless inlined, it returns its result through memory, at several times the cost.
    #[inline(always)]
    fn find(
        &self,
        context: Context,
        address: u64,
        is_return: bool,
    ) -> (RuntimeAddress, Option<&Mapping>) {
        let (Context { machine, mode }, history) = (context, self.history);
        let in_process = if machine == HOST { mode == Mode::User } else { self.detail.guest_code };
        if in_process {
            let address = RuntimeAddress(address);
            match history.in_process(self.thread, address, self.time) {
                None if is_return && self.arch().is_some_and(Arch::has_pointer_auth) => {
                    self.find_signed(address)
                }
                mapping => (address, mapping),
            }
        } else if machine != HOST || mode == Mode::Kernel {
            // A guest's recorded mode may be stale, so all of its addresses are tried as the kernel's.
            let address = RuntimeAddress(address);
            (address, history.in_kernel(machine, address, self.time))
        } else {
            (RuntimeAddress(address), None)
        }
    }

    fn arch(&self) -> Option<Arch> {
        self.history.machines[HOST].arch
    }

    #[cold]
    fn find_signed(&self, signed: RuntimeAddress) -> (RuntimeAddress, Option<&Mapping>) {
        let mut stripped =
            self.arch().into_iter().flat_map(|it| it.strip_linux_pointer_auth(signed));
        let find = |it| Some((it, Some(self.history.in_process(self.thread, it, self.time)?)));
        stripped.find_map(find).unwrap_or((signed, None))
    }

    pub fn location_in_process(&self, address: RuntimeAddress) -> Location {
        location(address, self.history.in_process(self.thread, address, self.time))
    }
}

impl Context {
    #[inline(always)]
    fn frame(self, address: RuntimeAddress, mapping: Option<&Mapping>, is_return: bool) -> Frame {
        Frame {
            machine: self.machine,
            location: location(address, mapping),
            mode: self.mode,
            is_return,
        }
    }
}

#[inline(always)]
fn location(address: RuntimeAddress, mapping: Option<&Mapping>) -> Location {
    mapping.map_or(Location::Absolute(address), |mapping| mapping.location(address))
}
