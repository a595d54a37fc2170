//! Finds the file of a machine's kernel.

use std::sync::Arc;
use std::vec;

use kernray_model::{ImageKind, MachineId, Outcome, Role, Shift};

use crate::file::Kind;
use crate::fit::Identity;
use crate::fit::evidence::Evidence;
use crate::fit::image::Target;
use crate::fit::rivals::Contest;
use crate::resolve::guest::{self, Programs};
use crate::resolve::{Context, target};
use crate::search::candidate::{Candidate, Origin};
use crate::search::clue::{Class, Clue};
use crate::search::inventory::Entry;

/// Old versions of perf end the kernel's map at the first module or the top of memory.
const LONGEST_KERNEL: u64 = 128 << 20;

pub struct KernelSearch<'a> {
    context: &'a Context<'a>,
    role: Role,
    target: Target<'a>,
    pub contest: Contest,
    /// Those that are yet to be tried.
    kallsyms: vec::IntoIter<Candidate>,
}

impl<'a> KernelSearch<'a> {
    /// Searches until a file fits. The given files that are no kernel may be programs on it.
    pub fn run(context: &'a Context, machine: MachineId, target: Target<'a>) -> (Self, Programs) {
        let (places, role, id) = (&context.places, context.role(machine), target.identity.build_id);
        let (contest, kallsyms) = Default::default();
        let mut search = Self { context, role, target, contest, kallsyms };
        if let Some(image) = context.catalog.kernel(machine).filter(|_| role == Role::Target) {
            target::enter(context, image, &target, &mut search.contest);
        }
        let given = places.inventory.find(role, [Class::Image, Class::Unusable].map(Clue::Class));
        let offered = given.into_iter().filter(|entry| search.is_offered_as_linux(entry));
        let offered: Vec<_> = offered.map(|entry| entry.candidate.clone()).collect();
        search.contest.enter(&target, &offered);
        let programs = match role {
            Role::Host => Programs::default(),
            _ => guest::place(context, role, &target, &mut search.contest),
        };

        let mut kallsyms = places.kallsyms(role, id).into_iter();
        if role != Role::Target {
            search.try_until_found(places.vmlinux(role, id));
        }
        search.try_until_found(kallsyms.by_ref());
        search.try_until_found(places.boot_files(role));
        if search.contest.winner.is_none() {
            let fetched = places.kernel_on_server(id, &mut search.contest.trials);
            search.try_until_found(fetched);
        }
        (Self { kallsyms, ..search }, programs)
    }

    /// False if there is none left to try, or no use in trying.
    pub fn try_another_kallsyms(&mut self) -> bool {
        let may_be_linux = self.contest.winner.as_ref().is_none_or(|fit| fit.file.is_linux());
        let next = self.kallsyms.next().filter(|next| may_be_linux && !self.adds_nothing(next));
        next.map(|next| self.try_found(next)).is_some()
    }

    /// A running kernel's list is slow to read, and where no module can be loaded it is the same as
    /// its copy in the cache.
    fn adds_nothing(&self, candidate: &Candidate) -> bool {
        let has_copy = self.contest.winner.as_ref().is_some_and(|fit| {
            fit.candidate.origin == Origin::Filed
                && fit.file.kind == Kind::List
                && fit.shift == Shift::NONE
        });
        has_copy
            && candidate.origin == Origin::ThisMachine
            && !candidate.given.path.with_file_name("modules").exists()
    }

    fn is_offered_as_linux(&self, Entry { candidate, class, build_id }: &Entry) -> bool {
        let catalog = &self.context.catalog;
        let is_a_program = || {
            catalog.has_name_of(&candidate.given.path)
                || catalog.ran_on_host(*build_id) && *build_id != self.target.identity.build_id
        };
        let is_said_to_be = candidate.given.is_kernel
            || candidate.is_labelled() && candidate.origin == Origin::Named && !is_a_program();
        !self.contest.has_tried(candidate)
            && (*class == Class::Unusable
                || self.role == Role::Host && is_said_to_be
                || candidate.file().is_ok_and(|file| file.is_linux()))
    }

    fn try_until_found(&mut self, candidates: impl IntoIterator<Item = Candidate>) {
        let mut candidates = candidates.into_iter();
        while self.contest.winner.is_none()
            && let Some(candidate) = candidates.next()
        {
            self.try_found(candidate);
        }
    }

    /// Tries a file that the user did not give.
    fn try_found(&mut self, candidate: Candidate) {
        if !candidate.exists() {
            return self.contest.trials.push(candidate.trial(Outcome::Missing));
        }
        let candidate = Arc::new(candidate);
        match self.objection_to_own(&candidate) {
            Some(why) => self.contest.trials.push(candidate.passed_over(why)),
            None => self.contest.enter(&self.target, &[candidate]),
        }
    }

    /// This machine's kernel is the recorded one only if something shows that it is.
    fn objection_to_own(&self, candidate: &Arc<Candidate>) -> Option<String> {
        let here = self
            .context
            .places
            .this_machine
            .as_ref()
            .filter(|_| candidate.origin == Origin::ThisMachine)?;
        let is_running = candidate.given.path.ends_with("kallsyms");
        let is_recorded = here.has_recorded_kernel && self.role == Role::Host;
        let own_id = || if is_running { here.kernel_id } else { candidate.file().ok()?.build_id };
        match self.target.identity.build_id.and_then(|recorded| Some((recorded, own_id()?))) {
            Some((recorded, own)) => (own != recorded).then(|| {
                format!("is of this machine's kernel, {own}, and not of the recorded one")
            }),
            None if !is_recorded => {
                Some("is of this machine's kernel, and nothing shows that the recording is".into())
            }
            None => {
                let has_moved = is_running
                    && self.target.fit(candidate).is_ok_and(|fit| fit.shift != Shift::NONE);
                has_moved.then(|| "is of a later boot, and no build id shows that the kernel is still the same".into())
            }
        }
    }
}

/// What the recording says of a machine's kernel.
pub fn target<'a>(context: &Context<'a>, machine: MachineId, evidence: &'a Evidence) -> Target<'a> {
    let (recording, is_host) = (context.recording, context.role(machine) == Role::Host);
    let image = context.catalog.kernel(machine);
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
    let identity = Identity {
        arch: recording.machines[machine].arch.or(recording.machines[0].arch),
        same_word_size: is_host,
        build_id: image.and_then(|image| target::identity(context, image)),
        release: recording.header.release.as_deref().filter(|_| is_host),
    };
    let recorded = image.and_then(target::placement);
    Target {
        identity,
        anchor,
        length,
        anchor_is_certain: is_host,
        recorded,
        evidence,
        may_infer: true,
    }
}
