//! Finds out which thread runs each vCPU: the one that is seen in its `KVM_RUN`.

use std::collections::BTreeMap;
use std::ops::Range;

use super::process::{self, Mapping};
use super::run_page::RunPage;
use super::thread::{Thread, has_guest_time};
use super::tracer::{Request, Status, Tracer};
use super::vmm::Vmm;
use crate::vm::{Error, Result};

/// A thread that runs must be caught in `KVM_RUN`, and may seldom be there. It is looked for so many
/// times in a row, and after that only when the mappings are read.
const EAGER_LOOKS: u32 = 100;

pub struct Vcpu {
    pub id: u32,
    pub fd: u32,
    pub thread: Thread,
    pub run_page: Range<u64>,
    /// KVM had stored them all at its last sample.
    pub has_registers: bool,
}

#[derive(Default)]
pub struct Vcpus {
    pub found: Vec<Vcpu>,
    run_pages: BTreeMap<u32, Range<u64>>,
    looks_left: u32,
}

impl Vcpus {
    /// Returns whether vCPUs have come or gone.
    pub fn update(&mut self, mappings: &[Mapping]) -> bool {
        let pages = mappings.iter().filter_map(|it| Some((it.vcpu()?, it.range.clone())));
        let pages: BTreeMap<_, _> = pages.collect();
        let has_changed = pages != self.run_pages;
        self.found.retain(|vcpu| pages.get(&vcpu.id) == Some(&vcpu.run_page));
        self.looks_left = if has_changed { EAGER_LOOKS } else { self.looks_left.max(1) };
        self.run_pages = pages;
        has_changed
    }

    /// Its thread has ended, or has turned to another vCPU.
    pub fn lose(&mut self, index: usize) {
        self.found.remove(index);
        self.looks_left = EAGER_LOOKS;
    }

    /// How many have no known thread.
    pub fn missing(&self) -> usize {
        self.run_pages.len() - self.found.len()
    }

    /// Looks for the threads that are missing. Returns whether a look was denied.
    pub fn look(&mut self, vmm: &Vmm, tracer: &mut Tracer) -> Result<bool> {
        if self.missing() == 0 || self.looks_left == 0 {
            return Ok(false);
        }
        self.looks_left -= 1;
        let mut is_denied = false;
        for id in self.other_threads(vmm) {
            let Ok(thread) = Thread::open(vmm.pid, id) else { continue };
            let call = match thread.sleep() {
                Ok(Some(sleep)) => sleep.call,
                Ok(None) => {
                    let request = Request { pid: vmm.pid, thread: Some(id), run_page: None };
                    let reply = tracer.ask(&request)?;
                    tracer.release()?;
                    is_denied |= reply.status == Status::Denied;
                    reply.thread.call()
                }
                Err(_) => continue,
            };
            call.vcpu_fd().map_or(Ok(()), |fd| self.add(vmm, thread, fd))?;
        }
        if let Some((thread, fd)) = self.by_elimination(vmm) {
            self.add(vmm, thread, fd)?;
        }
        Ok(is_denied)
    }

    fn other_threads(&self, vmm: &Vmm) -> Vec<i32> {
        let mut threads = vmm.threads();
        threads.retain(|&id| self.found.iter().all(|vcpu| vcpu.thread.id != id));
        threads
    }

    /// An idle unikernel sleeps in its VMM, and would hardly ever be caught in `KVM_RUN`.
    fn by_elimination(&self, vmm: &Vmm) -> Option<(Thread, u32)> {
        let is_missing = |(id, _): &(&u32, _)| self.found.iter().all(|vcpu| vcpu.id != **id);
        let (&id, mapping) =
            self.run_pages.iter().find(is_missing).filter(|_| self.missing() == 1)?;
        let mut page = RunPage::ZERO;
        process::read(vmm.pid, mapping.start, &mut page.0).ok().filter(|()| page.has_exited())?;
        let mut threads = self.other_threads(vmm);
        if self.run_pages.len() > 1 || threads.len() > 1 {
            threads.retain(|&thread| has_guest_time(vmm.pid, thread));
        }
        let [thread] = threads[..] else { return None };
        Some((Thread::open(vmm.pid, thread).ok()?, vmm.fd_of(id)?))
    }

    fn add(&mut self, vmm: &Vmm, thread: Thread, fd: u32) -> Result<()> {
        let id = process::vcpu_behind(&format!("/proc/{}/fd/{fd}", vmm.pid));
        let Some((&id, run_page)) = id.and_then(|id| self.run_pages.get_key_value(&id)) else {
            return Ok(());
        };
        // All run pages with one number look alike, so a thread's own could not be found.
        if self.found.iter().any(|other| other.id == id && other.fd != fd) {
            return Err(Error::Unsupported(format!(
                "process {} runs several guests, which cannot be told apart from outside; give \
                 each a process of its own",
                vmm.pid
            )));
        }
        self.found.retain(|other| other.id != id);
        self.found.push(Vcpu { id, fd, thread, run_page: run_page.clone(), has_registers: false });
        self.found.sort_by_key(|vcpu| vcpu.id);
        Ok(())
    }
}
