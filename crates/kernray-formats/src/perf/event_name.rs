//! Names an event from its attributes, in the spelling that perf's `-e` takes.

use kernray_model::Trigger;

use super::abi::flag;
use super::attr::Attr;

pub const HARDWARE: u32 = 0;
pub const SOFTWARE: u32 = 1;
pub const TRACEPOINT: u32 = 2;
const CACHE: u32 = 3;
pub const RAW: u32 = 4;
const BREAKPOINT: u32 = 5;

const HARDWARE_NAMES: &str = "cycles instructions cache-references cache-misses branches branch-misses \
    bus-cycles stalled-cycles-frontend stalled-cycles-backend ref-cycles";
const SOFTWARE_NAMES: &str = "cpu-clock task-clock page-faults context-switches cpu-migrations minor-faults \
    major-faults alignment-faults emulation-faults dummy bpf-output cgroup-switches";
const CACHES: &str = "L1-dcache L1-icache LLC dTLB iTLB branch node";

pub(super) fn name(attr: &Attr) -> String {
    let base = match attr.kind {
        TRACEPOINT => return format!("tracepoint {}", attr.config),
        RAW => Some(format!("raw {:#x}", attr.config)),
        BREAKPOINT => Some("breakpoint".into()),
        // On hybrid processors the upper half says which kind of core counts.
        kind => generic_name(kind, attr.config & 0xffff_ffff),
    };
    base.unwrap_or_else(|| format!("type {} config {:#x}", attr.kind, attr.config))
        + &modifiers(attr)
}

/// The name, type and config of each event that is the same on every processor.
pub fn generic() -> impl Iterator<Item = (String, u32, u64)> {
    let plain = (0..12).flat_map(|config| [(HARDWARE, config), (SOFTWARE, config)]);
    let caches = (0..7 * 3 * 2).map(|n| (CACHE, (n % 7) | (n / 7 % 3) << 8 | (n / 21) << 16));
    let named = |(kind, config)| Some((generic_name(kind, config)?, kind, config));
    plain.chain(caches).filter_map(named)
}

fn generic_name(kind: u32, config: u64) -> Option<String> {
    let nth = |names: &'static str, index: u64| names.split(' ').nth(index as usize);
    match kind {
        HARDWARE => nth(HARDWARE_NAMES, config).map(String::from),
        SOFTWARE => nth(SOFTWARE_NAMES, config).map(String::from),
        CACHE => nth(CACHES, config & 0xff).and_then(|cache| {
            let operations = if config >> 16 == 0 {
                "loads stores prefetches"
            } else {
                "load-misses store-misses prefetch-misses"
            };
            Some(format!("{cache}-{}", nth(operations, config >> 8 & 0xff)?))
        }),
        _ => None,
    }
}

fn modifiers(attr: &Attr) -> String {
    let included = |levels: &[(u64, char)]| -> String {
        levels
            .iter()
            .filter(|(excluded, _)| !attr.is(*excluded))
            .map(|(_, letter)| letter)
            .collect()
    };
    let mut letters = String::new();
    if attr.is(flag::EXCLUDE_KERNEL | flag::EXCLUDE_USER | flag::EXCLUDE_HV) {
        letters += &included(&[
            (flag::EXCLUDE_KERNEL, 'k'),
            (flag::EXCLUDE_USER, 'u'),
            (flag::EXCLUDE_HV, 'h'),
        ]);
    }
    letters += &"p".repeat((attr.flags >> flag::PRECISE_SHIFT & 3) as usize);
    // Leaving guests out is the default, and goes without saying.
    if attr.is(flag::EXCLUDE_HOST) && !attr.is(flag::EXCLUDE_GUEST) {
        letters.push('G');
    }
    if letters.is_empty() { letters } else { format!(":{letters}") }
}

pub(super) fn trigger(attr: &Attr) -> Trigger {
    match (attr.kind, attr.config) {
        (SOFTWARE, 0 | 1) => Trigger::Clock,
        (SOFTWARE, _) => Trigger::Software,
        (TRACEPOINT, _) => Trigger::Tracepoint,
        _ => Trigger::Counter,
    }
}

/// What the event's period counts.
pub(super) fn unit(attr: &Attr) -> &'static str {
    match (attr.kind, attr.config & 0xffff_ffff) {
        (SOFTWARE, 0 | 1) => "nanoseconds",
        (HARDWARE, 0 | 6..=9) => "cycles",
        (HARDWARE, 1) => "instructions",
        _ => "events",
    }
}
