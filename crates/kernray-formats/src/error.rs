use std::io;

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
}
