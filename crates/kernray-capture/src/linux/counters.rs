//! The open events and their ring buffers, with fallbacks for what the machine refuses.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use kernray_files::raise_open_limit;
use kernray_formats::perf::abi::{flag, read};
use kernray_formats::perf::event_name::SOFTWARE;
use kernray_formats::perf::write::{EventAttr, RecordedEvent};
use kernray_model::Note;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::param::page_size;

use super::event::DUMMY;
use super::ring::Ring;
use super::sys::Subject;
use super::{Config, Error, Event, Target, advice, filter, sys};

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
struct Counter {
    file: File,
    tid: i32,
    read_format: u64,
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
    fn id_and_lost(&self) -> io::Result<(u64, u64)> {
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

struct Opener<'a> {
    config: &'a mut Config,
    notes: &'a mut Vec<Note>,
    cpus: &'a [i32],
    wakeup_bytes: u32,
}

/// For each CPU, its open events.
type Files = Vec<Vec<Counter>>;

/// What one event is opened for.
#[derive(Clone, Copy)]
enum Scope<'a> {
    Threads(&'a [i32]),
    /// The threads of its group's leader.
    Group(&'a Files),
}

impl Opener<'_> {
    fn open_all(&mut self) -> Result<(Vec<RecordedEvent>, Files), Error> {
        let threads = self.threads()?;
        let (mut events, mut opened, mut leader) = (Vec::new(), Vec::<Files>::new(), 0);
        for index in 0..self.config.events.len() {
            let is_member = self.config.events[index].is_member;
            leader = if is_member { leader } else { index };
            let scope = opened.get(leader).map_or(Scope::Threads(&threads), Scope::Group);
            let (attr, files) = self.open_with_fallbacks(index, scope)?;
            let event = &self.config.events[index];
            if let Some(filter) = &event.filter {
                let set =
                    files.iter().flatten().try_for_each(|it| sys::set_filter(&it.file, filter));
                set.map_err(|errno| advice::bad_filter(event, filter, errno))?;
            }
            let ids = files.iter().flatten().map(|counter| Ok(counter.id_and_lost()?.0));
            let ids = ids.collect::<io::Result<_>>()?;
            events.push(RecordedEvent { name: event.name(), attr, ids, is_member });
            opened.push(files);
        }
        let mut all: Files = self.cpus.iter().map(|_| Vec::new()).collect();
        for files in opened {
            all.iter_mut().zip(files).for_each(|(all, files)| all.extend(files));
        }
        if all.iter().any(Vec::is_empty) {
            return Err(Error::Refused("the process has ended; name one that is running".into()));
        }
        Ok((events, all))
    }

    fn threads(&self) -> Result<Vec<i32>, Error> {
        let (ids, is_whole) = match &self.config.target {
            Target::Command => return Ok(vec![0]),
            Target::Everything => return Ok(vec![-1]),
            Target::Processes(pids) => (pids, true),
            Target::Threads(tids) => (tids, false),
        };
        let mut threads = Vec::new();
        for &id in ids {
            let own = sys::numbered(format!("/proc/{id}/task"));
            if own.is_empty() {
                let (what, option) = if is_whole { ("process", "-a") } else { ("thread", "-aw") };
                let message =
                    format!("there is no {what} {id}; `pgrep {option} NAME` finds one's id");
                return Err(Error::Usage(message));
            }
            threads.extend(own.into_iter().filter(|&tid| is_whole || tid == id));
        }
        threads.sort_unstable();
        threads.dedup();
        Ok(threads)
    }

    /// Falls back to user mode, and from `cycles` to `cpu-clock`, as perf does.
    fn open_with_fallbacks(
        &mut self,
        index: usize,
        scope: Scope,
    ) -> Result<(EventAttr, Files), Error> {
        loop {
            let event = &self.config.events[index];
            let mut attr = self.config.attr(index);
            attr.wakeup_bytes = self.wakeup_bytes;
            let errno = match self.open_relaxing_flags(event, &attr, scope) {
                Ok(files) => return Ok((attr, files)),
                Err(errno) => errno,
            };
            let names_modes = attr.is(flag::EXCLUDE_KERNEL | flag::EXCLUDE_USER);
            let note = match errno {
                Errno::MFILE if raise_open_limit() => continue,
                Errno::ACCESS if !names_modes && !event.modifiers.contains('k') => {
                    self.config.events[index].modifiers.push('u');
                    advice::kernel_left_out()
                }
                _ if advice::is_unsupported(errno) && event.is_cycles() => {
                    self.config.events[index] = event.as_clock();
                    advice::no_counters()
                }
                _ => {
                    let in_kernel = !attr.is(flag::EXCLUDE_KERNEL);
                    let target = &self.config.target;
                    return Err(advice::of_event(event, errno, target, in_kernel));
                }
            };
            if !self.notes.contains(&note) {
                self.notes.push(note);
            }
        }
    }

    /// Some PMUs reject the `exclude_` flags, and some need `exclude_guest`.
    fn open_relaxing_flags(
        &self,
        event: &Event,
        attr: &EventAttr,
        scope: Scope,
    ) -> Result<Files, Errno> {
        let lower_precisions = if event.modifiers.contains('P') { 3 } else { 0 };
        let relaxed = attr.flags & !filter::ENFORCED;
        let no_guests = if attr.is(flag::EXCLUDE_HOST) { 0 } else { flag::EXCLUDE_GUEST };
        let mut first_error = None;
        for lower in 0..=lower_precisions {
            for flags in [attr.flags, attr.flags | no_guests, relaxed, relaxed | no_guests] {
                let flags = flags - (lower << flag::PRECISE_SHIFT);
                match self.open(event, &EventAttr { flags, ..attr.clone() }, scope) {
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

    fn open(&self, event: &Event, attr: &EventAttr, scope: Scope) -> Result<Files, Errno> {
        // On a core that lacks the counter, MMAP and COMM records must still be made.
        let dummy = EventAttr { kind: SOFTWARE, config: [DUMMY, 0, 0], ..attr.clone() };
        let cgroup = event.cgroup.as_ref().map(|cgroup| &cgroup.folder);
        let on_cpu = |(index, &cpu): (usize, &i32)| {
            let can_count = event.cpus.as_ref().is_none_or(|cpus| cpus.contains(&cpu));
            let attr = if can_count { attr } else { &dummy };
            let open = |tid, leader| {
                let subject = cgroup.map_or(Subject::Thread(tid), Subject::Cgroup);
                let file = sys::open_event(attr, subject, cpu, leader)?;
                Ok(Counter { file, tid, read_format: attr.read_format })
            };
            let opened: Vec<_> = match scope {
                Scope::Threads(threads) => threads.iter().map(|&tid| open(tid, None)).collect(),
                Scope::Group(leaders) => {
                    leaders[index].iter().map(|it| open(it.tid, Some(&it.file))).collect()
                }
            };
            opened.into_iter().filter(|opened| !matches!(opened, Err(Errno::SRCH))).collect()
        };
        self.cpus.iter().enumerate().map(on_cpu).collect()
    }
}
