use crate::{CallersId, CommId, EventId, FrameId, LabelsId, RuntimeAddress, TaskId};

/// One sample, or the sum of all that differ only in what [`Detail`](crate::Detail) left out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sample {
    pub event: EventId,
    pub task: TaskId,
    pub stack: Stack,
    /// Nanoseconds; 0 in a sum.
    pub time: u64,
    /// The interrupted instruction; 0 in a sum.
    pub address: RuntimeAddress,
    pub count: u64,
    pub period: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Stack {
    /// The interrupted instruction.
    pub leaf: FrameId,
    pub callers: CallersId,
}

/// Who ran and where, and what else is known of the occasion.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Task {
    pub comm: CommId,
    /// These three are -1 where unknown or left out.
    pub pid: i32,
    pub tid: i32,
    pub cpu: i32,
    /// The CPU was halted or waiting, so its address is where it stopped and not where time went.
    pub idle: bool,
    pub labels: LabelsId,
}
