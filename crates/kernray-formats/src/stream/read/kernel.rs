//! Merges what a boot's records say about its kernel, by the rules in `docs/stream.md`.
//!
//! The target may know where its kernel lies, and the host which file it is.

use kernray_model::{BuildId, Image, MachineId, ObjectKind};

use super::announcement::Announcement;
use crate::stream::clock::Moment;

#[derive(Default)]
pub struct Kernel {
    pub id_in_header: Option<BuildId>,
    /// `None` before the first load record.
    pub merged: Option<Announcement>,
    /// Its time, while all that is known comes from one load that has a time.
    provisional_since: Option<Moment>,
}

impl Kernel {
    /// Firmware, or a kernel that has relocated itself, may be announced as a kernel too.
    pub fn agrees_with(&self, load: &Announcement, is_timed: bool) -> bool {
        let same_id = |known: Option<BuildId>| {
            let (known, id) = known.zip(load.id)?;
            (known.is_hash() == id.is_hash()).then_some(known == id)
        };
        let Some(known) = &self.merged else { return same_id(self.id_in_header) != Some(false) };
        let is_same_file = same_id(known.id)
            .unwrap_or(known.name == load.name || !load.has_address() || !known.has_address());
        let has_moved = known.shift.zip(load.shift).is_some_and(|(before, now)| before != now);
        is_same_file && !(has_moved && is_timed)
    }

    pub fn merge(&mut self, load: Announcement, since: Option<Moment>) {
        self.provisional_since = since.filter(|_| self.merged.is_none());
        let known = self.merged.get_or_insert_default();
        if load.shift.is_some() || load.has_address() && known.shift.is_none() {
            (known.start, known.size, known.shift) = (load.start, load.size, load.shift);
        }
        if known.name.is_empty() || load.id.is_some() && !known.name.starts_with('/') {
            known.name = load.name;
        }
        // A file that was saved by its hash can be found by nothing else.
        known.id = load.id.filter(BuildId::is_hash).or(known.id).or(load.id);
    }

    pub fn take_provisional(&mut self) -> Option<(Moment, Announcement)> {
        Some((self.provisional_since.take()?, self.merged.take()?))
    }

    /// It is yet to be given its machine.
    pub fn image(&self) -> Image {
        let merged = self.merged.clone().unwrap_or_default();
        let image = merged.image(MachineId::default(), ObjectKind::Kernel);
        Image { build_id: merged.id.or(self.id_in_header), ..image }
    }
}
