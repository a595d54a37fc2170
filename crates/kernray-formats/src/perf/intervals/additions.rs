//! What pairing adds to a recording's tables. All workers share it, and seldom need it.

use std::sync::{Mutex, MutexGuard, PoisonError};

use kernray_model::{
    CommId, Frame, FrameId, Image, ImageKind, Interner, Location, Mode, PackedFrame, Recording,
    RuntimeAddress,
};

use crate::perf::history::{HOST, History};

pub struct Additions {
    /// The history's, and then those that only tracepoints tell.
    comms: Mutex<Interner<String>>,
    /// The names of the frames that stand for no code. Each has an image after the history's.
    pseudo_frames: Mutex<Interner<String>>,
    added: Added,
}

/// Where the additions begin in a recording's tables.
pub struct Added {
    first_comm: usize,
    first_image: usize,
}

impl Additions {
    pub fn new(history: &History) -> Self {
        let mut comms = Interner::default();
        history.comms.iter().for_each(|comm| _ = comms.intern(comm.clone()));
        let added = Added { first_comm: comms.len(), first_image: history.images.len() };
        Self { comms: comms.into(), pseudo_frames: Mutex::default(), added }
    }

    pub fn comm(&self, name: &[u8]) -> CommId {
        lock(&self.comms).intern(String::from_utf8_lossy(name).into()).into()
    }

    /// A frame that is shown as `[name]`.
    pub fn pseudo_frame(&self, name: &str) -> PackedFrame {
        let image = self.added.first_image + lock(&self.pseudo_frames).intern(format!("[{name}]"));
        let location = Location::Loaded(image.into(), RuntimeAddress(0));
        Frame { machine: HOST, location, mode: Mode::Unknown, is_return: false }.into()
    }

    pub fn finish_into(self, recording: &mut Recording) -> Added {
        let take = |names| std::mem::take(&mut *lock(names)).into_values();
        recording.comms = take(&self.comms);
        recording.images.extend(take(&self.pseudo_frames).into_iter().map(|function| Image {
            machine: HOST,
            kind: ImageKind::Generated { function },
            path: "[interval]".into(),
            build_id: None,
            range: Default::default(),
        }));
        self.added
    }
}

impl Added {
    /// Renumbers the additions by name, since their ids depend on which worker came first.
    pub fn sort(self, recording: &mut Recording) {
        let Recording { comms, tasks, stretches, images, frames, samples, callers, .. } = recording;
        let comm_ids = sort_from(comms, self.first_comm, |comm| Some(comm));
        for task in tasks.iter_mut().chain(stretches.iter_mut().map(|it| &mut it.task)) {
            task.comm = comm_ids[task.comm.index()].into();
        }

        let image_ids = sort_from(images, self.first_image, |image| match &image.kind {
            ImageKind::Generated { function } => Some(function),
            _ => None,
        });
        for frame in frames.iter_mut() {
            if let Location::Loaded(image, _) = &mut frame.location {
                *image = image_ids[image.index()].into();
            }
        }
        if !frames.is_sorted() {
            let frame_ids = sort_from(frames, 0, |frame| Some(frame));
            let leaves = samples.iter_mut().map(|sample| &mut sample.stack.leaf);
            for frame in leaves.chain(callers.items_mut()) {
                *frame = FrameId::from(frame_ids[frame.index()]);
            }
        }
    }
}

/// Sorts the items from `first` on, and returns the new index for each old one.
fn sort_from<T, K: Ord>(items: &mut [T], first: usize, key: fn(&T) -> Option<&K>) -> Vec<usize> {
    let mut order = Vec::from_iter(0..items.len());
    order[first..].sort_by(|&a, &b| key(&items[a]).cmp(&key(&items[b])));
    items[first..].sort_by(|a, b| key(a).cmp(&key(b)));
    let mut indices = vec![0; items.len()];
    order.into_iter().enumerate().for_each(|(new, old)| indices[old] = new);
    indices
}

fn lock(names: &Mutex<Interner<String>>) -> MutexGuard<'_, Interner<String>> {
    names.lock().unwrap_or_else(PoisonError::into_inner)
}
