//! A stopped CPU's memory, fetched a window at a time as it is asked for.

use kernray_model::RuntimeAddress;
use kernray_model::unwind::{Memory, StackEnd};
use kernray_symbols::live::GuestMemory;

use super::packet::decode_hex;
use super::stub::Stub;
use crate::vm::{Error, Result};

/// Most kernel stacks fit, and every further byte lengthens the pause.
const WINDOW: u64 = 1024;
/// A read fails as a whole, so none crosses into a page that may be unmapped.
const PAGE: u64 = 4096;
const MOST_PREFETCHED: usize = 12;
/// How many requests of a large read are on their way at once.
const BATCH: usize = 32;

/// QEMU's switch between virtual and physical addresses.
const PHYSICAL_ON: &str = "Qqemu.PhyMemMode:1";
const PHYSICAL_OFF: &str = "Qqemu.PhyMemMode:0";

#[derive(Clone, Copy, PartialEq, Eq)]
struct Place {
    address: u64,
    is_physical: bool,
}

/// What one request reads.
#[derive(Clone, Copy)]
struct Window {
    start: Place,
    len: u64,
}

impl Place {
    fn plus(self, distance: u64) -> Self {
        Self { address: self.address.wrapping_add(distance), ..self }
    }
}

impl Window {
    /// It starts a little lower, since a frame is not always read from its lowest word up.
    fn around(place: Place, max_read: u64) -> Self {
        let len = WINDOW.min(max_read);
        let address = place.address - (place.address % PAGE).min(len / 4);
        Self::within_page(Place { address, ..place }, len)
    }

    fn within_page(start: Place, len: u64) -> Self {
        Self { start, len: len.min(PAGE - start.address % PAGE) }
    }

    fn offset_of(self, place: Place) -> Option<usize> {
        let offset = place.address.wrapping_sub(self.start.address);
        (offset < self.len && place.is_physical == self.start.is_physical)
            .then_some(offset as usize)
    }
}

/// The requests that read some windows, of which the physical ones come last.
fn requests(selector: Option<&str>, windows: &[Window]) -> Vec<String> {
    let mut all: Vec<_> =
        selector.filter(|_| !windows.is_empty()).map(String::from).into_iter().collect();
    let first_physical = windows.iter().position(|window| window.start.is_physical);
    for (index, Window { start, len }) in windows.iter().enumerate() {
        all.extend((first_physical == Some(index)).then(|| PHYSICAL_ON.into()));
        all.push(format!("m{:x},{len:x}", start.address));
    }
    all.extend(first_physical.map(|_| PHYSICAL_OFF.into()));
    all
}

/// Each window's bytes in hexadecimal, or none where it could not be read.
fn contents(requests: &[String], replies: impl Iterator<Item = Vec<u8>>) -> Vec<Vec<u8>> {
    let (mut all, mut is_obeyed) = (Vec::new(), true);
    for (request, reply) in requests.iter().zip(replies) {
        if request.starts_with('m') {
            // An error is `E` and two digits, and so no whole number of bytes.
            all.push(if is_obeyed && reply.len().is_multiple_of(2) { reply } else { Vec::new() });
        } else {
            is_obeyed &= reply == b"OK";
        }
    }
    all
}

/// What a CPU's last sample read. A window that two samples in a row needed, as for a stack or the
/// current task, is fetched together with the registers, which saves a round trip.
#[derive(Clone, Default)]
pub struct Prefetch {
    once: Vec<Window>,
    repeated: Vec<Window>,
}

impl Prefetch {
    pub fn requests(&self, selector: Option<&str>) -> Vec<String> {
        requests(selector, &self.repeated)
    }
}

struct Fetched {
    window: Window,
    /// Few of them are ever looked at.
    digits: Vec<u8>,
    /// The first place that was asked for.
    needed_at: Option<Place>,
}

pub struct RemoteMemory<'a> {
    stub: &'a mut Stub,
    /// To be sent before the first read.
    selector: Option<&'a str>,
    max_read: u64,
    fetched: Vec<Fetched>,
    failure: Option<Error>,
}

impl<'a> RemoteMemory<'a> {
    pub fn new(stub: &'a mut Stub, selector: Option<&'a str>, max_read: u64) -> Self {
        Self { stub, selector, max_read, fetched: Vec::new(), failure: None }
    }

    /// Takes the replies to [`Prefetch::requests`].
    pub fn add(&mut self, prefetch: &Prefetch, replies: &mut impl Iterator<Item = Vec<u8>>) {
        let all =
            prefetch.repeated.iter().zip(contents(&prefetch.requests(self.selector), replies));
        self.fetched.extend(all.map(|(&window, digits)| Fetched {
            window,
            digits,
            needed_at: None,
        }));
    }

    /// Returns what to prefetch next time. Fails if the stub did, which until now only looked like
    /// unreadable memory.
    pub fn finish(self, last: &Prefetch) -> Result<Prefetch> {
        let mut next = Prefetch::default();
        for Fetched { window, needed_at, .. } in self.fetched {
            let Some(place) = needed_at.filter(|_| self.stub.is_qemu) else { continue };
            let mut earlier = last.repeated.iter().chain(&last.once);
            let is_repeated = earlier.any(|window| window.offset_of(place).is_some());
            if is_repeated { &mut next.repeated } else { &mut next.once }.push(window);
        }
        next.repeated.truncate(MOST_PREFETCHED);
        next.repeated.sort_by_key(|window| window.start.is_physical);
        self.failure.map_or(Ok(next), Err)
    }

    fn fetch(&mut self, windows: &[Window]) -> Vec<Vec<u8>> {
        let is_possible = self.stub.is_qemu || windows.iter().all(|it| !it.start.is_physical);
        if self.failure.is_some() || !is_possible {
            return Vec::new();
        }
        let requests = requests(self.selector.take(), windows);
        let replies = self.stub.ask_all(&requests).map_err(|error| self.failure = Some(error));
        contents(&requests, replies.into_iter().flatten())
    }

    /// Empty if that place cannot be read.
    fn digits_from(&mut self, place: Place) -> &[u8] {
        let known = self.fetched.iter().position(|it| it.window.offset_of(place).is_some());
        let index = known.unwrap_or_else(|| {
            let mut window = Window::around(place, self.max_read);
            let digits = self.fetch(&[window]).pop().unwrap_or_default();
            if !digits.is_empty() {
                // A stub may send less than was asked for.
                window.len = window.len.min(digits.len() as u64 / 2);
            }
            self.fetched.push(Fetched { window, digits, needed_at: None });
            self.fetched.len() - 1
        });
        let Fetched { window, digits, needed_at } = &mut self.fetched[index];
        needed_at.get_or_insert(place);
        window.offset_of(place).and_then(|offset| digits.get(2 * offset..)).unwrap_or_default()
    }

    fn read_by_windows(&mut self, mut place: Place, mut buffer: &mut [u8]) -> Result<(), StackEnd> {
        while !buffer.is_empty() {
            let digits = self.digits_from(place);
            let (part, rest) = buffer.split_at_mut((digits.len() / 2).min(buffer.len()));
            decode_hex(digits, part).filter(|()| !part.is_empty()).ok_or(StackEnd::Unreadable)?;
            (place, buffer) = (place.plus(part.len() as u64), rest);
        }
        Ok(())
    }

    /// Returns how many bytes could be read.
    fn read_in_batches(&mut self, start: Place, buffer: &mut [u8]) -> usize {
        let (batch, mut done) = (if self.stub.is_qemu { BATCH } else { 1 }, 0);
        while done < buffer.len() {
            let (mut windows, mut asked) = (Vec::new(), done as u64);
            while windows.len() < batch && asked < buffer.len() as u64 {
                let len = self.max_read.min(buffer.len() as u64 - asked);
                windows.push(Window::within_page(start.plus(asked), len));
                asked += windows[windows.len() - 1].len;
            }
            let mut replies = self.fetch(&windows).into_iter();
            for window in windows {
                let part = &mut buffer[done..][..window.len as usize];
                if replies.next().and_then(|digits| decode_hex(&digits, part)).is_none() {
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
        self.read_by_windows(Place { address: address.0, is_physical: false }, buffer)
    }
}

impl GuestMemory for RemoteMemory<'_> {
    fn read_block(&mut self, address: RuntimeAddress, buffer: &mut [u8]) -> usize {
        self.read_in_batches(Place { address: address.0, is_physical: false }, buffer)
    }

    fn read_physical(&mut self, address: u64, buffer: &mut [u8]) -> Result<(), StackEnd> {
        let place = Place { address, is_physical: true };
        if buffer.len() as u64 <= WINDOW {
            return self.read_by_windows(place, buffer);
        }
        (self.read_in_batches(place, buffer) == buffer.len())
            .then_some(())
            .ok_or(StackEnd::Unreadable)
    }
}
