//! Names addresses that come with no recording. The given files are taken at their word, unless
//! the text around an address contradicts them.

mod by_name;
mod kernel;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use kernray_model::lookup::{FrameKind, Reference, Request, Response, SymbolicAddress, Symbolized};
use kernray_model::words::shell_word;
use kernray_model::{Arch, LinkAddress, Location, Note, Reason, RuntimeAddress};

use crate::bind::Companion;
use crate::bind::unrecorded::{Source, SourceId, Sources};
use crate::dwarf::SourceLocation;
use crate::{CodeImage, Search, Style};

/// A dump of registers may seem to have several program counters before its trace.
const RECENT_PCS: usize = 8;

pub struct Symbolizer {
    sources: Sources,
    style: Style,
    notes: Vec<Note>,
    recent_pcs: VecDeque<(SourceId, LinkAddress)>,
    /// Each file's release of Linux, once a text has given one to compare.
    releases: BTreeMap<SourceId, Option<String>>,
    /// The files that were asked for a trace's bare address before any offset was known.
    asked_without_offset: BTreeSet<SourceId>,
}

/// An address in one of the files.
struct Position {
    source: SourceId,
    address: LinkAddress,
    /// The real function's start, and its name in the file.
    start: LinkAddress,
    function: Vec<u8>,
    module: Option<String>,
    /// Of the function, as far as the file tells.
    size: u64,
}

/// Why there is no answer, in words.
struct Miss {
    reason: Reason,
    message: String,
    fix: String,
}

impl Miss {
    fn wrong_build(message: String) -> Self {
        let fix = "give the file of the very build that ran".into();
        Self { reason: Reason::WrongBuild, message, fix }
    }
}

impl Symbolizer {
    pub fn new(search: Search, style: Style) -> Self {
        let (sources, notes) = Sources::open(search);
        let (recent_pcs, releases, asked_without_offset) = Default::default();
        Self { sources, style, notes, recent_pcs, releases, asked_without_offset }
    }

    /// Of each kind of trouble, the first case.
    pub fn notes(&self) -> &[Note] {
        &self.notes
    }

    /// An answer to each request, or `None` for a pointer to data. Many at once cost much less
    /// than one after another.
    pub fn answer(&mut self, requests: &[&Request]) -> Vec<Option<Response>> {
        let mut by_source = BTreeMap::<SourceId, Vec<(usize, LinkAddress)>>::new();
        let mut answers = Vec::new();
        for (index, request) in requests.iter().enumerate() {
            answers.push(match (self.resolve(request), &request.reference) {
                (Ok((position, is_return)), _) => {
                    let is_after_call = is_return && position.address > position.start;
                    let inside = LinkAddress(position.address.0 - u64::from(is_after_call));
                    by_source.entry(position.source).or_default().push((index, inside));
                    Some(Ok(self.found(request, position)))
                }
                (Err(miss), Reference::Named(name))
                    if miss.reason == Reason::NoSymbols
                        && name.size.is_some()
                        && self.is_data(name) =>
                {
                    None
                }
                (Err(Miss { reason, message, fix }), _) => {
                    if request.is_certain
                        || reason == Reason::WrongBuild && request.kind != FrameKind::Plain
                    {
                        self.note(Note::warning(reason.code(), message).fix(fix));
                    }
                    Some(Err(reason))
                }
            });
        }
        for (source, asked) in by_source {
            let addresses: Vec<_> = asked.iter().map(|&(_, address)| address).collect();
            for ((index, _), location) in asked.into_iter().zip(self.locate(source, &addresses)) {
                if let Some(Ok(found)) = &mut answers[index] {
                    self.expand(found, location);
                }
            }
        }
        answers
    }

    /// With whether it is a return address.
    fn resolve(&mut self, request: &Request) -> Result<(Position, bool), Miss> {
        let may_return = !matches!(request.kind, FrameKind::Plain | FrameKind::Pc);
        let position = self.position(request, may_return)?;
        let at = (position.source, position.address);
        let is_return = match request.kind {
            FrameKind::Plain | FrameKind::Data => false,
            FrameKind::Pc => {
                self.recent_pcs.truncate(RECENT_PCS - 1);
                self.recent_pcs.push_front(at);
                false
            }
            FrameKind::Link => true,
            _ if self.recent_pcs.contains(&at) => false,
            FrameKind::Caller => true,
            FrameKind::Unsure { is_return } => self.follows_call(&position).unwrap_or(is_return),
        };
        // A function's first instruction is also the end of the one before it.
        Ok((
            if is_return == may_return { position } else { self.position(request, false)? },
            is_return,
        ))
    }

    fn follows_call(&self, position: &Position) -> Option<bool> {
        let bound = &self.sources[position.source].bound;
        [Companion::unmoved(&bound.file)].into_iter().chain(bound.dwarf()).find_map(|it| {
            CodeImage::new(it.file.clone(), None).follows_call(it.own_address(position.address))
        })
    }

    fn position(&mut self, request: &Request, is_return: bool) -> Result<Position, Miss> {
        let address = match &request.reference {
            Reference::Address(address) => *address,
            Reference::Named(name) => return self.by_name(name, &request.kernel),
        };
        let listed = self.at(address, request, is_return).or_else(|miss| {
            let mut stripped =
                self.arch().into_iter().flat_map(|it| it.strip_pointer_auth(address));
            stripped.find_map(|it| self.at(it, request, is_return).ok()).ok_or(miss)
        })?;
        // A kallsyms says where in a module it is, and the module's own file has the lines.
        if listed.module.is_none() || self.sources[listed.source].module.is_some() {
            return Ok(listed);
        }
        let offset = listed.address.0 - listed.start.0;
        let name = SymbolicAddress {
            function: String::from_utf8_lossy(&listed.function).into(),
            offset,
            size: Some(listed.size.max(offset)),
            module: listed.module.clone(),
            ..SymbolicAddress::default()
        };
        Ok(self.by_name(&name, &request.kernel).unwrap_or(listed))
    }

    fn arch(&mut self) -> Option<Arch> {
        self.sources.for_name(None).into_iter().find_map(|id| {
            let file = &self.sources[id].bound.file;
            Some(Arch { family: file.family()?, bits: file.bits? })
        })
    }

    fn at(
        &mut self,
        address: RuntimeAddress,
        request: &Request,
        is_return: bool,
    ) -> Result<Position, Miss> {
        let Request { kind, is_certain, kernel, .. } = request;
        let mut holders = self.sources.for_address(address);
        match kind {
            FrameKind::Data => holders.clear(),
            // Any small number would lie in a module that is taken to start at 0.
            FrameKind::Plain => {
                holders.retain(|&id| *is_certain || !self.sources[id].is_unplaced())
            }
            _ if kernel.offset.is_none() => self.asked_without_offset.extend(&holders),
            _ => {}
        }
        let position = |id: SourceId| {
            let Source { bound, module } = &self.sources[id];
            let thumb = bound.thumb_bit();
            let unmoved = RuntimeAddress(self.kaslr(id, kernel.offset).undo(address).0);
            let address = bound.link(Location::Absolute(unmoved))?.0 & !thumb;
            let find = |address: u64| bound.table().find(LinkAddress(address | thumb));
            let call = address.checked_sub(1).filter(|_| is_return).and_then(find);
            let hit = call.or_else(|| find(address))?;
            Some(Position {
                source: id,
                address: LinkAddress(address),
                start: LinkAddress(hit.start.0 & !thumb),
                function: hit.names().first()?.to_vec(),
                module: hit.module().map(String::from).or(module.clone()),
                size: hit.range().end.0 - hit.start.0,
            })
        };
        let mut positions: Vec<_> = holders.into_iter().filter_map(position).collect();
        let mut other_build = None;
        positions.retain(|it| {
            self.check_build(it.source, kernel, None)
                .map_err(|miss| other_build = Some(miss))
                .is_ok()
        });
        let mut positions = positions.into_iter();
        let Some(first) = positions.next() else {
            return Err(other_build.unwrap_or_else(|| Miss {
                reason: Reason::OutsideSymbols,
                message: format!("{address} lies in no function of the given files"),
                fix: "if the code ran elsewhere than it was linked for, add the distance, `FILE@+0xN`, \
                      or give the kallsyms of that boot".into(),
            }));
        };
        let offset = |position: &Position| position.address.0 - position.start.0;
        let Some(other) = positions.find(|other| offset(other) != offset(&first)) else {
            return Ok(first);
        };
        let [one, other] = [first, other].map(|it| self.sources[it.source].bound.file.path.clone());
        Err(Miss {
            reason: Reason::Ambiguous,
            message: format!(
                "{} and {} have different code at {address}",
                one.display(),
                other.display()
            ),
            fix: format!(
                "give only one, such as `--symbols-from {}`",
                shell_word(&one.to_string_lossy())
            ),
        })
    }

    fn found(&self, request: &Request, position: Position) -> Symbolized {
        let Position { source, address, start, function, module, .. } = position;
        let is_bare = matches!(request.reference, Reference::Address(_));
        let candidates = is_bare.then(|| self.sources[source].bound.candidates(start, address));
        let name = self.style.spell_several(candidates.flatten().unwrap_or(vec![&function])).0;
        Symbolized {
            address: match request.reference {
                Reference::Address(asked) => asked,
                Reference::Named { .. } => self.sources[source].shown(address),
            },
            offset: address.0 - start.0,
            module,
            frames: vec![(name, None)],
        }
    }

    fn locate(&mut self, source: SourceId, addresses: &[LinkAddress]) -> Vec<SourceLocation> {
        let bound = &self.sources[source].bound;
        let (locations, note) = match bound.dwarf() {
            Some(dwarf) => dwarf.locate(addresses.iter().copied()),
            None => {
                let message =
                    format!("{} has no debug information, so no lines", bound.file.path.display());
                let fix = "also give an ELF file that was compiled with `-g`, or its debug file";
                (Vec::new(), Some(Note::info("no-lines", message).fix(fix)))
            }
        };
        note.into_iter().for_each(|note| self.note(note));
        locations
    }

    fn expand(&self, found: &mut Symbolized, SourceLocation { inlined, line }: SourceLocation) {
        found.frames[0].1 = line;
        let shown = inlined.into_iter().filter(|_| self.style.inlines);
        let frames = shown
            .map(|(function, line)| (self.style.spell(vec![function.name.as_bytes()]).0, line));
        found.frames.splice(..0, frames);
    }

    fn note(&mut self, note: Note) {
        if !self.notes.iter().any(|known| (known.code, &known.fix) == (note.code, &note.fix)) {
            self.notes.push(note);
        }
    }
}
