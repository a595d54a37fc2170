//! The terminal browser of `report` and `top`.
//!
//! It runs the text report's queries and draws with the text report's code, so their numbers agree.
//! A live profile is replaced whole, so what the user chose is kept by name and never by id.

mod action;
mod choices;
mod code;
mod cursor;
mod draw;
mod flame;
mod inspect;
mod outline;
mod page;
mod paint;
mod search;
mod session;
mod signals;
mod terminal;
mod zoom;

use std::fs::File;
use std::io::{self, IsTerminal};
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::SyncSender;
use std::{env, thread};

use anyhow::{Context, Result, anyhow};
use kernray_model::query::{Graph, Query};
use kernray_model::{Detail, Profile};
use kernray_symbols::{Bindings, SourceRoot, Style};
use kernray_views::report::Layout;

use self::choices::{Choices, Liveness};
use self::session::{Request, Session};
use self::terminal::{Event, Terminal};

/// What the command line asked for.
pub struct Setup {
    /// The name of the recording, or of what is watched.
    pub title: String,
    /// Its keys are those that were asked for: the machine joins them once there are several.
    pub query: Query,
    pub graph: Graph,
    pub has_read_stacks: bool,
    pub layout: Layout,
    /// These two are for annotating.
    pub style: Style,
    pub roots: Vec<SourceRoot>,
}

/// Whether there is a terminal to draw on and to take keys from.
pub fn is_possible() -> bool {
    io::stdout().is_terminal()
        && env::var_os("TERM").map_or(cfg!(windows), |name| name != "dumb")
        && (io::stdin().is_terminal() || File::open("/dev/tty").is_ok())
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

struct Snapshot {
    profile: Profile,
    bindings: Bindings,
}

impl Browser {
    pub fn open() -> Result<Self> {
        let terminal = Terminal::open().context("cannot use the terminal; try --stdio")?;
        Ok(Self { terminal, zero: None })
    }

    /// Runs `supply` on a thread of its own. If it returns why it ended, the last profile stays on
    /// the screen; if it fails, so does the browser.
    pub fn follow(&mut self, supply: impl FnOnce(&Feed) -> Result<String> + Send + 'static) {
        let zero = self.zero.get_or_insert_default().clone();
        let feed = Feed { sender: self.terminal.sender.clone(), zero };
        thread::spawn(move || {
            let outcome = panic::catch_unwind(AssertUnwindSafe(|| supply(&feed)));
            _ = feed.sender.send(match outcome {
                Ok(Ok(why)) => Event::End(why),
                Ok(Err(error)) => Event::Failure(error),
                Err(_) => Event::Failure(anyhow!("the view could not be refreshed")),
            });
        });
    }

    /// Returns when the user quits, with the last profile that the feed gave, if any.
    pub fn run(
        mut self,
        profile: &Profile,
        bindings: &Bindings,
        setup: &Setup,
    ) -> Result<Option<Profile>> {
        let mut choices = Choices::new(setup, self.zero.is_some());
        let mut latest: Option<Box<Snapshot>> = None;
        loop {
            let (profile, bindings) =
                latest.as_ref().map_or((profile, bindings), |it| (&it.profile, &it.bindings));
            let mut session = Session::new(profile, bindings, setup, choices);
            let Some(next) = self.show(&mut session)? else {
                return Ok(latest.map(|it| it.profile));
            };
            choices = session.into_choices();
            latest = Some(next);
        }
    }

    /// Shows one profile until the user quits or it is time for the next.
    fn show(&mut self, session: &mut Session) -> Result<Option<Box<Snapshot>>> {
        let mut next = None;
        while next.is_none() || session.holds_still() {
            self.terminal.draw(|frame| draw::screen(frame, session))?;
            match self.terminal.next()? {
                Event::Key(key) => match session.press(key) {
                    Some(Request::Quit) => return Ok(None),
                    Some(Request::Zero) => {
                        self.zero.iter().for_each(|zero| zero.store(true, Relaxed))
                    }
                    Some(Request::Annotate(function)) => {
                        session.say("Annotating…");
                        self.terminal.draw(|frame| draw::screen(frame, session))?;
                        session.annotate(function);
                    }
                    None => {}
                },
                Event::Snapshot(snapshot) => next = Some(snapshot),
                Event::End(why) => session.choices.liveness = Liveness::Ended(why),
                _ => session.fit_screen(),
            }
        }
        Ok(next)
    }
}

impl Feed {
    /// `bindings` are those that gave the profile's names.
    pub fn show(&self, profile: Profile, bindings: Bindings) {
        _ = self.sender.send(Event::Snapshot(Snapshot { profile, bindings }.into()));
    }

    /// Whether the user has asked, since the last call, to forget the samples so far.
    pub fn wants_zero(&self) -> bool {
        self.zero.swap(false, Relaxed)
    }
}
