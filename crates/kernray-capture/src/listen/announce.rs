//! Saves the target's files in the cache, and tells the recording which they are.

use kernray_formats::stream::wire::{ImageKind, Load};
use kernray_formats::stream::{build_id_of, identity_of};
use kernray_model::BuildId;
use kernray_symbols::{BuildIdCache, Offer, Offers, Placement, Search};

pub struct Announcer<'a> {
    search: &'a Search,
    /// The files that have not been announced in this boot.
    offers: Offers,
    /// For the user, since they were last taken.
    pub warnings: Vec<String>,
}

impl<'a> Announcer<'a> {
    pub fn new(search: &'a Search) -> Self {
        Self { search, offers: Offers::default(), warnings: Vec::new() }
    }

    /// The files are read anew for each boot, since a reboot often follows a build.
    pub fn boot(&mut self, running: Option<BuildId>, out: &mut Vec<u8>) {
        self.offers = Offers::new(self.search);
        if let Some(kernel) = self.offers.take_kernel(running) {
            match kernel.build_id.zip(running).filter(|(own, running)| own != running) {
                Some((own, running)) => self.warnings.push(format!(
                    "the target runs build {running}, but {} is build {own}; \
                     boot that file, or give the one that runs",
                    kernel.given.path.display()
                )),
                None => self.announce(&kernel, ImageKind::Kernel, out),
            }
        }
        for offer in self.offers.take_named() {
            self.announce(&offer, ImageKind::Program, out);
        }
    }

    /// A file in a folder is saved only once the target has loaded it.
    pub fn load(&mut self, load: &Load, out: &mut Vec<u8>) {
        if let Some(offer) = self.offers.take(load.name, build_id_of(load.identity)) {
            let kind = if load.kind == ImageKind::Kernel { load.kind } else { ImageKind::Program };
            self.announce(&offer, kind, out);
        }
    }

    fn announce(&mut self, offer: &Offer, kind: ImageKind, out: &mut Vec<u8>) {
        let path = &offer.given.path;
        let kept = self.search.cache.as_deref().and_then(|cache| {
            let failed = |error| {
                self.warnings.push(format!(
                    "{} was not saved in {}: {error}",
                    path.display(),
                    cache.display()
                ))
            };
            BuildIdCache(cache).keep(path).map_err(failed).ok()
        });
        let id = kept.map(|entry| entry.build_id).or(offer.build_id);
        let (start, shift) = match offer.given.placement {
            Some(Placement::At(address)) => (address.0, None),
            Some(Placement::Shifted(shift)) => (0, Some(shift.0)),
            None => (0, None),
        };
        let name = std::path::absolute(path).unwrap_or_else(|_| path.clone());
        let identity = id.as_ref().map(identity_of).unwrap_or_default();
        Load { kind, start, shift, identity, name: &name.to_string_lossy(), ..Load::default() }
            .encode(&mut |byte| out.push(byte));
    }
}
