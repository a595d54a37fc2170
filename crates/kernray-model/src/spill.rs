//! Bytes that grow with the number of samples, and so may have to leave memory.

use std::borrow::Cow;
use std::fmt::Debug;
use std::io;
use std::sync::Arc;

/// Temporary storage, which the program supplies.
pub trait SpillFile: Debug + Send + Sync {
    /// Returns where it put the bytes, or `None` if they are to stay in memory. If it could not
    /// write them, reading them fails.
    fn offer(&self, bytes: &[u8]) -> Option<u64>;

    fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()>;
}

/// Where bytes are kept. By default, all stay in memory.
#[derive(Clone, Debug, Default)]
pub struct Spill(Option<Arc<dyn SpillFile>>);

impl Spill {
    pub fn to(file: Arc<dyn SpillFile>) -> Self {
        Self(Some(file))
    }

    pub fn keep(&self, bytes: &[u8]) -> Piece {
        let spilled = self.0.as_ref().and_then(|file| {
            Some(Place::File { offset: file.offer(bytes)?, len: bytes.len(), file: file.clone() })
        });
        Piece(spilled.unwrap_or_else(|| Place::Memory(bytes.into())))
    }
}

/// Some bytes that were kept.
#[derive(Clone)]
pub struct Piece(Place);

#[derive(Clone)]
enum Place {
    Memory(Box<[u8]>),
    File { file: Arc<dyn SpillFile>, offset: u64, len: usize },
}

impl Piece {
    pub fn read(&self) -> io::Result<Cow<'_, [u8]>> {
        match &self.0 {
            Place::Memory(bytes) => Ok(Cow::Borrowed(bytes)),
            Place::File { file, offset, len } => {
                let mut bytes = vec![0; *len];
                file.read(*offset, &mut bytes)?;
                Ok(bytes.into())
            }
        }
    }
}
