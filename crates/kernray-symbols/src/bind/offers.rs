//! The user's files as a recorder sees them, which saves those that the target turns out to run.

use kernray_model::BuildId;

use super::kernel::likeliest::{Signs, likeliest};
use crate::search::{Class, Given, GivenFile, Inventory, Key, Origin, Search};

/// Those that have not been taken yet, in the order in which they were given.
#[derive(Default)]
pub struct Offers(Vec<Offer>);

pub struct Offer {
    pub given: Given,
    pub build_id: Option<BuildId>,
    /// It was named by itself, and not found in a folder.
    is_named: bool,
}

impl Offers {
    pub fn new(search: &Search) -> Self {
        let offer = |GivenFile { candidate, build_id, .. }: &GivenFile| Offer {
            given: candidate.given.clone(),
            build_id: *build_id,
            is_named: candidate.origin == Origin::Named,
        };
        let inventory = Inventory::take(search);
        Self(
            inventory
                .all()
                .iter()
                .filter(|it| it.class != Class::LoadAddresses)
                .map(offer)
                .collect(),
        )
    }

    /// It may be of another build than the `running` one. A probe runs in programs too, so only the
    /// order tells which file is meant.
    pub fn take_kernel(&mut self, running: Option<BuildId>) -> Option<Offer> {
        let signs = |offer: &Offer| Signs {
            is_running: running.is_some() && offer.build_id == running,
            is_stated: offer.is_named,
            ..Signs::default()
        };
        Some(self.0.remove(likeliest(self.0.iter().map(signs))?))
    }

    pub fn take_named(&mut self) -> Vec<Offer> {
        self.0.extract_if(.., |offer| offer.is_named).collect()
    }

    /// The first that may be the image that a target announced.
    pub fn take(&mut self, name: &str, id: Option<BuildId>) -> Option<Offer> {
        let may_be = |offer: &Offer| match offer.build_id.zip(id) {
            Some((own, id)) if !id.is_hash() => own == id,
            _ => Key::of_file(&offer.given.path)
                .any(|own| Key::of_announced(name).any(|it| it == own)),
        };
        Some(self.0.remove(self.0.iter().position(may_be)?))
    }
}
