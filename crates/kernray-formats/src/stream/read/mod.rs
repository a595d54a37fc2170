//! Reads what one target sent into a [`Recording`].
//!
//! A name or a load may come after the samples that need it, so [`Stream::open`] goes through the
//! records once for those, and [`Stream::read`] again for the samples.

mod ends;
mod events;
mod history;
mod loads;
mod pass;
mod register;
mod space;
mod tasks;

use std::io;

use kernray_files::Blob;
use kernray_model::unwind::Unwind;
use kernray_model::{Detail, Note, Recording};

use self::history::{Boot, History};
use self::pass::Pass;
use super::wire::{Header, NoteKind};
use super::{Decoder, Item, Parser, Piece, Record, Splitter, managarm};
use crate::{Error, Progress};

const PORTION: u64 = 256 << 10;
/// A few frames pass their check by chance in a large file of another kind.
const CONVINCING_FRAMES: u64 = 8;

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
    history: History,
    outline: Recording,
}

impl Stream {
    /// `None` if nothing in the blob is of this dialect.
    pub fn open(blob: Blob, dialect: Dialect, progress: &Progress) -> Result<Option<Self>, Error> {
        let first = if dialect == Dialect::Kray { first_header(&blob)? } else { None };
        let header = first.as_ref().map(|(header, event)| Header { event, ..*header });
        let mut history = History::new(header.as_ref());
        let (mut plain, mut framed, mut stray) = (0, 0, 0);
        for_each_item(&blob, dialect, progress, &mut |item| {
            plain += u64::from(matches!(item, Item::Plain(..)));
            framed += u64::from(matches!(item, Item::Record(Record::Sample(..) | Record::Span(_))));
            if let Item::BadBytes(bytes) = item {
                stray += bytes;
            }
            history.add(item);
        })?;
        if let Some(version) = history.other_version {
            return Err(Error::TooNew(version.try_into().unwrap_or(u32::MAX)));
        }
        // Any binary file has small numbers here and there, which pass for Managarm's headers.
        let is_chance = stray > blob.len() / 2;
        if first.is_none() && plain == 0 && framed < CONVINCING_FRAMES || is_chance {
            return Ok(None);
        }

        let mut outline = Recording { events: history.events.list(), ..Recording::default() };
        history.settle(&mut outline);
        Error::at_most_of_each(outline.events.len(), outline.machines.len())?;
        outline.header.facts = facts(&history, &outline);
        outline.notes = notes(&history, first.is_none() && framed > 0);
        Ok(Some(Self { blob, dialect, first, history, outline }))
    }

    /// The recording without its samples.
    pub fn outline(&self) -> Recording {
        self.outline.clone()
    }

    /// Whether some samples carry registers and stack bytes in place of their callers.
    pub fn has_copied_stacks(&self) -> bool {
        self.history.has_copied_stacks
    }

    /// Without an unwinder, a copied stack gives no callers.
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

fn portions(blob: &Blob) -> impl Iterator<Item = io::Result<Vec<u8>>> {
    let starts = (0..blob.len()).step_by(PORTION as usize);
    starts.map(|start| blob.read(start, PORTION.min(blob.len() - start)))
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
    for portion in portions(blob) {
        splitter.push(&portion?, |piece| parser.push(piece, each));
        progress.advance(PORTION);
    }
    parser.finish(&splitter, each);
    Ok(())
}

fn first_header(blob: &Blob) -> io::Result<Option<(Header<'static>, String)>> {
    let (mut splitter, mut decoder, mut first) = (Splitter::default(), Decoder::default(), None);
    for portion in portions(blob) {
        splitter.push(&portion?, |piece| {
            if let (None, Piece::Frame(frame)) = (&first, piece)
                && let Some(Record::Header(header)) = decoder.decode(frame)
            {
                first = Some((Header { build_id: &[], event: "", ..header }, header.event.into()));
            }
        });
        if first.is_some() {
            break;
        }
    }
    Ok(first)
}

fn facts(history: &History, outline: &Recording) -> Vec<(&'static str, String)> {
    let kernels = outline.images.iter().filter(|image| image.is_kernel());
    let kernels = kernels.filter_map(|kernel| {
        let id = kernel.build_id.map(|id| format!("{} {id}", id.kind()));
        let words = [Some(kernel.path.clone()).filter(|path| !path.is_empty()), id];
        words.into_iter().flatten().reduce(|path, id| format!("{path} ({id})"))
    });
    let has_no_rate = history.boots.iter().any(Boot::lacks_clock_rate);
    let facts = [
        history.boots[0].arch.map(|arch| ("arch", arch.to_string())),
        kernels.reduce(|all, next| all + ", " + &next).map(|all| ("kernel", all)),
        (history.boots.len() > 1).then(|| ("boots", history.boots.len().to_string())),
        has_no_rate.then(|| ("clock", "of unknown rate; a tick is shown as 1 ns".into())),
    ];
    facts.into_iter().flatten().chain(history.events.facts()).collect()
}

fn notes(history: &History, lacks_header: bool) -> Vec<Note> {
    let mut notes = history.cursor.health.notes();
    notes.extend(history.events.notes());
    notes.extend(history.notes.iter().map(|(kind, text)| match kind {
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
