//! Events as `-e` spells them.

use kernray_formats::perf::abi::flag;
use kernray_formats::perf::event_name::{self, HARDWARE, RAW, SOFTWARE, TRACEPOINT};

use super::tracepoint::Tracepoint;
use super::{Error, pmu};

const ALIASES: [(&str, &str); 5] = [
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
}

impl Event {
    /// Reads a list of events with commas between them.
    pub fn parse_list(list: &str) -> Result<Vec<Self>, Error> {
        let mut in_terms = false;
        let ends_event = |c| {
            in_terms ^= c == '/';
            c == ',' && !in_terms
        };
        let cores = pmu::of_hybrid_cores();
        let spellings = list.split(ends_event).flat_map(|it| for_each_core(it, &cores));
        spellings.map(|spelling| Self::parse(&spelling)).collect()
    }

    fn parse(spelling: &str) -> Result<Self, Error> {
        let are_modifiers = |text: &str| text.chars().all(|c| "ukhHGIpP".contains(c));
        let (base, modifiers) = match spelling.rfind(['/', ':']) {
            Some(at) if are_modifiers(&spelling[at + 1..]) => {
                (spelling[..=at].trim_end_matches(':'), &spelling[at + 1..])
            }
            _ => (spelling, ""),
        };
        let event = match (base.split_once('/'), base.split_once(':')) {
            _ if base.starts_with('{') => {
                let advice = "groups cannot be recorded; list the events without the braces";
                return Err(Error::Usage(advice.into()));
            }
            (Some((pmu, terms)), _) if terms.ends_with('/') => {
                pmu::event(pmu, terms.trim_end_matches('/'))?
            }
            (None, Some((system, name))) if Self::generic(system).is_none() => {
                let tracepoint = Tracepoint::find(system, name)?;
                let event = Self::of(TRACEPOINT, tracepoint.id);
                Self { tracepoint: Some(tracepoint), ..event }
            }
            _ => Self::generic(base).ok_or_else(|| unknown(spelling))?,
        };
        Ok(Self { base: base.into(), modifiers: modifiers.into(), ..event })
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

    pub(super) fn is_cycles(&self) -> bool {
        (self.kind, self.config[0]) == (HARDWARE, 0)
    }

    /// Its fallback, `cpu-clock`, which has no `precise_ip`.
    pub(super) fn as_clock(&self) -> Self {
        let modifiers = self.modifiers.replace(['p', 'P'], "");
        Self { base: "cpu-clock".into(), modifiers, ..Self::of(SOFTWARE, 0) }
    }

    pub(super) fn name(&self) -> String {
        let is_joined = self.modifiers.is_empty() || self.base.ends_with('/');
        format!("{}{}{}", self.base, if is_joined { "" } else { ":" }, self.modifiers)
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
         PMU/TERMS/, SYSTEM:TRACEPOINT or one of {}, with any of the modifiers :ukhHGIpP",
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
    fn refuses_what_is_no_event() {
        for spelling in ["", "cycle", "cycles:x", "r", "{cycles,cs}", "cs,", "cpu/event=1", "é:"] {
            assert!(matches!(Event::parse_list(spelling), Err(Error::Usage(_))), "{spelling}");
        }
    }
}
