//! Takes the terminal, and gives it back however the program ends or pauses.

use std::io::{self, BufWriter, Stdout};
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::Duration;
use std::{panic, thread};

use anyhow::{Context, Result};
use ratatui::Frame;
use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::event::{self, KeyCode, KeyEvent, KeyModifiers};
use ratatui::crossterm::terminal::{self, ClearType};
use ratatui::crossterm::{cursor, execute, style};

use super::Snapshot;
use super::signals::{self, Signal};
use crate::exit::Signalled;

/// A static, because the panic hook has nothing else to go by.
static IS_TAKEN: AtomicBool = AtomicBool::new(false);

pub enum Event {
    Key(KeyEvent),
    Redraw,
    Snapshot(Box<Snapshot>),
    /// No more snapshots will come, for this reason.
    End(String),
    Signal(Signal),
    Failure(anyhow::Error),
}

pub struct Terminal {
    /// Never dropped: ratatui would complain of a terminal that is gone, to that terminal.
    screen: ManuallyDrop<ratatui::Terminal<CrosstermBackend<BufWriter<Stdout>>>>,
    pub sender: SyncSender<Event>,
    events: Receiver<Event>,
    /// Taken from `events` to see whether there was one.
    peeked: Option<Event>,
    is_open: Arc<AtomicBool>,
}

impl Terminal {
    pub fn open() -> io::Result<Self> {
        let backend = CrosstermBackend::new(BufWriter::with_capacity(64 << 10, io::stdout()));
        let screen = ManuallyDrop::new(ratatui::Terminal::new(backend)?);
        // Bounded, so that profiles do not pile up behind a terminal that has stalled.
        let (sender, events) = mpsc::sync_channel(4);
        let is_open = Arc::new(AtomicBool::new(true));
        let terminal = Self { screen, sender, events, peeked: None, is_open };

        let report_panic = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            give_back();
            report_panic(panic);
        }));
        let sender = terminal.sender.clone();
        signals::forward(move |signal| _ = sender.send(Event::Signal(signal)))?;
        take()?;
        let (sender, is_open) = (terminal.sender.clone(), terminal.is_open.clone());
        thread::spawn(move || {
            if let Err(error) = forward_keys(&sender, &is_open) {
                let error = anyhow::Error::from(error).context("cannot read the keyboard");
                _ = sender.send(Event::Failure(error));
            }
        });
        Ok(terminal)
    }

    /// Does nothing while events wait, so that a held key never queues up behind drawing.
    pub fn draw(&mut self, draw: impl FnOnce(&mut Frame)) -> Result<()> {
        self.peeked = self.peeked.take().or_else(|| self.events.try_recv().ok());
        if self.peeked.is_none() && IS_TAKEN.load(SeqCst) {
            self.screen.draw(draw).context("cannot draw on the terminal")?;
        }
        Ok(())
    }

    /// Waits for an event. Signals and failures are dealt with here, and never returned as events.
    pub fn next(&mut self) -> Result<Event> {
        let event = self.peeked.take().map_or_else(|| self.events.recv(), Ok)?;
        let is_control = |key: KeyEvent, letter| {
            (key.code, key.modifiers) == (KeyCode::Char(letter), KeyModifiers::CONTROL)
        };
        match event {
            Event::Failure(error) => Err(error),
            Event::Signal(Signal::End(number)) => Err(Signalled(number).into()),
            Event::Signal(Signal::Stop) => self.step_out(signals::stop_process),
            // Whoever had the terminal meanwhile may have left it in any state.
            Event::Signal(Signal::Continue) => self.step_out(|| {}),
            Event::Key(key) if is_control(key, 'z') => self.step_out(signals::stop_job),
            Event::Key(key) if is_control(key, 'l') => self.step_out(|| {}),
            event => Ok(event),
        }
    }

    fn step_out(&mut self, meanwhile: fn()) -> Result<Event> {
        give_back();
        meanwhile();
        take().context("cannot take the terminal back")?;
        // Forgets what was on the screen, so that all of it is drawn again.
        self.screen.swap_buffers();
        Ok(Event::Redraw)
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.is_open.store(false, SeqCst);
        give_back();
    }
}

fn take() -> io::Result<()> {
    signals::wait_for_foreground();
    terminal::enable_raw_mode()?;
    IS_TAKEN.store(true, SeqCst);
    execute!(io::stdout(), terminal::EnterAlternateScreen, terminal::Clear(ClearType::All))
}

/// If this fails the terminal is gone, and there is nothing to restore.
fn give_back() {
    if IS_TAKEN.swap(false, SeqCst) {
        _ = execute!(io::stdout(), style::ResetColor, terminal::LeaveAlternateScreen, cursor::Show);
        _ = terminal::disable_raw_mode();
    }
}

/// On a thread of its own, because crossterm never returns from reading a terminal that hung up.
fn forward_keys(sender: &SyncSender<Event>, is_open: &AtomicBool) -> io::Result<()> {
    while is_open.load(SeqCst) {
        if event::poll(Duration::from_millis(200))? {
            _ = sender.send(match event::read()? {
                event::Event::Key(key) if !key.is_release() => Event::Key(key),
                _ => Event::Redraw,
            });
        }
    }
    Ok(())
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::env;
    use std::process::Command;

    use super::*;

    /// It runs itself again, on a terminal, to do the panicking.
    #[test]
    #[ignore = "needs script"]
    fn a_panic_is_reported_on_a_restored_terminal() {
        if env::var_os("TEST_PROGRAM").is_some() {
            let _terminal = Terminal::open().unwrap();
            panic!("on purpose");
        }
        let line = r#"stty -g; "$TEST_PROGRAM" --ignored --nocapture a_panic_is_reported; stty -g"#;
        let mut script = Command::new("script");
        script.args(["-qc", line, "/dev/null"]).env("SHELL", "/bin/sh");
        let output = script.env("TEST_PROGRAM", env::current_exe().unwrap()).output().unwrap();
        let text = String::from_utf8_lossy(&output.stdout);
        let offsets = ["\x1b[?1049h", "\x1b[?1049l", "on purpose"].map(|part| text.find(part));
        assert!(offsets[0].is_some() && offsets.is_sorted(), "{text:?}");
        assert_eq!(text.lines().next(), text.lines().last());
    }
}
