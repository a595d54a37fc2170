//! Saves two files about each load of a module: its sections' addresses, and its symbols.

use std::fmt::Write;
use std::fs;
use std::thread::{self, JoinHandle};

use kernray_formats::bundle::Label;
use kernray_formats::perf::write::{Batch, compress};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Region, build_id};
use crate::linux::kernel::{self, Kallsyms, ModuleSymbol};
use crate::linux::procfs;

/// Modules with their compressed symbols.
type Lists = Vec<(Region, Vec<u8>)>;

#[derive(Default)]
pub struct SymbolSaver {
    /// The folders that have their symbols. A module that is loaded again needs no second copy.
    saved: FxHashSet<String>,
    waiting: Vec<Region>,
    /// Reading kallsyms is slow, and the ring buffers would overflow meanwhile.
    reading: Option<JoinHandle<Lists>>,
}

impl SymbolSaver {
    pub(super) fn save_now(&mut self, modules: &[Region], kallsyms: &Kallsyms, batch: &mut Batch) {
        modules.iter().for_each(|module| save_sections(module, batch));
        self.save_lists(lists(modules.to_vec(), kallsyms), batch);
    }

    /// Also adds to `batch` the symbols that have been read since the last call.
    pub(super) fn save_soon(&mut self, modules: impl Iterator<Item = Region>, batch: &mut Batch) {
        for module in modules.filter(|module| !self.saved.contains(&folder(module))) {
            if !self.waiting.iter().any(|other| folder(other) == folder(&module)) {
                save_sections(&module, batch);
                self.waiting.push(module);
            }
        }
        if self.reading.as_ref().is_none_or(JoinHandle::is_finished) {
            self.advance(batch);
        }
    }

    pub fn finish(&mut self, batch: &mut Batch) {
        while self.reading.is_some() || !self.waiting.is_empty() {
            self.advance(batch);
        }
    }

    fn advance(&mut self, batch: &mut Batch) {
        if let Some(lists) = self.reading.take().and_then(|thread| thread.join().ok()) {
            self.save_lists(lists, batch);
        }
        let modules = std::mem::take(&mut self.waiting);
        if !modules.is_empty() {
            let read = || Kallsyms::read().map(|all| lists(modules, &all)).unwrap_or_default();
            self.reading = thread::Builder::new().spawn(read).ok();
        }
    }

    fn save_lists(&mut self, lists: Lists, batch: &mut Batch) {
        for (module, list) in lists {
            if self.saved.insert(folder(&module)) {
                batch.file(label(&module, "kallsyms"), &list);
            }
        }
    }
}

/// The symbols of each module, unless it was gone or rebuilt before they were read.
fn lists(modules: Vec<Region>, kallsyms: &Kallsyms) -> Lists {
    let mut by_module = FxHashMap::<&str, Vec<ModuleSymbol>>::default();
    for symbol in kallsyms.module_symbols() {
        by_module.entry(symbol.module).or_default().push(symbol);
    }
    let list = |module: Region| {
        let symbols = by_module.get(&*module.name)?.iter();
        let inside = symbols.filter(|symbol| module.range.contains(&symbol.address));
        let text = inside.map(|symbol| symbol.line).collect::<Vec<_>>().concat();
        let is_same = module.build_id == build_id(&module.name);
        let list = compress(&text[..], text.len() as u64).ok()?;
        (is_same && !text.is_empty()).then_some((module, list))
    };
    modules.into_iter().filter_map(list).collect()
}

/// As `grep -r . /sys/module/NAME/sections` prints them, for those that may hold code.
fn save_sections(module: &Region, batch: &mut Batch) {
    let mut text = String::new();
    let entries = fs::read_dir(format!("/sys/module/{}/sections", module.name));
    for entry in entries.into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        let is_code = name.contains("text") || name.contains("altinstr");
        if let Some(address) = is_code.then(|| procfs::text(entry.path())).flatten() {
            writeln!(text, "{}:{address}", entry.path().display()).ok();
        }
    }
    // Even when empty, it shows that the module was followed.
    batch.file(label(module, "sections"), text.as_bytes());
}

/// Unique to a module's name, address and build.
fn folder(Region { name, range, build_id, .. }: &Region) -> String {
    let build = build_id.map(|id| format!("-{:.8}", id.to_string())).unwrap_or_default();
    format!("{name}-{:x}{build}", range.start)
}

fn label(module: &Region, file: &str) -> Label {
    Label {
        place: Some(format!("{:#x}", module.range.start)),
        module: Some(module.name.clone()),
        ..kernel::label(format!("{}/{file}", folder(module)), module.build_id)
    }
}
