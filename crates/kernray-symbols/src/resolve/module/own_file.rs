//! Finds a module's own file, and checks it against the samples.

use std::sync::Arc;

use kernray_model::{Family, FrameId, Location, Outcome, Reason, Role, Trial};

use super::{Listing, Module, layout};
use crate::file::SymbolFile;
use crate::fit::evidence::Cover;
use crate::fit::{Identity, Verdict};
use crate::rejection::Rejection;
use crate::resolve::claim::{Layout, Placed};
use crate::resolve::{Context, debug_file};
use crate::search::candidate::{Candidate, Origin};
use crate::search::clue::{Class, Clue};

pub(super) struct FileSearch<'a> {
    pub context: &'a Context<'a>,
    pub role: Role,
    /// That of the kernel.
    pub identity: Identity<'a>,
    pub module: &'a Module,
    pub frames: &'a [FrameId],
    /// A kallsyms that has the module's names.
    pub listing: Option<&'a Listing>,
    pub load_lists: &'a [Arc<SymbolFile>],
}

impl FileSearch<'_> {
    pub fn run(&self, trials: &mut Vec<Trial>) -> Option<Placed> {
        let (places, Module { name, path, build_id, .. }) = (&self.context.places, self.module);
        let try_file = |candidate: &Candidate, trials: &mut Vec<Trial>| {
            candidate.try_out(trials, |_| self.fit(candidate))
        };
        let clues = [Some(Clue::Class(Class::Module(name.clone()))), build_id.map(Clue::Build)];
        let given = places.inventory.find(self.role, clues.into_iter().flatten());
        let found = places.module(self.role, path, *build_id);
        let found = found.iter().filter(|it| self.may_be_its(it) && self.adds_something(it));
        let mut candidates = given.into_iter().map(|entry| &*entry.candidate).chain(found);
        candidates.find_map(|candidate| try_file(candidate, trials)).or_else(|| {
            let wanted = build_id.filter(|_| self.listing.is_none());
            try_file(&places.on_server(wanted, "debuginfo", trials)?, trials)
        })
    }

    fn may_be_its(&self, candidate: &Candidate) -> bool {
        let here = self.context.places.this_machine.as_ref();
        candidate.origin != Origin::ThisMachine
            || self.module.build_id.is_some()
            || self.role == Role::Host && here.is_some_and(|here| here.has_recorded_kernel)
    }

    /// Where a kallsyms has the names, a file that was not given is read only for its DWARF or code.
    fn adds_something(&self, candidate: &Candidate) -> bool {
        let has_dwarf = || debug_file::is_plain(candidate) && debug_file::has_dwarf(candidate);
        let style = self.context.style;
        self.listing.is_none() || style.code || style.needs_dwarf() && has_dwarf()
    }

    fn fit(&self, candidate: &Candidate) -> Result<(Placed, Outcome), Rejection> {
        let Self { module, listing, load_lists, .. } = *self;
        let overrule = |why| Verdict::overruling(candidate, why);
        let file = candidate.file()?;
        let identity = Identity { build_id: module.build_id, ..self.identity };
        let mut verdict = identity.check(candidate).or_else(overrule)?;
        let pieces = layout::place(file, module, candidate.given.placement, listing, load_lists)?;
        let placed = Placed::new(file, Layout::Pieces(pieces));

        let cover = self.cover(&placed);
        if cover.has_many_gaps() {
            let reason =
                if verdict.is_verified() { Reason::ModuleChanged } else { Reason::WrongBuild };
            let gaps = cover.gaps_in_words();
            let evidence = format!("leaves {gaps} in no function, so other code ran there");
            verdict = overrule(Rejection { reason, evidence })?;
        }
        let how = if listing.is_some() { "by the kallsyms" } else { "as the kernel's loader does" };
        verdict.grounds.push(format!("its sections were placed {how}"));
        let lists = load_lists.iter().chain(listing.map(|listing| &listing.fit.file));
        let lists: Vec<&SymbolFile> = lists.map(Arc::as_ref).collect();
        Ok((placed, verdict.outcome(file, None, &lists)))
    }

    fn cover(&self, placed: &Placed) -> Cover {
        // Other architectures put stubs after the code, which no symbol names.
        let all_is_code = placed.file.family() == Some(Family::X86);
        let evidence = self.context.evidence(self.frames);
        let links =
            evidence.0.iter().map(|sampled| placed.link(Location::Absolute(sampled.address)));
        let links = links.filter(|link| link.is_some() || all_is_code);
        Cover::of(links.map(|link| link.and_then(|link| placed.find(link)).is_some()))
    }
}
