//! A line on the terminal for work that turns out to be long.

use std::io::{self, IsTerminal};
use std::sync::LazyLock;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use indicatif::ProgressBar;
use kernray_formats::Progress;

/// A run that ends sooner than this shows nothing.
const DELAY: Duration = Duration::from_millis(500);
const TICK: Duration = Duration::from_millis(80);

static START: LazyLock<Instant> = LazyLock::new(Instant::now);

pub fn watched<T>(activity: &str, work: impl FnOnce(&Progress) -> T) -> T {
    let progress = &Progress::default();
    if !io::stderr().is_terminal() {
        return work(progress);
    }
    LazyLock::force(&START);
    thread::scope(|scope| {
        // Dropping the sender, however the work ends, stops the watcher.
        let (_working, ended) = mpsc::channel();
        scope.spawn(move || show(activity, progress, &ended));
        work(progress)
    })
}

fn show(activity: &str, progress: &Progress, ended: &Receiver<()>) {
    let mut line = None;
    while ended.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
        if START.elapsed() >= DELAY {
            let line = line.get_or_insert_with(ProgressBar::new_spinner);
            let percent = progress.percent().map_or(String::new(), |done| format!(" {done}%"));
            line.set_message(format!("{activity}{percent}"));
            line.tick();
        }
    }
    if let Some(line) = line {
        line.finish_and_clear();
    }
}
