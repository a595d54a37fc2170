//! Writes on a thread of its own, so that a reader that stalls holds up neither the recording nor
//! the answer to a signal. `O_NONBLOCK` would do, but it is shared with whoever else has the pipe.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, LazyLock};
use std::thread;
use std::time::{Duration, Instant};

/// Set once the program has been asked to finish. Only then is a stalled reader given up.
pub static STOP: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// A reader that keeps us waiting for this long has stalled.
const STALLED: Duration = Duration::from_secs(1);
const TICK: Duration = Duration::from_millis(50);
const MAX_WRITE: usize = 64 << 10;
/// Text beyond this waits for a reader that is slow, and is dropped for one that has stalled.
const MAX_BACKLOG: usize = 16 << 20;

/// As a [`Write`], it blocks and loses nothing. [`Self::offer`] does the opposite.
pub struct Relay {
    chunks: Sender<Vec<u8>>,
    /// For each chunk, its length and how writing it went.
    results: Receiver<(usize, io::Result<()>)>,
    backlog: usize,
    behind_since: Instant,
    last_written: Instant,
    /// How many of the offered bytes there was no room for.
    pub dropped: usize,
}

impl Relay {
    pub fn new(mut out: impl Write + Send + 'static) -> Self {
        let ((chunks, queue), (done, results)) = (mpsc::channel::<Vec<u8>>(), mpsc::channel());
        thread::spawn(move || {
            queue.iter().try_for_each(|chunk| {
                done.send((chunk.len(), out.write_all(&chunk).and_then(|()| out.flush())))
            })
        });
        let now = Instant::now();
        Self { chunks, results, backlog: 0, behind_since: now, last_written: now, dropped: 0 }
    }

    /// For text that matters less than the recording. Errors are ignored.
    pub fn offer(&mut self, bytes: &[u8]) {
        while self.receive(Duration::ZERO).is_some() {}
        while self.backlog > MAX_BACKLOG
            && !STOP.load(Relaxed)
            && self.last_written.elapsed() < STALLED
        {
            self.receive(TICK);
        }
        if self.backlog > MAX_BACKLOG {
            self.dropped += bytes.len();
        } else if !bytes.is_empty() {
            self.send(bytes);
            // Keeps the order among the streams that share a terminal, unless that is behind.
            if self.backlog == bytes.len() {
                self.receive(TICK);
            }
        }
    }

    fn send(&mut self, bytes: &[u8]) {
        if self.backlog == 0 {
            self.behind_since = Instant::now();
        }
        self.backlog += bytes.len();
        self.chunks.send(bytes.into()).ok();
    }

    /// How writing the next chunk went, if that ends in time.
    fn receive(&mut self, timeout: Duration) -> Option<io::Result<()>> {
        let (len, result) = self.results.recv_timeout(timeout).ok()?;
        (self.backlog, self.last_written) = (self.backlog - len, Instant::now());
        Some(result)
    }
}

impl Write for Relay {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let chunk = &bytes[..bytes.len().min(MAX_WRITE)];
        self.send(chunk);
        self.flush().map(|()| chunk.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        while self.backlog > 0 {
            self.receive(TICK).transpose()?;
            if self.backlog > 0 && STOP.load(Relaxed) && self.behind_since.elapsed() > STALLED {
                return Err(io::Error::new(io::ErrorKind::TimedOut, "its reader has stalled"));
            }
        }
        Ok(())
    }
}
