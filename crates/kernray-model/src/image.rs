use std::ops::Range;

use crate::unwind::Memory;
use crate::{BuildId, FileOffset, ImageId, Location, MachineId, ObjectKind, RuntimeAddress, Shift};

/// A piece of code as the recording describes it.
#[derive(Clone, Debug)]
pub struct Image {
    pub machine: MachineId,
    pub kind: ImageKind,
    /// A path on the recorded machine, or a name in brackets.
    pub path: String,
    pub build_id: Option<BuildId>,
    /// Where it was first mapped; empty if the recording does not say.
    pub range: Range<RuntimeAddress>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ImageKind {
    Kernel {
        anchor: Option<Anchor>,
    },
    Module,
    /// One function that the kernel generated and announced, such as a BPF program.
    Generated {
        function: String,
    },
    /// A program or library; `offset` is that of the start of [`Image::range`].
    Program {
        inode: Option<u64>,
        offset: FileOffset,
    },
    Vdso,
    /// A process's memory that no file backs, where a JIT compiler puts its code.
    Anonymous {
        pid: i32,
        /// When the process began, on the samples' clock; 0 if before the recording.
        born: u64,
    },
    /// A target's kernel, module or program. `shift` is that of [`Image::range`]. Places in any but
    /// the kernel are distances from its start.
    Announced {
        kind: ObjectKind,
        shift: Option<Shift>,
    },
    /// A target's program that may have run in any address space.
    Floating {
        shift: Option<Shift>,
    },
    /// What is not known of one of a target's address spaces.
    Space,
}

/// A kernel symbol whose run-time address the recording holds.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Anchor {
    pub symbol: String,
    pub address: RuntimeAddress,
}

/// Code as it was seen in a guest's memory.
#[derive(Clone, Debug, Hash)]
pub struct Excerpt {
    pub start: RuntimeAddress,
    pub bytes: Vec<u8>,
}

impl Excerpt {
    /// The aligned block of `len` bytes around an address.
    pub fn read(memory: &mut dyn Memory, address: RuntimeAddress, len: u64) -> Option<Self> {
        let (start, mut bytes) =
            (RuntimeAddress(address.0 - address.0 % len), vec![0; len as usize]);
        memory.read(start, &mut bytes).ok().map(|()| Self { start, bytes })
    }

    pub fn range(&self) -> Range<RuntimeAddress> {
        self.start..RuntimeAddress(self.start.0.saturating_add(self.bytes.len() as u64))
    }
}

impl Image {
    pub fn is_kernel(&self) -> bool {
        use ImageKind::{Announced, Kernel};
        matches!(self.kind, Kernel { .. } | Announced { kind: ObjectKind::Kernel, .. })
    }

    pub fn file_name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or(&self.path)
    }
}

/// An image's place in one process, or in its machine's kernel.
#[derive(Clone, Debug)]
pub struct Mapping {
    pub image: ImageId,
    pub pid: Option<i32>,
    pub range: Range<RuntimeAddress>,
    /// The offset of the range's start, for an image that is addressed by offset.
    pub offset: Option<FileOffset>,
}

impl Mapping {
    /// What an address in this mapping is known as.
    #[inline]
    pub fn location(&self, address: RuntimeAddress) -> Location {
        let distance = address.0.wrapping_sub(self.range.start.0);
        match self.offset {
            Some(offset) => Location::File(self.image, FileOffset(offset.0.wrapping_add(distance))),
            None => Location::Loaded(self.image, address),
        }
    }
}

/// Stands in a recording where a module was unloaded, and no other is known to have followed.
pub const UNKNOWN_MODULE: &str = "[unknown module]";

/// The kernel's name for a module spelled `[snd_hda]`, `snd-hda` or `/lib/snd-hda.ko.xz`.
pub fn module_name(spelling: &str) -> String {
    let name = spelling.rsplit('/').next().unwrap_or(spelling).trim_matches(['[', ']']);
    let stem = name.split_once(".ko.").map_or(name.trim_end_matches(".ko"), |(stem, _)| stem);
    stem.replace('-', "_")
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_spelling_of_a_module_is_one_name() {
        for spelling in
            ["snd_hda", "[snd_hda]", "snd-hda.ko", "/lib/snd-hda.ko.zst", "snd-hda.ko.debug"]
        {
            assert_eq!(super::module_name(spelling), "snd_hda");
        }
    }
}
