use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::SystemTime;

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::timeline::{DROPPED, Renumbering};
use crate::{
    Arch, Calls, EventId, Excerpt, Frame, FrameId, Image, ImageId, ImageKind, InterruptsOff,
    IntervalKind, Jagged, Labels, MachineId, Mapping, Note, Payloads, PrintPayload, Region, Sample,
    Span, Spill, Stack, Stretch, SummedSpans, Task, TaskId, Timeline, Value, Wanted,
};

/// What was observed: addresses, and no names yet.
#[derive(Clone, Default)]
pub struct Recording {
    pub header: Header,
    pub machines: Vec<Machine>,
    pub events: Vec<Event>,
    pub images: Vec<Image>,
    pub mappings: Vec<Mapping>,
    /// The privileged code that each machine was seen to run, in order of time.
    pub code: FxHashMap<MachineId, Vec<Excerpt>>,
    pub listed_functions: ListedFunctions,
    /// Those of the functions in a guest's memory that samples led through.
    pub seen_functions: FxHashMap<ImageId, Vec<ListedFunction>>,
    pub comms: Vec<String>,
    pub frames: Vec<Frame>,
    /// For each [`CallersId`](crate::CallersId), innermost first.
    pub callers: Jagged<FrameId>,
    pub tasks: Vec<Task>,
    pub labels: Labels,
    pub payloads: Payloads,
    /// Their sums, in no order.
    pub samples: Vec<Sample>,
    /// Empty unless [`Detail::timeline`] was asked for. It refers to the sums and tasks by index.
    pub timeline: Timeline,
    /// How many sample records were read, before any filter.
    pub records: u64,
    pub regions: Vec<Region>,
    /// In the order in which they ended.
    pub spans: Vec<Span>,
    /// Those that `spans` lacks. They have no times, so a filter by time leaves none.
    pub summed_spans: Vec<SummedSpans>,
    pub calls: Vec<Calls>,
    pub interrupts_off: Vec<InterruptsOff>,
    /// By thread, and then by time. A thread's do not overlap, and a gap between two is unknown.
    pub stretches: Vec<Stretch>,
    pub notes: Vec<Note>,
}

/// The functions that a recorder found samples in, by the paths of their images.
pub type ListedFunctions = Arc<FxHashMap<String, Vec<ListedFunction>>>;

#[derive(Clone, Default)]
pub struct ListedFunction {
    /// As the image's frames have it: an offset in a program or a target's module, else a run-time address.
    pub start: u64,
    pub size: u64,
    pub name: String,
}

/// What a recording says about how it was made.
#[derive(Clone, Debug, Default)]
pub struct Header {
    pub hostname: Option<String>,
    /// As `uname -r` prints it.
    pub release: Option<String>,
    /// The times of the first and the last sample, in nanoseconds on the samples' clock. Switches
    /// count too where they are paired.
    pub span: Option<RangeInclusive<u64>>,
    /// When the file was last written, which is no earlier than the end of the recording.
    pub written: Option<SystemTime>,
    /// The events that can be made by pairing those that it has.
    pub intervals: Vec<IntervalKind>,
    /// Titles and values for people to read.
    pub facts: Vec<(&'static str, String)>,
}

#[derive(Clone, Debug)]
pub struct Machine {
    pub role: Role,
    /// What its owner calls a virtual machine.
    pub name: Option<String>,
    /// Unknown for a guest, whose architecture need not be its host's.
    pub arch: Option<Arch>,
}

impl fmt::Display for Machine {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.name {
            Some(name) => write!(f, "{} ({name})", self.role),
            None => self.role.fmt(f),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Role {
    Host,
    /// A guest, known by the process id of its VMM.
    #[strum(to_string = "guest/{0}")]
    Guest(i32),
    /// A machine that was sampled by itself, from outside or by the probe.
    Target,
}

#[derive(Clone, Debug, Default)]
pub struct Event {
    pub name: String,
    /// What a sample's period counts.
    pub unit: &'static str,
    pub has_stacks: bool,
    /// Each function's periods add up to an exact count, with no sampling error.
    pub is_exact: bool,
    /// There are exact totals beside its samples, which [`Detail::exact`] asks for.
    pub has_totals: bool,
    /// How a target's samples were taken, if it says.
    pub method: Option<Method>,
    pub trigger: Trigger,
    /// The names of the labels that its samples may have.
    pub labels: Vec<String>,
    /// If its samples have payloads.
    pub printer: Option<Arc<dyn PrintPayload>>,
    /// If it was not recorded, but made by pairing events that were.
    pub interval: Option<IntervalKind>,
}

/// What makes an event take a sample.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Trigger {
    /// The hardware's, or whatever samples a target.
    #[default]
    Counter,
    Clock,
    /// A hook in the kernel, such as the one for page faults.
    Software,
    Tracepoint,
}

impl Event {
    /// Whether its samples lie where a hook is, and not wherever an interrupt came.
    pub fn is_hook(&self) -> bool {
        matches!(self.trigger, Trigger::Software | Trigger::Tracepoint) || self.interval.is_some()
    }

    /// The index of a label, which as in perf may also be called `event.field`.
    pub fn find_label(&self, name: &str) -> Option<usize> {
        self.labels.iter().position(|label| label == name).or_else(|| {
            let (event, field) = name.rsplit_once('.')?;
            let own = self.name.split('/').next()?;
            let is_meant = own == event || own.split(':').nth(1) == Some(event);
            self.labels.iter().position(|label| is_meant && label.rsplit('.').next() == Some(field))
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Method {
    /// A stable word for scripts to match.
    pub code: &'static str,
    /// Continues "Sampled".
    pub phrase: &'static str,
}

/// What a reader keeps of each sample. The less it keeps, the more samples it can sum as it goes.
#[derive(Clone, Debug, Default)]
pub struct Detail {
    /// Callers, and not just the interrupted instruction.
    pub stacks: bool,
    pub comms: bool,
    pub threads: bool,
    pub cpus: bool,
    pub labels: Wanted,
    /// Beside the sums, every sample by itself, with all of its fields.
    pub timeline: bool,
    /// Where the timeline is kept.
    pub spill: Spill,
    /// The timeline may be in any order, which saves sorting it.
    pub unordered: bool,
    /// In a timeline, what each tracepoint recorded.
    pub payloads: bool,
    /// The frames of the functions that tracepoints' fields point to, even without their payloads.
    pub payload_code: bool,
    /// In a timeline, the addresses of [stray callers](Frame::is_stray).
    pub stray_callers: bool,
    /// Guests run their VMM's own code, so its maps place their addresses.
    pub guest_code: bool,
    /// Exact totals in place of the samples, where there are any. Each instruction that ran then
    /// counts as a sample, with no stack and no time.
    pub exact: bool,
    /// Keeps only the samples in these ranges of time, if there are any.
    pub times: Vec<RangeInclusive<u64>>,
}

impl Recording {
    pub fn samples_of(&self, event: EventId) -> impl Iterator<Item = &Sample> + Clone {
        self.samples.iter().filter(move |sample| sample.event == event)
    }

    pub fn has_intervals(&self) -> bool {
        self.events.iter().any(|event| event.interval.is_some())
    }

    /// Whether it has samples before any filter, or at least switches that were paired.
    pub fn is_sampled(&self) -> bool {
        self.records > 0 || self.has_intervals() && self.header.span.is_some()
    }

    pub fn span_count(&self) -> u64 {
        let summed = self.summed_spans.iter().map(|spans| spans.count);
        summed.fold(self.spans.len() as u64, u64::saturating_add)
    }

    /// Whether it has anything that was measured, and not sampled.
    pub fn has_measurements(&self) -> bool {
        !(self.regions.is_empty() && self.calls.is_empty() && self.interrupts_off.is_empty())
    }

    /// Drops the samples of all other events.
    pub fn keep_only(&mut self, event: EventId) {
        let mut kept = 0..;
        let index = |it: &Sample| if it.event == event { kept.next() } else { None };
        self.timeline.renumber(Renumbering {
            sums: self.samples.iter().map(index).map(|it| it.unwrap_or(DROPPED)).collect(),
            tasks: (0..self.tasks.len()).map(TaskId::from).collect(),
            payloads: self.payloads.ids().collect(),
        });
        self.samples.retain(|sample| sample.event == event);
    }

    /// Innermost frame first.
    pub fn stack(&self, stack: Stack) -> impl DoubleEndedIterator<Item = FrameId> + Clone {
        std::iter::once(stack.leaf).chain(self.callers(stack).iter().copied())
    }

    #[inline]
    pub fn callers(&self, stack: Stack) -> &[FrameId] {
        self.callers.get(stack.callers.index())
    }

    /// Keeps only the innermost `depth` frames of each stack, and always the interrupted one.
    pub fn limit_stacks(&mut self, depth: usize) {
        let kept = depth.saturating_sub(1);
        self.callers = self.callers.iter().map(|it| it.iter().take(kept).copied()).collect();
    }

    /// The interrupted instruction.
    pub fn leaf(&self, sample: &Sample) -> &Frame {
        &self.frames[sample.stack.leaf]
    }

    /// The machine whose time a stack is. That of a guest's may go on into its VMM on the host.
    pub fn owner(&self, stack: Stack) -> MachineId {
        self.frames[*self.callers(stack).last().unwrap_or(&stack.leaf)].machine
    }

    /// Whether stacks may have different owners. A VMM's host is not one.
    pub fn has_several_owners(&self) -> bool {
        let of_targets = self.machines.len() > 1 && self.is_target(MachineId(0));
        self.machines.iter().filter(|it| !(of_targets && it.role == Role::Host)).count() > 1
    }

    /// Whether a machine was sampled by itself, and so has announced its images. Such a guest is
    /// one of several that `vm` recorded.
    pub fn is_target(&self, machine: MachineId) -> bool {
        let is_announced = |kernel: &Image| matches!(kernel.kind, ImageKind::Announced { .. });
        match self.machines[machine].role {
            Role::Host => false,
            Role::Guest(_) => self.kernel(machine).is_some_and(is_announced),
            Role::Target => true,
        }
    }

    pub fn task(&self, sample: &Sample) -> &Task {
        &self.tasks[sample.task]
    }

    pub fn comm(&self, sample: &Sample) -> &str {
        &self.comms[self.task(sample).comm]
    }

    pub fn label(&self, sample: &Sample, name: &str) -> Option<&Value> {
        self.labels.get(self.task(sample).labels, name)
    }

    pub fn kernel(&self, machine: MachineId) -> Option<&Image> {
        Some(&self.images[self.kernel_id(machine)?])
    }

    pub fn kernel_id(&self, machine: MachineId) -> Option<ImageId> {
        let is_its = |image: &Image| image.is_kernel() && image.machine == machine;
        self.images.iter().position(is_its).map(Into::into)
    }

    /// How many samples interrupted each frame. Those of idle CPUs count for none.
    pub fn samples_by_frame(&self) -> Vec<u64> {
        let mut counts = vec![0; self.frames.len()];
        for sample in self.samples.iter().filter(|sample| !self.task(sample).idle) {
            counts[sample.stack.leaf.index()] += sample.count;
        }
        counts
    }

    /// The frames at which hooks took samples.
    pub fn hooks(&self) -> FxHashSet<FrameId> {
        if !self.events.iter().any(Event::is_hook) {
            return FxHashSet::default();
        }
        let samples = self.samples.iter().filter(|sample| self.events[sample.event].is_hook());
        samples.map(|sample| sample.stack.leaf).collect()
    }

    /// Frames that show where code lay although no time was spent there: the functions whose calls
    /// were counted, where idle CPUs had stopped, and the guests' exits that host samples hang under.
    pub fn witnesses(&self) -> FxHashSet<FrameId> {
        let mut frames: FxHashSet<_> = self.calls.iter().map(|calls| calls.function).collect();
        frames.extend(self.interrupts_off.iter().flat_map(|it| [it.began, it.ended]));
        if self.tasks.iter().any(|task| task.idle) {
            let idle = self.samples.iter().filter(|sample| self.task(sample).idle);
            frames.extend(idle.map(|sample| sample.stack.leaf));
        }
        if self.events.iter().any(|event| event.name == IntervalKind::VmExitHost.name()) {
            let is_guests = |frame: &Frame| self.machines[frame.machine].role != Role::Host;
            frames.extend(self.frames.iter().positions(is_guests).map(FrameId::from));
        }
        frames
    }
}
