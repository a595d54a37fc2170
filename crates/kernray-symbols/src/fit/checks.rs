//! The checks of a kernel or program at one place. None depends on another.

use kernray_model::words::{counted, grouped};
use kernray_model::{Reason, RuntimeAddress};

use super::boundaries::Boundaries;
use super::code::{CONVINCING, Comparison};
use super::image::{Basis, Fit, Observed};
use super::samples::{Coverage, DECISIVE};
use super::{Evidence, Strength, Subject, offset};
use crate::CodeImage;
use crate::file::SymbolFile;
use crate::rejection::Rejection;

/// An image that is linked below this is meant to be moved.
const PLACEHOLDER: RuntimeAddress = RuntimeAddress(0x10000);
/// Few samples on real hardware can speak a little against even the right build.
const REFUTING_LOG_ODDS: f64 = -14.0;

pub type Check = fn(&Observed, &Fit) -> Option<Evidence>;

/// An objection from one of these rules out a place, and another may still fit.
pub const OF_PLACE: &[Check] =
    &[basis, code, strays, gaps, hits, placeholder, rivals, instructions];
/// Inference has compared the gaps at every place.
pub const OF_INFERRED_PLACE: &[Check] = &[basis, code, hits, minority, instructions];

/// perf measures its map of the kernel to the end of the text or, since 6.8, of the data.
pub fn length(observed: &Observed, file: &SymbolFile) -> Option<Evidence> {
    let landmarks = &file.table().landmarks;
    let (length, start) = (observed.length?, landmarks.get(&observed.anchor?.symbol)?);
    let [text, data, all] =
        ["_etext", "_edata", "_end"].map(|end| Some(landmarks.get(end)?.0.wrapping_sub(start.0)));
    if [text, data, all].contains(&Some(length)) {
        return Some(Evidence::supports(Subject::Build, Strength::Hint, "its length matches"));
    }
    let text = text.filter(|&text| data.is_some() || length < text)?;
    let [text, length] = [text, length].map(grouped);
    Some(Evidence::other_build(
        Strength::Anchor,
        format!(
            "is of another build: it has {text} bytes of code, and the recorded kernel's map is \
             {length} long"
        ),
    ))
}

/// Who says that the image lay here.
fn basis(observed: &Observed, fit: &Fit) -> Option<Evidence> {
    let text = match (fit.place.basis, observed.anchor) {
        (Basis::Anchor, Some(anchor)) => {
            format!("placed by {} at {}", anchor.symbol, anchor.address)
        }
        (Basis::Recorded, _) => "placed as the recording says".into(),
        (Basis::Given, _) => "placed as given".into(),
        (Basis::Code, _) => "placed by its code".into(),
        (Basis::Inferred, _) => "placed by the samples".into(),
        (Basis::AsLinked | Basis::Anchor, _) => "at its own addresses".into(),
    };
    Some(Evidence::supports(Subject::Place, fit.place.strength, text))
}

/// The code that was seen in the guest.
fn code(_: &Observed, fit: &Fit) -> Option<Evidence> {
    let Comparison { alike, similarity, ref foreign, earlier } = fit.code;
    // Little of a boot loader runs where the kernel will.
    let unlike = foreign.len() - if earlier <= alike { earlier } else { 0 };
    let all = unlike + alike;
    let tolerated = if fit.file.os().patches_itself { all / 4 } else { all / 20 };
    let blocks = counted(all as u64, "sampled block");
    if unlike > tolerated {
        let text = format!("is of another build: the guest ran other code in {unlike} of {blocks}");
        return Some(Evidence::other_build(Strength::Code, text));
    }
    // Another build can differ by as little as a patch does.
    let is_proof = unlike == 0 && similarity.is_exact() && similarity.same >= CONVINCING;
    let strength = if is_proof { Strength::Code } else { Strength::Hint };
    let text = format!("it has the guest's code in {alike} of {blocks}");
    (alike > 0).then(|| Evidence::supports(Subject::Both, strength, text))
}

/// Samples that lie where only the image can, and yet outside it.
fn strays(observed: &Observed, fit: &Fit) -> Option<Evidence> {
    let window = (fit.file.os().image_window)(observed.family_of(&fit.file))?;
    let addresses = observed.samples.addresses();
    let strays = addresses.filter(|&it| window.contains(&it) && !fit.contains(it)).count();
    let coverage = Coverage { gaps: fit.coverage.gaps + strays, ..fit.coverage };
    (strays > 0 && coverage.has_many_gaps() || 20 * strays > coverage.hits)
        .then(|| Evidence::refutes(Subject::Place, Strength::Hint, uncovered(fit, coverage)))
}

/// Samples inside the image but in no function.
fn gaps(_: &Observed, fit: &Fit) -> Option<Evidence> {
    let why = fit.coverage.has_many_gaps().then(|| uncovered(fit, fit.coverage))?;
    Some(Evidence::refutes(Subject::Both, Strength::Samples, why))
}

/// Samples in its functions. There must be some, unless it is known why there are none.
fn hits(observed: &Observed, fit: &Fit) -> Option<Evidence> {
    let Coverage { hits, gaps, in_modules, .. } = fit.coverage;
    if hits > 0 {
        let all = counted((hits + gaps) as u64, "sampled address");
        let text = format!("{} of {all} in it lie in functions", grouped(hits as u64));
        return Some(Evidence::hints(text));
    }
    let is_announced = fit.verdict.is_verified() || fit.place.basis == Basis::Recorded;
    let is_excused = observed.samples.0.is_empty() && (is_announced || fit.candidate.is_labelled())
        || in_modules > 0 && fit.candidate.is_labelled()
        || fit.place.is_fixed() && observed.anchor_is_certain;
    let why = (!is_excused).then(|| misfit(fit, "no sampled address lies in its functions"))?;
    Some(Evidence::refutes(Subject::Both, Strength::Samples, why))
}

/// Samples in the middle of its instructions. Of an unknown system nothing says that its code
/// is all of one mode and free of data.
fn instructions(observed: &Observed, fit: &Fit) -> Option<Evidence> {
    let is_settled = fit.verdict.is_verified() || !observed.code.is_empty();
    if is_settled || !fit.file.os().is_known() || fit.coverage.hits == 0 {
        return None;
    }
    let found = Boundaries::of(observed.samples, &*CodeImage::of(&fit.file)?, fit.shift())?;
    found.has_many_missed().then(|| {
        let all = counted(found.checked as u64, "sampled address");
        let why = misfit(fit, &format!("{} of {all} lie inside an instruction", found.missed));
        Evidence::refutes(Subject::Both, Strength::Samples, why)
    })
}

/// An image that was linked at about 0 may hold a few samples by chance.
fn placeholder(observed: &Observed, fit: &Fit) -> Option<Evidence> {
    (fit.start()? < PLACEHOLDER && 2 * fit.coverage.in_kernel < observed.samples.in_kernel()).then(
        || {
            Evidence::refutes(
                Subject::Place,
                Strength::Hint,
                misfit(fit, "most samples lie elsewhere"),
            )
        },
    )
}

/// Any two builds have some code in common, so a place that was searched for must hold the most.
fn minority(observed: &Observed, fit: &Fit) -> Option<Evidence> {
    let is_minority = 2 * fit.coverage.in_kernel <= observed.samples.in_kernel();
    (fit.place.basis == Basis::Code && is_minority && !fit.file.os().has_modules).then(|| {
        let evidence = format!(
            "has some of the guest's code at {}, but most samples lie elsewhere",
            fit.shift()
        );
        Evidence::refutes(
            Subject::Both,
            Strength::Code,
            Rejection { reason: Reason::OffsetUnknown, evidence },
        )
    })
}

/// Such an image may also overlap the place that it was moved to. The samples beyond its end tell.
fn rivals(observed: &Observed, fit: &Fit) -> Option<Evidence> {
    let is_open = fit.start()? < PLACEHOLDER && !fit.place.is_fixed() && fit.code.alike == 0;
    let is_decided = fit.clustering.is_some_and(|it| it.log_odds >= DECISIVE);
    (is_open && !is_decided && offset::is_outdone(observed, &fit.file, fit.shift())).then(|| {
        let why = misfit(fit, "at another offset more of the samples lie in its functions");
        Evidence::refutes(Subject::Place, Strength::Hint, why)
    })
}

/// Whether the samples cluster at function entries, as they do in the right build.
pub fn clustering(fit: &Fit) -> Option<Evidence> {
    let clustering = fit.clustering?;
    if clustering.log_odds < REFUTING_LOG_ODDS {
        let text = format!(
            "seems to be of another build: {} groups of samples do not cluster at its function entries",
            clustering.clusters
        );
        return Some(Evidence::other_build(Strength::Samples, text));
    }
    let exponent = clustering.log_odds / std::f64::consts::LN_10;
    (clustering.log_odds >= DECISIVE).then(|| {
        Evidence::hints(format!(
            "the samples cluster at function entries, at odds of 10^{exponent:.0} against chance"
        ))
    })
}

fn uncovered(fit: &Fit, coverage: Coverage) -> Rejection {
    misfit(fit, &format!("{} lie in none of its functions", coverage.gaps_in_words()))
}

/// Blames the build where the place is certain, and else the place.
fn misfit(Fit { place, .. }: &Fit, why: &str) -> Rejection {
    let (reason, what) = match place.basis {
        Basis::Given => (Reason::OffsetUnknown, format!("does not fit at {}", place.shift)),
        _ if place.is_fixed() => (Reason::WrongBuild, "is of another build".into()),
        Basis::Inferred => (Reason::WrongBuild, "seems to be of another build".into()),
        _ => (Reason::OffsetUnknown, "does not fit where it was linked".into()),
    };
    Rejection { reason, evidence: format!("{what}: {why}") }
}
