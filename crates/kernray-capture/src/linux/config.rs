//! What to sample, and how the kernel is asked for it.

use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use kernray_formats::perf::abi::{field, flag, read};
use kernray_formats::perf::write::EventAttr;
use kernray_model::Note;

use super::tracepoint::Tracepoint;
use super::{Clock, Error, Event, procfs, sys};

const DEFAULT_FREQUENCY: u64 = 4000;

#[derive(Clone, Debug)]
pub struct Config {
    /// Never empty.
    pub events: Vec<Event>,
    pub target: Target,
    /// With none, every CPU that is online.
    pub cpus: Vec<RangeInclusive<i32>>,
    /// Without it, 4,000 samples a second, and every hit of a tracepoint.
    pub rate: Option<Rate>,
    pub stacks: Option<Stacks>,
    pub exclusions: Exclusions,
    /// For each CPU. Without it, as suits the rate.
    pub buffer_bytes: Option<usize>,
    /// The threads and processes that the target goes on to start are sampled too.
    pub inherit: bool,
    /// For how long at first the samples are dropped.
    pub delay: Duration,
    pub clock: Clock,
    pub switch_events: bool,
    pub data_addresses: bool,
    pub raw_data: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    /// The programs that the thread which opens the sampler goes on to start.
    Command,
    Processes(Vec<i32>),
    Threads(Vec<i32>),
    Everything,
}

impl Target {
    /// Whether it names tasks that are running already.
    pub(super) fn is_running(&self) -> bool {
        matches!(self, Self::Processes(_) | Self::Threads(_))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rate {
    /// Samples a second. `u64::MAX` is as many as the kernel allows.
    Frequency(u64),
    Period(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stacks {
    /// At most so many frames, or with 0 as many as the kernel allows.
    FramePointers(u16),
    /// This many bytes of the user's stack are copied, to be unwound later.
    Dwarf(u32),
}

impl Stacks {
    pub(super) fn frames(text: &str) -> Result<u16, &'static str> {
        text.parse().ok().filter(|&frames| frames > 0).ok_or("from 1 to 65535 frames")
    }

    pub(super) fn bytes(text: &str) -> Result<u32, &'static str> {
        let bytes = text.parse().ok().filter(|bytes| (1..=65528).contains(bytes));
        bytes.map(|bytes: u32| bytes.next_multiple_of(8)).ok_or("from 1 to 65528 bytes")
    }
}

impl FromStr for Stacks {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let stacks = match text.split_once(',') {
            None if text == "fp" => Ok(Self::FramePointers(0)),
            None if text == "dwarf" => Ok(Self::Dwarf(8192)),
            Some(("fp", frames)) => Self::frames(frames).map(Self::FramePointers),
            Some(("dwarf", bytes)) => Self::bytes(bytes).map(Self::Dwarf),
            None if text == "lbr" => {
                Err("fp, dwarf or their forms with a size; for lbr use `perf record`")
            }
            _ => Err("fp, dwarf, fp,FRAMES or dwarf,BYTES"),
        };
        stacks.map_err(|what| format!("expected {what}"))
    }
}

/// What is left out of every event.
#[derive(Clone, Copy, Debug, Default)]
pub struct Exclusions {
    pub user: bool,
    pub kernel: bool,
    pub hypervisor: bool,
    pub idle: bool,
    pub host: bool,
    pub guests: bool,
}

impl Exclusions {
    fn flags(self) -> u64 {
        let flags = [
            (self.user, flag::EXCLUDE_USER),
            (self.kernel, flag::EXCLUDE_KERNEL),
            (self.hypervisor, flag::EXCLUDE_HV),
            (self.idle, flag::EXCLUDE_IDLE),
            (self.host, flag::EXCLUDE_HOST),
            (self.guests, flag::EXCLUDE_GUEST),
        ];
        flags.iter().filter(|(is_set, _)| *is_set).map(|(_, flag)| flag).sum()
    }
}

impl Config {
    /// Unless it is there already. It gets the cgroup that all others share.
    pub fn add_event(&mut self, event: Event) {
        let is_same = |it: &Event| (it.kind, it.config) == (event.kind, event.config);
        if !self.events.iter().any(is_same) {
            let path = |it: &Event| it.cgroup.as_ref().map(|cgroup| cgroup.path.clone());
            let is_shared = |first: &&Event| self.events.iter().all(|it| path(it) == path(first));
            let cgroup = self.events.first().filter(is_shared).and_then(|it| it.cgroup.clone());
            self.events.push(Event { cgroup, ..event });
        }
    }

    /// The event that also gets the MMAP, COMM and FORK records. It must be in no cgroup,
    /// since a process may map its code before it joins one.
    pub(super) fn tracking_event(&self) -> Option<usize> {
        self.events.iter().position(|event| event.cgroup.is_none())
    }

    pub(super) fn cpus(&self) -> Result<Vec<i32>, Error> {
        let mut online = procfs::cpus("online");
        let Some(last) = online.last().copied() else {
            let advice = "no CPU is listed; run `mount -t proc proc /proc`";
            return Err(Error::Refused(advice.into()));
        };
        if let Some(cpu) = self.cpus.iter().cloned().flatten().find(|cpu| !online.contains(cpu)) {
            return Err(Error::Usage(format!(
                "there is no online CPU {cpu}; the highest is {last}"
            )));
        }
        online.retain(|cpu| self.cpus.is_empty() || self.cpus.iter().any(|it| it.contains(cpu)));
        Ok(online)
    }

    /// The kernel refuses a frequency above its limit, and lowers that when sampling is slow.
    pub(super) fn limit_rate(&mut self) -> Option<Note> {
        let limit = u64::try_from(procfs::setting("perf_event_max_sample_rate")?).ok()?;
        let timed = self.events.iter().any(|it| it.tracepoint.is_none() && it.terms.rate.is_none());
        let default = (timed && self.rate.is_none()).then_some(DEFAULT_FREQUENCY);
        let rates = self.events.iter_mut().map(|it| &mut it.terms.rate).chain([&mut self.rate]);
        let lower = |rate: &mut Option<Rate>| match rate {
            Some(Rate::Frequency(wanted)) => Some(std::mem::replace(wanted, limit.min(*wanted))),
            _ => None,
        };
        let wanted = rates.filter_map(lower).chain(default).max()?;
        let message = format!("sampling at {limit} Hz, the most that the kernel now allows");
        let fix = format!("`sudo sysctl kernel.perf_event_max_sample_rate={wanted}`");
        (wanted > limit && wanted != u64::MAX).then(|| Note::info("rate-limited", message).fix(fix))
    }

    fn rate_of(&self, event: &Event) -> Rate {
        event.terms.rate.or(self.rate).unwrap_or_else(|| {
            let limit =
                procfs::setting("perf_event_max_sample_rate").map_or(u64::MAX, |it| it as u64);
            let default = Rate::Frequency(DEFAULT_FREQUENCY.min(limit));
            if event.tracepoint.is_some() { Rate::Period(1) } else { default }
        })
    }

    /// Room for about a quarter of a second of samples on each of `cpus`.
    pub(super) fn wanted_buffer(&self, cpus: usize) -> usize {
        let sample_bytes = |event: &Event| match event.terms.stacks(self.stacks) {
            None => 64,
            Some(Stacks::FramePointers(_)) => 256,
            Some(Stacks::Dwarf(bytes)) => 512 + u64::from(bytes),
        };
        let each_second = |event| match self.rate_of(event) {
            Rate::Frequency(frequency) => frequency.min(1 << 20),
            Rate::Period(_) => 50_000,
        };
        let bytes =
            self.events.iter().map(|it| each_second(it) * sample_bytes(it)).sum::<u64>() / 4;
        let max = ((256 << 20) / cpus as u64).min(8 << 20);
        let bytes = self.buffer_bytes.unwrap_or(bytes.min(max).max(512 << 10) as usize);
        bytes.max(rustix::param::page_size()).next_power_of_two()
    }

    pub(super) fn attr(&self, index: usize) -> EventAttr {
        let event = &self.events[index];
        let mut attr = EventAttr {
            kind: event.kind,
            config: event.config,
            fields: EventAttr::COMMON_FIELDS,
            read_format: read::ID,
            flags: flag::DISABLED | flag::SAMPLE_ID_ALL | flag::USE_CLOCKID | flag::WATERMARK,
            clock: self.clock.id(),
            ..EventAttr::default()
        };
        attr.flags |= event.flags() | self.exclusions.flags();
        attr.flags |= match self.target {
            // Its events are ours until it inherits them, so the filter has to leave out its children.
            Target::Command => flag::INHERIT | flag::ENABLE_ON_EXEC,
            Target::Processes(_) | Target::Threads(_) if self.inherit => flag::INHERIT,
            _ => 0,
        };
        let leader = self.events[..=index].iter().rfind(|it| !it.is_member).unwrap_or(event);
        attr.period_or_frequency = match self.rate_of(event) {
            _ if event.is_member && leader.reads_counters() => 0,
            // With this field, the kernel samples a software event or tracepoint once at every hit,
            // and gives the hit's own weight. Without it, there is a sample for each period.
            Rate::Period(period) => {
                let is_every_hit = |it: &Tracepoint| period == 1 || it.counts_nanoseconds;
                if event.tracepoint.as_ref().is_some_and(is_every_hit) {
                    attr.fields |= field::PERIOD;
                }
                period
            }
            Rate::Frequency(frequency) => {
                attr.flags |= flag::FREQ;
                attr.fields |= field::PERIOD;
                frequency
            }
        };
        let fields = [
            (self.events.len() > 1, field::IDENTIFIER),
            (event.tracepoint.is_some() || self.raw_data, field::RAW),
            (self.data_addresses, field::ADDR),
            (event.reads_counters(), field::READ),
        ];
        attr.fields |= fields.iter().filter(|(is_set, _)| *is_set).map(|(_, it)| it).sum::<u64>();
        if event.reads_counters() && !event.is_member {
            attr.read_format |= read::GROUP;
        }
        event
            .terms
            .stacks(self.stacks)
            .into_iter()
            .for_each(|stacks| take_stacks(&mut attr, stacks));
        if is_supported(0, read::LOST) {
            attr.read_format |= read::LOST;
        }
        if self.switch_events && index == 0 {
            attr.flags |= flag::CONTEXT_SWITCH;
        }
        if self.tracking_event() == Some(index) {
            attr.flags |= flag::MMAP | flag::MMAP2 | flag::COMM | flag::COMM_EXEC | flag::TASK;
            // perf unwinds a copied stack only if it has the programs' other maps too.
            let is_copied =
                |it: &Event| matches!(it.terms.stacks(self.stacks), Some(Stacks::Dwarf(_)));
            if self.data_addresses || self.events.iter().any(is_copied) {
                attr.flags |= flag::MMAP_DATA;
            }
            let newer = [flag::KSYMBOL, flag::BUILD_ID];
            attr.flags |= newer.into_iter().filter(|&flag| is_supported(flag, 0)).sum::<u64>();
        }
        attr
    }
}

fn take_stacks(attr: &mut EventAttr, stacks: Stacks) {
    attr.fields |= field::CALLCHAIN;
    // Newer kernels refuse a call chain to an ordinary user unless both are excluded.
    if attr.is(flag::EXCLUDE_KERNEL) {
        attr.flags |= flag::EXCLUDE_CALLCHAIN_KERNEL;
    }
    match stacks {
        Stacks::FramePointers(most) => attr.max_stack = most,
        Stacks::Dwarf(bytes) => {
            attr.fields |= field::REGS_USER | field::STACK_USER;
            attr.flags |= flag::EXCLUDE_CALLCHAIN_USER;
            (attr.user_registers, attr.user_stack) = (general_registers(), bytes);
        }
    }
}

fn is_supported(flag: u64, read_format: u64) -> bool {
    let flags = flag | flag::EXCLUDE_KERNEL;
    sys::is_understood(&EventAttr { flags, read_format, ..EventAttr::default() })
}

/// The `sample_regs_user` mask: each register that an unwinder may need.
fn general_registers() -> u64 {
    let first = |count: u32| (1 << count) - 1;
    match std::env::consts::ARCH {
        // The kernel refuses the four data segment registers.
        "x86_64" => first(24) & !0xf000,
        "x86" => first(12),
        "arm" => first(16),
        "aarch64" => first(33),
        "s390x" => first(34),
        "powerpc" | "powerpc64" => first(37),
        _ => first(32),
    }
}
