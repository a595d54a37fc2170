//! Evidence, and the one rule that weighs it.

use kernray_model::{Outcome, Reason, Shift, Source, Trust};

use crate::file::SymbolFile;
use crate::rejection::Rejection;
use crate::search::Candidate;

/// From weakest to strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Strength {
    /// It suggests, and proves nothing.
    Hint,
    /// How the samples lie, or the user's word.
    Samples,
    /// An anchor, length or release that was recorded.
    Anchor,
    /// A build id, hash or inode that was taken when the code ran.
    Identity,
    /// The bytes in the guest's memory.
    Code,
}

/// What evidence is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    /// That this file is the build that ran.
    Build,
    /// That it lay at this place.
    Place,
    /// Evidence against both does not tell which of them is wrong.
    Both,
}

/// What one check saw.
#[derive(Clone, Debug)]
pub struct Evidence {
    subject: Subject,
    strength: Strength,
    /// `None` if it speaks for the subject.
    against: Option<Reason>,
    text: String,
}

impl Evidence {
    /// `text` is a clause of its own.
    pub fn supports(subject: Subject, strength: Strength, text: impl Into<String>) -> Self {
        Self { subject, strength, against: None, text: text.into() }
    }

    pub fn refutes(subject: Subject, strength: Strength, why: Rejection) -> Self {
        Self { subject, strength, against: Some(why.reason), text: why.evidence }
    }

    pub fn verifies(text: impl Into<String>) -> Self {
        Self::supports(Subject::Build, Strength::Identity, text)
    }

    pub fn hints(text: impl Into<String>) -> Self {
        Self::supports(Subject::Both, Strength::Hint, text)
    }

    /// `text` continues a sentence whose subject is the file.
    pub fn other_build(strength: Strength, text: impl Into<String>) -> Self {
        let why = Rejection { reason: Reason::WrongBuild, evidence: text.into() };
        Self::refutes(Subject::Build, strength, why)
    }
}

/// The evidence on a file that nothing has refuted.
#[derive(Clone, Debug, Default)]
pub struct Verdict {
    evidence: Vec<Evidence>,
    is_forced: bool,
}

impl Verdict {
    /// The rule: an objection stands, unless stronger evidence supports all that it doubts.
    pub fn with(mut self, more: impl IntoIterator<Item = Evidence>) -> Result<Self, Rejection> {
        self.evidence.extend(more);
        let stands = |it: &&Evidence| self.support(it.subject) <= Some(it.strength);
        match self.evidence.iter().filter(stands).find_map(|it| Some((it.against?, &it.text))) {
            Some((reason, text)) => Err(Rejection { reason, evidence: text.clone() }),
            None => Ok(self),
        }
    }

    /// The strength of the best evidence for a subject.
    fn support(&self, subject: Subject) -> Option<Strength> {
        if subject == Subject::Both {
            return self.support(Subject::Build).min(self.support(Subject::Place));
        }
        let is_about = |it: &&Evidence| [subject, Subject::Both].contains(&it.subject);
        self.grounds().filter(is_about).map(|it| it.strength).max()
    }

    fn grounds(&self) -> impl Iterator<Item = &Evidence> {
        self.evidence.iter().filter(|it| it.against.is_none())
    }

    pub fn of(evidence: impl IntoIterator<Item = Evidence>) -> Result<Self, Rejection> {
        Self::default().with(evidence)
    }

    pub fn forced(why: &Rejection) -> Self {
        let ground = Evidence::hints(format!("used on request, although it {}", why.evidence));
        Self { evidence: vec![ground], is_forced: true }
    }

    /// Lets a file pass that the user forces. One that was only worth a look never does.
    pub fn forcing(candidate: &Candidate, why: Rejection) -> Result<Self, Rejection> {
        let is_forced = candidate.is_forced && why.reason != Reason::NoSymbols;
        if is_forced { Ok(Self::forced(&why)) } else { Err(why) }
    }

    pub fn trust(&self) -> Trust {
        match self.support(Subject::Build) {
            _ if self.is_forced => Trust::Forced,
            Some(Strength::Identity | Strength::Code) => Trust::Verified,
            _ => Trust::Plausible,
        }
    }

    pub fn is_verified(&self) -> bool {
        self.trust() == Trust::Verified
    }

    pub fn outcome(
        &self,
        file: &SymbolFile,
        shift: Option<Shift>,
        companions: &[&SymbolFile],
    ) -> Outcome {
        // Once the build is verified, what merely hints at it is not worth reading.
        let is_moot = |it: &Evidence| {
            self.is_verified() && (it.subject, it.strength) == (Subject::Build, Strength::Hint)
        };
        let grounds: Vec<_> =
            self.grounds().filter(|it| !is_moot(it)).map(|it| &*it.text).collect();
        let evidence = match grounds[..] {
            [] => "nothing speaks against it".into(),
            _ => grounds.join("; "),
        };
        let companions = companions.iter().map(|file| file.path.clone()).collect();
        let (kind, trust) = (file.description(), self.trust());
        Outcome::Used(Source { kind, trust, evidence, shift, companions })
    }
}

#[cfg(test)]
mod tests {
    use Strength::*;
    use Subject::*;

    use super::*;

    fn stands(objection: (Subject, Strength), support: &[(Subject, Strength)]) -> bool {
        let why = Rejection { reason: Reason::WrongBuild, evidence: String::new() };
        let support = support.iter().map(|&(about, it)| Evidence::supports(about, it, ""));
        Verdict::of(support.chain([Evidence::refutes(objection.0, objection.1, why)])).is_err()
    }

    #[test]
    fn stronger_evidence_is_never_outvoted_by_weaker() {
        assert!(stands((Build, Code), &[(Build, Identity); 9]));
        assert!(stands((Build, Identity), &[(Build, Identity)]));
        assert!(!stands((Build, Samples), &[(Build, Identity)]));
    }

    #[test]
    fn the_right_build_does_not_excuse_a_wrong_place() {
        assert!(stands((Both, Samples), &[(Build, Identity)]));
        assert!(!stands((Both, Samples), &[(Build, Identity), (Place, Anchor)]));
    }
}
