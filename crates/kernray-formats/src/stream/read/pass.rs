//! The second pass: samples, spans and calls, each located in the address space of its moment.

use std::collections::BTreeMap;

use kernray_model::unwind::{self, CopiedStack, Registers, StackEnd, Unwind};
use kernray_model::{
    Arch, Calls, Detail, EventId, Frame, INTERRUPTS, Image, ImageId, ImageKind, Interner, LabelsId,
    Location, Mode, Recording, Region, RegionId, RuntimeAddress, Sample, Span, Tally, Task, Value,
};
use rustc_hash::FxHashMap;

use super::ends::{self, EarlyEnds};
use super::events::{Events, unit_name};
use super::loads::Snapshot;
use super::metadata::{Boot, Tracker};
use super::tasks::{Comm, Tasks};
use super::{Dialect, Stream};
use crate::stream::clock::Moment;
use crate::stream::wire::{self, Caller, Link, Unit};
use crate::stream::{Exit, Item, Record};

mod exact;

const ARM_PC: u16 = 15;

/// Boot, CPU, space, function and caller.
type CallSite = (usize, u32, u64, u64, u64);

pub struct Pass<'a> {
    stream: &'a Stream,
    detail: &'a Detail,
    unwinder: Option<&'a dyn Unwind>,
    recording: Recording,
    tracker: Tracker,
    events: Events,
    tally: Tally,
    tasks: Tasks<'a>,
    ends: EarlyEnds,
    /// The images that stand for address spaces with no known program.
    space_images: FxHashMap<(usize, u64), ImageId>,
    regions: FxHashMap<(usize, u64), RegionId>,
    region_names: Interner<(String, &'static str)>,
    /// Each total, and the moment of its first record.
    calls: BTreeMap<CallSite, (u64, Moment)>,
    /// The totals are read in place of the samples.
    reads_totals: bool,
    /// Frames that are no sample's. They go after the others.
    other_frames: Interner<Frame>,
    /// Where the current record's addresses are looked up: a boot, one of its spaces, and a moment.
    boot_index: usize,
    space: u64,
    snapshot: Snapshot<'a>,
    /// The VMM's part of each guest's next sample.
    exits: BTreeMap<i32, Exit>,
    /// Reused scratch buffer.
    frames: Vec<Frame>,
}

impl<'a> Pass<'a> {
    pub fn new(stream: &'a Stream, detail: &'a Detail, unwinder: Option<&'a dyn Unwind>) -> Self {
        let (first, mut recording) = (stream.first_header(), stream.outline());
        let totals = stream.metadata.events.of_totals(detail.exact);
        let reads_totals =
            totals.map(|event| exact::leave_out_samples(&mut recording, event)).is_some();
        Self {
            stream,
            detail,
            unwinder,
            recording,
            tracker: Tracker::new(first.as_ref()),
            events: Events::new(first.as_ref()),
            tally: Tally::new(detail),
            tasks: Tasks::new(),
            ends: EarlyEnds::default(),
            space_images: FxHashMap::default(),
            regions: FxHashMap::default(),
            region_names: Interner::default(),
            calls: BTreeMap::new(),
            reads_totals,
            other_frames: Interner::default(),
            boot_index: 0,
            space: 0,
            snapshot: stream.metadata.boots[0].spaces.snapshot(0, Moment::FIRST),
            exits: BTreeMap::new(),
            frames: Vec::new(),
        }
    }

    pub fn add(&mut self, item: Item) {
        let moment = self.tracker.advance(&item);
        // A file that changed since the first pass may tell of more.
        let event = self.events.follow(&item).filter(|e| e.0.index() < self.recording.events.len());
        self.boot_index = self.tracker.boot.min(self.stream.metadata.boots.len() - 1);
        match (item, event.filter(|_| !self.reads_totals)) {
            (Item::Record(Record::Sample(it, callers)) | Item::Plain(it, callers), Some(event)) => {
                self.sample(&it, callers, event, moment)
            }
            (Item::Record(Record::Exit(exit)), _) => {
                _ = self.exits.insert(self.tracker.guest(), exit.clone())
            }
            // Its own sample may be what was lost.
            (Item::BadFrame, _) => self.exits.clear(),
            (Item::Record(Record::Span(span)), _) => self.span(&span, moment),
            (Item::Record(Record::Exact(exact)), _) => self.exact(exact, moment),
            (Item::Record(Record::Calls(calls)), _) => {
                let key = (self.boot_index, calls.cpu, calls.space, calls.function, calls.caller);
                let (total, _) = self.calls.entry(key).or_insert((0, moment));
                *total = calls.count.max(*total);
            }
            _ => {}
        }
    }

    fn boot(&self) -> &'a Boot {
        &self.stream.metadata.boots[self.boot_index]
    }

    fn enter(&mut self, space: u64, moment: Moment) {
        (self.space, self.snapshot) = (space, self.boot().spaces.snapshot(space, moment));
    }

    fn sample(
        &mut self,
        sample: &wire::Sample,
        callers: &[Caller],
        (event, period): (EventId, u64),
        moment: Moment,
    ) {
        let sample = &wire::Sample { mode: self.boot().mode_of(sample), ..*sample };
        let (boot, mode) = (self.boot(), mode_of(sample.mode));
        self.enter(sample.space, moment);
        self.stack(sample, callers);
        let address = self.enter_vmm().unwrap_or(sample.address);

        let named = boot.task(sample.task, moment);
        let program = self.snapshot.program().map(|image| &self.stream.outline.images[image]);
        let comm = Comm::of(named, program.filter(|_| !sample.idle)).unwrap_or(match mode {
            _ if sample.idle => Comm::IDLE,
            Mode::User if sample.space != 0 => Comm::Space(sample.space),
            Mode::User => Comm::USER,
            Mode::Firmware => Comm::FIRMWARE,
            _ => Comm::KERNEL,
        });
        // The ids that stand for address spaces would be taken for those of a guest's tasks.
        let has_guest_tasks = boot.has_tasks() && !self.events.is_by_probe();
        let space = if has_guest_tasks { 0 } else { sample.space };
        let (pid, tid) = self.tasks.ids(sample.task, named, space);
        let time = boot.nanoseconds(moment.ticks);
        let has_cpu = self.stream.dialect != Dialect::Managarm;
        let cpu = i32::try_from(sample.cpu).ok().filter(|_| has_cpu).unwrap_or(-1);
        let labels = self.labels(event, sample);
        let task = self.tally.task(Task {
            comm: self.tasks.comm(comm),
            pid,
            tid,
            cpu,
            idle: sample.idle,
            labels,
        });
        // No real weight is so large, and sums of these cannot overflow.
        let (period, address) = (period.min(1 << 40), RuntimeAddress(address));
        let summed = Sample { event, task, time, address, count: 1, period, ..Sample::default() };
        self.tally.add_stack(summed, self.frames.iter().copied());
        self.recording.records += 1;
        self.extend_span(time);
    }

    fn labels(&mut self, event: EventId, sample: &wire::Sample) -> LabelsId {
        if !self.detail.labels.wants(INTERRUPTS) || self.recording.events[event].labels.is_empty() {
            return LabelsId::default();
        }
        self.tally.labels([(INTERRUPTS, Value::of_interrupts(sample.interrupts_off))])
    }

    fn extend_span(&mut self, time: u64) {
        let span = self.recording.header.span.get_or_insert(time..=time);
        *span = time.min(*span.start())..=time.max(*span.end());
    }

    /// Fills `frames`.
    fn stack(&mut self, sample: &wire::Sample, callers: &[Caller]) {
        let mut mode = mode_of(sample.mode);
        let mut frames = std::mem::take(&mut self.frames);
        frames.clear();
        frames.push(self.frame(sample.address, mode, false));
        let unwound = self.unwind(sample, callers);
        let (callers, end) = match &unwound {
            Some((callers, end)) => (&callers[..], end.or(ends::of_wire(sample.end))),
            None => (callers, ends::of_wire(sample.end)),
        };
        // A CPU that the kernel never started waits in firmware, and nobody misses its stack.
        self.ends.add(end.filter(|_| !sample.idle));
        let mut interrupted = sample.address;
        for &Caller { address, link } in callers.iter().filter(|_| self.detail.stacks) {
            if link == Link::UserInterrupt {
                mode = Mode::User;
            }
            let address = match link {
                Link::Call => unsigned(self.boot().arch, address, interrupted),
                _ => address,
            };
            interrupted = if link == Link::Call { interrupted } else { address };
            frames.push(self.frame(address, mode, link == Link::Call));
        }
        self.frames = frames;
    }

    /// Goes on with `frames` through an exit, if there was one. Returns the VMM's instruction.
    fn enter_vmm(&mut self) -> Option<u64> {
        let exit = self.exits.remove(&self.tracker.guest())?;
        self.frames.splice(..0, self.stream.metadata.vmm.frames(&exit)?);
        self.frames.truncate(if self.detail.stacks { usize::MAX } else { 1 });
        self.ends.add_of_vmm(ends::of_wire(exit.end));
        Some(exit.frames.first()?.address)
    }

    /// Unwinds a copied stack, or proves the probe's callers.
    fn unwind(
        &mut self,
        sample: &wire::Sample,
        chain: &[Caller],
    ) -> Option<(Vec<Caller>, Option<StackEnd>)> {
        let (boot, is_copied) = (self.boot(), sample.end == wire::StackEnd::Copied);
        let unwinder = self.unwinder.filter(|_| is_copied || self.events.is_by_probe())?;
        let (mode, mut callers) = (mode_of(sample.mode), Vec::new());
        let fallback = match mode {
            Mode::User => self.space_image(),
            _ => boot.kernel,
        };
        let location =
            |at| self.snapshot.location(at, mode).unwrap_or(Location::Loaded(fallback, at));
        let registers = &registers(boot.arch?, sample);
        let (own, beyond) = chain.split_at(
            chain.iter().position(|it| it.link == Link::UserInterrupt).unwrap_or(chain.len()),
        );
        let end = if is_copied {
            let start = RuntimeAddress(sample.state.stack_address);
            let mut stack = CopiedStack { start, bytes: sample.state.stack };
            Some(unwinder.unwind(registers, &mut stack, &location, &mut callers))
        } else {
            let link = |it: &Caller| unwind::Caller {
                address: RuntimeAddress(it.address),
                is_return: it.link == Link::Call,
            };
            unwinder.prove(
                registers,
                &Vec::from_iter(own.iter().map(link)),
                &location,
                &mut callers,
            )
        };
        let callers = callers.into_iter().map(|caller| Caller {
            address: caller.address.0,
            link: if caller.is_return { Link::Call } else { Link::Interrupt },
        });
        let callers = callers.chain(beyond.iter().copied().filter(|_| end.is_none()));
        Some((callers.collect(), end))
    }

    fn frame(&mut self, at: u64, mode: Mode, is_return: bool) -> Frame {
        let (boot, address) = (self.boot(), RuntimeAddress(at));
        let location = self.snapshot.location(address, mode).unwrap_or_else(|| match mode {
            Mode::User => Location::Loaded(self.space_image(), address),
            _ => Location::Absolute(address),
        });
        Frame { machine: boot.machine, location, mode, is_return }
    }

    fn space_image(&mut self) -> ImageId {
        let (machine, space, images) =
            (self.boot().machine, self.space, &mut self.recording.images);
        *self.space_images.entry((self.boot_index, space)).or_insert_with(|| {
            let (kind, path) = (ImageKind::Space, format!("[space-{space:x}]"));
            images.push(Image { machine, kind, path, build_id: None, range: Default::default() });
            (images.len() - 1).into()
        })
    }

    fn span(&mut self, span: &wire::Span, moment: Moment) {
        let boot = self.boot();
        let time = boot.nanoseconds(moment.ticks);
        let region = self.region(span.region);
        self.extend_span(time);
        let times = &self.detail.times;
        if !times.is_empty() && !times.iter().any(|range| range.contains(&time)) {
            return;
        }
        let overhead = boot.regions.get(&span.region).map_or(0, |definition| {
            definition
                .inner_overhead
                .saturating_mul(span.inner.into())
                .saturating_add(definition.overhead)
        });
        let named = boot.task(span.task, moment);
        let (pid, tid) = self.tasks.ids(span.task, named, 0);
        let comm = self.tasks.comm(Comm::of(named, None).unwrap_or(Comm::KERNEL));
        let task =
            Task { comm, pid, tid, cpu: span.cpu.try_into().unwrap_or(-1), ..Task::default() };
        let length = span.length.saturating_sub(overhead);
        self.recording.spans.push(Span { region, time, length, depth: span.depth, task });
    }

    /// A region is known by its name, since its id may differ from boot to boot.
    fn region(&mut self, id: u64) -> RegionId {
        let (definition, regions) = (self.boot().regions.get(&id), &mut self.recording.regions);
        *self.regions.entry((self.boot_index, id)).or_insert_with(|| {
            let region = match definition {
                Some(definition) => Region {
                    name: definition.name.clone(),
                    unit: unit_name(definition.unit),
                    hz: match definition.unit {
                        Unit::Nanoseconds => Some(1_000_000_000),
                        _ => Some(definition.hz).filter(|&hz| hz > 0),
                    },
                    overhead: definition.overhead,
                    exact: None,
                },
                None => {
                    Region { name: format!("[region {id}]"), unit: "events", ..Region::default() }
                }
            };
            let index = self.region_names.intern((region.name.clone(), region.unit));
            regions.extend((index == regions.len()).then_some(region));
            index.into()
        })
    }

    pub fn finish(mut self) -> Recording {
        let mut frames = std::mem::take(&mut self.other_frames);
        let mut totals = BTreeMap::<_, u64>::new();
        let mut calls = Vec::from_iter(std::mem::take(&mut self.calls));
        calls.sort_by_key(|&(_, (_, moment))| moment);
        for ((boot, _, space, function, caller), (count, moment)) in calls {
            self.boot_index = boot;
            self.enter(space, moment);
            let mode = if space == 0 { Mode::Kernel } else { Mode::User };
            let mut frame = |at, is_return| frames.intern(self.frame(at, mode, is_return));
            let key = (frame(function, false), (caller != 0).then(|| frame(caller, true)));
            let total = totals.entry(key).or_default();
            *total = total.saturating_add(count);
        }

        let Self { mut recording, tally, tasks, ends, .. } = self;
        tally.finish_into(&mut recording);
        let first = recording.frames.len();
        recording.frames.extend(frames.into_values());
        recording.calls.extend(totals.into_iter().map(|((function, caller), count)| Calls {
            function: (first + function).into(),
            caller: caller.map(|caller| (first + caller).into()),
            count,
        }));
        for stretches in &mut recording.interrupts_off {
            stretches.began = (first + stretches.began.index()).into();
            stretches.ended = (first + stretches.ended.index()).into();
        }
        recording.comms = tasks.into_comms();
        recording.header.span.take_if(|span| *span.end() == 0);
        recording.notes.extend(ends.notes());
        recording
    }
}

/// A return address with its pointer-authentication bits stripped.
fn unsigned(arch: Option<Arch>, address: u64, near: u64) -> u64 {
    let strip =
        |arch: Arch| arch.strip_pointer_auth_near(RuntimeAddress(address), RuntimeAddress(near)).0;
    match arch {
        Some(arch) => strip(arch),
        // A log does not tell its architecture, and on any other this must not make junk an address.
        None => {
            Some(strip(Arch::ARM64)).filter(|&it| it as u32 == address as u32).unwrap_or(address)
        }
    }
}

fn registers(arch: Arch, sample: &wire::Sample) -> Registers {
    let mut registers = Registers::new(arch, RuntimeAddress(sample.address));
    registers.is_thumb = arch.has_thumb();
    for &(number, value) in sample.state.registers {
        match u8::try_from(number) {
            _ if arch.has_thumb() && number == ARM_PC => registers.is_thumb = value & 1 == 1,
            Ok(number) => registers.set(number, value),
            Err(_) => {}
        }
    }
    registers
}

fn mode_of(mode: wire::Mode) -> Mode {
    match mode {
        wire::Mode::Unknown => Mode::Unknown,
        wire::Mode::Kernel => Mode::Kernel,
        wire::Mode::User => Mode::User,
        wire::Mode::Hypervisor => Mode::Hypervisor,
        wire::Mode::Firmware => Mode::Firmware,
    }
}
