//! Finds the event that `--event` names.

use anyhow::Result;
use itertools::Itertools;
use kernray_model::{EventId, Recording};

use crate::exit::usage;

pub fn sampled(recording: &Recording) -> Vec<EventId> {
    let is_sampled = |&event: &EventId| recording.samples_of(event).next().is_some();
    (0..recording.events.len()).map(EventId::from).filter(is_sampled).collect()
}

pub fn list(recording: &Recording, events: &[EventId]) -> String {
    events.iter().map(|&event| &*recording.events[event].name).join(", ")
}

/// `cycles` also stands for `cycles:ppp` and `cycles/freq=99/`.
pub fn find(recording: &Recording, wanted: &str) -> Result<EventId> {
    let sampled = sampled(recording);
    let rest = |event: EventId| recording.events[event].name.strip_prefix(wanted);
    let is_modified = |&&event: &&EventId| rest(event).is_some_and(|it| it.starts_with([':', '/']));
    let exact = sampled.iter().find(|&&event| rest(event) == Some(""));
    // A made event may have only incomplete intervals, and then its note says why.
    let made = || recording.events.iter().position(|it| it.name == wanted && it.interval.is_some());
    exact
        .or_else(|| sampled.iter().find(is_modified))
        .copied()
        .or_else(|| made().map(EventId::from))
        .ok_or_else(|| {
            let others = list(recording, &sampled);
            usage(format!("no sample is of event `{wanted}`; choose from {others}"))
        })
}
