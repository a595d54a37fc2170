//! What kernray adds to a perf.data: symbol files, the names of guests, and a description that
//! does not wait for the end of the recording.
//!
//! perf stops at a record that it does not know, but passes over `EVENT_TYPE`, which it has not
//! written since 3.11. The body of ours is [`SIGNATURE`], a 16-bit version, a 16-bit [`Part`], a
//! 32-bit length and that many bytes, and then padding.

use std::collections::BTreeMap;
use std::io::{self, Write};

use kernray_files::{Blob, Spool};
use kernray_model::{Arch, Note};
use serde::{Deserialize, Serialize};

use super::cursor::Cursor;
use super::features::Features;
use crate::bundle::Label;

pub const SIGNATURE: &[u8; 8] = b"KERNRAY\0";
pub const VERSION: u16 = 1;

pub enum Part {
    /// An [`Item`] as JSON.
    Item = 1,
    /// The next piece of a file.
    Data = 2,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "item", rename_all = "snake_case")]
pub enum Item {
    Start {
        hostname: String,
        release: String,
        arch: String,
        events: Vec<String>,
    },
    /// Describes the file whose data came since the item before.
    File {
        size: u64,
        #[serde(flatten)]
        label: Label,
    },
    Guest {
        pid: i32,
        name: String,
    },
    /// The data since the item before is the feature of this name.
    TracingData,
    End,
}

#[derive(Default)]
pub struct Extras {
    pub files: Vec<(Label, Blob)>,
    pub guest_names: BTreeMap<i32, String>,
    /// There was a start, and no end.
    pub is_unfinished: bool,
    data: Spool,
    is_too_new: bool,
    error: Option<io::Error>,
}

impl Extras {
    /// `body` is what follows the signature. Unknown parts and items are passed over.
    pub fn add(&mut self, mut body: Cursor, features: &mut Features) -> Option<()> {
        if body.u16()? > VERSION {
            self.is_too_new = true;
            return None;
        }
        let (part, len) = (body.u16()?, body.u32()?);
        let bytes = body.take(len.into())?;
        let outcome = match part {
            _ if part == Part::Data as u16 => self.data.write_all(bytes),
            _ if part == Part::Item as u16 => {
                let data = std::mem::take(&mut self.data);
                self.add_item(serde_json::from_slice(bytes).ok()?, data, features)
            }
            _ => Ok(()),
        };
        outcome.map_err(|error| self.error = Some(error)).ok()
    }

    fn add_item(&mut self, item: Item, data: Spool, features: &mut Features) -> io::Result<()> {
        match item {
            Item::Start { hostname, release, arch, events } => {
                features.header.hostname.get_or_insert(hostname);
                features.header.release.get_or_insert(release);
                features.arch = features.arch.or(Arch::from_uname(&arch));
                if features.event_names.is_empty() {
                    features.event_names = events;
                }
                self.is_unfinished = true;
            }
            Item::File { size, label } if size == data.position() => {
                self.files.push((label, data.finish()?));
            }
            Item::File { label, .. } => {
                return Err(io::Error::other(format!("a part of {} is missing", label.path)));
            }
            Item::Guest { pid, name } => _ = self.guest_names.insert(pid, name),
            Item::TracingData if features.formats.is_empty() => {
                let data = data.finish()?;
                features.add_tracepoints(&data.read(0, data.len())?);
            }
            Item::TracingData => {}
            Item::End => self.is_unfinished = false,
        }
        Ok(())
    }

    pub fn note(&self) -> Option<Note> {
        let (cause, fix) = match &self.error {
            _ if self.is_too_new => ("a newer kernray saved them".into(), "upgrade kernray"),
            Some(error) => (error.to_string(), "copy the recording again, or record again"),
            None => return None,
        };
        let message = format!("symbols inside the recording cannot be read: {cause}");
        Some(Note::warning("saved-symbols-unreadable", message).fix(fix))
    }
}
