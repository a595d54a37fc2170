//! What `listen` shows while it runs.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use kernray_capture::listen::Update;
use kernray_formats::stream::Health;
use kernray_model::words::{counted, grouped};

use crate::output;
use crate::relay::Relay;

const REDRAW: Duration = Duration::from_millis(200);

/// The kernel's text, with a line of progress below it on a terminal.
pub struct Console {
    stdout: Relay,
    shows_progress: bool,
    shares_screen: bool,
    /// The kernel's last line is unfinished, and must not be drawn over.
    is_mid_line: bool,
    is_drawn: bool,
    start: Instant,
    next_draw: Instant,
}

impl Console {
    pub fn new() -> Self {
        let start = Instant::now();
        Self {
            stdout: Relay::new(io::stdout()),
            shows_progress: io::stderr().is_terminal(),
            shares_screen: io::stdout().is_terminal(),
            is_mid_line: false,
            is_drawn: false,
            start,
            next_draw: start + REDRAW,
        }
    }

    /// The recording matters more than the screen, so this neither fails nor blocks.
    pub fn show(&mut self, update: Update) {
        match update {
            Update::Text(text) => {
                if self.shares_screen {
                    self.erase();
                    self.is_mid_line = !text.trim_end_matches('\r').ends_with('\n');
                }
                self.stdout.offer(text.as_bytes());
            }
            Update::Message(message) => {
                self.clear_line();
                output::say(message);
            }
            Update::Progress(health) if self.shows_progress && !self.is_mid_line => {
                self.draw(health)
            }
            Update::Progress(_) => {}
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
        output::to_stderr(|out, _| write!(out, "\r{line}\x1b[K"));
        (self.is_drawn, self.next_draw) = (true, Instant::now() + REDRAW);
    }

    fn erase(&mut self) {
        if std::mem::take(&mut self.is_drawn) {
            output::to_stderr(|out, _| write!(out, "\r\x1b[K"));
        }
    }

    /// Waits until the text has been read.
    pub fn finish(mut self) {
        let has_stalled = self.stdout.flush().is_err_and(|it| it.kind() == io::ErrorKind::TimedOut);
        self.clear_line();
        if has_stalled || self.stdout.dropped > 0 {
            output::say("standard output fell behind and lacks some text; the recording has it");
        }
    }

    /// Leaves the cursor at the start of an empty line.
    fn clear_line(&mut self) {
        self.erase();
        if std::mem::take(&mut self.is_mid_line) {
            output::to_stderr(|out, _| writeln!(out));
        }
    }
}

pub fn totals(health: &Health) -> String {
    let Health { samples, spans, calls, .. } = *health;
    let totals = [
        (samples > 0 || !health.has_data()).then(|| counted(samples, "sample")),
        (spans > 0).then(|| counted(spans, "span")),
        (calls > 0).then(|| "call counts".into()),
    ];
    totals.into_iter().flatten().collect::<Vec<_>>().join(", ")
}
