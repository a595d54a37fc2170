//! Finds the file of a machine's kernel.

use std::sync::Arc;
use std::vec;

use kernray_model::{ImageKind, MachineId, Outcome, Role, Shift};

use crate::bind::guest::{self, Programs};
use crate::bind::{Binder, target};
use crate::file::Kind;
use crate::fit::{Choice, Fit, Identity, Observed, Samples};
use crate::search::{Candidate, Class, GivenFile, Origin};

/// Old versions of perf end the kernel's map at the first module or the top of memory.
const LONGEST_KERNEL: u64 = 128 << 20;

pub struct KernelSearch<'a> {
    binder: &'a Binder<'a>,
    role: Role,
    observed: Observed<'a>,
    pub choice: Choice,
    /// Those that are yet to be tried.
    kallsyms: vec::IntoIter<Candidate>,
}

impl<'a> KernelSearch<'a> {
    /// Searches until a file fits. The given files that are no kernel may be programs on it.
    pub fn run(binder: &'a Binder, machine: MachineId, observed: Observed<'a>) -> (Self, Programs) {
        let (finder, role, id) = (binder.finder, binder.role(machine), observed.identity.build_id);
        let (choice, kallsyms) = Default::default();
        let mut search = Self { binder, role, observed, choice, kallsyms };
        if let Some(image) = binder.index.kernel(machine).filter(|_| binder.is_target(machine)) {
            target::consider(&observed, target::candidates(binder, image), &mut search.choice);
        }
        search.try_given();
        let programs = match role {
            Role::Host => Programs::default(),
            _ => guest::fit(binder, machine, &observed, &mut search.choice),
        };

        let mut kallsyms = finder.kallsyms(role, id).into_iter();
        // Where the recording has the names, a file is worth the search only for its lines.
        let is_named = binder.seen_kernel(machine).is_some();
        if is_named && !binder.needs_dwarf {
            return (search, programs);
        }
        if !binder.is_target(machine) || is_named {
            search.try_until_found(finder.vmlinux(role, id));
        }
        search.try_until_found(kallsyms.by_ref());
        search.try_until_found(finder.boot_files(role));
        if search.choice.best.is_none() {
            let fetched = finder.kernel_on_server(id, &mut search.choice.trials);
            search.try_until_found(fetched);
        }
        (Self { kallsyms, ..search }, programs)
    }

    /// Many files are all tried only if the likely ones leave a doubt.
    fn try_given(&mut self) {
        let (inventory, observed) = (&self.binder.finder.inventory, &self.observed);
        let choose = |files: Vec<&GivenFile>| {
            let offered = files.into_iter().filter(|given| self.is_offered_as_kernel(given));
            let offered: Vec<_> = offered.map(|given| given.candidate.clone()).collect();
            let mut choice = self.choice.clone();
            choice.consider(observed, &offered);
            choice
        };
        let is_settled = |choice: &Choice| {
            // Without a list of this very boot, any other may know some of its modules.
            let may_lack_modules = inventory.may_leave_out_modules(self.role)
                && choice.fits.iter().all(|fit| fit.shift() != Shift::NONE);
            choice.best.as_ref().is_some_and(Fit::is_convincing) && !may_lack_modules
        };
        let locate = |candidate: &Arc<Candidate>| observed.fit(candidate).ok()?.start();
        let likely = inventory.likely_kernels(self.role, observed.identity.build_id, locate);
        let settled = likely.map(choose).filter(is_settled);
        self.choice = settled.unwrap_or_else(|| choose(inventory.kernels(self.role)));
    }

    /// False if there is none left to try, or no use in trying.
    pub fn try_another_kallsyms(&mut self) -> bool {
        let has_modules = self.choice.best.as_ref().is_none_or(|fit| fit.file.os().has_modules);
        let next = self.kallsyms.next().filter(|next| has_modules && !self.adds_nothing(next));
        next.map(|next| self.try_found(next)).is_some()
    }

    /// A running kernel's list is slow to read, and where no module can be loaded it is the same as
    /// its copy in the cache.
    fn adds_nothing(&self, candidate: &Candidate) -> bool {
        let has_copy = self.choice.best.as_ref().is_some_and(|fit| {
            fit.candidate.origin == Origin::Filed
                && fit.file.kind == Kind::List
                && fit.shift() == Shift::NONE
        });
        has_copy
            && candidate.origin == Origin::ThisMachine
            && !candidate.given.path.with_file_name("modules").exists()
    }

    fn is_offered_as_kernel(
        &self,
        GivenFile { candidate, class, build_id, .. }: &GivenFile,
    ) -> bool {
        let index = &self.binder.index;
        let is_a_program = || {
            index.has_name_of(&candidate.given.path)
                || index.ran_on_host(*build_id) && *build_id != self.observed.identity.build_id
        };
        let is_said_to_be = candidate.given.is_kernel
            || candidate.is_labelled() && candidate.origin == Origin::Named && !is_a_program();
        !self.choice.has_tried(candidate)
            && (*class == Class::Unusable
                || self.role == Role::Host && is_said_to_be
                || candidate.file().is_ok_and(|file| file.os().is_known()))
    }

    fn try_until_found(&mut self, candidates: impl IntoIterator<Item = Candidate>) {
        let mut candidates = candidates.into_iter();
        while self.choice.best.is_none()
            && let Some(candidate) = candidates.next()
        {
            self.try_found(candidate);
        }
    }

    /// Tries a file that the user did not give.
    fn try_found(&mut self, candidate: Candidate) {
        if !candidate.exists() {
            return self.choice.trials.push(candidate.trial(Outcome::Missing));
        }
        let candidate = Arc::new(candidate);
        match self.objection_to_own(&candidate) {
            Some(why) => self.choice.trials.push(candidate.passed_over(why)),
            None => self.choice.consider(&self.observed, &[candidate]),
        }
    }

    /// This machine's kernel is the recorded one only if something shows that it is.
    fn objection_to_own(&self, candidate: &Arc<Candidate>) -> Option<String> {
        let here = self.binder.finder.this_machine.as_ref();
        let here = here.filter(|_| candidate.origin == Origin::ThisMachine)?;
        let is_running = candidate.given.path.ends_with("kallsyms");
        let is_recorded = here.has_recorded_kernel && self.role == Role::Host;
        let own_id = || if is_running { here.kernel_id } else { candidate.file().ok()?.build_id };
        match self.observed.identity.build_id.and_then(|recorded| Some((recorded, own_id()?))) {
            Some((recorded, own)) => (own != recorded).then(|| {
                format!("is of this machine's kernel, {own}, and not of the recorded one")
            }),
            None if !is_recorded => {
                Some("is of this machine's kernel, and nothing shows that the recording is".into())
            }
            None => {
                let has_moved = is_running
                    && self.observed.fit(candidate).is_ok_and(|fit| fit.shift() != Shift::NONE);
                has_moved.then(|| "is of a later boot, and no build id shows that the kernel is still the same".into())
            }
        }
    }
}

/// What the recording says of a machine's kernel.
pub fn observed<'a>(binder: &Binder<'a>, machine: MachineId, samples: &'a Samples) -> Observed<'a> {
    let (recording, is_host) = (binder.recording, binder.role(machine) == Role::Host);
    let image = binder.index.kernel(machine);
    let anchor = image.and_then(|image| match &image.kind {
        ImageKind::Kernel { anchor } => anchor.as_ref(),
        _ => None,
    });
    let length = image
        .zip(anchor)
        .filter(|(image, anchor)| is_host && image.range.start == anchor.address)
        .and_then(|(image, _)| {
            let ends_at_a_module =
                recording.images.iter().any(|other| other.range.start == image.range.end);
            Some(image.range.end.0 - image.range.start.0)
                .filter(|&length| !ends_at_a_module && (1..LONGEST_KERNEL).contains(&length))
        });
    let recorded = image.and_then(target::placement);
    let code = recording.code.get(&machine).map_or(&[][..], Vec::as_slice);
    let observed = Observed { code, ..Observed::new(identity(binder, machine), samples) };
    let anchor_is_certain = is_host || binder.seen_kernel(machine).is_some();
    Observed { anchor, length, anchor_is_certain, recorded, may_infer: true, ..observed }
}

pub fn identity<'a>(binder: &Binder<'a>, machine: MachineId) -> Identity<'a> {
    let (recording, is_host) = (binder.recording, binder.role(machine) == Role::Host);
    Identity {
        arch: recording.machines[machine].arch.or(recording.machines[0].arch),
        same_word_size: is_host,
        build_id: binder.index.kernel(machine).and_then(|image| target::identity(binder, image)),
        release: recording.header.release.as_deref().filter(|_| is_host),
    }
}
