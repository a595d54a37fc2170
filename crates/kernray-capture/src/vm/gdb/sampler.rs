//! The loop that takes the samples.

use std::time::{Duration, Instant};

use kernray_formats::stream::header_for;
use kernray_formats::stream::wire::{Header, Method, NoteKind, Unit};
use kernray_model::Mode;

use super::connection::Connection;
use super::memory::{Batch, RemoteMemory};
use super::prefetch::{Piece, Prefetch, Thread};
use super::quirk::Quirk;
use super::stub::{Pause, SIGINT, SIGTRAP, Stub};
use super::target::Target;
use super::window::{Hit, Window};
use crate::vm::schedule::Schedule;
use crate::vm::{Cpu, End, Error, Limits, Outcome, Pauses, Recorder, Result, Session};

/// How often the limits are checked between samples.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// For how long one pause reads the guest's tables, and for how long the guest runs between two.
const TABLE_TIME: Duration = Duration::from_millis(4);
const BETWEEN_TABLES: Duration = Duration::from_millis(1);

/// A halt counts as permanent after so many samples in a row.
const HALT_THRESHOLD: u64 = 50;

/// A target that is stopped for more of the time than this gets a warning.
const MAX_STOPPED_PERCENT: f64 = 10.0;

// What QEMU means by its other signals.
const POWERED_OFF: u8 = 3;
const DISK_ERROR: u8 = 23;
const INTERNAL_ERROR: u8 = 24;
const PANICKED: u8 = 143;

struct Sampler<'a> {
    stub: Stub,
    target: Target,
    recorder: Recorder<'a>,
    schedule: Schedule,
    start: Instant,
    /// One for each CPU.
    prefetches: Vec<Prefetch>,
    halted_samples: u64,
    window: Window,
}

/// A machine that `is_ours` ends with the recording, and is not resumed at `--stop-at`.
pub fn run(
    connection: Connection,
    session: Session,
    is_ours: bool,
    note: Option<&str>,
) -> Result<Outcome> {
    let mut stub = Stub::new(connection);
    let target = Target::handshake(&mut stub, &session.guest)?;
    let limits = session.limits;
    let period = limits.period();
    let header = Header {
        method: Method::Gdb,
        unit: Unit::Nanoseconds,
        weight: period.as_nanos() as u64,
        block_bias: target.is_emulated,
        ..header_for(target.layout.arch)
    };
    let window = Window::new(&session.guest.watched);
    let mut recorder = Recorder::new(session, header)?;
    recorder.table_time = Some(TABLE_TIME);
    let notes = [note.map(|text| (NoteKind::Info, text)), target.quirk.map(Quirk::note)];
    notes.into_iter().flatten().try_for_each(|(kind, text)| recorder.note(kind, text))?;
    if let Some(text) = window.warning().filter(|_| target.is_emulated) {
        recorder.note(NoteKind::Warning, &text)?;
    }
    let start = Instant::now();
    let (schedule, prefetches) =
        (Schedule::new(period, start), vec![Prefetch::default(); target.selectors.len()]);
    let mut sampler =
        Sampler { stub, target, recorder, schedule, start, prefetches, halted_samples: 0, window };

    let end = sampler.sample_until(limits).unwrap_or_else(End::Failed);
    // A machine that is left running must not stop at them. One that is gone needs nothing.
    sampler.window.disarm(&mut sampler.stub).ok();
    if is_ours && matches!(end, End::Stopped) {
        sampler.stub.leave_paused();
    }
    let end = match (sampler.window.awaited(), end) {
        (_, End::Failed(error)) if !matches!(error, Error::Disconnected) => End::Failed(error),
        (Some(mark), _) => End::Failed(Error::never_called(mark)),
        (None, end) => end,
    };
    let elapsed = start.elapsed();
    if let Some(text) = sampler.schedule.warning(limits.frequency) {
        sampler.recorder.note(NoteKind::Warning, &text)?;
    }
    let pauses = sampler.schedule.pauses(elapsed);
    // QEMU stops its guest's clock too. A board's timers and devices run on.
    if let Some(Pauses { percent, .. }) = pauses.filter(|_| !sampler.stub.is_qemu)
        && percent > MAX_STOPPED_PERCENT
    {
        let text = format!(
            "sampling kept the target stopped for {percent:.0}% of the time, which may change what \
             it does; lower -F, or build kernray's probe into it, which does not stop it"
        );
        sampler.recorder.note(NoteKind::Warning, &text)?;
    }
    Ok(Outcome { end, samples: sampler.recorder.finish()?, instructions: 0, elapsed, pauses })
}

impl Sampler<'_> {
    fn sample_until(&mut self, limits: Limits) -> Result<End> {
        self.arm()?;
        self.stub.resume()?;
        let mut counted_from = self.start;
        loop {
            if self.recorder.is_waiting() {
                counted_from = Instant::now();
            }
            if let Some(end) = limits.reached(counted_from) {
                return Ok(end);
            }
            let is_reading = self.recorder.is_reading();
            let wait = if is_reading { BETWEEN_TABLES } else { POLL_INTERVAL };
            let signal = match self.stub.wait(self.schedule.due.min(Instant::now() + wait))? {
                None if Instant::now() >= self.schedule.due => self.sample()?,
                None if is_reading => self.read_tables()?,
                None => self.recorder.flush().map(|()| None)?,
                signal => signal,
            };
            match signal {
                None => {}
                Some(SIGINT | DISK_ERROR) if self.stub.is_qemu => {
                    self.stub.leave_paused();
                    let text = "the guest is paused; sampling goes on when it does";
                    self.recorder.note(NoteKind::Info, text)?;
                }
                Some(SIGINT) if self.target.quirk == Some(Quirk::Gdbsx) => _ = self.sample()?,
                Some(SIGTRAP) => {
                    let (began, shift) = (Instant::now(), self.recorder.bindings().kernel_shift());
                    match self.window.hit(&mut self.stub, &self.target, shift)? {
                        Hit::Foreign => {
                            return self.explain_stop(SIGTRAP).map(|()| End::GuestEnded);
                        }
                        Hit::Passed => self.stub.resume()?,
                        Hit::Stop => return Ok(End::Stopped),
                    }
                    self.schedule.skip(began.elapsed());
                }
                Some(signal) => return self.explain_stop(signal).map(|()| End::GuestEnded),
            }
        }
    }

    fn arm(&mut self) -> Result<()> {
        self.window.arm(&mut self.stub, &self.target, self.recorder.bindings().kernel_shift())
    }

    /// Returns the signal if the machine turns out to have stopped by itself.
    fn sample(&mut self) -> Result<Option<u8>> {
        if self.window.awaited().is_some() && !self.window.is_unarmed() {
            self.schedule.advance(Instant::now());
            return Ok(None);
        }
        let mut requests = self.target.requests.clone();
        let predicted = self.prefetches.iter().map(Prefetch::predicted).zip(&self.target.selectors);
        let batches: Vec<_> =
            predicted.map(|(pieces, it)| Batch::new(it.as_deref(), pieces)).collect();
        requests.extend(batches.iter().flat_map(|batch| batch.requests.iter().cloned()));
        let began = Instant::now();
        match self.stub.pause(&requests)? {
            Pause::Signal(signal) => return Ok(Some(signal)),
            Pause::PausedByUser => self.recorder.flush()?,
            Pause::Stopped(mut replies) => {
                let pieces = replies.split_off(self.target.requests.len());
                let cpus = self.target.cpus(&replies)?;
                let needed = self.record(&cpus, batches, pieces, began - self.start)?;
                self.arm()?;
                self.stub.resume()?;
                self.schedule.paused_for(began.elapsed());
                self.learn(&cpus, &needed);
                self.watch_for_halt(&cpus)?;
            }
        }
        self.schedule.advance(Instant::now());
        Ok(None)
    }

    /// `replies` are to the `batches`. Returns the memory that each CPU's sample needed.
    fn record(
        &mut self,
        cpus: &[Cpu],
        batches: Vec<Batch>,
        replies: Vec<Vec<u8>>,
        time: Duration,
    ) -> Result<Vec<Vec<Piece>>> {
        let (mut replies, mut needed) = (replies.into_iter(), Vec::new());
        for (index, (cpu, batch)) in cpus.iter().zip(batches).enumerate() {
            let selector = self.target.selectors[index].as_deref();
            let mut memory = RemoteMemory::new(&mut self.stub, selector, self.target.max_read);
            memory.add(batch, replies.by_ref());
            memory.expected = self.prefetches[index].of(Thread::of(cpu));
            if self.window.awaited().is_none() {
                self.recorder.sample(cpu, time.as_nanos() as u64, Some(&mut memory))?;
            } else {
                // It only looks for the kernel, to set the breakpoints in it.
                self.recorder.bindings().kernel_shift_at(cpu.registers.pc, &mut memory);
            }
            needed.push(memory.finish()?);
        }
        Ok(needed)
    }

    /// Only QEMU takes several requests at once, without which prefetching saves nothing.
    fn learn(&mut self, cpus: &[Cpu], needed: &[Vec<Piece>]) {
        let all = cpus.iter().zip(needed).zip(&mut self.prefetches);
        for ((cpu, needed), prefetch) in all.filter(|_| self.stub.is_qemu) {
            prefetch.learn(Thread::of(cpu), needed, self.target.max_read);
        }
    }

    /// A stub reads nothing while its machine runs, so this takes a pause of its own. The guest
    /// does no work meanwhile, and no sample is owed for that time.
    fn read_tables(&mut self) -> Result<Option<u8>> {
        let began = Instant::now();
        let replies = match self.stub.pause(&self.target.requests)? {
            Pause::Signal(signal) => return Ok(Some(signal)),
            Pause::PausedByUser => return Ok(None),
            Pause::Stopped(replies) => replies,
        };
        let cpus = self.target.cpus(&replies)?;
        let cpu = cpus.iter().find(|cpu| cpu.mode == Mode::Kernel).unwrap_or(&cpus[0]);
        let selector = self.target.selectors[cpu.index as usize].as_deref();
        let mut memory = RemoteMemory::new(&mut self.stub, selector, self.target.max_read);
        self.recorder.read_tables(cpu, (began - self.start).as_nanos() as u64, &mut memory)?;
        memory.finish()?;
        self.stub.resume()?;
        self.schedule.skip(began.elapsed());
        Ok(None)
    }

    fn explain_stop(&mut self, signal: u8) -> Result<()> {
        let what = match (signal, self.stub.is_qemu) {
            (POWERED_OFF, true) => return Ok(()),
            (SIGTRAP, _) => "stopped at a breakpoint".into(),
            (PANICKED, true) => "panicked".into(),
            (INTERNAL_ERROR, true) => "was stopped by an error in QEMU".into(),
            _ => format!("stopped with signal {signal}"),
        };
        let replies = self.stub.ask_all(&self.target.requests)?;
        let location = self.describe(&self.target.cpus(&replies)?);
        self.recorder.note(NoteKind::Warning, &format!("the guest {what}, {location}"))
    }

    /// Many x86 kernels end a panic by halting with interrupts off.
    fn watch_for_halt(&mut self, cpus: &[Cpu]) -> Result<()> {
        let can_hang = self.target.layout.arch.cpu().is_some_and(|cpu| !cpu.wakes_while_masked);
        let is_halted = can_hang && cpus.iter().all(|cpu| cpu.idle && cpu.interrupts_off);
        self.halted_samples = if is_halted { self.halted_samples + 1 } else { 0 };
        if self.halted_samples != HALT_THRESHOLD {
            return Ok(());
        }
        let text = format!("the guest has halted with interrupts off, {}", self.describe(cpus));
        self.recorder.note(NoteKind::Warning, &text)
    }

    /// The function and address of each of the first few CPUs.
    fn describe(&self, cpus: &[Cpu]) -> String {
        let describe = |cpu: &Cpu| {
            let (address, name) = (cpu.registers.pc, self.recorder.name_at(cpu.registers.pc));
            let location =
                name.map_or(format!("at {address}"), |it| format!("in {it} ({address})"));
            if cpus.len() == 1 { location } else { format!("CPU {} {location}", cpu.index) }
        };
        cpus.iter().take(4).map(describe).collect::<Vec<_>>().join(", ")
    }
}
