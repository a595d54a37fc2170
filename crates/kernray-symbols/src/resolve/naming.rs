//! Looks up each of an object's frames, once.

use std::ops::Range;

use kernray_model::{
    Family, Frame, FrameId, Function, FunctionId, Jagged, LinkAddress, Mode, Note, Object,
    ObjectId, Reason, Recording, ResolvedFrame, Role, SymbolizedFrame,
};
use rustc_hash::FxHashMap;

use super::Style;
use super::functions::Functions;
use crate::bind::{Binding, BoundFile, Symbols};
use crate::dwarf::SourceLocation;
use crate::os::linux;
use crate::table::Hit;

/// A binding after naming. Its ids count from 0, until it is joined with the others.
pub struct Named {
    pub object: Object,
    pub functions: Vec<Function>,
    pub frames: Vec<FrameId>,
    /// Callers' addresses that are the very start of a function. Such a one may have been
    /// interrupted there, and be no return address at all. Only the stack can tell.
    pub at_entry: Vec<FrameId>,
    /// For each of `frames`, and then for each of `at_entry` if it was interrupted.
    pub chains: Chains,
    /// The reason is yet to be found, among the object's trials.
    pub is_lacking: bool,
    pub notes: Vec<Note>,
}

#[derive(Default)]
pub struct Chains {
    pub list: Jagged<SymbolizedFrame>,
    pub frames: Vec<ResolvedFrame>,
}

impl Chains {
    /// Frames come in order of address, so each is mostly in the chain of the one before.
    fn push(&mut self, chain: &[SymbolizedFrame], offset: u32) {
        if self.list.last() != Some(chain) {
            self.list.push(chain.iter().cloned());
        }
        self.frames.push(ResolvedFrame { chain: (self.list.len() - 1).into(), offset });
    }

    /// With each frame's line and inlined functions.
    fn expand(
        &self,
        functions: &mut Functions,
        locations: impl Iterator<Item = Option<SourceLocation>>,
    ) -> Self {
        let (mut chains, mut chain) = (Self::default(), Vec::new());
        for (frame, location) in self.frames.iter().zip(locations) {
            let real = self.list.get(frame.chain.index())[0].clone();
            chain.clear();
            chain.extend(functions.expand(real, location.unwrap_or_default()));
            chains.push(&chain, frame.offset);
        }
        chains
    }
}

/// A frame's real function.
struct Lookup {
    function: Result<FunctionId, Reason>,
    offset: u64,
    /// An address inside the frame's instruction, if it has a function.
    instruction: Option<LinkAddress>,
}

pub fn name(binding: &Binding, recording: &Recording, style: Style) -> Named {
    let Binding { object, mode, symbols, .. } = binding;
    let (mut frames, mut notes) = (binding.frames.clone(), binding.notes.clone());
    frames.sort();
    let family = recording.machines.iter().find_map(|machine| machine.arch).map(|arch| arch.family);
    let mut namer = Namer { family, ..Namer::default() };
    let dwarf = binding.file().filter(|_| style.needs_dwarf()).and_then(BoundFile::dwarf);
    let (mut chains, mut instructions, mut at_entries) =
        (Chains::default(), Vec::new(), Vec::new());
    let mut keep = |mode: Mode, Lookup { function, offset, instruction }| {
        let symbolized =
            SymbolizedFrame { object: ObjectId::default(), mode, function, line: None };
        chains.push(&[symbolized], u32::try_from(offset).unwrap_or(u32::MAX));
        instructions.extend(dwarf.as_ref().map(|_| instruction));
    };
    for &id in &frames {
        let frame = recording.frames[id];
        // A target read its mode from the processor itself.
        let is_sure =
            frame.mode != Mode::Unknown && recording.machines[frame.machine].role == Role::Target;
        let mode = mode.filter(|_| !is_sure).unwrap_or(frame.mode);
        let (usual, if_interrupted) = match symbols {
            Symbols::Lacking => (unnamed(Reason::NoSymbols), None),
            Symbols::Withheld(reason) => (unnamed(*reason), None),
            Symbols::Function { name, start } => {
                let function = namer.function(LinkAddress(start.0), || vec![name.as_bytes()]);
                let offset = frame.location.number().wrapping_sub(start.0);
                (Lookup { function: Ok(function), offset, instruction: None }, None)
            }
            Symbols::File(bound) => namer.look_up(bound, &frame),
        };
        keep(mode, usual);
        at_entries.extend(if_interrupted.map(|other| (id, mode, other)));
    }
    let at_entry = at_entries.iter().map(|&(id, ..)| id).collect();
    at_entries.into_iter().for_each(|(_, mode, other)| keep(mode, other));

    let (mut functions, ids) = Functions::spell(namer.found, style);
    for symbolized in chains.list.items_mut() {
        symbolized.function = symbolized.function.map(|found| ids[found.index()]);
    }
    if let Some(dwarf) = dwarf {
        let (locations, flaw) = dwarf.locate(instructions.iter().flatten().copied());
        notes.extend(flaw);
        let mut locations = locations.into_iter();
        let locations = instructions.iter().map(|it| it.and_then(|_| locations.next()));
        chains = chains.expand(&mut functions, locations);
    }
    let (object, is_lacking) = (object.clone(), matches!(symbols, Symbols::Lacking));
    Named { object, functions: functions.list, frames, at_entry, chains, is_lacking, notes }
}

fn unnamed(reason: Reason) -> Lookup {
    Lookup { function: Err(reason), offset: 0, instruction: None }
}

#[derive(Default)]
struct Namer<'a> {
    family: Option<Family>,
    /// The last answer of [`Self::at`], with the addresses that it holds for.
    latest: (Range<LinkAddress>, Option<(FunctionId, LinkAddress)>),
    /// Each function's start and symbols.
    found: Vec<(LinkAddress, Vec<&'a [u8]>)>,
    by_start: FxHashMap<LinkAddress, FunctionId>,
}

impl<'a> Namer<'a> {
    fn look_up(&mut self, bound: &'a BoundFile, frame: &Frame) -> (Lookup, Option<Lookup>) {
        let thumb = bound.file.family().or(self.family).map_or(0, Family::thumb_bit);
        let address = bound.link(frame.location).map(|address| address.0 & !thumb);
        let find = |address: Option<u64>| bound.find(LinkAddress(address? | thumb));
        let found = |function: Option<(FunctionId, LinkAddress)>, back| match function.zip(address)
        {
            Some(((function, start), address)) => Lookup {
                function: Ok(function),
                offset: address.wrapping_sub(start.0 & !thumb),
                instruction: Some(LinkAddress(address.wrapping_sub(back))),
            },
            None if bound.is_stripped => unnamed(Reason::Stripped),
            None => unnamed(Reason::OutsideSymbols),
        };
        if !frame.is_return {
            let function = address.and_then(|it| self.at(bound, LinkAddress(it | thumb)));
            return (found(function, 0), None);
        }
        // A call that never returns can be its function's last instruction.
        let call = find(address.map(|address| address.wrapping_sub(1)));
        match find(address).filter(|hit| Some(hit.start.0 & !thumb) == address) {
            None => (found(self.of(call), 1), None),
            Some(entered) if is_returned_into(entered, call, bound) => {
                (found(self.of(Some(entered)), 0), None)
            }
            entered => (found(self.of(call), 1), Some(found(self.of(entered), 0))),
        }
    }

    /// The function at an address, and its start.
    fn at(
        &mut self,
        bound: &'a BoundFile,
        address: LinkAddress,
    ) -> Option<(FunctionId, LinkAddress)> {
        if !self.latest.0.contains(&address) {
            self.latest = (bound.table().alike(address), self.of(bound.find(address)));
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
/// before it can have called, or it is a trampoline that is entered by a return.
fn is_returned_into(entered: Hit, call: Option<Hit>, bound: &BoundFile) -> bool {
    let is_padding = |hit: Hit| hit.names().into_iter().all(linux::is_function_padding);
    call.map_or(!bound.is_stripped, is_padding)
        || entered.names().into_iter().any(linux::is_return_trampoline)
}
