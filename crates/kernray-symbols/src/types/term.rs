//! A compiled expression.

use kernray_model::unwind::{Memory, Registers};
use kernray_model::{LinkAddress, Shift};

use super::Field;

#[derive(Clone, Debug)]
pub enum Term {
    Constant(u64),
    Address(LinkAddress),
    Cpu,
    /// By its DWARF number.
    Register(u8),
    Load {
        base: Box<Term>,
        field: Field,
        is_signed: bool,
    },
    /// Has no value if the inner one is 0.
    NotNull(Box<Term>),
    Binary(Box<Term>, Operator, Box<Term>),
}

#[derive(Clone, Copy, Debug)]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    And,
    /// The left value if it is below the right one, and otherwise none.
    IfBelow,
}

/// Where a term is evaluated.
pub struct Context<'a> {
    pub cpu: u32,
    /// `None` while they are a program's, and so mean nothing to the kernel.
    pub registers: Option<&'a Registers>,
    pub shift: Shift,
    pub memory: &'a mut dyn Memory,
}

impl Term {
    pub(super) fn with(self, operator: Operator, right: Self) -> Self {
        Self::Binary(self.into(), operator, right.into())
    }

    pub(super) fn plus(self, offset: u64) -> Self {
        self.with(Operator::Add, Self::Constant(offset))
    }

    pub(super) fn load(self, field: Field, is_signed: bool) -> Self {
        Self::Load { base: self.into(), field, is_signed }
    }

    /// `None` after a null pointer, an index out of bounds, or memory that cannot be read.
    pub fn evaluate(&self, context: &mut Context) -> Option<u64> {
        Some(match self {
            Self::Constant(value) => *value,
            Self::Address(address) => context.shift.apply(*address).0,
            Self::Cpu => context.cpu.into(),
            Self::Register(number) => context.registers?.get(*number)?,
            Self::Load { base, field, is_signed } => {
                let base = base.evaluate(context)?;
                let value = field.read(context.memory, base)?;
                if *is_signed { field.sign_extend(value) as u64 } else { value }
            }
            Self::NotNull(pointer) => pointer.evaluate(context).filter(|&it| it != 0)?,
            Self::Binary(left, operator, right) => {
                let (left, right) = (left.evaluate(context)?, right.evaluate(context)?);
                match operator {
                    Operator::Add => left.wrapping_add(right),
                    Operator::Subtract => left.wrapping_sub(right),
                    Operator::Multiply => left.wrapping_mul(right),
                    Operator::And => left & right,
                    Operator::IfBelow => (left < right).then_some(left)?,
                }
            }
        })
    }
}
