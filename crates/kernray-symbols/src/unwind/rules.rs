//! Finds what an image says about an address, once.

use std::hash::Hash;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock, PoisonError, RwLock};

use kernray_model::{Arch, LinkAddress};
use rustc_hash::FxHashMap;

use super::calls::{Call, Function, Reach, code_before, has_name_with};
use super::cfi::Cfi;
use super::exidx::ExceptionIndex;
use super::orc::Orc;
use super::rule::{Rule, Value};
use super::scan;
use crate::CodeImage;
use crate::arch::Isa;

const LONGEST_SCAN: u64 = 256 << 10;

#[derive(Default)]
pub struct Rules {
    tables: OnceLock<Tables>,
    points: Cache<CodePoint, UnwindInfo>,
    /// By a function's start, and whether it is Thumb code.
    reaches: Cache<(LinkAddress, bool), Reach>,
}

type Cache<K, V> = RwLock<FxHashMap<K, Arc<V>>>;

/// A frame's program counter, and how to read it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct CodePoint {
    pub address: LinkAddress,
    pub is_return: bool,
    pub is_thumb: bool,
}

pub(super) struct UnwindInfo {
    /// Worked out from the instructions. It is tried first.
    pub from_code: Option<Rule>,
    pub from_table: Option<Rule>,
    pub function: Option<Range<LinkAddress>>,
    pub is_entry_point: bool,
    pub is_trap_handler: bool,
    /// A part that the compiler split off, to which only an exception table may lead.
    pub is_cold_part: bool,
    /// For a return address whose code is at hand.
    pub call_site: Option<CallSite>,
}

pub(super) struct CallSite {
    /// The bytes before the return address, as the file has them.
    pub code: Vec<u8>,
    pub call: Option<Call>,
    /// The address is a function's first, as one that was put there by hand would be.
    pub starts_a_function: bool,
    /// The running code was seen to have another call here.
    pub is_patched: AtomicBool,
}

struct Tables {
    orc: Option<Orc>,
    cfi: Vec<Cfi>,
    exception_index: Option<ExceptionIndex>,
}

impl CodePoint {
    /// An address in the frame's function. A call that never returns may be its last instruction.
    pub fn inside(self) -> LinkAddress {
        LinkAddress(self.address.0.wrapping_sub(self.is_return.into()))
    }
}

impl Rules {
    /// For code that has no file to look for tables in.
    pub fn with(orc: Option<Orc>) -> Self {
        let tables = Tables { orc, cfi: Vec::new(), exception_index: None };
        Self { tables: tables.into(), ..Self::default() }
    }

    pub fn orc(&self) -> Option<&Orc> {
        self.tables.get()?.orc.as_ref()
    }

    pub fn prepare(&self, image: &CodeImage) {
        self.tables(image);
    }

    pub(super) fn at(&self, image: &CodeImage, arch: Arch, point: CodePoint) -> Arc<UnwindInfo> {
        cached(&self.points, point, || self.find(image, arch, point))
    }

    pub(super) fn reach(
        &self,
        image: &CodeImage,
        arch: Arch,
        start: LinkAddress,
        is_thumb: bool,
    ) -> Arc<Reach> {
        let function_at = |address| self.tables(image).function(image, address);
        let find = || Reach::of(image, Isa::of(arch, is_thumb), start, function_at);
        cached(&self.reaches, (start, is_thumb), find)
    }

    fn tables(&self, image: &CodeImage) -> &Tables {
        self.tables.get_or_init(|| {
            let orc = image.elves().find_map(Orc::read);
            // ORC covers all of a kernel, and unlike DWARF its assembly too.
            let cfi = image.elves().filter(|_| orc.is_none()).flat_map(Cfi::all_in).collect();
            Tables {
                orc,
                cfi,
                exception_index: image.elves().next().and_then(ExceptionIndex::read),
            }
        })
    }

    fn find(&self, image: &CodeImage, arch: Arch, point: CodePoint) -> UnwindInfo {
        let (tables, inside) = (self.tables(image), point.inside());
        let is_entry_point = is_entry_point(image, inside);
        let from_table = (signal_return(image, arch, point.address))
            .or_else(|| tables.rule(image, inside))
            .or(is_entry_point.then_some(Rule::OUTERMOST));
        let function = tables.function(image, inside).map(|function| function.range);
        let is_cold_part = has_name_with(image, inside, &[".cold"]);
        // Programs take no traps, and ORC describes them all.
        let is_trap_handler = !image.file().is_hosted()
            && tables.orc.is_none()
            && function.as_ref().is_some_and(|function| {
                self.reach(image, arch, function.start, point.is_thumb).is_trap_handler()
            });

        let cpu = arch.cpu();
        let has_link = cpu.is_some_and(|it| it.roles.link.is_some());
        let needs_code = match &from_table {
            // Where there is a link register, tables often leave out the prologue and epilogue.
            Some(rule) => has_link && rule.is_plain() && (!point.is_return || is_trap_handler),
            None if is_trap_handler && has_link => true,
            // Linux links its entry code's frames by frame pointer, in ways that no scan follows.
            // So its frame records serve better, unless their layout is in doubt.
            None => {
                !(point.is_return && image.file().os().has_entry_frames)
                    || cpu.is_some_and(|it| it.frame_records.len() > 1)
            }
        };
        let is_called = |start| from_table.is_none() || tables.is_frameless(start);
        let scanned =
            function.clone().filter(|it| needs_code && !is_cold_part && is_called(it.start));
        let from_code = scanned.and_then(|Range { start, end }| {
            let code = image.bytes(start, (end.0 - start.0).min(LONGEST_SCAN)).unwrap_or_default();
            let target = usize::try_from(point.address.0.checked_sub(start.0)?).ok()?;
            let state = scan::state_at(&code, arch, point.is_thumb, target, point.is_return)?;
            if is_trap_handler && has_link {
                state.trap_rule(cpu?.frame_records)
            } else {
                state.rule()
            }
        });
        let call_site = tables.call_site(image, Isa::of(arch, point.is_thumb), point, &function);
        UnwindInfo {
            from_code,
            from_table,
            function,
            is_entry_point,
            is_trap_handler,
            is_cold_part,
            call_site,
        }
    }
}

impl Tables {
    fn function(&self, image: &CodeImage, address: LinkAddress) -> Option<Function> {
        let described = self.cfi.iter().find_map(|cfi| cfi.function(address));
        described.map(|range| Function { range, has_size: true }).or_else(|| {
            let hit = image.table().find(address)?;
            Some(Function { range: hit.range(), has_size: hit.has_size() })
        })
    }

    /// Whether nothing is on the stack yet, as far as call-frame information says.
    fn is_frameless(&self, address: LinkAddress) -> bool {
        let rule = self.cfi.iter().find_map(|cfi| cfi.rule(address));
        rule.is_none_or(|rule| matches!(rule.cfa, Value::Sum(_, 0)))
    }

    fn rule(&self, image: &CodeImage, address: LinkAddress) -> Option<Rule> {
        (self.orc.as_ref().and_then(|orc| orc.rule(address)))
            .or_else(|| self.cfi.iter().find_map(|cfi| cfi.rule(address)))
            .or_else(|| self.exception_index.as_ref()?.rule(image.elves().next()?, address))
    }

    fn call_site(
        &self,
        image: &CodeImage,
        isa: &Isa,
        CodePoint { address, is_return, .. }: CodePoint,
        caller: &Option<Range<LinkAddress>>,
    ) -> Option<CallSite> {
        /// Go plants the address of a function's second instruction.
        const FIRST_INSTRUCTION: u64 = 4;
        let code = isa.decode.filter(|_| is_return).and_then(|_| code_before(image, address))?;
        // A call that is not yet relocated seems to lead into its own function.
        let is_unrelocated =
            |target| caller.as_ref().is_some_and(|it| it.start < target && target < it.end);
        let call = Call::at_end_of(&code, address, isa).map(|call| match call {
            Call::Direct(target) if !image.is_linked() || is_unrelocated(target) => Call::Indirect,
            call => call,
        });
        let start = self.function(image, address).map(|function| function.range.start);
        let starts_a_function = start.is_some_and(|it| address.0 - it.0 <= FIRST_INSTRUCTION);
        Some(CallSite { code, call, starts_a_function, is_patched: false.into() })
    }
}

impl CodeImage {
    /// Whether the instruction before an address is a call. `None` if the code is not at hand.
    pub fn follows_call(&self, address: LinkAddress) -> Option<bool> {
        let arch = self.arch()?;
        Isa::of(arch, false).decode?;
        let address = LinkAddress(address.0 & !u64::from(arch.has_thumb()));
        let code = code_before(self, address)?;
        // A pasted address may have lost its Thumb bit.
        let is_call = |is_thumb| Call::at_end_of(&code, address, Isa::of(arch, is_thumb)).is_some();
        Some(is_call(false) || is_call(true))
    }
}

fn cached<K: Eq + Hash, V>(cache: &Cache<K, V>, key: K, find: impl FnOnce() -> V) -> Arc<V> {
    if let Some(value) = cache.read().unwrap_or_else(PoisonError::into_inner).get(&key) {
        return value.clone();
    }
    let value = Arc::new(find());
    cache.write().unwrap_or_else(PoisonError::into_inner).entry(key).or_insert(value).clone()
}

/// The rule for the trampoline that a signal handler returns to.
fn signal_return(image: &CodeImage, arch: Arch, address: LinkAddress) -> Option<Rule> {
    let cpu = arch.cpu()?;
    let frame = cpu.signal_frame.as_ref()?;
    (image.bytes(address, frame.trampoline.len() as u64)? == frame.trampoline)
        .then(|| Rule::of_signal_frame(frame, cpu, arch.bits / 8))?
}

fn is_entry_point(image: &CodeImage, address: LinkAddress) -> bool {
    /// What is allowed for an entry point that has no symbol.
    const USUAL_LEN: u64 = 64;
    image.elves().next().is_some_and(|elf| match image.table().find(address) {
        Some(hit) => hit.range().contains(&elf.entry),
        None => address.0.wrapping_sub(elf.entry.0) < USUAL_LEN,
    })
}
