//! Looks up each of an object's frames, once.

use std::ops::Range;

use kernray_model::{
    Excerpt, Family, Frame, FrameId, Function, FunctionId, Jagged, LinkAddress, Mode, Note, Object,
    ObjectId, Reason, Recording, ResolvedFrame, SymbolizedFrame,
};
use rustc_hash::FxHashMap;

use super::Style;
use super::functions::{Functions, RawFunction};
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
    let seen = recording.code.get(&object.machine).map_or(&[][..], Vec::as_slice);
    let is_target = recording.is_target(object.machine);
    let mut namer = Namer { family, seen, ..Namer::default() };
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
        let is_sure = frame.mode != Mode::Unknown && is_target;
        let mode = mode.filter(|_| !is_sure).unwrap_or(frame.mode);
        let (usual, if_interrupted) = match symbols {
            Symbols::Lacking => (unnamed(Reason::NoSymbols), None),
            Symbols::Withheld(reason) => (unnamed(*reason), None),
            Symbols::Function { name, start } => {
                let function =
                    namer.function(LinkAddress(start.0), || (vec![name.as_bytes()], false));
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

    notes.extend(namer.note_on_shared_code(object, style));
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
    found: Vec<RawFunction<'a>>,
    by_start: FxHashMap<LinkAddress, FunctionId>,
    in_overlays: FxHashMap<(LinkAddress, Vec<&'a [u8]>), FunctionId>,
    /// The symbols of the first function that may be several.
    possibly_folded: Option<Vec<&'a [u8]>>,
    /// The code that the machine was seen to run.
    seen: &'a [Excerpt],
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
        let back = u64::from(frame.is_return);
        let instruction = address.map(|address| LinkAddress(address.wrapping_sub(back)));
        if let Some(hits) = instruction.and_then(|it| bound.overlaid_at(it, self.seen)) {
            return (found(self.in_overlays(&hits), back), None);
        }
        if !frame.is_return {
            let function = address.and_then(|it| self.at(bound, LinkAddress(it | thumb)));
            return (found(function, 0), None);
        }
        // A call that never returns can be its function's last instruction.
        let call = find(address.map(|address| address.wrapping_sub(1)));
        match find(address).filter(|hit| Some(hit.start.0 & !thumb) == address) {
            None => (found(self.of(bound, call), 1), None),
            Some(entered) if is_returned_into(entered, call, bound) => {
                (found(self.of(bound, Some(entered)), 0), None)
            }
            entered => (found(self.of(bound, call), 1), Some(found(self.of(bound, entered), 0))),
        }
    }

    /// The function at an address, and its start.
    fn at(
        &mut self,
        bound: &'a BoundFile,
        address: LinkAddress,
    ) -> Option<(FunctionId, LinkAddress)> {
        if !self.latest.0.contains(&address) {
            self.latest = (bound.table().alike(address), self.of(bound, bound.find(address)));
        }
        self.latest.1
    }

    fn of(&mut self, bound: &BoundFile, hit: Option<Hit<'a>>) -> Option<(FunctionId, LinkAddress)> {
        let (hit, known) = (hit?, self.found.len());
        let symbols = || bound.folded(hit).map_or_else(|| (hit.names(), false), |all| (all, true));
        let function = self.function(hit.start, symbols);
        if self.found.len() > known && self.possibly_folded.is_none() {
            self.possibly_folded = bound.possibly_folded(hit);
        }
        Some((function, hit.start))
    }

    fn function(
        &mut self,
        start: LinkAddress,
        symbols: impl FnOnce() -> (Vec<&'a [u8]>, bool),
    ) -> FunctionId {
        *self.by_start.entry(start).or_insert_with(|| {
            let (symbols, is_several) = symbols();
            self.found.push(RawFunction { start, symbols, is_several });
            (self.found.len() - 1).into()
        })
    }

    /// One function for all of the `hits`, which are in different overlays.
    fn in_overlays(&mut self, hits: &[Hit<'a>]) -> Option<(FunctionId, LinkAddress)> {
        let (start, is_several) = (hits.iter().map(|hit| hit.start).max()?, hits.len() > 1);
        let names =
            |hit: &Hit<'a>| hit.names().into_iter().take(if is_several { 1 } else { usize::MAX });
        let symbols: Vec<_> = hits.iter().flat_map(names).collect();
        let function = self.in_overlays.entry((start, symbols.clone())).or_insert_with(|| {
            self.found.push(RawFunction { start, symbols, is_several });
            (self.found.len() - 1).into()
        });
        Some((*function, start))
    }

    fn note_on_shared_code(&self, object: &Object, style: Style) -> Option<Note> {
        let several = self.found.iter().find(|it| it.is_several).map(|it| &it.symbols);
        let name = style.spell_several(several.or(self.possibly_folded.as_ref())?.clone()).0;
        let (cause, fix) = match several {
            None => (
                "has several names for one address, as aliases or as folded identical functions",
                "compile with `-g`, which tells them apart, or link with `--icf=none`",
            ),
            Some(_) if self.in_overlays.is_empty() => (
                "has identical functions that the linker folded into one",
                "link with `--icf=none`",
            ),
            Some(_) => (
                "has overlays, which take turns at the same addresses",
                "link the overlay that matters at addresses of its own",
            ),
        };
        let message = format!("{} {cause}, so some samples may be of {name}", object.name);
        Some(Note::info("shared-code", message).fix(fix))
    }
}

/// Whether a caller's address at the very start of a function belongs to that function: nothing
/// before it can have called, or it is a trampoline that is entered by a return.
fn is_returned_into(entered: Hit, call: Option<Hit>, bound: &BoundFile) -> bool {
    let is_padding = |hit: Hit| hit.names().into_iter().all(linux::is_function_padding);
    call.map_or(!bound.is_stripped, is_padding)
        || entered.names().into_iter().any(linux::is_return_trampoline)
}
