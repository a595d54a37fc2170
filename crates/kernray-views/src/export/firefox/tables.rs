//! The tables of stacks, frames and functions, which all threads share.

use std::io::{self, Write};

use indexmap::IndexMap;
use kernray_model::{
    FunctionId, InlineChainId, Interner, Mode, ObjectId, ObjectKind, Profile, Reason, Role, Stack,
    SymbolizedFrame,
};
use rustc_hash::{FxBuildHasher, FxHashMap};
use serde_json::{Value, json};

use super::columns::{end_table, write_numbers};
use crate::export::{Strings, function_name, gnu_build_id};
use crate::text::escaped;

/// With their colours. The viewer needs a grey one.
pub const CATEGORIES: [(&str, &str); 7] = [
    ("Other", "grey"),
    ("User", "yellow"),
    ("Kernel", "orange"),
    ("Module", "red"),
    ("Guest user", "green"),
    ("Guest kernel", "purple"),
    ("Firmware or hypervisor", "brown"),
];
const NONE: u32 = u32::MAX;
/// The node of callers that no sample has had yet.
const UNKNOWN: u32 = NONE - 1;

/// Rows are added as samples need them, so their order does not depend on the model's ids.
pub struct Tables<'a> {
    profile: &'a Profile,
    /// Each a frame's row and its caller's node.
    nodes: Vec<(u32, u32)>,
    /// A caller's node and an inline chain lead to the node of the innermost function in that chain.
    callees: FxHashMap<(u32, InlineChainId), u32>,
    node_of_callers: Vec<u32>,
    /// An inline chain has a row for each of its functions, outermost first.
    frames: Vec<FrameRow>,
    first_row_of_chain: Vec<u32>,
    functions: IndexMap<(ObjectId, Result<FunctionId, Reason>), FunctionRow, FxBuildHasher>,
    objects: Interner<ObjectId>,
    /// The strings that name source files.
    sources: Interner<usize>,
    strings: Strings,
}

struct FrameRow {
    function: u32,
    /// The real function, by which the viewer tells that another is inlined.
    outer_function: u32,
    inline_depth: u32,
    category: u8,
    line: Option<u32>,
}

struct FunctionRow {
    name: usize,
    object: usize,
    source: Option<usize>,
}

impl<'a> Tables<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        Self {
            profile,
            nodes: Vec::new(),
            callees: FxHashMap::default(),
            node_of_callers: vec![UNKNOWN; profile.recording.callers.len()],
            frames: Vec::new(),
            first_row_of_chain: vec![NONE; profile.names.inline_chains.len()],
            functions: IndexMap::default(),
            objects: Interner::default(),
            sources: Interner::default(),
            strings: Strings::default(),
        }
    }

    /// Each stack's row in the stack table.
    pub fn nodes(&mut self, stacks: &[Stack]) -> Vec<u32> {
        // Each step has a loop of its own, so that the cache misses overlap.
        let names = &self.profile.names;
        let key =
            |it: &Stack| (self.node_of_callers[it.callers.index()], names.inline_chain(it.leaf));
        let keys: Vec<_> = stacks.iter().map(key).collect();
        let known: Vec<_> = keys.iter().map(|key| self.callees.get(key).copied()).collect();
        known
            .into_iter()
            .zip(stacks)
            .map(|(node, &it)| node.unwrap_or_else(|| self.node(it)))
            .collect()
    }

    fn node(&mut self, stack: Stack) -> u32 {
        let Profile { recording, names } = self.profile;
        let mut caller = self.node_of_callers[stack.callers.index()];
        if caller == UNKNOWN {
            let chains =
                recording.callers(stack).iter().rev().map(|&frame| names.inline_chain(frame));
            caller = chains.fold(NONE, |caller, chain| self.callee(caller, chain));
            self.node_of_callers[stack.callers.index()] = caller;
        }
        self.callee(caller, names.inline_chain(stack.leaf))
    }

    #[inline]
    fn callee(&mut self, caller: u32, chain: InlineChainId) -> u32 {
        let known = self.callees.get(&(caller, chain)).copied();
        known.unwrap_or_else(|| self.add_callee(caller, chain))
    }

    fn add_callee(&mut self, caller: u32, chain: InlineChainId) -> u32 {
        let frames = self.profile.names.inline_chains.get(chain.index());
        let node =
            (self.first_row(chain, frames)..).take(frames.len()).fold(caller, |caller, row| {
                self.nodes.push((row, caller));
                self.nodes.len() as u32 - 1
            });
        self.callees.insert((caller, chain), node);
        node
    }

    fn first_row(&mut self, chain: InlineChainId, frames: &[SymbolizedFrame]) -> u32 {
        if self.first_row_of_chain[chain.index()] == NONE {
            self.first_row_of_chain[chain.index()] = self.frames.len() as u32;
            let mut outermost = None;
            for (inline_depth, frame) in (0..).zip(frames.iter().rev()) {
                let (function, category) = (self.function(frame), category(self.profile, frame));
                // The viewer knows one file for each function, and would show the line in that.
                let line = frame.line.as_ref().filter(|line| {
                    let file = self.functions[function as usize].source;
                    let file = file.map(|file| self.sources[file]);
                    file.is_some_and(|file| self.strings.0[file] == escaped(&line.file))
                });
                let line = line.map(|line| line.number);
                let outer_function = *outermost.get_or_insert(function);
                let row = FrameRow { function, outer_function, inline_depth, category, line };
                self.frames.push(row);
            }
        }
        self.first_row_of_chain[chain.index()]
    }

    fn function(&mut self, frame: &SymbolizedFrame) -> u32 {
        let entry = self.functions.entry((frame.object, frame.function));
        let index = entry.index() as u32;
        let row = entry.or_insert_with(|| {
            let name = self.strings.id(&function_name(&self.profile.names, frame));
            FunctionRow { name, object: self.objects.intern(frame.object), source: None }
        });
        if let (None, Some(line)) = (row.source, &frame.line) {
            row.source = Some(self.sources.intern(self.strings.id(&line.file)));
        }
        index
    }

    /// Writes the profile's fields `libs` and `shared`.
    pub fn write(mut self, out: &mut dyn Write) -> io::Result<()> {
        let objects = self.objects.iter().map(|&id| &self.profile.names.objects[id]);
        let libs = objects.clone().map(|object| {
            let (name, path) = (escaped(&object.name), escaped(&object.path));
            json!({
                "name": name, "debugName": name, "path": path, "debugPath": path,
                "arch": "", "breakpadId": "", "codeId": gnu_build_id(object),
            })
        });
        write!(out, r#""libs":{},"shared":{{"stackTable":{{"#, libs.collect::<Value>())?;
        let nodes = || self.nodes.iter();
        write_numbers(out, "frame", nodes().map(|node| Some(node.0)))?;
        write_numbers(out, "prefix", nodes().map(|node| (node.1 != NONE).then_some(node.1)))?;
        end_table(out, &[], self.nodes.len())?;

        write!(out, r#""frameTable":{{"#)?;
        let frames = || self.frames.iter();
        write_numbers(out, "func", frames().map(|row| Some(row.function)))?;
        write_numbers(out, "nativeSymbol", frames().map(|row| Some(row.outer_function)))?;
        write_numbers(out, "inlineDepth", frames().map(|row| Some(row.inline_depth)))?;
        write_numbers(out, "category", frames().map(|row| Some(row.category)))?;
        write_numbers(out, "line", frames().map(|row| row.line))?;
        let unused =
            [("address", "-1"), ("subcategory", "0"), ("innerWindowID", "0"), ("column", "null")];
        end_table(out, &unused, self.frames.len())?;

        write!(out, r#""funcTable":{{"#)?;
        let functions = || self.functions.values();
        write_numbers(out, "name", functions().map(|row| Some(row.name)))?;
        write_numbers(out, "resource", functions().map(|row| Some(row.object)))?;
        write_numbers(out, "source", functions().map(|row| row.source))?;
        let native = [("isJS", "false"), ("relevantForJS", "false")];
        let unused = [("lineNumber", "null"), ("columnNumber", "null")];
        end_table(out, &[native, unused].concat(), self.functions.len())?;

        // Each function doubles as a symbol.
        write!(out, r#""nativeSymbols":{{"#)?;
        write_numbers(out, "name", functions().map(|row| Some(row.name)))?;
        write_numbers(out, "libIndex", functions().map(|row| Some(row.object)))?;
        end_table(out, &[("address", "0"), ("functionSize", "null")], self.functions.len())?;

        const LIBRARY: u8 = 1;
        let names: Vec<_> = objects.map(|object| self.strings.id(&object.name)).collect();
        let (count, files) = (names.len(), Vec::from_iter(&*self.sources));
        let resources = json!({
            "length": count, "lib": Vec::from_iter(0..count), "name": names,
            "host": vec![(); count], "type": vec![LIBRARY; count],
        });
        let sources =
            json!({ "length": files.len(), "uuid": vec![(); files.len()], "filename": files });
        write!(out, r#""resourceTable":{resources},"#)?;
        write!(out, r#""sources":{sources},"stringArray":"#)?;
        serde_json::to_writer(&mut *out, &Vec::from_iter(&*self.strings.0))?;
        write!(out, "}},")
    }
}

/// An index into [`CATEGORIES`].
fn category(profile: &Profile, frame: &SymbolizedFrame) -> u8 {
    let object = &profile.names.objects[frame.object];
    let is_guest = matches!(profile.recording.machines[object.machine].role, Role::Guest(_));
    match (frame.mode, is_guest) {
        (Mode::Unknown, _) => 0,
        (Mode::User, false) => 1,
        (Mode::Kernel, false) if object.kind == ObjectKind::Module => 3,
        (Mode::Kernel, false) => 2,
        (Mode::User, true) => 4,
        (Mode::Kernel, true) => 5,
        (Mode::Hypervisor | Mode::Firmware, _) => 6,
    }
}
