//! A zoom narrows the query's filter, just as the option for the same thing does.

use std::fmt;

use kernray_model::query::Filter;
use kernray_model::{Mode, Role};
use strum::VariantArray;

/// There is at most one zoom of each level.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    Machine,
    Object,
    Thread,
    Kernel,
}

#[derive(Clone, Debug)]
pub enum Zoom {
    Machine(Role),
    Object { machine: Role, name: String, path: String },
    Command(String),
    Thread { tid: i32, command: String },
    Kernel,
}

impl Zoom {
    pub fn level(&self) -> Level {
        match self {
            Self::Machine(_) => Level::Machine,
            Self::Object { .. } => Level::Object,
            Self::Command(_) | Self::Thread { .. } => Level::Thread,
            Self::Kernel => Level::Kernel,
        }
    }

    pub fn narrow(&self, filter: &mut Filter) {
        match self {
            Self::Machine(machine) => filter.machines = vec![machine.to_string()],
            Self::Object { machine, path, .. } => {
                (filter.machines, filter.dsos) = (vec![machine.to_string()], vec![path.clone()]);
            }
            Self::Command(command) => filter.comms = vec![command.clone()],
            Self::Thread { tid, .. } => filter.tids = vec![*tid],
            Self::Kernel => {
                filter.hidden_modes.extend(Mode::VARIANTS.iter().filter(|&&it| it != Mode::Kernel));
            }
        }
    }
}

/// Not yet escaped.
impl fmt::Display for Zoom {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Machine(machine) => write!(f, "machine {machine}"),
            Self::Object { machine: machine @ Role::Guest(_), name, .. } => {
                write!(f, "{name} on {machine}")
            }
            Self::Object { name, .. } => f.write_str(name),
            Self::Command(command) => write!(f, "command {command}"),
            Self::Thread { tid, command } => write!(f, "thread {tid} ({command})"),
            Self::Kernel => f.write_str("kernel mode"),
        }
    }
}
