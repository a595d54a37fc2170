//! From a source that never ends to one profile after another, by the steps that `report` takes.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use kernray_formats::Progress;
use kernray_model::query::Filter;
use kernray_model::{Detail, Note, Profile, Recent};
use kernray_symbols::{Bindings, Search, Style};

use crate::input::Input;
use crate::unmatched;

/// How soon the first profile comes, however long the delay is.
const FIRST_DELAY: Duration = Duration::from_millis(500);
/// How soon the end of a source is noticed.
pub const TICK: Duration = Duration::from_millis(50);

/// Samples until it is dropped.
pub trait Source: Send {
    /// The samples since the last call, as a recording that can be read alone.
    fn take(&mut self) -> Result<Option<Input>>;

    /// Adds to that recording's notes what it cannot know.
    fn amend(&self, notes: &mut Vec<Note>);

    /// Why no more samples will come, if that is so. Not to be asked again after that.
    fn end(&mut self) -> Result<Option<String>>;
}

/// How each profile is made.
pub struct Refresh {
    pub delay: Duration,
    /// Keep nothing of the profile before.
    pub zero: bool,
    pub detail: Detail,
    pub style: Style,
    pub filter: Filter,
}

pub struct Watch {
    source: Arc<SharedSource>,
    search: Search,
    pub refresh: Refresh,
    recent: Recent,
    has_had_samples: bool,
}

/// Dropping it ends the source at once, even while a refresh waits for a download.
pub struct StopGuard(Arc<SharedSource>);

struct SharedSource(Mutex<Option<Box<dyn Source>>>);

impl SharedSource {
    fn lock(&self) -> MutexGuard<'_, Option<Box<dyn Source>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn with<T>(&self, ask: impl FnOnce(&mut dyn Source) -> Result<T>) -> Result<T> {
        let Some(source) = &mut *self.lock() else { bail!("the source was closed") };
        ask(source.as_mut())
    }
}

impl Drop for StopGuard {
    fn drop(&mut self) {
        self.0.lock().take();
    }
}

impl Watch {
    pub fn new(source: Box<dyn Source>, search: Search, refresh: Refresh) -> (Self, StopGuard) {
        let source = Arc::new(SharedSource(Mutex::new(Some(source))));
        let stop_guard = StopGuard(source.clone());
        (
            Self { source, search, refresh, recent: Recent::default(), has_had_samples: false },
            stop_guard,
        )
    }

    /// Waits until the next refresh is due, or `is_interrupted`. Returns why it will be the last,
    /// if it will.
    pub fn wait(&self, is_interrupted: impl Fn() -> bool) -> Result<Option<String>> {
        let delay = if self.has_had_samples {
            self.refresh.delay
        } else {
            self.refresh.delay.min(FIRST_DELAY)
        };
        let start = Instant::now();
        loop {
            thread::sleep(TICK.min(delay.saturating_sub(start.elapsed())));
            if is_interrupted() {
                return Ok(Some("interrupted".into()));
            }
            let end = self.source.with(|source| source.end())?;
            if end.is_some() || start.elapsed() >= delay {
                return Ok(end);
            }
        }
    }

    /// `None` if there is nothing new to show.
    pub fn profile(&mut self) -> Result<Option<(Profile, Bindings)>> {
        let Refresh { detail, style, filter, .. } = &self.refresh;
        let Some(input) = self.source.with(|source| source.take())? else { return Ok(None) };
        self.search.packed = input.saved_symbols();
        let (mut batch, _) =
            input.bind_quietly(detail, self.search.clone(), &Progress::default())?;
        if batch.samples.is_empty() {
            return Ok(None);
        }
        unmatched::check_labels(&batch.events, &detail.labels)?;
        self.source.with(|source| {
            source.amend(&mut batch.notes);
            Ok(())
        })?;
        if self.refresh.zero {
            self.recent.forget();
        }
        self.recent.add(batch, detail);
        self.has_had_samples = true;

        let recording = self.recent.recording().clone();
        let mut bindings = Bindings::new(self.search.clone(), &recording);
        bindings.outlive_naming = true;
        let names = kernray_symbols::resolve(&recording, &bindings, *style);
        self.search.kept.iter().for_each(|kept| kept.end_round());
        let mut profile = Profile::new(recording, names);
        profile.recording.notes.extend(unmatched::notes(&profile, filter, true, style.inlines));
        Ok(Some((profile, bindings)))
    }

    pub fn forget(&mut self) {
        self.recent.forget();
    }

    /// A source that ends before its first sample has given no result.
    pub fn conclude(&self, why: String) -> Result<String> {
        if !self.has_had_samples {
            bail!("no sample was taken: {why}");
        }
        Ok(why)
    }
}
