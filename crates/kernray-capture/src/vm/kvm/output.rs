//! Each guest's stream is kept in memory at first, so that no vCPU is held while a disk or a pipe
//! stalls. Several are then wrapped, and joined into one.

use std::io::{self, Write};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use kernray_formats::stream::{Exit, Guest};

use super::vmm::Vmm;
use crate::vm::{Error, Result};

pub struct GuestStream {
    buffer: Buffer,
    /// The VMM's process and the guest's name, if the guest is one of several.
    label: Option<(i32, String)>,
    pub has_samples: bool,
}

#[derive(Clone, Default)]
pub struct Buffer(Arc<Mutex<Vec<u8>>>);

impl GuestStream {
    pub fn new(vmm: &Vmm, is_alone: bool) -> Self {
        let label = (!is_alone).then(|| (vmm.pid, vmm.name.clone().unwrap_or_default()));
        Self { buffer: Buffer::default(), label, has_samples: false }
    }

    /// For the guest's recorder.
    pub fn writer(&self) -> Buffer {
        self.buffer.clone()
    }

    pub fn len(&self) -> usize {
        self.buffer.bytes().len()
    }

    /// An exit goes before its sample, but is known only after it.
    pub fn insert(&mut self, position: usize, exit: &Exit) {
        let mut frame = Vec::new();
        exit.encode(&mut |byte| frame.push(byte));
        self.buffer.bytes().splice(position..position, frame);
    }

    /// A guest without samples is left out.
    pub fn write_to(&mut self, out: &mut dyn Write) -> Result<()> {
        if !self.has_samples {
            return Ok(());
        }
        let mut bytes = std::mem::take(&mut *self.buffer.bytes());
        if let Some((pid, name)) = &self.label {
            bytes = Guest { pid: *pid, name, bytes: &bytes }.frames();
        }
        out.write_all(&bytes).and_then(|()| out.flush()).map_err(Error::Output)
    }
}

impl Buffer {
    fn bytes(&self) -> MutexGuard<'_, Vec<u8>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Write for Buffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.bytes().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
