//! Reads what one target sent into a [`Recording`].
//!
//! A name or a load may come after the samples that need it, so [`Stream::open`] goes through the
//! records once for those, and [`Stream::read`] again for the samples.

mod announcement;
mod ends;
mod events;
mod functions;
mod guests;
mod kernel;
mod loads;
mod metadata;
mod pass;
mod registry;
mod space;
mod tasks;
mod vmm;

use std::io;

use kernray_files::Blob;
use kernray_model::unwind::Unwind;
use kernray_model::{Detail, Note, Recording};

use self::guests::Unwrapper;
use self::metadata::{Boot, Metadata};
use self::pass::Pass;
use super::wire::{Header, NoteKind};
use super::{Item, Parser, Record, Splitter, Token, managarm};
use crate::{Error, Progress};

const CHUNK_SIZE: u64 = 256 << 10;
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
    /// The first header, with its event beside it.
    first: Option<(Header<'static>, String)>,
    metadata: Metadata,
    outline: Recording,
}

impl Stream {
    /// `None` if nothing in the blob is of this dialect.
    pub fn open(blob: Blob, dialect: Dialect, progress: &Progress) -> Result<Option<Self>, Error> {
        let first = if dialect == Dialect::Kray { first_header(&blob)? } else { None };
        let header = first.as_ref().map(|(header, event)| Header { event, ..*header });
        let mut metadata = Metadata::new(header.as_ref());
        let (mut plain, mut framed, mut stray) = (0, 0, 0);
        for_each_item(&blob, dialect, progress, &mut |item| {
            plain += u64::from(matches!(item, Item::Plain(..)));
            framed += u64::from(matches!(item, Item::Record(Record::Sample(..) | Record::Span(_))));
            if let Item::BadBytes(bytes) = item {
                stray += bytes;
            }
            metadata.add(item);
        })?;
        if let Some(version) = metadata.other_version {
            return Err(Error::TooNew(version.try_into().unwrap_or(u32::MAX)));
        }
        // Any binary file has small numbers here and there, which pass for Managarm's headers.
        let is_chance = stray > blob.len() / 2;
        if first.is_none() && plain == 0 && framed < MIN_FRAMES || is_chance {
            return Ok(None);
        }

        let mut outline = Recording { events: metadata.events.list(), ..Recording::default() };
        metadata.finish(&mut outline);
        Error::at_most_of_each(outline.events.len(), outline.machines.len())?;
        outline.header.facts = facts(&metadata, &outline);
        outline.notes = notes(&metadata, first.is_none() && framed > 0);
        Ok(Some(Self { blob, dialect, first, metadata, outline }))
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
        let mut pass = Pass::new(self, detail, unwinder);
        for_each_item(&self.blob, self.dialect, progress, &mut |item| pass.add(item))?;
        Ok(pass.finish())
    }

    fn first_header(&self) -> Option<Header<'_>> {
        self.first.as_ref().map(|(header, event)| Header { event, ..*header })
    }
}

fn chunks(blob: &Blob) -> impl Iterator<Item = io::Result<Vec<u8>>> {
    let starts = (0..blob.len()).step_by(CHUNK_SIZE as usize);
    starts.map(|start| blob.read(start, CHUNK_SIZE.min(blob.len() - start)))
}

fn for_each_item(
    blob: &Blob,
    dialect: Dialect,
    progress: &Progress,
    each: &mut impl FnMut(Item),
) -> io::Result<()> {
    if dialect == Dialect::Managarm {
        return managarm::read(blob.reader(), each);
    }
    progress.restart(blob.len());
    let (mut splitter, mut parser) = (Splitter::default(), Parser::default());
    let mut unwrapper = Unwrapper::default();
    let each = &mut |item: Item| unwrapper.push(item, each);
    for chunk in chunks(blob) {
        splitter.push(&chunk?, |token| parser.push(token, each));
        progress.advance(CHUNK_SIZE);
    }
    parser.finish(&splitter, each);
    Ok(())
}

fn first_header(blob: &Blob) -> io::Result<Option<(Header<'static>, String)>> {
    let (mut splitter, mut parser, mut first) = (Splitter::default(), Parser::default(), None);
    let mut unwrapper = Unwrapper::default();
    for chunk in chunks(blob) {
        let mut look = |item: Item| {
            if let (None, Item::Record(Record::Header(header))) = (&first, item) {
                first = Some((Header { build_id: &[], event: "", ..header }, header.event.into()));
            }
        };
        splitter.push(&chunk?, |token| {
            if let Token::Frame(_) = token {
                parser.push(token, &mut |item| unwrapper.push(item, &mut look));
            }
        });
        if first.is_some() {
            break;
        }
    }
    Ok(first)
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
        (metadata.boots.len() > metadata.tracker.machines())
            .then(|| ("boots", metadata.boots.len().to_string())),
        has_no_rate.then(|| ("clock", "of unknown rate; a tick is shown as 1 ns".into())),
    ];
    facts.into_iter().flatten().chain(metadata.events.facts()).collect()
}

fn notes(metadata: &Metadata, lacks_header: bool) -> Vec<Note> {
    let mut notes = metadata.tracker.notes();
    notes.extend(metadata.events.notes());
    notes.extend(metadata.notes.iter().map(|(kind, text)| match kind {
        NoteKind::Info => Note::info("from-target", text),
        NoteKind::Warning => Note::warning("from-target", text),
        NoteKind::Noise => Note::warning("noisy-host", text),
    }));
    if lacks_header {
        let message =
            "no header arrived, so the kernel's build, the unit and the clock are unknown";
        let fix = "record for longer: the header is sent about once a second";
        notes.push(Note::warning("no-header", message).fix(fix));
    }
    notes
}
