//! The terminal browser of `report` and `top`.
//!
//! It runs the text report's queries and draws with the text report's code, so their numbers agree.
//! A live profile is replaced whole, so what the user chose is kept by name and never by id.

mod action;
mod cursor;
mod draw;
mod inspect;
mod outline;
mod page;
mod paint;
mod session;
mod signals;
mod terminal;
mod zoom;

use std::env;
use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::SyncSender;

use anyhow::Result;
use kernray_model::query::{Graph, Query};
use kernray_model::{Detail, Profile};

use self::session::{Choices, Request, Session};
use self::terminal::{Event, Terminal};

/// What the command line asked for.
pub struct Setup {
    /// The name of the recording, or of what is watched.
    pub title: String,
    /// Its keys are those that were asked for: the machine joins them once there are several.
    pub query: Query,
    pub graph: Graph,
    pub counts: bool,
    pub sources: bool,
}

/// Whether there is a terminal to draw on and to take keys from.
pub fn is_possible() -> bool {
    io::stdout().is_terminal()
        && env::var_os("TERM").map_or(cfg!(windows), |name| name != "dumb")
        && (io::stdin().is_terminal() || std::fs::File::open("/dev/tty").is_ok())
}

/// What a reader must keep so that a row can be zoomed to its threads.
pub fn detail() -> Detail {
    Detail { comms: true, threads: true, ..Detail::default() }
}

/// Holds the terminal for as long as it lives.
pub struct Browser {
    terminal: Terminal,
    /// Set when the user wants the samples so far forgotten. `None` unless the view is live.
    zero: Option<Arc<AtomicBool>>,
}

/// The way for another thread to keep a browser up to date.
pub struct Feed {
    sender: SyncSender<Event>,
    zero: Arc<AtomicBool>,
}

enum Update {
    Profile(Box<Profile>),
    /// No more will come, for this reason.
    End(String),
}

impl Browser {
    pub fn open() -> Result<Self> {
        Ok(Self { terminal: Terminal::open()?, zero: None })
    }

    pub fn feed(&mut self) -> Feed {
        Feed { sender: self.terminal.sender(), zero: self.zero.get_or_insert_default().clone() }
    }

    /// Returns when the user quits, with the last profile that the feed gave, if any.
    pub fn run(mut self, first: &Profile, setup: &Setup) -> Result<Option<Box<Profile>>> {
        let (mut latest, mut choices) = (None, Choices::new(setup, self.zero.is_some()));
        loop {
            let mut session = Session::new(latest.as_deref().unwrap_or(first), setup, choices);
            let Some(next) = self.show(&mut session)? else { return Ok(latest) };
            choices = session.into_choices();
            latest = Some(next);
        }
    }

    /// Shows one profile until the user quits or it is time for the next.
    fn show(&mut self, session: &mut Session) -> Result<Option<Box<Profile>>> {
        let mut next = None;
        while next.is_none() || session.holds_still() {
            self.terminal.draw(|frame| draw::screen(frame, session))?;
            match self.terminal.next()? {
                Event::Key(key) => match session.press(key) {
                    Some(Request::Quit) => return Ok(None),
                    Some(Request::Zero) => {
                        self.zero.iter().for_each(|zero| zero.store(true, Relaxed))
                    }
                    None => {}
                },
                Event::Update(Update::Profile(profile)) => next = Some(profile),
                Event::Update(Update::End(why)) => session.choices.end(why),
                _ => session.fit_screen(),
            }
        }
        Ok(next)
    }
}

impl Feed {
    /// Returns whether the browser is still open.
    pub fn show(&self, profile: Profile) -> bool {
        self.sender.send(Event::Update(Update::Profile(profile.into()))).is_ok()
    }

    /// An end leaves the last profile on the screen. A failure closes the browser.
    pub fn end(self, why: Result<String>) {
        _ = self
            .sender
            .send(why.map_or_else(Event::Failure, |why| Event::Update(Update::End(why))));
    }

    /// Whether the user has asked, since the last call, to forget the samples so far.
    pub fn wants_zero(&self) -> bool {
        self.zero.swap(false, Relaxed)
    }
}
