//! Binds Linux's modules to their own files, or to a kallsyms of the same boot.

mod kallsyms;
pub mod layout;
mod own_file;
pub mod seen;

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use kernray_model::{
    BuildId, FrameId, Image, ImageId, MachineId, Mode, Note, ObjectKind, Reason, Role,
    RuntimeAddress, UNKNOWN_MODULE, module_name,
};
use rustc_hash::{FxHashMap, FxHashSet};

use self::kallsyms::Kallsyms;
pub use self::own_file::ModuleSearch;
use super::debug_file::Part;
use super::{Binder, Binding, BoundFile, Layout, Symbols};
use crate::file::{Kind, SymbolFile};
use crate::fit::{Fit, Verdict};
use crate::search::{Candidate, Class, GivenFile, Key, Origin, Placement, Scope};

/// One loading of a module.
#[derive(Clone)]
pub struct Module {
    name: String,
    path: String,
    build_id: Option<BuildId>,
    /// Where the recording or a list of modules puts it.
    start: Option<RuntimeAddress>,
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

    /// The user's files that have its name or its build id.
    fn given<'a>(
        &self,
        binder: &Binder<'a>,
        role: Role,
    ) -> impl Iterator<Item = &'a Candidate> + use<'a> {
        let keys =
            [Some(Key::Class(Class::Module(self.name.clone()))), self.build_id.map(Key::Build)];
        let given = binder.finder.inventory.find(role, keys.into_iter().flatten());
        given.into_iter().map(|given| &*given.candidate)
    }

    /// A kallsyms also lists the code that the kernel generated, as if that were modules.
    fn binding(&self, machine: MachineId, frames: Vec<FrameId>) -> Binding {
        let name = &*self.name;
        let generated = name.strip_prefix("__builtin__").or((name == "bpf").then_some(name));
        let kind = if generated.is_some() { ObjectKind::Generated } else { ObjectKind::Module };
        let name = format!("[{}]", generated.unwrap_or(name));
        let path = if generated.is_some() { &name } else { &self.path };
        Binding::new(machine, kind, &name, frames)
            .of(path, self.build_id)
            .in_mode(Some(Mode::Kernel))
    }
}

/// What is known of the modules besides the recording's maps.
#[derive(Default)]
struct Lists {
    kallsyms: Vec<Kallsyms>,
    loads: Vec<Arc<SymbolFile>>,
}

pub(super) struct Modules<'a> {
    binder: &'a Binder<'a>,
    machine: MachineId,
    mapped: FxHashMap<ImageId, Module>,
    lists: Lists,
    fits_seen: usize,
    /// Unloading a module leaves no record, but running the tool that does it may.
    unloader: OnceCell<Option<&'a String>>,
}

impl<'a> Modules<'a> {
    pub fn new(binder: &'a Binder<'a>, machine: MachineId) -> Self {
        let Binder { recording, index, finder, .. } = binder;
        let role = binder.role(machine);
        // Nothing in a list of modules says whose it is.
        let is_its_alone = |given: &&GivenFile| match given.candidate.given.scope {
            Scope::Only(_) => true,
            scope => {
                recording.machines.iter().all(|it| it.role == role || !scope.includes(it.role))
            }
        };
        let given = finder.inventory.find(role, [Key::Class(Class::LoadAddresses)]);
        let given = given.into_iter().filter(is_its_alone).map(|given| &*given.candidate);
        let found = finder.module_list(role);
        let loads = given.chain(&found).filter_map(|list| list.file().ok().cloned()).collect();
        let mapped = index.modules(machine).iter();
        Self {
            binder,
            machine,
            mapped: mapped.map(|&id| (id, Module::of(&recording.images[id]))).collect(),
            lists: Lists { kallsyms: Vec::new(), loads },
            fits_seen: 0,
            unloader: OnceCell::new(),
        }
    }

    /// Takes in the kallsyms among the files that fit the kernel. `fits` only ever grows.
    pub fn learn_from(&mut self, fits: &[Fit]) {
        for fit in &fits[self.fits_seen..] {
            let is_anothers =
                fit.candidate.origin == Origin::ThisMachine && !self.binder.finder.made_here();
            if fit.file.table().has_modules() && !is_anothers {
                self.lists.kallsyms.push(Kallsyms::new(fit.clone(), self.mapped.values()));
            }
        }
        self.fits_seen = fits.len();
    }

    /// Whether another kallsyms could add nothing.
    pub fn explain(&self, frames: &[FrameId]) -> bool {
        let kallsyms = &self.lists.kallsyms;
        let is_listed = |module: &Module| {
            module.path == UNKNOWN_MODULE
                || !self.saved(module).is_empty()
                || kallsyms.iter().any(|it| it.confirms(module))
        };
        let images: FxHashSet<_> = frames.iter().map(|&frame| self.image_of(frame)).collect();
        kallsyms.iter().any(|it| it.is_current)
            || images.into_iter().all(|image| self.mapped(image).is_some_and(is_listed))
    }

    fn image_of(&self, frame: FrameId) -> Option<ImageId> {
        self.binder.recording.frames[frame].location.image()
    }

    fn mapped(&self, image: Option<ImageId>) -> Option<&Module> {
        self.mapped.get(&image?)
    }

    /// The files that the recorder saved about one loading of a module.
    fn saved(&self, module: &Module) -> Vec<&'a GivenFile> {
        let (placement, build_id) = (module.start.map(Placement::At), module.build_id);
        let class = Class::Loading { module: module.name.clone(), placement, build_id };
        self.binder.finder.inventory.find(self.binder.role(self.machine), [Key::Class(class)])
    }

    /// Those files alone count, if there are any: every other list is of another moment.
    fn saved_lists(&self, module: &Module) -> Option<Lists> {
        let (start, saved, mut lists) = (module.start?, self.saved(module), Lists::default());
        for GivenFile { candidate, .. } in &saved {
            match candidate.file() {
                Ok(file) if file.kind == Kind::List => lists
                    .kallsyms
                    .extend(Fit::as_saved(candidate).map(|it| Kallsyms::saved(it, start))),
                file => lists.loads.extend(file.ok().cloned()),
            }
        }
        (!saved.is_empty()).then_some(lists)
    }

    /// A binding for each module, and the frames that lie in none.
    pub fn bind(&self, frames: Vec<FrameId>) -> (Vec<Binding>, Vec<FrameId>) {
        let (mut modules, mut rest) = (BTreeMap::new(), Vec::new());
        for frame in frames {
            let Some((name, start, mapped)) = self.owner(frame) else {
                rest.push(frame);
                continue;
            };
            let build_id = mapped.and_then(|it| it.build_id.as_ref()).map(BuildId::bytes);
            let module = || mapped.cloned().unwrap_or_else(|| Module::unmapped(name, start));
            let entry = modules.entry((name, start, build_id));
            entry.or_insert_with(|| (module(), Vec::new())).1.push(frame);
        }
        let bindings =
            modules.into_values().map(|(module, frames)| self.bind_module(module, frames));
        (bindings.collect(), rest)
    }

    /// The name and start of a frame's module, and the module itself if the recording maps it.
    fn owner(&self, frame: FrameId) -> Option<(&str, Option<RuntimeAddress>, Option<&Module>)> {
        let (address, mapped) = (self.binder.address(frame), self.mapped(self.image_of(frame)));
        let Lists { kallsyms, loads } = &self.lists;
        // A map may reach over a module that was loaded later.
        let may_correct =
            |it: &&Kallsyms| it.is_current && mapped.is_none_or(|module| it.confirms(module));
        let listed = kallsyms.iter().filter(may_correct).find_map(|it| it.module_at(address));
        let loaded = || loads.iter().find_map(|list| list.load_addresses.module_at(address));
        Some(match (mapped, listed) {
            (Some(module), Some(listed)) if module.name != listed => (listed, None, None),
            (Some(module), _) => (&module.name, module.start, mapped),
            (None, Some(listed)) => {
                (listed, loaded().filter(|it| it.0 == listed).map(|(_, start)| start), None)
            }
            (None, None) => loaded().map(|(name, start)| (name, Some(start), None))?,
        })
    }

    fn bind_module(&self, module: Module, frames: Vec<FrameId>) -> Binding {
        let mut binding = module.binding(self.machine, frames);
        if module.path == UNKNOWN_MODULE {
            return Binding { symbols: Symbols::Withheld(Reason::ModuleChanged), ..binding };
        }
        let saved = self.saved_lists(&module);
        let Lists { kallsyms, loads } = saved.as_ref().unwrap_or(&self.lists);
        let (mut fitting, mut forced, mut was_replaced) = (None, None, false);
        for list in kallsyms {
            match list.check(&module) {
                Ok(verdict) => _ = fitting.get_or_insert((list, verdict)),
                Err(why) => {
                    if list.fit.candidate.is_forced && list.shift(&module).is_some() {
                        forced.get_or_insert((list, Verdict::forced(&why)));
                    }
                    was_replaced |= why.reason == Reason::ModuleChanged;
                    binding.object.trials.push(list.fit.candidate.rejected(why));
                }
            }
        }
        let kallsyms = fitting.as_ref().map(|&(list, _)| list.clone());
        let search =
            ModuleSearch { machine: self.machine, module, kallsyms, load_lists: loads.clone() };
        // If another module took its place, its own file would misname that one's samples.
        let is_safe = fitting.is_some() || !was_replaced || self.binder.finder.search.force;
        let wanted = self.binder.needs_dwarf.then_some(Part::Dwarf);
        let has_own_file = is_safe && search.run(self.binder, &mut binding, wanted);
        if let Some((list, verdict)) = fitting.or(forced).filter(|_| !has_own_file) {
            bind_kallsyms(&mut binding, &search.module, list, &verdict);
        }
        // A recorder that saved lists saw modules come and go, so its maps are always right.
        if binding.file().is_some() && binding.object.kind == ObjectKind::Module && saved.is_none()
        {
            binding.notes.extend(self.doubt(&search));
        }
        binding.deferred = (!has_own_file && search.kallsyms.is_some()).then(|| search.into());
        binding
    }

    fn doubt(&self, ModuleSearch { module, kallsyms, .. }: &ModuleSearch) -> Option<Note> {
        // The commands are the host's.
        (self.binder.role(self.machine) == Role::Host).then_some(())?;
        let mut comms = self.binder.recording.comms.iter();
        let unloader = || comms.find(|comm| ["rmmod", "modprobe"].contains(&comm.as_str()));
        let message = format!(
            "{} ran while recording; if it replaced {}, later samples there are misnamed",
            (*self.unloader.get_or_init(unloader))?,
            module.name
        );
        let fix = match kallsyms {
            None => "to check, add the /proc/kallsyms of the same boot with `--kallsyms FILE`",
            Some(_) => "record with `kernray record`, which follows modules as they come and go",
        };
        Some(Note::warning(Reason::ModuleChanged.code(), message).fix(fix))
    }
}

fn bind_kallsyms(binding: &mut Binding, module: &Module, kallsyms: &Kallsyms, verdict: &Verdict) {
    let (Fit { candidate, file, .. }, shift) = (&kallsyms.fit, kallsyms.shift(module));
    binding.object.trials.retain(|trial| trial.path != file.path);
    binding.object.trials.push(candidate.trial(verdict.outcome(file, shift, &[])));
    binding.set_file(BoundFile {
        module: Some(module.name.clone()),
        is_mapped: module.start.is_some(),
        ..BoundFile::new(file, Layout::Shifted(shift.unwrap_or_default()))
    });
}
