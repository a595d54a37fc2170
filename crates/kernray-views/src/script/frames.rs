//! Each frame's lines in a call chain, made once.

use std::borrow::Cow;

use kernray_model::{FrameId, Jagged, Object, ObjectKind, Profile, Role, SymbolizedFrame};
use rayon::prelude::*;

use super::layout::{Field, Fields};
use crate::digits::push_hex;
use crate::text::escaped;

/// The fields that these lines depend on.
pub const FIELDS: &[Field] = &[Field::Ip, Field::Sym, Field::Symoff, Field::Dso, Field::Srcline];

/// So many frames are formatted by one thread at a time.
const BLOCK: usize = 4096;

/// What stands before the function: a tab and an address.
const ADDRESS_FIELD: usize = 17;

/// How a guest's object is told from the host's, after perf's `[guest.kernel.kallsyms.PID]`.
pub(crate) fn guest_spelling(role: Role, name: &str) -> Option<String> {
    let Role::Guest(pid) = role else { return None };
    Some(format!("[guest.{}.{pid}]", name.trim_matches(['[', ']'])))
}

pub struct FrameLines<'a> {
    profile: &'a Profile,
    fields: Fields,
    /// These two are escaped.
    objects: Vec<String>,
    functions: Vec<Cow<'a, str>>,
    blocks: Vec<Jagged<u8>>,
}

impl<'a> FrameLines<'a> {
    pub fn new(profile: &'a Profile, fields: Fields) -> Self {
        let Profile { recording, names } = profile;
        let whose = |object: &Object| {
            let of_guest = guest_spelling(recording.machines[object.machine].role, &object.name);
            let own = if object.kind == ObjectKind::Kernel { &object.name } else { &object.path };
            format!(" ({})", escaped(of_guest.as_ref().unwrap_or(own)))
        };
        let objects = names.objects.iter().map(whose).collect();
        let functions = names.functions.iter().map(|it| escaped(&it.name)).collect();
        let lines = Self { profile, fields, objects, functions, blocks: Vec::new() };
        let block = |first: usize| {
            let (mut block, mut text) = (Jagged::default(), Vec::new());
            for frame in (first..recording.frames.len()).take(BLOCK).map(FrameId::from) {
                lines.push(&mut text, frame, recording.frames[frame].location.number());
                block.push(text.drain(..));
            }
            block
        };
        let len = if fields.has(Field::Ip) { recording.frames.len() } else { 0 };
        let blocks = (0..len).into_par_iter().step_by(BLOCK).map(block).collect();
        Self { blocks, ..lines }
    }

    fn push(&self, text: &mut Vec<u8>, frame: FrameId, address: u64) {
        let Self { profile: Profile { names, .. }, fields, objects, functions, .. } = self;
        for symbolized in names.symbolized(frame) {
            let function = symbolized.function.ok();
            let is_inlined = function.is_some_and(|id| names.functions[id].inlined);
            push_address(text, address);
            if fields.has(Field::Sym) {
                text.push(b' ');
                text.extend_from_slice(
                    function.map_or("[unknown]", |id| &functions[id.index()]).as_bytes(),
                );
                if function.is_some() && fields.has(Field::Symoff) {
                    text.extend_from_slice(b"+0x");
                    push_hex(text, names.offset(frame), 0);
                }
            }
            if fields.has(Field::Dso) && !is_inlined {
                text.extend_from_slice(objects[symbolized.object.index()].as_bytes());
            }
            if fields.has(Field::Srcline) {
                let object = &names.objects[symbolized.object];
                text.extend(
                    format!("\n  {}", escaped(&source(symbolized, object, address))).bytes(),
                );
            }
            text.extend_from_slice(if is_inlined { b" (inlined)\n" } else { b"\n" });
        }
    }

    /// The lines of a frame that stands for every stray caller.
    #[inline]
    pub fn push_stray(&self, text: &mut Vec<u8>, frame: FrameId, address: u64) {
        if self.fields.has(Field::Srcline) {
            return self.push(text, frame, address);
        }
        push_address(text, address);
        text.extend_from_slice(&self.get(frame)[ADDRESS_FIELD..]);
    }

    #[inline]
    pub fn get(&self, frame: FrameId) -> &[u8] {
        self.blocks[frame.index() / BLOCK].get(frame.index() % BLOCK)
    }

    /// What follows the address of its innermost function, without the last newline.
    pub fn innermost(&self, frame: FrameId) -> &[u8] {
        let lines = &self.get(frame)[ADDRESS_FIELD..];
        let mut ends = lines.iter().enumerate().filter(|(_, byte)| **byte == b'\n');
        ends.nth(self.fields.has(Field::Srcline).into()).map_or(lines, |(end, _)| &lines[..end])
    }
}

#[inline]
fn push_address(text: &mut Vec<u8>, address: u64) {
    text.push(b'\t');
    push_hex(text, address, 16);
}

/// The file's own name and the line, or else the object and the address.
fn source(symbolized: &SymbolizedFrame, object: &Object, address: u64) -> String {
    match &symbolized.line {
        Some(line) => {
            format!("{}:{}", line.file.rsplit(['/', '\\']).next().unwrap_or_default(), line.number)
        }
        None => format!("{}[{address:x}]", object.name),
    }
}
