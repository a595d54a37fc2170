//! The labels of intervals, in a form that is cheap to copy and to hash.

use kernray_model::IntervalKind::{self, *};
use kernray_model::Phase;

/// An index in the output's table of texts.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Word(pub u32);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Label {
    Exit,
    Vcpu,
    Port,
    Msr,
    Gpa,
    Access,
    State,
    Waker,
    Phase,
    Lock,
    Handler,
    Type,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Item {
    Word(Word),
    Fixed(&'static str),
    Phase(Phase),
    Number(u64),
    Hex(u64),
}

/// A sample's labels. Those without a value are left out.
pub type Items<'a> = &'a [(Label, Option<Item>)];

impl Label {
    pub fn of(kind: IntervalKind) -> &'static [Self] {
        use Label as L;
        match kind {
            VmExit => &[L::Exit, L::Vcpu, L::Port, L::Msr, L::Gpa, L::Access, L::Phase],
            VmExitHost => &[L::Exit, L::Vcpu],
            Mmio => &[L::Exit, L::Vcpu, L::Gpa, L::Access],
            Ioport => &[L::Exit, L::Vcpu, L::Port, L::Access],
            Msr => &[L::Exit, L::Vcpu, L::Msr, L::Access],
            OffCpu | Wall => &[L::State, L::Waker, L::Phase],
            LockWait => &[L::Lock, L::Type],
            Irq => &[L::Handler, L::Type],
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Exit => "exit",
            Self::Vcpu => "vcpu",
            Self::Port => "port",
            Self::Msr => "msr",
            Self::Gpa => "gpa",
            Self::Access => "access",
            Self::State => "state",
            Self::Waker => "waker",
            Self::Phase => "phase",
            Self::Lock => "lock",
            Self::Handler => "handler",
            Self::Type => "type",
        }
    }

    pub fn bit(self) -> u32 {
        1 << self as u32
    }
}
