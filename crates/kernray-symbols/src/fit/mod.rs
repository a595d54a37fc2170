//! Checks a file against a recording before any name is taken from it.

pub mod evidence;
pub mod image;
mod offset;
pub mod rivals;
#[cfg(test)]
mod tests;

use kernray_model::{Arch, BuildId, Outcome, Reason, Shift, Source, Trust};

use crate::file::{Kind, SymbolFile};
use crate::rejection::{Rejection, reject};
use crate::search::candidate::Candidate;

/// How far a file can be trusted, and on what grounds.
#[derive(Clone, Debug)]
pub struct Verdict {
    pub trust: Trust,
    pub grounds: Vec<String>,
}

impl Verdict {
    const UNOPPOSED: Self = Self { trust: Trust::Plausible, grounds: Vec::new() };

    pub fn plausible(ground: impl Into<String>) -> Self {
        Self { trust: Trust::Plausible, grounds: vec![ground.into()] }
    }

    pub fn verified(ground: impl Into<String>) -> Self {
        Self { trust: Trust::Verified, grounds: vec![ground.into()] }
    }

    pub fn forced(rejection: &Rejection) -> Self {
        Self {
            trust: Trust::Forced,
            grounds: vec![format!("used on request, although it {}", rejection.evidence)],
        }
    }

    /// Lets a file pass that the user insists on. One that was only worth a look never does.
    pub fn overruling(candidate: &Candidate, why: Rejection) -> Result<Self, Rejection> {
        let is_insisted = candidate.is_forced && why.reason != Reason::NoSymbols;
        if is_insisted { Ok(Self::forced(&why)) } else { Err(why) }
    }

    pub fn is_verified(&self) -> bool {
        self.trust == Trust::Verified
    }

    pub fn outcome(
        &self,
        file: &SymbolFile,
        shift: Option<Shift>,
        companions: &[&SymbolFile],
    ) -> Outcome {
        let evidence = if self.grounds.is_empty() {
            "nothing speaks against it".into()
        } else {
            self.grounds.join("; ")
        };
        let companions = companions.iter().map(|file| file.path.clone()).collect();
        Outcome::Used(Source {
            kind: file.description(),
            trust: self.trust,
            evidence,
            shift,
            companions,
        })
    }
}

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
    /// Compares what a file says about itself. The samples are not looked at.
    pub fn check(&self, candidate: &Candidate) -> Result<Verdict, Rejection> {
        let file = candidate.file()?;
        if let Some(arch) = self.arch {
            let of_file = Arch {
                family: file.family().unwrap_or(arch.family),
                bits: file.bits.unwrap_or(arch.bits),
            };
            if of_file.family != arch.family || self.same_word_size && of_file.bits != arch.bits {
                let what = file
                    .family()
                    .map_or(format!("a {}-bit machine", of_file.bits), |_| of_file.to_string());
                return reject(
                    Reason::WrongArchitecture,
                    format!("is for {what}, but the recording is from {arch}"),
                );
            }
        }
        if let Some(recorded) = self.build_id.filter(BuildId::is_hash) {
            return check_hash(candidate, file, recorded);
        }
        match (file.build_id.or(candidate.build_id), self.build_id) {
            (Some(own), Some(recorded)) if own == recorded => {
                return Ok(Verdict::verified(format!("build id {own} matches")));
            }
            (Some(own), Some(recorded)) => {
                return reject(
                    Reason::WrongBuild,
                    format!("has build id {own}, but {recorded} was recorded"),
                );
            }
            (None, Some(recorded)) if file.is_hosted() => {
                return reject(
                    Reason::WrongBuild,
                    format!("has no build id, but {recorded} was recorded"),
                );
            }
            _ => {}
        }
        match file.release.as_deref().zip(self.release) {
            Some((own, recorded)) if own != recorded => reject(
                Reason::WrongBuild,
                format!("is for Linux {own}, but {recorded} was recorded"),
            ),
            Some((own, _)) => Ok(Verdict::plausible(format!("it is for Linux {own}"))),
            None => Ok(Verdict::UNOPPOSED),
        }
    }
}

/// Another file of the same build, such as its list of symbols, has another hash. Only an ELF file
/// or a kernel image is taken for a later build of what was hashed.
fn check_hash(
    candidate: &Candidate,
    file: &SymbolFile,
    recorded: BuildId,
) -> Result<Verdict, Rejection> {
    let own =
        candidate.build_id.filter(|&id| id == recorded).map_or_else(|| candidate.hash(), Ok)?;
    if own == recorded {
        Ok(Verdict::verified(format!("hash {own} matches")))
    } else if matches!(file.kind, Kind::Elf | Kind::KernelImage) {
        reject(Reason::WrongBuild, format!("has hash {own}, but {recorded} was recorded"))
    } else {
        Ok(Verdict::UNOPPOSED)
    }
}
