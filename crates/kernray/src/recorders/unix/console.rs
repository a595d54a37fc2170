//! What `listen` shows while it runs.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use kernray_capture::listen::Update;
use kernray_formats::stream::Health;
use kernray_model::words::{counted, grouped};

use crate::output;

const REDRAW: Duration = Duration::from_millis(200);

/// The kernel's text, with a line of progress below it on a terminal.
pub struct Console {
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
            shows_progress: io::stderr().is_terminal(),
            shares_screen: io::stdout().is_terminal(),
            is_mid_line: false,
            is_drawn: false,
            start,
            next_draw: start + REDRAW,
        }
    }

    /// The recording matters more than the screen, so a failure to print ends nothing.
    pub fn show(&mut self, update: Update) {
        match update {
            Update::Text(text) => {
                if self.shares_screen {
                    self.erase();
                    self.is_mid_line = !text.trim_end_matches('\r').ends_with('\n');
                }
                let mut out = io::stdout();
                out.write_all(text.as_bytes()).and_then(|()| out.flush()).ok();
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
        write!(io::stderr(), "\r{line}\x1b[K").ok();
        (self.is_drawn, self.next_draw) = (true, Instant::now() + REDRAW);
    }

    fn erase(&mut self) {
        if std::mem::take(&mut self.is_drawn) {
            write!(io::stderr(), "\r\x1b[K").ok();
        }
    }

    /// Leaves the cursor at the start of an empty line.
    pub fn clear_line(&mut self) {
        self.erase();
        if std::mem::take(&mut self.is_mid_line) {
            writeln!(io::stderr()).ok();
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
