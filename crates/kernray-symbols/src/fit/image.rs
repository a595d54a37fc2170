//! Fits a kernel, or a program on one, to its machine: is it the right build, and where did it lie?

use std::ops::Range;
use std::sync::Arc;

use kernray_model::words::{counted, grouped};
use kernray_model::{Anchor, Family, LinkAddress, Reason, RuntimeAddress, Shift};

use super::evidence::{Affinity, Cover, DECISIVE, Evidence};
use super::{Identity, Verdict, offset};
use crate::file::{Kind, SymbolFile};
use crate::rejection::{Rejection, reject};
use crate::search::Placement;
use crate::search::candidate::Candidate;
use crate::table::Hit;

/// Wherever KASLR puts it, Linux on x86-64 lies here, and nothing else does.
const X86_64_KERNEL: Range<RuntimeAddress> =
    RuntimeAddress(0xffff_ffff_8000_0000)..RuntimeAddress(0xffff_ffff_c000_0000);
/// An image that is linked this low is meant to be moved.
const PLACEHOLDER: LinkAddress = LinkAddress(0x10000);
/// Few samples on real hardware can speak a little against even the right build.
const REFUTING_LOG_ODDS: f64 = -14.0;

/// A machine's kernel as the recording shows it.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub identity: Identity<'a>,
    pub anchor: Option<&'a Anchor>,
    /// The distance from the anchor to the end of the text or the data.
    pub length: Option<u64>,
    /// A host's anchor comes from its kernel. A guest's comes from a file given when recording.
    pub anchor_is_certain: bool,
    /// Where a target said that the image lay.
    pub recorded: Option<Placement>,
    pub evidence: &'a Evidence,
    pub may_infer: bool,
}

/// How an image's place became known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Basis {
    Given,
    Anchor,
    Recorded,
    AsLinked,
    Inferred,
}

#[derive(Clone)]
pub struct Fit {
    pub candidate: Arc<Candidate>,
    pub file: Arc<SymbolFile>,
    pub verdict: Verdict,
    pub shift: Shift,
    pub basis: Basis,
    pub cover: Cover,
    pub affinity: Option<Affinity>,
}

impl Fit {
    /// For a list that the recorder saved itself, which has nothing to prove.
    pub fn as_saved(candidate: &Arc<Candidate>, file: &Arc<SymbolFile>) -> Self {
        Self {
            candidate: candidate.clone(),
            file: file.clone(),
            verdict: Verdict::verified("it was saved while recording"),
            shift: Shift::NONE,
            basis: Basis::AsLinked,
            cover: Cover::default(),
            affinity: None,
        }
    }

    /// Whether an address lies inside the image, in a function or not.
    pub fn contains(&self, address: RuntimeAddress) -> bool {
        self.file.regions().iter().any(|region| region.contains(&self.shift.undo(address)))
    }

    /// The image's own function at an address.
    pub fn function_at(&self, address: RuntimeAddress) -> Option<Hit<'_>> {
        self.file.table().find(self.shift.undo(address)).filter(|hit| hit.module().is_none())
    }

    pub fn start(&self) -> Option<RuntimeAddress> {
        self.file.regions().iter().map(|region| self.shift.apply(region.start)).min()
    }
}

impl Target<'_> {
    pub fn fit(&self, candidate: &Arc<Candidate>) -> Result<Fit, Rejection> {
        let file = candidate.file()?;
        let mut verdict = self.identity.check(candidate)?;
        file.require_functions()?;
        if !verdict.is_verified() {
            self.check_length(file, &mut verdict)?;
        }
        let mut fit = self.place(candidate, file, verdict)?;
        if let Some(Affinity { log_odds, clusters }) =
            fit.affinity.filter(|_| !fit.verdict.is_verified())
            && log_odds < REFUTING_LOG_ODDS
        {
            let evidence = format!(
                "seems to be of another build: {clusters} sampled places bear no relation to where its functions start"
            );
            return reject(Reason::WrongBuild, evidence);
        }
        fit.verdict.grounds.extend(self.grounds(&fit));
        Ok(fit)
    }

    /// Takes a file that was rejected, at the best guess of its place.
    pub fn force(&self, candidate: &Arc<Candidate>, rejection: &Rejection) -> Option<Fit> {
        let file = candidate.file().ok().filter(|file| !file.table().is_empty())?;
        let (shift, basis) = self.proposals(candidate, file)[0];
        Some(self.lay(candidate, file, Verdict::forced(rejection), shift, basis))
    }

    fn check_length(&self, file: &SymbolFile, verdict: &mut Verdict) -> Result<(), Rejection> {
        let landmarks = &file.table().landmarks;
        let Some((length, start)) =
            self.length.zip(self.anchor.and_then(|anchor| landmarks.get(&anchor.symbol)))
        else {
            return Ok(());
        };
        let length_to = |end| Some(landmarks.get(end)?.0.wrapping_sub(start.0));
        // perf measures to the end of the text or, since 6.8, of the data.
        match (length_to("_etext"), length_to("_edata")) {
            (text, data) if [text, data, length_to("_end")].contains(&Some(length)) => {
                verdict.grounds.push("its length matches".into())
            }
            (Some(text), data) if data.is_some() || length < text => {
                let evidence = format!(
                    "is of another build: it has {} bytes of code, and the recorded kernel's map is {} long",
                    grouped(text),
                    grouped(length)
                );
                return reject(Reason::WrongBuild, evidence);
            }
            _ => {}
        }
        Ok(())
    }

    /// The places that something other than the samples suggests, best first. Never empty.
    fn proposals(&self, candidate: &Candidate, file: &SymbolFile) -> Vec<(Shift, Basis)> {
        let shift_of = |placement| match placement {
            Placement::Shifted(shift) => Some(shift),
            Placement::At(address) => Some(Shift::between(file.first_loaded()?, address)),
        };
        let given = candidate.given.placement.and_then(shift_of);
        if let Some(shift) = self.recorded.and_then(shift_of).filter(|_| given.is_none()) {
            // A list that was saved from the running kernel has been moved already.
            let may_stay = file.is_linux() || matches!(self.recorded, Some(Placement::At(_)));
            let as_linked = may_stay.then_some((Shift::NONE, Basis::AsLinked));
            return [(shift, Basis::Recorded)].into_iter().chain(as_linked).collect();
        }
        let anchored = self.anchor.and_then(|anchor| {
            Some(Shift::between(file.table().landmarks.get(&anchor.symbol)?, anchor.address))
        });
        match (given, anchored) {
            (Some(shift), _) => vec![(shift, Basis::Given)],
            (None, Some(shift)) => vec![(shift, Basis::Anchor), (Shift::NONE, Basis::AsLinked)],
            (None, None) => vec![(Shift::NONE, Basis::AsLinked)],
        }
    }

    fn place(
        &self,
        candidate: &Arc<Candidate>,
        file: &Arc<SymbolFile>,
        verdict: Verdict,
    ) -> Result<Fit, Rejection> {
        let lay = |shift, basis| self.lay(candidate, file, verdict.clone(), shift, basis);
        let mut objection = String::new();
        let mut proposed = None;
        for (shift, basis) in self.proposals(candidate, file) {
            let fit = lay(shift, basis);
            let is_final = basis == Basis::Given
                || basis == Basis::Anchor && self.anchor_is_certain
                || basis == Basis::Recorded && self.is_sure_of(&fit);
            match self.objection(&fit, is_final) {
                None if is_final => return Ok(fit),
                None => {
                    proposed = Some(fit);
                    break;
                }
                Some(why) if basis == Basis::Given => {
                    return reject(
                        Reason::OffsetUnknown,
                        format!("does not fit at {shift}: {why}"),
                    );
                }
                Some(why) if is_final => {
                    return reject(Reason::WrongBuild, format!("is of another build: {why}"));
                }
                Some(why) => objection = why,
            }
        }
        // Another boot's Linux may overlap this one's enough to pass, unless the samples confirm it.
        let is_confirmed = |fit: &Fit| {
            !file.is_linux() || fit.affinity.is_some_and(|affinity| affinity.log_odds >= DECISIVE)
        };
        if !self.may_infer || proposed.as_ref().is_some_and(is_confirmed) {
            let evidence = format!("does not fit where it was linked: {objection}");
            return proposed.ok_or(Rejection { reason: Reason::OffsetUnknown, evidence });
        }
        let family = self.identity.arch.map(|arch| arch.family);
        let inferred = offset::infer(file, self.evidence, family, verdict.is_verified())
            .map(|shift| lay(shift, Basis::Inferred));
        match (proposed, inferred) {
            (Some(proposed), Ok(inferred))
                if inferred.shift != proposed.shift && is_confirmed(&inferred) =>
            {
                Ok(inferred)
            }
            (Some(proposed), _) => Ok(proposed),
            (None, inferred) => inferred,
        }
    }

    /// A start alone may be that of the code and not of the file, so the samples must bear it out.
    fn is_sure_of(&self, fit: &Fit) -> bool {
        matches!(self.recorded, Some(Placement::Shifted(_)))
            && fit.verdict.is_verified()
            && !(fit.file.is_linux() && fit.file.kind == Kind::List)
    }

    fn lay(
        &self,
        candidate: &Arc<Candidate>,
        file: &Arc<SymbolFile>,
        verdict: Verdict,
        shift: Shift,
        basis: Basis,
    ) -> Fit {
        let cover = self.evidence.cover(file.table(), file.regions(), shift);
        let is_beyond_doubt =
            verdict.is_verified() && basis == Basis::Anchor && self.anchor_is_certain;
        let affinity =
            if is_beyond_doubt { None } else { self.evidence.affinity(file.table(), shift) };
        Fit {
            candidate: candidate.clone(),
            file: file.clone(),
            verdict,
            shift,
            basis,
            cover,
            affinity,
        }
    }

    /// What the samples have against a place. One that `is_final` needs no support from them.
    fn objection(&self, fit: &Fit, is_final: bool) -> Option<String> {
        let Fit { cover, file, .. } = fit;
        let is_x86_linux = file.is_linux()
            && file.family().or(self.identity.arch.map(|arch| arch.family)) == Some(Family::X86);
        let is_stray = |address: RuntimeAddress| {
            is_x86_linux && X86_64_KERNEL.contains(&address) && !fit.contains(address)
        };
        let strays =
            self.evidence.0.iter().filter(|sampled| !is_final && is_stray(sampled.address)).count();
        let with_strays = Cover { gaps: cover.gaps + strays, ..*cover };
        let is_unsupported = cover.hits == 0
            && !(self.evidence.0.is_empty()
                && (fit.verdict.is_verified() || fit.basis == Basis::Recorded))
            && !(fit.candidate.is_labelled()
                && (cover.in_modules > 0 || self.evidence.0.is_empty()));
        let is_placeholder = fit.start().is_some_and(|start| start.0 < PLACEHOLDER.0)
            && 2 * cover.in_kernel < self.evidence.samples_in_kernel();
        if is_final && fit.verdict.is_verified() && fit.basis != Basis::Given {
            None
        } else if with_strays.has_many_gaps() || 20 * strays > cover.hits {
            Some(format!("{} lie in none of its functions", with_strays.gaps_in_words()))
        } else if is_unsupported && !(is_final && self.anchor_is_certain) {
            Some("no sampled address lies in its functions".into())
        } else {
            (is_placeholder && !is_final).then(|| "most samples lie elsewhere".into())
        }
    }

    fn grounds(&self, fit: &Fit) -> Vec<String> {
        let place = match (fit.basis, self.anchor) {
            (Basis::Anchor, Some(anchor)) => {
                format!("placed by {} at {}", anchor.symbol, anchor.address)
            }
            (Basis::Recorded, _) => "placed as the recording says".into(),
            (Basis::Given, _) => "placed as given".into(),
            (Basis::Inferred, _) => "placed by the samples".into(),
            _ => "at its own addresses".into(),
        };
        let Cover { hits, gaps, .. } = fit.cover;
        let cover = format!(
            "{} of {} in it lie in functions",
            grouped(hits as u64),
            counted((hits + gaps) as u64, "sampled address")
        );
        let affinity = fit.affinity.filter(|it| it.log_odds >= DECISIVE).map(|affinity| {
            let zeros = affinity.log_odds / std::f64::consts::LN_10;
            format!("they keep to the functions' starts, at odds of 10^{zeros:.0} against chance")
        });
        [Some(place), (hits > 0).then_some(cover), affinity].into_iter().flatten().collect()
    }
}
