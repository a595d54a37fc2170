//! Tells the reader of images and tasks. These records are rare, so they are encoded at once.

use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;

use crate::drain::{truncated, truncated_id};
use crate::probe::{tag, wire_time};
use crate::stack::WORD;
use crate::wire::{self, Identity, ImageKind, Out};
use crate::{Kernel, Probe};

/// Code that was placed in memory at run time.
#[derive(Clone, Copy, Debug)]
pub struct Image<'a>(wire::Load<'a>);

impl<'a> Image<'a> {
    /// The kernel itself, which needs announcing only if it does not run where it was linked.
    pub fn kernel(name: &'a str, addresses: Range<usize>) -> Self {
        Self(wire::Load {
            start: addresses.start as u64,
            size: addresses.len() as u64,
            name: truncated(name),
            ..wire::Load::default()
        })
    }

    /// A module or driver, which every address space shares. `name` is that of its file.
    pub fn module(name: &'a str, addresses: Range<usize>) -> Self {
        Self(wire::Load { kind: ImageKind::Module, ..Self::kernel(name, addresses).0 })
    }

    /// A program or library in the address space that [`Kernel::space`] calls `space`.
    pub fn program(name: &'a str, addresses: Range<usize>, space: usize) -> Self {
        let (kind, space) = (ImageKind::Program, space as u64);
        Self(wire::Load { kind, space, ..Self::kernel(name, addresses).0 })
    }

    /// Its run-time addresses minus those in its file. Without this, kernray takes the start of
    /// its addresses for the file's first loaded byte.
    pub fn shift(self, shift: isize) -> Self {
        Self(wire::Load { shift: Some(shift as u64), ..self.0 })
    }

    /// Its GNU build id.
    pub fn build_id(self, id: &'a [u8]) -> Self {
        let identity =
            if id.is_empty() { Identity::None } else { Identity::BuildId(truncated_id(id)) };
        Self(wire::Load { identity, ..self.0 })
    }
}

/// These work before the probe is started too. Each returns `false` if the ring had no room.
impl<K: Kernel, const CPUS: usize, const WORDS: usize, const CALLS: usize>
    Probe<K, CPUS, WORDS, CALLS>
{
    /// Announces an image, which replaces any that it overlaps.
    pub fn loaded(&self, image: &Image) -> bool {
        let load = wire::Load { time: self.time_of_change(), ..image.0 };
        self.enqueue(&|out| load.encode(out))
    }

    /// Announces that an image is gone.
    pub fn unloaded(&self, image: &Image) -> bool {
        let wire::Load { space, start, .. } = image.0;
        let unload = wire::Unload { time: self.time().map(wire_time), space, start };
        self.enqueue(&|out| unload.encode(out))
    }

    /// Names what [`Kernel::task`] calls `task`: a thread of `process`, or of none if that is 0.
    pub fn name_task(&self, task: usize, process: usize, name: &str) -> bool {
        let (task, process) = (task as u64, process as u64);
        let (time, name) = (self.time_of_change(), truncated(name));
        let task = wire::Task { time, task, process, name, is_zero: false };
        self.enqueue(&|out| task.encode(out))
    }

    /// `None` inside [`Kernel::announce`], which repeats changes that happened earlier.
    fn time_of_change(&self) -> Option<u64> {
        let is_repeated = || self.reader.announcing_cpu.load(Relaxed) == K::cpu().wrapping_add(1);
        self.time().filter(|_| !is_repeated()).map(wire_time)
    }

    /// Queues a frame, padded with zeros, which never occur in a frame.
    #[inline]
    pub(crate) fn enqueue(&self, encode: &dyn Fn(Out)) -> bool {
        if CPUS == 0 {
            return true;
        }
        let mut length = 0usize;
        encode(&mut |_| length += 1);
        let words = length.div_ceil(WORD);
        let Some(reservation) =
            self.cpus.get(K::cpu()).and_then(|cpu| cpu.ring.reserve(words, WORDS))
        else {
            return false;
        };
        let mut at = 0;
        encode(&mut |byte| {
            if let Some(word) = reservation.body.get(at / WORD) {
                let mut bytes = word.load(Relaxed).to_ne_bytes();
                bytes[at % WORD] = byte;
                word.store(usize::from_ne_bytes(bytes), Relaxed);
            }
            at += 1;
        });
        reservation.commit(tag::FRAME, words);
        true
    }
}
