use std::io;

use kernray_model::Reason;

/// Why a file is of no use for an object.
#[derive(Clone, Debug)]
pub struct Rejection {
    pub reason: Reason,
    /// Continues a sentence whose subject is the file.
    pub evidence: String,
}

pub fn reject<T>(reason: Reason, evidence: impl Into<String>) -> Result<T, Rejection> {
    Err(Rejection { reason, evidence: evidence.into() })
}

impl From<io::Error> for Rejection {
    fn from(error: io::Error) -> Self {
        Self { reason: Reason::Unreadable, evidence: format!("cannot be read: {error}") }
    }
}

impl From<Rejection> for io::Error {
    fn from(why: Rejection) -> Self {
        Self::other(format!("it {}", why.evidence))
    }
}

impl From<object::Error> for Rejection {
    fn from(error: object::Error) -> Self {
        Self {
            reason: Reason::Unreadable,
            evidence: format!("is a damaged or cut ELF file ({error})"),
        }
    }
}
