//! The checks of what a file says about itself. They look at neither its symbols nor the samples.

use kernray_model::{Arch, BuildId, Reason};

use super::{Evidence, Strength, Subject, Verdict};
use crate::file::SymbolFile;
use crate::rejection::Rejection;
use crate::search::Candidate;

/// What the recording knows about the file that it ran. Anything may be unknown.
#[derive(Clone, Copy, Default)]
pub struct Identity<'a> {
    /// That of the machine, or of its host.
    pub arch: Option<Arch>,
    /// A host's kernel and modules have its word size; its programs and guests may be narrower.
    pub same_word_size: bool,
    pub build_id: Option<BuildId>,
    pub release: Option<&'a str>,
}

impl Identity<'_> {
    pub fn check(&self, candidate: &Candidate) -> Result<Verdict, Rejection> {
        let file = candidate.file()?;
        let verdict = Verdict::of(self.architecture(file))?;
        let id = match self.build_id {
            Some(recorded) if recorded.is_hash() => hash(candidate, file, recorded)?,
            recorded => recorded.and_then(|recorded| build_id(candidate, file, recorded)),
        };
        verdict.with(id.into_iter().chain(self.release(file)))
    }

    fn architecture(&self, file: &SymbolFile) -> Option<Evidence> {
        let arch = self.arch?;
        let family = file.family().unwrap_or(arch.family);
        let own = Arch { family, bits: file.bits.unwrap_or(arch.bits) };
        (family != arch.family || self.same_word_size && own.bits != arch.bits).then(|| {
            let what =
                file.family().map_or(format!("a {}-bit machine", own.bits), |_| own.to_string());
            let evidence = format!("is for {what}, but the recording is from {arch}");
            let why = Rejection { reason: Reason::WrongArchitecture, evidence };
            Evidence::refutes(Subject::Build, Strength::Identity, why)
        })
    }

    fn release(&self, file: &SymbolFile) -> Option<Evidence> {
        let (own, recorded) = file.release.as_deref().zip(self.release)?;
        Some(if own == recorded {
            Evidence::supports(Subject::Build, Strength::Hint, format!("it is for Linux {own}"))
        } else {
            let text = format!("is for Linux {own}, but {recorded} was recorded");
            Evidence::other_build(Strength::Anchor, text)
        })
    }
}

fn build_id(candidate: &Candidate, file: &SymbolFile, recorded: BuildId) -> Option<Evidence> {
    match file.build_id.or(candidate.build_id) {
        Some(own) if own == recorded => Some(Evidence::verifies(format!("build id {own} matches"))),
        Some(own) => Some(mismatch(&format!("build id {own}"), recorded)),
        None => file.is_hosted().then(|| mismatch("no build id", recorded)),
    }
}

/// Another file of the same build, such as its list of symbols, has another hash. Only an ELF file
/// or a kernel image is taken for a later build of what was hashed.
fn hash(
    candidate: &Candidate,
    file: &SymbolFile,
    recorded: BuildId,
) -> Result<Option<Evidence>, Rejection> {
    let own = if candidate.build_id == Some(recorded) { recorded } else { candidate.hash()? };
    if own == recorded {
        return Ok(Some(Evidence::verifies(format!("hash {own} matches"))));
    }
    Ok(file.kind.is_binary().then(|| mismatch(&format!("hash {own}"), recorded)))
}

fn mismatch(own: &str, recorded: BuildId) -> Evidence {
    Evidence::other_build(Strength::Identity, format!("has {own}, but {recorded} was recorded"))
}
