//! A stopped CPU's memory, fetched a window at a time as the unwinder asks for it.

use kernray_model::unwind::{Memory, StackEnd};

use super::packet::from_hex;
use super::stub::Stub;
use crate::vm::{Error, Result};

/// Most kernel stacks fit, and each byte more is time for which the guest stands still.
const WINDOW: u64 = 1024;
/// A frame is not always read from its lowest word up.
const LEAD: u64 = 128;
/// A read fails as a whole, so none goes on into a page that may not be there.
const PAGE: u64 = 4096;

pub struct RemoteMemory<'a> {
    stub: &'a mut Stub,
    /// To be sent before the first read.
    selector: Option<&'a str>,
    longest_read: u64,
    windows: Vec<(u64, Vec<u8>)>,
    failure: Option<Error>,
}

impl<'a> RemoteMemory<'a> {
    pub fn new(stub: &'a mut Stub, selector: Option<&'a str>, longest_read: u64) -> Self {
        Self { stub, selector, longest_read, windows: Vec::new(), failure: None }
    }

    /// Fails if the stub did, which to the unwinder only looked like unreadable memory.
    pub fn finish(self) -> Result<()> {
        self.failure.map_or(Ok(()), Err)
    }

    fn held(&self, address: u64) -> Option<&[u8]> {
        self.windows.iter().find_map(|(start, bytes)| {
            let rest = bytes.get(usize::try_from(address.checked_sub(*start)?).ok()?..)?;
            (!rest.is_empty()).then_some(rest)
        })
    }

    fn fetch_around(&mut self, address: u64) -> Result<()> {
        let len = WINDOW.min(self.longest_read);
        let start = address - (address % PAGE).min(LEAD).min(len / 4);
        let read = format!("m{start:x},{:x}", len.min(PAGE - start % PAGE));
        let requests: Vec<&str> = self.selector.take().into_iter().chain([&*read]).collect();
        let answer = self.stub.ask_all(&requests)?.pop();
        // An error is `E` and two digits, and so no whole number of bytes.
        self.windows.extend(answer.and_then(|it| from_hex(&it)).map(|bytes| (start, bytes)));
        Ok(())
    }
}

impl Memory for RemoteMemory<'_> {
    fn read(&mut self, mut address: u64, mut buffer: &mut [u8]) -> Result<(), StackEnd> {
        while !buffer.is_empty() {
            if self.held(address).is_none() && self.failure.is_none() {
                self.failure = self.fetch_around(address).err();
            }
            let held = self.held(address).ok_or(StackEnd::Unreadable)?;
            let (part, rest) = buffer.split_at_mut(held.len().min(buffer.len()));
            part.copy_from_slice(&held[..part.len()]);
            (address, buffer) = (address.wrapping_add(part.len() as u64), rest);
        }
        Ok(())
    }
}
