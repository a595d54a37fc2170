//! Where a label ends. With no size it would reach to the next symbol, across any data and any code
//! whose symbols were stripped.

use std::ops::Range;

use gimli::{BaseAddresses, CieOrFde, EhFrame, UnwindSection};
use kernray_model::LinkAddress;
use object::elf;
use rustc_hash::FxHashSet;

use super::Elf;
use super::arm::{Content, ContentMap};
use crate::arch::Isa;
use crate::arch::instruction::Flow;

const LONGEST_SCAN: u64 = 64 << 10;

pub struct LabelEnds<'a> {
    file: &'a Elf,
    content: ContentMap,
    /// Where variables start among the code.
    variables: FxHashSet<u64>,
    /// The functions that `.eh_frame` describes, which stripping leaves.
    fdes: Vec<Range<u64>>,
    /// It has compiled functions, but neither a local symbol nor DWARF.
    is_stripped: bool,
}

impl<'a> LabelEnds<'a> {
    /// `sources` are all the files that give `file` its symbols.
    pub fn new(file: &'a Elf, sources: &[&Elf]) -> Self {
        let (mut variables, mut has_sizes, mut has_locals) = (FxHashSet::default(), false, false);
        for source in sources {
            has_locals |= source.debug_section(".debug_info").is_some();
            let Some(table) = source.symbol_table() else { continue };
            source.map_symbols(table, |symbol| {
                let is_in_code = symbol.section.is_some_and(|section| section.is_code());
                let is_variable = symbol.kind == elf::STT_OBJECT && symbol.size > 0;
                variables.extend((is_variable && is_in_code).then_some(symbol.value));
                has_sizes |= symbol.kind == elf::STT_FUNC && symbol.size > 0;
                has_locals |= symbol.binding == elf::STB_LOCAL
                    && !symbol.name.is_empty()
                    && !matches!(symbol.kind, elf::STT_FILE | elf::STT_SECTION);
            });
        }
        let (content, fdes) = (ContentMap::of(sources.iter().copied()), fdes(file));
        let fdes = fdes.unwrap_or_default();
        Self { file, content, variables, fdes, is_stripped: has_sizes && !has_locals }
    }

    /// `reach` is from a label to the next symbol.
    pub fn end_of(&self, reach: Range<u64>) -> u64 {
        if self.variables.contains(&reach.start) {
            return reach.start;
        }
        let end = self.content.end_of_code(LinkAddress(reach.start)..LinkAddress(reach.end)).0;
        let first_from = |start| self.fdes.get(self.fdes.partition_point(|it| it.start < start));
        if !self.is_stripped && first_from(reach.start + 1).is_none_or(|it| it.start >= end) {
            return end;
        }
        let own = first_from(reach.start).filter(|it| it.start == reach.start).map(|it| it.end);
        let Some(own_end) = self.end_of_flow(reach.start..end).max(own) else { return end };
        match self.is_stripped {
            true => own_end.min(end),
            false => first_from(own_end).map_or(end, |next| next.start.min(end)),
        }
    }

    /// After the first return or jump that no branch or jump leads past.
    fn end_of_flow(&self, reach: Range<u64>) -> Option<u64> {
        let start = LinkAddress(reach.start);
        let decode = Isa::of(self.file.arch()?, self.content.at(start) == Content::Thumb).decode?;
        let code = self.file.loaded(start, LONGEST_SCAN.min(reach.end - reach.start))?;
        let (mut at, mut furthest, mut pending) = (0usize, 0, 0);
        while at < code.len() {
            let instruction = decode(&code[at..])?;
            let is_certain = instruction.is_certain(&mut pending);
            if let Flow::Branch(distance) | Flow::Jump(distance) = instruction.flow {
                let target = at.checked_add_signed(distance as isize);
                furthest = target.filter(|&it| it < code.len()).unwrap_or(0).max(furthest);
            }
            let goes_on = !is_certain
                || matches!(instruction.flow, Flow::Next | Flow::Call(_) | Flow::Branch(_));
            at += instruction.len.max(1);
            if !goes_on && at > furthest {
                return reach.start.checked_add(at as u64);
            }
        }
        None
    }
}

fn fdes(file: &Elf) -> Option<Vec<Range<u64>>> {
    let section = file.section(".eh_frame")?;
    let (bytes, bases) =
        (file.data(section)?, BaseAddresses::default().set_eh_frame(section.address.0));
    let mut frame = EhFrame::new(&bytes, file.dwarf_endian());
    frame.set_address_size(file.bits / 8);
    let (mut entries, mut fdes) = (frame.entries(&bases), Vec::new());
    while let Ok(Some(entry)) = entries.next() {
        if let CieOrFde::Fde(partial) = entry
            && let Ok(fde) = partial.parse(EhFrame::cie_from_offset)
        {
            fdes.push(fde.initial_address()..fde.end_address());
        }
    }
    fdes.sort_unstable_by_key(|fde| fde.start);
    Some(fdes)
}
