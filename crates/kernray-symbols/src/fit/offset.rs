//! Infers from the samples alone where an image was loaded.

use std::collections::BTreeSet;

use kernray_model::words::counted;
use kernray_model::{Reason, Shift};

use super::Strength;
use super::image::{Basis, Observed, Place};
use super::samples::{Coverage, DECISIVE, Samples};
use crate::file::SymbolFile;
use crate::rejection::{Rejection, reject};

const LEAST_ADDRESSES: usize = 3;
const MOST_ADDRESSES: usize = 512;
const PIVOTS: usize = 16;
const MOST_SHIFTS: usize = 1 << 16;
const MOST_CONTENDERS: usize = 4096;
/// In a kernel with more functions, addresses that merely fit say nothing about the build.
const MOST_FUNCTIONS_BY_SHAPE: usize = 1000;

/// The one place that the samples single out. `is_right_build` is known from a build id.
pub fn infer(
    observed: &Observed,
    file: &SymbolFile,
    is_right_build: bool,
) -> Result<Place, Rejection> {
    let (samples, os) = (observed.samples, file.os());
    let accept = |shift| Ok(Place { shift, basis: Basis::Inferred, strength: Strength::Hint });
    let refuse = |why: String| {
        reject(Reason::OffsetUnknown, format!("does not fit where it was linked, and {why}"))
    };
    let (all, table) = (samples.filter(|sampled| sampled.in_kernel > 0), file.table());
    let some = all.thinned(MOST_ADDRESSES);
    let mut contenders = contenders(observed, file, &some);
    let most = contenders.iter().map(|(_, coverage)| coverage.hits).max().unwrap_or(0);
    contenders.retain(|(_, coverage)| 10 * coverage.hits >= 9 * most);
    // Modules may hold most of the samples. A kernel without any must explain most itself.
    contenders.retain(|(_, coverage)| os.has_modules || 2 * coverage.in_kernel > some.in_kernel());
    let addresses = counted(all.0.len() as u64, "sampled address");
    if contenders.is_empty() {
        return refuse(format!("no offset puts the {addresses} in its functions"));
    }
    let undecided = || {
        refuse(format!(
            "{} fit the {addresses} equally well",
            counted(contenders.len() as u64, "offset")
        ))
    };
    if contenders.len() > MOST_CONTENDERS {
        return undecided();
    }

    let log_odds = |shift| samples.clustering(table, shift).map(|clustering| clustering.log_odds);
    let mut ranked: Vec<_> =
        contenders.iter().map(|&(shift, _)| (log_odds(shift), shift)).collect();
    ranked.sort_by(|a, b| b.0.unwrap_or(f64::MIN).total_cmp(&a.0.unwrap_or(f64::MIN)));
    // Bonferroni correction: the best of many looks good by chance.
    let threshold = if is_right_build { 0.0 } else { DECISIVE } + (ranked.len() as f64).ln();
    let is_small = table.len() <= MOST_FUNCTIONS_BY_SHAPE;
    match ranked[..] {
        [(Some(best), shift), ref others @ ..]
            if best >= threshold
                && others.iter().all(|other| other.0.is_none_or(|it| it < best - DECISIVE)) =>
        {
            accept(shift)
        }
        [(odds, shift)] if is_right_build || is_small && odds.is_none_or(|it| it > -DECISIVE) => {
            accept(shift)
        }
        [(_, shift)] => refuse(format!(
            "though only {shift} fits the {addresses}, they do not show that it is this build"
        )),
        _ => undecided(),
    }
}

/// Whether another shift puts clearly more of the samples in functions than this one does.
pub fn is_outdone(observed: &Observed, file: &SymbolFile, shift: Shift) -> bool {
    let some = observed.samples.filter(|sampled| sampled.in_kernel > 0).thinned(MOST_ADDRESSES);
    let hits = some.coverage(file.table(), file.regions(), shift).hits;
    let is_more = |others: usize| others >= hits + LEAST_ADDRESSES && 19 * others > 20 * hits;
    is_more(some.0.len()) && contenders(observed, file, &some).iter().any(|it| is_more(it.1.hits))
}

/// The shifts that the gaps do not rule out.
fn contenders(observed: &Observed, file: &SymbolFile, some: &Samples) -> Vec<(Shift, Coverage)> {
    let shifts = shifts(file, some, (file.os().load_step)(observed.family_of(file))).into_iter();
    let all = shifts.map(|shift| (shift, some.coverage(file.table(), file.regions(), shift)));
    all.filter(|(_, it)| it.hits >= LEAST_ADDRESSES && !it.has_many_gaps()).collect()
}

/// Every aligned shift that puts one of a spread of the addresses inside the code.
fn shifts(file: &SymbolFile, samples: &Samples, alignment: u64) -> BTreeSet<Shift> {
    let regions = file.table().regions();
    let pivots = samples.thinned(PIVOTS);
    let of_pivot = |address: u64| {
        regions.iter().flat_map(move |region| {
            let first =
                region.start.0.saturating_add(address.wrapping_sub(region.start.0) % alignment);
            (first..region.end.0)
                .step_by(alignment as usize)
                .map(move |link| Shift(address.wrapping_sub(link)))
        })
    };
    pivots.addresses().flat_map(|pivot| of_pivot(pivot.0)).take(MOST_SHIFTS).collect()
}
