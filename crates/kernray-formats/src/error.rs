use std::io;

use kernray_model::words::grouped;

/// Why a file gave no recording. The caller, who knows the file's name, puts that in front.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("not a recording: it seems to be {seems}; {advice}")]
    NotARecording { seems: &'static str, advice: &'static str },
    #[error("it is in version {0} of its format, which a newer kernray wrote; upgrade kernray")]
    TooNew(u32),
    #[error(
        "damaged at byte {offset}: {what}, so no sample can be read; copy it again or record again"
    )]
    Damaged { offset: u64, what: &'static str },
    #[error(
        "it has over {} {what}, the most that kernray reads; if it is not damaged, record less at once",
        grouped(*most as u64)
    )]
    TooMany { most: usize, what: &'static str },
}

impl Error {
    /// Each event and each machine costs a pass over the samples, or a search for symbols.
    pub(crate) fn at_most_of_each(events: usize, machines: usize) -> Result<(), Self> {
        Self::at_most(16_384, events, "events")?;
        Self::at_most(16_384, machines, "guests or boots of different kernels")
    }

    pub(crate) fn at_most(most: usize, count: usize, what: &'static str) -> Result<(), Self> {
        if count > most { Err(Self::TooMany { most, what }) } else { Ok(()) }
    }
}
