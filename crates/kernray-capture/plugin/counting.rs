//! Counts every run of every block. Where QEMU allows, translated code does that without a call.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{iter, mem, thread};

use crate::block::Block;
use crate::qemu::{Access, Cpu, CpuCounter, Handle, InspectionApi, Operation, Translation};
use crate::wire::{BlockCount, Report};
use crate::{IS_RECORDING, SETTINGS, cpus, lock, socket};

/// Counters are made so many at a time, and each CPU's lie together.
const BATCH: usize = 4096;
const REPORT_EVERY: Duration = Duration::from_millis(100);

static LEDGER: Mutex<Ledger> = Mutex::new(Ledger { reported: Vec::new(), cuts: BTreeMap::new() });

/// One count for each CPU. Only that CPU changes it.
#[derive(Clone, Copy)]
pub struct Counter {
    number: usize,
    batch: Batch,
}

#[derive(Clone, Copy)]
enum Batch {
    Scoreboard(Handle),
    Own(&'static [AtomicU64]),
}

struct Ledger {
    /// For each CPU, each counter's value at the last report.
    reported: Vec<Vec<u64>>,
    /// How often, since then, each CPU left out the end of a block.
    cuts: BTreeMap<(Cpu, &'static [u64]), (&'static Block, i64)>,
}

impl Counter {
    pub fn new(max_cpus: usize) -> Self {
        static LAST: Mutex<Option<Counter>> = Mutex::new(None);
        let mut last = lock(&LAST);
        let number = last.map_or(0, |last| last.number + 1);
        let batch = last.filter(|_| !number.is_multiple_of(BATCH)).map(|last| last.batch);
        let scoreboards = InspectionApi::get().filter(|_| cpus::have_own_counters());
        let batch = batch.unwrap_or_else(|| match scoreboards {
            // SAFETY: a scoreboard may be made at any time.
            Some(qemu) => Batch::Scoreboard(unsafe { (qemu.new_scoreboard)(BATCH * 8) }),
            None => {
                let zeros = iter::repeat_with(AtomicU64::default).take(BATCH * max_cpus);
                Batch::Own(Vec::from_iter(zeros).leak())
            }
        });
        *last.insert(Self { number, batch })
    }

    fn in_scoreboard(&self, scoreboard: Handle) -> CpuCounter {
        CpuCounter { scoreboard, offset: self.number % BATCH * 8 }
    }

    fn own(&self, cpu: Cpu) -> Option<&'static AtomicU64> {
        let Batch::Own(counts) = self.batch else { return None };
        counts.get(cpu as usize * BATCH + self.number % BATCH)
    }

    /// `cpu` exists.
    fn get(&self, cpu: Cpu) -> u64 {
        match (self.batch, InspectionApi::get()) {
            // SAFETY: the scoreboard has an entry for each CPU.
            (Batch::Scoreboard(it), Some(qemu)) => unsafe {
                (qemu.get)(self.in_scoreboard(it), cpu)
            },
            _ => self.own(cpu).map_or(0, |count| count.load(Relaxed)),
        }
    }
}

pub fn instrument(translation: &Translation, block: &'static Block, max_cpus: usize) {
    let counter = &block.runs;
    if let Batch::Scoreboard(scoreboard) = counter.batch {
        translation.inline(Operation::Add, counter.in_scoreboard(scoreboard), 1);
    } else {
        let only = counter.own(0).filter(|_| max_cpus == 1);
        let inlined = only.and_then(|count| translation.inline_shared(count));
        inlined.unwrap_or_else(|| translation.call(count_run, Access::None, counter));
    }
}

extern "C" fn count_run(cpu: Cpu, counter: &'static Counter) {
    if let Some(count) = counter.own(cpus::running(cpu)) {
        count.store(count.load(Relaxed) + 1, Relaxed);
    }
}

/// Takes back one run of `rest`, which is the end of `block`.
pub fn take_back(cpu: Cpu, block: &'static Block, rest: &'static [u64]) {
    lock(&LEDGER).cuts.entry((cpu, rest)).or_insert((block, 0)).1 += 1;
}

impl Ledger {
    /// What each CPU has run since the last call.
    fn take(&mut self) -> Vec<Report> {
        // SAFETY: it only reads a variable.
        let known = InspectionApi::get().map(|qemu| unsafe { (qemu.cpus)() } as usize);
        self.reported.resize(known.or(SETTINGS.get().map(|it| it.max_cpus)).unwrap_or(0), vec![]);
        let (all, cuts) = (Block::all(), mem::take(&mut self.cuts));
        let counted = |block: &Block, addresses: &[u64], count| BlockCount {
            count,
            addresses: addresses.into(),
            code: block.code.clone(),
        };
        let report = |(cpu, reported): (Cpu, &mut Vec<u64>)| {
            reported.resize(all.iter().map(|it| it.runs.number + 1).max().unwrap_or(0), 0);
            let own_cuts = cuts.iter().filter(|((by, _), _)| *by == cpu);
            let undone = own_cuts.map(|(&(_, rest), &(cut, count))| counted(cut, rest, -count));
            let run = all.iter().filter_map(|block| {
                let runs = block.runs.get(cpu);
                let count = runs - mem::replace(&mut reported[block.runs.number], runs);
                (count > 0).then(|| counted(block, block.addresses, count as i64))
            });
            Report::Counts { cpu, blocks: undone.chain(run).collect() }
        };
        (0..).zip(&mut self.reported).map(report).collect()
    }
}

/// Drops all that has been counted so far.
pub fn forget() {
    lock(&LEDGER).take();
}

pub fn report() {
    lock(&LEDGER).take().iter().for_each(socket::send);
}

/// Where there are no samples, the counts stand in for them as the guest runs.
pub fn report_regularly() {
    thread::spawn(|| {
        loop {
            thread::sleep(REPORT_EVERY);
            let mut ledger = lock(&LEDGER);
            if IS_RECORDING.load(Relaxed) {
                ledger.take().iter().for_each(socket::send);
            }
        }
    });
}
