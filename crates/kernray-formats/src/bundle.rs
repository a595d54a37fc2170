//! A bundle: a recording and its symbol files in one zstd-compressed tar archive.
//!
//! The manifest comes first, then the recording's parts and the symbol files in its order. No name
//! in a bundle is ever used as a path on disk.

use std::io::{self, Write};

use kernray_files::{Allowance, Blob};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::Error;

const MANIFEST: &str = "kernray-bundle.json";
const VERSION: u32 = 1;
const MAX_MANIFEST: u64 = 16 << 20;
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

    /// Of an archive that is known to be cut, this gives what is left.
    pub fn read(archive: &Blob, is_cut: bool, allowance: &mut Allowance) -> Result<Self, Error> {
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
        let what_is_left = |bundle| if is_cut { Ok(bundle) } else { Err(damaged(end)) };
        for name in recording {
            // Half a recording is still one, while half a list of symbols would give wrong names.
            let Some(part) = members.next().or_else(|| cut_member.take().filter(|_| is_cut)) else {
                return what_is_left(bundle);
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
            let Some(contents) = contents else { return what_is_left(bundle) };
            bundle.symbols.push((label, contents));
        }
        Ok(bundle)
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
        let mut compressor = zstd::Encoder::new(out, 0)?;
        compressor.include_checksum(true)?;
        let mut archive = tar::Builder::new(compressor);
        let mut add = |name: String, contents: &Blob| {
            let mut header = tar::Header::new_gnu();
            header.set_size(contents.len());
            header.set_mode(0o600);
            header.set_mtime(self.written);
            archive.append_data(&mut header, name, contents.reader())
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
        archive.into_inner()?.finish().map(drop)
    }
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
