//! One object's functions, as they are shown.

use kernray_model::{Function, FunctionId, Line, LinkAddress, ObjectId, SymbolizedFrame};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::Style;
use crate::demangle::{demangle, original};
use crate::dwarf::{Inlined, SourceLocation};

/// A name lists no more of the functions that share its code.
const MOST_CANDIDATES: usize = 3;

/// A real function as its file names it.
pub struct RawFunction<'a> {
    pub start: LinkAddress,
    pub symbols: Vec<&'a [u8]>,
    /// The symbols are no aliases but different functions, of which any may have run.
    pub is_several: bool,
}

pub struct Functions {
    pub list: Vec<Function>,
    style: Style,
    by_origin: FxHashMap<(String, Option<Line>), FunctionId>,
}

impl Functions {
    /// Also returns the id of each function, which clones may share.
    pub fn spell(found: Vec<RawFunction>, style: Style) -> (Self, Vec<FunctionId>) {
        let spell = |RawFunction { start: address, symbols, is_several }| {
            let (mut name, aliases) =
                if is_several { style.spell_several(symbols) } else { style.spell(symbols) };
            if style.merge_clones && !is_several {
                name = original(&name).into();
            }
            Function { object: ObjectId::default(), name, aliases, address, inlined: false }
        };
        // Demangling a large C++ program takes longer than all else that it needs.
        let spelled: Vec<_> = found.into_par_iter().with_min_len(64).map(spell).collect();
        let (mut list, mut by_name) = (Vec::new(), FxHashMap::default());
        let add = |function: Function| {
            let next = FunctionId::from(list.len());
            let mut id = next;
            if style.merge_clones {
                id = *by_name.entry(function.name.clone()).or_insert(next);
            }
            list.extend((id == next).then_some(function));
            id
        };
        let ids = spelled.into_iter().map(add).collect();
        (Self { list, style, by_origin: FxHashMap::default() }, ids)
    }

    /// Gives the real function its line, and puts before it those that were inlined there.
    pub fn expand(
        &mut self,
        real: SymbolizedFrame,
        location: SourceLocation,
    ) -> impl Iterator<Item = SymbolizedFrame> {
        let outer = real.function.ok().filter(|_| self.style.inlines);
        let SourceLocation { inlined, line } = match outer {
            Some(outer) => self.rejoined(location, &self.list[outer]),
            None => location,
        };
        let SymbolizedFrame { object, mode, .. } = real;
        let inlined = inlined.into_iter().filter_map(move |(function, line)| {
            Some(SymbolizedFrame {
                object,
                mode,
                function: Ok(self.inlined(&function, outer?)),
                line,
            })
        });
        inlined.chain([SymbolizedFrame { line, ..real }])
    }

    /// GCC may split a function and inline the part again. DWARF then shows it as called by itself,
    /// from the line where it is declared.
    fn rejoined(&self, mut location: SourceLocation, real: &Function) -> SourceLocation {
        for index in (0..location.inlined.len()).rev() {
            let (inner, outer) = location.inlined.split_at_mut(index + 1);
            let (part, part_line) = &inner[index];
            let (caller, call_line) = match outer.first_mut() {
                Some((caller, line)) => (Some(&*caller), line),
                None => (None, &mut location.line),
            };
            let is_of_real = || {
                let name = self.style.spell(vec![part.name.as_bytes()]).0;
                real.name == name || real.aliases.contains(&name)
            };
            let is_at_declaration = part.declared.is_some() && part.declared == *call_line;
            if is_at_declaration && caller.map_or_else(is_of_real, |caller| caller == part) {
                call_line.clone_from(part_line);
                location.inlined.remove(index);
            }
        }
        location
    }

    /// One function for all of its copies. It takes the address of the first that it lies in.
    fn inlined(&mut self, inlined: &Inlined, outer: FunctionId) -> FunctionId {
        let (name, aliases) = self.style.spell(vec![inlined.name.as_bytes()]);
        let list = &mut self.list;
        *self.by_origin.entry((name.clone(), inlined.declared.clone())).or_insert_with(|| {
            let Function { object, address, .. } = list[outer];
            list.push(Function { object, name, aliases, address, inlined: true });
            (list.len() - 1).into()
        })
    }
}

impl Style {
    /// The same as [`Self::spell`] for code that any of several functions may have run as.
    pub(crate) fn spell_several(self, symbols: Vec<&[u8]>) -> (String, Vec<String>) {
        let mut names: Vec<_> = symbols.iter().map(|&symbol| self.spell(vec![symbol]).0).collect();
        names.sort();
        if names.len() > MOST_CANDIDATES {
            let others = format!("{} others", names.drain(MOST_CANDIDATES - 1..).len());
            names.push(others);
        }
        let (first, mut aliases) = self.spell(symbols);
        aliases.insert(0, first);
        (names.join(" or "), aliases)
    }

    /// The name to show for a function with these symbols, and the others that it answers to.
    pub(crate) fn spell(self, symbols: Vec<&[u8]>) -> (String, Vec<String>) {
        let mut aliases = Vec::new();
        for raw in symbols.into_iter().map(String::from_utf8_lossy) {
            aliases.extend(demangle(&raw).filter(|_| !self.keep_mangled));
            aliases.push(raw.into_owned());
        }
        (if aliases.is_empty() { String::new() } else { aliases.remove(0) }, aliases)
    }
}
