//! Finds the event that `--event` names.

use anyhow::Result;
use itertools::Itertools;
use kernray_model::{EventId, IntervalKind, Recording};

use crate::exit::usage;
use crate::output;

pub fn sampled(recording: &Recording) -> Vec<EventId> {
    let mut is_sampled = vec![false; recording.events.len()];
    recording.samples.iter().for_each(|sample| is_sampled[sample.event.index()] = true);
    is_sampled.into_iter().positions(|it| it).map(EventId::from).collect()
}

pub fn list(recording: &Recording, events: &[EventId]) -> String {
    events.iter().map(|&event| &*recording.events[event].name).join(", ")
}

/// `cycles` also stands for `cycles:ppp` and `cycles/freq=99/`, and `sched` for its first tracepoint.
pub fn find(recording: &Recording, wanted: &str) -> Result<EventId> {
    let sampled = sampled(recording);
    let rest = |event: EventId| recording.events[event].name.strip_prefix(wanted);
    if let Some(&exact) = sampled.iter().find(|&&event| rest(event) == Some("")) {
        return Ok(exact);
    }
    let is_longer = |&event: &EventId| rest(event).is_some_and(|it| it.starts_with([':', '/']));
    if let [first, others @ ..] = &sampled.iter().copied().filter(is_longer).collect_vec()[..] {
        if !others.is_empty() {
            let (first, others) = (&recording.events[*first].name, list(recording, others));
            output::say(&format!("taking `{wanted}` as {first}; it could also mean {others}"));
        }
        return Ok(*first);
    }
    let unsampled = recording.events.iter().position(|event| event.name == wanted);
    let advice = match unsampled.map(EventId::from) {
        // A made event may have only incomplete intervals, and then its note says why.
        Some(made) if recording.events[made].interval.is_some() => return Ok(made),
        Some(_) if wanted == IntervalKind::VmExitHost.name() => {
            "none of the host's fell in an exit, so record for longer or at a higher rate".into()
        }
        _ if sampled.is_empty() => "there are none of any event, so check --time".into(),
        _ => format!("choose from {}", list(recording, &sampled)),
    };
    Err(usage(format!("no sample is of event `{wanted}`; {advice}")))
}
