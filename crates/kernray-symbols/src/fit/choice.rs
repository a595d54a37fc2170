//! Chooses among the files that are offered for one image.

use std::cmp::Reverse;
use std::sync::Arc;

use kernray_model::{Outcome, Reason, Shift, Trial};

use super::image::{Basis, Fit, Observed};
use super::samples::{DECISIVE, Samples};
use crate::demangle::{demangle, original};
use crate::rejection::{Rejection, reject};
use crate::search::Candidate;

/// The files tried for an image.
#[derive(Clone, Default)]
pub struct Choice {
    pub best: Option<Fit>,
    /// Every file that fits, the best too.
    pub fits: Vec<Fit>,
    /// Of all but the best, whose trial is written when it is known what it was used with.
    pub trials: Vec<Trial>,
}

impl Choice {
    pub fn has_tried(&self, candidate: &Candidate) -> bool {
        let path = &candidate.given.path;
        self.fits.iter().any(|fit| fit.candidate.given.path == *path)
            || self.trials.iter().any(|trial| trial.path == *path)
    }

    /// Tries some more files. They only win if no earlier one has.
    pub fn consider(&mut self, observed: &Observed, candidates: &[Arc<Candidate>]) {
        let mut results: Vec<_> =
            candidates.iter().map(|candidate| observed.fit(candidate)).collect();
        let mut best =
            self.best.is_none().then(|| choose(observed.samples, &mut results)).flatten();
        if self.best.is_none() && best.is_none() {
            best = (0..candidates.len()).filter(|&it| candidates[it].is_forced).find_map(|index| {
                results[index] =
                    Ok(observed.force(&candidates[index], results[index].as_ref().err()?)?);
                Some(index)
            });
        }
        for (index, (candidate, result)) in candidates.iter().zip(results).enumerate() {
            match &result {
                Ok(fit) if best == Some(index) => self.best = Some(fit.clone()),
                Ok(_) => self.trials.push(candidate.trial(Outcome::Spare)),
                Err(rejection) => self.trials.push(candidate.rejected(rejection.clone())),
            }
            self.fits.extend(result);
        }
    }
}

/// The index of the best. Those that disagree with it become rejections, and so does the best
/// itself if nothing shows that it is the one that is right.
fn choose(samples: &Samples, results: &mut [Result<Fit, Rejection>]) -> Option<usize> {
    let standing = |fit: &Fit| {
        (fit.verdict.trust(), fit.place.basis != Basis::Inferred, fit.candidate.is_labelled())
    };
    // Among equals, an ELF file knows sizes and source lines, and a list of this very boot needs no moving.
    let preference =
        |fit: &Fit| (standing(fit), fit.file.elf.is_some(), fit.shift() == Shift::NONE);
    let fits = results.iter().cloned().enumerate();
    let mut fits: Vec<(usize, Fit)> =
        fits.filter_map(|(index, it)| Some((index, it.ok()?))).collect();
    fits.sort_by_key(|(_, fit)| Reverse(preference(fit)));
    let mut fits = fits.into_iter();
    let (mut best, mut tied) = (fits.next()?, Vec::new());
    for mut rival in fits {
        if agree(samples, &best.1, &rival.1) {
            continue;
        }
        if standing(&rival.1) == standing(&best.1) && !explains_more(&best.1, &rival.1) {
            if !explains_more(&rival.1, &best.1) {
                tied.push(rival.0);
                continue;
            }
            std::mem::swap(&mut best, &mut rival);
        }
        let evidence = format!("disagrees with {}, which fits better", best.1.file.path.display());
        results[rival.0] = reject(Reason::WrongBuild, evidence);
    }
    if tied.is_empty() {
        return Some(best.0);
    }
    for index in tied.into_iter().chain([best.0]) {
        let evidence = "fits the samples, but so does another file that gives them other names";
        results[index] = reject(Reason::Ambiguous, evidence);
    }
    None
}

fn explains_more(fit: &Fit, other: &Fit) -> bool {
    match fit.clustering.zip(other.clustering) {
        Some((own, others)) => own.log_odds >= others.log_odds + DECISIVE,
        None => fit.coverage.hits > other.coverage.hits,
    }
}

/// Whether two files put the same functions at the samples. Their spelling may differ, since a
/// list may be demangled, and a list takes labels for functions that an ELF file does not.
pub fn agree(samples: &Samples, a: &Fit, b: &Fit) -> bool {
    let (mut compared, mut different) = (0, 0);
    for sampled in &samples.0 {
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
