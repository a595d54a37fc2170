//! The loop that takes the samples of all guests.

use std::io::Write;
use std::thread;
use std::time::{Duration, Instant};

use kernray_model::Role;
use kernray_symbols::live::GuestFiles;

use super::Vmm;
use super::guest::Guest;
use super::output::GuestStream;
use super::tracer::{Tracer, TracerProcess};
use super::vmm_stack::Programs;
use crate::vm::schedule::Schedule;
use crate::vm::{End, Error, Limits, Outcome, Pauses, Result, Session, Settings};

/// How often the limits are checked between samples, and the streams written.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// What all guests are sampled with.
pub struct Shared<'a> {
    pub tracer: Tracer<'a>,
    pub schedule: Schedule,
    pub programs: Programs,
    pub start: Instant,
}

pub fn run(
    process: TracerProcess,
    vmms: Vec<(Vmm, GuestFiles)>,
    settings: Settings,
) -> Result<Outcome> {
    let Settings { mut out, limits, tell, cache } = settings;
    let is_alone = vmms.len() == 1;
    let teller = |(vmm, _): &(Vmm, _)| {
        let prefix = if is_alone { String::new() } else { format!("{}: ", Role::Guest(vmm.pid)) };
        move |text: &str| tell(&format!("{prefix}{text}"))
    };
    let tellers: Vec<_> = vmms.iter().map(teller).collect();
    let mut guests = Vec::new();
    for ((vmm, guest), tell) in vmms.into_iter().zip(&tellers) {
        let stream = GuestStream::new(&vmm, is_alone);
        let session = Session { guest, out: Box::new(stream.writer()), limits, tell };
        guests.push(Guest::new(vmm, session, stream)?);
    }

    let start = Instant::now();
    let tracer = Tracer { process, is_over: &|| limits.reached(start).is_some() };
    let (schedule, programs) = (Schedule::new(limits.period(), start), Programs::new(cache));
    let mut shared = Shared { tracer, schedule, programs, start };
    let mut most_vcpus = 1;
    let end = match sample_until(limits, &mut guests, &mut shared, &mut out, &mut most_vcpus) {
        Err(Error::Interrupted) => limits.reached(start).unwrap_or(End::Interrupted),
        end => end.unwrap_or_else(End::Failed),
    };
    let (elapsed, Shared { tracer, schedule, .. }) = (start.elapsed(), shared);
    drop(tracer);

    if let Some((text, guest)) = schedule.warning(limits.frequency).zip(guests.first_mut()) {
        guest.warn(&text)?;
    }
    let mut samples = 0;
    for guest in guests {
        let (count, mut stream) = guest.finish()?;
        stream.write_to(&mut out)?;
        samples += count;
    }
    let for_each_vcpu = |it: Pauses| Pauses { percent: it.percent / most_vcpus as f64, ..it };
    Ok(Outcome {
        end,
        samples,
        instructions: 0,
        elapsed,
        pauses: schedule.pauses(elapsed).map(for_each_vcpu),
    })
}

fn sample_until(
    limits: Limits,
    guests: &mut [Guest],
    shared: &mut Shared,
    out: &mut dyn Write,
    most_vcpus: &mut usize,
) -> Result<End> {
    let (is_alone, mut written) = (guests.len() == 1, Instant::now());
    while guests.iter().any(|guest| !guest.has_ended) {
        thread::sleep(
            shared.schedule.due.saturating_duration_since(Instant::now()).min(POLL_INTERVAL),
        );
        if let Some(end) = limits.reached(shared.start) {
            return Ok(end);
        }
        if Instant::now() >= shared.schedule.due {
            for guest in guests.iter_mut().filter(|guest| !guest.has_ended) {
                match guest.sample(shared) {
                    Err(Error::Unsupported(why)) if !is_alone => {
                        guest.has_ended = true;
                        guest.warn(&why)?;
                    }
                    result => result?,
                }
            }
            *most_vcpus =
                guests.iter().map(|it| it.vcpus.found.len()).sum::<usize>().max(*most_vcpus);
            shared.schedule.advance(Instant::now());
        }
        if written.elapsed() >= POLL_INTERVAL {
            guests.iter_mut().try_for_each(|guest| guest.stream.write_to(out))?;
            written = Instant::now();
        }
    }
    Ok(End::GuestEnded)
}
