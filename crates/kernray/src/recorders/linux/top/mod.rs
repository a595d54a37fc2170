mod exits;
mod stream;
mod text;
mod this_machine;
mod watch;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use clap::{ArgGroup, Args};
use kernray_model::query::{Filter, Key};
use kernray_model::{Detail, Mode, Names, Profile, Recording};
use kernray_symbols::{Bindings, Search, Style};

pub use self::exits::LiveExits;
use self::stream::StreamSource;
use self::this_machine::ThisMachine;
use self::watch::{Refresh, Source, Watch};
use super::sampling::SamplingOptions;
use crate::browser::{self, Browser, Setup};
use crate::exit::usage;
use crate::options::filter::NameFilterOptions;
use crate::options::{
    GraphChoice, KvmOptions, SourceOptions, StyleOptions, SymbolOptions, TableOptions, path,
};
use crate::recorders::unix::channel::ChannelOptions;
use crate::recorders::unix::machine::{MAX_FREQUENCY, Method, Subject, VirtualMachine};
use crate::recorders::unix::target::seconds;
use crate::{output, perf_habits};

const ELSEWHERE: &str = "Other machines";

/// The options that only this machine's sampler has.
const FOR_THIS_MACHINE: [&str; 15] = [
    "event",
    "filter",
    "cgroup",
    "tid",
    "count",
    "cpu",
    "call_graph",
    "all_kernel",
    "all_user",
    "no_idle",
    "no_hypervisor",
    "host_only",
    "guest_only",
    "mmap_pages",
    "guest_code",
];

/// Watch where the time goes, live: on this machine and its guests, in a VM or on a target
///
/// On a terminal this opens the browser of `report`, in which ? lists the keys. Samples decay by
/// an eighth at each refresh. Nothing is saved.
#[derive(Args)]
#[command(mut_arg("comms", |it| it.short(None)), mut_arg("dsos", |it| it.short(None)))]
#[command(mut_arg("children", |it| it.help("Also show each row's total with its callees (the default with stacks)")))]
#[command(mut_arg("baud", |it| it.requires("listen")), mut_arg("follow", |it| it.requires("listen")))]
#[command(group = ArgGroup::new("elsewhere").conflicts_with_all(FOR_THIS_MACHINE))]
#[command(group = ArgGroup::new("guests").args(["command", "pid", "all_cpus"]).multiple(true))]
pub struct Top {
    /// Seconds between refreshes
    #[arg(short, long, value_name = "SECONDS", default_value = "2", value_parser = seconds)]
    delay: Duration,

    /// Show only the samples since the refresh before
    #[arg(short, long)]
    zero: bool,

    /// Hide kernel functions
    #[arg(short = 'K', long, alias = "hide_kernel_symbols")]
    hide_kernel_symbols: bool,

    /// Hide user functions
    #[arg(short = 'U', long, alias = "hide_user_symbols")]
    hide_user_symbols: bool,

    /// Print a table at each refresh, even on a terminal
    #[arg(long)]
    stdio: bool,

    /// How many rows each printed table has [default: 20, or what fits the terminal]
    #[arg(short = 'E', long, value_name = "ROWS")]
    entries: Option<usize>,

    #[command(flatten)]
    table: TableOptions,

    #[command(flatten)]
    source: SourceOptions,

    /// Sample as `vm` does: the KVM guests of --pid, all with -a, or the guest that COMMAND starts
    #[arg(long, group = "elsewhere", requires = "guests", help_heading = ELSEWHERE)]
    vm: bool,

    /// How to sample that guest [default: auto]
    #[arg(long, requires = "vm", help_heading = ELSEWHERE)]
    method: Option<Method>,

    /// Sample the machine behind this GDB stub, as `vm --gdb` does
    #[arg(long, value_name = "HOST:PORT|SOCKET", group = "elsewhere", conflicts_with = "guests")]
    #[arg(help_heading = ELSEWHERE)]
    gdb: Option<String>,

    /// The guest's current task, as `vm` takes it
    #[arg(long, value_name = "EXPRESSION", requires = "elsewhere", conflicts_with = "listen")]
    #[arg(help_heading = ELSEWHERE)]
    task: Option<String>,

    /// Watch the probe's stream on a serial port, socket, FIFO or file, as `listen` does
    #[arg(long, value_name = "SOURCE", group = "elsewhere", conflicts_with_all = ["guests", "freq"])]
    #[arg(value_parser = path::parser(), help_heading = ELSEWHERE)]
    listen: Option<PathBuf>,

    #[command(flatten, next_help_heading = ELSEWHERE)]
    channel: ChannelOptions,

    #[command(flatten)]
    sampling: SamplingOptions,

    #[command(flatten)]
    filter: NameFilterOptions,

    #[command(flatten)]
    symbols: SymbolOptions,

    #[command(flatten)]
    style: StyleOptions,
}

impl Top {
    pub fn run_under(mut self, kvm: KvmOptions) -> Result<()> {
        kvm.refuse_files()?;
        self.sampling.choose_machines(&kvm);
        self.symbols.inherit(kvm.symbols);
        self.run()
    }

    pub fn run(self) -> Result<()> {
        self.source.roots()?;
        let refuse = |key: &Key| perf_habits::refuse_word("top --sort", key.name());
        self.table.keys().iter().try_for_each(refuse)?;
        let search = Search { kept: Some(Arc::default()), ..self.symbols.search()? };
        let mut detail =
            Detail { stacks: true, guest_code: self.symbols.guest_code, ..browser::detail() };
        self.table.keys().iter().for_each(|key| key.require(&mut detail));
        self.filter().require(&mut detail);

        let (title, source) = self.start(&search)?;
        let refresh = Refresh {
            delay: self.delay,
            zero: self.zero,
            detail,
            style: self.style(),
            filter: self.filter(),
        };
        let (watch, stop_guard) = Watch::new(source, search, refresh);
        let prints = self.stdio || !browser::is_possible();
        let last = if prints {
            text::print(watch, &self.table, self.entries)
        } else {
            self.browse(watch, title)
        };
        // Whatever was started is ended before anything more is said.
        drop(stop_guard);
        let Some(last) = last? else { return Ok(()) };
        // There is no recording to explain, but the browser has had all of the notes on show.
        let mut notes = last.notes();
        notes.truncate(if prints { usize::MAX } else { 3 });
        output::show_notes(&notes, true);
        self.symbols.strict.check(last.notes())
    }

    fn style(&self) -> Style {
        Style { lines: self.table.keys().iter().any(Key::needs_lines), ..self.style.style() }
    }

    fn filter(&self) -> Filter {
        let modes =
            [(self.hide_kernel_symbols, Mode::Kernel), (self.hide_user_symbols, Mode::User)];
        let hidden_modes =
            modes.into_iter().filter_map(|(is_hidden, mode)| is_hidden.then_some(mode));
        Filter { hidden_modes: hidden_modes.collect(), ..self.filter.filter() }
    }

    /// Returns what to call the source, too.
    fn start(&self, search: &Search) -> Result<(String, Box<dyn Source>)> {
        if let Some(word) = &self.listen {
            let (source, channel) = self.channel.open(word)?;
            let title = source.address.to_string();
            return Ok((
                title,
                Box::new(StreamSource::of_channel(source, channel, search.clone())),
            ));
        }
        let SamplingOptions { command, freq, pid, all_cpus, .. } = &self.sampling;
        if self.vm || self.gdb.is_some() {
            let subject = Subject::of(self.gdb.as_deref(), pid, *all_cpus, command);
            let title = match subject {
                Subject::Stub(address) => address.into(),
                Subject::Command(_) => self.sampling.subject(),
                _ if !command.is_empty() => {
                    return Err(usage("--vm takes a command or running guests, but not both"));
                }
                _ => format!("KVM on {}", self.sampling.subject()),
            };
            let machine = VirtualMachine::new(self.method.unwrap_or_default(), subject, search)?;
            let machine = machine.with_tasks(self.task.as_deref())?;
            let frequency = freq.unwrap_or(machine.default_frequency().into());
            let frequency = u32::try_from(frequency).ok().filter(|&it| it <= MAX_FREQUENCY);
            let frequency = frequency.ok_or_else(|| {
                usage(format!("-F may be at most {MAX_FREQUENCY} for a virtual machine"))
            })?;
            return Ok((title, Box::new(StreamSource::of_vm(machine, frequency)?)));
        }
        Ok((self.sampling.subject(), Box::new(ThisMachine::start(&self.sampling)?)))
    }

    fn browse(&self, mut watch: Watch, title: String) -> Result<Option<Profile>> {
        let query = self.table.query(1, true, self.filter());
        let graph = GraphChoice::default().even_if_hidden(query.children);
        let (layout, style, roots) =
            (self.table.layout(), self.style(), self.source.roots()?.into());
        let setup = Setup { title, query, graph, has_read_stacks: true, layout, style, roots };
        let mut browser = Browser::open()?;
        browser.follow(move |feed| {
            loop {
                let end = watch.wait(|| false)?;
                if feed.wants_zero() {
                    watch.forget();
                }
                if let Some((profile, bindings)) = watch.profile()? {
                    feed.show(profile, bindings);
                }
                if let Some(why) = end {
                    return watch.conclude(why);
                }
            }
        });
        browser.run(
            &Profile { recording: Recording::default(), names: Names::default() },
            &Bindings::new(Search::default(), &Recording::default()),
            &setup,
        )
    }
}
