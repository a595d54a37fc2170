mod contents;
mod given;

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Context, Result, bail};
use clap::{Args, value_parser};
use kernray_capture::linux::{Sampler, Totals};
use kernray_capture::process::Supervised;
use kernray_files::OutputFile;
use kernray_formats::perf::write::{Batch, Sink, Writer};
use kernray_model::Note;
use kernray_model::words::counted;
use signal_hook::consts::SIGCHLD;

use self::contents::ContentOptions;
use self::given::GivenSymbols;
use super::sampling::SamplingOptions;
use crate::options::{KvmOptions, PERF_FILE, SymbolOptions, path};
use crate::output;
use crate::recorders::unix::destination::Destination;
use crate::recorders::unix::interrupt;
use crate::relay::Relay;

/// Sample this Linux machine and its KVM guests into a perf.data
///
/// The symbols of the kernel and its modules are saved inside the recording, as are any that are
/// given here, so it can be read anywhere with no options. perf reads it too. The sampled
/// programs are copied into the build-id cache.
#[derive(Args)]
// To `perf record`, -k is the clock.
#[command(mut_arg("vmlinux", |it| it.short(None)))]
pub struct Record {
    /// Where to write the recording, or - for a pipe; an earlier one is kept as FILE.old
    /// [default: perf.data; under `kvm`, see --guest]
    #[arg(short, long, value_name = "FILE", value_parser = path::parser())]
    output: Option<PathBuf>,

    /// Compress the samples with zstd, at level 1 or as in -z=9
    #[arg(short = 'z', long, value_name = "LEVEL", value_parser = value_parser!(i32).range(1..=22))]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "1")]
    compression_level: Option<i32>,

    /// Keep no copies of the sampled programs
    #[arg(short = 'N', long, short_alias = 'B', alias = "no-buildid")]
    no_buildid_cache: bool,

    /// Print nothing but errors
    #[arg(short, long)]
    quiet: bool,

    #[command(flatten)]
    sampling: SamplingOptions,

    #[command(flatten)]
    contents: ContentOptions,

    #[command(flatten)]
    symbols: SymbolOptions,
}

impl Record {
    pub fn run_under(mut self, kvm: KvmOptions) -> Result<()> {
        self.output.get_or_insert(kvm.output()?);
        self.sampling.choose_machines(&kvm);
        self.symbols.inherit(kvm.symbols);
        self.run()
    }

    pub fn run_for_exits(mut self, kvm: KvmOptions) -> Result<()> {
        self.output.get_or_insert(kvm.output()?);
        super::exits::add_events(&mut self.sampling);
        self.symbols.inherit(kvm.symbols);
        self.run()
    }

    pub fn run(self) -> Result<()> {
        let path = self.output.as_deref().unwrap_or(Path::new(PERF_FILE));
        let to_stdout = path == Path::new("-");
        let name = if to_stdout { "standard output".into() } else { path.display().to_string() };
        let cannot_write = || format!("cannot write {name}");
        output::refuse_terminal(Some(path))?;
        let mut given = GivenSymbols::new(&self.symbols)?;

        let (mut sampler, supervisor) =
            self.sampling.open_with(|config| self.contents.apply(config))?;
        sampler.description.compression_level = self.compression_level;
        sampler.description.command =
            std::env::args_os().map(|word| word.to_string_lossy().into()).collect();
        if !self.no_buildid_cache {
            sampler.keep_programs(self.symbols.search()?.cache);
        }
        let mut symbols = sampler.describe_kernel();
        given.save_files(&mut symbols)?;
        let running = sampler.start()?;
        let destination = if to_stdout {
            Destination::Pipe(Relay::new(io::stdout()))
        } else {
            Destination::open(path)?
        };

        let interrupted = interrupt::catch()?;
        // The command's end must wake us.
        signal_hook::flag::register(SIGCHLD, Arc::default()).context("cannot catch signals")?;
        self.show(&sampler.notes);
        let mut command = self.sampling.start_command(supervisor, |command| {
            if to_stdout {
                command.stdout(io::stderr());
            }
        })?;
        match &command {
            Some(command) => sampler.command_started(command.id()),
            None => self.say("recording; press Ctrl-C to stop"),
        }

        let mut out =
            Output::start(destination, &sampler, [symbols, running]).with_context(cannot_write)?;
        let outcome = out.record(&mut sampler, &mut command, &interrupted);
        command.into_iter().for_each(|command| self.end(command));
        let mut last = sampler.description.batch();
        let mut notes = Vec::from_iter(sampler.finish_programs(&mut last));
        let totals = sampler.totals();
        if totals.is_empty() && outcome.is_ok() {
            // A pipe's reader still gets a whole recording.
            out.writer.finish().ok();
            bail!("no samples were taken for {name}: {}", why_empty(&sampler));
        }
        let outcome = outcome.and_then(|()| {
            given.save_used(path, &mut last);
            out.writer.write(&last).and_then(|()| out.writer.finish())
        });

        let megabytes = out.writer.bytes_written() as f64 / 1e6;
        match outcome {
            Ok(()) => self.say(&format!("wrote {} to {name} ({megabytes:.2} MB)", summary(totals))),
            Err(error) if is_readers_fault(&error) || !out.has_samples => {
                return Err(error).with_context(cannot_write);
            }
            Err(error) => {
                let message =
                    format!("{}: {error}; the first {megabytes:.1} MB can be read", cannot_write());
                let fix = "make room, write elsewhere with `-o`, or compress with `-z`";
                notes.push(Note::warning("truncated", message).fix(fix));
            }
        }
        if out.file.is_some() && !self.quiet {
            output::say_who_can_read(path);
        }
        notes.extend(totals.notes());
        self.show(&notes);
        self.symbols.strict.check(sampler.notes.iter().chain(&notes))
    }

    fn say(&self, message: &str) {
        if !self.quiet {
            output::say(message);
        }
    }

    fn show(&self, notes: &[Note]) {
        if !self.quiet {
            output::show_notes(&notes.iter().collect::<Vec<_>>(), true);
        }
    }

    fn end(&self, mut command: Supervised) {
        let (had_exited, ended) = (command.status().is_some(), command.end());
        match command.status() {
            Some(status) => self.say(&format!("the command ended ({status})")),
            None => self.say("the command is still running"),
        }
        if had_exited && ended > 0 {
            self.say(&format!("ended the processes that it left running ({ended})"));
        }
    }
}

fn is_readers_fault(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::TimedOut)
}

struct Output {
    writer: Writer,
    /// `None` for a pipe.
    file: Option<OutputFile>,
    has_samples: bool,
}

impl Output {
    fn start(destination: Destination, sampler: &Sampler, first: [Batch; 2]) -> io::Result<Self> {
        let (sink, file) = match destination {
            Destination::File(output) => (Sink::File(output.file.try_clone()?), Some(output)),
            Destination::Pipe(relay) => (Sink::Pipe(Box::new(relay)), None),
        };
        let mut writer = Writer::new(sink, sampler.description.clone())?;
        first.iter().try_for_each(|batch| writer.write(batch))?;
        Ok(Self { writer, file, has_samples: false })
    }

    /// Writes what is sampled, until there is a reason to stop.
    fn record(
        &mut self,
        sampler: &mut Sampler,
        command: &mut Option<Supervised>,
        interrupted: &AtomicBool,
    ) -> io::Result<()> {
        let mut batch = sampler.description.batch();
        let mut is_over = |sampler: &Sampler| {
            let has_exited = command.as_mut().map(|command| command.status().is_some());
            interrupted.load(Relaxed) || has_exited.unwrap_or_else(|| sampler.has_ended())
        };
        while !is_over(sampler) {
            sampler.collect(&mut batch);
            self.write(&batch, sampler.totals())?;
            batch.clear();
            if !is_over(sampler) {
                sampler.wait();
            }
        }
        sampler.stop(&mut batch)?;
        self.write(&batch, sampler.totals())
    }

    /// The earlier recording is rotated once this one holds a sample.
    fn write(&mut self, batch: &Batch, totals: Totals) -> io::Result<()> {
        self.writer.write(batch)?;
        if !totals.is_empty() {
            self.file.iter_mut().try_for_each(OutputFile::commit)?;
            self.has_samples = true;
        }
        Ok(())
    }
}

fn summary(Totals { samples, guest_samples, switches, .. }: Totals) -> String {
    match guest_samples {
        0 if switches > 0 => {
            format!("{} and {}", counted(samples, "sample"), counted(switches, "switch record"))
        }
        0 => counted(samples, "sample"),
        _ => format!("{}, {guest_samples} of them in guests,", counted(samples, "sample")),
    }
}

fn why_empty(sampler: &Sampler) -> &'static str {
    if sampler.is_for_guests() {
        "no KVM guest ran in what was sampled; name its VMM with `-p PID`, or add `-a`. \
         For a guest that QEMU emulates, use `kernray vm`"
    } else {
        "the run was too short or idle, or the event never fired; record for longer, or raise -F"
    }
}
