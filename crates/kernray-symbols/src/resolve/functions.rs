//! One object's functions, as they are shown.

use kernray_model::{Function, FunctionId, Line, LinkAddress, ObjectId, SymbolizedFrame};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::Style;
use crate::demangle::{demangle, original};
use crate::dwarf::{Inlined, SourceLocation};

pub struct Functions {
    pub list: Vec<Function>,
    style: Style,
    by_origin: FxHashMap<(String, Option<Line>), FunctionId>,
}

impl Functions {
    /// Takes each function's start and symbols. Also returns the id of each, which clones may share.
    pub fn spell(found: Vec<(LinkAddress, Vec<&[u8]>)>, style: Style) -> (Self, Vec<FunctionId>) {
        let spell = |(address, symbols)| {
            let (name, aliases) = style.spell(symbols);
            Function { object: ObjectId::default(), name, aliases, address, inlined: false }
        };
        // Demangling a large C++ program takes longer than all else that it needs.
        let spelled: Vec<_> = found.into_par_iter().with_min_len(64).map(spell).collect();
        let (mut list, mut by_name) = (Vec::new(), FxHashMap::default());
        let add = |mut function: Function| {
            let next = FunctionId::from(list.len());
            let mut id = next;
            if style.merge_clones {
                function.name = original(&function.name).into();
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
        let SourceLocation { inlined, line } = location;
        let outer = real.function.ok().filter(|_| self.style.inlines);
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
