//! What a box of a flame graph stands for.

use kernray_model::{
    CommId, FunctionId, MachineId, Mode, ObjectId, ObjectKind, Profile, Reason, Role,
    SymbolizedFrame,
};

use super::Colour;
use crate::label;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Entry {
    /// The root.
    All,
    Machine(MachineId),
    Command(CommId),
    Function(ObjectId, Result<FunctionId, Reason>, Kind),
}

/// An entry in words, which are not escaped yet.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Label {
    pub name: String,
    /// These two are empty for a group.
    pub object: String,
    pub machine: String,
    pub kind: Kind,
    /// Why a function has no name.
    pub reason: Option<Reason>,
}

/// What decides a box's colour.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    Kernel,
    Module,
    User,
    GuestKernel,
    GuestModule,
    GuestUser,
    Unknown,
    /// No code, but the machine or command that ran it.
    Group,
}

impl Entry {
    pub fn of_site(site: &SymbolizedFrame, profile: &Profile) -> Self {
        let object = &profile.names.objects[site.object];
        let kinds = match profile.recording.machines[object.machine].role {
            Role::Guest(_) => [Kind::GuestKernel, Kind::GuestModule, Kind::GuestUser],
            _ => [Kind::Kernel, Kind::Module, Kind::User],
        };
        let kind = match (object.kind, site.mode) {
            (ObjectKind::Module, _) => kinds[1],
            (_, Mode::User) => kinds[2],
            (ObjectKind::Unknown, Mode::Unknown) => Kind::Unknown,
            _ => kinds[0],
        };
        Self::Function(site.object, site.function, kind)
    }

    pub fn label(self, Profile { recording, names }: &Profile) -> Label {
        let group = |name| Label {
            name,
            object: String::new(),
            machine: String::new(),
            kind: Kind::Group,
            reason: None,
        };
        match self {
            Self::All => group("all".into()),
            Self::Machine(id) => group(recording.machines[id].role.to_string()),
            Self::Command(id) => group(recording.comms[id].clone()),
            Self::Function(object, function, kind) => Label {
                name: label::function_alone(names, object, function),
                object: names.objects[object].name.clone(),
                machine: recording.machines[names.objects[object].machine].role.to_string(),
                kind,
                reason: function.err(),
            },
        }
    }
}

impl Label {
    /// Its kind's colour, in a shade that goes by its name, so that neighbours stand apart.
    pub fn colour(&self) -> Colour {
        let hash = self.name.bytes().fold(0_u32, |hash, byte| (hash * 31 + u32::from(byte)) % 251);
        self.kind.colour().paled(f64::from(hash % 5) * 0.08)
    }
}

impl Kind {
    /// All but [`Self::Group`], in order.
    pub const CODE: [Self; 7] = [
        Self::Kernel,
        Self::Module,
        Self::User,
        Self::GuestKernel,
        Self::GuestModule,
        Self::GuestUser,
        Self::Unknown,
    ];

    pub fn title(self) -> &'static str {
        self.look().0
    }

    pub fn colour(self) -> Colour {
        Colour(self.look().1)
    }

    /// The host is warm and guests are cool. All carry dark text, on a light or a dark page.
    fn look(self) -> (&'static str, u32) {
        match self {
            Self::Kernel => ("Kernel", 0xf7a05c),
            Self::Module => ("Module", 0xf28b9b),
            Self::User => ("User", 0xf2d163),
            Self::GuestKernel => ("Guest kernel", 0x7db9f5),
            Self::GuestModule => ("Guest module", 0xb9a2f2),
            Self::GuestUser => ("Guest user", 0x7fd6c2),
            Self::Unknown => ("Unknown", 0xc4bdb3),
            Self::Group => ("Machine or command", 0xc9cfd9),
        }
    }
}
