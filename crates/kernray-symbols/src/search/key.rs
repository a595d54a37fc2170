//! What the user's files are looked up by.

use std::ffi::OsString;
use std::path::Path;

use kernray_model::{BuildId, module_name};

use super::Placement;

/// What a file could be for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Class {
    /// A program or library for an operating system.
    Program,
    /// Anything else with functions at their addresses: any kernel, or a program for one.
    Image,
    Module(String),
    /// Saved about one loading of a module, and read only if that has frames.
    Loading {
        module: String,
        placement: Option<Placement>,
        build_id: Option<BuildId>,
    },
    /// With the process id in its name.
    PerfMap(Option<i32>),
    LoadAddresses,
    Unusable,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Key {
    Class(Class),
    Build(BuildId),
    Name(OsString),
    /// A name without its ending, spelled as a module's would be.
    Stem(String),
    /// It may be laid over samples that come with no map.
    Standalone,
    /// An image that may have code or DWARF.
    Binary {
        has_build_id: bool,
    },
}

impl Key {
    pub fn name(name: &str) -> Self {
        Self::Name(name.into())
    }

    /// The names that a file goes by.
    pub fn of_file(path: &Path) -> impl Iterator<Item = Self> + use<> {
        let name = path.file_name().map(|name| Self::Name(name.into()));
        let stem = path.file_stem().map(|stem| Self::Stem(module_name(&stem.to_string_lossy())));
        name.into_iter().chain(stem)
    }

    /// A target may know an image by its path, its file's name, or that name without its ending.
    pub fn of_announced(name: &str) -> impl Iterator<Item = Self> + use<> {
        let has_ending = Path::new(name).extension().is_some();
        let keys = Self::of_file(name.as_ref());
        keys.filter(move |key| !(has_ending && matches!(key, Self::Stem(_))))
    }
}
