//! Takes labels and payloads from samples, for the commands that ask for them.

use kernray_model::{
    DATA_ADDRESS, Detail, Event, EventId, INTERRUPTS, LabelsId, PayloadId, Tally, Value,
};

use super::abi::{field, misc};
use super::sample::RawSample;
use super::scan::Scan;
use super::stack::Locator;
use crate::tracepoint::{Field, Format, Label};

/// A payload's whole text.
const TRACE: &str = "trace";

enum Source<'a> {
    Field(&'a Label),
    Trace,
    /// A payload's flags, whose lowest bit is set if interrupts were off.
    Interrupts(Field),
    DataAddress,
}

fn sources(scan: &Scan, event: usize) -> Vec<(String, Source<'_>)> {
    let mut sources = Vec::new();
    if let Some(format) = scan.format(event) {
        sources
            .extend(format.labels().iter().map(|label| (label.name.clone(), Source::Field(label))));
        sources.push((TRACE.into(), Source::Trace));
        sources.extend(
            format.field("common_flags").map(|it| (INTERRUPTS.into(), Source::Interrupts(it))),
        );
    }
    if scan.attrs.list()[event].has(field::ADDR) {
        sources.push((DATA_ADDRESS.into(), Source::DataAddress));
    }
    sources
}

pub fn names(scan: &Scan, event: usize) -> Vec<String> {
    sources(scan, event).into_iter().map(|(name, _)| name).collect()
}

pub struct Labeller<'a> {
    scan: &'a Scan,
    events: Vec<Plan<'a>>,
    pub keeps_payloads: bool,
    keeps_code: bool,
}

struct Plan<'a> {
    format: Option<&'a Format>,
    sources: Vec<(String, Source<'a>)>,
    /// Each as the user spelled it, with its source.
    wanted: Vec<(String, usize)>,
}

impl<'a> Labeller<'a> {
    /// `None` if there is nothing to take.
    pub fn new(scan: &'a Scan, events: &[Event], detail: &Detail) -> Option<Self> {
        let plan = |(index, event): (usize, &Event)| {
            let sources = sources(scan, index);
            // These two are none of its fields, so they must be asked for by name.
            let unasked = event.labels.iter().filter(|&name| {
                detail.labels.all
                    && ![TRACE, INTERRUPTS].contains(&&**name)
                    && !detail.labels.names.contains(name)
            });
            let find = |name: &String| Some((name.clone(), event.find_label(name)?));
            let wanted = unasked.chain(&detail.labels.names).filter_map(find).collect();
            Plan { format: scan.format(index).map(|format| &**format), sources, wanted }
        };
        let events: Vec<_> = events.iter().enumerate().map(plan).collect();
        let keeps_payloads =
            detail.timeline && detail.payloads && events.iter().any(|plan| plan.format.is_some());
        let keeps_code = detail.payload_code
            && events.iter().any(|plan| plan.format.is_some_and(Format::has_code));
        let is_needed =
            keeps_payloads || keeps_code || events.iter().any(|plan| !plan.wanted.is_empty());
        is_needed.then_some(Self { scan, events, keeps_payloads, keeps_code })
    }

    pub fn take(
        &self,
        event: EventId,
        raw: &RawSample,
        locator: &Locator,
        tally: &mut Tally,
    ) -> (LabelsId, PayloadId) {
        let Plan { format, sources, wanted } = &self.events[event.index()];
        let traced = format.zip(raw.payload(&self.scan.attrs.list()[event.index()]));
        let frame = |address| locator.leaf(misc::KERNEL, address);
        let keep = |tally: &mut Tally| {
            let (format, payload) = traced?;
            Some(tally.payload(payload, format.code(payload).filter_map(frame)))
        };
        let payload = self.keeps_payloads.then(|| keep(tally)).flatten().unwrap_or_default();
        if let Some((format, payload)) = traced.filter(|_| self.keeps_code) {
            tally.payload(&[], format.code(payload).filter_map(frame));
        }
        if wanted.is_empty() {
            return (LabelsId::default(), payload);
        }
        let mut value = |source: &Source| match source {
            Source::Field(label) => traced.and_then(|(format, payload)| {
                format.value(label, payload, |address| Some(Value::Code(frame(address)?.unpack())))
            }),
            Source::Trace => Some(Value::Trace(event, keep(tally)?)),
            Source::Interrupts(flags) => {
                Some(Value::of_interrupts(flags.number(traced?.1)? & 1 == 1))
            }
            Source::DataAddress => Some(Value::Hex(raw.data_address)),
        };
        let labels =
            wanted.iter().filter_map(|(name, at)| Some((&**name, value(&sources[*at].1)?)));
        let labels: Vec<_> = labels.collect();
        (tally.labels(labels), payload)
    }
}
