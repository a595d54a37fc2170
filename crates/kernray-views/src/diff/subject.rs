//! What counts as the same code in two recordings.

use kernray_model::query::Key;
use kernray_model::{MachineId, ObjectId, ObjectKind, Profile, Reason, Role};

use super::Sides;
use crate::flame::{Entry, Label};

/// What a row is about. The parts that rows are not grouped by are left out.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Subject {
    /// Of a function or a region.
    pub name: Option<Result<String, Reason>>,
    pub object: Option<String>,
    pub machine: Option<String>,
}

impl Subject {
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

fn unnamed(reason: Reason) -> String {
    crate::label::function(&Default::default(), Err(reason))
}

/// A label without what differs from run to run or from build to build.
pub fn label(sides: &Sides, profile: &Profile, entry: Entry) -> Label {
    let mut label = entry.label(profile);
    match entry {
        Entry::Machine(id) => label.name = machine(sides, profile, id),
        Entry::Function(object, function, _) => {
            label.machine = machine(sides, profile, profile.names.objects[object].machine);
            label.object = self::object(sides, profile, object);
            // One build may inline what another calls.
            label.name =
                function.map_or_else(unnamed, |id| profile.names.functions[id].name.clone());
        }
        Entry::All | Entry::Command(_) => {}
    }
    label
}

/// A guest that was restarted has another process id, so those not on both sides count as one.
fn machine(sides: &Sides, profile: &Profile, id: MachineId) -> String {
    let role = profile.recording.machines[id].role;
    let is_on_both =
        sides.iter().all(|side| side.profile.recording.machines.iter().any(|it| it.role == role));
    match role {
        Role::Guest(_) if !is_on_both => "guest".into(),
        _ => role.to_string(),
    }
}

/// A machine's kernel is the same kernel whatever its file is called: it goes by its later name.
fn object([_, after]: &Sides, profile: &Profile, id: ObjectId) -> String {
    let object = &profile.names.objects[id];
    let role = profile.recording.machines[object.machine].role;
    let Profile { recording, names } = after.profile;
    let candidates = if object.kind == ObjectKind::Kernel { &names.objects[..] } else { &[] };
    let kernels: Vec<_> = (candidates.iter())
        .filter(|it| it.kind == ObjectKind::Kernel && recording.machines[it.machine].role == role)
        .collect();
    match kernels[..] {
        [later] => later.name.clone(),
        _ => object.name.clone(),
    }
}
