//! Sampling for a live view, which asks now and then for what is new.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{io, mem};

use kernray_formats::perf::abi::{kind, misc};
use kernray_formats::perf::write::{Batch, Description, RawRecord};
use rustc_hash::FxHashMap;

use super::samples::SampleParser;
use super::{Sampler, Target, tasks};

/// Beyond this the kernel's buffers are left to fill, and it counts the loss.
const MAX_PENDING: usize = 64 << 20;

/// Drains a sampler on a thread of its own until it is dropped.
pub struct LiveSampler {
    description: Description,
    /// The symbols, and the maps of the kernel and its modules.
    kernel: Batch,
    /// The MMAP, COMM, FORK and EXIT records of processes.
    tasks: Vec<u8>,
    /// When `tasks` is this long, most of it is about processes that have ended.
    max_tasks: usize,
    /// Each thread's last sample with its time, if those are repeated.
    last_samples: Option<FxHashMap<i32, (u64, Vec<u8>)>>,
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

struct Shared {
    pending: Mutex<Batch>,
    is_over: AtomicBool,
}

impl LiveSampler {
    /// `kernel` is what [`Sampler::describe_kernel`] gave.
    pub fn start(mut sampler: Sampler, kernel: Batch) -> io::Result<Self> {
        let description = sampler.description.clone();
        let tasks = sampler.start()?.records;
        let pending = Mutex::new(description.batch());
        let shared = Arc::new(Shared { pending, is_over: AtomicBool::new(false) });
        let theirs = shared.clone();
        let thread = Some(thread::Builder::new().spawn(move || theirs.drain(sampler))?);
        let max_tasks = max_len(&tasks);
        Ok(Self { description, kernel, tasks, max_tasks, last_samples: None, shared, thread })
    }

    /// Begins each file with every thread's last sample so far. An interval that such a sample
    /// opens, such as a guest's halt, is then whole in the file in which it ends.
    pub fn repeat_last_samples(&mut self) {
        self.last_samples.get_or_insert_default();
    }

    /// Returns those that were the last before these records.
    fn replace_last_samples(&mut self, records: &[u8]) -> Vec<u8> {
        let Some(last) = &mut self.last_samples else { return Vec::new() };
        let earlier = last.values().flat_map(|(_, bytes)| bytes).copied().collect();
        let parser = SampleParser::new(&self.description.events);
        for record in RawRecord::split(records) {
            let Some((tid, time)) = parser.thread_and_time(record) else { continue };
            if record.kind == kind::EXIT {
                last.remove(&tid);
            } else if record.kind == kind::SAMPLE
                && let (latest, bytes) = last.entry(tid).or_default()
                && *latest <= time
            {
                *latest = time;
                record.bytes.clone_into(bytes);
            }
        }
        earlier
    }

    /// A whole perf.data, symbols and all, of the samples since the last call.
    pub fn take(&mut self) -> Vec<u8> {
        let mut pending = self.shared.pending.lock().unwrap_or_else(PoisonError::into_inner);
        let new = mem::replace(&mut *pending, self.description.batch());
        drop(pending);
        self.kernel.extras.extend(new.extras);
        let repeated = self.replace_last_samples(&new.records);
        let Self { kernel, tasks, .. } = self;
        let file = self.description.file(&[
            &kernel.extras,
            &kernel.records,
            tasks,
            &repeated,
            &new.records,
        ]);

        for record in RawRecord::split(&new.records) {
            match (record.kind, record.misc & misc::CPUMODE) {
                (kind::KSYMBOL, _) | (kind::MMAP2, misc::KERNEL) => {
                    kernel.records.extend(record.bytes)
                }
                (kind::MMAP2 | kind::COMM | kind::FORK | kind::EXIT, _) => {
                    tasks.extend(record.bytes)
                }
                _ => {}
            }
        }
        if tasks.len() > self.max_tasks {
            let mut running = self.description.batch();
            tasks::describe(&Target::Everything, false, &mut running);
            (self.max_tasks, self.tasks) = (max_len(&running.records), running.records);
        }
        file
    }

    /// Whether the processes that were named have all exited.
    pub fn has_ended(&self) -> bool {
        self.shared.is_over.load(Relaxed)
    }
}

fn max_len(tasks: &[u8]) -> usize {
    2 * tasks.len() + (4 << 20)
}

impl Shared {
    fn drain(&self, mut sampler: Sampler) {
        while !self.is_over.load(Relaxed) {
            sampler.wait();
            let mut pending = self.pending.lock().unwrap_or_else(PoisonError::into_inner);
            if pending.records.len() < MAX_PENDING {
                sampler.collect(&mut pending);
                self.is_over.fetch_or(sampler.has_ended(), Relaxed);
            } else {
                drop(pending);
                thread::sleep(Duration::from_millis(100));
            }
        }
    }
}

impl Drop for LiveSampler {
    fn drop(&mut self) {
        self.shared.is_over.store(true, Relaxed);
        self.thread.take().map(JoinHandle::join);
    }
}
