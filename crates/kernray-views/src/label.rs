//! How things are spelled in more than one view. Nothing here is escaped yet.

use kernray_model::query::Cell;
use kernray_model::{FunctionId, Line, Names, ObjectId, Profile, Reason};
use rustc_hash::FxHashMap;

pub fn function(names: &Names, function: Result<FunctionId, Reason>) -> String {
    match function.map(|id| &names.functions[id]) {
        Ok(function) if function.inlined => format!("{} (inlined)", function.name),
        Ok(function) => function.name.clone(),
        Err(reason) => unnamed(reason),
    }
}

pub fn unnamed(reason: Reason) -> String {
    format!("[unnamed: {}]", reason.code())
}

/// For where no object stands beside it: without a name, the object is all that is known.
pub fn function_alone(names: &Names, object: ObjectId, id: Result<FunctionId, Reason>) -> String {
    match id {
        Ok(_) => function(names, id),
        Err(_) => format!("{} in {}", function(names, id), names.objects[object].name),
    }
}

pub fn line(line: &Line) -> String {
    format!("{}:{}", line.file, line.number)
}

/// The own names of the virtual machines that have any, by their cells.
pub(crate) fn machine_names(profile: &Profile) -> MachineNames<'_> {
    let machines = profile.recording.machines.iter().rev();
    machines.filter_map(|it| Some((Cell::Machine(it.role), it.name.as_deref()?))).collect()
}

pub(crate) type MachineNames<'a> = FxHashMap<Cell, &'a str>;

/// A cell's bare value, if it has one.
pub fn cell(profile: &Profile, cell: &Cell) -> Option<String> {
    let Profile { recording, names } = profile;
    Some(match cell {
        Cell::Machine(role) => role.to_string(),
        Cell::Mode(mode) => mode.name().into(),
        Cell::Comm(comm) => recording.comms[*comm].clone(),
        Cell::Number(-1) => return None,
        Cell::Number(number) => number.to_string(),
        Cell::Dso(object) => names.objects[*object].name.clone(),
        Cell::Sym(_, function) => names.functions[function.ok()?].name.clone(),
        Cell::Srcline(at) => line(at.as_ref()?),
        Cell::Srcfile(file) => file.as_deref()?.into(),
        Cell::Label(value) => value.as_ref()?.to_string(),
    })
}
