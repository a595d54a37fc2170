//! Starts and stops the recording at calls, by breakpoints.

use kernray_model::{RuntimeAddress, Shift};
use kernray_symbols::live::{Mark, Watched};

use super::stub::Stub;
use super::target::Target;
use crate::vm::{Error, Result};

pub struct Window {
    /// Each until its call has come.
    start: Option<Mark>,
    stop: Option<Mark>,
    /// The calls so far of the one that is awaited.
    calls: u64,
    /// Each breakpoint's address, and what follows `Z` in its request.
    breakpoints: Vec<(RuntimeAddress, String)>,
}

/// What a stop at a breakpoint means.
pub enum Hit {
    /// It is none of ours.
    Foreign,
    /// The machine may be resumed.
    Passed,
    Stop,
}

impl Window {
    pub fn new(Watched { start, stop, .. }: &Watched) -> Self {
        Self { start: start.clone(), stop: stop.clone(), calls: 0, breakpoints: Vec::new() }
    }

    /// The call at which the recording will start, if it has not yet.
    pub fn awaited(&self) -> Option<&Mark> {
        self.start.as_ref()
    }

    /// What a breakpoint does to the samples under emulation.
    pub fn warning(&self) -> Option<String> {
        Some(format!(
            "the emulator runs all code in the page of {} many times more slowly while it has a \
             breakpoint there, so that code weighs too much; `--method plugin` has no such bias",
            self.stop.as_ref()?.pattern
        ))
    }

    fn next(&self) -> Option<&Mark> {
        self.start.as_ref().or(self.stop.as_ref())
    }

    /// Whether it waits to be told where the kernel is.
    pub fn is_unarmed(&self) -> bool {
        self.next().is_some() && self.breakpoints.is_empty()
    }

    /// Sets the breakpoints for the next mark, if it can. The machine is stopped.
    pub fn arm(&mut self, stub: &mut Stub, target: &Target, shift: Option<Shift>) -> Result<()> {
        let Some((mark, shift)) = self.next().cloned().zip(shift).filter(|_| self.is_unarmed())
        else {
            return Ok(());
        };
        let length = shortest_instruction(target);
        for address in mark.addresses.iter().map(|&address| shift.apply(address)) {
            // A hardware breakpoint also works in flash, and before the code has been loaded.
            let mut kinds =
                [1, 0].map(|kind| format!("{kind},{:x},{length}", address.0)).into_iter();
            let request = loop {
                let request = kinds.next().ok_or_else(|| refused(&mark))?;
                if stub.ask(&format!("Z{request}"))? == b"OK" {
                    break request;
                }
            };
            self.breakpoints.push((address, request));
        }
        Ok(())
    }

    /// Removes the breakpoints. The machine may be running, and is left stopped.
    pub fn disarm(&mut self, stub: &mut Stub) -> Result<()> {
        let requests = Vec::from_iter(self.breakpoints.drain(..).map(|(_, it)| format!("z{it}")));
        if !requests.is_empty() && stub.pause(&requests)?.is_signal() {
            stub.ask_all(&requests)?;
        }
        Ok(())
    }

    /// Counts the calls that the CPUs have stopped at, and steps over them.
    pub fn hit(&mut self, stub: &mut Stub, target: &Target, shift: Option<Shift>) -> Result<Hit> {
        let mut cpus = target.cpus(&stub.ask_all(&target.requests)?)?;
        cpus.retain(|cpu| self.breakpoints.iter().any(|(address, _)| *address == cpu.registers.pc));
        let Some(nth) = self.next().map(|mark| mark.call).filter(|_| !cpus.is_empty()) else {
            return Ok(Hit::Foreign);
        };
        self.disarm(stub)?;
        self.calls += cpus.len() as u64;
        if self.calls >= nth {
            self.calls = 0;
            if self.start.take().is_none() {
                self.stop = None;
                return Ok(Hit::Stop);
            }
        }
        for cpu in cpus.iter().filter(|_| self.next().is_some()) {
            let selector = target.selectors[cpu.index as usize].as_deref();
            stub.step(selector.and_then(|it| it.strip_prefix("Hg")))?;
        }
        self.arm(stub, target, shift).map(|()| Hit::Passed)
    }
}

/// What the protocol calls a breakpoint's kind.
fn shortest_instruction(target: &Target) -> u8 {
    use kernray_model::Family::{Arm, RiscV, S390, X86};
    match (target.layout.arch.family, target.layout.arch.bits) {
        (X86, _) => 1,
        (Arm, 32) | (RiscV | S390, _) => 2,
        _ => 4,
    }
}

fn refused(mark: &Mark) -> Error {
    Error::Unsupported(format!(
        "the GDB stub sets no breakpoint at {}; name a single function, or leave out --start-at and \
         --stop-at",
        mark.pattern
    ))
}
