//! Events as `-e` spells them.

use std::sync::Arc;

use kernray_formats::perf::abi::{field, flag};
use kernray_formats::perf::event_name::{self, HARDWARE, RAW, SOFTWARE, TRACEPOINT};
use kernray_formats::perf::write::EventAttr;

use super::cgroup::Cgroup;
use super::sys::{self, Subject};
use super::terms::{self, Terms};
use super::tracepoint::Tracepoint;
use super::{Error, Rate, cgroup, pmu};

const MODIFIERS: &str = "ukhHGIpPS";
/// A software event that never fires.
pub(super) const DUMMY: u64 = 9;

pub(super) const ALIASES: [(&str, &str); 5] = [
    ("cpu-cycles", "cycles"),
    ("branch-instructions", "branches"),
    ("faults", "page-faults"),
    ("cs", "context-switches"),
    ("migrations", "cpu-migrations"),
];

/// Naming one of a set leaves out the others.
const LEVELS: [(char, u64); 3] =
    [('u', flag::EXCLUDE_USER), ('k', flag::EXCLUDE_KERNEL), ('h', flag::EXCLUDE_HV)];
const MACHINES: [(char, u64); 2] = [('H', flag::EXCLUDE_HOST), ('G', flag::EXCLUDE_GUEST)];

#[derive(Clone, Debug, Default)]
pub struct Event {
    /// Without the modifiers.
    pub(super) base: String,
    pub(super) modifiers: String,
    pub(super) kind: u32,
    pub(super) config: [u64; 3],
    /// The only CPUs that can count it, on a hybrid processor.
    pub(super) cpus: Option<Vec<i32>>,
    pub(super) tracepoint: Option<Tracepoint>,
    pub(super) terms: Terms,
    /// It is in one group with the event before it.
    pub(super) is_member: bool,
    pub(super) filter: Option<String>,
    pub(super) cgroup: Option<Arc<Cgroup>>,
}

impl Event {
    /// Reads a list of events and groups, with commas between them.
    pub fn parse_list(list: &str) -> Result<Vec<Self>, Error> {
        let cores = pmu::of_hybrid_cores();
        let mut events = Vec::new();
        for item in split(list) {
            let group = item.strip_prefix('{').and_then(|group| group.rsplit_once('}'));
            let (members, shared) = group.unwrap_or((item, ""));
            let shared = if shared.is_empty() { Some("") } else { shared.strip_prefix(':') };
            let shared = shared.filter(|it| are_modifiers(it)).ok_or_else(|| unknown(item))?;
            let first = events.len();
            for spelling in split(members).flat_map(|it| for_each_core(it, &cores)) {
                events.extend(Self::parse(&spelling)?);
            }
            for (index, event) in events[first..].iter_mut().enumerate() {
                event.is_member = group.is_some() && index > 0;
                event.modifiers.push_str(shared);
            }
        }
        Ok(events)
    }

    /// Only wildcards give more than one.
    fn parse(spelling: &str) -> Result<Vec<Self>, Error> {
        let (base, modifiers) = match spelling.rfind(['/', ':']) {
            Some(at) if are_modifiers(&spelling[at + 1..]) => {
                (spelling[..=at].trim_end_matches(':'), &spelling[at + 1..])
            }
            _ => (spelling, ""),
        };
        let with_terms = base.strip_suffix('/').and_then(|base| base.split_once('/'));
        let (name, terms) = with_terms.unwrap_or((base, ""));
        let (terms, for_pmu) = Terms::parse(terms)?;
        let named = |event| Self { base: base.into(), ..event };
        let events = match (Self::generic(name), name.split_once(':')) {
            _ if name.contains(['{', '}']) => {
                return Err(Error::Usage(format!(
                    "the braces in `{spelling}` do not make a group"
                )));
            }
            (None, None) if with_terms.is_some() => {
                vec![named(pmu::event(name, &for_pmu.join(","))?)]
            }
            _ if !for_pmu.is_empty() => {
                let (term, known) = (for_pmu[0], terms::NAMES);
                return Err(Error::Usage(format!("{name} has no term `{term}`; it has {known}")));
            }
            (Some(event), _) => vec![named(event)],
            (None, Some((system, name))) if Self::generic(system).is_none() => {
                Tracepoint::find(system, name)?.into_iter().map(Self::of_tracepoint).collect()
            }
            _ => return Err(unknown(spelling)),
        };
        let complete = |event| Self { modifiers: modifiers.into(), terms: terms.clone(), ..event };
        Ok(events.into_iter().map(complete).collect())
    }

    /// The event, if this kernel has it and lets us sample it in kernel mode.
    pub fn if_allowed(spelling: &str) -> Option<Self> {
        let event = Self::parse(spelling).ok()?.pop()?;
        let Self { kind, config, .. } = event;
        let fields = if event.tracepoint.is_some() { field::RAW } else { 0 };
        let attr =
            EventAttr { kind, config, fields, flags: flag::DISABLED, ..EventAttr::default() };
        sys::open_event(&attr, Subject::Thread(0), -1, None).is_ok().then_some(event)
    }

    /// A hit must pass every filter.
    pub fn add_filter(&mut self, filter: &str) -> Result<(), Error> {
        if self.tracepoint.is_none() {
            let name = self.name();
            return Err(Error::Usage(format!(
                "{name} is no tracepoint, and cannot have a filter; give it an -e of its own"
            )));
        }
        let both = |earlier| format!("({earlier}) && ({filter})");
        self.filter = Some(self.filter.take().map_or(filter.into(), both));
        Ok(())
    }

    pub fn confine(&mut self, cgroup: &str) -> Result<(), Error> {
        cgroup::open(cgroup).map(|cgroup| self.cgroup = Some(cgroup.into()))
    }

    fn of_tracepoint(tracepoint: Tracepoint) -> Self {
        let base = format!("{}:{}", tracepoint.system, tracepoint.name);
        Self { base, tracepoint: Some(tracepoint.clone()), ..Self::of(TRACEPOINT, tracepoint.id) }
    }

    fn of(kind: u32, config: u64) -> Self {
        Self { kind, config: [config, 0, 0], ..Self::default() }
    }

    fn generic(name: &str) -> Option<Self> {
        let name = ALIASES.iter().find(|(alias, _)| *alias == name).map_or(name, |(_, name)| name);
        let known = event_name::generic().find(|(known, ..)| known == name);
        let raw = || Some((RAW, pmu::raw_code(name)?));
        let (kind, config) = known.map(|(_, kind, config)| (kind, config)).or_else(raw)?;
        Some(Self::of(kind, config))
    }

    pub fn cycles() -> Self {
        Self { base: "cycles".into(), ..Self::of(HARDWARE, 0) }
    }

    pub(super) fn dummy() -> Self {
        let mut dummy =
            Self { base: "dummy".into(), modifiers: "u".into(), ..Self::of(SOFTWARE, DUMMY) };
        dummy.terms.rate = Some(Rate::Period(1));
        dummy
    }

    pub(super) fn needs_counter(&self) -> bool {
        ![SOFTWARE, TRACEPOINT].contains(&self.kind)
    }

    /// Each of its samples has the counts of its whole group.
    pub(super) fn reads_counters(&self) -> bool {
        self.modifiers.contains('S')
    }

    pub(super) fn is_cycles(&self) -> bool {
        (self.kind, self.config[0]) == (HARDWARE, 0)
    }

    /// Its fallback, `cpu-clock`, which has no `precise_ip`.
    pub(super) fn as_clock(&self) -> Self {
        let modifiers = self.modifiers.replace(['p', 'P'], "");
        let (kind, config, cpus) = (SOFTWARE, [0; 3], None);
        Self { base: "cpu-clock".into(), modifiers, kind, config, cpus, ..self.clone() }
    }

    pub(super) fn name(&self) -> String {
        let modifiers = self.modifiers.replace('S', "");
        let is_joined = modifiers.is_empty() || self.base.ends_with('/');
        let spelled = || format!("{}{}{modifiers}", self.base, if is_joined { "" } else { ":" });
        self.terms.name.clone().unwrap_or_else(spelled)
    }

    /// The flags that its modifiers ask for.
    pub(super) fn flags(&self) -> u64 {
        let has = |letter| self.modifiers.contains(letter);
        let others = |set: &[(char, u64)]| -> u64 {
            let any = set.iter().any(|&(letter, _)| has(letter));
            set.iter().filter(|&&(letter, _)| any && !has(letter)).map(|(_, flag)| flag).sum()
        };
        let precision = if has('P') { 3 } else { self.modifiers.matches('p').count().min(3) };
        let idle = if has('I') { flag::EXCLUDE_IDLE } else { 0 };
        others(&LEVELS) | others(&MACHINES) | idle | (precision as u64) << flag::PRECISE_SHIFT
    }
}

fn are_modifiers(text: &str) -> bool {
    text.chars().all(|letter| MODIFIERS.contains(letter))
}

/// At the commas outside of slashes and braces.
fn split(list: &str) -> impl Iterator<Item = &str> {
    let (mut in_terms, mut in_group) = (false, false);
    list.split(move |c| {
        in_terms ^= c == '/';
        in_group = c == '{' || in_group && c != '}';
        c == ',' && !in_terms && !in_group
    })
}

/// On a hybrid processor the raw type opens only on the big cores. As in perf, a raw event becomes
/// one event for each kind of core, since the same code may count different things on them.
fn for_each_core(spelling: &str, cores: &[String]) -> Vec<String> {
    let (code, modifiers) = spelling.split_once(':').unwrap_or((spelling, ""));
    let raw = pmu::raw_code(code).map(|_| format!("{code}/{modifiers}"));
    match raw.as_deref().or(spelling.strip_prefix("cpu/")).filter(|_| !cores.is_empty()) {
        Some(terms) => cores.iter().map(|core| format!("{core}/{terms}")).collect(),
        None => vec![spelling.into()],
    }
}

fn unknown(spelling: &str) -> Error {
    let names = event_name::generic().filter(|&(_, kind, _)| [HARDWARE, SOFTWARE].contains(&kind));
    let mut names: Vec<_> = names.map(|(name, kind, _)| (kind, name)).collect();
    names.sort();
    let names: Vec<_> = names.into_iter().map(|(_, name)| name).collect();
    Error::Usage(format!(
        "there is no event `{spelling}`; choose a cache event such as LLC-load-misses, rHEX, \
         PMU/TERMS/, SYSTEM:TRACEPOINT or one of {}, with any of the modifiers :{MODIFIERS}",
        names.join(", ")
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The numbers are those of the perf_event_open manual.
    #[test]
    fn reads_each_kind_of_event() {
        let events = Event::parse_list("cs,instructions:u,r1a8:ppG,dTLB-store-misses:kI").unwrap();
        let found: Vec<_> = events.iter().map(|e| (e.kind, e.config[0], e.flags())).collect();
        let expected = [(1, 3, 0), (0, 1, 0x60), (4, 0x1a8, 0x9_0000), (3, 0x1_0103, 0xd0)];
        assert_eq!(found, expected);
        assert_eq!(events[2].name(), "r1a8:ppG");
    }

    #[test]
    fn a_group_shares_its_modifiers_and_an_event_keeps_its_terms() {
        let events =
            Event::parse_list("{cs/period=7,name=a/,faults:I}:u,task-clock/freq=9/k").unwrap();
        let found: Vec<_> = events.iter().map(|e| (e.name(), e.is_member, e.terms.rate)).collect();
        let expected = [
            ("a".into(), false, Some(Rate::Period(7))),
            ("faults:Iu".into(), true, None),
            ("task-clock/freq=9/k".into(), false, Some(Rate::Frequency(9))),
        ];
        assert_eq!(found, expected);
    }

    #[test]
    fn refuses_what_is_no_event() {
        for spelling in [
            "",
            "cycle",
            "cycles:x",
            "r",
            "{cycles,cs",
            "{cs}u",
            "{{cs}}",
            "{}",
            "cs/x=1/",
            "cs/freq=0/",
            "cs,",
            "cpu/event=1",
            "é:",
        ] {
            assert!(matches!(Event::parse_list(spelling), Err(Error::Usage(_))), "{spelling}");
        }
    }
}
