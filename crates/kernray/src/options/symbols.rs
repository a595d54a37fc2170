//! Where symbols come from.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use clap::builder::{PathBufValueParser, TypedValueParser};
use kernray_model::{Detail, Role};
use kernray_symbols::{Given, Scope, Search};

use super::{Strictness, cache, path};
use crate::input::Input;

const HOST: Scope = Scope::Only(Role::Host);

/// The files of one machine.
#[derive(Args, Default)]
#[command(next_help_heading = "Symbols")]
pub struct FileOptions {
    /// A symbol file of any kind, or a folder to search
    ///
    /// MACHINE is host, target, guest (any guest) or a guest's process id; without it, kernray
    /// works out where the file belongs. @+N and @-N shift the file's addresses, and @ADDRESS says
    /// where its first loaded byte lies. This and perf's options for symbol files can be repeated
    /// and take @PLACE.
    #[arg(long, value_name = "[MACHINE=]PATH[@PLACE]", value_parser = given(Scope::Any, false))]
    symbols_from: Vec<Given>,

    /// The host kernel's symbol list
    #[arg(long, value_name = "FILE", value_parser = given(HOST, true))]
    kallsyms: Vec<Given>,

    /// The host kernel's image
    #[arg(short = 'k', long, value_name = "FILE", value_parser = given(HOST, true))]
    vmlinux: Vec<Given>,

    /// A folder with the recorded host's files, under their own paths
    #[arg(long, value_name = "DIR", value_parser = path::parser())]
    symfs: Option<PathBuf>,

    /// perf's build-id cache [default: $PERF_BUILDID_DIR or ~/.debug]
    #[arg(long, value_name = "DIR", value_parser = path::parser())]
    buildid_dir: Option<PathBuf>,
}

/// All symbol options of a command that reads a recording: the host's files, and its guests'.
#[derive(Args)]
#[command(next_help_heading = "Symbols")]
pub struct SymbolOptions {
    #[command(flatten)]
    files: FileOptions,

    /// A guest kernel's symbol list
    #[arg(long, value_name = "FILE", value_parser = given(Scope::AnyGuest, true))]
    guestkallsyms: Vec<Given>,

    /// A guest kernel's image
    #[arg(long, value_name = "FILE", value_parser = given(Scope::AnyGuest, true))]
    guestvmlinux: Vec<Given>,

    /// A copy of a guest's /proc/modules
    #[arg(long, value_name = "FILE", value_parser = given(Scope::AnyGuest, false))]
    guestmodules: Vec<Given>,

    /// A folder with each guest's files, under the process id of its VMM
    #[arg(long, value_name = "DIR", value_parser = path::parser())]
    guestmount: Option<PathBuf>,

    /// Name guests' samples from their VMM's own mappings, as KVM's selftests need
    #[arg(long)]
    pub guest_code: bool,

    /// Use the given files even where they do not fit
    #[arg(long)]
    trust_symbols: bool,

    #[command(flatten)]
    pub strict: Strictness,
}

/// Reads `[MACHINE=]PATH[@PLACE]`; `scope` holds where no machine is named.
pub fn given(scope: Scope, is_kernel: bool) -> impl TypedValueParser<Value = Given> {
    PathBufValueParser::new().map(move |argument| {
        let given = match argument.to_str() {
            Some(text) => Given::parse(text, path::expand_home),
            None => Given::new(path::expand_home(&argument), scope),
        };
        let scope = if given.scope == Scope::Any { scope } else { given.scope };
        Given { scope, is_kernel, ..given }
    })
}

impl FileOptions {
    pub fn new(symbols_from: Vec<Given>, buildid_dir: Option<PathBuf>) -> Self {
        Self { symbols_from, buildid_dir, ..Self::default() }
    }

    fn given(&self) -> impl Iterator<Item = &Given> {
        [&self.symbols_from, &self.vmlinux, &self.kallsyms].into_iter().flatten()
    }

    /// Fails if a named path does not exist.
    pub fn search(&self) -> Result<Search> {
        self.given().try_for_each(require)?;
        self.symfs.iter().chain(&self.buildid_dir).try_for_each(|it| require_folder(it))?;
        Ok(Search {
            given: self.given().cloned().collect(),
            symfs: self.symfs.clone(),
            cache: cache::build_ids(self.buildid_dir.as_deref()),
            debuginfod: cache::debuginfod(),
            this_machine: Some("/".into()),
            ..Search::default()
        })
    }
}

impl SymbolOptions {
    /// Takes in the options that stood earlier on the command line.
    pub fn inherit(&mut self, earlier: Self) {
        let files = &mut self.files;
        files.symbols_from.splice(..0, earlier.files.given().chain(earlier.of_guests()).cloned());
        files.symfs = files.symfs.take().or(earlier.files.symfs);
        files.buildid_dir = files.buildid_dir.take().or(earlier.files.buildid_dir);
        self.guestmount = self.guestmount.take().or(earlier.guestmount);
        self.guest_code |= earlier.guest_code;
        self.trust_symbols |= earlier.trust_symbols;
        self.strict.inherit(earlier.strict);
    }

    fn of_guests(&self) -> impl Iterator<Item = &Given> {
        [&self.guestvmlinux, &self.guestkallsyms, &self.guestmodules].into_iter().flatten()
    }

    /// Fails if a named path does not exist, which is best found out before any long work.
    pub fn check(&self) -> Result<()> {
        self.search().map(drop)
    }

    /// What to read so that every object with a frame in any stack is found.
    pub fn all_frames(&self) -> Detail {
        Detail { stacks: true, guest_code: self.guest_code, ..Detail::default() }
    }

    /// The same, and the objects that only tracepoints' fields point into.
    pub fn all_code(&self) -> Detail {
        Detail { payload_code: true, ..self.all_frames() }
    }

    pub fn search(&self) -> Result<Search> {
        let mut search = self.files.search()?;
        self.of_guests().try_for_each(require)?;
        self.guestmount.as_deref().map(require_folder).transpose()?;
        search.given.extend(self.of_guests().cloned());
        Ok(Search { guestmount: self.guestmount.clone(), force: self.trust_symbols, ..search })
    }

    /// The same, with the symbols that came with a recording.
    pub fn search_for(&self, input: &Input) -> Result<Search> {
        let mut packed = input.saved_symbols();
        packed.extend(input.contents.packed.iter().cloned());
        Ok(Search { packed, ..self.search()? })
    }
}

/// Fails if its file does not exist.
pub fn require(given: &Given) -> Result<()> {
    path::require(&given.path, advice(&given.path))
}

fn require_folder(folder: &Path) -> Result<()> {
    path::require(folder, "name a folder that exists")
}

/// What may be wrong with a symbol file's argument that names nothing.
fn advice(missing: &Path) -> &'static str {
    let text = missing.to_string_lossy();
    if text.split_once('=').is_some_and(|(machine, _)| !machine.contains('/')) {
        "if that is MACHINE=PATH, the machine must be host, target, guest or a guest's process id"
    } else if text.rsplit_once('@').is_some_and(|(_, place)| !place.contains('/')) {
        "if that is PATH@PLACE, the place must be +N, -N or a hexadecimal address"
    } else {
        "name a symbol file, or a folder to search"
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_misspelt_machine_or_place_is_pointed_out() {
        assert!(advice(Path::new("gest=out/k.elf")).contains("MACHINE="));
        assert!(advice(Path::new("out/k.elf@0xg0")).contains("@PLACE"));
        assert!(advice(Path::new("me@home/a=b")).starts_with("name a"));
    }
}
