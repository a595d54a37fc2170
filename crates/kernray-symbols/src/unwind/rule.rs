//! How to get from one frame's registers to its caller's.

use kernray_model::RuntimeAddress;
use kernray_model::arch::{CpuSpec, FrameRecord, RegisterRoles, SignalFrame};
use kernray_model::unwind::{Memory, Registers, StackEnd};

use super::expression;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule {
    /// The canonical frame address: the caller's stack pointer, unless `restored` has that too.
    pub cfa: Value,
    /// `Unknown` in the outermost frame.
    pub pc: Value,
    /// The registers that are not listed keep their values.
    pub restored: Vec<(u8, Value)>,
    /// The frame was made by a signal or an interrupt, not by a call.
    pub is_interrupt: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    Unknown,
    Sum(Base, i64),
    /// The word at that sum.
    At(Base, i64),
    /// The word that a register points to, plus an offset.
    Indirect(u8, i64),
    Expression(Box<[u8]>),
    AtExpression(Box<[u8]>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Base {
    Cfa,
    Register(u8),
}

/// Memory as words of the target's size and byte order.
pub struct Words<'a> {
    pub memory: &'a mut dyn Memory,
    pub size: u8,
    pub is_big_endian: bool,
}

impl Words<'_> {
    #[inline]
    pub fn word(&mut self, address: u64) -> Result<u64, StackEnd> {
        self.number(address, self.size)
    }

    #[inline]
    pub fn number(&mut self, address: u64, size: u8) -> Result<u64, StackEnd> {
        let mut bytes = [0; 8];
        let number = bytes.get_mut(..size.into()).ok_or(StackEnd::BadFrame)?;
        self.memory.read(RuntimeAddress(address), number)?;
        if self.is_big_endian {
            number.reverse();
        }
        Ok(u64::from_le_bytes(bytes))
    }

    #[inline]
    pub fn wrap(&self, value: u64) -> u64 {
        if self.size == 4 { value & 0xffff_ffff } else { value }
    }
}

impl Rule {
    pub const OUTERMOST: Self = Self::call(Value::Unknown, Value::Unknown, Vec::new());

    pub const fn call(cfa: Value, pc: Value, restored: Vec<(u8, Value)>) -> Self {
        Self { cfa, pc, restored, is_interrupt: false }
    }

    /// For code of which nothing is known but that it may keep a frame pointer.
    pub fn of_frame_record(record: &FrameRecord, frame_pointer: u8, word: u8) -> Self {
        let (base, word) = (Base::Register(frame_pointer), i64::from(word));
        Self::call(
            Value::Sum(base, record.cfa * word),
            Value::At(base, record.return_address * word),
            vec![(frame_pointer, Value::At(base, record.caller_frame * word))],
        )
    }

    pub fn of_signal_frame(frame: &SignalFrame, cpu: &CpuSpec, word: u8) -> Option<Self> {
        let slots = (frame.offset..).step_by(word.into()).map(|at| Value::At(Base::Cfa, at));
        let restored: Vec<_> = (0..).map_while(frame.register).zip(slots).collect();
        let pc = restored.iter().find(|(register, _)| *register == cpu.pc)?.1.clone();
        let cfa = Value::Sum(Base::Register(cpu.roles.stack), 0);
        Some(Self { cfa, pc, restored, is_interrupt: true })
    }

    /// Whether it finds the frame by this register.
    pub fn is_based_on(&self, register: u8) -> bool {
        matches!(self.cfa, Value::Sum(Base::Register(base), _) if base == register)
    }

    /// Whether it is of the kind that an ordinary function has.
    pub fn is_plain(&self) -> bool {
        !self.is_interrupt && self.pc != Value::Unknown && matches!(self.cfa, Value::Sum(..))
    }

    /// The caller's registers, with `pc` just as it was stored.
    pub fn apply(
        &self,
        callee: &Registers,
        roles: RegisterRoles,
        words: &mut Words,
    ) -> Result<Registers, StackEnd> {
        if self.pc == Value::Unknown {
            return Err(StackEnd::Complete);
        }
        let cfa = self.cfa.evaluate(callee, None, words)?;
        let mut caller = *callee;
        caller.exception_link = None;
        caller.pc = RuntimeAddress(self.pc.evaluate(callee, Some(cfa), words)?);
        caller.set(roles.stack, cfa);
        let is_popped = |offset| Some(cfa.wrapping_add_signed(offset)) < callee.get(roles.stack);
        for (register, value) in &self.restored {
            match (value.evaluate(callee, Some(cfa), words), value) {
                (Ok(value), _) => caller.set(*register, value),
                // In an epilogue, x86 compilers go on naming the slots that were already popped.
                (Err(_), &Value::At(Base::Cfa, offset)) if is_popped(offset) => {}
                (Err(_), _) => caller.forget(*register),
            }
        }
        if let Some(link) = roles.link.filter(|_| !self.is_interrupt) {
            caller.forget(link);
        }
        Ok(caller)
    }
}

impl Value {
    #[inline]
    fn evaluate(
        &self,
        registers: &Registers,
        cfa: Option<u64>,
        words: &mut Words,
    ) -> Result<u64, StackEnd> {
        let sum = |base, offset| {
            let base = match base {
                Base::Cfa => cfa,
                Base::Register(number) => registers.get(number),
            };
            base.map(|base| base.wrapping_add_signed(offset)).ok_or(StackEnd::NoUnwindInfo)
        };
        let value = match *self {
            Self::Unknown => return Err(StackEnd::NoUnwindInfo),
            Self::Sum(base, offset) => sum(base, offset)?,
            Self::At(base, offset) => words.word(words.wrap(sum(base, offset)?))?,
            Self::Indirect(register, offset) => {
                words.word(sum(Base::Register(register), 0)?)?.wrapping_add_signed(offset)
            }
            Self::Expression(ref code) => expression::evaluate(code, registers, cfa, words)?,
            Self::AtExpression(ref code) => {
                let address = expression::evaluate(code, registers, cfa, words)?;
                words.word(address)?
            }
        };
        Ok(words.wrap(value))
    }
}
