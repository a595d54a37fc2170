//! Receives what the probe sends, and saves it as it comes.
//!
//! One thread does nothing but read the channel, since a serial port's buffer is small and has no
//! flow control. The caller's thread saves whole frames only, so the recording can be read at
//! any moment, by `top` or after a `kill -9`.

mod announce;
mod receiver;
mod source;

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError, SyncSender};
use std::thread;
use std::time::Duration;

use kernray_formats::stream::Health;
use kernray_symbols::Search;

pub use self::receiver::Receiver;
use self::source::ReadResult;
pub use self::source::{Address, Channel, DEFAULT_BAUD, Source};

const TICK: Duration = Duration::from_millis(100);
const CHUNK: usize = 64 << 10;
const MAX_QUEUED: usize = 4096;
/// What is already waiting at the end is read, but a busy channel would never be empty.
const MAX_FINAL_DRAIN: usize = 4 << 20;

pub struct Session<'a> {
    pub source: &'a Source,
    /// `None` to wait for the source to appear.
    pub channel: Option<Channel>,
    /// The target's files, and the cache to save them in.
    pub search: &'a Search,
    pub interrupted: &'a AtomicBool,
}

pub enum Update<'a> {
    /// What the kernel printed.
    Text(&'a str),
    /// A message for the user, such as a reboot.
    Message(&'a str),
    /// Comes after each chunk, and several times a second when there is none.
    Progress(&'a Health),
}

pub struct Outcome {
    pub health: Health,
    pub bytes: u64,
    /// How many of them were neither text nor a valid frame.
    pub garbled: u64,
    /// Why it ended early, if it did. What came before is saved.
    pub failure: Option<Failure>,
}

pub enum Failure {
    Reading(io::Error),
    Writing(io::Error),
}

enum Delivery {
    Bytes(Vec<u8>),
    Message(String),
}

/// Runs until the channel ends or `interrupted` is set.
pub fn listen(session: Session, out: &mut dyn Write, watch: &mut dyn FnMut(Update)) -> Outcome {
    let Session { source, channel, search, interrupted } = session;
    let abandoned = &AtomicBool::new(false);
    let is_over = move || interrupted.load(Relaxed) || abandoned.load(Relaxed);
    let mut receiver = Receiver::new(search);
    let result = thread::scope(|scope| {
        let (sender, deliveries) = mpsc::sync_channel(MAX_QUEUED);
        let reader = scope.spawn(move || read(source, channel, &is_over, &sender));
        let saved = loop {
            match deliveries.recv_timeout(TICK) {
                Ok(Delivery::Bytes(bytes)) => {
                    if let Err(error) = receiver.push(&bytes, out, watch) {
                        break Err(error);
                    }
                }
                Ok(Delivery::Message(message)) => watch(Update::Message(&message)),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break receiver.finish(out),
            }
            watch(Update::Progress(&receiver.health));
        };
        abandoned.store(true, Relaxed);
        drop(deliveries);
        let read = reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        saved.map_err(Failure::Writing).and(read.map_err(Failure::Reading))
    });
    let Receiver { health, bytes, garbled, .. } = receiver;
    Outcome { health, bytes, garbled, failure: result.err() }
}

fn read(
    source: &Source,
    mut channel: Option<Channel>,
    is_over: &dyn Fn() -> bool,
    sender: &SyncSender<Delivery>,
) -> io::Result<()> {
    // Sending fails only when the receiver has given up, and then `is_over` says so.
    let send = |delivery| _ = sender.send(delivery);
    let (mut buffer, mut reconnects) = (vec![0; CHUNK], None);
    while !is_over() {
        let Some(open) = &mut channel else {
            thread::sleep(TICK);
            (channel, reconnects) = (source.open().ok(), None);
            continue;
        };
        // Once a port has gone, its name no longer tells what it was.
        let reconnects = *reconnects.get_or_insert_with(|| source.reconnects(open));
        match open.read(&mut buffer, TICK)? {
            ReadResult::Bytes(length) => send(Delivery::Bytes(buffer[..length].into())),
            ReadResult::Nothing => {}
            ReadResult::End if !reconnects => return Ok(()),
            ReadResult::End if source.is_same_file(open) => thread::sleep(TICK),
            ReadResult::End => {
                let message = format!("{} has ended; waiting for it to come back", source.address);
                // A FIFO's next writer must never find it without a reader.
                channel = open.is_fifo().then(|| source.open().ok()).flatten();
                send(Delivery::Message(message));
            }
        }
    }
    let mut left = MAX_FINAL_DRAIN;
    while let Some(open) = channel.as_mut().filter(|_| left > 0)
        && let ReadResult::Bytes(length) = open.read(&mut buffer, Duration::ZERO)?
    {
        send(Delivery::Bytes(buffer[..length].into()));
        left = left.saturating_sub(length);
    }
    Ok(())
}
