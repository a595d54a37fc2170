use std::path::Path;

use anyhow::Result;
use clap::Args;
use clap::builder::{PathBufValueParser, TypedValueParser};
use kernray_symbols::SourceRoot;

use super::path;

#[derive(Args)]
pub struct SourceOptions {
    /// For annotating: a folder with the source files, if they have moved since the build
    ///
    /// OLD is what the folder was called then. Without it, every suffix of a file's path is tried
    /// inside DIR, the longest first. Can be repeated.
    #[arg(long, value_name = "[OLD=]DIR", value_parser = PathBufValueParser::new().map(|it| root(&it)))]
    source_from: Vec<SourceRoot>,
}

impl SourceOptions {
    /// Fails if a folder does not exist.
    pub fn roots(&self) -> Result<&[SourceRoot]> {
        for root in &self.source_from {
            path::require(&root.folder, "name a folder that holds source files")?;
        }
        Ok(&self.source_from)
    }
}

/// A path that exists as it stands is just that path.
fn root(argument: &Path) -> SourceRoot {
    let whole = path::expand_home(argument);
    let parts = argument.to_str().and_then(|text| text.split_once('=')).filter(|_| !whole.exists());
    let folder = parts.map_or(whole, |(_, new)| path::expand_home(new.as_ref()));
    SourceRoot { old: parts.map(|(old, _)| old.into()), folder }
}
