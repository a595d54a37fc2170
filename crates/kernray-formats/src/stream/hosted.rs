//! The records of kind 13, which only a guest's host writes.

use kernray_model::BuildId;

use super::bits::Bits;
use super::wire::{Frame, Kind, Out, StackEnd};
use super::{Record, build_id_of};

const GUEST: u64 = 0;
const EXIT: u64 = 1;

/// Of a guest's stream, in one frame.
const MAX_BYTES: usize = 64 << 10;
const MAX_NAME: usize = 256;

/// The next bytes of one guest's own stream, in a recording of several.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Guest<'a> {
    /// Its VMM's process.
    pub pid: i32,
    pub name: &'a str,
    pub bytes: &'a [u8],
}

/// The next sample's CPU had left its guest for the VMM.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Exit {
    pub reason: String,
    pub files: Vec<VmmFile>,
    /// The VMM's stack, innermost first.
    pub frames: Vec<VmmFrame>,
    pub end: StackEnd,
}

/// One mapping of a program or library.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VmmFile {
    /// An address in the mapping, less its offset in the file.
    pub base: u64,
    pub build_id: Option<BuildId>,
    pub path: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct VmmFrame {
    /// An index in [`Exit::files`].
    pub file: Option<usize>,
    pub address: u64,
    pub is_return: bool,
}

impl Guest<'_> {
    pub fn encode(&self, out: Out) {
        let mut frame = Frame::start(out, Kind::Hosted);
        frame.number(GUEST);
        frame.number(self.pid as u64);
        frame.bytes(&self.name.as_bytes()[..self.name.len().min(MAX_NAME)]);
        frame.bytes(self.bytes);
        frame.end();
    }

    /// As many as its bytes need.
    pub fn frames(&self) -> Vec<u8> {
        let mut frames = Vec::new();
        for bytes in self.bytes.chunks(MAX_BYTES) {
            Guest { bytes, ..*self }.encode(&mut |byte| frames.push(byte));
        }
        frames
    }
}

impl Exit {
    pub fn encode(&self, out: Out) {
        let mut frame = Frame::start(out, Kind::Hosted);
        frame.number(EXIT);
        frame.bytes(self.reason.as_bytes());
        frame.number(self.files.len() as u64);
        for VmmFile { base, build_id, path } in &self.files {
            frame.address(*base);
            frame.number(build_id.map_or(0, |id| if id.is_hash() { 2 } else { 1 }));
            frame.bytes(build_id.as_ref().map_or(&[], BuildId::bytes));
            frame.bytes(path.as_bytes());
        }
        frame.number(self.frames.len() as u64);
        for &VmmFrame { file, address, is_return } in &self.frames {
            frame.number(file.map_or(0, |index| index as u64 + 1));
            frame.address(address);
            frame.flag(is_return);
        }
        frame.number(self.end as u64);
        frame.end();
    }

    fn decode(bits: &mut Bits) -> Option<Self> {
        let (mut exit, bytes) = (Self::default(), &mut Vec::new());
        bits.text(&mut exit.reason)?;
        for _ in 0..bits.length()? {
            let (base, build_id) = (bits.address(), build_id_of(bits.identity(bytes)?));
            exit.files.push(VmmFile {
                base,
                build_id,
                path: bits.text(&mut String::new())?.into(),
            });
        }
        for _ in 0..bits.length()? {
            let file = bits.small().filter(|&number: &usize| number <= exit.files.len())?;
            let (file, address) = (file.checked_sub(1), bits.address());
            exit.frames.push(VmmFrame { file, address, is_return: bits.flag() });
        }
        exit.end = StackEnd::from_code(bits.number()).unwrap_or(StackEnd::Unknown);
        Some(exit)
    }
}

/// Holds what these records borrow.
#[derive(Default)]
pub(super) struct Decoder {
    name: String,
    bytes: Vec<u8>,
    exit: Exit,
}

impl Decoder {
    pub fn decode(&mut self, bits: &mut Bits) -> Option<Record<'_>> {
        Some(match bits.number() {
            GUEST => Record::Guest(Guest {
                pid: bits.small().filter(|&pid| pid > 0)?,
                name: bits.text(&mut self.name)?,
                bytes: bits.bytes(&mut self.bytes)?,
            }),
            EXIT => {
                self.exit = Exit::decode(bits)?;
                Record::Exit(&self.exit)
            }
            _ => Record::Unknown,
        })
    }
}
