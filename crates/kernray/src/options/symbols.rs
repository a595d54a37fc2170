use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use clap::builder::{PathBufValueParser, TypedValueParser};
use kernray_model::words::counted;
use kernray_model::{Note, Profile, Recording, Role, Severity};
use kernray_symbols::{Given, Scope, Search, Style};

use super::{cache, path};
use crate::exit::Failure;
use crate::input::Input;
use crate::progress::watched;

const HOST: Scope = Scope::Only(Role::Host);

#[derive(Args, Default)]
#[command(next_help_heading = "Symbols")]
pub struct SymbolOptions {
    /// A symbol file of any kind, or a folder to search
    ///
    /// MACHINE is host, target, guest (any guest) or a guest's process id; without it, kernray works out
    /// where the file belongs. @+N and @-N shift the file's addresses, and @ADDRESS says where its
    /// first loaded byte lies. This and perf's options for symbol files can be repeated and take
    /// @PLACE.
    #[arg(long, value_name = "[MACHINE=]PATH[@PLACE]", value_parser = given(Scope::Any, false))]
    pub symbols_from: Vec<Given>,

    /// The host kernel's symbol list
    #[arg(long, value_name = "FILE", value_parser = given(HOST, true))]
    kallsyms: Vec<Given>,

    /// The host kernel's image
    #[arg(short = 'k', long, value_name = "FILE", value_parser = given(HOST, true))]
    vmlinux: Vec<Given>,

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

    /// A folder with the recorded host's files, under their own paths
    #[arg(long, value_name = "DIR", value_parser = path::parser())]
    symfs: Option<PathBuf>,

    /// perf's build-id cache [default: $PERF_BUILDID_DIR or ~/.debug]
    #[arg(long, value_name = "DIR", value_parser = path::parser())]
    buildid_dir: Option<PathBuf>,

    /// Guests run their VMM's own code
    #[arg(long)]
    pub guest_code: bool,

    /// Use the given files even where they do not fit
    #[arg(long)]
    trust_symbols: bool,

    /// Exit with status 3 if there is any warning
    #[arg(long)]
    strict: bool,

    /// Count f.cold, f.isra.0 and the like as f
    #[arg(long)]
    pub merge_clones: bool,

    /// Show C++ and Rust names as the linker has them
    #[arg(long)]
    no_demangle: bool,

    /// Show inlined functions where they are known (the default)
    #[arg(long, overrides_with = "no_inline")]
    inline: bool,

    /// Count inlined code as the function that it lies in
    #[arg(long)]
    no_inline: bool,

    /// The command shows source lines, so DWARF is read even with --no-inline.
    #[arg(skip)]
    pub needs_lines: bool,
}

/// The few of them that a command needs which records one machine from outside.
#[derive(Args)]
#[command(next_help_heading = "Symbols")]
pub struct TargetSymbols {
    /// The kernel, one of its programs, or a folder of programs
    ///
    /// @+N and @-N shift the file's addresses, and @ADDRESS says where its first loaded byte lies.
    #[arg(long, value_name = "PATH[@PLACE]", value_parser = given(Scope::Any, false))]
    symbols_from: Vec<Given>,

    /// Where to keep copies of those files [default: $PERF_BUILDID_DIR or ~/.debug]
    #[arg(long, value_name = "DIR", value_parser = path::parser())]
    buildid_dir: Option<PathBuf>,
}

impl TargetSymbols {
    pub fn options(&self) -> SymbolOptions {
        let (symbols_from, buildid_dir) = (self.symbols_from.clone(), self.buildid_dir.clone());
        SymbolOptions { symbols_from, buildid_dir, ..SymbolOptions::default() }
    }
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

impl SymbolOptions {
    /// Takes in the options that stood earlier on the command line.
    pub fn inherit(&mut self, earlier: Self) {
        self.symbols_from.splice(..0, earlier.given().cloned());
        self.guestmount = self.guestmount.take().or(earlier.guestmount);
        self.symfs = self.symfs.take().or(earlier.symfs);
        self.buildid_dir = self.buildid_dir.take().or(earlier.buildid_dir);
        self.guest_code |= earlier.guest_code;
        self.trust_symbols |= earlier.trust_symbols;
        self.strict |= earlier.strict;
        self.merge_clones |= earlier.merge_clones;
        self.no_demangle |= earlier.no_demangle;
        self.no_inline |= earlier.no_inline && !self.inline;
    }

    fn given(&self) -> impl Iterator<Item = &Given> {
        let host = [&self.symbols_from, &self.vmlinux, &self.kallsyms];
        let guests = [&self.guestvmlinux, &self.guestkallsyms, &self.guestmodules];
        host.into_iter().chain(guests).flatten()
    }

    /// Fails if a named path does not exist.
    pub fn search(&self) -> Result<Search> {
        for given in self.given() {
            path::require(&given.path, advice(&given.path))?;
        }
        for folder in [&self.guestmount, &self.symfs, &self.buildid_dir].into_iter().flatten() {
            path::require(folder, "name a folder that exists")?;
        }
        Ok(Search {
            debuginfod: cache::debuginfod(),
            packed: Vec::new(),
            given: self.given().cloned().collect(),
            symfs: self.symfs.clone(),
            guestmount: self.guestmount.clone(),
            cache: cache::build_ids(self.buildid_dir.as_deref()),
            this_machine: Some("/".into()),
            trust: self.trust_symbols,
            shelf: None,
        })
    }

    /// The same, with the symbols that came with a recording.
    pub fn search_for(&self, input: &Input) -> Result<Search> {
        let mut packed = input.saved_symbols();
        packed.extend(input.contents.packed.iter().cloned());
        Ok(Search { packed, ..self.search()? })
    }

    pub fn style(&self) -> Style {
        Style {
            merge_clones: self.merge_clones,
            keep_mangled: self.no_demangle,
            inlines: !self.no_inline,
            lines: self.needs_lines,
            code: false,
        }
    }

    /// The profile is never freed: exiting is much quicker than taking it apart.
    pub fn resolve(&self, recording: Recording, search: &Search) -> &'static mut Profile {
        let style = self.style();
        let names =
            watched("Finding names", |_| kernray_symbols::resolve(&recording, search, style));
        Box::leak(Box::new(Profile { recording, names }))
    }

    /// Applies `--strict`, once the result is out.
    pub fn judge(&self, profile: &Profile) -> Result<()> {
        self.judge_notes(profile.notes())
    }

    pub fn judge_notes<'a>(&self, notes: impl IntoIterator<Item = &'a Note>) -> Result<()> {
        let warnings = notes.into_iter().filter(|n| n.severity == Severity::Warning).count();
        if self.strict && warnings > 0 {
            let warnings = counted(warnings as u64, "warning");
            return Err(Failure::Check(format!("failing under --strict: {warnings}")).into());
        }
        Ok(())
    }
}

/// What may be wrong with a symbol file's argument that names nothing.
fn advice(missing: &Path) -> &'static str {
    let text = missing.to_string_lossy();
    if text.split_once('=').is_some_and(|(machine, _)| !machine.contains('/')) {
        "if that is MACHINE=PATH, the machine must be host, guest or a guest's process id"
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
