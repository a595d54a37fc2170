//! Infers from the samples alone where an image was loaded.

use std::collections::BTreeSet;

use kernray_model::words::counted;
use kernray_model::{Family, Reason, Shift};

use super::evidence::{DECISIVE, Evidence};
use crate::file::SymbolFile;
use crate::rejection::{Rejection, reject};
use crate::table::PAGE;

const LEAST_ADDRESSES: usize = 3;
const MOST_ADDRESSES: usize = 512;
const PIVOTS: usize = 16;
const MOST_SHIFTS: usize = 1 << 16;
const MOST_CONTENDERS: usize = 4096;
/// In a kernel with more functions, addresses that merely fit say nothing about the build.
const MOST_FUNCTIONS_BY_SHAPE: usize = 1000;

/// The step in which an image can have been moved.
fn alignment(file: &SymbolFile, family: Option<Family>) -> u64 {
    match family {
        Some(Family::X86) if file.is_linux() => 2 << 20,
        Some(Family::Arm | Family::RiscV) if file.is_linux() => 64 << 10,
        _ => PAGE,
    }
}

/// The one shift that the samples single out. `is_right_build` is known from a build id.
pub fn infer(
    file: &SymbolFile,
    evidence: &Evidence,
    family: Option<Family>,
    is_right_build: bool,
) -> Result<Shift, Rejection> {
    let refuse = |why: String| {
        reject(Reason::OffsetUnknown, format!("does not fit where it was linked, and {why}"))
    };
    let all = evidence.filter(|sampled| sampled.in_kernel > 0);
    let some = Evidence(
        all.0.iter().step_by(all.0.len().div_ceil(MOST_ADDRESSES).max(1)).copied().collect(),
    );
    let (table, regions) = (file.table(), file.regions());

    let covers = shifts(file, &some, alignment(file, file.family().or(family)))
        .into_iter()
        .map(|shift| (shift, some.cover(table, regions, shift)));
    let mut contenders: Vec<_> = covers
        .filter(|(_, cover)| cover.hits >= LEAST_ADDRESSES && !cover.has_many_gaps())
        .collect();
    let most = contenders.iter().map(|(_, cover)| cover.hits).max().unwrap_or(0);
    contenders.retain(|(_, cover)| 10 * cover.hits >= 9 * most);
    // Linux's modules may hold most of the samples. Another kernel must explain most itself.
    contenders
        .retain(|(_, cover)| file.is_linux() || 2 * cover.in_kernel > some.samples_in_kernel());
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

    let log_odds = |shift| evidence.affinity(table, shift).map(|affinity| affinity.log_odds);
    let mut ranked: Vec<_> =
        contenders.iter().map(|&(shift, _)| (log_odds(shift), shift)).collect();
    ranked.sort_by(|a, b| b.0.unwrap_or(f64::MIN).total_cmp(&a.0.unwrap_or(f64::MIN)));
    // The best of many looks good by chance, so the bar rises with their number.
    let bar = if is_right_build { 0.0 } else { DECISIVE } + (ranked.len() as f64).ln();
    let is_small = table.len() <= MOST_FUNCTIONS_BY_SHAPE;
    match ranked[..] {
        [(Some(best), shift), ref others @ ..]
            if best >= bar
                && others.iter().all(|other| other.0.is_none_or(|it| it < best - DECISIVE)) =>
        {
            Ok(shift)
        }
        [(odds, shift)] if is_right_build || is_small && odds.is_none_or(|it| it > -DECISIVE) => {
            Ok(shift)
        }
        [(_, shift)] => refuse(format!(
            "though only {shift} fits the {addresses}, they do not show that it is this build"
        )),
        _ => undecided(),
    }
}

/// Every aligned shift that puts one of a spread of the addresses inside the code.
fn shifts(file: &SymbolFile, evidence: &Evidence, alignment: u64) -> BTreeSet<Shift> {
    let regions = file.table().regions();
    let pivots = evidence.0.iter().step_by(evidence.0.len().div_ceil(PIVOTS).max(1));
    let of_pivot = |address: u64| {
        regions.iter().flat_map(move |region| {
            let first =
                region.start.0.saturating_add(address.wrapping_sub(region.start.0) % alignment);
            (first..region.end.0)
                .step_by(alignment as usize)
                .map(move |link| Shift(address.wrapping_sub(link)))
        })
    };
    pivots.flat_map(|pivot| of_pivot(pivot.address.0)).take(MOST_SHIFTS).collect()
}
