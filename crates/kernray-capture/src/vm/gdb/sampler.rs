//! The loop that takes the samples.

use std::time::{Duration, Instant};

use kernray_formats::stream::header_for;
use kernray_formats::stream::wire::{Header, Method, NoteKind, Unit};

use super::link::Link;
use super::machine::Machine;
use super::memory::{RemoteMemory, Window};
use super::pace::Pace;
use super::stub::{Pause, SIGINT, SIGTRAP, Stub};
use crate::vm::{Cpu, End, Limits, Outcome, Recorder, Result, Session};

/// The longest that a request to end goes unnoticed.
const ATTENTION: Duration = Duration::from_millis(50);

/// So many samples in a row show that a halt is no passing one.
const HALTED_FOR_GOOD: u64 = 50;

// What QEMU means by its other signals.
const POWERED_OFF: u8 = 3;
const DISK_ERROR: u8 = 23;
const INTERNAL_ERROR: u8 = 24;
const PANICKED: u8 = 143;

struct Sampler<'a> {
    stub: Stub,
    machine: Machine,
    recorder: Recorder<'a>,
    pace: Pace,
    start: Instant,
    /// One for each CPU.
    stacks: Vec<Stack>,
    halted_samples: u64,
}

/// A stack that stays in one place is asked for along with the registers, which saves a round trip.
#[derive(Clone, Copy)]
enum Stack {
    Unknown,
    Seen(Window),
    Steady(Window),
}

pub fn run(link: Link, session: Session) -> Result<Outcome> {
    let mut stub = Stub::new(link);
    let machine = Machine::meet(&mut stub, session.guest.arch())?;
    let limits = session.limits;
    let period = Duration::from_secs(1) / limits.frequency.max(1);
    let header = Header {
        method: Method::Gdb,
        unit: Unit::Nanoseconds,
        weight: period.as_nanos() as u64,
        block_bias: machine.is_emulated,
        ..header_for(machine.layout.arch)
    };
    let recorder = Recorder::new(session, header)?;
    let start = Instant::now();
    let (pace, stacks) = (Pace::new(period, start), vec![Stack::Unknown; machine.selectors.len()]);
    let mut sampler = Sampler { stub, machine, recorder, pace, start, stacks, halted_samples: 0 };

    let end = sampler.sample_until(limits).unwrap_or_else(End::Failed);
    if let Some(rate) = sampler.pace.short_rate() {
        let text = format!(
            "only {rate:.0} of {} samples a second could be taken, so times are too short \
             and shares may be skewed; lower -F, or give the host less to do",
            limits.frequency
        );
        sampler.recorder.note(NoteKind::Warning, &text)?;
    }
    let (elapsed, median_pause) = (start.elapsed(), sampler.pace.median_pause());
    Ok(Outcome { end, samples: sampler.recorder.finish()?, elapsed, median_pause })
}

impl Sampler<'_> {
    fn sample_until(&mut self, limits: Limits) -> Result<End> {
        self.stub.resume()?;
        loop {
            if let Some(end) = limits.reached(self.start) {
                return Ok(end);
            }
            let signal = match self.stub.wait(self.pace.due.min(Instant::now() + ATTENTION))? {
                None if Instant::now() >= self.pace.due => self.sample()?,
                None => self.recorder.flush().map(|()| None)?,
                signal => signal,
            };
            match signal {
                None => {}
                Some(SIGINT | DISK_ERROR) if self.stub.is_qemu => {
                    self.stub.hold();
                    let text = "the guest is paused; sampling goes on when it does";
                    self.recorder.note(NoteKind::Info, text)?;
                }
                Some(signal) => return self.explain_stop(signal).map(|()| End::GuestEnded),
            }
        }
    }

    /// Returns the signal if the machine turns out to have stopped by itself.
    fn sample(&mut self) -> Result<Option<u8>> {
        let mut requests = self.machine.requests.clone();
        for (stack, selector) in self.stacks.iter().zip(&self.machine.selectors) {
            if let Stack::Steady(window) = stack {
                requests.extend(selector.iter().cloned().chain([window.request()]));
            }
        }
        let began = Instant::now();
        match self.stub.pause(&requests)? {
            Pause::Signal(signal) => return Ok(Some(signal)),
            Pause::Held => self.recorder.flush()?,
            Pause::Stopped(mut answers) => {
                let windows = answers.split_off(self.machine.requests.len());
                let cpus = self.machine.cpus(&answers)?;
                self.record(&cpus, windows, began - self.start)?;
                self.stub.resume()?;
                self.pace.paused_for(began.elapsed());
                self.follow_stacks(&cpus);
                self.watch_for_halt(&cpus)?;
            }
        }
        self.pace.advance(Instant::now());
        Ok(None)
    }

    /// `answers` are to the requests for the steady stacks.
    fn record(&mut self, cpus: &[Cpu], answers: Vec<Vec<u8>>, time: Duration) -> Result<()> {
        let mut answers = answers.into_iter();
        for ((cpu, selector), stack) in cpus.iter().zip(&self.machine.selectors).zip(&self.stacks) {
            let (selector, longest) = (selector.as_deref(), self.machine.longest_read);
            let mut memory = RemoteMemory::new(&mut self.stub, selector, longest);
            if let Stack::Steady(window) = *stack {
                memory.add(window, answers.nth(selector.is_some().into()).unwrap_or_default());
            }
            self.recorder.sample(cpu, time.as_nanos() as u64, Some(&mut memory))?;
            memory.finish()?;
        }
        Ok(())
    }

    fn follow_stacks(&mut self, cpus: &[Cpu]) {
        for (cpu, stack) in cpus.iter().zip(&mut self.stacks).filter(|_| self.stub.is_qemu) {
            *stack = match (*stack, cpu.registers.stack_pointer().map(|top| top.0)) {
                (Stack::Seen(last) | Stack::Steady(last), Some(top)) if last.holds(top) => {
                    Stack::Steady(last)
                }
                (_, Some(top)) => Stack::Seen(Window::around(top, self.machine.longest_read)),
                (_, None) => Stack::Unknown,
            };
        }
    }

    fn explain_stop(&mut self, signal: u8) -> Result<()> {
        let what = match (signal, self.stub.is_qemu) {
            (POWERED_OFF, true) => return Ok(()),
            (SIGTRAP, _) => "stopped at a breakpoint".into(),
            (PANICKED, true) => "panicked".into(),
            (INTERNAL_ERROR, true) => "was stopped by an error in QEMU".into(),
            _ => format!("stopped with signal {signal}"),
        };
        let answers = self.stub.ask_all(&self.machine.requests)?;
        let place = self.describe(&self.machine.cpus(&answers)?);
        self.recorder.note(NoteKind::Warning, &format!("the guest {what}, {place}"))
    }

    /// An x86 that halts with interrupts off is how many a kernel ends a panic.
    fn watch_for_halt(&mut self, cpus: &[Cpu]) -> Result<()> {
        let can_hang = self.machine.layout.arch.cpu().is_some_and(|cpu| !cpu.wakes_while_masked);
        let is_halted = can_hang && cpus.iter().all(|cpu| cpu.idle && cpu.interrupts_off);
        self.halted_samples = if is_halted { self.halted_samples + 1 } else { 0 };
        if self.halted_samples != HALTED_FOR_GOOD {
            return Ok(());
        }
        let text = format!("the guest has halted with interrupts off, {}", self.describe(cpus));
        self.recorder.note(NoteKind::Warning, &text)
    }

    /// Where the first few CPUs stand.
    fn describe(&self, cpus: &[Cpu]) -> String {
        let describe = |cpu: &Cpu| {
            let (address, name) = (cpu.registers.pc.0, self.recorder.name_at(cpu.registers.pc.0));
            let place =
                name.map_or(format!("at {address:#x}"), |it| format!("in {it} ({address:#x})"));
            if cpus.len() == 1 { place } else { format!("CPU {} {place}", cpu.index) }
        };
        cpus.iter().take(4).map(describe).collect::<Vec<_>>().join(", ")
    }
}
