use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use anyhow::{Result, bail};
use clap::Args;
use kernray_capture::listen::{self, Channel, DEFAULT_BAUD, Failure, Outcome, Session};
use kernray_model::words::{counted, shell_word};

use super::channel::ChannelOptions;
use super::console::{Console, totals};
use super::interrupt;
use super::target::TargetOptions;
use crate::options::path;
use crate::output;

/// Receive the probe's stream from a serial port, socket, FIFO or file
///
/// The kernel's own text goes on to standard output. It ends with the source, Ctrl-C or --duration.
/// The first file that --symbols-from gives is the kernel, unless another has the target's build id.
#[derive(Args)]
pub struct Listen {
    /// A path, HOST:PORT to connect to, or - for standard input
    #[arg(value_parser = path::parser())]
    source: PathBuf,

    #[command(flatten)]
    channel: ChannelOptions,

    #[command(flatten)]
    target: TargetOptions,
}

impl Listen {
    pub fn run(self) -> Result<()> {
        let search = self.target.search()?;
        let name = self.target.output.display();
        path::require_other(&self.target.output, &self.source, path::ANOTHER_OUTPUT)?;
        let mut out = self.target.output_file()?;
        let interrupted = &interrupt::catch()?;
        let (source, channel) = self.channel.open(&self.source)?;
        let baud = channel
            .as_ref()
            .is_some_and(Channel::is_port)
            .then(|| source.baud.unwrap_or(DEFAULT_BAUD));
        let doing = if channel.is_some() { "listening to" } else { "waiting for" };
        let speed = baud.map(|baud| format!(" at {baud} baud")).unwrap_or_default();
        output::say(&format!("{doing} {}{speed}", source.address));

        if let Some(duration) = self.target.duration {
            let interrupted = interrupted.clone();
            thread::spawn(move || {
                thread::sleep(duration);
                interrupted.store(true, Relaxed);
            });
        }
        let session = Session { source: &source, channel, search: &search, interrupted };
        let mut console = Console::new();
        let mut outcome = listen::listen(session, &mut out, &mut |update| console.show(update));
        // A last line of text without its end is a sample that only now has been counted.
        if outcome.failure.is_none() && outcome.health.has_data() {
            outcome.failure = out.commit().err().map(Failure::Writing);
        }
        drop(out);
        console.finish();

        match &outcome.failure {
            Some(Failure::Writing(error)) => {
                bail!("cannot write {name}: {error}; the samples that were written can be read")
            }
            Some(Failure::Reading(error)) => {
                output::say(&format!("cannot read {} any further: {error}", source.address))
            }
            None => {}
        }
        let Outcome { health, .. } = &outcome;
        if !health.has_data() {
            bail!("no sample arrived from {}: {}", source.address, why_nothing(&outcome, baud));
        }
        output::show_notes(&health.notes().iter().collect::<Vec<_>>(), true);
        let command = if health.samples > 0 { "report" } else { "spans" };
        let file = name.to_string();
        let symbols = if search.given.is_empty() { " --symbols-from KERNEL" } else { "" };
        let next = format!("kernray {command} {}{symbols}", shell_word(&file));
        output::say(&format!("wrote {} to {name}; see `{next}`", totals(health)));
        output::say_who_can_read(&self.target.output);
        Ok(())
    }
}

fn why_nothing(outcome: &Outcome, baud: Option<u32>) -> String {
    let Outcome { health, bytes, garbled, .. } = outcome;
    let arrived = counted(*bytes, "byte");
    match baud {
        _ if health.headers > 0 => {
            "the probe sent only its header; check that its interrupt fires".into()
        }
        _ if *bytes == 0 => "nothing came at all; check that the target sends on this line".into(),
        Some(baud) if 10 * garbled > *bytes => {
            format!(
                "{arrived} came garbled; if the target does not send at {baud} baud, give --baud"
            )
        }
        _ if 10 * garbled > *bytes => {
            format!(
                "{arrived} came, but they are no stream; check that nothing alters them on the way"
            )
        }
        _ => format!(
            "{arrived} of text came; check that the kernel drains its probe into this line, \
             and that the line carries 8 bits"
        ),
    }
}
