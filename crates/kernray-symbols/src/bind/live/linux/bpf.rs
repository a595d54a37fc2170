//! Reads a `struct bpf_ksym`: a BPF program, or a trampoline or dispatcher that leads to some.

use kernray_model::ObjectKind;
use kernray_model::unwind::Memory;

use super::block::{Block, read_pointer};
use super::list::is_pointer;
use super::loadable::{Entry, Parts, Source};
use crate::table::{SymbolBinding, SymbolTable, TableBuilder};
use crate::types::{Field, Types};

pub struct Bpf {
    list: Field,
    start: Field,
    end: Field,
    name: Field,
}

impl Bpf {
    pub fn new(types: &Types) -> Option<Self> {
        let field = |name| types.field(&format!("bpf_ksym.{name}"));
        Some(Self {
            list: field("lnode")?,
            start: field("start")?,
            end: field("end")?,
            name: field("name")?,
        })
    }
}

impl Source for Bpf {
    fn entries(&self, memory: &mut dyn Memory, node: u64) -> Option<Vec<Entry>> {
        // A freed one may keep its name, but not its link to the one before.
        read_pointer(memory, node.wrapping_add(8)).filter(|&link| is_pointer(link))?;
        let symbol = node.wrapping_sub(self.list.offset);
        let range = self.start.read(memory, symbol)?..self.end.read(memory, symbol)?;
        let name = self.name.text(memory, symbol).filter(|name| name.starts_with("bpf_"))?;
        Some(vec![Entry { kind: ObjectKind::Generated, node, name, range }])
    }

    fn parts(&self, _: &mut dyn Memory, entry: &Entry) -> Option<Parts> {
        Some(Parts { code: Block::new(entry.range.clone()), ..Parts::default() })
    }

    fn functions(&self, Entry { name, range, .. }: &Entry, _: &Parts) -> SymbolTable {
        let mut table = TableBuilder::default();
        table.add_code(range.start, range.end - range.start, name.as_bytes(), SymbolBinding::Local);
        table.finish()
    }
}
