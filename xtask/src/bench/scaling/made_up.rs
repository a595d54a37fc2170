//! Writes perf.data in its pipe form, for shapes that no one machine can record.

const MAP: u32 = 1;
const COMM: u32 = 3;
const FORK: u32 = 7;
const SAMPLE: u32 = 9;
const ATTR: u32 = 64;
const IS_EXEC: u16 = 1 << 13;

#[derive(Clone, Copy)]
pub enum Mode {
    Kernel = 1,
    User = 2,
    GuestKernel = 4,
}

pub struct MadeUp {
    pub bytes: Vec<u8>,
    pub samples: u64,
    pub in_kernels: u64,
    time: u64,
}

impl MadeUp {
    pub fn new() -> Self {
        const SOFTWARE: u64 = 1;
        const IP_TID_TIME_CHAIN: u64 = 0b10_0111;
        const SAMPLE_ID_ALL: u64 = 1 << 18;
        let bytes = [*b"PERFILE2", 16_u64.to_le_bytes()].concat();
        let mut file = Self { bytes, samples: 0, in_kernels: 0, time: 0 };
        let attr = [SOFTWARE | 64 << 32, 0, 1000, IP_TID_TIME_CHAIN, 0, SAMPLE_ID_ALL, 0, 0];
        file.record(ATTR, 0, &attr);
        file
    }

    pub fn map(&mut self, mode: Mode, pid: u32, [start, len, offset]: [u64; 3], path: &str) {
        self.change(MAP, mode as u16, pid, &[task(pid), start, len, offset], path);
    }

    pub fn fork(&mut self, parent: u32, pid: u32) {
        let both = u64::from(parent) << 32 | u64::from(pid);
        self.change(FORK, 0, pid, &[both, both], "");
    }

    pub fn exec(&mut self, pid: u32, name: &str) {
        self.change(COMM, IS_EXEC, pid, &[task(pid)], name);
    }

    /// Innermost address first.
    pub fn sample(&mut self, mode: Mode, pid: u32, stack: &[u64]) {
        self.samples += 1;
        self.in_kernels += u64::from(!matches!(mode, Mode::User));
        let fields = [stack[0], task(pid), self.tick(), stack.len() as u64];
        self.record(SAMPLE, mode as u16, &[&fields, stack].concat());
    }

    fn change(&mut self, kind: u32, misc: u16, pid: u32, fields: &[u64], text: &str) {
        let mut text = text.as_bytes().to_vec();
        text.resize((text.len() + 1).next_multiple_of(8), 0);
        let text = text.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word));
        let words = fields.iter().copied().chain(text).chain([task(pid), self.tick()]);
        self.record(kind, misc, &words.collect::<Vec<_>>());
    }

    fn record(&mut self, kind: u32, misc: u16, words: &[u64]) {
        let header = u64::from(kind) | u64::from(misc) << 32 | (8 + 8 * words.len() as u64) << 48;
        self.bytes.extend([header].iter().chain(words).flat_map(|word| word.to_le_bytes()));
    }

    fn tick(&mut self) -> u64 {
        self.time += 1000;
        self.time
    }
}

fn task(pid: u32) -> u64 {
    u64::from(pid) << 32 | u64::from(pid)
}
