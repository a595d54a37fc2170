//! The open events and their ring buffers.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use kernray_formats::perf::abi::read;
use kernray_formats::perf::write::RecordedEvent;
use kernray_model::Note;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::param::page_size;

use super::opener::Opener;
use super::ring::Ring;
use super::{Config, Error, Event, advice, sys};

pub struct Counters {
    /// With the attributes that were wanted, some of which the filter has to enforce.
    pub events: Vec<RecordedEvent>,
    cpus: Vec<Cpu>,
}

struct Cpu {
    ring: Ring,
    /// Every event of every thread. All write to the ring, and all are woken by it.
    files: Vec<Counter>,
    /// How many of the first files are known to have no thread left.
    ended: usize,
}

/// One event, for one thread on one CPU.
pub struct Counter {
    pub file: File,
    pub tid: i32,
    pub read_format: u64,
}

impl Counters {
    /// Changes the config to what was allowed, with a note for each change.
    pub fn open(config: &mut Config, notes: &mut Vec<Note>) -> Result<Self, Error> {
        notes.extend(config.limit_rate());
        config.events.extend(config.tracking_event().is_none().then(Event::dummy));
        let cpus = config.cpus()?;
        let wanted = config.wanted_buffer(cpus.len());
        let mut size = wanted;
        // The wakeup watermark is fixed on opening, and must lie inside the buffer.
        loop {
            let mut opener = Opener { config, notes, cpus: &cpus, wakeup_bytes: size as u32 / 4 };
            let (events, files) = opener.open_all()?;
            match files.into_iter().map(|files| Cpu::new(files, size)).collect() {
                Ok(cpus) => {
                    let is_short = size < config.buffer_bytes.map_or(512 << 10, |_| wanted);
                    notes.extend(is_short.then(|| advice::small_buffers(size, wanted)));
                    return Ok(Self { events, cpus });
                }
                Err(Errno::PERM | Errno::NOMEM) if size > page_size() => size /= 2,
                Err(errno) => return Err(advice::no_buffers(errno)),
            }
        }
    }

    fn files(&self) -> impl DoubleEndedIterator<Item = &Counter> {
        self.cpus.iter().flat_map(|cpu| &cpu.files)
    }

    /// A group's leader comes last, so that its members count from its first sample on.
    pub fn enable(&self) -> io::Result<()> {
        Ok(self.files().rev().try_for_each(|it| sys::enable(&it.file))?)
    }

    pub fn disable(&self) -> io::Result<()> {
        Ok(self.files().try_for_each(|it| sys::disable(&it.file))?)
    }

    /// Returns when a buffer is filling, `other` has something to read, or a signal comes.
    pub fn wait(&mut self, other: Option<BorrowedFd>, timeout: Duration) {
        let watched = self.cpus.iter().filter_map(|cpu| cpu.files.get(cpu.ended));
        let mut fds: Vec<_> = watched.map(|file| PollFd::new(file, PollFlags::IN)).collect();
        fds.extend(other.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)));
        poll(&mut fds, Timespec::try_from(timeout).ok().as_ref()).ok();
        let has_ended = |fd: &PollFd| fd.revents().contains(PollFlags::HUP);
        if fds.iter().any(has_ended) {
            for Cpu { files, ended, .. } in &mut self.cpus {
                let mut fds: Vec<_> =
                    files[*ended..].iter().map(|file| PollFd::new(file, PollFlags::IN)).collect();
                poll(&mut fds, Some(&Timespec::default())).ok();
                *ended += fds.into_iter().take_while(has_ended).count();
            }
        }
    }

    /// Whether every sampled thread has exited.
    pub fn have_ended(&self) -> bool {
        self.cpus.iter().all(|cpu| cpu.ended == cpu.files.len())
    }

    pub fn drain(&mut self, out: &mut Vec<u8>) {
        self.cpus.iter_mut().for_each(|cpu| cpu.ring.drain(out));
    }

    /// The id of each event that lost records, and how many. Needs Linux 6.0.
    pub fn losses(&self) -> impl Iterator<Item = (u64, u64)> {
        self.files().filter_map(|it| it.id_and_lost().ok()).filter(|&(_, lost)| lost > 0)
    }
}

impl Cpu {
    fn new(files: Vec<Counter>, size: usize) -> Result<Self, Errno> {
        let (owner, others) = files.split_first().ok_or(Errno::SRCH)?;
        let ring = Ring::map(&owner.file, size)?;
        others.iter().try_for_each(|other| sys::set_output(&other.file, &owner.file))?;
        Ok(Self { ring, files, ended: 0 })
    }
}

impl Counter {
    /// Its id, and how many of its records were lost.
    pub fn id_and_lost(&self) -> io::Result<(u64, u64)> {
        // The kernel makes no group larger than this.
        let mut words = [[0; 8]; 2048];
        let _len = (&self.file).read(words.as_flattened_mut())?;
        // A group's size comes before its leader's count.
        let count_at = usize::from(self.read_format & read::GROUP != 0);
        let [id, lost] = [1, 2].map(|at| u64::from_ne_bytes(words[count_at + at]));
        Ok((id, if self.read_format & read::LOST == 0 { 0 } else { lost }))
    }
}

impl AsFd for Counter {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}
