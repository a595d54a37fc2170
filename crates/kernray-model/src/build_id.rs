use std::fmt;

/// A GNU build id, as perf keeps it: at most 20 bytes. A file with none goes by its hash.
///
/// Old versions of perf pad short ids with zeros, so trailing zeros do not count in comparisons.
#[derive(Clone, Copy, Debug)]
pub struct BuildId {
    bytes: [u8; 20],
    len: u8,
    is_hash: bool,
}

impl BuildId {
    /// `None` for an empty or all-zero id, which stands for "unknown".
    pub fn new(id: &[u8]) -> Option<Self> {
        let id = &id[..id.len().min(20)];
        let mut bytes = [0; 20];
        bytes[..id.len()].copy_from_slice(id);
        (bytes != [0; 20]).then_some(Self { bytes, len: id.len() as u8, is_hash: false })
    }

    /// From the SHA-256 of a whole file.
    pub fn from_hash(hash: &[u8]) -> Option<Self> {
        Some(Self { is_hash: true, ..Self::new(hash)? })
    }

    pub fn is_hash(&self) -> bool {
        self.is_hash
    }

    /// What messages call it.
    pub fn kind(&self) -> &'static str {
        if self.is_hash { "hash" } else { "build id" }
    }

    pub fn from_hex(text: &str) -> Option<Self> {
        let byte = |at| u8::from_str_radix(text.get(at..at + 2)?, 16).ok();
        Self::new(&(0..text.len()).step_by(2).map(byte).collect::<Option<Vec<_>>>()?)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..usize::from(self.len)]
    }
}

impl PartialEq for BuildId {
    fn eq(&self, other: &Self) -> bool {
        self.bytes == other.bytes
    }
}

impl Eq for BuildId {}

impl std::hash::Hash for BuildId {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.bytes.hash(state);
    }
}

impl fmt::Display for BuildId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.bytes().iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}
