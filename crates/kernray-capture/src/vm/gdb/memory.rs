//! A stopped CPU's memory, fetched a piece at a time as it is asked for.

use kernray_model::RuntimeAddress;
use kernray_model::unwind::{Memory, StackEnd};
use kernray_symbols::live::GuestMemory;

use super::packet::decode_hex;
use super::prefetch::{PAGE, Piece};
use super::stub::Stub;
use crate::vm::{Error, Result};

/// Most kernel stacks fit, and every further byte lengthens the pause.
const PIECE: u64 = 1024;
/// How many requests of a large read are on their way at once.
const BATCH: usize = 32;
/// No more reads of one sample are worth remembering.
const MOST_NEEDED: usize = 512;

/// QEMU's switch between virtual and physical addresses.
const PHYSICAL_ON: &str = "Qqemu.PhyMemMode:1";
const PHYSICAL_OFF: &str = "Qqemu.PhyMemMode:0";

/// Pieces that are asked for at once.
pub struct Batch {
    pieces: Vec<Piece>,
    pub requests: Vec<String>,
}

impl Batch {
    /// `selector` chooses the CPU.
    pub fn new(selector: Option<&str>, mut pieces: Vec<Piece>) -> Self {
        pieces.sort_by_key(|piece| piece.is_physical);
        let first_physical = pieces.iter().position(|piece| piece.is_physical);
        let mut requests =
            Vec::from_iter(selector.filter(|_| !pieces.is_empty()).map(String::from));
        for (index, Piece { start, len, .. }) in pieces.iter().enumerate() {
            requests.extend((first_physical == Some(index)).then(|| PHYSICAL_ON.into()));
            requests.push(format!("m{start:x},{len:x}"));
        }
        requests.extend(first_physical.map(|_| PHYSICAL_OFF.into()));
        Self { pieces, requests }
    }

    /// Takes the replies to its requests.
    fn answered(self, replies: impl Iterator<Item = Vec<u8>>) -> Vec<Fetched> {
        let (mut all, mut pieces, mut is_obeyed) = (Vec::new(), self.pieces.into_iter(), true);
        for (request, mut digits) in self.requests.iter().zip(replies) {
            let Some(mut piece) = request.starts_with('m').then(|| pieces.next()).flatten() else {
                is_obeyed &= digits == b"OK";
                continue;
            };
            // An error is `E` and two digits, and so no whole number of bytes.
            if !is_obeyed || !digits.len().is_multiple_of(2) {
                digits.clear();
            } else if !digits.is_empty() {
                // A stub may send less than was asked for.
                piece.len = piece.len.min(digits.len() as u64 / 2);
                digits.truncate(2 * piece.len as usize);
            }
            all.push(Fetched { piece, digits });
        }
        all
    }
}

struct Fetched {
    piece: Piece,
    /// The bytes in hexadecimal, since few are ever looked at. Empty if they could not be read.
    digits: Vec<u8>,
}

pub struct RemoteMemory<'a> {
    stub: &'a mut Stub,
    /// To be sent before the first read.
    selector: Option<&'a str>,
    max_read: u64,
    fetched: Vec<Fetched>,
    /// To be fetched along with the first piece that is missing.
    pub expected: Vec<Piece>,
    needed: Vec<Piece>,
    failure: Option<Error>,
}

impl<'a> RemoteMemory<'a> {
    pub fn new(stub: &'a mut Stub, selector: Option<&'a str>, max_read: u64) -> Self {
        let (fetched, expected, needed) = Default::default();
        Self { stub, selector, max_read, fetched, expected, needed, failure: None }
    }

    /// Takes in a batch that was sent with the requests for registers.
    pub fn add(&mut self, batch: Batch, replies: impl Iterator<Item = Vec<u8>>) {
        self.fetched.extend(batch.answered(replies));
    }

    /// Returns what was read in small pieces. Fails if the stub did, which until now only looked
    /// like unreadable memory.
    pub fn finish(self) -> Result<Vec<Piece>> {
        self.failure.map_or(Ok(self.needed), Err)
    }

    fn fetch(&mut self, pieces: Vec<Piece>) -> Vec<Fetched> {
        let is_possible = self.stub.is_qemu || pieces.iter().all(|it| !it.is_physical);
        if self.failure.is_some() || !is_possible {
            return Vec::new();
        }
        let batch = Batch::new(self.selector.take(), pieces);
        let replies =
            self.stub.ask_all(&batch.requests).map_err(|error| self.failure = Some(error));
        batch.answered(replies.into_iter().flatten())
    }

    /// The digits from the start of `wanted` on, if that has been asked for.
    fn digits(&self, wanted: &Piece) -> Option<&[u8]> {
        self.fetched.iter().rev().find_map(|Fetched { piece, digits }| {
            Some(digits.get(2 * piece.offset_of(wanted)? as usize..).unwrap_or_default())
        })
    }

    fn fetch_around(&mut self, wanted: &Piece) {
        let mut pieces = std::mem::take(&mut self.expected);
        pieces.retain(|piece| self.fetched.iter().all(|it| it.piece != *piece));
        if pieces.iter().all(|piece| piece.offset_of(wanted).is_none()) {
            // It starts a little lower, since a frame is not always read from its lowest word up.
            let len = PIECE.min(self.max_read);
            let start = wanted.start - (wanted.start % PAGE).min(len / 4);
            pieces.push(Piece::within_page(wanted.is_physical, start, len));
        }
        let fetched = self.fetch(pieces);
        self.fetched.extend(fetched);
    }

    fn read_by_pieces(
        &mut self,
        is_physical: bool,
        mut address: u64,
        mut buffer: &mut [u8],
    ) -> Option<()> {
        while !buffer.is_empty() {
            let wanted =
                Piece::within_page(is_physical, address, self.max_read.min(buffer.len() as u64));
            if self.digits(&wanted).is_none() {
                self.fetch_around(&wanted);
            }
            self.needed.extend((self.needed.len() < MOST_NEEDED).then(|| wanted.clone()));
            let digits = self.digits(&wanted).filter(|digits| !digits.is_empty())?;
            let (part, rest) = buffer.split_at_mut((digits.len() / 2).min(wanted.len as usize));
            decode_hex(digits, part)?;
            (address, buffer) = (address.wrapping_add(part.len() as u64), rest);
        }
        Some(())
    }

    /// Returns how many bytes could be read.
    fn read_in_batches(&mut self, is_physical: bool, address: u64, buffer: &mut [u8]) -> usize {
        let (batch, mut done) = (if self.stub.is_qemu { BATCH } else { 1 }, 0);
        while done < buffer.len() {
            let (mut pieces, mut asked) = (Vec::new(), done as u64);
            while pieces.len() < batch && asked < buffer.len() as u64 {
                let len = self.max_read.min(buffer.len() as u64 - asked);
                let piece = Piece::within_page(is_physical, address.wrapping_add(asked), len);
                asked += piece.len;
                pieces.push(piece);
            }
            let mut replies = self.fetch(pieces.clone()).into_iter();
            for piece in pieces {
                let part = &mut buffer[done..][..piece.len as usize];
                if replies.next().and_then(|it| decode_hex(&it.digits, part)).is_none() {
                    return done;
                }
                done += part.len();
            }
        }
        done
    }
}

impl Memory for RemoteMemory<'_> {
    fn read(&mut self, address: RuntimeAddress, buffer: &mut [u8]) -> Result<(), StackEnd> {
        self.read_by_pieces(false, address.0, buffer).ok_or(StackEnd::Unreadable)
    }
}

impl GuestMemory for RemoteMemory<'_> {
    fn read_block(&mut self, address: RuntimeAddress, buffer: &mut [u8]) -> usize {
        self.read_in_batches(false, address.0, buffer)
    }

    fn read_physical(&mut self, address: u64, buffer: &mut [u8]) -> Result<(), StackEnd> {
        let is_read = match buffer.len() as u64 {
            ..=PIECE => self.read_by_pieces(true, address, buffer).is_some(),
            _ => self.read_in_batches(true, address, buffer) == buffer.len(),
        };
        is_read.then_some(()).ok_or(StackEnd::Unreadable)
    }
}
