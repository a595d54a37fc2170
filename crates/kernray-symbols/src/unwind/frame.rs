//! One frame of a stack, and the proof that another called it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use kernray_model::unwind::{Memory, Registers};
use kernray_model::{LinkAddress, RuntimeAddress, Shift};

use super::calls::{Call, LONGEST_CALL};
use super::rule::Rule;
use super::rules::{CallSite, CodePoint, UnwindInfo};
use crate::CodeImage;
use crate::arch::Isa;
use crate::os::PAGE;

/// What lies at an address.
#[derive(Clone, Copy)]
pub enum Code<'a> {
    Known(&'a CodeImage, LinkAddress),
    WithoutFile,
    Unmapped,
}

pub type Locate<'a, 'b> = &'b dyn Fn(RuntimeAddress) -> Code<'a>;

pub struct Frame<'a> {
    pub registers: Registers,
    pub is_return: bool,
    /// Its frame pointer came out of a frame record, so it is not a general register in other use.
    pub is_chained: bool,
    pub is_in_code: bool,
    pub known: Option<KnownCode<'a>>,
}

pub struct KnownCode<'a> {
    pub image: &'a CodeImage,
    point: CodePoint,
    pub(super) info: Arc<UnwindInfo>,
}

impl<'a> Frame<'a> {
    pub fn new(mut registers: Registers, is_return: bool, locate: Locate<'a, '_>) -> Self {
        let Registers { arch, is_thumb, .. } = registers;
        registers.pc.0 &= !u64::from(arch.has_thumb());
        // A call that never returns may be the last instruction of its image.
        let back = u64::from(is_return);
        let locate = |pc: RuntimeAddress| locate(RuntimeAddress(pc.0.wrapping_sub(back)));
        let mut code = locate(registers.pc);
        if matches!(code, Code::Unmapped) && is_return {
            let mut stripped = arch.strip_pointer_auth(registers.pc);
            let usual = stripped.clone().next().unwrap_or(registers.pc);
            registers.pc =
                stripped.find(|&pc| !matches!(locate(pc), Code::Unmapped)).unwrap_or(usual);
            code = locate(registers.pc);
        }
        let known = match code {
            Code::Known(image, inside) => {
                let address = LinkAddress(inside.0.wrapping_add(back));
                let point = CodePoint { address, is_return, is_thumb };
                Some(KnownCode { image, point, info: image.rules.at(image, arch, point) })
            }
            Code::WithoutFile | Code::Unmapped => None,
        };
        let is_in_code = !matches!(code, Code::Unmapped);
        Self { registers, is_return, is_chained: false, is_in_code, known }
    }

    pub fn is_entry_point(&self) -> bool {
        self.known.as_ref().is_some_and(|code| code.info.is_entry_point)
    }

    pub fn is_trap_handler(&self) -> bool {
        self.known.as_ref().is_some_and(|code| code.info.is_trap_handler)
    }

    /// As is usual for a task's first function, which then needs no return address.
    pub fn never_returns(&self) -> bool {
        let Registers { arch, is_thumb, .. } = self.registers;
        self.known.as_ref().is_some_and(|KnownCode { image, info, .. }| {
            let reach = |start| image.rules.reach(image, arch, start, is_thumb);
            info.function.as_ref().is_some_and(|it| reach(it.start).never_returns())
        })
    }

    /// A trap handler is jumped to on a fresh stack, with any junk for a return address.
    pub fn is_above_stack(&self) -> bool {
        self.registers.stack_pointer().is_some_and(|top| top.0.is_multiple_of(PAGE))
    }

    /// A task starts with the address of an exit hook for its return address.
    pub fn starts_a_function(&self) -> bool {
        self.call_site().is_some_and(|site| site.starts_a_function)
    }

    /// Whether the bytes before its return address are at hand, and can be decoded. Zeros only
    /// keep the place of code.
    pub fn has_code(&self) -> bool {
        self.call_site().is_some_and(|site| site.code.iter().any(|&byte| byte != 0))
    }

    pub fn follows_a_call(&self) -> bool {
        self.call_site().is_some_and(|site| site.call.is_some())
    }

    pub fn calls_directly(&self) -> bool {
        self.call_site().is_some_and(|site| matches!(site.call, Some(Call::Direct(_))))
    }

    /// Whether it was stopped where the frame pointer is still its caller's. With a link register,
    /// a walk may have made up for that.
    pub fn lacks_frame_record(&self) -> bool {
        let roles = self.registers.arch.cpu().map(|cpu| cpu.roles);
        let roles = roles.filter(|roles| roles.link.is_none() && !self.is_return);
        roles.zip(self.rule()).is_some_and(|(roles, rule)| {
            rule.restored.iter().all(|(register, _)| *register != roles.frame)
        })
    }

    /// Whether its own rule has no use for the frame-pointer register.
    pub fn omits_frame_pointer(&self, register: u8) -> bool {
        self.rule().is_some_and(|rule| !rule.is_based_on(register))
    }

    fn rule(&self) -> Option<&Rule> {
        let info = &self.known.as_ref()?.info;
        info.from_code.as_ref().or(info.from_table.as_ref())
    }

    pub fn function_start(&self) -> Option<RuntimeAddress> {
        Some(self.at_run_time(self.known.as_ref()?.info.function.as_ref()?.start))
    }

    /// Where its direct call leads, and the return addresses of all the calls that are made there.
    pub fn called_code(&self) -> Option<(RuntimeAddress, Vec<RuntimeAddress>)> {
        let Call::Direct(target) = self.call_site()?.call? else { return None };
        let (image, Registers { arch, is_thumb, .. }) =
            (self.known.as_ref()?.image, self.registers);
        let reach = image.rules.reach(image, arch, target, is_thumb);
        let return_addresses = reach.return_addresses.iter().map(|&it| self.at_run_time(it));
        Some((self.at_run_time(target), return_addresses.collect()))
    }

    /// For an address in the same image.
    fn at_run_time(&self, address: LinkAddress) -> RuntimeAddress {
        let own = self.known.as_ref().map_or(address, |code| code.point.address);
        Shift::between(own, self.registers.pc).apply(address)
    }

    fn call_site(&self) -> Option<&CallSite> {
        self.known.as_ref()?.info.call_site.as_ref()
    }

    /// Whether this frame's return address can be that of a call which led to `callee`.
    pub fn has_called(&self, callee: &Frame, by_table: bool, memory: &mut dyn Memory) -> bool {
        // These are entered without a call, so their return address is stale unless proved.
        let needs_proof = callee.is_entry_point() || callee.is_trap_handler();
        let (Some(code), Some(site)) = (&self.known, self.call_site()) else {
            return self.is_in_code && !needs_proof;
        };
        // Linux's entry code sets return addresses by hand, and its tables describe those.
        let has_entry_frames = code.image.file().os().has_entry_frames;
        if has_entry_frames && !needs_proof && (by_table || site.starts_a_function) {
            return true;
        }
        let is_plausible = match site.call {
            Some(Call::Direct(target)) => match self.reaches(code, target, callee) {
                Some(true) => return true,
                // A call to a traced function may go on in a generated trampoline.
                verdict => verdict.is_none() || has_entry_frames && callee.known.is_none(),
            },
            // A function that never returns need not save its link register before a call.
            Some(Call::Indirect) => !(code.is_in_function_of(callee) && callee.never_returns()),
            // The return from a signal handler.
            None => code.info.from_table.as_ref().is_some_and(|rule| rule.is_interrupt),
        };
        !needs_proof && (is_plausible || self.is_patched(site, memory))
    }

    /// Whether a call to `target` leads to `callee`. `None` if only an unknown jump could.
    fn reaches(&self, code: &KnownCode, target: LinkAddress, callee: &Frame) -> Option<bool> {
        let callee = callee.known.as_ref().filter(|it| std::ptr::eq(it.image, code.image));
        if callee.and_then(|it| it.info.function.as_ref()).is_some_and(|it| it.contains(&target)) {
            return Some(true);
        }
        let Registers { arch, is_thumb, .. } = self.registers;
        let reach = code.image.rules.reach(code.image, arch, target, is_thumb);
        let is_reached = callee.is_some_and(|it| reach.contains(it.point.inside()));
        let is_unknown = reach.is_open || callee.is_some_and(|it| it.info.is_cold_part);
        (is_reached || !is_unknown).then_some(is_reached)
    }

    /// Whether the running code has a call here that the file has not.
    fn is_patched(&self, site: &CallSite, memory: &mut dyn Memory) -> bool {
        if site.is_patched.load(Relaxed) {
            return true;
        }
        let Registers { arch, pc, is_thumb, .. } = self.registers;
        let code = &mut [0; LONGEST_CALL][..site.code.len()];
        let is_read =
            memory.read(RuntimeAddress(pc.0.wrapping_sub(code.len() as u64)), code).is_ok();
        let call = Call::at_end_of(code, LinkAddress(0), Isa::of(arch, is_thumb));
        let is_patched = is_read && *code != *site.code && call.is_some();
        site.is_patched.store(is_patched, Relaxed);
        is_patched
    }
}

impl KnownCode<'_> {
    fn is_in_function_of(&self, other: &Frame) -> bool {
        other.known.as_ref().is_some_and(|it| it.info.function == self.info.function)
    }
}
