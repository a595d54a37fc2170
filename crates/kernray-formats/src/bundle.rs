//! A bundle: a recording and its symbol files in one zstd-compressed tar archive.
//!
//! The manifest comes first, then the recording's parts and the symbol files in its order. No name
//! in a bundle is ever used as a path on disk. Each member is a zstd frame with its own checksum, so
//! that damage to one leaves no doubt about those before it.

use std::io::{self, BufReader, Read, Write};

use kernray_files::{Allowance, Blob, Compression, Spool};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::Error;

const MANIFEST: &str = "kernray-bundle.json";
const VERSION: u32 = 1;
const MAX_MANIFEST: u64 = 16 << 20;
const TAR_BLOCK: u64 = 512;
const MAX_FILES: usize = 65_536;

pub struct Bundle {
    /// When the recording was written, in seconds since 1970.
    pub written: u64,
    /// The recording's files with their names, the main one first.
    pub parts: Vec<(String, Blob)>,
    /// Those with one path are one file, which is stored once.
    pub symbols: Vec<(Label, Blob)>,
}

/// What was known about a symbol file when it was packed.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Label {
    pub path: String,
    /// As in a report.
    pub machine: String,
    pub is_kernel: bool,
    /// As after the `@` of `--symbols-from`.
    pub place: Option<String>,
    pub build_id: Option<String>,
    /// Tells a program with no build id from others that ran at its path.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inode: Option<u64>,
    pub is_forced: bool,
    /// The file is about this one module, as it was loaded at `place`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub module: Option<String>,
}

/// What every version of the manifest has.
#[derive(Deserialize)]
struct Versioned {
    version: u64,
}

#[derive(Serialize, Deserialize)]
struct Manifest {
    version: u32,
    written: u64,
    recording: Vec<String>,
    symbols: Vec<Listed>,
}

#[derive(Serialize, Deserialize)]
struct Listed {
    #[serde(flatten)]
    label: Label,
    /// It has no member of its own, but is this earlier symbol file again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    same_as: Option<usize>,
}

impl Bundle {
    /// Whether decompressed bytes begin like a bundle.
    pub fn recognise(head: &[u8]) -> bool {
        head.starts_with(MANIFEST.as_bytes())
    }

    /// Of a bundle that fails to decompress, the archive up to the last checksum that holds, or else
    /// to the end of the recording. The flag says whether a checksum covers the recording.
    pub fn salvage(stored: &Blob) -> Option<(Blob, bool)> {
        let (mut input, limit) =
            (BufReader::new(stored.reader()), Compression::limit(stored.len()));
        let (mut spool, mut verified) = (Spool::default(), 0);
        loop {
            let frame = zstd::Decoder::with_buffer(&mut input).ok()?.single_frame();
            match io::copy(&mut frame.take(limit - verified), &mut spool) {
                Ok(1..) if spool.position() < limit => verified = spool.position(),
                _ => break,
            }
        }
        let decoded = spool.finish().ok()?;
        Self::recognise(&decoded.head(TAR_BLOCK).ok()?).then_some(())?;
        let mut archive = tar::Archive::new(decoded.reader());
        let mut members = archive.entries_with_seek().ok()?.raw(true);
        let json = members.next()?.ok()?.take(MAX_MANIFEST);
        let Manifest { recording, .. } = serde_json::from_reader(BufReader::new(json)).ok()?;
        let last = members.nth(recording.len().checked_sub(1)?)?.ok()?;
        let end = last.raw_file_position().checked_add(last.size())?;
        Some((decoded.slice(0, verified.max(end)).ok()?, verified >= end))
    }

    /// Also returns how many symbol files are missing. The recording must be whole, unless the
    /// archive is known to be cut.
    pub fn read(
        archive: &Blob,
        is_cut: bool,
        allowance: &mut Allowance,
    ) -> Result<(Self, usize), Error> {
        let damaged = |offset| Error::Damaged { offset, what: "the bundle is cut or malformed" };
        let mut members = Vec::new();
        let (mut end, mut cut_member) = (0, None);
        for entry in tar::Archive::new(archive.reader()).entries_with_seek()?.raw(true) {
            let Ok(entry) = entry else { break };
            let start = entry.raw_file_position();
            if entry.size() > archive.len() - start {
                cut_member = Some(archive.slice(start, archive.len() - start)?);
                break;
            }
            Error::at_most(MAX_FILES, members.len(), "files")?;
            members.push(archive.slice(start, entry.size())?);
            end = start + entry.size();
        }
        let mut members = members.into_iter();
        let json = members.next().ok_or(damaged(0))?.head(MAX_MANIFEST)?;
        let Versioned { version } = serde_json::from_slice(&json).map_err(|_| damaged(0))?;
        if version > VERSION.into() {
            return Err(Error::TooNew(version.try_into().unwrap_or(u32::MAX)));
        }
        let Manifest { written, recording, symbols, .. } =
            serde_json::from_slice(&json).map_err(|_| damaged(0))?;
        Error::at_most(MAX_FILES, symbols.len(), "files")?;
        let mut bundle = Self { written, parts: Vec::new(), symbols: Vec::new() };
        let listed = symbols.len();
        for name in recording {
            // Half a recording is still one, while half a list of symbols would give wrong names.
            let Some(part) = members.next().or_else(|| cut_member.take().filter(|_| is_cut)) else {
                return if is_cut { Ok((bundle, listed)) } else { Err(damaged(end)) };
            };
            bundle.parts.push((name, part));
        }
        for Listed { label, same_as } in symbols {
            let contents = match same_as {
                Some(earlier) => {
                    let (_, contents) = bundle.symbols.get(earlier).ok_or(damaged(0))?;
                    allowance.spend(contents.len())?;
                    Some(contents.clone())
                }
                None => members.next(),
            };
            let Some(contents) = contents else { break };
            bundle.symbols.push((label, contents));
        }
        let missing = listed - bundle.symbols.len();
        Ok((bundle, missing))
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut firsts = FxHashMap::default();
        let list = self.symbols.iter().enumerate().map(|(index, (label, _))| {
            let first = *firsts.entry(&label.path).or_insert(index);
            Listed { label: label.clone(), same_as: (first != index).then_some(first) }
        });
        let manifest = Manifest {
            version: VERSION,
            written: self.written,
            recording: self.parts.iter().map(|(name, _)| name.clone()).collect(),
            symbols: list.collect(),
        };
        let mut add = |name: String, contents: &Blob| {
            let mut header = tar::Header::new_gnu();
            header.set_size(contents.len());
            header.set_mode(0o600);
            header.set_mtime(self.written);
            header.set_path(name)?;
            header.set_cksum();
            let padding = zeros(contents.len().next_multiple_of(TAR_BLOCK) - contents.len());
            write_frame(header.as_bytes().chain(contents.reader()).chain(padding), out)
        };
        add(MANIFEST.into(), &Blob::Memory(serde_json::to_vec_pretty(&manifest)?))?;
        for (name, contents) in &self.parts {
            add(format!("recording/{}", plain_name(name)), contents)?;
        }
        for (index, (label, contents)) in self.symbols.iter().enumerate() {
            if manifest.symbols[index].same_as.is_none() {
                add(format!("symbols/{index}-{}", plain_name(&label.path)), contents)?;
            }
        }
        write_frame(zeros(2 * TAR_BLOCK), out)
    }
}

fn zeros(len: u64) -> impl Read {
    io::repeat(0).take(len)
}

fn write_frame(mut contents: impl Read, out: &mut dyn Write) -> io::Result<()> {
    let mut compressor = zstd::Encoder::new(out, 0)?;
    compressor.include_checksum(true)?;
    io::copy(&mut contents, &mut compressor)?;
    compressor.finish().map(drop)
}

/// A member's name, for people who unpack the archive. It must fit into one tar header.
fn plain_name(path: &str) -> String {
    let name = path.rsplit('/').next().unwrap_or_default();
    name.chars().filter(|&c| c.is_ascii_alphanumeric() || "._-+".contains(c)).take(64).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_field_of_version_1_keeps_its_name() {
        let kept = serde_json::json!({
            "version": 1, "written": 1_700_000_000, "recording": ["perf.data"],
            "symbols": [{
                "path": "vmlinux", "machine": "guest/7", "is_kernel": true, "place": "+0x200000",
                "build_id": "abcd", "inode": 12, "is_forced": true, "module": "m", "same_as": 0,
            }],
        });
        let manifest: Manifest = serde_json::from_value(kept.clone()).unwrap();
        assert_eq!(serde_json::to_value(manifest).unwrap(), kept);
    }
}
