//! Each frame's lines in a call chain, made once.

use kernray_model::{FrameId, Jagged, Object, ObjectKind, Profile, Role, SymbolizedFrame};
use rayon::prelude::*;

use super::layout::{Field, Fields};
use super::{BLOCK, push_number};
use crate::text::escaped;

/// The fields that these lines depend on.
pub const FIELDS: &[Field] = &[Field::Ip, Field::Sym, Field::Symoff, Field::Dso, Field::Srcline];

/// What stands before the function: a tab and an address.
const ADDRESS_FIELD: usize = 17;

/// How a guest's object is told from the host's, after perf's `[guest.kernel.kallsyms.PID]`.
pub(crate) fn guest_spelling(role: Role, name: &str) -> Option<String> {
    let Role::Guest(pid) = role else { return None };
    Some(format!("[guest.{}.{pid}]", name.trim_matches(['[', ']'])))
}

pub struct FrameLines {
    blocks: Vec<Jagged<u8>>,
    /// For each function.
    lines_each: usize,
}

impl FrameLines {
    pub fn new(profile: &Profile, fields: Fields) -> Self {
        let Profile { recording, names } = profile;
        let whose = |object: &Object| {
            let of_guest = guest_spelling(recording.machines[object.machine].role, &object.name);
            let own = if object.kind == ObjectKind::Kernel { &object.name } else { &object.path };
            format!(" ({})", escaped(of_guest.as_ref().unwrap_or(own)))
        };
        let objects: Vec<_> = names.objects.iter().map(whose).collect();
        let functions: Vec<_> = names.functions.iter().map(|it| escaped(&it.name)).collect();
        let push_line = |text: &mut Vec<u8>, frame: FrameId, symbolized: &SymbolizedFrame| {
            let address = recording.frames[frame].location.number();
            let function = symbolized.function.ok();
            let is_inlined = function.is_some_and(|id| names.functions[id].inlined);
            text.push(b'\t');
            push_number::<16>(text, address, 16, b' ');
            if fields.has(Field::Sym) {
                text.push(b' ');
                text.extend_from_slice(
                    function.map_or("[unknown]", |id| &functions[id.index()]).as_bytes(),
                );
                if function.is_some() && fields.has(Field::Symoff) {
                    text.extend_from_slice(b"+0x");
                    push_number::<16>(text, names.offset(frame), 0, b' ');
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
        };
        let block = |first: usize| {
            let (mut block, mut text) = (Jagged::default(), Vec::new());
            for frame in (first..recording.frames.len()).take(BLOCK).map(FrameId::from) {
                names.symbolized(frame).iter().for_each(|it| push_line(&mut text, frame, it));
                block.push(text.drain(..));
            }
            block
        };
        let len = if fields.has(Field::Ip) { recording.frames.len() } else { 0 };
        let blocks = (0..len).into_par_iter().step_by(BLOCK).map(block).collect();
        Self { blocks, lines_each: 1 + usize::from(fields.has(Field::Srcline)) }
    }

    pub fn get(&self, frame: FrameId) -> &[u8] {
        self.blocks[frame.index() / BLOCK].get(frame.index() % BLOCK)
    }

    /// What follows the address of its innermost function, without the last newline.
    pub fn innermost(&self, frame: FrameId) -> &[u8] {
        let lines = &self.get(frame)[ADDRESS_FIELD..];
        let mut ends = lines.iter().enumerate().filter(|(_, byte)| **byte == b'\n');
        ends.nth(self.lines_each - 1).map_or(lines, |(end, _)| &lines[..end])
    }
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
