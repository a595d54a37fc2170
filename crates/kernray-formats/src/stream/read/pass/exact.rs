//! Reads what an emulator's plugin has counted.

use kernray_model::{Census, Event, InterruptsOff, Mode, Recording, Sample, SummedSpans, Task};

use super::{Comm, Moment, Pass, RuntimeAddress, mode_of};
use crate::stream::{Exact, Total};

/// No real count is so large.
const LARGEST_COUNT: u64 = 1 << 40;
/// Beyond this sum an address counts once, so that no sum of samples overflows.
const LARGEST_SUM: u64 = 1 << 56;

/// Makes an outline that of the totals.
pub fn leave_out_samples(recording: &mut Recording, totals: Event) {
    recording.events = vec![totals];
    recording.notes.retain(|note| note.samples.unwrap_or(0) == 0);
    recording.header.facts.retain(|(title, _)| *title != "one sample");
}

impl<'a> Pass<'a> {
    pub(super) fn exact(&mut self, exact: Exact, moment: Moment) {
        match exact {
            Exact::Total(total) if self.reads_totals => self.total(&total, moment),
            Exact::Lengths { cpu, region, length, count } if self.detail.times.is_empty() => {
                let (region, task) = (self.region(region), self.task_on(cpu, Comm::KERNEL));
                let count = count.min(LARGEST_COUNT);
                self.recording.summed_spans.push(SummedSpans { region, length, count, task });
            }
            Exact::Census { region, unfinished, interrupted, left_out } => {
                let region = self.region(region);
                let all = self.recording.regions[region].exact.get_or_insert_default();
                *all = Census {
                    unfinished: all.unfinished.saturating_add(unfinished),
                    interrupted: all.interrupted.saturating_add(interrupted),
                    left_out: all.left_out.saturating_add(left_out),
                };
            }
            Exact::InterruptsOff { began, ended, count, total, longest } => {
                self.enter(0, moment);
                let [began, ended] = [began, ended].map(|address| {
                    let frame = self.frame(address, Mode::Kernel, false);
                    self.other_frames.intern(frame).into()
                });
                self.recording.interrupts_off.push(InterruptsOff {
                    began,
                    ended,
                    count,
                    total,
                    longest,
                });
            }
            Exact::Total(_) | Exact::Lengths { .. } => {}
        }
    }

    fn task_on(&mut self, cpu: u32, comm: Comm<'a>) -> Task {
        let (comm, cpu) = (self.tasks.comm(comm), cpu.try_into().unwrap_or(-1));
        Task { comm, pid: -1, tid: -1, cpu, ..Task::default() }
    }

    fn total(&mut self, total: &Total, moment: Moment) {
        self.enter(total.space, moment);
        let program = self.snapshot.program().map(|image| &self.stream.outline.images[image]);
        let task = self.task_on(total.cpu, Comm::of(None, program).unwrap_or(Comm::KERNEL));
        let (task, count) = (self.tally.task(task), total.count.min(LARGEST_COUNT));
        for at in total.addresses() {
            let count = count.min(LARGEST_SUM.saturating_sub(self.recording.records)).max(1);
            let (frame, address) = (self.frame(at, mode_of(total.mode), false), RuntimeAddress(at));
            let sample = Sample { task, address, count, period: count, ..Sample::default() };
            self.tally.add_stack(sample, [frame]);
            self.recording.records += count;
        }
    }
}
