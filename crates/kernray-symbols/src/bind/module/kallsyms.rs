//! A kallsyms, as evidence of where a machine's modules lay.

use kernray_model::{LinkAddress, Reason, RuntimeAddress, Shift};

use super::Module;
use crate::fit::{Evidence, Fit, Verdict};
use crate::os::PAGE;
use crate::rejection::{Rejection, reject};
use crate::search::Origin;

/// A kallsyms whose kernel is the recorded one.
#[derive(Clone)]
pub struct Kallsyms {
    pub fit: Fit,
    /// It may speak for addresses that the recording gives to no module.
    pub is_current: bool,
    is_same_boot: bool,
    /// It was saved about one module, which lay here.
    saved_at: Option<RuntimeAddress>,
}

impl Kallsyms {
    /// `mapped` are the modules that the recording has maps of.
    pub fn new<'a>(fit: Fit, mapped: impl ExactSizeIterator<Item = &'a Module>) -> Self {
        let (is_unmoved, count) = (fit.shift() == Shift::NONE, mapped.len());
        // perf never refreshes the copy in its cache.
        let is_current = is_unmoved && fit.candidate.origin != Origin::Filed;
        let kallsyms = Self { fit, is_current, is_same_boot: false, saved_at: None };
        let confirmed = mapped.filter(|module| kallsyms.confirms(module)).count();
        Self { is_same_boot: is_unmoved && 2 * confirmed + 1 >= count, ..kallsyms }
    }

    pub fn saved(fit: Fit, start: RuntimeAddress) -> Self {
        Self { fit, is_current: true, is_same_boot: true, saved_at: Some(start) }
    }

    /// By how many whole pages the recording has a module further on. `None` if it is not listed.
    pub fn shift(&self, module: &Module) -> Option<Shift> {
        let listed = || Some(self.fit.file.module(&module.name)?.start.0);
        let first = self.saved_at.map(|start| start.0).or_else(listed)?;
        let page = |address: u64| address & !(PAGE - 1);
        Some(Shift(module.start.map_or(0, |start| page(start.0).wrapping_sub(page(first)))))
    }

    /// Modules are whole pages, so one that starts in the same page lies at the same address.
    pub fn confirms(&self, module: &Module) -> bool {
        module.start.is_some() && self.shift(module) == Some(Shift::NONE)
    }

    pub fn module_at(&self, address: RuntimeAddress) -> Option<&str> {
        self.fit.file.table().find(LinkAddress(address.0))?.module()
    }

    /// Whether it may name a module's samples.
    pub fn check(&self, module: &Module) -> Result<Verdict, Rejection> {
        let Some(start) = module.start else {
            let ground = "it is of the same boot, but the recording does not list this module";
            return match self.shift(module) {
                Some(_) if self.is_current => Verdict::of([Evidence::hints(ground)]),
                _ => reject(Reason::NoSymbols, "does not list it"),
            };
        };
        if self.confirms(module) {
            let ground = format!("it has the module at {start} too");
            let is_sure = self.fit.verdict.is_verified() && self.is_current;
            let evidence = if is_sure { Evidence::verifies } else { Evidence::hints };
            return Verdict::of([evidence(ground)]);
        }
        match self.module_at(start) {
            _ if !self.is_same_boot => {
                reject(Reason::WrongBoot, "is of another boot, in which the modules lay elsewhere")
            }
            Some(other) if self.is_current => {
                let evidence = format!(
                    "has {other} at {start}, where the recording has {}: one replaced the other, \
                     and the samples may be of either",
                    module.name
                );
                reject(Reason::ModuleChanged, evidence)
            }
            _ => reject(Reason::NoSymbols, "was saved when the module was not loaded there"),
        }
    }
}
