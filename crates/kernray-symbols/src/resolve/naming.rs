//! Looks up each of an object's frames, once.

use std::ops::Range;

use kernray_model::{
    Family, Frame, FrameId, Function, FunctionId, Jagged, LinkAddress, Mode, Note, Object,
    ObjectId, Reason, Recording, ResolvedFrame, Role, SymbolizedFrame,
};
use rustc_hash::FxHashMap;

use super::Style;
use super::claim::{Claim, Placed, Symbols};
use super::functions::Functions;
use crate::dwarf::SourceLocation;
use crate::table::Hit;

/// A claim after naming. Its ids count from 0, until it is joined with the others.
pub struct Named {
    pub object: Object,
    pub functions: Vec<Function>,
    pub frames: Vec<FrameId>,
    /// Callers' addresses that are the very start of a function. Such a one may have been
    /// interrupted there, and be no return address at all. Only the stack can tell.
    pub in_doubt: Vec<FrameId>,
    /// For each of `frames`, and then for each of `in_doubt` if it was interrupted.
    pub spots: Spots,
    /// The sites' reason is yet to be found, among the object's trials.
    pub is_lacking: bool,
    pub notes: Vec<Note>,
}

#[derive(Default)]
pub struct Spots {
    pub sites: Jagged<SymbolizedFrame>,
    pub meanings: Vec<ResolvedFrame>,
}

impl Spots {
    /// Frames come in order of address, so each is mostly in the spot of the one before.
    fn push(&mut self, sites: &[SymbolizedFrame], offset: u32) {
        if self.sites.last() != Some(sites) {
            self.sites.push(sites.iter().cloned());
        }
        self.meanings.push(ResolvedFrame { chain: (self.sites.len() - 1).into(), offset });
    }

    /// With each frame's line and inlined functions.
    fn expand(
        &self,
        functions: &mut Functions,
        locations: impl Iterator<Item = Option<SourceLocation>>,
    ) -> Self {
        let (mut spots, mut sites) = (Self::default(), Vec::new());
        for (meaning, location) in self.meanings.iter().zip(locations) {
            let real = self.sites.get(meaning.chain.index())[0].clone();
            sites.clear();
            sites.extend(functions.expand(real, location.unwrap_or_default()));
            spots.push(&sites, meaning.offset);
        }
        spots
    }
}

/// A frame's real function.
struct Found {
    site: SymbolizedFrame,
    offset: u64,
    /// An address inside the frame's instruction, if it has a function.
    instruction: Option<LinkAddress>,
}

pub fn name(claim: Claim, recording: &Recording, style: Style) -> Named {
    let Claim { object, mut frames, mode, symbols, mut notes } = claim;
    frames.sort();
    let family = recording.machines.iter().find_map(|machine| machine.arch).map(|arch| arch.family);
    let mut namer = Namer {
        family,
        latest: Default::default(),
        found: Vec::new(),
        by_start: FxHashMap::default(),
    };
    let with_dwarf = match &symbols {
        Symbols::Placed(placed) if style.needs_dwarf() => Some(placed).zip(placed.dwarf_file()),
        _ => None,
    };
    let (mut spots, mut instructions, mut doubts) = (Spots::default(), Vec::new(), Vec::new());
    let mut keep = |Found { site, offset, instruction }| {
        spots.push(&[site], u32::try_from(offset).unwrap_or(u32::MAX));
        instructions.extend(with_dwarf.map(|_| instruction));
    };
    for &id in &frames {
        let frame = recording.frames[id];
        // A target read its mode from the processor itself.
        let is_sure =
            frame.mode != Mode::Unknown && recording.machines[frame.machine].role == Role::Target;
        let frame = Frame { mode: mode.filter(|_| !is_sure).unwrap_or(frame.mode), ..frame };
        let (usual, if_interrupted) = match &symbols {
            Symbols::Lacking => (unnamed(&frame, Reason::NoSymbols), None),
            Symbols::Withheld(reason) => (unnamed(&frame, *reason), None),
            Symbols::Function { name, start } => {
                let function = namer.function(LinkAddress(start.0), || vec![name.as_bytes()]);
                let offset = frame.location.number().wrapping_sub(start.0);
                (Found { site: site(&frame, Ok(function)), offset, instruction: None }, None)
            }
            Symbols::Placed(placed) => namer.look_up(placed, &frame),
        };
        keep(usual);
        doubts.extend(if_interrupted.map(|other| (id, other)));
    }
    let in_doubt = doubts.iter().map(|&(id, _)| id).collect();
    doubts.into_iter().for_each(|(_, other)| keep(other));

    let (mut functions, ids) = Functions::spell(namer.found, style);
    for site in spots.sites.items_mut() {
        site.function = site.function.map(|found| ids[found.index()]);
    }
    if let Some((placed, file)) = with_dwarf {
        let (locations, flaw) =
            placed.locate(&Vec::from_iter(instructions.iter().flatten().copied()));
        notes.extend(flaw.map(|flaw| flaw.note(&file.path)));
        let mut locations = locations.into_iter();
        let locations = instructions.iter().map(|it| it.and_then(|_| locations.next()));
        spots = spots.expand(&mut functions, locations);
    }
    let is_lacking = matches!(symbols, Symbols::Lacking);
    Named { object, functions: functions.list, frames, in_doubt, spots, is_lacking, notes }
}

fn unnamed(frame: &Frame, reason: Reason) -> Found {
    Found { site: site(frame, Err(reason)), offset: 0, instruction: None }
}

fn site(frame: &Frame, function: Result<FunctionId, Reason>) -> SymbolizedFrame {
    SymbolizedFrame { object: ObjectId::default(), mode: frame.mode, function, line: None }
}

struct Namer<'a> {
    family: Option<Family>,
    /// The last answer of [`Self::at`], with the addresses that it holds for.
    latest: (Range<LinkAddress>, Option<(FunctionId, LinkAddress)>),
    /// Each function's start and symbols.
    found: Vec<(LinkAddress, Vec<&'a [u8]>)>,
    by_start: FxHashMap<LinkAddress, FunctionId>,
}

impl<'a> Namer<'a> {
    fn look_up(&mut self, placed: &'a Placed, frame: &Frame) -> (Found, Option<Found>) {
        // Thumb code has odd return addresses, and in some lists odd symbols too.
        let thumb = u64::from(placed.file.family().or(self.family) == Some(Family::Arm));
        let address = placed.link(frame.location).map(|address| address.0 & !thumb);
        let find = |address: Option<u64>| placed.find(LinkAddress(address? | thumb));
        let found = |function: Option<(FunctionId, LinkAddress)>, back| match function.zip(address)
        {
            Some(((function, start), address)) => Found {
                site: site(frame, Ok(function)),
                offset: address.wrapping_sub(start.0 & !thumb),
                instruction: Some(LinkAddress(address.wrapping_sub(back))),
            },
            None if placed.is_stripped => unnamed(frame, Reason::Stripped),
            None => unnamed(frame, Reason::OutsideSymbols),
        };
        if !frame.is_return {
            return (
                found(address.and_then(|it| self.at(placed, LinkAddress(it | thumb))), 0),
                None,
            );
        }
        // A call that never returns can be its function's last instruction.
        let call = find(address.map(|address| address.wrapping_sub(1)));
        match find(address).filter(|hit| Some(hit.start.0 & !thumb) == address) {
            None => (found(self.of(call), 1), None),
            Some(entered) if is_returned_into(entered, call, placed) => {
                (found(self.of(Some(entered)), 0), None)
            }
            entered => (found(self.of(call), 1), Some(found(self.of(entered), 0))),
        }
    }

    /// The function at an address, and its start.
    fn at(
        &mut self,
        placed: &'a Placed,
        address: LinkAddress,
    ) -> Option<(FunctionId, LinkAddress)> {
        if !self.latest.0.contains(&address) {
            self.latest = (placed.table().alike(address), self.of(placed.find(address)));
        }
        self.latest.1
    }

    fn of(&mut self, hit: Option<Hit<'a>>) -> Option<(FunctionId, LinkAddress)> {
        hit.map(|hit| (self.function(hit.start, || hit.names()), hit.start))
    }

    fn function(
        &mut self,
        start: LinkAddress,
        symbols: impl FnOnce() -> Vec<&'a [u8]>,
    ) -> FunctionId {
        *self.by_start.entry(start).or_insert_with(|| {
            self.found.push((start, symbols()));
            (self.found.len() - 1).into()
        })
    }
}

/// Whether a caller's address at the very start of a function belongs to that function: nothing
/// before it can have called, or it is one whose address is planted as a return address.
fn is_returned_into(entered: Hit, call: Option<Hit>, placed: &Placed) -> bool {
    const PLANTED: [&str; 8] = [
        "ret_fast_syscall",
        "ret_from_",
        "ret_to_user",
        "sys_trace_return",
        "return_to_handler",
        "trampoline",
        "restore_rt",
        "sigreturn",
    ];
    let is_padding = |hit: Hit| {
        hit.names().iter().all(|name| name.starts_with(b"__pfx_") || name.starts_with(b"__cfi_"))
    };
    let is_planted = |name: &&[u8]| {
        PLANTED.iter().any(|part| memchr::memmem::find(name, part.as_bytes()).is_some())
    };
    call.map_or(!placed.is_stripped, is_padding) || entered.names().iter().any(is_planted)
}

/// Whether a function is where a kernel takes an interrupt or exception, so that the frame after
/// it in a stack is the interrupted instruction.
pub fn is_interrupt_entry(name: &str) -> bool {
    const ENTRIES: [&str; 10] = [
        "asm_",
        "el1h_64_",
        "el1_irq",
        "__irq_svc",
        "__dabt_svc",
        "apic_timer_interrupt",
        "ret_from_intr",
        "handle_exception",
        "ext_int_handler",
        "io_int_handler",
    ];
    ENTRIES.iter().any(|entry| name.starts_with(entry))
}
