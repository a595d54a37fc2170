//! The user's files as a recorder sees them, which saves those that the target turns out to run.

use kernray_model::BuildId;

use super::candidate::Origin;
use super::clue::{Class, Clue};
use super::inventory::Inventory;
use super::{Given, Search};

pub struct Offer {
    pub given: Given,
    pub build_id: Option<BuildId>,
    /// It was named by itself, and not found in a folder.
    pub is_named: bool,
}

impl Offer {
    /// In the order in which they were given.
    pub fn all(search: &Search) -> Vec<Self> {
        let inventory = Inventory::take(search);
        let entries = inventory.all().iter().filter(|entry| entry.class != Class::LoadAddresses);
        let offers = entries.map(|entry| Self {
            given: entry.candidate.given.clone(),
            build_id: entry.build_id,
            is_named: entry.candidate.origin == Origin::Named,
        });
        offers.collect()
    }

    /// Whether it may be the image that a target announced.
    pub fn may_be(&self, name: &str, id: Option<BuildId>) -> bool {
        match self.build_id.zip(id) {
            Some((own, id)) if !id.is_hash() => own == id,
            _ => Clue::of_file(&self.given.path)
                .any(|own| Clue::of_announced(name).any(|it| it == own)),
        }
    }
}
