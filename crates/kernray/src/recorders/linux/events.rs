//! `-e`, and the options that apply to the events before them.

use clap::{ArgMatches, Args, Command, FromArgMatches};
use kernray_capture::linux::{Error, Event};

#[derive(Args, Default)]
#[command(next_help_heading = "Sampling")]
struct Given {
    /// What triggers a sample [default: cycles, or cpu-clock where there are no counters]
    ///
    /// A hardware, cache or software event by perf's name, rHEX, PMU/TERMS/ or SYSTEM:TRACEPOINT,
    /// which may have wildcards. Those in braces are a group, and are counted together.
    ///
    /// Terms follow between slashes, as in cpu-clock/freq=99,call-graph=fp/: period, freq,
    /// call-graph, stack-size, max-stack and name.
    ///
    /// Modifiers follow a colon: u, k and h for user, kernel and hypervisor mode; H and G for the
    /// host and its guests; I for no idle time; p, pp, ppp and P for precision; S for a group that
    /// is sampled by its first event.
    #[arg(short, long, value_name = "EVENT,...")]
    event: Vec<String>,

    /// Keep only those hits of the last -e's tracepoints for which this holds, such as 'bytes > 512'
    #[arg(long, value_name = "EXPRESSION")]
    filter: Vec<String>,

    /// Sample all that runs in this control group; with several, one for each event in turn
    #[arg(short = 'G', long, value_name = "NAME,...", value_delimiter = ',')]
    #[arg(conflicts_with_all = ["pid", "tid"])]
    cgroup: Vec<String>,
}

#[derive(Default)]
pub struct EventOptions {
    given: Given,
    /// For each filter, how many `-e` came before it.
    lists_before: Vec<usize>,
}

impl EventOptions {
    pub fn has_cgroups(&self) -> bool {
        !self.given.cgroup.is_empty()
    }

    /// With `more` after those of `-e`, or else the default.
    pub fn events(&self, more: Vec<Event>) -> Result<Vec<Event>, Error> {
        let Given { event, filter, cgroup } = &self.given;
        let lists = event.iter().map(|list| Event::parse_list(list));
        let mut lists = lists.collect::<Result<Vec<_>, _>>()?;
        for (filter, &before) in filter.iter().zip(&self.lists_before) {
            let misplaced = || Error::Usage("--filter must follow the -e that it is for".into());
            let list = lists[..before].last_mut().ok_or_else(misplaced)?;
            list.iter_mut().try_for_each(|event| event.add_filter(filter))?;
        }
        let mut events: Vec<_> = lists.into_iter().flatten().chain(more).collect();
        if events.is_empty() {
            events.push(Event::cycles());
        }
        if cgroup.len() > events.len() {
            let advice =
                "--cgroup names more groups than there are events; repeat an event for each";
            return Err(Error::Usage(advice.into()));
        }
        let names =
            cgroup.iter().cycle().take(if cgroup.len() == 1 { usize::MAX } else { cgroup.len() });
        for (event, name) in events.iter_mut().zip(names).filter(|(_, name)| !name.is_empty()) {
            event.confine(name)?;
        }
        Ok(events)
    }
}

// clap's derived parsers do not tell in which order different options came.
impl FromArgMatches for EventOptions {
    fn from_arg_matches(matches: &ArgMatches) -> clap::error::Result<Self> {
        let places = |option| matches.indices_of(option).into_iter().flatten();
        let lists_before = |filter| places("event").filter(|&list| list < filter).count();
        let given = Given::from_arg_matches(matches)?;
        Ok(Self { given, lists_before: places("filter").map(lists_before).collect() })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> clap::error::Result<()> {
        Self::from_arg_matches(matches).map(|options| *self = options)
    }
}

impl Args for EventOptions {
    fn augment_args(command: Command) -> Command {
        Given::augment_args(command)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Given::augment_args_for_update(command)
    }
}
