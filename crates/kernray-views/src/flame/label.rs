//! A call tree's nodes in words and colours.

use kernray_model::query::{Category, NodeKey};
use kernray_model::{Profile, Reason};

use super::Colour;
use crate::label;

/// In the order of [`Category`]. The host is warm and guests are cool. All carry dark text, on a
/// light or a dark page.
pub const LEGEND: [(&str, Colour); 8] = [
    ("Kernel", Colour(0xf7a05c)),
    ("Module", Colour(0xf28b9b)),
    ("User", Colour(0xf2d163)),
    ("Guest kernel", Colour(0x7db9f5)),
    ("Guest module", Colour(0xb9a2f2)),
    ("Guest user", Colour(0x7fd6c2)),
    ("Unknown", Colour(0xc4bdb3)),
    ("Machine or command", Colour(0xc9cfd9)),
];

/// Not escaped yet.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Label {
    pub name: String,
    /// These two are empty for a group.
    pub object: String,
    pub machine: String,
    pub category: Category,
    /// Why a function has no name.
    pub reason: Option<Reason>,
}

impl Label {
    pub fn of(key: NodeKey, Profile { recording, names }: &Profile) -> Self {
        let group = |name| Self { name, ..Self::default() };
        match key {
            NodeKey::Root => group("all".into()),
            NodeKey::Machine(id) => group(recording.machines[id].role.to_string()),
            NodeKey::Command(id) => group(recording.comms[id].clone()),
            NodeKey::Function(object, function, category) => Self {
                name: label::function_alone(names, object, function),
                object: names.objects[object].name.clone(),
                machine: recording.machines[names.objects[object].machine].role.to_string(),
                category,
                reason: function.err(),
            },
        }
    }

    /// Its category's colour, in a shade that goes by its name, so that neighbours stand apart.
    pub fn colour(&self) -> Colour {
        let hash = self.name.bytes().fold(0_u32, |hash, byte| (hash * 31 + u32::from(byte)) % 251);
        LEGEND[self.category as usize].1.paled(f64::from(hash % 5) * 0.08)
    }
}
