mod given;

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Context, Result, bail};
use clap::{Args, value_parser};
use kernray_capture::linux::{Sampler, Totals, Workload};
use kernray_files::OutputFile;
use kernray_formats::perf::write::Writer;
use kernray_model::Note;
use kernray_model::words::counted;
use signal_hook::consts::{SIGCHLD, SIGXFSZ};

use self::given::GivenSymbols;
use super::sampling::SamplingOptions;
use crate::options::{KvmOptions, PERF_FILE, SymbolOptions, path};
use crate::output;
use crate::recorders::unix::interrupt;

/// Sample this Linux machine and its KVM guests into a perf.data
///
/// The symbols of the kernel and its modules are saved inside the recording, as are any that are
/// given here, so it can be read anywhere with no options. perf reads it too.
#[derive(Args)]
// To `perf record`, -k is the clock.
#[command(mut_arg("vmlinux", |it| it.short(None)))]
pub struct Record {
    /// Where to write the recording, or - for a pipe; an earlier one is kept as FILE.old
    /// [default: perf.data]
    #[arg(short, long, value_name = "FILE", value_parser = path::parser())]
    output: Option<PathBuf>,

    /// Compress the samples with zstd, at level 1 or as in -z=9
    #[arg(short = 'z', long, value_name = "LEVEL", value_parser = value_parser!(i32).range(1..=22))]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "1")]
    compression_level: Option<i32>,

    #[command(flatten)]
    sampling: SamplingOptions,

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

    pub fn run(self) -> Result<()> {
        let path = self.output.as_deref().unwrap_or(Path::new(PERF_FILE));
        let to_stdout = path == Path::new("-");
        let name = if to_stdout { "standard output".into() } else { path.display().to_string() };
        let cannot_write = || format!("cannot write {name}");
        output::refuse_terminal(Some(path))?;
        let mut given = GivenSymbols::new(&self.symbols)?;
        let file = (!to_stdout).then(|| OutputFile::new(path)).transpose();
        let file = file.with_context(cannot_write)?;

        let mut sampler = self.sampling.open()?;
        sampler.description.compression_level = self.compression_level;
        sampler.description.command =
            std::env::args_os().map(|word| word.to_string_lossy().into()).collect();
        let mut symbols = sampler.describe_kernel();
        given.save_files(&mut symbols)?;
        show(&sampler.notes);

        let interrupted = catch_signals()?;
        let running = sampler.start()?;
        let mut command = self.sampling.start_command(|command| {
            if to_stdout {
                command.stdout(io::stderr());
            }
        })?;
        if command.is_none() {
            output::say("recording; press Ctrl-C to stop");
        }

        // An earlier recording is rotated only now, when nothing else can go wrong.
        let mut writer = open(file, &sampler)
            .and_then(|mut writer| writer.write(&symbols).map(|()| writer))
            .and_then(|mut writer| writer.write(&running).map(|()| writer))
            .with_context(cannot_write)?;
        drop((symbols, running));
        let outcome = write_samples(&mut sampler, &mut writer, &mut command, &interrupted)
            .and_then(|()| {
                let mut last = sampler.description.batch();
                given.save_used(path, &mut last);
                writer.write(&last).and_then(|()| writer.finish())
            });
        if let Some(command) = &mut command {
            let status = command.end().map(|status| format!("the command ended ({status})"));
            output::say(status.as_deref().unwrap_or("the command is still running"));
        }

        let (totals, megabytes) = (sampler.totals(), writer.bytes_written() as f64 / 1e6);
        if let Err(error) = outcome {
            let is_broken_pipe = error.kind() == io::ErrorKind::BrokenPipe;
            let error = anyhow::Error::from(error).context(cannot_write());
            if is_broken_pipe || totals.samples == 0 {
                return Err(error);
            }
            let message = format!("{error:#}; the first {megabytes:.1} MB can be read");
            let fix = "make room, write elsewhere with `-o`, or compress with `-z`";
            return self.conclude(&sampler, Some(Note::warning("truncated", message).fix(fix)));
        }
        if totals.samples == 0 {
            bail!("{name} holds no samples: {}", why_empty(&sampler));
        }
        output::say(&format!("wrote {} to {name} ({megabytes:.2} MB)", summary(totals)));
        self.conclude(&sampler, None)
    }

    fn conclude(&self, sampler: &Sampler, failure: Option<Note>) -> Result<()> {
        let notes: Vec<Note> = failure.into_iter().chain(sampler.totals().notes()).collect();
        show(&notes);
        self.symbols.strict.judge(sampler.notes.iter().chain(&notes))
    }
}

fn show(notes: &[Note]) {
    output::show_notes(&notes.iter().collect::<Vec<_>>(), true);
}

/// The command's end must wake us, and a limit on file sizes must fail the write and not kill us.
fn catch_signals() -> Result<Arc<AtomicBool>> {
    for signal in [SIGCHLD, SIGXFSZ] {
        signal_hook::flag::register(signal, Arc::default()).context("cannot catch signals")?;
    }
    interrupt::catch()
}

/// With no file, writes to standard output.
fn open(file: Option<OutputFile>, sampler: &Sampler) -> io::Result<Writer> {
    let (file, is_pipe) = match file.map(OutputFile::into_file).transpose()? {
        Some(file) => file.metadata().map(|metadata| (file, !metadata.is_file()))?,
        None => (File::from(io::stdout().as_fd().try_clone_to_owned()?), true),
    };
    Writer::new(file, is_pipe, sampler.description.clone())
}

/// Writes what is sampled, until there is a reason to stop.
fn write_samples(
    sampler: &mut Sampler,
    writer: &mut Writer,
    command: &mut Option<Workload>,
    interrupted: &AtomicBool,
) -> io::Result<()> {
    let mut batch = sampler.description.batch();
    let mut is_over = |sampler: &Sampler| {
        let has_exited = command.as_mut().map(|command| command.status().is_some());
        interrupted.load(Relaxed) || has_exited.unwrap_or_else(|| sampler.has_ended())
    };
    while !is_over(sampler) {
        sampler.collect(&mut batch);
        writer.write(&batch)?;
        batch.clear();
        if !is_over(sampler) {
            sampler.wait();
        }
    }
    sampler.stop(&mut batch)?;
    writer.write(&batch)
}

fn summary(Totals { samples, guest_samples, .. }: Totals) -> String {
    match guest_samples {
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
