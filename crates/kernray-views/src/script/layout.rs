//! What `script` prints of each event's samples: perf's `-F`.

use std::str::FromStr;

use itertools::Itertools;
use kernray_model::{DATA_ADDRESS, Detail, Event, Trigger};
use strum::{EnumString, VariantNames};

/// In the order in which they are printed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString, VariantNames)]
#[strum(serialize_all = "lowercase")]
pub enum Field {
    Comm,
    Pid,
    Tid,
    Cpu,
    Time,
    Period,
    Event,
    Trace,
    Addr,
    /// Without it, those below are not printed either.
    Ip,
    Sym,
    Symoff,
    Dso,
    Srcline,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Fields(u16);

impl Fields {
    fn of(fields: &[Field]) -> Self {
        Self(fields.iter().fold(0, |bits, &field| bits | 1 << field as u16))
    }

    #[inline]
    pub fn has(self, field: Field) -> bool {
        self.0 >> field as u16 & 1 == 1
    }

    /// Those of them that are also among the others.
    pub fn among(self, others: &[Field]) -> Self {
        Self(self.0 & Self::of(others).0)
    }
}

/// One `-F`.
#[derive(Clone, Debug)]
pub struct Choice {
    /// With none, it is for all events.
    triggers: &'static [Trigger],
    added: Fields,
    removed: Fields,
}

impl FromStr for Choice {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (triggers, list): (&[_], _) = match text.split_once(':') {
            None => (&[], text),
            Some(("hw" | "raw", list)) => (&[Trigger::Counter], list),
            Some(("sw", list)) => (&[Trigger::Clock, Trigger::Software], list),
            Some(("trace", list)) => (&[Trigger::Tracepoint], list),
            Some(_) => return Err("expected `trace`, `sw` or `hw` before the colon".into()),
        };
        let words = || list.split(',').filter(|word| !word.is_empty());
        let (mut added, mut removed) = (Vec::new(), Vec::new());
        for word in words() {
            let name = word.trim_start_matches(['+', '-']);
            let field = name.parse().map_err(|_| {
                let known = Field::VARIANTS.iter().join(", ");
                format!("the fields are {known}; for `{name}`, if perf has it, use `perf script`")
            })?;
            if word.starts_with('-') { &mut removed } else { &mut added }.push(field);
        }
        let removed = match words().filter(|word| word.starts_with(['+', '-'])).count() {
            0 => Fields(u16::MAX),
            changes if changes == words().count() => Fields::of(&removed),
            _ => return Err("either list the fields, or put + or - before each".into()),
        };
        Ok(Self { triggers, added: Fields::of(&added), removed })
    }
}

#[derive(Default)]
pub struct Layout {
    pub choices: Vec<Choice>,
    /// Every sample takes one line.
    pub hides_chains: bool,
    pub nanoseconds: bool,
    pub most_frames: Option<usize>,
}

impl Layout {
    pub(super) fn fields(&self, event: &Event) -> Fields {
        use Field::{Comm, Cpu, Dso, Ip, Period, Sym, Symoff, Tid, Time, Trace};
        let mut fields = vec![Comm, Tid, Cpu, Time, Field::Event, Trace];
        // A tracepoint's fields say more than its weight and its place, which seldom vary.
        let is_traced = event.printer.is_some();
        fields.extend((!is_traced).then_some(Period));
        if !is_traced || event.has_stacks && !self.hides_chains {
            fields.extend([Ip, Sym, Symoff, Dso]);
        }
        let is_for_it =
            |it: &&Choice| it.triggers.is_empty() || it.triggers.contains(&event.trigger);
        let apply = |Fields(bits), it: &Choice| Fields(bits & !it.removed.0 | it.added.0);
        self.choices.iter().filter(is_for_it).fold(Fields::of(&fields), apply)
    }

    pub(super) fn has_chains(&self, event: &Event) -> bool {
        event.has_stacks && !self.hides_chains && self.fields(event).has(Field::Ip)
    }

    pub fn shows(&self, field: Field, events: &[Event]) -> bool {
        events.iter().any(|event| self.fields(event).has(field))
    }

    /// What a reader must keep of these events.
    pub fn detail(&self, events: &[Event]) -> Detail {
        let mut detail = Detail {
            stacks: !self.hides_chains,
            timeline: true,
            payloads: self.shows(Field::Trace, events),
            stray_callers: true,
            ..Detail::default()
        };
        for event in events {
            let fields = self.fields(event);
            let is_shown = |name: &&String| match event.interval {
                Some(_) => fields.has(Field::Trace),
                None => fields.has(Field::Addr) && *name == DATA_ADDRESS,
            };
            event.labels.iter().filter(is_shown).for_each(|name| detail.labels.add(name));
        }
        detail
    }
}
