//! Saves in a recording the symbols that the user gave while making it.

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use kernray_files::Blob;
use kernray_formats::perf::write::{Batch, compress};
use kernray_model::{Detail, Role};
use kernray_symbols::{Given, Packed, Scope, Search, build_id_in_notes};

use crate::input::{Input, label};
use crate::options::{StyleOptions, SymbolOptions};
use crate::output;

pub struct GivenSymbols {
    search: Search,
    detail: Detail,
    saved: Vec<PathBuf>,
}

impl GivenSymbols {
    pub fn new(options: &SymbolOptions) -> Result<Self> {
        Ok(Self { search: options.search()?, detail: options.all_code(), saved: Vec::new() })
    }

    /// Saves the named files, and the lists of each mounted guest, before the first sample.
    pub fn save_files(&mut self, batch: &mut Batch) -> Result<()> {
        let named = self.search.given.iter().filter(|given| !given.path.is_dir()).cloned();
        let mounted = self.search.guestmount.iter().flat_map(|folder| guests_lists(folder));
        for given in named.chain(mounted).collect::<Vec<_>>() {
            let path = given.path.clone();
            // A kallsyms in its usual place has the kernel's notes in theirs.
            let root = path.ancestors().nth(2).filter(|_| path.ends_with("proc/kallsyms"));
            let notes = root.and_then(|root| fs::read(root.join("sys/kernel/notes")).ok());
            let build_id = notes.and_then(|notes| build_id_in_notes(&notes));
            let is_forced = self.search.force;
            Blob::open_symbols(&path)
                .and_then(|contents| {
                    save(&Packed { build_id, is_forced, ..Packed::new(given, contents) }, batch)
                })
                .with_context(|| format!("cannot save {}", path.display()))?;
            self.saved.push(path);
        }
        Ok(())
    }

    /// A folder may hold a whole tree, so only its files that name a sample are saved.
    pub fn save_used(&self, recording: &Path, batch: &mut Batch) {
        let Search { given, symfs, guestmount, .. } = &self.search;
        if symfs.is_none() && guestmount.is_none() && !given.iter().any(|it| it.path.is_dir()) {
            return;
        }
        let outcome = self.used(recording).and_then(|files| {
            files.iter().try_for_each(|file| save(file, batch).map_err(anyhow::Error::from))
        });
        if let Err(error) = outcome {
            output::say(&format!("the given folders are not saved; give them again ({error:#})"));
        }
    }

    fn used(&self, recording: &Path) -> Result<Vec<Packed>> {
        ensure!(recording.is_file(), "a pipe cannot be read back");
        let mut input = Input::open(recording)?;
        input.include_exits()?;
        let inside = input.saved_symbols();
        let mut search = self.search.clone();
        search.given.retain(|given| given.path.is_dir());
        let search =
            Search { packed: inside, cache: None, this_machine: None, debuginfod: None, ..search };
        let Ok((recording, mut bindings)) = input.bind(&self.detail, search.clone()) else {
            return Ok(Vec::new());
        };
        bindings.outlive_naming = true;
        kernray_symbols::resolve(&recording, &bindings, StyleOptions::default().style());
        let mut files = kernray_symbols::pack(&recording, &bindings)?;
        files.retain(|Packed { given, .. }| {
            !self.saved.contains(&given.path)
                && search.packed.iter().all(|inside| inside.given.path != given.path)
        });
        Ok(files)
    }
}

fn guests_lists(guestmount: &Path) -> Vec<Given> {
    let mut lists = Vec::new();
    for guest in fs::read_dir(guestmount).into_iter().flatten().flatten() {
        let Ok(pid) = guest.file_name().to_string_lossy().parse() else { continue };
        for (file, is_kernel) in [("proc/kallsyms", true), ("proc/modules", false)] {
            let given = Given::new(guest.path().join(file), Scope::Only(Role::Guest(pid)));
            lists.extend(given.path.is_file().then_some(Given { is_kernel, ..given }));
        }
    }
    lists
}

fn save(file: &Packed, batch: &mut Batch) -> io::Result<()> {
    let plain = file.contents.clone().decompressed()?;
    batch.file(label::of(file), &compress(plain.reader(), plain.len())?);
    Ok(())
}
