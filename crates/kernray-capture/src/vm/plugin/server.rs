//! Answers the plugin, and records what it reports.

use std::os::unix::net::UnixStream;
use std::time::Instant;

use kernray_model::{Arch, RuntimeAddress};

use super::counts::{Counts, Programs};
use super::measured;
use super::plans::Planner;
use super::stops::{GuestMemory, Stops};
use super::totals::{self, Instruction, Totals};
use super::wire::{BlockCode, BlockCount, Channel, Measured, Report, Request};
use crate::vm::{Error, Recorder, Result};

pub struct Server<'a, 'b> {
    pub channel: Channel<&'a UnixStream>,
    pub recorder: &'a mut Recorder<'b>,
    pub planner: Planner,
    pub arch: Arch,
    pub stops: Stops,
    /// Where there are no stops, the counts stand in for samples.
    pub counts: Option<Counts>,
    pub start: Instant,
}

/// What came of a run.
#[derive(Clone, Copy, Default)]
pub struct Served {
    /// It came to the call at which it was to stop.
    pub is_stopped: bool,
    pub instructions: u64,
}

impl Server<'_, '_> {
    /// Goes on until the plugin has finished or the socket closes, as it does however QEMU ends.
    pub fn serve(&mut self) -> Result<Served> {
        let (mut totals, mut programs) = (Totals::default(), Programs::default());
        let (started, mut is_stopped, mut measured) = (self.now(), false, Measured::default());
        let mut awaited = self.planner.watched.start.clone();
        while let Ok(report) = self.channel.receive() {
            let now = self.now();
            match report {
                Report::Registers { cpu, names } => {
                    self.stops.choose(&mut self.channel, cpu, &names)
                }
                Report::Stop { stop } => {
                    self.stops.record(&mut self.channel, self.recorder, stop, now)?
                }
                Report::Counts { cpu, blocks } => {
                    for block in &blocks {
                        let space = programs.space_of(block, self.recorder);
                        totals.add(cpu, space, block);
                        self.sample_counted(cpu, space, block)?;
                    }
                }
                Report::Translated { code } => self.answer(&code),
                Report::Opened => awaited = None,
                Report::Finished { is_stopped: is_its, measured: its } => {
                    (is_stopped, measured) = (is_its, its)
                }
                Report::Started { .. } | Report::Memory { .. } => {}
            }
            self.recorder.flush()?;
        }
        if let Some(mark) = awaited {
            return Err(Error::never_called(&mark));
        }
        let (totals, now) = (totals.sorted(), self.now());
        if let Some(counts) = self.counts.take() {
            let rest = counts.rest(&totals, &|space, at| self.recorder.function_at(space, at));
            rest.into_iter().try_for_each(|sample| sample.record(self.recorder, self.arch, now))?;
        }
        self.recorder.announce_all(now)?;
        totals::record(&totals, self.recorder)?;
        measured::record(measured, &self.planner.watched, self.recorder, started)?;
        Ok(Served { is_stopped, instructions: totals.iter().map(|(_, total)| total).sum() })
    }

    fn now(&self) -> u64 {
        self.start.elapsed().as_nanos() as u64
    }

    fn sample_counted(&mut self, cpu: u32, space: u64, block: &BlockCount) -> Result<()> {
        let Some(counts) = &mut self.counts else { return Ok(()) };
        let function_at = |space, at| self.recorder.function_at(space, at);
        let instructions = Instruction::all_in(block, cpu, space);
        let due =
            Vec::from_iter(instructions.flat_map(|at| counts.due(at, block.count, &function_at)));
        due.into_iter().try_for_each(|sample| {
            let now = self.now();
            sample.record(self.recorder, self.arch, now)
        })
    }

    /// A failure to answer shows at the next report.
    fn answer(&mut self, code: &BlockCode) {
        let memory = &mut GuestMemory::new(&mut self.channel, 0, &[]);
        let shift = self.recorder.bindings().kernel_shift_at(RuntimeAddress(code.start), memory);
        let function_at = |address| Some(self.recorder.function_at(0, address)?.start);
        self.channel
            .send(&Request::Plan { plan: self.planner.plan(code, shift, function_at) })
            .ok();
    }
}
