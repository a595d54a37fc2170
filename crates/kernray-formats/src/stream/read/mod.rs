//! Reads what one target sent into a [`Recording`].
//!
//! A name or a load may come after the samples that need it, so [`Stream::open`] goes through the
//! records once for those, and [`Stream::read`] again for the samples. Threads share both passes.

mod announcement;
mod boot;
mod cursor;
mod ends;
mod events;
mod functions;
mod guests;
mod kernel;
mod loads;
mod measurements;
mod metadata;
mod part;
mod registry;
mod samples;
mod scan;
mod skim;
mod space;
mod stack;
mod tasks;
#[cfg(test)]
mod tests;
mod tracker;
mod vmm;

use kernray_files::Blob;
use kernray_model::unwind::Unwind;
use kernray_model::{Detail, Event, Recording};

use self::boot::Boot;
use self::measurements::Measurements;
use self::metadata::Metadata;
use self::part::{Part, PartReader};
use crate::{Error, Progress};

const CHUNK_SIZE: usize = 256 << 10;
/// A few frames pass their check by chance in a large file of another kind.
const MIN_FRAMES: u64 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// Frames and `KRAY` lines, among any other text.
    Kray,
    Managarm,
}

pub struct Stream {
    blob: Blob,
    dialect: Dialect,
    metadata: Metadata,
    parts: Vec<Part>,
    outline: Recording,
}

impl Stream {
    /// `None` if nothing in the blob is of this dialect.
    pub fn open(blob: Blob, dialect: Dialect, progress: &Progress) -> Result<Option<Self>, Error> {
        Self::open_in_chunks(blob, dialect, CHUNK_SIZE, progress)
    }

    fn open_in_chunks(
        blob: Blob,
        dialect: Dialect,
        chunk_size: usize,
        progress: &Progress,
    ) -> Result<Option<Self>, Error> {
        let (mut metadata, parts) = scan::scan(&blob, dialect, chunk_size, progress)?;
        if let Some(version) = metadata.other_version {
            return Err(Error::TooNew(version.try_into().unwrap_or(u32::MAX)));
        }
        let Metadata { has_header, plain_samples, framed, stray_bytes, .. } = metadata;
        // Any binary file has small numbers here and there, which pass for Managarm's headers.
        let is_chance = stray_bytes > blob.len() / 2;
        if !has_header && plain_samples == 0 && framed < MIN_FRAMES || is_chance {
            return Ok(None);
        }

        let mut outline = Recording { events: metadata.events.list(), ..Recording::default() };
        metadata.finish(&mut outline);
        Error::at_most_of_each(outline.events.len(), outline.machines.len())?;
        outline.header.facts = facts(&metadata, &outline);
        outline.notes = metadata.notes();
        Ok(Some(Self { blob, dialect, metadata, parts, outline }))
    }

    /// The recording without its samples.
    pub fn outline(&self) -> Recording {
        self.outline.clone()
    }

    /// Whether some samples carry registers and stack bytes in place of their callers, or callers
    /// that are yet to be proved.
    pub fn needs_unwinder(&self) -> bool {
        self.metadata.needs_unwinder
    }

    /// Without an unwinder, a copied stack gives no callers, and the probe's are taken as they are.
    pub fn read(
        &self,
        detail: &Detail,
        unwinder: Option<&dyn Unwind>,
        progress: &Progress,
    ) -> Result<Recording, Error> {
        let totals = self.metadata.events.of_totals(detail.exact);
        let reads_totals = totals.is_some();
        let outline = totals.map_or_else(|| self.outline(), |event| self.outline_of_totals(event));
        let sampled =
            Vec::from_iter(self.parts.iter().filter(|it| it.has_samples && !reads_totals));
        let measured = Vec::from_iter(self.parts.iter().filter(|it| it.has_measurements));
        progress.restart(sampled.iter().chain(&measured).map(|part| part.len()).sum());

        let mut measurements = Measurements::new(&self.metadata, detail, reads_totals, outline);
        let mut reader = self.part_reader(progress);
        for part in measured {
            reader.read(part, false, &mut |item, context| measurements.add(item, &context))?;
        }
        let samples = samples::read(self, &sampled, detail, unwinder, progress)?;
        // Only an unwinder knows more of the early ends than the first pass does.
        let is_as_written = unwinder.is_none() && !reads_totals;
        let ends = if is_as_written { &self.metadata.ends } else { &samples.faults };
        let notes = Vec::from_iter(ends.notes());
        let mut recording = measurements.finish(samples);
        recording.notes.extend(notes);
        Ok(recording)
    }

    fn outline_of_totals(&self, totals: Event) -> Recording {
        let mut outline = Recording { events: vec![totals], ..self.outline() };
        outline.notes.retain(|note| note.samples.unwrap_or(0) == 0);
        outline.header.facts.retain(|(title, _)| *title != "one sample");
        outline
    }

    fn part_reader<'a>(&'a self, progress: &'a Progress) -> PartReader<'a> {
        PartReader { blob: &self.blob, dialect: self.dialect, progress, chunk: Vec::new() }
    }
}

fn facts(metadata: &Metadata, outline: &Recording) -> Vec<(&'static str, String)> {
    let kernels = outline.images.iter().filter(|image| image.is_kernel());
    let kernels = kernels.filter_map(|kernel| {
        let id = kernel.build_id.map(|id| format!("{} {id}", id.kind()));
        let words = [Some(kernel.path.clone()).filter(|path| !path.is_empty()), id];
        words.into_iter().flatten().reduce(|path, id| format!("{path} ({id})"))
    });
    let has_no_rate = metadata.boots.iter().any(Boot::lacks_clock_rate);
    let facts = [
        metadata.boots[0].arch.map(|arch| ("arch", arch.to_string())),
        kernels.reduce(|all, next| all + ", " + &next).map(|all| ("kernel", all)),
        (metadata.boots.len() > metadata.healths.len())
            .then(|| ("boots", metadata.boots.len().to_string())),
        has_no_rate.then(|| ("clock", "of unknown rate; a tick is shown as 1 ns".into())),
    ];
    facts.into_iter().flatten().chain(metadata.events.facts()).collect()
}
