//! Finds the memory area at an address of a process, in its maple tree or, before Linux 6.1, its
//! red-black tree. The tree may be changing, so an area counts only if it says so itself.

use std::ops::Range;

use kernray_model::RuntimeAddress;
use kernray_model::unwind::Memory;

use crate::types::{Field, Types};

/// A red-black tree of a million areas is at most 40 deep.
const DEEPEST: usize = 48;
const EXECUTABLE: u64 = 4;

/// A `vm_area_struct` that holds code.
pub struct Area {
    pub extent: Range<RuntimeAddress>,
    /// In its file, in pages.
    pub first_page: u64,
    /// The address of its `struct file`, or 0.
    pub file: u64,
}

pub struct Areas {
    tree: Tree,
    start: Field,
    end: Field,
    mm: Field,
    flags: Field,
    first_page: Field,
    file: Field,
}

enum Tree {
    /// Inner nodes have one of two layouts, and leaves the first of those.
    Maple {
        root: Field,
        leaf_kind: u64,
        layouts: [MapleNode; 2],
    },
    RedBlack {
        root: Field,
        node: Field,
        left: Field,
        right: Field,
    },
}

struct MapleNode {
    kind: u64,
    /// The last address of each slot but the last, whose end is the node's.
    pivots: Field,
    slots: Field,
}

impl Areas {
    pub fn new(types: &Types) -> Option<Self> {
        let field = |member| types.field(&format!("vm_area_struct.vm_{member}"));
        let layout = |name| {
            let field = |member| types.field(&format!("{name}.{member}"));
            Some(MapleNode {
                kind: types.constant(name)? as u64,
                pivots: field("pivot")?,
                slots: field("slot")?,
            })
        };
        let tree = match types.field("mm_struct.mm_mt.ma_root") {
            Some(root) => Tree::Maple {
                root,
                leaf_kind: types.constant("maple_leaf_64")? as u64,
                layouts: [layout("maple_range_64")?, layout("maple_arange_64")?],
            },
            None => Tree::RedBlack {
                root: types.field("mm_struct.mm_rb.rb_node")?,
                node: field("rb")?,
                left: types.field("rb_node.rb_left")?,
                right: types.field("rb_node.rb_right")?,
            },
        };
        Some(Self {
            tree,
            start: field("start")?,
            end: field("end")?,
            mm: field("mm")?,
            flags: field("flags")?,
            first_page: field("pgoff")?,
            file: field("file")?,
        })
    }

    pub fn code_at(
        &self,
        memory: &mut dyn Memory,
        mm: u64,
        address: RuntimeAddress,
    ) -> Option<Area> {
        let area = self.search(memory, mm, address.0)?;
        let mut read = |field: Field| field.read(memory, area);
        let extent = RuntimeAddress(read(self.start)?)..RuntimeAddress(read(self.end)?);
        let is_it = extent.contains(&address)
            && read(self.mm)? == mm
            && read(self.flags)? & EXECUTABLE != 0;
        is_it.then_some(Area { extent, first_page: read(self.first_page)?, file: read(self.file)? })
    }

    fn search(&self, memory: &mut dyn Memory, mm: u64, address: u64) -> Option<u64> {
        let (Tree::Maple { root, .. } | Tree::RedBlack { root, .. }) = self.tree;
        let mut link = root.read(memory, mm);
        for _ in 0..DEEPEST {
            let at = link.filter(|&it| it != 0)?;
            link = match &self.tree {
                // Nodes are aligned to 256 bytes, and a link has the kind in bits 3 to 6.
                Tree::Maple { leaf_kind, layouts, .. } => {
                    let (node, kind) = (at & !0xff, at >> 3 & 15);
                    if kind == *leaf_kind {
                        return layouts[0].slot(memory, node, address).filter(|&it| it != 0);
                    }
                    layouts.iter().find(|it| it.kind == kind)?.slot(memory, node, address)
                }
                Tree::RedBlack { node, left, right, .. } => {
                    let area = at.wrapping_sub(node.offset);
                    if address < self.start.read(memory, area)? {
                        left.read(memory, at)
                    } else if address >= self.end.read(memory, area)? {
                        right.read(memory, at)
                    } else {
                        return Some(area);
                    }
                }
            };
        }
        None
    }
}

impl MapleNode {
    fn slot(&self, memory: &mut dyn Memory, node: u64, address: u64) -> Option<u64> {
        let mut bytes = [0; 256];
        memory.read(RuntimeAddress(node), &mut bytes).ok()?;
        let words = |field: Field| {
            let words = field.bytes(&bytes)?.as_chunks().0.iter();
            Some(words.map(|&word| u64::from_le_bytes(word)))
        };
        // A pivot of 0 after the first marks the end of those in use.
        let is_before =
            |&(index, pivot): &(usize, u64)| pivot < address && (pivot != 0 || index == 0);
        let index = words(self.pivots)?.enumerate().take_while(is_before).count();
        words(self.slots)?.nth(index)
    }
}
