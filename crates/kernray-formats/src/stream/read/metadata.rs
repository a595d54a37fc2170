//! The first pass: everything that gives the samples their meaning, wherever in the stream it is.

use std::collections::BTreeMap;
use std::mem::{replace, take};

use kernray_model::{
    Arch, BuildId, Excerpt, ImageId, Interner, Machine, MachineId, Note, Recording, Role,
    RuntimeAddress,
};
use rustc_hash::FxHashMap;

use super::events::Events;
use super::loads::{Loads, Spaces};
use super::registry::Registry;
use super::vmm::VmmImages;
use crate::stream::clock::{Clock, Moment, nanoseconds};
use crate::stream::wire::{self, Header, NoteKind, StackEnd, Unit};
use crate::stream::{Health, Item, Record, arch_of};

#[derive(Default)]
pub struct Boot {
    /// The process of its VMM, if it is one guest of several; else 0.
    guest: i32,
    pub machine: MachineId,
    pub kernel: ImageId,
    pub arch: Option<Arch>,
    /// Becomes `spaces` when the pass ends.
    loads: Loads,
    pub spaces: Spaces,
    /// The kernel was found in memory, and runs in the upper half.
    is_in_upper_half: bool,
    code: Vec<Excerpt>,
    pub regions: FxHashMap<u64, RegionDefinition>,
    /// Each task's names, in the order in which it had them.
    tasks: FxHashMap<u64, Vec<TaskName>>,
    clock_hz: u64,
    ticks: u64,
    /// When the boots before it had ended, in nanoseconds.
    base: u64,
}

pub struct TaskName {
    since: Moment,
    pub process: u64,
    pub is_zero: bool,
    pub name: String,
}

pub struct RegionDefinition {
    pub name: String,
    pub unit: Unit,
    pub hz: u64,
    pub overhead: u64,
    pub inner_overhead: u64,
}

/// Follows the boots and their clocks. Both passes use one, so they agree on every moment.
pub struct Tracker {
    pub boot: usize,
    health: Health,
    clock: Clock,
    /// Whose those three are, as in [`Boot::guest`]. `None` before the first record.
    guest: Option<i32>,
    /// The same of the other guests.
    others: BTreeMap<i32, (usize, Health, Clock)>,
    latest_boot: usize,
}

impl Tracker {
    /// The first header also describes what came before it.
    pub fn new(first: Option<&Header>) -> Self {
        let clock = Clock::new(first.map_or(0, |header| header.clock_bits));
        let (health, others) = Default::default();
        Self { boot: 0, health, clock, guest: None, others, latest_boot: 0 }
    }

    pub fn guest(&self) -> i32 {
        self.guest.unwrap_or(0)
    }

    /// How many have a stream here.
    pub fn machines(&self) -> usize {
        self.others.len() + 1
    }

    pub fn notes(&self) -> Vec<Note> {
        let others = self.others.iter().map(|(&guest, (_, health, _))| (guest, health));
        let all: BTreeMap<_, _> = others.chain([(self.guest(), &self.health)]).collect();
        let notes = all.into_iter().flat_map(|(guest, health)| {
            let labelled = move |note: Note| Note { message: label(guest, &note.message), ..note };
            health.notes().into_iter().map(labelled)
        });
        notes.collect()
    }

    fn switch_to(&mut self, guest: i32) {
        let Some(before) = self.guest.replace(guest).filter(|&it| it != guest) else { return };
        let (boot, health, clock) = self.others.remove(&guest).unwrap_or_else(|| {
            self.latest_boot += 1;
            (self.latest_boot, Health::default(), Clock::new(self.clock.bits))
        });
        let (boot, health) = (replace(&mut self.boot, boot), replace(&mut self.health, health));
        self.others.insert(before, (boot, health, replace(&mut self.clock, clock)));
    }

    pub fn advance(&mut self, item: &Item) -> Moment {
        match item {
            Item::Record(Record::Guest(guest)) => self.switch_to(guest.pid),
            Item::Record(_) | Item::Plain(..) => _ = self.guest.get_or_insert(0),
            _ => {}
        }
        if self.health.observe(item) {
            self.latest_boot += 1;
            self.boot = self.latest_boot;
            self.clock = Clock::default();
        }
        let time = match item {
            Item::Record(Record::Header(header)) => {
                self.clock.bits = header.clock_bits;
                None
            }
            Item::Record(Record::Sample(sample, _)) => Some(sample.time),
            Item::Record(Record::Span(span)) => Some(span.time),
            Item::Record(Record::Load(load)) => load.time,
            Item::Record(Record::Unload(unload)) => unload.time,
            Item::Record(Record::Task(task)) => task.time,
            Item::Record(Record::Map(map)) => map.time,
            _ => None,
        };
        self.clock.moment(time)
    }
}

pub struct Metadata {
    pub tracker: Tracker,
    pub boots: Vec<Boot>,
    pub events: Events,
    pub notes: Interner<(NoteKind, String)>,
    pub needs_unwinder: bool,
    pub other_version: Option<u64>,
    pub vmm: VmmImages,
    guest_names: FxHashMap<i32, String>,
}

impl Metadata {
    pub fn new(first: Option<&Header>) -> Self {
        Self {
            tracker: Tracker::new(first),
            boots: vec![Boot::default()],
            events: Events::new(first),
            notes: Interner::default(),
            needs_unwinder: false,
            other_version: None,
            vmm: VmmImages::default(),
            guest_names: FxHashMap::default(),
        }
    }

    pub fn add(&mut self, item: Item) {
        let moment = self.tracker.advance(&item);
        self.boots.resize_with(self.tracker.latest_boot + 1, Boot::default);
        let boot = &mut self.boots[self.tracker.boot];
        (boot.guest, boot.ticks) = (self.tracker.guest(), self.tracker.clock.latest());
        self.events.follow(&item);
        let Item::Record(record) = item else { return };
        match record {
            Record::Header(header) => {
                boot.arch = arch_of(&header).or(boot.arch);
                boot.loads.kernel.id_in_header = BuildId::new(header.build_id);
                // A kernel may send before it has measured its clock.
                if header.clock_hz != 0 {
                    boot.clock_hz = header.clock_hz;
                }
            }
            Record::OtherVersion(version) => self.other_version = Some(version),
            Record::Sample(sample, callers) => {
                self.needs_unwinder |= sample.end == StackEnd::Copied
                    || self.events.is_by_probe() && !callers.is_empty()
            }
            Record::Load(load) => boot.loads.load(&load, moment),
            Record::Unload(unload) => boot.loads.unload(&unload, moment),
            Record::Map(map) => boot.loads.map(&map, moment),
            Record::Task(task) => boot.name_task(&task, moment),
            Record::Region(wire::Region { id, unit, hz, overhead, inner_overhead, name }) => {
                let name = name.into();
                boot.regions
                    .insert(id, RegionDefinition { name, unit, hz, overhead, inner_overhead });
            }
            Record::Function(function) => boot.loads.functions.add(&function),
            Record::Note(note) => _ = self.notes.intern((note.kind, label(boot.guest, note.text))),
            Record::Guest(guest) if guest.name.is_empty() => {}
            Record::Guest(guest) => _ = self.guest_names.insert(guest.pid, guest.name.into()),
            Record::Exit(exit) => self.vmm.add(exit),
            Record::Code(wire::Code { start, bytes }) => {
                boot.code.push(Excerpt { start: RuntimeAddress(start), bytes: bytes.into() })
            }
            Record::Loss(_) | Record::Span(_) | Record::Calls(_) | Record::Unknown => {}
            Record::Exact(_) => {}
        }
    }

    /// Lays each guest's boots end to end, and lists their machines and images.
    pub fn finish(&mut self, recording: &mut Recording) {
        let (mut registry, mut ends) = (Registry::new(recording), FxHashMap::default());
        for boot in &mut self.boots {
            let anchor = boot.loads.functions.anchor.as_ref();
            boot.is_in_upper_half = anchor.is_some_and(|it| it.address.0 >> 63 == 1);
            let end = ends.entry(boot.guest).or_insert(0);
            boot.base = *end;
            *end = boot.nanoseconds(boot.ticks);
            let role = if boot.guest == 0 { Role::Target } else { Role::Guest(boot.guest) };
            let name = self.guest_names.get(&boot.guest).cloned();
            let machine = Machine { role, name, arch: boot.arch };
            (boot.machine, boot.kernel) = registry.machine(machine, boot.loads.kernel_image());
            boot.spaces = take(&mut boot.loads).replay(boot.machine, boot.kernel, &mut registry);
        }
        for boot in &mut self.boots {
            recording.code.entry(boot.machine).or_default().append(&mut boot.code);
        }
        self.vmm.finish(recording);
    }
}

/// Says which of several guests a note is about.
fn label(guest: i32, text: &str) -> String {
    if guest == 0 { text.into() } else { format!("{}: {text}", Role::Guest(guest)) }
}

impl Boot {
    pub fn nanoseconds(&self, ticks: u64) -> u64 {
        self.base.saturating_add(nanoseconds(ticks, self.clock_hz))
    }

    /// Until it had found the kernel, the recorder could not tell that from what boots it.
    pub fn mode_of(&self, sample: &wire::Sample) -> wire::Mode {
        let is_below = self.is_in_upper_half && sample.address >> 63 == 0;
        if is_below && sample.mode == wire::Mode::Kernel {
            wire::Mode::Firmware
        } else {
            sample.mode
        }
    }

    pub fn lacks_clock_rate(&self) -> bool {
        self.clock_hz == 0 && self.ticks > 0
    }

    pub fn has_tasks(&self) -> bool {
        !self.tasks.is_empty()
    }

    /// A task's first name also serves for the time before its record.
    pub fn task(&self, task: u64, moment: Moment) -> Option<&TaskName> {
        let (first, later) = self.tasks.get(&task)?.split_first()?;
        later[..later.partition_point(|name| name.since <= moment)].last().or(Some(first))
    }

    fn name_task(&mut self, task: &wire::Task, since: Moment) {
        let names = self.tasks.entry(task.task).or_default();
        if names.last().is_none_or(|last| last.name != task.name || last.process != task.process) {
            // The later record wins, even if its time is earlier.
            names.truncate(names.iter().rposition(|name| name.since <= since).unwrap_or(0) + 1);
            let wire::Task { process, is_zero, name, .. } = *task;
            names.push(TaskName { since, process, is_zero, name: name.into() });
        }
    }
}
