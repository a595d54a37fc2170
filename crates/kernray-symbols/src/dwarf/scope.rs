//! The namespaces, classes and functions around a C++ function. GCC gives no linkage name to one
//! that is local to its file, and every lambda's own name is `operator()`.

use std::ops::Range;

use gimli::{UnitOffset, constants as dw};

use super::Result;
use super::lines::Position;
use super::origin::Origin;
use super::unit::Unit;
use crate::demangle::demangle;

const DEEPEST: usize = 32;

/// A DIE that can hold a function's declaration.
pub struct Scope {
    /// Of the DIE with its children.
    extent: Range<UnitOffset>,
    parent: Option<usize>,
    tag: dw::DwTag,
    /// Among the classes without a name in its parent, counted from 1.
    ordinal: u32,
    unnamed_classes: u32,
}

impl Unit<'_> {
    /// Puts the scopes of the function that is declared at `die` before its name.
    pub fn qualify(&self, mut die: UnitOffset, name: &str) -> String {
        let scopes = self.scopes.get_or_init(|| self.read_scopes().unwrap_or_default());
        let mut name = name.to_owned();
        for _ in 0..DEEPEST {
            let before = scopes.partition_point(|scope| scope.extent.start < die).checked_sub(1);
            let outwards = std::iter::successors(before, |&index| scopes[index].parent);
            let around = outwards.map(|index| &scopes[index]).find(|it| it.extent.contains(&die));
            let Some(scope) = around else { break };
            let origin = Origin::unscoped(self.info_offset(scope.extent.start), self);
            if let Some(qualified) = origin.linkage_name.as_deref().and_then(demangle) {
                return format!("{qualified}::{name}");
            }
            let kind = if name.starts_with("operator()") { "lambda" } else { "unnamed type" };
            let own = origin.name.unwrap_or_else(|| match scope.parent.map(|it| scopes[it].tag) {
                _ if scope.tag == dw::DW_TAG_namespace => "(anonymous namespace)".into(),
                // Outside a function, each file would count from 1 again.
                None | Some(dw::DW_TAG_namespace) => {
                    format!("{{{kind}{}}}", self.declared_at(scope).unwrap_or_default())
                }
                _ => format!("{{{kind}#{}}}", scope.ordinal),
            });
            (name, die) = (format!("{own}::{name}"), origin.declaration);
        }
        name
    }

    fn declared_at(&self, scope: &Scope) -> Option<String> {
        let die = self.unit.entry(scope.extent.start).ok()?;
        let line = self.line(Position::of(&die, dw::DW_AT_decl_file, dw::DW_AT_decl_line))?;
        Some(format!(" at {}:{}", line.file.rsplit('/').next()?, line.number))
    }

    /// In order of offset.
    fn read_scopes(&self) -> Result<Vec<Scope>> {
        let (mut scopes, mut current) = (Vec::<Scope>::new(), None::<usize>);
        // For each ancestor, whether it is a scope.
        let mut ancestors = Vec::new();
        let mut dies = self.unit.entries_raw(None)?;
        while !dies.is_empty() {
            let offset = dies.next_offset();
            let Some(abbreviation) = dies.read_abbreviation()? else {
                if let Some((true, index)) = ancestors.pop().zip(current) {
                    (scopes[index].extent.end, current) = (offset, scopes[index].parent);
                }
                continue;
            };
            dies.skip_attributes(abbreviation.attributes())?;
            if !abbreviation.has_children() {
                continue;
            }
            let tag = abbreviation.tag();
            let is_class = matches!(
                tag,
                dw::DW_TAG_class_type | dw::DW_TAG_structure_type | dw::DW_TAG_union_type
            );
            let is_scope = is_class || matches!(tag, dw::DW_TAG_namespace | dw::DW_TAG_subprogram);
            ancestors.push(is_scope);
            if is_scope {
                let has_name =
                    abbreviation.attributes().iter().any(|it| it.name() == dw::DW_AT_name);
                let ordinal = current.map_or(0, |parent| {
                    scopes[parent].unnamed_classes += u32::from(is_class && !has_name);
                    scopes[parent].unnamed_classes
                });
                let parent = current.replace(scopes.len());
                scopes.push(Scope {
                    extent: offset..offset,
                    parent,
                    tag,
                    ordinal,
                    unnamed_classes: 0,
                });
            }
        }
        Ok(scopes)
    }
}
