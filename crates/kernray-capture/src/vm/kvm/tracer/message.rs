//! What the recorder and the tracer send each other. Both are one program, so there is no version.

use std::array;
use std::ops::Range;
use std::time::Duration;

use super::hold::ThreadState;
use crate::vm::kvm::run_page::RunPage;

pub struct Request {
    pub pid: i32,
    /// The thread to hold, if any.
    pub thread: Option<i32>,
    /// The mapping of the run page to read, if any.
    pub run_page: Option<Range<u64>>,
}

pub struct Reply {
    pub status: Status,
    pub stopped_at: Duration,
    pub thread: ThreadState,
    pub page: RunPage,
    /// The classes of registers in `page` that KVM stored at the latest exit.
    pub current: u8,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Done,
    /// The whole process is stopped, as by SIGSTOP.
    Suspended,
    /// Another tracer has the thread, or we lack permission.
    Denied,
    /// The VMM keeps values of its own where KVM would store the registers.
    Staged,
    Gone,
}

impl Request {
    pub(super) const LEN: usize = 32;

    pub(super) fn encode(&self) -> [u8; Self::LEN] {
        let Range { start, end } = self.run_page.clone().unwrap_or_default();
        let mut bytes = [0; _];
        put(&mut bytes, &[self.pid as u64, self.thread.unwrap_or(0) as u64, start, end]);
        bytes
    }

    pub(super) fn decode(bytes: &[u8; Self::LEN]) -> Self {
        let [pid, thread, start, end] = words(bytes);
        let thread = (thread != 0).then_some(thread as i32);
        Self { pid: pid as i32, thread, run_page: (start < end).then_some(start..end) }
    }
}

impl Reply {
    const THREAD: usize = 24;
    const PAGE: usize = Self::THREAD + size_of::<ThreadState>();
    const LEN: usize = Self::PAGE + RunPage::LEN;

    pub(super) const EMPTY: Self = Self {
        status: Status::Done,
        stopped_at: Duration::ZERO,
        thread: ThreadState([0; _]),
        page: RunPage::ZERO,
        current: 0,
    };

    pub(super) fn encode(&self) -> [u8; Self::LEN] {
        let (mut bytes, time) = ([0; _], self.stopped_at.as_nanos() as u64);
        put(&mut bytes, &[self.status as u64, time, self.current.into()]);
        put(&mut bytes[Self::THREAD..], &self.thread.0);
        bytes[Self::PAGE..].copy_from_slice(&self.page.0);
        bytes
    }

    pub(super) fn decode(bytes: &[u8; Self::LEN]) -> Self {
        let ([status, time, current], mut page) = (words(bytes), RunPage::ZERO);
        page.0.copy_from_slice(&bytes[Self::PAGE..]);
        let mut known =
            [Status::Done, Status::Suspended, Status::Denied, Status::Staged].into_iter();
        Self {
            status: known.find(|&it| it as u64 == status).unwrap_or(Status::Gone),
            stopped_at: Duration::from_nanos(time),
            thread: ThreadState(words(&bytes[Self::THREAD..])),
            page,
            current: current as u8,
        }
    }
}

fn put(bytes: &mut [u8], words: &[u64]) {
    let slots = bytes.as_chunks_mut().0.iter_mut();
    slots.zip(words).for_each(|(slot, word)| *slot = word.to_ne_bytes());
}

fn words<const N: usize>(bytes: &[u8]) -> [u64; N] {
    let (chunks, _) = bytes.as_chunks();
    array::from_fn(|index| u64::from_ne_bytes(chunks[index]))
}
