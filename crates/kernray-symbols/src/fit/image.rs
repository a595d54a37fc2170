//! Fits a kernel, or a program on one, to its machine: is it the right build, and where did it lie?

use std::sync::Arc;

use kernray_model::{Anchor, Excerpt, Family, Reason, RuntimeAddress, Shift, Trust};

use super::code::{Comparison, Text};
use super::samples::{Clustering, Coverage, DECISIVE, Samples};
use super::{Evidence, Identity, Strength, Verdict, checks, offset};
use crate::CodeImage;
use crate::file::{Kind, SymbolFile};
use crate::rejection::Rejection;
use crate::search::{Candidate, Placement};
use crate::table::Hit;

/// What the recording shows of an image.
#[derive(Clone, Copy)]
pub struct Observed<'a> {
    pub identity: Identity<'a>,
    pub samples: &'a Samples,
    /// What was seen in the guest's memory, in order of time.
    pub code: &'a [Excerpt],
    pub anchor: Option<&'a Anchor>,
    /// The distance from the anchor to the end of the text or the data.
    pub length: Option<u64>,
    /// A host's anchor comes from its kernel. A guest's comes from a file given when recording.
    pub anchor_is_certain: bool,
    /// Where a target said that the image lay.
    pub recorded: Option<Placement>,
    pub may_infer: bool,
}

/// Where an image may have lain.
#[derive(Clone, Copy)]
pub struct Place {
    pub shift: Shift,
    pub basis: Basis,
    pub strength: Strength,
}

/// What suggests a place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Basis {
    Given,
    Anchor,
    Recorded,
    AsLinked,
    Code,
    Inferred,
}

/// A file at a place, and how the samples lie in it.
#[derive(Clone)]
pub struct Fit {
    pub candidate: Arc<Candidate>,
    pub file: Arc<SymbolFile>,
    pub place: Place,
    pub verdict: Verdict,
    pub coverage: Coverage,
    pub clustering: Option<Clustering>,
    pub code: Comparison,
}

impl Place {
    const AS_LINKED: Self =
        Self { shift: Shift::NONE, basis: Basis::AsLinked, strength: Strength::Hint };

    /// No other place is tried.
    pub fn is_fixed(&self) -> bool {
        self.strength > Strength::Hint
    }
}

impl Fit {
    /// For a list that the recorder saved itself, which has nothing to prove.
    pub fn as_saved(candidate: &Arc<Candidate>) -> Result<Self, Rejection> {
        let verdict = Verdict::of([Evidence::verifies("it was saved while recording")])?;
        Observed::new(Identity::default(), Samples::NONE).measure(
            candidate,
            Place::AS_LINKED,
            verdict,
        )
    }

    fn with(self, evidence: impl IntoIterator<Item = Evidence>) -> Result<Self, Rejection> {
        Ok(Self { verdict: self.verdict.with(evidence)?, ..self })
    }

    pub fn shift(&self) -> Shift {
        self.place.shift
    }

    /// Whether an address lies inside the image, in a function or not.
    pub fn contains(&self, address: RuntimeAddress) -> bool {
        self.file.regions().iter().any(|region| region.contains(&self.shift().undo(address)))
    }

    /// The image's own function at an address.
    pub fn function_at(&self, address: RuntimeAddress) -> Option<Hit<'_>> {
        self.file.table().find(self.shift().undo(address)).filter(|hit| hit.module().is_none())
    }

    pub fn start(&self) -> Option<RuntimeAddress> {
        self.file.regions().iter().map(|region| self.shift().apply(region.start)).min()
    }

    /// Whether it rests on more than that the samples lie in functions.
    pub fn is_convincing(&self) -> bool {
        let is_anchored = self.place.basis == Basis::Anchor;
        self.verdict.trust() != Trust::Forced
            && (self.verdict.is_verified() || is_anchored || self.is_confirmed())
    }

    /// Whether no other place needs a look. Under KASLR another boot's kernel may overlap this
    /// one's enough to pass the checks.
    fn is_confirmed(&self) -> bool {
        let by_samples = self.clustering.map(|it| it.log_odds >= DECISIVE);
        self.code.alike > 0 || by_samples.unwrap_or(!self.file.os().has_kaslr)
    }
}

impl<'a> Observed<'a> {
    pub fn new(identity: Identity<'a>, samples: &'a Samples) -> Self {
        Self {
            identity,
            samples,
            code: &[],
            anchor: None,
            length: None,
            anchor_is_certain: false,
            recorded: None,
            may_infer: false,
        }
    }

    pub fn fit(&self, candidate: &Arc<Candidate>) -> Result<Fit, Rejection> {
        let (file, verdict) = (candidate.file()?, self.identity.check(candidate)?);
        file.require_functions()?;
        let verdict = verdict.with(checks::length(self, file))?;
        let text = (!self.code.is_empty()).then(|| Text::of(&CodeImage::new(file.clone(), None)));
        let try_place = |place: Place, checks: &[checks::Check]| {
            let mut fit = self.measure(candidate, place, verdict.clone())?;
            fit.code =
                text.as_ref().map(|it| it.compare_all(self.code, place.shift)).unwrap_or_default();
            let evidence: Vec<_> = checks.iter().filter_map(|check| check(self, &fit)).collect();
            fit.with(evidence)
        };
        let infer = || {
            let (os, step) = (file.os(), (file.os().load_step)(self.family_of(file)));
            let place = match text.as_ref().and_then(|text| text.locate(self.code, step, os)) {
                Some(shift) => Place { shift, basis: Basis::Code, strength: Strength::Hint },
                None => offset::infer(self, file, verdict.is_verified())?,
            };
            try_place(place, checks::OF_INFERRED_PLACE)
        };

        let (first, second) = self.places(candidate, file, &verdict);
        let mut fit = try_place(first, checks::OF_PLACE);
        if !first.is_fixed() {
            if let (Err(_), Some(second)) = (&fit, second) {
                fit = try_place(second, checks::OF_PLACE);
            }
            if self.may_infer && !fit.as_ref().is_ok_and(Fit::is_confirmed) {
                fit = match (fit, infer()) {
                    (Ok(fit), Ok(it)) if it.shift() != fit.shift() && it.is_confirmed() => Ok(it),
                    (Ok(fit), _) => Ok(fit),
                    // That its code is nowhere says more than that no offset was found.
                    (Err(why), Err(_)) if why.reason == Reason::WrongBuild => Err(why),
                    (Err(_), inferred) => inferred,
                };
            }
        }
        let fit = fit?;
        let clustering = checks::clustering(&fit);
        fit.with(clustering)
    }

    /// Takes a file that was rejected, at the best guess of its place.
    pub fn force(&self, candidate: &Arc<Candidate>, why: &Rejection) -> Option<Fit> {
        let file = candidate.file().ok().filter(|file| !file.table().is_empty())?;
        let verdict = Verdict::forced(why);
        self.measure(candidate, self.places(candidate, file, &verdict).0, verdict).ok()
    }

    /// The place that something other than the samples suggests, and one to fall back on.
    fn places(
        &self,
        candidate: &Candidate,
        file: &SymbolFile,
        verdict: &Verdict,
    ) -> (Place, Option<Place>) {
        let strength = |is_certain| if is_certain { Strength::Anchor } else { Strength::Hint };
        if let Some(shift) = candidate.given.placement.and_then(|it| it.shift_of(file)) {
            return (Place { shift, basis: Basis::Given, strength: Strength::Samples }, None);
        }
        if let Some(shift) = self.recorded.and_then(|it| it.shift_of(file)) {
            // A start may be that of the code and not of the file, and a list that was saved from
            // the running kernel has been moved already.
            let is_start = matches!(self.recorded, Some(Placement::At(_)));
            let may_be_moved = file.os().has_kaslr;
            let is_certain =
                verdict.is_verified() && !is_start && !(may_be_moved && file.kind == Kind::List);
            let place = Place { shift, basis: Basis::Recorded, strength: strength(is_certain) };
            return (place, (is_start || may_be_moved).then_some(Place::AS_LINKED));
        }
        let anchored = self.anchor.and_then(|anchor| {
            let shift = Shift::between(file.table().landmarks.get(&anchor.symbol)?, anchor.address);
            Some(Place { shift, basis: Basis::Anchor, strength: strength(self.anchor_is_certain) })
        });
        (anchored.unwrap_or(Place::AS_LINKED), anchored.and(Some(Place::AS_LINKED)))
    }

    fn measure(
        &self,
        candidate: &Arc<Candidate>,
        place: Place,
        verdict: Verdict,
    ) -> Result<Fit, Rejection> {
        let (candidate, file) = (candidate.clone(), candidate.file()?.clone());
        let coverage = self.samples.coverage(file.table(), file.regions(), place.shift);
        // The test is slow, and could not outweigh a build id and an anchor.
        let is_proved = verdict.is_verified() && place.basis == Basis::Anchor && place.is_fixed();
        let clustering = (!is_proved).then(|| self.samples.clustering(file.table(), place.shift));
        let (clustering, code) = (clustering.flatten(), Comparison::default());
        Ok(Fit { candidate, file, place, verdict, coverage, clustering, code })
    }

    pub fn family_of(&self, file: &SymbolFile) -> Option<Family> {
        file.family().or(self.identity.arch.map(|arch| arch.family))
    }
}
