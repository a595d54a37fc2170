//! The records of a recording. `perf_file` puts them into a file.

use std::fs;
use std::ops::Range;

use super::{BuildId, Bytes, PERIOD, Sample, Target, mode};

/// Bits of `sample_type`.
pub mod field {
    /// Identifier, address, thread, time, CPU, period and call chain.
    pub const USUAL: u64 = 1 << 16 | 1 | 1 << 1 | 1 << 2 | 1 << 7 | 1 << 8 | 1 << 5;
    pub const READ: u64 = 1 << 4;
    pub const BRANCH_STACK: u64 = 1 << 11;
    pub const REGS_USER: u64 = 1 << 12;
    pub const STACK_USER: u64 = 1 << 13;
    pub const WEIGHT: u64 = 1 << 14;
}

const MMAP: u32 = 1;
const LOST: u32 = 2;
const COMM: u32 = 3;
const EXIT: u32 = 4;
const FORK: u32 = 7;
const SAMPLE: u32 = 9;
const MMAP2: u32 = 10;
const LOST_SAMPLES: u32 = 13;
const KSYMBOL: u32 = 17;
const CALLCHAIN_DEFERRED: u32 = 22;

/// The process that owns the host kernel's maps.
pub const HOST: u32 = u32::MAX;
/// An event with this number or a higher one is a tracepoint.
pub const FIRST_TRACEPOINT: u64 = 1000;
/// One with this number or a higher one is the hardware's, with its PMU in the upper half.
pub const FIRST_HYBRID: u64 = 1 << 32;
pub const MILLISECOND: u64 = 1_000_000;

#[derive(Clone)]
pub struct PerfData {
    pub target: Target,
    /// The numbers of the software events. Their ids count from 1, and samples are the first's.
    pub events: Vec<u64>,
    pub attr_size: u32,
    pub fields: u64,
    /// Those of the attributes, besides `sample_id_all`.
    pub flags: u64,
    pub read_format: u64,
    pub branch_format: u64,
    pub user_registers: u64,
    pub user_stack_size: u32,
    pub hostname: String,
    pub release: String,
    /// Sections beyond the usual ones, by their feature's number.
    pub features: Vec<(u64, Vec<u8>)>,
    pub build_ids: Vec<Vec<u8>>,
    pub records: Vec<Vec<u8>>,
    /// That of the file in the next map, or 0.
    pub inode: u64,
    /// When the next record happens. Each takes a millisecond.
    pub time: u64,
}

impl PerfData {
    /// A recording of `cpu-clock`, from some other machine than this one.
    pub fn new(target: Target) -> Self {
        Self {
            target,
            events: vec![0],
            attr_size: 128,
            fields: field::USUAL,
            flags: 0,
            read_format: 0,
            branch_format: 0,
            user_registers: 0,
            user_stack_size: 0,
            hostname: "elsewhere".into(),
            release: "6.1.0-elsewhere".into(),
            features: Vec::new(),
            build_ids: Vec::new(),
            records: Vec::new(),
            inode: 0,
            time: 1000 * MILLISECOND,
        }
    }

    /// With this machine's name and kernel release.
    pub fn recorded_here(self) -> Self {
        let ask = |name| fs::read_to_string(format!("/proc/sys/kernel/{name}")).unwrap();
        Self {
            hostname: ask("hostname").trim().into(),
            release: ask("osrelease").trim().into(),
            ..self
        }
    }

    pub fn samples(&mut self, count: u64, sample: Sample) -> &mut Self {
        for _ in 0..count {
            let time = self.tick();
            let body = self.target.bytes().u64s(&[1, sample.address]).u32(sample.pid);
            let body = body
                .u32(sample.tid)
                .u64(time)
                .u32(sample.cpu)
                .u32(0)
                .u64(sample.period.unwrap_or(PERIOD));
            let body = body.u64s(&sample.counters).u64(sample.chain.len() as u64);
            self.push(SAMPLE, sample.mode, body.u64s(&sample.chain).u64s(&sample.tail));
        }
        self
    }

    pub fn sample(&mut self, sample: Sample) -> &mut Self {
        self.samples(1, sample)
    }

    /// The map of the host's kernel, or of a guest's. `anchor` is the symbol at its start.
    pub fn kernel_map(&mut self, owner: u32, anchor: &str, range: Range<u64>) -> &mut Self {
        let path = format!("{}{anchor}", kernel_path(owner));
        let body = self.map_start(owner, &range, range.start).text(&path, 8);
        self.push_timed(MMAP, kernel_mode(owner), owner, body)
    }

    pub fn module_map(&mut self, path: &str, range: Range<u64>) -> &mut Self {
        let body = self.map_start(HOST, &range, 0).text(path, 8);
        self.push_timed(MMAP, mode::KERNEL, HOST, body)
    }

    /// A module's map as newer perf writes it, with the build id inside.
    pub fn module_map_with_id(&mut self, path: &str, range: Range<u64>, id: BuildId) -> &mut Self {
        const HAS_BUILD_ID: u16 = 1 << 14;
        let body = self.map_start(HOST, &range, 0).raw(&[20, 0, 0, 0]).raw(&id);
        self.push_timed(MMAP2, mode::KERNEL | HAS_BUILD_ID, HOST, body.u32(5).u32(2).text(path, 8))
    }

    pub fn map(&mut self, pid: u32, path: &str, range: Range<u64>, offset: u64) -> &mut Self {
        let body = self.map_start(pid, &range, offset).u64s(&[0, self.inode, 0]).u32(5).u32(2);
        self.push_timed(MMAP2, mode::USER, pid, body.text(path, 8))
    }

    pub fn exec(&mut self, pid: u32, comm: &str) -> &mut Self {
        const IS_EXEC: u16 = 1 << 13;
        self.push_timed(COMM, IS_EXEC, pid, self.target.bytes().u32(pid).u32(pid).text(comm, 8))
    }

    pub fn rename(&mut self, pid: u32, tid: u32, comm: &str) -> &mut Self {
        self.push_timed(COMM, 0, pid, self.target.bytes().u32(pid).u32(tid).text(comm, 8))
    }

    pub fn fork(&mut self, parent: u32, child: u32) -> &mut Self {
        self.task(FORK, parent, child)
    }

    pub fn exit(&mut self, pid: u32) -> &mut Self {
        self.task(EXIT, 1, pid)
    }

    pub fn load_bpf(&mut self, name: &str, range: Range<u64>) -> &mut Self {
        self.bpf(name, range, 0)
    }

    pub fn unload_bpf(&mut self, name: &str, range: Range<u64>) -> &mut Self {
        self.bpf(name, range, 1)
    }

    pub fn complete_chain(&mut self, pid: u32, cookie: u64, chain: &[u64]) -> &mut Self {
        let body = self.target.bytes().u64s(&[cookie, chain.len() as u64]).u64s(chain);
        self.push_timed(CALLCHAIN_DEFERRED, mode::USER, pid, body)
    }

    /// One loss, which perf writes down twice.
    pub fn lose(&mut self, count: u64) -> &mut Self {
        self.push_timed(LOST, 0, 0, self.target.bytes().u64s(&[1, count]));
        self.push_timed(LOST_SAMPLES, 0, 0, self.target.bytes().u64(count))
    }

    pub fn kernel_build_id(&mut self, owner: u32, id: BuildId) -> &mut Self {
        self.build_id(owner, kernel_mode(owner), kernel_path(owner), id)
    }

    pub fn build_id(&mut self, owner: u32, mode: u16, path: &str, id: BuildId) -> &mut Self {
        const HAS_SIZE: u16 = 1 << 15;
        let body = self.target.bytes().u32(owner).raw(&id).raw(&[20, 0, 0, 0]).text(path, 64);
        self.build_ids.push(self.record(0, mode | HAS_SIZE, body));
        self
    }

    pub fn push(&mut self, kind: u32, misc: u16, body: Bytes) -> &mut Self {
        self.records.push(self.record(kind, misc, body));
        self
    }

    pub(super) fn record(&self, kind: u32, misc: u16, body: Bytes) -> Vec<u8> {
        let size = (8 + body.len()).try_into().unwrap();
        self.target.bytes().u32(kind).u16(misc).u16(size).raw(&body.data).data
    }

    fn push_timed(&mut self, kind: u32, misc: u16, pid: u32, body: Bytes) -> &mut Self {
        let (time, cpu, id) = (self.tick(), 0, 1);
        self.push(kind, misc, body.u32(pid).u32(pid).u64s(&[time, cpu, id]))
    }

    fn tick(&mut self) -> u64 {
        let next = self.time.wrapping_add(MILLISECOND);
        std::mem::replace(&mut self.time, next)
    }

    fn map_start(&self, pid: u32, range: &Range<u64>, offset: u64) -> Bytes {
        self.target.bytes().u32(pid).u32(pid).u64s(&[range.start, range.end - range.start, offset])
    }

    fn task(&mut self, kind: u32, parent: u32, pid: u32) -> &mut Self {
        let body = self.target.bytes().u32(pid).u32(parent).u32(pid).u32(parent).u64(self.time);
        self.push_timed(kind, 0, pid, body)
    }

    fn bpf(&mut self, name: &str, range: Range<u64>, flags: u16) -> &mut Self {
        let body = self.target.bytes().u64(range.start).u32((range.end - range.start) as u32);
        self.push_timed(KSYMBOL, 0, 0, body.u16(1).u16(flags).text(name, 8))
    }
}

fn kernel_mode(owner: u32) -> u16 {
    if owner == HOST { mode::KERNEL } else { mode::GUEST_KERNEL }
}

fn kernel_path(owner: u32) -> &'static str {
    if owner == HOST { "[kernel.kallsyms]" } else { "[guest.kernel.kallsyms]" }
}
