//! `--event`, and the events that are made from intervals only when it names them.

use anyhow::Result;
use clap::Args;
use itertools::Itertools;
use kernray_formats::perf::Pairing;
use kernray_model::IntervalKind::{self, *};
use kernray_model::{Detail, Recording};

use super::Needs;
use crate::exit::usage;
use crate::input::Input;
use crate::output;

#[derive(Args)]
pub struct EventOption {
    /// Only this event: a recorded one, or vm-exit, vm-exit-host, off-cpu, wall, lock-wait or irq
    ///
    /// Those are made by pairing recorded events, such as each of a guest's exits with its next
    /// entry. A sample is then an interval, and its period is in nanoseconds.
    #[arg(short, long)]
    event: Option<String>,
}

impl EventOption {
    /// Leaves the input with that event's samples alone. Returns its kind, if it is made.
    pub fn choose(&self, input: &mut Input) -> Result<Option<IntervalKind>> {
        input.only_event.clone_from(&self.event);
        pair(input, self.event.as_deref(), Pairing::default())
    }

    /// The same, for a view that takes the intervals as timed regions.
    pub fn as_regions(&self, input: &mut Input) -> Result<Needs> {
        let regions = match self.choose(input)? {
            None if self.event.is_none() => return Ok(Needs::default()),
            None | Some(VmExitHost) => {
                return Err(usage(
                    "only intervals have a length; try `--event irq` or `lock-wait`",
                ));
            }
            Some(Wall) => {
                return Err(usage(
                    "`wall` cuts running time at each sample, so it has no lengths; try `--event off-cpu`",
                ));
            }
            Some(kind) => kind.keys(),
        };
        let mut detail = Detail { timeline: true, ..Detail::default() };
        regions.iter().for_each(|key| key.require(&mut detail));
        Ok(Needs { detail, regions, ..Needs::default() })
    }

    /// Says which other events could be chosen, unless one was.
    pub fn suggest(&self, recording: &Recording) {
        let kinds = main_kinds(recording);
        if self.event.is_none() && !kinds.is_empty() {
            let options =
                kinds.iter().map(|kind| format!("`--event {}`", kind.name())).join(" or ");
            output::say(&format!("to see the time between this recording's events, add {options}"));
        }
    }
}

pub fn main_kinds(recording: &Recording) -> Vec<IntervalKind> {
    let supported = &recording.header.intervals;
    IntervalKind::MAIN.into_iter().filter(|kind| supported.contains(kind)).collect()
}

/// Has the input make the event of this name, if there is one to make, and those of `pairing`.
pub fn pair(
    input: &mut Input,
    name: Option<&str>,
    mut pairing: Pairing,
) -> Result<Option<IntervalKind>> {
    let is_recorded =
        |kind: &IntervalKind| input.outline().events.iter().any(|it| it.name == kind.name());
    let kind = name.and_then(|name| name.parse().ok()).filter(|kind| !is_recorded(kind));
    if let Some(kind) = kind.filter(|kind| !pairing.kinds.contains(kind)) {
        require(input, kind)?;
        pairing.kinds.push(kind);
    }
    if !pairing.kinds.is_empty() {
        input.pair(pairing)?;
    }
    Ok(kind)
}

/// Fails unless the input has the events that this kind is made from.
pub fn require(input: &Input, kind: IntervalKind) -> Result<()> {
    const EXITS: &str = "kvm stat record";
    if input.outline().header.intervals.contains(&kind) {
        return Ok(());
    }
    let (events, command) = match kind {
        VmExit => ("kvm:kvm_exit and kvm:kvm_entry", EXITS),
        Mmio => ("kvm:kvm_exit, kvm:kvm_entry and kvm:kvm_mmio", EXITS),
        Ioport => ("kvm:kvm_exit, kvm:kvm_entry and kvm:kvm_pio", EXITS),
        Msr => ("kvm:kvm_exit, kvm:kvm_entry and kvm:kvm_msr", EXITS),
        VmExitHost => {
            ("kvm:kvm_exit and kvm:kvm_entry, and samples of time", "kvm stat record -e cycles -g")
        }
        OffCpu | Wall => ("sched:sched_switch, or records of switches", "record --off-cpu"),
        LockWait => (
            "lock:contention_begin and lock:contention_end",
            "record -a -g -e lock:contention_begin,lock:contention_end",
        ),
        Irq => {
            ("the handlers' entries and exits", "record -a -e 'irq:irq_handler_*,irq:softirq_e*'")
        }
    };
    let (file, name) = (&input.name, kind.name());
    Err(usage(format!(
        "{file}: {name} needs every hit of {events}; record with `kernray {command}`"
    )))
}
