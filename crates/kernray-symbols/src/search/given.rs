//! The files that the user names.

use std::fmt;
use std::path::{Path, PathBuf};

use kernray_files::Blob;
use kernray_model::{BuildId, Role, RuntimeAddress, Shift};

use crate::file::SymbolFile;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Given {
    /// A file of any kind, or a folder to search.
    pub path: PathBuf,
    pub scope: Scope,
    pub placement: Option<Placement>,
    /// The option that gave it says that it is a kernel's.
    pub is_kernel: bool,
}

/// A file that is not on disk by itself.
#[derive(Clone, Debug)]
pub struct Packed {
    /// The path is for people to read, and ends in the path that the file had.
    pub given: Given,
    pub contents: Blob,
    /// The build that it was shown to belong to when it was packed.
    pub build_id: Option<BuildId>,
    /// Tells a program with no build id from others that ran at its path.
    pub inode: Option<u64>,
    /// It was used against the evidence when it was packed.
    pub is_forced: bool,
    /// It lists the functions or the sections of this one module, as it was loaded at the given
    /// place. `kernray record` saves such files for each module that it sees.
    pub module: Option<String>,
}

/// The machines that a file may belong to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scope {
    Any,
    AnyGuest,
    Only(Role),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Placement {
    Shifted(Shift),
    /// Where the file's first loaded byte lies.
    At(RuntimeAddress),
}

impl Packed {
    pub fn new(given: Given, contents: Blob) -> Self {
        Self { given, contents, build_id: None, inode: None, is_forced: false, module: None }
    }
}

impl Scope {
    pub(crate) fn includes(self, role: Role) -> bool {
        match self {
            Self::Any => true,
            Self::AnyGuest => matches!(role, Role::Guest(_)),
            Self::Only(only) => only == role,
        }
    }

    /// Those that include a machine, the narrowest first.
    pub(crate) fn all_with(role: Role) -> impl Iterator<Item = Self> {
        [Self::Only(role), Self::AnyGuest, Self::Any]
            .into_iter()
            .filter(move |it| it.includes(role))
    }

    pub fn parse(word: &str) -> Option<Self> {
        match word {
            "host" => Some(Self::Only(Role::Host)),
            "target" => Some(Self::Only(Role::Target)),
            "guest" => Some(Self::AnyGuest),
            _ => word
                .strip_prefix("guest/")
                .unwrap_or(word)
                .parse()
                .ok()
                .map(|pid| Self::Only(Role::Guest(pid))),
        }
    }
}

impl Placement {
    pub(crate) fn shift_of(self, file: &SymbolFile) -> Option<Shift> {
        match self {
            Self::Shifted(shift) => Some(shift),
            Self::At(address) => Some(Shift::between(file.first_loaded()?, address)),
        }
    }

    /// An address is hexadecimal with or without `0x`, as everywhere; a distance is decimal without.
    pub fn parse(word: &str) -> Option<Self> {
        let hex = |digits: &str| u64::from_str_radix(&digits.replace('_', ""), 16).ok();
        let prefixed =
            |number: &str| hex(number.strip_prefix("0x").or(number.strip_prefix("0X"))?);
        let distance = |number: &str| prefixed(number).or(number.parse().ok());
        Some(match word.split_at_checked(1)? {
            ("+", number) => Self::Shifted(Shift(distance(number)?)),
            ("-", number) => Self::Shifted(Shift(distance(number)?.wrapping_neg())),
            _ => Self::At(RuntimeAddress(prefixed(word).or(hex(word))?)),
        })
    }
}

impl fmt::Display for Placement {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Shifted(shift) => shift.fmt(f),
            Self::At(address) => address.fmt(f),
        }
    }
}

impl Given {
    pub fn new(path: PathBuf, scope: Scope) -> Self {
        Self { path, scope, placement: None, is_kernel: false }
    }

    /// Reads `[MACHINE=]PATH[@PLACE]`. A path that exists as it stands is just that path.
    /// `expand` turns the text of a path into the path, such as by expanding `~/`.
    pub fn parse(argument: &str, expand: impl Fn(&Path) -> PathBuf) -> Self {
        let path = |text: &str| expand(Path::new(text));
        let labelled = argument
            .split_once('=')
            .and_then(|(machine, rest)| Some((Scope::parse(machine)?, rest)));
        let (scope, rest) =
            labelled.filter(|_| !path(argument).exists()).unwrap_or((Scope::Any, argument));
        let bound = rest
            .rsplit_once('@')
            .and_then(|(rest, place)| Some((rest, Some(Placement::parse(place)?))));
        let (file, placement) = bound.filter(|_| !path(rest).exists()).unwrap_or((rest, None));
        Self { placement, ..Self::new(path(file), scope) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_a_machine_and_a_place() {
        let parse = |argument| Given::parse(argument, Path::to_path_buf);
        let expected = |scope, placement| Given { placement, ..Given::new("k.elf".into(), scope) };
        assert_eq!(parse("k.elf"), expected(Scope::Any, None));
        assert_eq!(
            parse("102=k.elf@-16"),
            expected(Scope::Only(Role::Guest(102)), Some(Placement::Shifted(Shift(-16i64 as u64))))
        );
        assert_eq!(
            parse("guest=k.elf@0x400000"),
            expected(Scope::AnyGuest, Some(Placement::At(RuntimeAddress(0x40_0000))))
        );
    }

    #[test]
    fn an_existing_path_is_only_a_path() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("host=k@+4"), "").unwrap();
        let given = Given::parse("host=k@+4", |path| folder.path().join(path));
        assert_eq!(given, Given::new(folder.path().join("host=k@+4"), Scope::Any));
    }
}
