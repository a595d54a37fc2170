//! Charges a wait for a lock to the function that wanted the lock.

use rustc_hash::FxHashMap;

use crate::{FrameId, IntervalKind, Profile, Stack};

/// How the names of Linux's locking functions begin, without their underscores. Linux keeps them in
/// sections of their own, but few symbol files say where those lie.
const LOCKING: &str = "perf_trace_ trace_contention_ traceiter_ queued_ native_queued_ pv_queued_ \
    raw_spin_ raw_read_ raw_write_ do_raw_ mutex_ ww_mutex_ rt_mutex_ rtlock_ rt_spin_ rt_read_ \
    rt_write_ rwbase_ rwsem_ percpu_rwsem_ percpu_down_ down_";

impl Profile {
    /// Takes the locking functions off the stacks of `lock-wait`. It needs their names.
    pub(crate) fn show_lock_callers(&mut self) {
        let mut events = self.recording.events.iter();
        let Some(event) = events.position(|it| it.interval == Some(IntervalKind::LockWait)) else {
            return;
        };
        let mut trimmed = FxHashMap::default();
        let mut samples = std::mem::take(&mut self.recording.samples);
        for sample in samples.iter_mut().filter(|sample| sample.event.index() == event) {
            sample.stack = *trimmed.entry(sample.stack).or_insert_with(|| self.trim(sample.stack));
        }
        self.recording.samples = samples;
    }

    fn trim(&mut self, stack: Stack) -> Stack {
        let mut frames = self.recording.stack(stack).skip_while(|&frame| self.is_locking(frame));
        let Some(leaf) = frames.next() else { return stack };
        let callers: Vec<_> = frames.collect();
        Stack { leaf, callers: self.recording.callers.push(callers).into() }
    }

    fn is_locking(&self, frame: FrameId) -> bool {
        let function = self.names.symbolized(frame).last().and_then(|real| real.function.ok());
        function.is_some_and(|function| {
            let name = self.names.functions[function].name.trim_start_matches('_');
            name == "down" || LOCKING.split(' ').any(|start| name.starts_with(start))
        })
    }
}
