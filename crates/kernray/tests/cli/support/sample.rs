//! One sample, before it is written.

/// Whose code was running, as a record's header says it.
pub mod mode {
    pub const KERNEL: u16 = 1;
    pub const USER: u16 = 2;
    pub const GUEST_KERNEL: u16 = 4;
    pub const GUEST_USER: u16 = 5;
}

/// The words in a call chain that are no addresses.
pub mod marker {
    pub const KERNEL: u64 = -128_i64 as u64;
    pub const USER: u64 = -512_i64 as u64;
    pub const USER_DEFERRED: u64 = -640_i64 as u64;
}

/// The process that is sampled unless a test names another. It is beyond what Linux hands out.
pub const PID: u32 = 5_000_000;
pub const PERIOD: u64 = 250_000;

#[derive(Clone, Default)]
pub struct Sample {
    pub mode: u16,
    pub address: u64,
    pub pid: u32,
    pub tid: u32,
    pub cpu: u32,
    /// If not [`PERIOD`].
    pub period: Option<u64>,
    /// The words of `PERF_SAMPLE_READ`, which stand before the chain.
    pub counters: Vec<u64>,
    pub chain: Vec<u64>,
    /// The words of all fields after the chain.
    pub tail: Vec<u64>,
}

pub fn in_kernel(address: u64) -> Sample {
    Sample { mode: mode::KERNEL, address, pid: PID, tid: PID, ..Sample::default() }
}

pub fn in_user(address: u64) -> Sample {
    Sample { mode: mode::USER, ..in_kernel(address) }
}

pub fn in_guest(vmm: u32, address: u64) -> Sample {
    Sample { mode: mode::GUEST_KERNEL, ..in_kernel(address).of(vmm) }
}

pub fn in_guest_user(vmm: u32, address: u64) -> Sample {
    Sample { mode: mode::GUEST_USER, ..in_guest(vmm, address) }
}

impl Sample {
    pub fn of(self, pid: u32) -> Self {
        Self { pid, tid: pid, ..self }
    }

    /// Gives it return addresses in its own mode, innermost first.
    pub fn called_from(self, returns: &[u64]) -> Self {
        let marker = if self.mode == mode::KERNEL { marker::KERNEL } else { marker::USER };
        Self { chain: [&[marker, self.address], returns].concat(), ..self }
    }

    /// Continues its chain with these words.
    pub fn then(mut self, words: &[u64]) -> Self {
        self.chain.extend(words);
        self
    }
}
