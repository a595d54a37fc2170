//! What pairing adds to a recording's tables. All workers share it, and seldom need it.

use std::sync::{Mutex, MutexGuard, PoisonError};

use kernray_model::{
    CommId, Frame, Image, ImageKind, Interner, Location, Mode, PackedFrame, Recording,
    RuntimeAddress,
};

use crate::perf::history::{HOST, History};

pub struct Additions {
    /// The history's, and then those that only tracepoints tell.
    comms: Mutex<Interner<String>>,
    /// The names of the frames that stand for no code. Each has an image after the history's.
    pseudo_frames: Mutex<Interner<String>>,
    first_image: usize,
}

impl Additions {
    pub fn new(history: &History) -> Self {
        let mut comms = Interner::default();
        history.comms.iter().for_each(|comm| _ = comms.intern(comm.clone()));
        let (comms, pseudo_frames) = (comms.into(), Mutex::default());
        Self { comms, pseudo_frames, first_image: history.images.len() }
    }

    pub fn comm(&self, name: &[u8]) -> CommId {
        lock(&self.comms).intern(String::from_utf8_lossy(name).into()).into()
    }

    /// A frame that is shown as `[name]`.
    pub fn pseudo_frame(&self, name: &str) -> PackedFrame {
        let image = self.first_image + lock(&self.pseudo_frames).intern(format!("[{name}]"));
        let location = Location::Loaded(image.into(), RuntimeAddress(0));
        Frame { machine: HOST, location, mode: Mode::Unknown, is_return: false }.into()
    }

    pub fn finish_into(self, recording: &mut Recording) {
        let take = |names| std::mem::take(&mut *lock(names)).into_values();
        recording.comms = take(&self.comms);
        recording.images.extend(take(&self.pseudo_frames).into_iter().map(|function| Image {
            machine: HOST,
            kind: ImageKind::Generated { function },
            path: "[interval]".into(),
            build_id: None,
            range: Default::default(),
        }));
    }
}

fn lock(names: &Mutex<Interner<String>>) -> MutexGuard<'_, Interner<String>> {
    names.lock().unwrap_or_else(PoisonError::into_inner)
}
