//! What the samples count and how they were taken, and what that leaves in doubt.

use kernray_model::words::{counted, grouped};
use kernray_model::{Event, EventId, Interner, Method, Note};

use crate::stream::wire::{self, Caller, Header, Sample, StackEnd, Unit};
use crate::stream::{Item, Record};

/// Samples that cannot be summed with others.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct EventKey {
    method: wire::Method,
    unit: Unit,
    event: String,
}

#[derive(Default)]
pub struct Events {
    /// Each key that has samples, and whether any of those has a stack.
    keys: Interner<EventKey>,
    have_stacks: Vec<bool>,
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
            _ => None,
        }
    }

    fn intern(&mut self, key: EventKey) -> EventId {
        let index = self.keys.intern(key);
        self.have_stacks.resize(self.keys.len(), false);
        index.into()
    }

    fn count(&mut self, id: EventId, sample: &Sample, callers: &[Caller]) {
        self.have_stacks[id.index()] |= !callers.is_empty() || sample.end == StackEnd::Copied;
        self.have_stacks[id.index()] |= std::mem::take(&mut self.has_exit);
        self.interrupts_off += u64::from(sample.interrupts_off);
    }

    /// Whether the callers of the samples that come now were found by the probe, which follows
    /// frame pointers and proves nothing.
    pub fn is_by_probe(&self) -> bool {
        use wire::Method::{Counter, Interrupts, Timer, TimerNmi};
        matches!(self.header.method, Timer | TimerNmi | Counter | Interrupts)
    }

    /// Never empty.
    pub fn list(&self) -> Vec<Event> {
        let unsampled = self.have_stacks.is_empty().then_some((&self.key, &false));
        let event = |(key, has_stacks): (&EventKey, &bool)| {
            let name = match key.unit {
                _ if !key.event.is_empty() => &key.event,
                Unit::Nanoseconds => "time",
                unit => unit_name(unit),
            };
            let (unit, method) = (unit_name(key.unit), method(key.method));
            Event { name: name.into(), unit, has_stacks: *has_stacks, method, ..Event::default() }
        };
        self.keys.iter().zip(&self.have_stacks).chain(unsampled).map(event).collect()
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
