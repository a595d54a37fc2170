use std::fs;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use clap::Args;
use kernray_capture::listen::{self, DEFAULT_BAUD, Event, Failure, Line, Outcome, Session};
use kernray_files::Journal;
use kernray_formats::stream::Health;
use kernray_model::words::{counted, grouped, shell_word};

use crate::exit::usage;
use crate::options::line::LineOptions;
use crate::options::{TargetSymbols, path, seconds};
use crate::{interrupt, output};

const REDRAW: Duration = Duration::from_millis(200);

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
    line: LineOptions,

    /// Stop after so long
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    duration: Option<Duration>,

    /// Where to write the recording; an earlier one is kept with .old added
    #[arg(short, long, value_name = "FILE", default_value = "profile.kray")]
    #[arg(value_parser = path::parser())]
    output: PathBuf,

    #[command(flatten)]
    symbols: TargetSymbols,
}

impl Listen {
    pub fn run(self) -> Result<()> {
        let search = self.symbols.options().search()?;
        let name = self.output.display();
        if self.output == Path::new("-") {
            return Err(usage("standard output is for the kernel's text; name a file with -o"));
        }
        let real = |path| fs::canonicalize(path).or_else(|_| std::path::absolute(path)).ok();
        if real(&self.source) == real(&self.output) {
            return Err(usage(format!("{name} is the source itself; name another file with -o")));
        }
        let mut out = Journal::new(&self.output).with_context(|| format!("cannot write {name}"))?;
        let interrupted = &*interrupt::catch()?;
        let (source, line) = self.line.open(&self.source)?;
        let baud =
            line.as_ref().is_some_and(Line::is_port).then(|| source.baud.unwrap_or(DEFAULT_BAUD));
        let doing = if line.is_some() { "listening to" } else { "waiting for" };
        let speed = baud.map(|baud| format!(" at {baud} baud")).unwrap_or_default();
        output::say(&format!("{doing} {}{speed}", source.address));

        let session = Session {
            source: &source,
            line,
            search: &search,
            duration: self.duration,
            interrupted,
        };
        let mut console = Console::new();
        let outcome = listen::listen(session, &mut out, &mut |event| console.show(event));
        console.make_room();

        match &outcome.failure {
            Some(Failure::Writing(error)) => {
                bail!("cannot write {name}: {error}; what it holds so far can be read")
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
        Ok(())
    }
}

fn totals(health: &Health) -> String {
    let Health { samples, spans, calls, .. } = *health;
    let totals = [
        (samples > 0 || !health.has_data()).then(|| counted(samples, "sample")),
        (spans > 0).then(|| counted(spans, "span")),
        (calls > 0).then(|| "call counts".into()),
    ];
    totals.into_iter().flatten().collect::<Vec<_>>().join(", ")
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

/// The kernel's text, with a line of progress below it on a terminal.
struct Console {
    shows_progress: bool,
    shares_screen: bool,
    /// The kernel's last line is unfinished, and must not be drawn over.
    is_mid_line: bool,
    is_drawn: bool,
    start: Instant,
    next_draw: Instant,
}

impl Console {
    fn new() -> Self {
        let start = Instant::now();
        Self {
            shows_progress: io::stderr().is_terminal(),
            shares_screen: io::stdout().is_terminal(),
            is_mid_line: false,
            is_drawn: false,
            start,
            next_draw: start + REDRAW,
        }
    }

    /// The recording matters more than the screen, so a failure to print ends nothing.
    fn show(&mut self, event: Event) {
        match event {
            Event::Text(text) => {
                if self.shares_screen {
                    self.erase();
                    self.is_mid_line = !text.trim_end_matches('\r').ends_with('\n');
                }
                let mut out = io::stdout();
                out.write_all(text.as_bytes()).and_then(|()| out.flush()).ok();
            }
            Event::Message(message) => {
                self.make_room();
                output::say(message);
            }
            Event::Progress(health) if self.shows_progress && !self.is_mid_line => {
                self.draw(health)
            }
            Event::Progress(_) => {}
        }
    }

    fn draw(&mut self, health: &Health) {
        if Instant::now() < self.next_draw {
            return;
        }
        let mut line = format!("{} s: {}", self.start.elapsed().as_secs(), totals(health));
        if health.lost() > 0 {
            line += &format!(", {} lost", grouped(health.lost()));
        }
        if health.bad_frames() > 0 {
            line += &format!(", {}", counted(health.bad_frames(), "bad frame"));
        }
        write!(io::stderr(), "\r{line}\x1b[K").ok();
        (self.is_drawn, self.next_draw) = (true, Instant::now() + REDRAW);
    }

    fn erase(&mut self) {
        if std::mem::take(&mut self.is_drawn) {
            write!(io::stderr(), "\r\x1b[K").ok();
        }
    }

    /// Leaves the cursor at the start of an empty line.
    fn make_room(&mut self) {
        self.erase();
        if std::mem::take(&mut self.is_mid_line) {
            writeln!(io::stderr()).ok();
        }
    }
}
