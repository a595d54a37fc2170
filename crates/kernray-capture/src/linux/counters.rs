//! The open events and their buffers: as much of a plan as the machine allows.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::BorrowedFd;
use std::time::Duration;

use kernray_files::raise_open_limit;
use kernray_formats::perf::abi::flag;
use kernray_formats::perf::event_name::SOFTWARE;
use kernray_formats::perf::write::{EventAttr, RecordedEvent};
use kernray_model::Note;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::param::page_size;

use super::ring::Ring;
use super::{Error, Event, Plan, Target, refusal, sieve, sys};

/// The software event that never fires.
const DUMMY: u64 = 9;

pub struct Counters {
    /// With the attributes that were wanted, some of which the sieve has to enforce.
    pub events: Vec<RecordedEvent>,
    cpus: Vec<Cpu>,
}

struct Cpu {
    ring: Ring,
    /// Every event of every thread. All write to the ring, and all are woken by it.
    files: Vec<File>,
    /// How many of the first files are known to have no thread left.
    ended: usize,
}

impl Counters {
    /// Changes the plan to what was allowed, with a note for each change.
    pub fn open(plan: &mut Plan, notes: &mut Vec<Note>) -> Result<Self, Error> {
        notes.extend(plan.limit_rate());
        let cpus = plan.cpus()?;
        let wanted = plan.wanted_buffer(cpus.len());
        let mut size = wanted;
        // The point at which to wake us is fixed on opening, and must lie inside the buffer.
        loop {
            let mut opener = Opener { plan, notes, cpus: &cpus, wakeup_bytes: size as u32 / 4 };
            let (events, files) = opener.open_all()?;
            match files.into_iter().map(|files| Cpu::new(files, size)).collect() {
                Ok(cpus) => {
                    let is_short = size < plan.buffer_bytes.map_or(512 << 10, |_| wanted);
                    notes.extend(is_short.then(|| refusal::small_buffers(size, wanted)));
                    return Ok(Self { events, cpus });
                }
                Err(Errno::PERM | Errno::NOMEM) if size > page_size() => size /= 2,
                Err(errno) => return Err(refusal::no_buffers(errno)),
            }
        }
    }

    fn files(&self) -> impl Iterator<Item = &File> {
        self.cpus.iter().flat_map(|cpu| &cpu.files)
    }

    pub fn enable(&self) -> io::Result<()> {
        Ok(self.files().try_for_each(sys::enable)?)
    }

    pub fn disable(&self) -> io::Result<()> {
        Ok(self.files().try_for_each(sys::disable)?)
    }

    /// Returns when a buffer is filling, `other` has something to read, or a signal comes.
    pub fn wait(&mut self, other: Option<BorrowedFd>, most: Duration) {
        let watched = self.cpus.iter().filter_map(|cpu| cpu.files.get(cpu.ended));
        let mut fds: Vec<_> = watched.map(|file| PollFd::new(file, PollFlags::IN)).collect();
        fds.extend(other.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)));
        poll(&mut fds, Timespec::try_from(most).ok().as_ref()).ok();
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

    /// The id of each event that lost records, and how many. Linux tells since 6.0.
    pub fn losses(&self) -> impl Iterator<Item = (u64, u64)> {
        self.files().filter_map(|file| read_out(file).ok()).filter(|&(_, lost)| lost > 0)
    }
}

impl Cpu {
    fn new(files: Vec<File>, size: usize) -> Result<Self, Errno> {
        let (owner, others) = files.split_first().ok_or(Errno::SRCH)?;
        let ring = Ring::map(owner, size)?;
        others.iter().try_for_each(|file| sys::share_buffer(file, owner))?;
        Ok(Self { ring, files, ended: 0 })
    }
}

/// An event's id, and how many of its records were lost.
fn read_out(mut event: &File) -> io::Result<(u64, u64)> {
    let mut words = [[0; 8]; 3];
    let _length_tells_the_format = event.read(words.as_flattened_mut())?;
    let [_count, id, lost] = words.map(u64::from_ne_bytes);
    Ok((id, lost))
}

struct Opener<'a> {
    plan: &'a mut Plan,
    notes: &'a mut Vec<Note>,
    cpus: &'a [i32],
    wakeup_bytes: u32,
}

/// For each CPU, its open events.
type Files = Vec<Vec<File>>;

impl Opener<'_> {
    fn open_all(&mut self) -> Result<(Vec<RecordedEvent>, Files), Error> {
        let threads = self.threads()?;
        let mut all: Files = self.cpus.iter().map(|_| Vec::new()).collect();
        let mut events = Vec::new();
        for index in 0..self.plan.events.len() {
            let (attr, files) = self.negotiate(index, &threads)?;
            let ids = files.iter().flatten().map(|file| Ok(read_out(file)?.0));
            let (name, ids) = (self.plan.events[index].name(), ids.collect::<io::Result<_>>()?);
            events.push(RecordedEvent { name, attr, ids });
            all.iter_mut().zip(files).for_each(|(all, files)| all.extend(files));
        }
        if all.iter().any(Vec::is_empty) {
            return Err(Error::Refused("the process has ended; name one that is running".into()));
        }
        Ok((events, all))
    }

    fn threads(&self) -> Result<Vec<i32>, Error> {
        let pids = match &self.plan.target {
            Target::Command => return Ok(vec![0]),
            Target::Everything => return Ok(vec![-1]),
            Target::Processes(pids) => pids,
        };
        let mut threads = Vec::new();
        for pid in pids {
            let own = sys::numbered(format!("/proc/{pid}/task"));
            if own.is_empty() {
                let advice = format!("there is no process {pid}; `pgrep -a NAME` finds one's id");
                return Err(Error::Usage(advice));
            }
            threads.extend(own);
        }
        threads.sort_unstable();
        threads.dedup();
        Ok(threads)
    }

    /// Asks for less until the kernel agrees.
    fn negotiate(&mut self, index: usize, threads: &[i32]) -> Result<(EventAttr, Files), Error> {
        loop {
            let event = &self.plan.events[index];
            let mut attr = self.plan.attr(event, index == 0);
            attr.wakeup_bytes = self.wakeup_bytes;
            let errno = match self.open_any_form(event, &attr, threads) {
                Ok(files) => return Ok((attr, files)),
                Err(errno) => errno,
            };
            let names_modes = attr.is(flag::EXCLUDE_KERNEL | flag::EXCLUDE_USER);
            let note = match errno {
                Errno::MFILE if raise_open_limit() => continue,
                Errno::ACCESS if !names_modes && !event.modifiers.contains('k') => {
                    self.plan.events[index].modifiers.push('u');
                    refusal::kernel_left_out()
                }
                _ if refusal::is_unsupported(errno) && event.is_cycles() => {
                    self.plan.events[index] = event.as_clock();
                    refusal::no_counters()
                }
                _ => {
                    let in_kernel = !attr.is(flag::EXCLUDE_KERNEL);
                    let target = &self.plan.target;
                    return Err(refusal::of_event(&event.base, errno, target, in_kernel));
                }
            };
            if !self.notes.contains(&note) {
                self.notes.push(note);
            }
        }
    }

    /// Some counters reject the flags that they cannot honour, and some work only outside guests.
    fn open_any_form(
        &self,
        event: &Event,
        attr: &EventAttr,
        threads: &[i32],
    ) -> Result<Files, Errno> {
        let lower_precisions = if event.modifiers.contains('P') { 3 } else { 0 };
        let sieved = attr.flags & !sieve::ENFORCED;
        let outside_guests = (!attr.is(flag::EXCLUDE_HOST)).then_some(flag::EXCLUDE_GUEST);
        let mut first_error = None;
        for lower in 0..=lower_precisions {
            let forms = [attr.flags, sieved].into_iter().flat_map(|flags| {
                [Some(flags), outside_guests.map(|extra| flags | extra)].into_iter().flatten()
            });
            for flags in forms.map(|flags| flags - (lower << flag::PRECISE_SHIFT)) {
                match self.open(event, &EventAttr { flags, ..attr.clone() }, threads) {
                    Err(errno @ (Errno::INVAL | Errno::OPNOTSUPP)) => {
                        first_error.get_or_insert(errno);
                    }
                    Err(errno) => return Err(first_error.unwrap_or(errno)),
                    Ok(files) => return Ok(files),
                }
            }
        }
        Err(first_error.unwrap_or(Errno::INVAL))
    }

    fn open(&self, event: &Event, attr: &EventAttr, threads: &[i32]) -> Result<Files, Errno> {
        // On a core that lacks the counter, maps and names must still be reported.
        let dummy = EventAttr { kind: SOFTWARE, config: [DUMMY, 0, 0], ..attr.clone() };
        let on_cpu = |&cpu: &i32| {
            let can_count = event.cpus.as_ref().is_none_or(|cpus| cpus.contains(&cpu));
            let attr = if can_count { attr } else { &dummy };
            let opened = threads.iter().map(|&tid| sys::open_event(attr, tid, cpu));
            opened.filter(|opened| !matches!(opened, Err(Errno::SRCH))).collect()
        };
        self.cpus.iter().map(on_cpu).collect()
    }
}
