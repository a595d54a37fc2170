//! What a tracepoint records besides its place. It is kept as it came, which is several times
//! smaller than its text, and printed when the functions that it mentions have their names.

use std::fmt::Debug;
use std::hash::BuildHasher;

use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;

use crate::{CallersId, EventId, FrameId, Jagged, PayloadId, Profile};

/// Gives the function at an address, and the offset in it.
pub type Namer<'a, 'name> = &'a dyn Fn(u64) -> Option<(&'name str, u64)>;

/// Knows the layout of one event's payloads.
pub trait PrintPayload: Debug + Send + Sync {
    fn print(&self, payload: &[u8], namer: Namer, out: &mut Vec<u8>);
}

/// The distinct payloads in a recording. The default id stands for none.
#[derive(Clone)]
pub struct Payloads {
    bytes: Jagged<u8>,
    /// The code that each one mentions, which is numbered as a list of callers is.
    code: Vec<CallersId>,
    index: HashTable<PayloadId>,
}

impl Default for Payloads {
    fn default() -> Self {
        let index = HashTable::new();
        Self { bytes: [[]].into_iter().collect(), code: vec![CallersId(0)], index }
    }
}

impl Payloads {
    pub(crate) fn ids(&self) -> impl Iterator<Item = PayloadId> {
        (0..self.code.len()).map(PayloadId::from)
    }

    pub(crate) fn get(&self, id: PayloadId) -> (&[u8], CallersId) {
        (self.bytes.get(id.index()), self.code[id.index()])
    }

    pub(crate) fn intern(&mut self, payload: &[u8], mentioned: CallersId) -> PayloadId {
        let Self { bytes, code, index } = self;
        let hash = |payload: &[u8]| FxBuildHasher.hash_one(payload);
        let is_same =
            |id: &PayloadId| bytes.get(id.index()) == payload && code[id.index()] == mentioned;
        let entry = index.entry(hash(payload), is_same, |id| hash(bytes.get(id.index())));
        let add = || {
            code.push(mentioned);
            bytes.push(payload.iter().copied()).into()
        };
        *entry.or_insert_with(add).get()
    }

    /// Takes in another's payloads, and returns the new id for each old one.
    pub(crate) fn absorb(&mut self, other: Self, callers: &[CallersId]) -> Vec<PayloadId> {
        let Self { bytes, code, .. } = other;
        let others = bytes.iter().zip(code).skip(1);
        let others = others.map(|(payload, code)| self.intern(payload, callers[code.index()]));
        std::iter::once(PayloadId::default()).chain(others).collect()
    }

    pub(crate) fn finish(self) -> Self {
        Self { index: HashTable::new(), ..self }
    }
}

impl Profile {
    /// Appends what a payload says, unescaped.
    pub fn print_payload(&self, event: EventId, payload: PayloadId, out: &mut Vec<u8>) {
        let recording = &self.recording;
        let Some(printer) = &recording.events[event].printer else { return };
        let (bytes, code) = recording.payloads.get(payload);
        let namer = |address| {
            let is_there =
                |frame: &&FrameId| recording.frames[**frame].location.number() == address;
            self.real_function(*recording.callers.get(code.index()).iter().find(is_there)?)
        };
        printer.print(bytes, &namer, out);
    }

    /// The function at a frame, whatever was inlined into it there, and the offset in it.
    pub(crate) fn real_function(&self, frame: FrameId) -> Option<(&str, u64)> {
        let function = self.names.symbolized(frame).last()?.function.ok()?;
        Some((&self.names.functions[function].name, self.names.offset(frame)))
    }
}
