use std::io;
use std::ops::RangeInclusive;

use crate::{
    Detail, EventId, Function, Mode, Object, ObjectKind, Profile, Sample, Span, Stack, Stretch,
    SummedSpans, SymbolizedFrame, Task, TimedSample, module_name,
};

/// Which part of a profile to show. An empty list lets everything through.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// `host`, `guest`, `guest/PID` or a bare process id.
    pub machines: Vec<String>,
    pub hidden_modes: Vec<Mode>,
    pub dsos: Vec<String>,
    pub symbols: Vec<String>,
    /// Functions, one of which must be somewhere on the stack.
    pub through: Vec<String>,
    pub comms: Vec<String>,
    pub pids: Vec<i32>,
    pub tids: Vec<i32>,
    pub cpus: Vec<RangeInclusive<i32>>,
    /// Names and values. Each name must have one of its values.
    pub labels: Vec<(String, String)>,
}

impl Filter {
    /// Adds what a reader must keep for this filter to work.
    pub fn require(&self, detail: &mut Detail) {
        detail.stacks |= !self.through.is_empty();
        detail.comms |= !self.comms.is_empty();
        detail.threads |= !self.pids.is_empty() || !self.tids.is_empty();
        detail.cpus |= !self.cpus.is_empty();
        self.labels.iter().for_each(|(name, _)| detail.labels.add(name));
    }

    /// Matches the names once, so that testing a sample compares no strings.
    pub fn select<'a>(&'a self, profile: &'a Profile) -> Selection<'a> {
        let Profile { recording, names } = profile;
        let machine_passes = |machine: &crate::Machine| {
            let name = machine.role.to_string();
            any_or_all(&self.machines, |wanted| {
                *wanted == name || name.split('/').any(|part| part == wanted)
            })
        };
        let object_passes = |object| any_or_all(&self.dsos, |wanted| is_called(object, wanted));
        let function_passes =
            |function| any_or_all(&self.symbols, |wanted| answers_to(function, wanted));
        let comm_passes = |comm| any_or_all(&self.comms, |wanted| wanted == comm);
        let mut selection = Selection {
            filter: self,
            profile,
            machines: recording.machines.iter().map(machine_passes).collect(),
            comms: recording.comms.iter().map(comm_passes).collect(),
            tasks: Vec::new(),
            objects: names.objects.iter().map(object_passes).collect(),
            functions: names.functions.iter().map(function_passes).collect(),
            focus: (!self.through.is_empty()).then(|| Focus::new(profile, &self.through)),
        };
        selection.tasks = recording.tasks.iter().map(|task| selection.has_task(task)).collect();
        selection
    }
}

fn any_or_all<T>(wanted: &[T], matches: impl FnMut(&T) -> bool) -> bool {
    wanted.is_empty() || wanted.iter().any(matches)
}

fn is_called(object: &Object, wanted: &str) -> bool {
    let by_kind = match object.kind {
        ObjectKind::Module => module_name(wanted) == module_name(&object.name),
        ObjectKind::Kernel => {
            let bare = wanted.trim_matches(['[', ']']);
            ["kernel", "kernel.kallsyms", "kernel.vmlinux", "vmlinux", "guest.kernel.kallsyms"]
                .contains(&bare)
        }
        _ => false,
    };
    by_kind || object.name == wanted || object.path == wanted
}

/// A C++ function also answers to its name without its parameters.
fn answers_to(function: &Function, wanted: &str) -> bool {
    let matches = |name: &String| {
        name.strip_prefix(wanted).is_some_and(|rest| rest.is_empty() || rest.starts_with('('))
    };
    matches(&function.name) || function.aliases.iter().any(matches)
}

/// The stacks that hold one of some functions, as in pprof's `-focus`.
struct Focus {
    /// For each frame and each list of callers, whether it has one.
    frames: Vec<bool>,
    callers: Vec<bool>,
}

impl Focus {
    fn new(Profile { recording, names }: &Profile, wanted: &[String]) -> Self {
        let is_wanted = |function| wanted.iter().any(|wanted| answers_to(function, wanted));
        let functions: Vec<_> = names.functions.iter().map(is_wanted).collect();
        let in_frame = |frame: usize| {
            let mut chain = names.symbolized(frame.into()).iter();
            chain.any(|it| it.function.is_ok_and(|function| functions[function.index()]))
        };
        let frames: Vec<_> = (0..recording.frames.len()).map(in_frame).collect();
        let callers = recording.callers.iter().map(|all| all.iter().any(|it| frames[it.index()]));
        Self { callers: callers.collect(), frames }
    }

    fn holds(&self, stack: Stack) -> bool {
        self.frames[stack.leaf.index()] || self.callers[stack.callers.index()]
    }
}

/// A [`Filter`] applied to a profile.
pub struct Selection<'a> {
    filter: &'a Filter,
    pub profile: &'a Profile,
    machines: Vec<bool>,
    comms: Vec<bool>,
    tasks: Vec<bool>,
    objects: Vec<bool>,
    functions: Vec<bool>,
    focus: Option<Focus>,
}

impl<'a> Selection<'a> {
    /// The wanted sums, of one event or of all.
    pub fn samples(&self, event: Option<EventId>) -> impl Iterator<Item = &'a Sample> + Clone {
        self.profile.recording.samples.iter().filter(move |it| self.has_of(event, it))
    }

    /// The same for the samples of the timeline.
    pub fn read_timeline(
        &self,
        event: Option<EventId>,
        mut take: impl FnMut(&TimedSample) -> io::Result<()>,
    ) -> io::Result<()> {
        self.profile.recording.read_timeline(|batch| {
            batch.iter().filter(|it| self.has_of(event, &it.sample)).try_for_each(&mut take)
        })
    }

    /// Whether the sample is wanted, and of this event if one is given.
    #[inline]
    pub fn has_of(&self, event: Option<EventId>, sample: &Sample) -> bool {
        event.is_none_or(|event| sample.event == event) && self.has(sample)
    }

    /// An event's samples whose context is wanted, wherever they were taken.
    pub fn in_context(&self, event: EventId) -> impl Iterator<Item = &'a Sample> {
        self.profile.recording.samples_of(event).filter(|sample| self.has_context(sample))
    }

    /// The spans whose task and CPU are wanted.
    pub fn spans(&self) -> impl Iterator<Item = &'a Span> {
        self.profile.recording.spans.iter().filter(|span| self.has_task(&span.task))
    }

    /// The same for stretches.
    pub fn stretches(&self) -> impl Iterator<Item = &'a Stretch> {
        self.profile.recording.stretches.iter().filter(|stretch| self.has_task(&stretch.task))
    }

    pub fn summed_spans(&self) -> impl Iterator<Item = &'a SummedSpans> {
        self.profile.recording.summed_spans.iter().filter(|spans| self.has_task(&spans.task))
    }

    /// Whether the sample's machine, task, CPU and stack are wanted.
    #[inline]
    pub fn has_context(&self, sample: &Sample) -> bool {
        self.tasks[sample.task.index()]
            && self.focus.as_ref().is_none_or(|focus| focus.holds(sample.stack))
            && (self.filter.machines.is_empty()
                || self.machines[self.profile.recording.leaf(sample).machine.index()])
    }

    fn has_task(&self, task: &Task) -> bool {
        self.comms[task.comm.index()]
            && any_or_all(&self.filter.pids, |&pid| pid == task.pid)
            && any_or_all(&self.filter.tids, |&tid| tid == task.tid)
            && any_or_all(&self.filter.cpus, |cpus| cpus.contains(&task.cpu))
            && self.filter.labels.iter().all(|(name, _)| self.has_label(task, name))
    }

    fn has_label(&self, task: &Task, name: &str) -> bool {
        let value = self.profile.recording.labels.get(task.labels, name);
        let mut wanted = self.filter.labels.iter().filter(|(own, _)| own == name);
        value.is_some_and(|value| wanted.any(|(_, text)| value.is(text)))
    }

    /// Whether the frame's mode, object and function are wanted.
    pub fn has_frame(&self, frame: &SymbolizedFrame) -> bool {
        let function =
            frame.function.map_or(self.filter.symbols.is_empty(), |id| self.functions[id.index()]);
        function
            && self.objects[frame.object.index()]
            && !self.filter.hidden_modes.contains(&frame.mode)
    }

    /// Whether the sample is wanted, going by where it was taken.
    #[inline]
    pub fn has(&self, sample: &Sample) -> bool {
        let Filter { hidden_modes, dsos, symbols, .. } = self.filter;
        // In a timeline, looking up each sample's frame would mostly miss the cache.
        let is_anywhere = hidden_modes.is_empty() && dsos.is_empty() && symbols.is_empty();
        let chain = || self.profile.names.symbolized(sample.stack.leaf);
        self.has_context(sample)
            && (is_anywhere || chain().iter().any(|frame| self.has_frame(frame)))
    }
}
