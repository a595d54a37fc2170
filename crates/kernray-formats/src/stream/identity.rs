//! Between a build id and the way that a load record spells it.

use kernray_model::BuildId;

use super::wire::Identity;

pub fn identity_of(id: &BuildId) -> Identity<'_> {
    if id.is_hash() { Identity::Hash(id.bytes()) } else { Identity::BuildId(id.bytes()) }
}

pub fn build_id_of(identity: Identity) -> Option<BuildId> {
    match identity {
        Identity::None => None,
        Identity::BuildId(bytes) => BuildId::new(bytes),
        Identity::Hash(bytes) => BuildId::from_hash(bytes),
    }
}
