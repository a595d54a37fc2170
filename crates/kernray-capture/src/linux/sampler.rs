use std::io;
use std::path::PathBuf;
use std::time::Duration;

use kernray_formats::perf::abi::flag;
use kernray_formats::perf::write::{Batch, CodeMap, Description};
use kernray_model::Note;

use super::counters::Counters;
use super::filter::{RecordFilter, Totals};
use super::modules::Modules;
use super::programs::Programs;
use super::samples::SampleParser;
use super::{Config, Error, Target, advice, kernel, tasks, tracepoint};

/// The most that a killed recording lacks, and the longest time between two polls of the modules.
const TICK: Duration = Duration::from_millis(100);

/// Call [`Self::describe_kernel`] and [`Self::start`], then [`Self::wait`] and [`Self::collect`]
/// in turn, and at last [`Self::stop`].
pub struct Sampler {
    pub description: Description,
    /// Where the configuration could not be honoured.
    pub notes: Vec<Note>,
    config: Config,
    counters: Counters,
    filter: RecordFilter,
    modules: Option<Modules>,
    programs: Option<Programs>,
}

impl Sampler {
    /// With `has_command`, falls back to the command alone if system-wide sampling is forbidden.
    pub fn open(config: &Config, has_command: bool) -> Result<Self, Error> {
        let may_narrow = has_command && config.events.iter().all(|event| event.cgroup.is_none());
        match Self::open_as(config.clone(), Vec::new()) {
            Err(Error::Refused(why)) if may_narrow && advice::forbids(&config.target) => {
                let alone = Config { target: Target::Command, ..config.clone() };
                Self::open_as(alone, vec![advice::others_left_out()]).or(Err(Error::Refused(why)))
            }
            outcome => outcome,
        }
    }

    fn open_as(mut config: Config, mut notes: Vec<Note>) -> Result<Self, Error> {
        let counters = Counters::open(&mut config, &mut notes)?;
        let tracepoints = config.events.iter().filter_map(|event| event.tracepoint.as_ref());
        let description = Description {
            events: counters.events.clone(),
            host: kernel::host(),
            tracing_data: tracepoint::tracing_data(tracepoints),
            ..Description::default()
        };
        let filter = RecordFilter::new(SampleParser::new(&counters.events));
        Ok(Self { description, notes, config, counters, filter, modules: None, programs: None })
    }

    /// Has the sampled programs copied: into the build-id cache, or else into the recording.
    pub fn keep_programs(&mut self, cache: Option<PathBuf>) {
        cache.iter().for_each(|cache| kernel::cache_vdso(&self.description.host, cache));
        self.programs = Some(Programs::new(SampleParser::new(&self.description.events), cache));
    }

    /// Whether every event has at least one of these flags.
    fn all_have(&self, flags: u64) -> bool {
        self.description.events.iter().all(|event| event.attr.is(flags))
    }

    /// Whether guests are all that is sampled.
    pub fn is_for_guests(&self) -> bool {
        self.all_have(flag::EXCLUDE_HOST)
    }

    /// The maps and symbols of the kernel and its modules, if they can get any samples.
    pub fn describe_kernel(&mut self) -> Batch {
        let (mut batch, host) = (self.description.batch(), &self.description.host);
        kernel::save_vdso(host, &mut batch);
        if self.all_have(flag::EXCLUDE_KERNEL | flag::EXCLUDE_HOST) {
            return batch;
        }
        let mut modules = Modules::watch(&host.release, self.config.clock);
        match kernel::save(host, &mut batch) {
            Ok(kallsyms) => {
                modules.iter_mut().for_each(|modules| modules.describe(&kallsyms, &mut batch));
                self.modules = modules;
            }
            Err(note) => {
                batch.map(&CodeMap::in_kernel("[kernel.kallsyms]_text", 0..0, host.kernel_id));
                self.notes.push(*note);
            }
        }
        batch
    }

    /// Returns the processes that are already running. They are synthesised after the events are
    /// enabled, so that no change is missed in between.
    pub fn start(&mut self) -> io::Result<Batch> {
        if !self.config.delay.is_zero() {
            self.filter.since = self.config.clock.now() + self.config.delay.as_nanos() as u64;
        }
        // A command's events start by themselves, when it does.
        if self.config.target != Target::Command {
            self.counters.enable()?;
        }
        let mut batch = self.description.batch();
        let with_data_maps = self.description.events.iter().any(|it| it.attr.is(flag::MMAP_DATA));
        tasks::describe(&self.config.target, with_data_maps, &mut batch);
        self.programs.iter_mut().for_each(|programs| programs.observe(&mut batch, 0));
        Ok(batch)
    }

    /// To be told before the first [`Self::collect`].
    pub fn command_started(&mut self, pid: u32) {
        if self.config.target == Target::Command && !self.config.inherit {
            self.filter.only_thread = Some(pid as i32);
        }
    }

    /// Returns within a tenth of a second, and at once on a signal.
    pub fn wait(&mut self) {
        self.counters.wait(self.modules.as_ref().and_then(Modules::uevent_socket), TICK);
    }

    /// Adds all that has happened since the last call.
    pub fn collect(&mut self, batch: &mut Batch) {
        self.modules.iter_mut().for_each(|modules| modules.poll(batch));
        let start = batch.records.len();
        self.counters.drain(&mut batch.records);
        self.filter.apply(batch, start);
        self.programs.iter_mut().for_each(|programs| programs.observe(batch, start));
        if batch.records.len() > start {
            batch.finish_round();
        }
    }

    /// Whether the processes that were named have all exited.
    pub fn has_ended(&self) -> bool {
        self.config.target.is_running() && self.counters.have_ended()
    }

    /// Adds the last records.
    pub fn stop(&mut self, batch: &mut Batch) -> io::Result<()> {
        self.counters.disable()?;
        self.collect(batch);
        self.modules.iter_mut().for_each(|modules| modules.finish(batch));
        // The kernel reports a loss only with its next record, which may never have come.
        let losses = self.counters.losses().inspect(|&(id, lost)| batch.lost_samples(id, lost));
        let lost = losses.map(|(_, lost)| lost).sum();
        self.filter.totals.lost = self.filter.totals.lost.max(lost);
        Ok(())
    }

    /// Waits for the programs that are still being copied, and says which could not be.
    pub fn finish_programs(&mut self, batch: &mut Batch) -> Option<Note> {
        self.programs.take()?.finish(batch)
    }

    pub fn totals(&self) -> Totals {
        self.filter.totals
    }
}
