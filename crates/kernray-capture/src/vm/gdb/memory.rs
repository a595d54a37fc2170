//! A stopped CPU's memory, fetched a window at a time as the unwinder asks for it.

use kernray_model::RuntimeAddress;
use kernray_model::unwind::{Memory, StackEnd};

use super::packet::from_hex;
use super::stub::Stub;
use crate::vm::{Error, Result};

/// Most kernel stacks fit, and every further byte lengthens the pause.
const WINDOW: u64 = 1024;
/// A read fails as a whole, so none crosses into a page that may be unmapped.
const PAGE: u64 = 4096;

/// What one request reads.
#[derive(Clone, Copy)]
pub struct Window {
    start: u64,
    len: u64,
}

impl Window {
    /// It starts a little lower, since a frame is not always read from its lowest word up.
    pub fn around(RuntimeAddress(address): RuntimeAddress, max_read: u64) -> Self {
        let len = WINDOW.min(max_read);
        let start = address - (address % PAGE).min(len / 4);
        Self { start, len: len.min(PAGE - start % PAGE) }
    }

    pub fn contains(self, address: RuntimeAddress) -> bool {
        address.0.wrapping_sub(self.start) < self.len
    }

    pub fn request(self) -> String {
        format!("m{:x},{:x}", self.start, self.len)
    }
}

pub struct RemoteMemory<'a> {
    stub: &'a mut Stub,
    /// To be sent before the first read.
    selector: Option<&'a str>,
    max_read: u64,
    /// Start addresses, and the bytes there in hexadecimal. Few of them are ever looked at.
    fetched: Vec<(u64, Vec<u8>)>,
    failure: Option<Error>,
}

impl<'a> RemoteMemory<'a> {
    pub fn new(stub: &'a mut Stub, selector: Option<&'a str>, max_read: u64) -> Self {
        Self { stub, selector, max_read, fetched: Vec::new(), failure: None }
    }

    /// Takes in the reply to a window's request.
    pub fn add(&mut self, window: Window, reply: Vec<u8>) {
        // An error is `E` and two digits, and so no whole number of bytes.
        if reply.len().is_multiple_of(2) {
            self.fetched.push((window.start, reply));
        }
    }

    /// Fails if the stub did, which to the unwinder only looked like unreadable memory.
    pub fn finish(self) -> Result<()> {
        self.failure.map_or(Ok(()), Err)
    }

    fn digits_from(&self, address: u64) -> Option<&[u8]> {
        self.fetched.iter().find_map(|(start, digits)| {
            let offset = usize::try_from(address.checked_sub(*start)?).ok()?;
            digits.get(offset.checked_mul(2)?..).filter(|rest| !rest.is_empty())
        })
    }

    fn fetch_around(&mut self, address: u64) -> Result<()> {
        let window = Window::around(RuntimeAddress(address), self.max_read);
        let read = window.request();
        let requests: Vec<&str> = self.selector.take().into_iter().chain([&*read]).collect();
        let reply = self.stub.ask_all(&requests)?.pop();
        self.add(window, reply.unwrap_or_default());
        Ok(())
    }
}

impl Memory for RemoteMemory<'_> {
    fn read(&mut self, address: RuntimeAddress, mut buffer: &mut [u8]) -> Result<(), StackEnd> {
        let mut address = address.0;
        while !buffer.is_empty() {
            if self.digits_from(address).is_none() && self.failure.is_none() {
                self.failure = self.fetch_around(address).err();
            }
            let digits = self.digits_from(address).ok_or(StackEnd::Unreadable)?;
            let (part, rest) = buffer.split_at_mut((digits.len() / 2).min(buffer.len()));
            let bytes = from_hex(&digits[..2 * part.len()]).ok_or(StackEnd::Unreadable)?;
            part.copy_from_slice(&bytes);
            (address, buffer) = (address.wrapping_add(part.len() as u64), rest);
        }
        Ok(())
    }
}
