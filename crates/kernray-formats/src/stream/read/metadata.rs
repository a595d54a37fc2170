//! Everything that gives the samples their meaning, wherever in the stream it is.

use std::mem::take;

use kernray_model::{
    BuildId, Excerpt, Image, ImageKind, Interner, Machine, Note, Recording, Role, RuntimeAddress,
};
use rustc_hash::FxHashMap;

use super::boot::{Boot, RegionDefinition};
use super::ends::EarlyEnds;
use super::events::Events;
use super::registry::Registry;
use super::tasks::{Naming, Tasks};
use super::tracker::Context;
use super::vmm::VmmImages;
use crate::stream::health::of_guest;
use crate::stream::wire::{self, Caller, Header, Mode, NoteKind, StackEnd};
use crate::stream::{Exact, Health, Item, Record, arch_of};

#[derive(Default)]
pub struct Metadata {
    /// Each target's, with the process of its VMM.
    pub healths: Vec<(i32, Health)>,
    pub boots: Vec<Boot>,
    pub events: Events,
    pub tasks: Tasks,
    pub vmm: VmmImages,
    /// As the writer tells them.
    pub ends: EarlyEnds,
    pub needs_unwinder: bool,
    pub other_version: Option<u64>,
    /// Whether it was made with the stream's first header.
    pub has_header: bool,
    /// The first, with its event beside it, if it was not.
    pub unforeseen_header: Option<(Header<'static>, String)>,
    pub plain_samples: u64,
    /// Samples and spans.
    pub framed: u64,
    pub stray_bytes: u64,
    runners: Interner<Runner>,
    /// Samples come in runs from one task, so the last is worth keeping.
    last_runner: Option<Runner>,
    notes: Interner<(NoteKind, String)>,
    guest_names: FxHashMap<i32, String>,
}

/// A task and an address space that a record tells of. They may need ids and names made up.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Runner {
    boot: usize,
    /// `None` in a record that has no such field.
    task: Option<u64>,
    space: u64,
    is_user: bool,
    is_by_probe: bool,
}

impl Metadata {
    pub fn new(first: Option<&Header>) -> Self {
        let (boots, events) = (vec![Boot::default()], Events::new(first));
        Self { boots, events, has_header: first.is_some(), ..Self::default() }
    }

    #[inline(always)]
    pub fn add(&mut self, item: &Item, context: &Context) {
        if context.target == self.healths.len() {
            self.healths.push(Default::default());
        }
        if context.boot == self.boots.len() {
            self.boots.push(Boot::default());
        }
        let (guest, health) = &mut self.healths[context.target];
        let boot = &mut self.boots[context.boot];
        (*guest, boot.guest) = (context.guest, context.guest);
        boot.ticks = boot.ticks.max(context.moment.ticks);
        health.observe(item);
        match item {
            Item::Record(Record::Sample(sample, callers)) => {
                self.framed += 1;
                self.sample(sample, callers, context);
            }
            Item::Plain(sample, callers) => {
                self.plain_samples += 1;
                self.sample(sample, callers, context);
            }
            Item::Record(record) => self.record(record, context),
            Item::BadBytes(bytes) => self.stray_bytes += bytes,
            Item::BadFrame | Item::BadLine | Item::Cut => {}
        }
    }

    #[inline(always)]
    fn sample(&mut self, sample: &wire::Sample, callers: &[Caller], context: &Context) {
        let is_by_probe = self.events.count(sample, callers, context).is_by_probe;
        self.needs_unwinder |= sample.end == StackEnd::Copied || is_by_probe && !callers.is_empty();
        self.ends.add(sample, None, context.exit.as_deref());
        let (task, space, is_user) = (Some(sample.task), sample.space, sample.mode == Mode::User);
        self.add_runner(Runner { boot: context.boot, task, space, is_user, is_by_probe });
    }

    #[inline(always)]
    fn add_runner(&mut self, runner: Runner) {
        if self.last_runner != Some(runner) {
            self.last_runner = Some(runner);
            self.runners.intern(runner);
        }
    }

    fn record(&mut self, record: &Record, context: &Context) {
        let (boot, moment) = (&mut self.boots[context.boot], context.moment);
        let nobody = Runner { boot: context.boot, ..Runner::default() };
        match *record {
            Record::Header(header) => {
                if !self.has_header && self.unforeseen_header.is_none() {
                    let bare = Header { build_id: &[], event: "", ..header };
                    self.unforeseen_header = Some((bare, header.event.into()));
                }
                self.events.describe(&header);
                boot.arch = arch_of(&header).or(boot.arch);
                boot.loads.kernel.id_in_header = BuildId::new(header.build_id);
                // A kernel may send before it has measured its clock.
                if header.clock_hz != 0 {
                    boot.clock_hz = header.clock_hz;
                }
            }
            Record::OtherVersion(version) => self.other_version = Some(version),
            Record::Load(load) => boot.loads.load(&load, moment),
            Record::Unload(unload) => boot.loads.unload(&unload, moment),
            Record::Map(map) => boot.loads.map(&map, moment),
            Record::Task(task) => boot.name_task(&task, self.tasks.add_comm(task.name), moment),
            Record::Region(wire::Region { id, unit, hz, overhead, inner_overhead, name }) => {
                let name = name.into();
                boot.regions
                    .insert(id, RegionDefinition { name, unit, hz, overhead, inner_overhead });
            }
            Record::Function(function) => boot.loads.functions.add(&function),
            Record::Note(note) => {
                _ = self.notes.intern((note.kind, of_guest(boot.guest, note.text)))
            }
            Record::Guest(guest) if guest.name.is_empty() => {}
            Record::Guest(guest) => _ = self.guest_names.insert(guest.pid, guest.name.into()),
            Record::Exit(exit) => self.vmm.add(exit),
            Record::Code(wire::Code { start, bytes }) => {
                boot.code.push(Excerpt { start: RuntimeAddress(start), bytes: bytes.into() })
            }
            Record::Span(span) => {
                self.framed += 1;
                self.add_runner(Runner { task: Some(span.task), ..nobody });
            }
            Record::Calls(calls) => self.add_runner(Runner { space: calls.space, ..nobody }),
            Record::Exact(Exact::Total(total)) => {
                self.events.has_totals = true;
                self.add_runner(Runner { space: total.space, ..nobody });
            }
            Record::Sample(..) | Record::Loss(_) | Record::Exact(_) | Record::Unknown => {}
        }
    }

    /// Lays each guest's boots end to end, and lists their machines, images and commands.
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
        self.tasks.name_programs(&recording.images);
        // A task may have many names and run in many spaces, so its names are gone through once.
        let mut named = FxHashMap::default();
        for runner in take(&mut self.runners).into_values() {
            self.register(runner, &mut named, &mut recording.images);
        }
        recording.comms = take(&mut self.tasks.comms).into_values();
    }

    fn register(
        &mut self,
        runner: Runner,
        named: &mut FxHashMap<(usize, u64), Naming>,
        images: &mut Vec<Image>,
    ) {
        let (Runner { space, is_by_probe, .. }, boot) = (runner, &mut self.boots[runner.boot]);
        boot.space_images.entry(space).or_insert_with(|| {
            let (machine, kind, path) =
                (boot.machine, ImageKind::Space, format!("[space-{space:x}]"));
            images.push(Image { machine, kind, path, build_id: None, range: Default::default() });
            (images.len() - 1).into()
        });
        let Some(task) = runner.task else { return };
        let naming = *named.entry((runner.boot, task)).or_insert_with(|| {
            self.tasks.number(task, boot.tasks.get(&task).map_or(&[], Vec::as_slice))
        });
        if task == 0 && !naming.is_always_zero {
            self.tasks.number_space(boot.space_as_task(space, is_by_probe));
        }
        if runner.is_user && naming.lacks_comm {
            self.tasks.name_space(space);
        }
    }

    pub fn notes(&self) -> Vec<Note> {
        let mut healths = Vec::from_iter(&self.healths);
        healths.sort_by_key(|(guest, _)| guest);
        let of_health = healths.into_iter().flat_map(|(guest, health)| health.notes_of(*guest));
        let from_targets = self.notes.iter().map(|(kind, text)| match kind {
            NoteKind::Info => Note::info("from-target", text),
            NoteKind::Warning => Note::warning("from-target", text),
            NoteKind::Noise => Note::warning("noisy-host", text),
        });
        let no_header = (!self.has_header && self.framed > 0).then(|| {
            let message =
                "no header arrived, so the kernel's build, the unit and the clock are unknown";
            let fix = "record for longer: the header is sent about once a second";
            Note::warning("no-header", message).fix(fix)
        });
        of_health.chain(self.events.notes()).chain(from_targets).chain(no_header).collect()
    }
}
