//! Finds a module's own file, and checks it against the samples.

use std::sync::Arc;

use kernray_model::arch::LinuxLayout;
use kernray_model::{FrameId, Location, MachineId, Outcome, Reason, Role};

use super::{Kallsyms, Module, layout};
use crate::bind::debug_file::{self, Part};
use crate::bind::{Binder, Binding, BoundFile, Layout, kernel};
use crate::file::SymbolFile;
use crate::fit::{Coverage, Evidence, Identity, Strength, Subject, Verdict};
use crate::rejection::Rejection;
use crate::search::{Candidate, Origin};

pub struct ModuleSearch {
    pub(super) machine: MachineId,
    pub(super) module: Module,
    /// One that has the module's names.
    pub(super) kallsyms: Option<Kallsyms>,
    pub(super) load_lists: Vec<Arc<SymbolFile>>,
}

impl ModuleSearch {
    /// Binds the file, if there is one. Where a kallsyms has the names, a file that was not given
    /// is read only for a part that is `wanted`.
    pub fn run(&self, binder: &Binder, binding: &mut Binding, wanted: Option<Part>) -> bool {
        let (finder, role) = (binder.finder, binder.role(self.machine));
        let Module { path, build_id, .. } = &self.module;
        let may_be_its = |candidate: &&Candidate| {
            let here = finder.this_machine.as_ref();
            candidate.origin != Origin::ThisMachine
                || build_id.is_some()
                || role == Role::Host && here.is_some_and(|here| here.has_recorded_kernel)
        };
        let adds_something = |candidate: &&Candidate| match wanted {
            _ if self.kallsyms.is_none() => true,
            Some(Part::Dwarf) => {
                debug_file::is_plain(candidate) && debug_file::has_dwarf(candidate)
            }
            wanted => wanted.is_some(),
        };
        let found = finder.module(role, path, *build_id);
        let found = found.iter().filter(may_be_its).filter(adds_something);
        let mut candidates = self.module.given(binder, role).chain(found);

        let (frames, trials) = (&binding.frames, &mut binding.object.trials);
        let try_file = |candidate: &Candidate, trials: &mut _| {
            candidate.try_fit(trials, |_| self.fit(binder, candidate, frames))
        };
        let bound = candidates.find_map(|candidate| try_file(candidate, trials)).or_else(|| {
            let wanted = build_id.filter(|_| self.kallsyms.is_none());
            try_file(&finder.on_server(wanted, "debuginfo", trials)?, trials)
        });
        bound.map(|bound| binding.set_file(bound)).is_some()
    }

    fn fit(
        &self,
        binder: &Binder,
        candidate: &Candidate,
        frames: &[FrameId],
    ) -> Result<(BoundFile, Outcome), Rejection> {
        let (Self { module, load_lists, .. }, kallsyms) = (self, self.kallsyms.as_ref());
        let (file, force) = (candidate.file()?, |why| Verdict::forcing(candidate, why));
        let of_kernel = kernel::search::identity(binder, self.machine);
        let verdict =
            Identity { build_id: module.build_id, ..of_kernel }.check(candidate).or_else(force)?;
        let sections =
            layout::place(file, module, candidate.given.placement, kallsyms, load_lists)?;
        let bound = BoundFile::new(file, Layout::Sections(sections));
        let gaps = gaps(binder, &bound, frames, verdict.is_verified());
        let how =
            if kallsyms.is_some() { "by the kallsyms" } else { "as the kernel's loader does" };
        let verdict = verdict.with(gaps).or_else(force)?;
        let verdict = verdict.with([Evidence::hints(format!("its sections were placed {how}"))])?;
        let lists = load_lists.iter().chain(kallsyms.map(|kallsyms| &kallsyms.fit.file));
        let lists: Vec<&SymbolFile> = lists.map(Arc::as_ref).collect();
        Ok((bound, verdict.outcome(file, None, &lists)))
    }
}

/// Samples in no function. In the right build, they mean that another module lay there.
fn gaps(
    binder: &Binder,
    bound: &BoundFile,
    frames: &[FrameId],
    is_right_build: bool,
) -> Option<Evidence> {
    let (samples, has_stubs) =
        (binder.sampled(frames), LinuxLayout::of(bound.file.family()).module_has_stubs);
    let links = samples.addresses().map(|address| bound.link(Location::Absolute(address)));
    let links = links.filter(|link| link.is_some() || !has_stubs);
    let coverage = Coverage::of(links.map(|link| link.and_then(|link| bound.find(link)).is_some()));
    let gaps = coverage.has_many_gaps().then(|| coverage.gaps_in_words())?;
    let reason = if is_right_build { Reason::ModuleChanged } else { Reason::WrongBuild };
    let evidence = format!("leaves {gaps} in no function, so other code ran there");
    Some(Evidence::refutes(Subject::Both, Strength::Samples, Rejection { reason, evidence }))
}
