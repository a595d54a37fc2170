//! Opens the events, with fallbacks for what the machine refuses.

use std::io;

use kernray_files::raise_open_limit;
use kernray_formats::perf::abi::flag;
use kernray_formats::perf::event_name::SOFTWARE;
use kernray_formats::perf::write::{EventAttr, RecordedEvent};
use kernray_model::Note;
use rustix::io::Errno;

use super::counters::Counter;
use super::event::DUMMY;
use super::sys::Subject;
use super::{Config, Error, Event, Target, advice, filter, procfs, sys};

pub struct Opener<'a> {
    pub config: &'a mut Config,
    pub notes: &'a mut Vec<Note>,
    pub cpus: &'a [i32],
    pub wakeup_bytes: u32,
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
    pub fn open_all(&mut self) -> Result<(Vec<RecordedEvent>, Files), Error> {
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
            let own = procfs::numbered(format!("/proc/{id}/task"));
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
