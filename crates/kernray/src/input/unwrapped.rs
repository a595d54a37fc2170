//! A recording's files, with any compression of the whole undone.

use std::io;

use kernray_files::{Allowance, Blob, Compression};
use kernray_formats::bundle::Bundle;
use kernray_model::Note;

pub struct Unwrapped {
    /// With their names, the main one first.
    pub parts: Vec<(String, Blob)>,
    pub is_cut: bool,
    /// On what was wrong with the compression.
    pub notes: Vec<Note>,
    /// For all that is compressed inside them. It goes by the size that was stored.
    pub allowance: Allowance,
}

impl Unwrapped {
    pub fn file(stored: Blob) -> io::Result<Self> {
        let allowance = Allowance::of(stored.len());
        let compressed = Compression::detect(&stored.head(8)?).map(|_| stored.clone());
        let (blob, is_cut, note) = match stored.decompressed_up_to_a_cut() {
            Ok((blob, is_cut)) => (blob, is_cut, is_cut.then(cut)),
            Err(error) if error.kind() == io::ErrorKind::FileTooLarge => return Err(error),
            Err(error) => {
                let (archive, is_verified) =
                    compressed.as_ref().and_then(Bundle::salvage).ok_or(error)?;
                (archive, false, (!is_verified).then(unverified))
            }
        };
        let (parts, notes) = (vec![("data".into(), blob)], Vec::from_iter(note));
        Ok(Self { parts, is_cut, notes, allowance })
    }

    pub fn folder(parts: Vec<(String, Blob)>) -> Self {
        let allowance = Allowance::of(parts.iter().map(|(_, blob)| blob.len()).sum());
        Self { parts, is_cut: false, notes: Vec::new(), allowance }
    }
}

fn unverified() -> Note {
    let message = "the bundle is damaged, and no checksum shows that its samples are not";
    Note::warning("damaged", message).fix("copy it again")
}

fn cut() -> Note {
    let message = "the compressed file is cut, so any samples and symbols after that are missing";
    Note::warning("truncated", message).fix("copy it again")
}
