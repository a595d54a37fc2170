//! Names a machine's modules, from their own files or from a kallsyms of the same boot.

use std::collections::BTreeMap;
use std::sync::Arc;

use kernray_model::words::counted;
use kernray_model::{
    BuildId, FrameId, Image, ImageKind, LinkAddress, MachineId, Mode, Note, ObjectKind, Outcome,
    Reason, Role, RuntimeAddress, Shift, UNKNOWN_MODULE, module_name,
};
use rustc_hash::FxHashMap;

use super::claim::{Claim, Layout, Placed, Symbols};
use super::{Context, debug_file, module_layout};
use crate::file::{Kind, SymbolFile};
use crate::fit::image::Fit;
use crate::fit::{Identity, Verdict};
use crate::rejection::{Rejection, reject};
use crate::search::Placement;
use crate::search::candidate::{Candidate, Origin};
use crate::search::inventory::Class;
use crate::table::PAGE;

/// A module that has frames.
#[derive(Clone)]
pub struct Module {
    pub name: String,
    path: String,
    build_id: Option<BuildId>,
    /// Where the recording or a list of modules puts it.
    pub start: Option<RuntimeAddress>,
}

impl Module {
    pub fn of(image: &Image) -> Self {
        Self {
            name: module_name(&image.path),
            path: image.path.clone(),
            build_id: image.build_id,
            start: Some(image.range.start),
        }
    }

    /// One that no recording has a map of.
    pub fn unmapped(name: &str, start: Option<RuntimeAddress>) -> Self {
        Self { name: name.into(), path: format!("[{name}]"), build_id: None, start }
    }
}

/// A kallsyms whose kernel is the recorded one.
pub struct Listing {
    pub fit: Fit,
    /// Each module's first function.
    starts: FxHashMap<String, RuntimeAddress>,
    /// It may speak for addresses that the recording gives to no module.
    is_current: bool,
}

impl Listing {
    /// Modules are whole pages, so one that starts in the same page lies at the same address.
    fn confirms(&self, name: &str, start: RuntimeAddress) -> bool {
        self.starts.get(name).is_some_and(|first| first.0 / PAGE == start.0 / PAGE)
    }

    fn module_at(&self, address: RuntimeAddress) -> Option<&str> {
        self.fit.file.table().find(LinkAddress(address.0))?.module()
    }
}

pub(super) struct Modules<'a> {
    context: &'a Context<'a>,
    machine: MachineId,
    identity: Identity<'a>,
    listings: Vec<Listing>,
    fits_seen: usize,
    load_lists: Vec<Arc<SymbolFile>>,
    /// The recorder saw modules come and go, so its maps are right at all times.
    is_followed: bool,
}

impl<'a> Modules<'a> {
    pub fn new(context: &'a Context<'a>, machine: MachineId, identity: Identity<'a>) -> Self {
        let role = context.role(machine);
        // Nothing in a list of modules says whose it is.
        let may_be_anothers = |candidate: &Candidate| {
            context
                .recording
                .machines
                .iter()
                .any(|other| other.role != role && candidate.given.scope.includes(other.role))
        };
        let given = context.places.inventory.of(role).filter(|entry| {
            entry.class == Class::LoadAddresses && !may_be_anothers(&entry.candidate)
        });
        let mut load_lists: Vec<_> =
            given.filter_map(|entry| entry.candidate.file().ok().cloned()).collect();
        load_lists.extend(
            context
                .places
                .module_list(role)
                .iter()
                .filter_map(|candidate| candidate.file().ok().cloned()),
        );
        let listings = Vec::new();
        Self { context, machine, identity, listings, fits_seen: 0, load_lists, is_followed: false }
    }

    /// The files that the recorder saved about one loading of a module.
    fn saved(&self, module: &Module) -> impl Iterator<Item = &Arc<Candidate>> {
        let (class, place) = (Class::Loading(module.name.clone()), module.start.map(Placement::At));
        let entries = self.context.places.inventory.of(self.context.role(self.machine));
        let candidates = entries.filter(move |it| it.class == class).map(|it| &it.candidate);
        candidates.filter(move |it| it.given.placement == place && it.build_id == module.build_id)
    }

    /// Knows of those files alone, if there are any: every other list is of another moment.
    fn as_saved(&self, module: &Module) -> Option<Self> {
        let start = module.start.filter(|_| self.saved(module).next().is_some())?;
        let (listings, load_lists) = Default::default();
        let mut saved = Self { listings, load_lists, is_followed: true, ..*self };
        for candidate in self.saved(module) {
            match candidate.file() {
                Ok(file) if file.kind == Kind::List => saved.listings.push(Listing {
                    fit: Fit::as_saved(candidate, file),
                    starts: [(module.name.clone(), start)].into_iter().collect(),
                    is_current: true,
                }),
                file => saved.load_lists.extend(file.ok().cloned()),
            }
        }
        Some(saved)
    }

    /// Takes in the kallsyms among the files that fit the kernel. `fits` only ever grows.
    pub fn learn_from(&mut self, fits: &[Fit]) {
        for fit in fits[std::mem::replace(&mut self.fits_seen, fits.len())..]
            .iter()
            .filter(|fit| fit.file.table().has_modules())
        {
            let origin = fit.candidate.origin;
            if origin == Origin::ThisMachine && !self.context.places.made_here() {
                continue;
            }
            let mut starts = FxHashMap::default();
            for (address, _, module) in fit.file.table().functions() {
                if let Some(module) = module.filter(|module| !starts.contains_key(*module)) {
                    starts.insert(module.to_string(), RuntimeAddress(address.0));
                }
            }
            // perf never refreshes the copy in its cache.
            self.listings.push(Listing {
                fit: fit.clone(),
                starts,
                is_current: fit.shift == Shift::NONE && origin != Origin::Filed,
            });
        }
    }

    /// Whether another kallsyms could add nothing.
    pub fn explain(&self, frames: &[FrameId]) -> bool {
        let is_listed = |&frame: &FrameId| {
            self.image_of(frame).is_some_and(|image| {
                let module = Module::of(image);
                image.path == UNKNOWN_MODULE
                    || self.saved(&module).next().is_some()
                    || self.listings.iter().any(|it| it.confirms(&module.name, image.range.start))
            })
        };
        self.listings.iter().any(|listing| listing.is_current) || frames.iter().all(is_listed)
    }

    fn image_of(&self, frame: FrameId) -> Option<&'a Image> {
        let recording = self.context.recording;
        Some(&recording.images[recording.frames[frame].place.image()?])
    }

    /// A claim for each module, and the frames that lie in none.
    pub fn claims(&self, frames: Vec<FrameId>) -> (Vec<Claim>, Vec<FrameId>) {
        let (mut modules, mut rest) = (BTreeMap::<_, (Module, Vec<FrameId>)>::new(), Vec::new());
        for frame in frames {
            match self.owner(frame) {
                Some(module) => modules
                    .entry((
                        module.name.clone(),
                        module.start,
                        module.build_id.map(|id| id.to_string()),
                    ))
                    .or_insert((module, Vec::new()))
                    .1
                    .push(frame),
                None => rest.push(frame),
            }
        }
        let claim = |(module, frames): (Module, _)| {
            self.as_saved(&module).as_ref().unwrap_or(self).claim(&module, frames)
        };
        (modules.into_values().map(claim).collect(), rest)
    }

    fn owner(&self, frame: FrameId) -> Option<Module> {
        let address = self.context.address(frame);
        let mapped = self.image_of(frame).map(Module::of);
        let unmapped = Module::unmapped;
        // A map may reach over a module that was loaded later.
        let may_correct = |listing: &&Listing| {
            listing.is_current
                && mapped.as_ref().is_none_or(|module| {
                    module.start.is_some_and(|start| listing.confirms(&module.name, start))
                })
        };
        let listed =
            self.listings.iter().filter(may_correct).find_map(|listing| listing.module_at(address));
        let loaded = self.load_lists.iter().find_map(|file| file.load_addresses.module_at(address));
        match (mapped, listed) {
            (Some(mapped), Some(listed)) if mapped.name != listed => Some(unmapped(listed, None)),
            (Some(mapped), _) => Some(mapped),
            (None, Some(listed)) => Some(unmapped(
                listed,
                loaded.filter(|(name, _)| name == listed).map(|(_, range)| range.start),
            )),
            (None, None) => loaded.map(|(name, range)| unmapped(name, Some(range.start))),
        }
    }

    fn claim(&self, module: &Module, frames: Vec<FrameId>) -> Claim {
        let (kind, name) = match &*module.name {
            "bpf" => (ObjectKind::Generated, "[bpf]".into()),
            name if name.starts_with("__builtin__") => {
                (ObjectKind::Generated, format!("[{}]", &name["__builtin__".len()..]))
            }
            name => (ObjectKind::Module, format!("[{name}]")),
        };
        let path = if kind == ObjectKind::Module { &module.path } else { &name };
        let mut claim = Claim::new(self.machine, kind, &name, frames)
            .of(path, module.build_id)
            .in_mode(Some(Mode::Kernel));
        if module.path == UNKNOWN_MODULE {
            return Claim { symbols: Symbols::Withheld(Reason::ModuleChanged), ..claim };
        }

        let judged: Vec<_> =
            self.listings.iter().map(|listing| (listing, self.judge(listing, module))).collect();
        let listing =
            judged.iter().find_map(|(listing, verdict)| Some((*listing, verdict.as_ref().ok()?)));
        let objections: Vec<_> = judged
            .iter()
            .filter_map(|(listing, verdict)| Some((*listing, verdict.as_ref().err()?)))
            .collect();
        claim.object.trials.extend(
            objections.iter().map(|(listing, why)| listing.fit.candidate.rejected((*why).clone())),
        );
        // If another module took its place, its own file would misname that one's samples.
        let was_replaced = listing.is_none()
            && objections.iter().any(|(_, why)| why.reason == Reason::ModuleChanged);
        if (!was_replaced || self.context.places.search.trust)
            && self.take_file(module, listing.map(|(listing, _)| listing), &mut claim)
        {
            return claim;
        }
        let forced = || {
            objections.iter().find(|(listing, _)| {
                listing.fit.candidate.is_trusted && listing.starts.contains_key(&module.name)
            })
        };
        let chosen = listing
            .map(|(listing, verdict)| (listing, verdict.clone()))
            .or_else(|| forced().map(|(listing, why)| (*listing, Verdict::forced(why))));
        if let Some((Listing { fit, starts, .. }, verdict)) = chosen {
            let moved = module.start.zip(starts.get(&module.name)).map(|(start, first)| {
                (start.0 / PAGE).wrapping_sub(first.0 / PAGE).wrapping_mul(PAGE)
            });
            let shift = Shift(moved.unwrap_or(0));
            claim.object.trials.retain(|trial| trial.path != fit.file.path);
            claim.object.trials.push(fit.candidate.trial(verdict.outcome(
                &fit.file,
                Some(shift),
                &[],
            )));
            claim.take(Placed {
                module: Some(module.name.clone()),
                is_mapped: module.start.is_some(),
                ..Placed::new(&fit.file, Layout::Shifted(shift))
            });
        }
        claim
    }

    fn judge(&self, listing: &Listing, module: &Module) -> Result<Verdict, Rejection> {
        let Module { name, start, .. } = module;
        let Some(start) = *start else {
            let verdict = Verdict::plausible(
                "it is of the same boot, but the recording does not list this module",
            );
            return if listing.is_current && listing.starts.contains_key(name) {
                Ok(verdict)
            } else {
                reject(Reason::NoSymbols, "does not list it")
            };
        };
        if listing.confirms(name, start) {
            let ground = format!("it has the module at {start} too");
            return Ok(if listing.fit.verdict.is_verified() && listing.is_current {
                Verdict::verified(ground)
            } else {
                Verdict::plausible(ground)
            });
        }
        let mapped =
            || {
                self.context.recording.images.iter().filter(|image| {
                    image.machine == self.machine && image.kind == ImageKind::Module
                })
            };
        let confirmed = mapped()
            .filter(|image| listing.confirms(&module_name(&image.path), image.range.start))
            .count();
        let is_same_boot =
            listing.fit.shift == Shift::NONE && 2 * confirmed + 1 >= mapped().count();
        match listing.module_at(start) {
            _ if !is_same_boot => {
                reject(Reason::WrongBoot, "is of another boot, in which the modules lay elsewhere")
            }
            Some(other) if listing.is_current => reject(
                Reason::ModuleChanged,
                format!(
                    "has {other} at {start}, where the recording has {name}: one replaced the other, and the samples may be of either"
                ),
            ),
            _ => reject(Reason::NoSymbols, "was saved when the module was not loaded there"),
        }
    }

    /// Looks for the module's own file. Where a kallsyms has its names, one that was not given is
    /// read only for its DWARF.
    fn take_file(&self, module: &Module, listing: Option<&Listing>, claim: &mut Claim) -> bool {
        let (places, role) = (&self.context.places, self.context.role(self.machine));
        let is_its = |entry: &&crate::search::inventory::Entry| {
            entry.class == Class::Module(module.name.clone())
                || entry.build_id.is_some() && entry.build_id == module.build_id
        };
        if places
            .inventory
            .of(role)
            .filter(is_its)
            .any(|entry| self.try_file(&entry.candidate, module, listing, claim))
        {
            return true;
        }
        let is_usable = |candidate: &Candidate| {
            candidate.origin != Origin::ThisMachine
                || module.build_id.is_some()
                || role == Role::Host
                    && places.this_machine.as_ref().is_some_and(|here| here.has_recorded_kernel)
        };
        let adds_something = |candidate: &Candidate| {
            listing.is_none()
                || self.context.style.code
                || self.context.style.needs_dwarf()
                    && debug_file::is_plain(candidate)
                    && debug_file::has_dwarf(candidate)
        };
        let found = places.module(role, &module.path, module.build_id);
        let mut found = found.into_iter().filter(is_usable).filter(adds_something);
        found.any(|found| self.try_file(&found, module, listing, claim))
            || listing.is_none()
                && places
                    .on_server(module.build_id, "debuginfo", &mut claim.object.trials)
                    .is_some_and(|fetched| self.try_file(&fetched, module, listing, claim))
    }

    fn try_file(
        &self,
        candidate: &Candidate,
        module: &Module,
        listing: Option<&Listing>,
        claim: &mut Claim,
    ) -> bool {
        if !candidate.exists() {
            claim.object.trials.push(candidate.trial(Outcome::Missing));
            return false;
        }
        match self.fit_file(candidate, module, listing, &claim.frames) {
            Ok((placed, verdict)) => {
                let lists = self
                    .load_lists
                    .iter()
                    .map(|file| &**file)
                    .chain(listing.map(|listing| &*listing.fit.file));
                claim.object.trials.push(candidate.trial(verdict.outcome(
                    &placed.file,
                    None,
                    &lists.collect::<Vec<_>>(),
                )));
                claim
                    .notes
                    .extend(self.doubt(module).filter(|_| listing.is_none() && !self.is_followed));
                claim.take(placed);
                true
            }
            Err(rejection) => {
                claim.object.trials.push(candidate.rejected(rejection));
                false
            }
        }
    }

    fn fit_file(
        &self,
        candidate: &Candidate,
        module: &Module,
        listing: Option<&Listing>,
        frames: &[FrameId],
    ) -> Result<(Placed, Verdict), Rejection> {
        let overrule = |why: Rejection| {
            if candidate.is_trusted { Ok(Verdict::forced(&why)) } else { Err(why) }
        };
        let file = candidate.file()?;
        let mut verdict = Identity { build_id: module.build_id, ..self.identity }
            .check(candidate)
            .or_else(overrule)?;
        let placement = candidate.given.placement;
        let pieces = module_layout::place(file, module, placement, listing, &self.load_lists)?;
        let placed = Placed::new(file, Layout::Pieces(pieces));

        // Other architectures put stubs after the code, which no symbol names.
        let all_is_code = file.family() == Some(kernray_model::Family::X86);
        let evidence = self.context.evidence(frames);
        let links = evidence
            .0
            .iter()
            .map(|sampled| placed.link(kernray_model::Place::Bare(sampled.address)));
        let cover = crate::fit::evidence::Cover::of(
            links
                .filter(|link| link.is_some() || all_is_code)
                .map(|link| link.and_then(|link| placed.find(link)).is_some()),
        );
        if cover.has_many_gaps() {
            let reason =
                if verdict.is_verified() { Reason::ModuleChanged } else { Reason::WrongBuild };
            let evidence = format!(
                "leaves {} of {} in no function, so other code ran there",
                cover.gaps,
                counted((cover.gaps + cover.hits) as u64, "sampled address")
            );
            verdict = overrule(Rejection { reason, evidence })?;
        }
        verdict.grounds.push(
            if listing.is_some() {
                "its sections were placed by the kallsyms"
            } else {
                "its sections were placed as the kernel's loader does"
            }
            .into(),
        );
        Ok((placed, verdict))
    }

    /// Unloading a module leaves no record, but running the tool that does it may.
    fn doubt(&self, module: &Module) -> Option<Note> {
        let tool = self
            .context
            .recording
            .comms
            .iter()
            .find(|comm| ["rmmod", "modprobe"].contains(&comm.as_str()))?;
        let message = format!(
            "{tool} ran while recording; if it replaced {}, later samples there are misnamed",
            module.name
        );
        Some(
            Note::warning(Reason::ModuleChanged.code(), message)
                .fix("to check, add the /proc/kallsyms of the same boot with `--kallsyms FILE`"),
        )
    }
}
