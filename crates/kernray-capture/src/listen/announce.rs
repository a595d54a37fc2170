//! Saves the target's files in the cache, and tells the recording which they are.

use kernray_formats::stream::wire::{ImageKind, Load};
use kernray_formats::stream::{build_id_of, identity_of};
use kernray_model::BuildId;
use kernray_symbols::{BuildIdCache, Offer, Placement, Search};

pub struct Announcer<'a> {
    search: &'a Search,
    /// The files that have not been announced in this boot.
    offers: Vec<Offer>,
    /// For the user, since they were last taken.
    pub warnings: Vec<String>,
}

impl<'a> Announcer<'a> {
    pub fn new(search: &'a Search) -> Self {
        Self { search, offers: Vec::new(), warnings: Vec::new() }
    }

    /// The files are read anew for each boot, since a reboot often follows a build.
    pub fn boot(&mut self, running: Option<BuildId>, out: &mut Vec<u8>) {
        self.offers = Offer::all(self.search);
        let named = || self.offers.iter().enumerate().filter(|(_, offer)| offer.is_named);
        let by_id =
            self.offers.iter().position(|offer| running.is_some() && offer.build_id == running);
        let first = named().next().filter(|_| by_id.is_none());
        let mut kernel = by_id.or(first.map(|(index, _)| index));
        if let Some(((index, offer), running)) = first.zip(running)
            && let Some(own) = offer.build_id
        {
            self.warnings.push(format!(
                "the target runs build {running}, but {} is build {own}; \
                 boot that file, or give the one that runs",
                offer.given.path.display()
            ));
            self.offers.remove(index);
            kernel = None;
        }
        if let Some(offer) = kernel.map(|index| self.offers.remove(index)) {
            self.announce(&offer, ImageKind::Kernel, out);
        }
        for offer in self.offers.extract_if(.., |offer| offer.is_named).collect::<Vec<_>>() {
            self.announce(&offer, ImageKind::Program, out);
        }
    }

    /// A file in a folder is saved only once the target has loaded it.
    pub fn load(&mut self, load: &Load, out: &mut Vec<u8>) {
        let id = build_id_of(load.identity);
        if let Some(index) = self.offers.iter().position(|offer| offer.may_be(load.name, id)) {
            let kind = if load.kind == ImageKind::Kernel { load.kind } else { ImageKind::Program };
            let offer = self.offers.remove(index);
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
