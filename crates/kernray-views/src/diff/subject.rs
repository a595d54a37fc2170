//! What counts as the same code in two recordings.

use itertools::Itertools;
use kernray_model::query::{Key, NodeKey};
use kernray_model::{Machine, Object, ObjectKind, Profile, Reason, Role};
use rustc_hash::FxHashSet;

use super::{Side, Sides};
use crate::flame::Label;
use crate::label::unnamed;

/// What a row is about. The parts that rows are not grouped by are left out.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RowKey {
    /// Of a function or a region.
    pub name: Option<Result<String, Reason>>,
    pub object: Option<String>,
    pub machine: Option<String>,
}

impl RowKey {
    pub fn of(label: &Label, keys: &[Key]) -> Self {
        let name = || label.reason.map_or_else(|| Ok(label.name.clone()), Err);
        Self {
            name: keys.contains(&Key::Sym).then(name),
            object: keys.contains(&Key::Dso).then(|| label.object.clone()),
            machine: keys.contains(&Key::Machine).then(|| label.machine.clone()),
        }
    }

    pub fn part(&self, key: Key) -> Option<String> {
        match key {
            Key::Machine => self.machine.clone(),
            Key::Dso => self.object.clone(),
            _ => self.name.clone().map(|name| name.unwrap_or_else(unnamed)),
        }
    }

    pub fn title(&self) -> String {
        let parts = [Key::Sym, Key::Dso, Key::Machine].map(|key| self.part(key));
        parts.into_iter().flatten().next().unwrap_or_default()
    }
}

/// Labels one side's nodes without what differs from run to run or from build to build.
pub struct Labeller<'a> {
    profile: &'a Profile,
    machines: Vec<String>,
    objects: Vec<&'a str>,
}

impl<'a> Labeller<'a> {
    pub fn new(sides: &Sides<'a>, profile: &'a Profile) -> Self {
        let after = sides[1].profile;
        let [machines, later_machines] = [profile, after].map(|it| machine_names(sides, it));
        let is_kernel = |object: &&Object| object.kind == ObjectKind::Kernel;
        // A machine's kernel is the same whatever its file is called, and goes by its later name.
        let kernels = after.names.objects.iter().filter(is_kernel);
        let kernels = kernels.into_group_map_by(|it| &later_machines[it.machine.index()]);
        let name = |object: &'a Object| match kernels.get(&machines[object.machine.index()]) {
            Some(later) if later.len() == 1 && is_kernel(&object) => &*later[0].name,
            _ => &object.name,
        };
        Self { profile, objects: profile.names.objects.iter().map(name).collect(), machines }
    }

    pub fn label(&self, key: NodeKey) -> Label {
        let (names, mut label) = (&self.profile.names, Label::of(key, self.profile));
        match key {
            NodeKey::Machine(id) => label.name = self.machines[id.index()].clone(),
            NodeKey::Function(object, function, _) => {
                label.machine = self.machines[names.objects[object].machine.index()].clone();
                label.object = self.objects[object.index()].into();
                // One build may inline what another calls.
                label.name = function.map_or_else(unnamed, |id| names.functions[id].name.clone());
            }
            NodeKey::Root | NodeKey::Command(_) => {}
        }
        label
    }
}

/// A guest that was restarted has another process id, so those not on both sides count as one.
fn machine_names(sides: &Sides, profile: &Profile) -> Vec<String> {
    let roles = |side: Side| side.profile.recording.machines.iter().map(|it| it.role).collect();
    let roles: [FxHashSet<Role>; 2] = sides.map(roles);
    let name = |machine: &Machine| match machine.role {
        role @ Role::Guest(_) if !roles.iter().all(|roles| roles.contains(&role)) => "guest".into(),
        role => role.to_string(),
    };
    profile.recording.machines.iter().map(name).collect()
}
