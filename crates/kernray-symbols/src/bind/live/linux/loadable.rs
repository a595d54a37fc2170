//! Follows the code that comes and goes while the kernel runs: modules and BPF programs.
//!
//! Nothing tells of a load. So an image is looked for when a stack first leads into it, and each
//! later stack through it checks that it is still there.

use std::collections::BTreeMap;
use std::ops::Range;

use kernray_model::unwind::Memory;
use kernray_model::{BuildId, ObjectKind, RuntimeAddress};
use rustc_hash::{FxHashMap, FxHashSet};

use super::block::{Block, LONGEST_BLOCK, Stall};
use super::bpf::Bpf;
use super::list::{List, Newest};
use super::module::Modules;
use super::seen::Seen;
use crate::CodeImage;
use crate::live::{Change, SeenImage, Stop};
use crate::os::PAGE;
use crate::table::SymbolTable;
use crate::types::Types;

/// Tables of up to this size are read at once, so that even the first stack goes through.
const SMALL: u64 = 256 << 10;
/// An image whose tables could not be read at so many stops goes without them.
const MOST_FAILURES: u32 = 8;
const MOST_IMAGES: usize = 4096;
const MOST_BYTES: u64 = 1 << 30;
const MOST_ADDRESSES: usize = 4096;

/// One kind of code, of which the kernel keeps a list.
pub trait Source: Send {
    /// The code that a node of the list stands for. `None` unless it is whole, and still loaded.
    fn entries(&self, memory: &mut dyn Memory, node: u64) -> Option<Vec<Entry>>;
    fn parts(&self, memory: &mut dyn Memory, entry: &Entry) -> Option<Parts>;
    fn functions(&self, entry: &Entry, parts: &Parts) -> SymbolTable;
}

/// A stretch of code, as a list describes it.
#[derive(PartialEq, Eq)]
pub struct Entry {
    pub kind: ObjectKind,
    pub node: u64,
    pub name: String,
    pub range: Range<u64>,
}

/// What is copied of it. Any may be empty.
#[derive(Default)]
pub struct Parts {
    pub code: Block,
    pub read_only: Block,
    pub symbols: Block,
    pub names: Block,
    pub orc_addresses: Block,
    pub orc: Block,
}

pub struct Loadables {
    sources: Vec<(Box<dyn Source>, List)>,
    /// By their starts. None overlap.
    loadings: BTreeMap<u64, Loading>,
    /// The starts of those whose tables are being read.
    unread: Vec<u64>,
    /// The pages that were in nothing: how often, and each list's newest node at the time.
    misses: FxHashMap<u64, (u64, Vec<Option<u64>>)>,
}

struct Loading {
    entry: Entry,
    source: usize,
    /// Just before the first sample in it.
    since: u64,
    size: u64,
    state: State,
}

enum State {
    Unread {
        parts: Box<Parts>,
        failures: u32,
        addresses: FxHashSet<u64>,
    },
    /// With the address of its build id, by which a rebuilt module is told from its namesake.
    Read(Seen, Option<(BuildId, u64)>),
    Unreadable,
}

impl Parts {
    fn size(&mut self) -> u64 {
        let Self { code, read_only, symbols, names, orc_addresses, orc } = self;
        [code, read_only, symbols, names, orc_addresses, orc].iter().map(|it| it.len).sum()
    }

    fn fill(&mut self, stop: &mut Stop) -> Result<(), Stall> {
        let deadline = stop.deadline.filter(|_| self.size() > SMALL);
        let Self { code, read_only, symbols, names, orc_addresses, orc } = self;
        read_only.fill(stop.memory, deadline, &Block::default())?;
        let mut others = [code, symbols, names, orc_addresses, orc].into_iter();
        others.try_for_each(|part| part.fill(stop.memory, deadline, read_only))
    }
}

impl Loadables {
    pub fn new(
        types: &Types,
        symbol: &dyn Fn(&str) -> Option<RuntimeAddress>,
        kernel: &CodeImage,
    ) -> Self {
        let list = |head, walker, newest| List::new(symbol(head), walker, newest, kernel);
        let mut sources = Vec::<(Box<dyn Source>, _)>::new();
        if let Some(modules) = Modules::new(types) {
            sources.push((Box::new(modules), list("modules", "module_get_kallsym", Newest::First)));
        }
        if let Some(bpf) = Bpf::new(types) {
            sources.push((Box::new(bpf), list("bpf_kallsyms", "bpf_get_kallsym", Newest::Last)));
        }
        Self {
            sources,
            loadings: BTreeMap::new(),
            unread: Vec::new(),
            misses: FxHashMap::default(),
        }
    }

    fn at(&self, address: u64) -> Option<&Loading> {
        let (_, loading) = self.loadings.range(..=address).next_back()?;
        loading.entry.range.contains(&address).then_some(loading)
    }

    /// `Some(None)` for code whose tables are not at hand.
    pub fn code_at(&self, address: u64) -> Option<Option<&CodeImage>> {
        Some(if let State::Read(seen, _) = &self.at(address)?.state {
            Some(&*seen.code)
        } else {
            None
        })
    }

    /// Brings what is known of an address up to date, and returns whether that has changed.
    pub fn refresh(&mut self, address: u64, kernel: &CodeImage, stop: &mut Stop) -> bool {
        let stale = match self.at(address) {
            Some(loading) if self.is_current(loading, stop.memory) => return false,
            known => known.map(|loading| loading.entry.range.start),
        };
        stale.inspect(|&start| self.forget(start, stop));
        let Some((source, entry)) = self.search(address, stop) else { return stale.is_some() };
        let Range { start, end } = entry.range;
        while let Some((&other, loading)) = self.loadings.range(..end).next_back()
            && loading.entry.range.end > start
        {
            self.forget(other, stop);
        }
        let mut parts =
            Box::new(self.sources[source].0.parts(stop.memory, &entry).unwrap_or_default());
        let size = parts.size();
        self.make_room(size, stop);
        let state = State::Unread { parts, failures: 0, addresses: FxHashSet::default() };
        let since = stop.time.saturating_sub(1);
        self.loadings.insert(start, Loading { entry, source, since, size, state });
        self.unread.push(start);
        self.read(start, kernel, stop);
        true
    }

    /// Goes on with the tables of large images, and returns whether more remain.
    pub fn read_tables(&mut self, kernel: &CodeImage, stop: &mut Stop) -> bool {
        for start in self.unread.clone() {
            self.read(start, kernel, stop);
        }
        !self.unread.is_empty()
    }

    /// Has the function at an address saved, now or once its table is read.
    pub fn list(&mut self, address: u64, changes: &mut Vec<Change>) {
        let loading = self.loadings.range_mut(..=address).next_back().map(|(_, it)| it);
        let is_its = |it: &&mut Loading| {
            it.entry.range.contains(&address) && it.entry.kind == ObjectKind::Module
        };
        match loading.filter(is_its).map(|loading| &mut loading.state) {
            Some(State::Read(seen, _)) => seen.list(address, changes),
            Some(State::Unread { addresses, .. }) if addresses.len() < MOST_ADDRESSES => {
                addresses.insert(address);
            }
            _ => {}
        }
    }

    fn is_current(
        &self,
        Loading { entry, source, state, .. }: &Loading,
        memory: &mut dyn Memory,
    ) -> bool {
        let entries = self.sources[*source].0.entries(memory, entry.node);
        entries.is_some_and(|entries| entries.contains(entry))
            && match state {
                State::Read(_, Some((id, address))) => {
                    let mut bytes = vec![0; id.bytes().len()];
                    memory.read(RuntimeAddress(*address), &mut bytes).is_ok() && bytes == id.bytes()
                }
                _ => true,
            }
    }

    /// Some code is on no list, such as ftrace's. Its address is looked for ever more seldom, while
    /// nothing is loaded.
    fn search(&mut self, address: u64, stop: &mut Stop) -> Option<(usize, Entry)> {
        let newest: Vec<_> =
            self.sources.iter().map(|(_, list)| list.newest(stop.memory)).collect();
        let (count, known) = self.misses.remove(&(address / PAGE)).unwrap_or_default();
        let holds = |it: &Entry| {
            it.range.contains(&address) && it.range.end - it.range.start <= LONGEST_BLOCK
        };
        if count == 0 || count.is_power_of_two() || newest != known {
            for (index, (source, list)) in self.sources.iter_mut().enumerate() {
                list.find_head(stop.memory, |memory, node| source.entries(memory, node).is_some());
                let found = list.find_map(stop.memory, |memory, node| {
                    source.entries(memory, node)?.into_iter().find(holds)
                });
                if let Some(entry) = found {
                    return Some((index, entry));
                }
            }
        }
        if self.misses.len() == MOST_ADDRESSES {
            self.misses.clear();
        }
        self.misses.insert(address / PAGE, (count + 1, newest));
        None
    }

    /// Tables count only if the image is still there after the last of them was copied.
    fn read(&mut self, start: u64, kernel: &CodeImage, stop: &mut Stop) -> Option<()> {
        let State::Unread { parts, failures, .. } = &mut self.loadings.get_mut(&start)?.state
        else {
            return None;
        };
        let result = parts.fill(stop);
        *failures += u32::from(result == Err(Stall::Unreadable));
        if result.is_err() && *failures < MOST_FAILURES {
            return None;
        }
        let is_whole = result.is_ok() && self.is_current(&self.loadings[&start], stop.memory);
        self.unread.retain(|&other| other != start);
        let loading = self.loadings.get_mut(&start)?;
        let State::Unread { parts, addresses, .. } =
            std::mem::replace(&mut loading.state, State::Unreadable)
        else {
            return None;
        };
        let id = parts.build_id().filter(|_| is_whole);
        stop.changes.push(loading.announcement(id.map(|(id, _)| id)));
        is_whole.then_some(())?;
        let table = self.sources[loading.source].0.functions(&loading.entry, &parts);
        let (orc, code) = (parts.orc(kernel.rules.orc()), (parts.code.start, parts.code.bytes));
        let code = CodeImage::in_memory(kernel.arch()?, None, table, code, orc);
        let mut seen = Seen::new(code);
        addresses.into_iter().for_each(|address| seen.list(address, stop.changes));
        loading.state = State::Read(seen, id);
        Some(())
    }

    /// Forgets the oldest. They are read again if they are still in use.
    fn make_room(&mut self, size: u64, stop: &mut Stop) {
        while (self.loadings.len() >= MOST_IMAGES
            || size + self.loadings.values().map(|it| it.size).sum::<u64>() > MOST_BYTES)
            && let Some((&oldest, _)) = self.loadings.iter().min_by_key(|(_, it)| it.since)
        {
            self.forget(oldest, stop);
        }
    }

    fn forget(&mut self, start: u64, stop: &mut Stop) {
        let Some(loading) = self.loadings.remove(&start) else { return };
        self.unread.retain(|&other| other != start);
        if matches!(loading.state, State::Unread { .. }) {
            stop.changes.push(loading.announcement(None));
        }
        stop.changes.push(Change::Unloaded(RuntimeAddress(start)));
    }
}

impl Loading {
    fn announcement(&self, build_id: Option<BuildId>) -> Change {
        let Entry { kind, name, range, .. } = &self.entry;
        let extent = RuntimeAddress(range.start)..RuntimeAddress(range.end);
        Change::Seen(SeenImage {
            kind: *kind,
            name: name.clone(),
            build_id,
            extent,
            since: Some(self.since),
        })
    }
}
