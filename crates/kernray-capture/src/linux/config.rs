//! What to sample, and how the kernel is asked for it.

use std::ops::RangeInclusive;

use kernray_formats::perf::abi::{field, flag, read};
use kernray_formats::perf::write::EventAttr;
use kernray_model::Note;

use super::tracepoint::Tracepoint;
use super::{Error, Event, sys};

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
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    /// The programs that the thread which opens the sampler goes on to start.
    Command,
    /// With the threads and processes that they go on to start.
    Processes(Vec<i32>),
    Everything,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rate {
    /// Samples a second. `u64::MAX` is as many as the kernel allows.
    Frequency(u64),
    Period(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stacks {
    FramePointers,
    /// This many bytes of the user's stack are copied, to be unwound later.
    Dwarf(u32),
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
    pub(super) fn cpus(&self) -> Result<Vec<i32>, Error> {
        let mut online = sys::cpus("online");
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
        let limit = u64::try_from(sys::setting("perf_event_max_sample_rate")?).ok()?;
        let wanted = match self.rate {
            None if self.events.iter().any(|event| event.tracepoint.is_none()) => DEFAULT_FREQUENCY,
            Some(Rate::Frequency(wanted)) => wanted,
            _ => return None,
        };
        if wanted > limit && self.rate.is_some() {
            self.rate = Some(Rate::Frequency(limit));
        }
        let message = format!("sampling at {limit} Hz, the most that the kernel now allows");
        let fix = format!("`sudo sysctl kernel.perf_event_max_sample_rate={wanted}`");
        (wanted > limit && wanted != u64::MAX).then(|| Note::info("rate-limited", message).fix(fix))
    }

    fn rate_of(&self, event: &Event) -> Rate {
        self.rate.unwrap_or_else(|| {
            let limit = sys::setting("perf_event_max_sample_rate").map_or(u64::MAX, |it| it as u64);
            let default = Rate::Frequency(DEFAULT_FREQUENCY.min(limit));
            if event.tracepoint.is_some() { Rate::Period(1) } else { default }
        })
    }

    /// Room for about a quarter of a second of samples on each of `cpus`.
    pub(super) fn wanted_buffer(&self, cpus: usize) -> usize {
        let sample_bytes = match self.stacks {
            None => 64,
            Some(Stacks::FramePointers) => 256,
            Some(Stacks::Dwarf(bytes)) => 512 + u64::from(bytes),
        };
        let each_second = |event| match self.rate_of(event) {
            Rate::Frequency(frequency) => frequency.min(1 << 20),
            Rate::Period(_) => 50_000,
        };
        let bytes = self.events.iter().map(each_second).sum::<u64>() * sample_bytes / 4;
        let max = ((256 << 20) / cpus as u64).min(8 << 20);
        let bytes = self.buffer_bytes.unwrap_or(bytes.min(max).max(512 << 10) as usize);
        bytes.max(rustix::param::page_size()).next_power_of_two()
    }

    /// `is_first` makes this the tracking event, which also gets the MMAP, COMM and FORK records.
    pub(super) fn attr(&self, event: &Event, is_first: bool) -> EventAttr {
        let mut attr = EventAttr {
            kind: event.kind,
            config: event.config,
            fields: EventAttr::COMMON_FIELDS,
            read_format: read::ID,
            flags: flag::DISABLED | flag::SAMPLE_ID_ALL | flag::USE_CLOCKID | flag::WATERMARK,
            ..EventAttr::default()
        };
        attr.flags |= event.flags() | self.exclusions.flags();
        attr.flags |= match self.target {
            Target::Command => flag::INHERIT | flag::ENABLE_ON_EXEC,
            Target::Processes(_) => flag::INHERIT,
            Target::Everything => 0,
        };
        attr.period_or_frequency = match self.rate_of(event) {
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
        if self.events.len() > 1 {
            attr.fields |= field::IDENTIFIER;
        }
        if event.tracepoint.is_some() {
            attr.fields |= field::RAW;
        }
        if self.stacks.is_some() {
            attr.fields |= field::CALLCHAIN;
            // Newer kernels refuse a call chain to an ordinary user unless both are excluded.
            if attr.is(flag::EXCLUDE_KERNEL) {
                attr.flags |= flag::EXCLUDE_CALLCHAIN_KERNEL;
            }
        }
        if let Some(Stacks::Dwarf(bytes)) = self.stacks {
            attr.fields |= field::REGS_USER | field::STACK_USER;
            attr.flags |= flag::EXCLUDE_CALLCHAIN_USER;
            (attr.user_registers, attr.user_stack) = (general_registers(), bytes);
        }
        if is_supported(0, read::LOST) {
            attr.read_format |= read::LOST;
        }
        if is_first {
            attr.flags |= flag::MMAP | flag::MMAP2 | flag::COMM | flag::COMM_EXEC | flag::TASK;
            // perf unwinds a copied stack only if it has the programs' other maps too.
            if attr.fields & field::STACK_USER != 0 {
                attr.flags |= flag::MMAP_DATA;
            }
            let newer = [flag::KSYMBOL, flag::BUILD_ID];
            attr.flags |= newer.into_iter().filter(|&flag| is_supported(flag, 0)).sum::<u64>();
        }
        attr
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
