use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// How far a reader has come, for another thread to show.
#[derive(Debug, Default)]
pub struct Progress {
    done: AtomicU64,
    total: AtomicU64,
}

impl Progress {
    pub(crate) fn restart(&self, total: u64) {
        self.done.store(0, Relaxed);
        self.total.store(total, Relaxed);
    }

    pub(crate) fn advance(&self, bytes: u64) {
        self.done.fetch_add(bytes, Relaxed);
    }

    /// `None` while the amount of work is unknown.
    pub fn percent(&self) -> Option<u64> {
        (self.done.load(Relaxed) * 100)
            .checked_div(self.total.load(Relaxed))
            .map(|percent| percent.min(100))
    }
}
