//! `kvm stat live`: the table of `kvm stat report`, again and again.

use std::ffi::OsString;
use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use clap::{Args, value_parser};
use kernray_formats::Progress;
use kernray_formats::perf::Pairing;
use kernray_model::query::Filter;
use kernray_model::{Detail, Profile};
use kernray_symbols::Search;
use kernray_views::exits;

use super::text::CLEAR;
use super::this_machine::ThisMachine;
use super::watch::{Source, TICK};
use crate::options::{ExitOptions, Format, KvmOptions, StyleOptions, SymbolOptions};
use crate::recorders::linux::exits::add_live_events;
use crate::recorders::linux::sampling::{SamplingOptions, buffer_size};
use crate::recorders::unix::interrupt;
use crate::recorders::unix::target::seconds;
use crate::relay::Relay;
use crate::{browser, output};

/// Show the exits as they happen: each table has those since the one before
#[derive(Args)]
// To `perf kvm stat live`, -k is the order.
#[command(mut_arg("vmlinux", |it| it.short(None)))]
pub struct LiveExits {
    #[command(flatten)]
    exits: ExitOptions,

    /// Seconds between tables
    #[arg(short, long, value_name = "SECONDS", default_value = "1", value_parser = seconds)]
    display: Duration,

    /// Also list the longest exits that took more than this, apart from halts
    #[arg(long, value_name = "MICROSECONDS")]
    duration: Option<u64>,

    /// Watch all guests (the default with no command)
    #[arg(short, long, conflicts_with = "pid")]
    all_cpus: bool,

    /// Watch the guests of these VMMs
    #[arg(short, long, value_name = "PID,...", value_delimiter = ',')]
    #[arg(value_parser = value_parser!(i32).range(1..))]
    pid: Vec<i32>,

    /// Each CPU's buffer, in pages or with K or M
    #[arg(short, long, value_name = "SIZE", value_parser = buffer_size)]
    mmap_pages: Option<usize>,

    #[command(flatten)]
    symbols: SymbolOptions,

    #[command(flatten)]
    style: StyleOptions,

    /// A VMM to start and watch; with -a or -p it only says for how long
    #[arg(trailing_var_arg = true, value_name = "COMMAND", help_heading = None)]
    command: Vec<OsString>,
}

impl LiveExits {
    pub fn run_under(mut self, kvm: KvmOptions) -> Result<()> {
        kvm.refuse_files()?;
        self.symbols.inherit(kvm.symbols);
        let search = Search { kept: Some(Arc::default()), ..self.symbols.search()? };
        let (pids, command) = (self.pid.clone(), self.command.clone());
        let mut sampling = SamplingOptions::of(self.all_cpus, pids, self.mmap_pages, command);
        add_live_events(&mut sampling, self.exits.kind());
        let interrupted = interrupt::catch()?;
        let mut source = ThisMachine::start(&sampling)?;
        source.live.repeat_last_samples();

        let (mut stdout, mut last) = (Relay::new(io::stdout()), None);
        let why = loop {
            let (start, mut end) = (Instant::now(), None);
            while end.is_none() && start.elapsed() < self.display {
                thread::sleep(TICK.min(self.display.saturating_sub(start.elapsed())));
                end = if interrupted.load(Relaxed) {
                    Some("interrupted".into())
                } else {
                    source.end()?
                };
            }
            if let Some(profile) = self.profile(&mut source, &search)? {
                stdout
                    .write_all(&self.render(&profile)?)
                    .context("cannot write to standard output")?;
                last = Some(profile).filter(|it| !it.recording.samples.is_empty()).or(last);
            }
            if let Some(why) = end {
                break why;
            }
        };
        drop(source);
        let Some(last) = last else { bail!("no KVM guest made such an exit: {why}") };
        // Each table has edges, and what crosses one is counted in the next.
        let mut notes = last.notes();
        notes.retain(|note| note.code != "incomplete-intervals" || note.fix.is_some());
        output::show_notes(&notes, self.exits.verbose);
        self.symbols.strict.check(notes)
    }

    fn profile(&self, source: &mut ThisMachine, search: &Search) -> Result<Option<Profile>> {
        let Some(mut input) = source.take()? else { return Ok(None) };
        input.pair(Pairing { kinds: vec![self.exits.kind()], ..Pairing::default() })?;
        let mut detail = Detail { guest_code: self.symbols.guest_code, ..self.exits.detail() };
        ["exit", "vcpu"].into_iter().for_each(|label| detail.labels.add(label));
        let (mut recording, bindings) =
            input.bind_quietly(&detail, search.clone(), &Progress::default())?;
        source.amend(&mut recording.notes);
        let names = kernray_symbols::resolve(&recording, &bindings, self.style.style());
        if !recording.samples.is_empty() {
            search.kept.iter().for_each(|kept| kept.end_round());
        }
        Ok(Some(Profile::new(recording, names)))
    }

    fn render(&self, profile: &Profile) -> io::Result<Vec<u8>> {
        let is_screen = browser::is_possible();
        let mut text = Vec::from(if is_screen { CLEAR } else { "" });
        self.exits.write(&mut text, profile, Filter::default(), Format::Text)?;
        if let Some(microseconds) = self.duration {
            let filter = self.exits.narrow(Filter::default());
            let least = microseconds.saturating_mul(1000);
            exits::write_longest(&mut text, &filter.select(profile), least)?;
        }
        text.extend((!is_screen).then_some(b'\n'));
        Ok(text)
    }
}
