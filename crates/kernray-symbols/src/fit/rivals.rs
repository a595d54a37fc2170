//! Chooses among the files that are offered for one kernel.

use std::cmp::Reverse;
use std::sync::Arc;

use kernray_model::{Outcome, Reason, Shift, Trial};

use super::evidence::{DECISIVE, Evidence};
use super::image::{Basis, Fit, Target};
use crate::demangle::{demangle, original};
use crate::rejection::{Rejection, reject};
use crate::search::candidate::Candidate;

/// The files tried for a kernel.
#[derive(Default)]
pub struct Contest {
    pub winner: Option<Fit>,
    /// Every file that fits, the winner too.
    pub fits: Vec<Fit>,
    /// Of all but the winner, whose trial is written when it is known what it was used with.
    pub trials: Vec<Trial>,
}

impl Contest {
    pub fn has_tried(&self, candidate: &Candidate) -> bool {
        let path = &candidate.given.path;
        self.fits.iter().any(|fit| fit.candidate.given.path == *path)
            || self.trials.iter().any(|trial| trial.path == *path)
    }

    /// Tries some more files. They only win if no earlier one has.
    pub fn enter(&mut self, target: &Target, candidates: &[Arc<Candidate>]) {
        let mut results: Vec<_> =
            candidates.iter().map(|candidate| target.fit(candidate)).collect();
        let mut best =
            self.winner.is_none().then(|| choose(target.evidence, &mut results)).flatten();
        if self.winner.is_none() && best.is_none() {
            let mut insisted = candidates
                .iter()
                .zip(&mut results)
                .enumerate()
                .filter(|(_, (candidate, _))| candidate.is_forced);
            best = insisted.find_map(|(index, (candidate, result))| {
                *result = Ok(target.force(candidate, result.as_ref().err()?)?);
                Some(index)
            });
        }
        for (index, (candidate, result)) in candidates.iter().zip(results).enumerate() {
            match &result {
                Ok(fit) if best == Some(index) => self.winner = Some(fit.clone()),
                Ok(_) => self.trials.push(candidate.trial(Outcome::Spare)),
                Err(rejection) => self.trials.push(candidate.rejected(rejection.clone())),
            }
            self.fits.extend(result);
        }
    }
}

/// The index of the best. Those that disagree with it become rejections, and so does the best
/// itself if nothing shows that it is the one that is right.
fn choose(evidence: &Evidence, results: &mut [Result<Fit, Rejection>]) -> Option<usize> {
    let standing =
        |fit: &Fit| (fit.verdict.trust, fit.basis != Basis::Inferred, fit.candidate.is_labelled());
    // Among equals, an ELF file knows sizes and source lines, and a list of this very boot needs no moving.
    let preference = |fit: &Fit| (standing(fit), fit.file.elf.is_some(), fit.shift == Shift::NONE);
    let mut fits: Vec<(usize, Fit)> = results
        .iter()
        .enumerate()
        .filter_map(|(index, result)| Some((index, result.clone().ok()?)))
        .collect();
    fits.sort_by_key(|(_, fit)| Reverse(preference(fit)));
    let mut fits = fits.into_iter();
    let (mut best, mut tied) = (fits.next()?, Vec::new());
    for mut rival in fits {
        if agree(evidence, &best.1, &rival.1) {
            continue;
        }
        if standing(&rival.1) == standing(&best.1) && !explains_more(&best.1, &rival.1) {
            if !explains_more(&rival.1, &best.1) {
                tied.push(rival.0);
                continue;
            }
            std::mem::swap(&mut best, &mut rival);
        }
        results[rival.0] = reject(
            Reason::WrongBuild,
            format!("disagrees with {}, which fits better", best.1.file.path.display()),
        );
    }
    if tied.is_empty() {
        return Some(best.0);
    }
    for index in tied.into_iter().chain([best.0]) {
        results[index] = reject(
            Reason::Ambiguous,
            "fits the samples, but so does another file that gives them other names",
        );
    }
    None
}

fn explains_more(fit: &Fit, other: &Fit) -> bool {
    match fit.affinity.zip(other.affinity) {
        Some((own, others)) => own.log_odds >= others.log_odds + DECISIVE,
        None => fit.cover.hits > other.cover.hits,
    }
}

/// Whether two files put the same functions at the samples. Their spelling may differ, since a
/// list may be demangled, and a list takes labels for functions that an ELF file does not.
pub fn agree(evidence: &Evidence, a: &Fit, b: &Fit) -> bool {
    let (mut compared, mut different) = (0, 0);
    for sampled in &evidence.0 {
        let find = |fit| Fit::function_at(fit, sampled.address);
        if let Some((first, second)) = find(a).zip(find(b)) {
            let (names, others) = (first.names(), second.names());
            let is_alike = names.iter().any(|name| others.iter().any(|it| may_be_one(name, it)));
            compared += 1;
            different += usize::from(first.offset != second.offset || !is_alike);
        }
    }
    8 * different <= compared
}

/// Tools demangle in their own ways, so a mangled name may be any that is already demangled.
fn may_be_one(name: &[u8], other: &[u8]) -> bool {
    if name == other {
        return true;
    }
    let (name, other) = (String::from_utf8_lossy(name), String::from_utf8_lossy(other));
    match (demangle(&name), demangle(&other)) {
        (Some(name), Some(other)) => original(&name) == original(&other),
        (Some(_), None) => other.contains(['(', ':']),
        (None, Some(_)) => name.contains(['(', ':']),
        (None, None) => false,
    }
}
