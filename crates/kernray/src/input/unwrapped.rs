//! A recording's files, with any compression of the whole undone.

use std::io;

use kernray_files::{Allowance, Blob};
use kernray_model::Note;

pub struct Unwrapped {
    /// With their names, the main one first.
    pub parts: Vec<(String, Blob)>,
    pub is_cut: bool,
    /// For all that is compressed inside them. It goes by the size that was stored.
    pub allowance: Allowance,
}

impl Unwrapped {
    pub fn file(stored: Blob) -> io::Result<Self> {
        let allowance = Allowance::of(stored.len());
        let (blob, is_cut) = stored.decompressed_up_to_a_cut()?;
        Ok(Self { parts: vec![("data".into(), blob)], is_cut, allowance })
    }

    pub fn folder(parts: Vec<(String, Blob)>) -> Self {
        let allowance = Allowance::of(parts.iter().map(|(_, blob)| blob.len()).sum());
        Self { parts, is_cut: false, allowance }
    }
}

pub fn cut() -> Note {
    let message = "the compressed file is cut, so any samples and symbols after that are missing";
    Note::warning("truncated", message).fix("copy it again")
}
