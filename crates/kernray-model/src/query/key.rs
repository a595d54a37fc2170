use std::cmp::Ordering;
use std::sync::Arc;

use crate::{
    BuildId, CommId, Detail, FunctionId, Line, Mode, ObjectId, Profile, Reason, Recording, Role,
    SymbolizedFrame, Task, Value,
};

/// Something to group rows by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Key {
    Machine,
    Mode,
    Comm,
    Pid,
    Tid,
    Cpu,
    Dso,
    Sym,
    Srcline,
    Srcfile,
    Label(&'static str),
}

/// A row's value for one [`Key`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Cell {
    Machine(Role),
    Mode(Mode),
    Comm(CommId),
    /// A process, thread or CPU; -1 if it was not recorded.
    Number(i32),
    Dso(ObjectId),
    /// Addresses with no name are grouped by their object and reason.
    Sym(ObjectId, Result<FunctionId, Reason>),
    Srcline(Option<Line>),
    Srcfile(Option<Arc<str>>),
    Label(Option<Value>),
}

impl Key {
    pub const BUILT_IN: &[Self] = {
        use Key::*;
        &[Machine, Mode, Comm, Pid, Tid, Cpu, Dso, Sym, Srcline, Srcfile]
    };

    /// Its spelling in `--sort`, JSON and CSV.
    pub fn name(self) -> &'static str {
        if let Self::Label(name) = self { name } else { self.into() }
    }

    /// Whether a name means something in `--sort` or in a report's rows, so that no label can have it.
    pub fn is_reserved(name: &str) -> bool {
        const OTHERS: &str = "symbol overhead overhead_children sample parent trace daddr event \
                              reason inlined source \
                              machine_name samples period total_samples total_period";
        Self::BUILT_IN.iter().map(|key| key.name()).chain(OTHERS.split(' ')).any(|it| it == name)
    }

    /// Whether it takes DWARF's line table.
    pub fn needs_lines(&self) -> bool {
        matches!(self, Self::Srcline | Self::Srcfile)
    }

    /// Adds what a reader must keep to group by this key.
    pub fn require(self, detail: &mut Detail) {
        match self {
            Self::Comm => detail.comms = true,
            Self::Pid | Self::Tid => detail.threads = true,
            Self::Cpu => detail.cpus = true,
            Self::Label(name) => detail.labels.add(name),
            _ => {}
        }
    }

    /// The value, if this key describes whole samples.
    pub(super) fn of_task(self, task: &Task, recording: &Recording) -> Option<Cell> {
        match self {
            Self::Comm => Some(Cell::Comm(task.comm)),
            Self::Pid => Some(Cell::Number(task.pid)),
            Self::Tid => Some(Cell::Number(task.tid)),
            Self::Cpu => Some(Cell::Number(task.cpu)),
            Self::Label(name) => {
                Some(Cell::Label(recording.labels.get(task.labels, name).cloned()))
            }
            _ => None,
        }
    }

    /// The value, if this key describes frames.
    pub(super) fn of_frame(self, frame: &SymbolizedFrame, profile: &Profile) -> Option<Cell> {
        let machine = || profile.names.objects[frame.object].machine;
        match self {
            Self::Machine => Some(Cell::Machine(profile.recording.machines[machine()].role)),
            Self::Mode => Some(Cell::Mode(frame.mode)),
            Self::Dso => Some(Cell::Dso(frame.object)),
            Self::Sym => Some(Cell::Sym(frame.object, frame.function)),
            Self::Srcline => Some(Cell::Srcline(frame.line.clone())),
            Self::Srcfile => Some(Cell::Srcfile(frame.line.as_ref().map(|it| it.file.clone()))),
            _ => None,
        }
    }
}

impl Cell {
    /// Orders equal weights by what is shown, not by ids, which differ from run to run.
    pub(super) fn order(&self, other: &Self, profile: &Profile) -> Ordering {
        let by_rank = || self.rank(profile).cmp(&other.rank(profile));
        match (self, other) {
            _ if self == other => Ordering::Equal,
            (Self::Label(own), Self::Label(other)) => own.cmp(other),
            (&Self::Sym(_, Ok(first)), &Self::Sym(_, Ok(second))) => {
                // The names nearly always decide, and the rest of a rank takes long to gather.
                let name = |function: FunctionId| &profile.names.functions[function].name;
                name(first).cmp(name(second)).then_with(by_rank)
            }
            _ => by_rank(),
        }
    }

    fn rank<'a>(&'a self, profile: &'a Profile) -> impl Ord + use<'a> {
        let names = &profile.names;
        let object = |id: ObjectId| {
            let object = &names.objects[id];
            let build_id = object.build_id.as_ref().map(BuildId::bytes);
            Some((&object.name, &object.path, object.machine, build_id))
        };
        match self {
            Self::Machine(Role::Host | Role::Target)
            | Self::Srcline(None)
            | Self::Srcfile(None)
            | Self::Label(_) => (None, -1, None),
            Self::Machine(Role::Guest(number)) | Self::Number(number) => {
                (None, i128::from(*number), None)
            }
            Self::Mode(mode) => (Some(mode.name()), 0, None),
            Self::Comm(comm) => (Some(profile.recording.comms[*comm].as_str()), 0, None),
            Self::Dso(id) => (None, 0, object(*id)),
            Self::Sym(id, Err(reason)) => (Some(reason.code()), 0, object(*id)),
            Self::Sym(id, Ok(function)) => {
                let function = &names.functions[*function];
                let address = i128::from(function.address.0) * 2 + i128::from(function.inlined);
                (Some(function.name.as_str()), address, object(*id))
            }
            Self::Srcline(Some(line)) => (Some(&*line.file), i128::from(line.number), None),
            Self::Srcfile(Some(file)) => (Some(&**file), 0, None),
        }
    }
}
