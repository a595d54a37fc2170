//! What the samples count and how they were taken, and what that leaves in doubt.

use kernray_model::words::{counted, grouped};
use kernray_model::{Event, EventId, Family, INTERRUPTS, Interner, Method, Note};

use crate::stream::wire::{self, Caller, Header, Sample, StackEnd, Unit};
use crate::stream::{Exact, Item, Record, arch_of};

/// Samples that cannot be summed with others.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct EventKey {
    method: wire::Method,
    unit: Unit,
    event: String,
}

#[derive(Clone, Copy, Default)]
struct Traits {
    has_stacks: bool,
    is_exact: bool,
    tells_interrupts: bool,
}

#[derive(Default)]
pub struct Events {
    /// Each key that has samples, and what any of those has.
    keys: Interner<EventKey>,
    traits: Vec<Traits>,
    has_totals: bool,
    /// These three follow the latest header.
    key: EventKey,
    header: Header<'static>,
    id: Option<EventId>,
    /// The next sample's stack goes on in the VMM.
    has_exit: bool,
    biased: u64,
    maskable: u64,
    interrupts_off: u64,
}

impl Events {
    pub fn new(first: Option<&Header>) -> Self {
        let mut events = Self::default();
        first.into_iter().for_each(|header| events.describe(header));
        events
    }

    fn describe(&mut self, header: &Header) {
        self.key =
            EventKey { method: header.method, unit: header.unit, event: header.event.into() };
        self.header = Header { build_id: &[], event: "", ..*header };
        self.id = None;
    }

    /// For a sample, returns its event and its weight.
    pub fn follow(&mut self, item: &Item) -> Option<(EventId, u64)> {
        match item {
            Item::Record(Record::Header(header)) => {
                self.describe(header);
                None
            }
            Item::Record(Record::Sample(sample, callers)) => {
                let id = self.id.unwrap_or_else(|| self.intern(self.key.clone()));
                self.id = Some(id);
                self.biased += u64::from(self.header.block_bias);
                self.maskable += u64::from(self.header.maskable);
                self.count(id, sample, callers);
                let weight = if sample.weight > 0 { sample.weight } else { self.header.weight };
                Some((id, weight.max(1)))
            }
            Item::Record(Record::Exit(_)) => {
                self.has_exit = true;
                None
            }
            Item::Plain(sample, callers) => {
                let id = self.intern(EventKey::default());
                self.count(id, sample, callers);
                Some((id, 1))
            }
            Item::Record(Record::Exact(Exact::Total(_))) => {
                self.has_totals = true;
                None
            }
            _ => None,
        }
    }

    fn intern(&mut self, key: EventKey) -> EventId {
        let index = self.keys.intern(key);
        self.traits.resize(self.keys.len(), Traits::default());
        index.into()
    }

    fn count(&mut self, id: EventId, sample: &Sample, callers: &[Caller]) {
        // The plugin gives a sample a weight of its own only when it stands for an exact count.
        let is_exact = self.header.method == wire::Method::Plugin && sample.weight > 0;
        let tells_interrupts = sample.interrupts_off || !is_exact && self.reads_interrupt_mask();
        let traits = &mut self.traits[id.index()];
        traits.has_stacks |= !callers.is_empty() || sample.end == StackEnd::Copied;
        traits.has_stacks |= std::mem::take(&mut self.has_exit);
        traits.is_exact |= is_exact;
        traits.tells_interrupts |= tells_interrupts;
        self.interrupts_off += u64::from(sample.interrupts_off);
    }

    /// Whether the callers of the samples that come now were found by the probe, which follows
    /// frame pointers and proves nothing.
    pub fn is_by_probe(&self) -> bool {
        use wire::Method::{Counter, Interrupts, Timer, TimerNmi};
        matches!(self.header.method, Timer | TimerNmi | Counter | Interrupts)
    }

    /// Other sources leave the flag clear if they do not know, so there it takes one that is set.
    fn reads_interrupt_mask(&self) -> bool {
        let family = arch_of(&self.header).map(|arch| arch.family);
        !self.is_by_probe()
            && self.header.method != wire::Method::Unknown
            && matches!(family, Some(Family::X86 | Family::Arm | Family::RiscV))
    }

    /// The one event of the totals, if they are wanted or there is nothing else.
    pub fn of_totals(&self, are_wanted: bool) -> Option<Event> {
        (self.has_totals && (are_wanted || self.traits.is_empty())).then(|| Event {
            name: unit_name(Unit::Instructions).into(),
            unit: unit_name(Unit::Instructions),
            method: method(wire::Method::Plugin),
            is_exact: true,
            has_totals: true,
            ..Event::default()
        })
    }

    /// Never empty.
    pub fn list(&self) -> Vec<Event> {
        let unsampled = self.traits.is_empty().then_some((&self.key, Traits::default()));
        let event = |(key, Traits { has_stacks, is_exact, tells_interrupts }): (&EventKey, _)| {
            let name = match key.unit {
                _ if !key.event.is_empty() => &key.event,
                Unit::Nanoseconds => "time",
                unit => unit_name(unit),
            };
            let (unit, method) = (unit_name(key.unit), method(key.method));
            let labels = Vec::from_iter(tells_interrupts.then(|| INTERRUPTS.into()));
            let (name, has_totals) = (name.into(), self.has_totals);
            Event {
                name,
                unit,
                has_stacks,
                is_exact,
                has_totals,
                method,
                labels,
                ..Event::default()
            }
        };
        self.keys.iter().zip(self.traits.iter().copied()).chain(unsampled).map(event).collect()
    }

    pub fn facts(&self) -> Vec<(&'static str, String)> {
        let Header { method: how, unit, weight, .. } = self.header;
        let weight = format!("{} {}", grouped(weight.max(1)), unit_name(unit));
        let facts = [
            method(how)
                .map(|method| ("method", format!("{}: sampled {}", method.code, method.phrase))),
            Some(("unit", unit_name(unit).into())),
            (unit != Unit::Samples).then_some(("one sample", weight)),
        ];
        facts.into_iter().flatten().collect()
    }

    pub fn notes(&self) -> Vec<Note> {
        let biased = Note::warning(
            "block-bias",
            "the emulator stops only between blocks of code, so the time of a short function \
             with no loop is shown as its caller's",
        )
        .fix(if self.header.method == wire::Method::Gdb {
            "record with `kernray vm --method plugin`, which counts instructions"
        } else {
            "add `-icount shift=auto` to QEMU's options, or record on real hardware"
        });
        let maskable = Note::warning(
            "maskable",
            "no sample can fall where interrupts are off, so that time is missing, or is shown \
             where they are turned on again",
        )
        .fix("sample from a non-maskable interrupt, or from outside with `kernray vm`");
        let off = counted(self.interrupts_off, "sample");
        let off = Note::info("interrupts-off", format!("{off} fell where interrupts were off"));
        let off = off.fix("`--sort interrupts,sym` tells them apart, and `--label interrupts=off` keeps only them");
        [(self.biased, biased), (self.maskable, maskable), (self.interrupts_off, off)]
            .into_iter()
            .filter(|(samples, _)| *samples > 0)
            .map(|(samples, note)| note.samples(samples))
            .collect()
    }
}

pub fn unit_name(unit: Unit) -> &'static str {
    match unit {
        Unit::Samples => "samples",
        Unit::Nanoseconds => "nanoseconds",
        Unit::Instructions => "instructions",
        Unit::Cycles => "cycles",
        Unit::Events => "events",
        Unit::Ticks => "ticks",
    }
}

fn method(method: wire::Method) -> Option<Method> {
    let (code, phrase) = match method {
        wire::Method::Unknown => return None,
        wire::Method::Gdb => ("gdb", "through a GDB stub"),
        wire::Method::Plugin => ("plugin", "by the emulator's plugin"),
        wire::Method::Kvm => ("kvm", "from the host, through KVM"),
        wire::Method::Timer => ("timer", "by a timer's interrupt"),
        wire::Method::TimerNmi => ("timer-nmi", "by a timer's NMI"),
        wire::Method::Counter => ("counter", "by a counter's overflow"),
        wire::Method::Interrupts => ("interrupts", "at the kernel's own interrupts"),
    };
    Some(Method { code, phrase })
}
