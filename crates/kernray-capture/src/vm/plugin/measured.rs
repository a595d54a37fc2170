//! Writes the calls and the stretches with interrupts off that the plugin has measured.

use kernray_formats::stream::Exact;
use kernray_formats::stream::wire::{Calls, NoteKind, Region, Span, Unit};
use kernray_model::words::{first_few, grouped};
use kernray_symbols::live::Watched;

use super::wire::{Function, Measured, SingleCall, Stretches};
use crate::vm::{Recorder, Result};

const NAMES_SHOWN: usize = 5;

/// The plugin's times count from `started`.
pub fn record(
    Measured { functions, calls, stretches }: Measured,
    watched: &Watched,
    recorder: &mut Recorder,
    started: u64,
) -> Result<()> {
    let is_called = |span| functions.binary_search_by_key(&span, |it| it.span).is_ok();
    let uncalled = (0..).zip(&watched.spans).filter(|(span, _)| !is_called(*span));
    let uncalled = Vec::from_iter(uncalled.map(|(_, (_, name))| name));
    if !uncalled.is_empty() {
        let kind = if functions.is_empty() { NoteKind::Warning } else { NoteKind::Info };
        let names = first_few(&uncalled, NAMES_SHOWN);
        recorder.note(kind, &format!("the guest made no call of {names}"))?;
    }
    if functions.iter().any(|function| !function.lengths.is_empty()) {
        let text = format!(
            "the figures cover every call, but --time and the trace export see only {}",
            grouped(calls.len() as u64)
        );
        recorder.note(NoteKind::Info, &text)?;
    }
    let started = recorder.stream_time(started);
    recorder.write(|writer| {
        for Function { span, address, callers, lengths, returned, interrupted, left_out } in
            functions
        {
            let Some((_, name)) = watched.spans.get(span as usize) else { continue };
            let (region, called) = (span.into(), callers.iter().map(|it| it.1).sum::<u64>());
            writer.region(&Region {
                id: region,
                unit: Unit::Instructions,
                name,
                ..Region::default()
            })?;
            writer.exact(&Exact::Census {
                region,
                unfinished: called - returned,
                interrupted,
                left_out,
            })?;
            for (caller, count) in callers {
                writer.calls(&Calls { function: address, caller, count, ..Calls::default() })?;
            }
            for ((cpu, length), count) in lengths {
                writer.exact(&Exact::Lengths { cpu, region, length, count })?;
            }
        }
        for SingleCall { span, cpu, time, length, depth } in calls {
            let (region, time) = (span.into(), started + time);
            writer.span(&Span { cpu, time, region, length, depth, ..Span::default() })?;
        }
        stretches.into_iter().try_for_each(|Stretches { began, ended, count, total, longest }| {
            writer.exact(&Exact::InterruptsOff { began, ended, count, total, longest })
        })
    })
}
