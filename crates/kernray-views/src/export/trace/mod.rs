//! Timed regions or intervals as trace events in JSON, which Perfetto and other timeline viewers read.

mod intervals;

use std::collections::BTreeMap;
use std::io::{self, Write};

use kernray_model::query::Selection;
use kernray_model::{Recording, Span, Task};
use serde_json::json;

pub use self::intervals::require;
use super::push_thousandths;
use crate::text::escaped;

/// Spans of one task, or of one CPU if they have no task.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Track {
    Task { pid: i32, tid: i32 },
    Cpu(i32),
}

/// A span as it is drawn, in nanoseconds.
struct Slice<'a> {
    span: &'a Span,
    start: u64,
    length: u64,
    inner: Vec<usize>,
}

pub fn write(out: &mut dyn Write, selection: &Selection) -> io::Result<()> {
    let recording = &selection.profile.recording;
    if recording.has_intervals() {
        return intervals::write(out, selection);
    }
    let mut tracks = BTreeMap::<_, Vec<_>>::new();
    for span in selection.spans() {
        let Task { pid, tid, cpu, .. } = span.task;
        let track = if tid < 0 { Track::Cpu(cpu) } else { Track::Task { pid: pid.max(0), tid } };
        tracks.entry(track).or_default().push(span);
    }
    // All of an event up to its length.
    let heads: Vec<_> = (recording.regions.iter())
        .map(|region| {
            let (name, unit) = (json!(escaped(&region.name)), json!(region.unit));
            format!(",\n{{\"ph\":\"X\",\"name\":{name},\"args\":{{\"unit\":{unit},\"length\":")
        })
        .collect();

    // CPUs are shown as the threads of a process that no task is in.
    let tasks = tracks.keys().filter_map(|track| match *track {
        Track::Task { pid, tid } => Some(i64::from(pid.max(tid))),
        Track::Cpu(_) => None,
    });
    let spare = tasks.max().unwrap_or(0) + 1;
    start(out, spare)?;
    let mut text = Vec::new();
    for (track, spans) in tracks {
        let (pid, tid, name) = match track {
            Track::Cpu(cpu) => (spare, spare + i64::from(cpu.max(0)), format!("CPU {cpu}")),
            Track::Task { pid, tid } => {
                (pid.into(), tid.into(), recording.comms[spans[spans.len() - 1].task.comm].clone())
            }
        };
        name_thread(out, pid, tid, &name)?;
        for (span, start, length) in nested(recording, &spans) {
            text.clear();
            let head = &heads[span.region.index()];
            let (count, cpu) = (span.length, span.task.cpu);
            write!(text, r#"{head}{count},"cpu":{cpu}}},"pid":{pid},"tid":{tid},"ts":"#)?;
            push_thousandths(&mut text, start);
            text.extend_from_slice(br#","dur":"#);
            push_thousandths(&mut text, length);
            text.push(b'}');
            out.write_all(&text)?;
        }
    }
    writeln!(out, "\n]}}")
}

/// `cpus` is the id of the process whose threads stand for CPUs.
fn start(out: &mut dyn Write, cpus: i64) -> io::Result<()> {
    let cpus =
        json!({ "ph": "M", "name": "process_name", "pid": cpus, "args": { "name": "CPUs" } });
    write!(out, "{{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n{cpus}")
}

fn name_thread(out: &mut dyn Write, pid: i64, tid: i64, name: &str) -> io::Result<()> {
    let name = json!({ "name": escaped(name) });
    let about = json!({ "ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": name });
    write!(out, ",\n{about}")
}

/// One track's spans with their starts and lengths, each before those inside it.
///
/// A viewer drops a span that sticks out of another. That would be common, since starts come from a
/// coarse clock and lengths lack the cost of timing. So spans are moved just enough to fit.
fn nested<'a>(recording: &Recording, spans: &[&'a Span]) -> Vec<(&'a Span, u64, u64)> {
    let (mut slices, mut outermost) = (Vec::<Slice>::new(), Vec::<usize>::new());
    for &span in spans {
        // A span ends after those inside it. If one was lost, its inner ones began too early.
        let is_inside =
            |&&at: &&usize| slices[at].span.depth > span.depth && slices[at].start >= span.time;
        let count = outermost.iter().rev().take_while(is_inside).count();
        let inner = outermost.split_off(outermost.len() - count);
        let length = recording.regions[span.region].nanoseconds(span.length as f64);
        let length = length.map_or(span.length, |length| length.round() as u64);
        outermost.push(slices.len());
        slices.push(Slice { span, start: span.time, length, inner });
    }
    outermost.sort_by_key(|&at| slices[at].start);
    fit(&mut slices, &outermost, 0, u64::MAX);

    let mut drawn = Vec::with_capacity(slices.len());
    outermost.reverse();
    let mut waiting = outermost;
    while let Some(at) = waiting.pop() {
        let Slice { span, start, length, .. } = slices[at];
        let inner = std::mem::take(&mut slices[at].inner);
        drawn.push((span, start, length));
        fit(&mut slices, &inner, start, start + length);
        waiting.extend(inner.iter().rev());
    }
    drawn
}

/// Puts slices one after another between two times. They are cut only if they cannot all fit.
fn fit(slices: &mut [Slice], which: &[usize], mut earliest: u64, end: u64) {
    let mut needed: u128 = which.iter().map(|&at| u128::from(slices[at].length)).sum();
    for &at in which {
        let slice = &mut slices[at];
        let latest = u128::from(end).saturating_sub(needed) as u64;
        needed -= u128::from(slice.length);
        slice.start = slice.start.min(latest).max(earliest);
        slice.length = slice.length.min(end - slice.start);
        earliest = slice.start + slice.length;
    }
}

#[cfg(test)]
mod tests {
    use kernray_model::Region;

    use super::*;

    /// From each span's depth, start and length, in the order of their ends.
    fn drawn(spans: &[(u32, u64, u64)]) -> Vec<(u64, u64)> {
        let region = Region { name: "r".into(), unit: "cycles", ..Region::default() };
        let recording = Recording { regions: vec![region], ..Recording::default() };
        let span = |&(depth, time, length)| Span { depth, time, length, ..Span::default() };
        let spans: Vec<_> = spans.iter().map(span).collect();
        let drawn = nested(&recording, &Vec::from_iter(&spans));
        drawn.into_iter().map(|(_, start, length)| (start, start + length)).collect()
    }

    #[test]
    fn spans_that_fit_stay_where_they_were() {
        assert_eq!(drawn(&[(1, 12, 3), (0, 10, 9), (0, 30, 1)]), [(10, 19), (12, 15), (30, 31)]);
    }

    #[test]
    fn inner_spans_move_back_rather_than_stick_out() {
        assert_eq!(drawn(&[(1, 14, 4), (1, 19, 4), (0, 10, 10)]), [(10, 20), (12, 16), (16, 20)]);
    }

    #[test]
    fn without_a_clock_spans_lie_end_to_end() {
        assert_eq!(drawn(&[(0, 0, 5), (1, 0, 2), (0, 0, 3)]), [(0, 5), (5, 8), (5, 7)]);
    }

    #[test]
    fn a_lost_spans_inner_ones_are_not_taken_by_the_next() {
        assert_eq!(drawn(&[(1, 10, 2), (0, 50, 5)]), [(10, 12), (50, 55)]);
    }

    #[test]
    fn the_largest_numbers_do_not_overflow() {
        let most = u64::MAX;
        assert_eq!(drawn(&[(0, most, most), (0, most, most)]), [(0, most), (most, most)]);
    }
}
