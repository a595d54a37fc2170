//! Finds the source files that DWARF names, which have often moved since the build.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use kernray_files::{Blob, under};
use kernray_model::Line;
use rustc_hash::FxHashMap;

const LARGEST_FILE: u64 = 64 << 20;

/// A folder that holds source files.
#[derive(Clone, Debug)]
pub struct SourceRoot {
    /// What the folder was called in the build. Without it, every ending of a path is tried.
    pub old: Option<String>,
    pub folder: PathBuf,
}

#[derive(Default)]
pub struct SourceText {
    roots: Vec<SourceRoot>,
    files: FxHashMap<Arc<str>, Vec<String>>,
}

impl SourceText {
    pub fn new(roots: &[SourceRoot]) -> Self {
        Self { roots: roots.into(), files: FxHashMap::default() }
    }

    pub fn line(&mut self, line: &Line) -> Option<String> {
        let find = || {
            let moved = self.roots.iter().flat_map(|root| root.paths_for(&line.file));
            moved.chain([PathBuf::from(&*line.file)]).find_map(|path| read(&path))
        };
        let lines =
            self.files.entry(line.file.clone()).or_insert_with(|| find().unwrap_or_default());
        lines.get(line.number.checked_sub(1)? as usize).cloned()
    }
}

impl SourceRoot {
    /// The likeliest first.
    fn paths_for(&self, file: &str) -> Vec<PathBuf> {
        let endings: Vec<&str> = match &self.old {
            Some(old) => {
                let rest = Path::new(file).strip_prefix(old.trim_start_matches("./"));
                rest.ok().and_then(Path::to_str).into_iter().collect()
            }
            None => {
                let inner = file.match_indices('/').map(|(at, _)| &file[at..]);
                std::iter::once(file).chain(inner).collect()
            }
        };
        endings.into_iter().map(|ending| under(&self.folder, ending)).collect()
    }
}

fn read(path: &Path) -> Option<Vec<String>> {
    let file = Blob::open_regular(path).ok().filter(|it| (1..=LARGEST_FILE).contains(&it.len()))?;
    let bytes = kernray_files::text::decode(file.into_bytes().ok()?);
    Some(String::from_utf8_lossy(&bytes).lines().map(without_tabs).collect())
}

fn without_tabs(line: &str) -> String {
    let mut text = String::new();
    for piece in line.trim_end().split_inclusive('\t') {
        text += piece.trim_end_matches('\t');
        if piece.ends_with('\t') {
            text += &" ".repeat(4 - text.chars().count() % 4);
        }
    }
    text
}
