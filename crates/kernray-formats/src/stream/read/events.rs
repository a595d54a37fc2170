//! What the samples count and how they were taken, and what that leaves in doubt.

use kernray_model::words::{counted, grouped};
use kernray_model::{Event, EventId, Family, INTERRUPTS, Interner, Method, Note};

use super::tracker::Context;
use crate::stream::arch_of;
use crate::stream::wire::{self, Caller, Header, Sample, StackEnd, Unit};

/// Samples that cannot be summed with others.
#[derive(PartialEq, Eq, Hash)]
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

/// What one header says of the samples that it describes.
pub struct Sampler {
    /// An index in [`Events::keys`].
    key: usize,
    /// `None` if it describes none.
    pub event: Option<EventId>,
    pub weight: u64,
    /// The probe found the callers. It follows frame pointers, and proves nothing.
    pub is_by_probe: bool,
    is_by_plugin: bool,
    /// Other sources leave the flag clear if they do not know, so there it takes one that is set.
    reads_interrupt_mask: bool,
    is_biased: bool,
    is_maskable: bool,
}

#[derive(Default)]
pub struct Events {
    keys: Interner<EventKey>,
    /// By the header's number.
    samplers: Vec<Sampler>,
    /// Each key that has samples, and what any of those has.
    sampled: Interner<usize>,
    traits: Vec<Traits>,
    pub has_totals: bool,
    /// The latest.
    header: Header<'static>,
    biased: u64,
    maskable: u64,
    interrupts_off: u64,
}

impl Events {
    pub fn new(first: Option<&Header>) -> Self {
        let (mut events, none) = (Self::default(), &Header::default());
        events.describe(none);
        events.describe(first.unwrap_or(none));
        events
    }

    /// Takes the next header.
    pub fn describe(&mut self, header: &Header) {
        use wire::Method::{Counter, Gdb, Interrupts, Kvm, Plugin, Timer, TimerNmi};
        let Header { method, unit, event, .. } = *header;
        let family = arch_of(header).map(|arch| arch.family);
        self.samplers.push(Sampler {
            key: self.keys.intern(EventKey { method, unit, event: event.into() }),
            event: None,
            weight: header.weight.max(1),
            is_by_probe: matches!(method, Timer | TimerNmi | Counter | Interrupts),
            is_by_plugin: method == Plugin,
            reads_interrupt_mask: matches!(method, Gdb | Plugin | Kvm)
                && matches!(family, Some(Family::X86 | Family::Arm | Family::RiscV)),
            is_biased: header.block_bias,
            is_maskable: header.maskable,
        });
        self.header = Header { build_id: &[], event: "", ..*header };
    }

    #[inline]
    pub fn sampler(&self, context: &Context) -> Option<&Sampler> {
        self.samplers.get(context.header)
    }

    #[inline(always)]
    pub fn count(&mut self, sample: &Sample, callers: &[Caller], context: &Context) -> &Sampler {
        let sampler = &mut self.samplers[context.header];
        let event = *sampler.event.get_or_insert_with(|| {
            let index = self.sampled.intern(sampler.key);
            self.traits.resize(self.sampled.len(), Traits::default());
            index.into()
        });
        // The plugin gives a sample a weight of its own only when it stands for an exact count.
        let is_exact = sampler.is_by_plugin && sample.weight > 0;
        let traits = &mut self.traits[event.index()];
        traits.has_stacks |= !callers.is_empty() || sample.end == StackEnd::Copied;
        traits.has_stacks |= context.exit.is_some();
        traits.is_exact |= is_exact;
        traits.tells_interrupts |=
            sample.interrupts_off || !is_exact && sampler.reads_interrupt_mask;
        self.biased += u64::from(sampler.is_biased);
        self.maskable += u64::from(sampler.is_maskable);
        self.interrupts_off += u64::from(sample.interrupts_off);
        sampler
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
        let latest = self.samplers.last().filter(|_| self.traits.is_empty());
        let unsampled = latest.map(|sampler| (&sampler.key, Traits::default()));
        let event = |(&key, Traits { has_stacks, is_exact, tells_interrupts }): (&usize, _)| {
            let key = &self.keys[key];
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
        self.sampled.iter().zip(self.traits.iter().copied()).chain(unsampled).map(event).collect()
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
