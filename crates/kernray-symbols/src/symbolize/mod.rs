//! Names addresses that come with no recording. With nothing to check them against, the given
//! files are taken at their word.

mod by_name;

use std::collections::BTreeMap;

use kernray_model::lookup::{Reference, Request, Response, Symbolized};
use kernray_model::words::shell_word;
use kernray_model::{LinkAddress, Location, Note, Reason, RuntimeAddress};

use crate::bind::unrecorded::{Source, SourceId, Sources};
use crate::dwarf::SourceLocation;
use crate::{Search, Style};

pub struct Symbolizer {
    sources: Sources,
    style: Style,
    notes: Vec<Note>,
}

/// A place in one of the files.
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

impl Symbolizer {
    pub fn new(search: Search, style: Style) -> Self {
        let (sources, notes) = Sources::open(search);
        Self { sources, style, notes }
    }

    /// Of each kind of trouble, the first case.
    pub fn notes(&self) -> &[Note] {
        &self.notes
    }

    /// An answer to each question. Many at once cost much less than one after another.
    pub fn answer(&mut self, questions: &[&Request]) -> Vec<Response> {
        let mut by_source = BTreeMap::<SourceId, Vec<(usize, LinkAddress)>>::new();
        let mut answers = Vec::new();
        for (index, question) in questions.iter().enumerate() {
            answers.push(match self.position(question) {
                Ok(position) => {
                    let is_after_call = question.is_return && position.address > position.start;
                    let inside = LinkAddress(position.address.0 - u64::from(is_after_call));
                    by_source.entry(position.source).or_default().push((index, inside));
                    Ok(self.found(question, position))
                }
                Err(Miss { reason, message, fix }) => {
                    if question.is_certain {
                        self.note(Note::warning(reason.code(), message).fix(fix));
                    }
                    Err(reason)
                }
            });
        }
        for (source, asked) in by_source {
            let addresses: Vec<_> = asked.iter().map(|&(_, address)| address).collect();
            for ((index, _), location) in asked.into_iter().zip(self.locate(source, &addresses)) {
                if let Ok(found) = &mut answers[index] {
                    self.expand(found, location);
                }
            }
        }
        answers
    }

    fn position(&mut self, question: &Request) -> Result<Position, Miss> {
        let address = match &question.reference {
            Reference::Address(address) => *address,
            Reference::Named { function, offset, size, module } => {
                let module = module.as_deref();
                return by_name::find(
                    &mut self.sources,
                    function.as_bytes(),
                    *offset,
                    *size,
                    module,
                );
            }
        };
        let listed = self.at(address, question.is_return)?;
        // A kallsyms says where in a module it is, and the module's own file has the lines.
        let Position { function, module: Some(module), size, start, address, .. } = &listed else {
            return Ok(listed);
        };
        if self.sources[listed.source].module.is_some() {
            return Ok(listed);
        }
        let offset = address.0 - start.0;
        let size = Some(*size.max(&offset));
        Ok(by_name::find(&mut self.sources, function, offset, size, Some(module)).unwrap_or(listed))
    }

    fn at(&mut self, address: RuntimeAddress, is_return: bool) -> Result<Position, Miss> {
        let holders = self.sources.for_address(address);
        let position = |id: SourceId| {
            let Source { bound, module } = &self.sources[id];
            let thumb = bound.thumb_bit();
            let address = bound.link(Location::Absolute(address))?.0 & !thumb;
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
        let mut positions = holders.into_iter().filter_map(position);
        let Some(first) = positions.next() else {
            return Err(Miss {
                reason: Reason::OutsideSymbols,
                message: format!("{address} lies in no function of the given files"),
                fix: "if the code ran elsewhere than it was linked for, add the distance, `FILE@+0xN`, \
                      or give the kallsyms of that boot".into(),
            });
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

    fn found(&self, question: &Request, position: Position) -> Symbolized {
        let Position { source, address, start, function, module, .. } = position;
        let name = self.style.spell(vec![&function]).0;
        Symbolized {
            address: match question.reference {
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
