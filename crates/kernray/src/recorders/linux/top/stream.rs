//! A source that writes the `.kray` stream, on a thread of its own.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Result, anyhow};
use kernray_capture::listen::{self, Channel, Failure, Session};
use kernray_capture::vm::{self, End, Limits};
use kernray_formats::stream::Slicer;
use kernray_model::Note;
use kernray_symbols::Search;

use super::watch::Source;
use crate::input::Input;
use crate::recorders::unix::machine::VirtualMachine;

pub struct StreamSource {
    sink: Sink,
    is_stopped: Arc<AtomicBool>,
    /// It returns why it ended.
    writer: Option<JoinHandle<Result<String>>>,
}

#[derive(Clone, Default)]
struct Sink(Arc<Mutex<Slicer>>);

impl StreamSource {
    pub fn of_vm(machine: VirtualMachine, frequency: u32) -> Result<Self> {
        let ((log, last_logged), program) = (last_line()?, machine.program());
        Ok(Self::start(move |sink, interrupted| {
            let limits = Limits { frequency, duration: None, interrupted };
            // What the sampler would tell is in the stream too, and so among the notes.
            let end = machine.sample(sink, limits, Some(log), &|_| {}).map(|outcome| outcome.end);
            let detail = || {
                let line = last_logged.recv_timeout(Duration::from_secs(1)).unwrap_or_default();
                if line.is_empty() { line } else { format!("; its last line was: {line}") }
            };
            match end {
                Ok(End::Exited(status)) if status.success() => Ok(format!("{program} ended")),
                Ok(End::Exited(status)) => Ok(format!("{program} ended ({status}){}", detail())),
                Ok(End::Failed(error)) => Ok(format!("{:#}", anyhow::Error::from(error))),
                Ok(End::GuestEnded | End::TimeUp | End::Stopped | End::Interrupted) => {
                    Ok("the guest has ended".into())
                }
                Err(error) if error.is::<vm::Error>() => Err(anyhow!("{error:#}{}", detail())),
                Err(error) => Err(error),
            }
        }))
    }

    /// The kernel's text is not shown.
    pub fn of_channel(source: listen::Source, channel: Option<Channel>, search: Search) -> Self {
        Self::start(move |mut sink, interrupted| {
            let session = Session { source: &source, channel, search: &search, interrupted };
            let name = &source.address;
            Ok(match listen::listen(session, &mut sink, &mut |_| {}).failure {
                Some(Failure::Reading(error) | Failure::Writing(error)) => {
                    format!("cannot read {name} any further: {error}")
                }
                None => {
                    // A last line of text may lack its end.
                    sink.slicer().push(b"\n");
                    "the stream has ended".into()
                }
            })
        })
    }

    fn start(write: impl FnOnce(Sink, &AtomicBool) -> Result<String> + Send + 'static) -> Self {
        let (sink, is_stopped) = (Sink::default(), Arc::<AtomicBool>::default());
        let theirs = (sink.clone(), is_stopped.clone());
        let writer = Some(thread::spawn(move || write(theirs.0, &theirs.1)));
        Self { sink, is_stopped, writer }
    }
}

impl Source for StreamSource {
    fn take(&mut self) -> Result<Option<Input>> {
        let slice = self.sink.slicer().take();
        // Without a header, a few frames cannot be told from chance. More will come.
        Ok(slice.and_then(|slice| Input::in_memory("the target", slice).ok()))
    }

    fn amend(&self, notes: &mut Vec<Note>) {
        self.sink.slicer().amend(notes);
    }

    fn end(&mut self) -> Result<Option<String>> {
        let writer = self.writer.take_if(|writer| writer.is_finished());
        writer
            .map(|writer| writer.join().unwrap_or_else(|_| Err(anyhow!("the sampler failed"))))
            .transpose()
    }
}

/// A guest that was attached to must be left running, so this waits for the writer.
impl Drop for StreamSource {
    fn drop(&mut self) {
        self.is_stopped.store(true, Relaxed);
        self.writer.take().map(JoinHandle::join);
    }
}

impl Sink {
    fn slicer(&self) -> MutexGuard<'_, Slicer> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.slicer().push(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A file that keeps only the last line written to it, and gives that once it is closed.
fn last_line() -> io::Result<(File, Receiver<String>)> {
    const MAX_LINE: u64 = 1024;
    let ((reader, writer), (sender, receiver)) = (io::pipe()?, mpsc::channel());
    thread::spawn(move || {
        let (mut reader, mut line, mut last) = (BufReader::new(reader), Vec::new(), String::new());
        while let Ok(1..) = reader.by_ref().take(MAX_LINE).read_until(b'\n', &mut line) {
            if !line.trim_ascii().is_empty() {
                last = String::from_utf8_lossy(line.trim_ascii()).into();
            }
            line.clear();
        }
        sender.send(last)
    });
    Ok((OwnedFd::from(writer).into(), receiver))
}
