//! The vDSO, which has no file. It is copied once, so that it can be named afterwards.

use std::ops::Range;

use kernray_model::RuntimeAddress;
use kernray_model::unwind::Memory;

use crate::types::{Field, Types};

const LARGEST: u64 = 256 << 10;
/// A process may not have all of its pages mapped, so several are tried.
const MOST_TRIES: u32 = 16;

pub struct Vdso {
    address: Field,
    /// On x86, the way to the kernel's own copy: its description, and there its bytes.
    original: Option<(Field, Field)>,
    tries_left: u32,
}

impl Vdso {
    pub fn new(types: &Types) -> Option<Self> {
        let image = types.field("mm_struct.context.vdso_image");
        Some(Self {
            address: types.field("mm_struct.context.vdso")?,
            original: image.and_then(|image| Some((image, types.field("vdso_image.data")?))),
            tries_left: MOST_TRIES,
        })
    }

    pub fn is_at(&self, memory: &mut dyn Memory, mm: u64, start: RuntimeAddress) -> bool {
        self.address.read(memory, mm) == Some(start.0)
    }

    /// `None` once it has succeeded.
    pub fn copy(
        &mut self,
        memory: &mut dyn Memory,
        mm: u64,
        extent: &Range<RuntimeAddress>,
    ) -> Option<Vec<u8>> {
        self.tries_left = self.tries_left.checked_sub(1)?;
        let start = match self.original {
            Some((image, data)) => {
                let image = image.read(memory, mm)?;
                RuntimeAddress(data.read(memory, image)?)
            }
            None => extent.start,
        };
        let mut bytes = vec![0; (extent.end.0 - extent.start.0).min(LARGEST) as usize];
        memory.read(start, &mut bytes).ok()?;
        self.tries_left = 0;
        Some(bytes)
    }
}
