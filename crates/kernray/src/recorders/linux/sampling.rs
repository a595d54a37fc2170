//! What to sample on this Linux machine, and how.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::ops::RangeInclusive;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Args, value_parser};
use itertools::Itertools;
use kernray_capture::linux::{
    Clock, Config, Error, Event, Exclusions, Rate, Sampler, Stacks, Target, page_size,
};
use kernray_capture::process::{Supervised, Supervisor};
use kernray_model::Note;

use super::events::EventOptions;
use crate::exit::usage;
use crate::options::KvmOptions;
use crate::options::filter::cpus;

#[derive(Args, Default)]
#[command(next_help_heading = "Sampling")]
pub struct SamplingOptions {
    #[command(flatten)]
    events: EventOptions,

    /// Samples a second, or max [default: 4000, and every hit of a tracepoint]
    #[arg(short = 'F', long, value_name = "HZ", value_parser = frequency)]
    pub freq: Option<u64>,

    /// Take a sample each time that the event has counted this far
    #[arg(short, long, value_name = "PERIOD", conflicts_with = "freq")]
    #[arg(value_parser = value_parser!(u64).range(1..1 << 63))]
    count: Option<u64>,

    /// Sample the whole machine (the default with no command)
    #[arg(short, long, conflicts_with_all = ["pid", "tid"])]
    pub all_cpus: bool,

    /// Sample these processes, and what they start
    #[arg(short, long, value_name = "PID,...", value_delimiter = ',')]
    #[arg(value_parser = value_parser!(i32).range(1..))]
    pub pid: Vec<i32>,

    /// Sample these threads, and not what they start
    #[arg(short, long, value_name = "TID,...", value_delimiter = ',', conflicts_with = "pid")]
    #[arg(value_parser = value_parser!(i32).range(1..))]
    tid: Vec<i32>,

    /// Sample all that runs on these CPUs, such as 0,4-7
    #[arg(short = 'C', long, value_name = "CPU,...", value_delimiter = ',', value_parser = cpus)]
    cpu: Vec<RangeInclusive<i32>>,

    /// Take call stacks, by frame pointers
    #[arg(short = 'g')]
    stacks: bool,

    /// Take call stacks: fp, or dwarf to copy BYTES (8192) of each user stack and unwind it later
    #[arg(long, value_name = "fp[,FRAMES]|dwarf[,BYTES]")]
    call_graph: Option<Stacks>,

    /// Sample only the kernel
    #[arg(long, conflicts_with = "all_user")]
    all_kernel: bool,

    /// Sample only user mode
    #[arg(long)]
    all_user: bool,

    /// Leave out idle time
    #[arg(long)]
    no_idle: bool,

    /// Leave out the hypervisor beneath this kernel
    #[arg(long)]
    no_hypervisor: bool,

    /// Leave out KVM guests
    #[arg(long, conflicts_with = "guest_only")]
    host_only: bool,

    /// Sample only KVM guests
    #[arg(long)]
    guest_only: bool,

    /// Each CPU's buffer, in pages or with K or M [default: to suit the rate]
    #[arg(short, long, value_name = "SIZE", value_parser = buffer_size)]
    mmap_pages: Option<usize>,

    /// A command to sample; with -a, -C, -G, -p or -t it only says for how long
    #[arg(trailing_var_arg = true, value_name = "COMMAND", help_heading = None)]
    pub command: Vec<OsString>,

    /// For the commands that know what they need: these events, and those others that are allowed.
    #[arg(skip)]
    added: [Vec<&'static str>; 2],

    #[arg(skip)]
    pub switch_events: bool,
}

impl SamplingOptions {
    /// For a command that has only these of the options.
    pub fn of(
        all_cpus: bool,
        pid: Vec<i32>,
        mmap_pages: Option<usize>,
        command: Vec<OsString>,
    ) -> Self {
        Self { all_cpus, pid, mmap_pages, command, ..Self::default() }
    }

    /// Takes in the --host and --guest of `kvm`, unless an option here is more exact.
    pub fn choose_machines(&mut self, &KvmOptions { host, guest, .. }: &KvmOptions) {
        if !self.host_only && !self.guest_only {
            (self.host_only, self.guest_only) = (host && !guest, !host);
        }
    }

    /// There is then no default event.
    pub fn add_events(&mut self, required: &[&'static str], optional: &[&'static str]) {
        self.added[0].extend(required);
        self.added[1].extend(optional);
    }

    /// What is sampled, for a title.
    pub fn subject(&self) -> String {
        let [pids, tids] = [&self.pid, &self.tid].map(|ids| ids.iter().join(", "));
        let spelled = |cpus: &RangeInclusive<i32>| match (cpus.start(), cpus.end()) {
            (first, last) if first == last => first.to_string(),
            (first, last) => format!("{first}-{last}"),
        };
        let cpus: Vec<_> = self.cpu.iter().map(spelled).collect();
        match self.command.first() {
            _ if !pids.is_empty() => format!("process {pids}"),
            _ if !tids.is_empty() => format!("thread {tids}"),
            _ if !cpus.is_empty() => format!("CPU {}", cpus.join(", ")),
            Some(program) if self.is_command_alone() => program.to_string_lossy().into(),
            _ => "this machine".into(),
        }
    }

    /// With a supervisor if there is a command, which must then be started from this same thread.
    pub fn open(&self) -> Result<(Sampler, Option<Supervisor>)> {
        self.open_with(|_| None)
    }

    /// `adjust` returns a note if it cannot have all that it wants.
    pub fn open_with(
        &self,
        adjust: impl FnOnce(&mut Config) -> Option<Note>,
    ) -> Result<(Sampler, Option<Supervisor>)> {
        let supervisor = (!self.command.is_empty()).then(Supervisor::start);
        let sampler = self.config().and_then(|mut config| {
            let note = adjust(&mut config);
            let mut sampler = Sampler::open(&config, supervisor.is_some())?;
            sampler.notes.extend(note);
            Ok(sampler)
        });
        sampler.map(|sampler| (sampler, supervisor)).map_err(|error| match error {
            Error::Usage(message) => usage(message),
            other => other.into(),
        })
    }

    fn is_command_alone(&self) -> bool {
        let is_wider = self.all_cpus || !self.cpu.is_empty() || self.events.has_cgroups();
        !self.command.is_empty() && !is_wider
    }

    fn config(&self) -> Result<Config, Error> {
        let [required, optional] = &self.added;
        let required = required.iter().map(|list| Event::parse_list(list)).flatten_ok();
        let optional = optional.iter().filter_map(|spelling| Event::if_allowed(spelling)).map(Ok);
        Ok(Config {
            events: self.events.events(required.chain(optional).try_collect()?)?,
            target: match () {
                () if !self.pid.is_empty() => Target::Processes(self.pid.clone()),
                () if !self.tid.is_empty() => Target::Threads(self.tid.clone()),
                () if self.is_command_alone() => Target::Command,
                () => Target::Everything,
            },
            cpus: self.cpu.clone(),
            rate: self.freq.map(Rate::Frequency).or(self.count.map(Rate::Period)),
            stacks: self.call_graph.or(self.stacks.then_some(Stacks::FramePointers(0))),
            exclusions: Exclusions {
                user: self.all_kernel,
                kernel: self.all_user,
                hypervisor: self.no_hypervisor || self.all_kernel || self.all_user,
                idle: self.no_idle,
                host: self.guest_only,
                guests: self.host_only,
            },
            buffer_bytes: self.mmap_pages,
            inherit: self.tid.is_empty(),
            delay: Duration::ZERO,
            clock: Clock::default(),
            switch_events: self.switch_events,
            data_addresses: false,
            raw_data: false,
        })
    }

    /// `prepare` may redirect the command's input and output.
    pub fn start_command(
        &self,
        supervisor: Option<Supervisor>,
        prepare: impl FnOnce(&mut Command),
    ) -> Result<Option<Supervised>> {
        let (Some(supervisor), [program, arguments @ ..]) = (supervisor, &self.command[..]) else {
            return Ok(None);
        };
        let mut command = Command::new(program);
        prepare(command.args(arguments));
        let name = program.display();
        match supervisor.spawn(&mut command) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                Err(usage(format!("{name}: no such program; for one in this folder, write ./NAME")))
            }
            outcome => outcome.map(Some).with_context(|| format!("cannot run {name}")),
        }
    }
}

fn frequency(text: &str) -> Result<u64, &'static str> {
    let number = if text == "max" { Some(u64::MAX) } else { text.parse().ok() };
    number.filter(|&number| number > 0).ok_or("expected a whole number above 0, or max")
}

pub fn buffer_size(text: &str) -> Result<usize, &'static str> {
    let digits = text.trim_end_matches(char::is_alphabetic);
    let unit = match &*text[digits.len()..].to_uppercase() {
        "" => page_size(),
        "K" => 1 << 10,
        "M" => 1 << 20,
        _ => 0,
    };
    let bytes = digits.parse().ok().and_then(|count: usize| count.checked_mul(unit));
    bytes.filter(|bytes| (1..=1 << 30).contains(bytes)).ok_or("expected pages, or up to 1024M")
}
