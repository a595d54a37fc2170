//! What is known of a stack frame at one instruction. Offsets count from the CFA.

use kernray_model::arch::{FrameRecord, RegisterRoles};
use kernray_model::unwind::Registers;

use crate::arch::instruction::Effect;
use crate::unwind::rule::{Base, Rule, Value};

#[derive(Clone, Copy)]
pub struct State {
    roles: RegisterRoles,
    word: i32,
    registers: [Register; Registers::COUNT as usize],
}

#[derive(Clone, Copy, Default)]
struct Register {
    /// The offset in the frame that it points to.
    points_to: Option<i32>,
    /// Where the caller's value is kept.
    slot: Option<i32>,
    is_changed: bool,
}

impl State {
    pub fn at_entry(roles: RegisterRoles, word: u8) -> Self {
        let mut state = Self { roles, word: word.into(), registers: [Register::default(); _] };
        state.set(roles.stack, Some(if roles.link.is_some() { 0 } else { -state.word }));
        state
    }

    pub fn depth(&self) -> i32 {
        self.get(self.roles.stack).points_to.map_or(i32::MAX, i32::saturating_neg)
    }

    pub fn apply(&mut self, effect: Effect) {
        let sum = |base, offset: i32| self.get(base).points_to?.checked_add(offset);
        match effect {
            Effect::Add { to, from, amount } => self.set(to, sum(from, amount)),
            Effect::Store { register, base, offset } => {
                let (slot, own) = (sum(base, offset), self.get(register));
                if base == self.roles.stack && !own.is_changed && own.slot.is_none() {
                    self.put(register, Register { slot, ..own });
                }
            }
            Effect::Load { register, base, offset } => match self.get(register).slot {
                slot @ Some(_) if slot == sum(base, offset) => {
                    self.put(register, Register::default());
                }
                _ => self.set(register, None),
            },
            Effect::SwitchBank(register) => self.put(register, Register::default()),
            Effect::Clobber(register) => self.set(register, None),
        }
    }

    pub fn call(&mut self) {
        if let Some(link) = self.roles.link {
            self.set(link, None);
        }
    }

    pub fn rule(&self) -> Option<Rule> {
        let slot = |offset: i32| Value::At(Base::Cfa, offset.into());
        let pc = match self.roles.link.map(|link| (link, self.get(link))) {
            None => slot(-self.word),
            Some((_, Register { slot: Some(offset), .. })) => slot(offset),
            Some((link, Register { is_changed: false, .. })) => Value::Sum(Base::Register(link), 0),
            Some(_) => return None,
        };
        // A frame pointer stays true through `alloca` and callees that pop their arguments.
        let RegisterRoles { stack, frame, .. } = self.roles;
        let bases = if self.has_frame_record() { [frame, stack] } else { [stack, frame] };
        let (base, offset) =
            bases.into_iter().find_map(|it| Some((it, self.get(it).points_to?)))?;
        Some(Rule::call(Value::Sum(Base::Register(base), -i64::from(offset)), pc, self.saved()))
    }

    /// A trap handler's link register is stale. But it may have made a frame record with the
    /// interrupted address in the link register's stead.
    pub fn trap_rule(&self, layouts: &[FrameRecord]) -> Option<Rule> {
        let (frame, link) = (self.get(self.roles.frame), self.get(self.roles.link?));
        let pointer = i64::from(frame.points_to?);
        let is_at = |slot: Option<i32>, words| {
            slot.map(i64::from) == Some(pointer + words * i64::from(self.word))
        };
        if layouts.iter().any(|layout| is_at(link.slot, layout.return_address)) {
            return None;
        }
        let layout = layouts.iter().find(|layout| is_at(frame.slot, layout.caller_frame));
        let record =
            Rule::of_frame_record(layout.or(layouts.first())?, self.roles.frame, self.word as u8);
        let lost_link = self.roles.link.map(|link| (link, Value::Unknown));
        Some(Rule {
            cfa: Value::Sum(Base::Register(self.roles.frame), -pointer),
            pc: record.pc,
            restored: lost_link.into_iter().chain(self.saved()).chain(record.restored).collect(),
            is_interrupt: true,
        })
    }

    fn saved(&self) -> Vec<(u8, Value)> {
        let slot = |register| Some(Value::At(Base::Cfa, self.get(register).slot?.into()));
        (0..Registers::COUNT).filter_map(|register| Some((register, slot(register)?))).collect()
    }

    /// Compilers disagree on which end of the record the frame pointer points to.
    fn has_frame_record(&self) -> bool {
        let Register { points_to, slot, .. } = self.get(self.roles.frame);
        let distance = points_to.zip(slot).and_then(|(pointer, slot)| pointer.checked_sub(slot));
        distance.is_some_and(|distance| (0..=3 * self.word).contains(&distance))
    }

    fn get(&self, number: u8) -> Register {
        self.registers.get(usize::from(number)).copied().unwrap_or_default()
    }

    fn set(&mut self, number: u8, points_to: Option<i32>) {
        self.put(number, Register { points_to, is_changed: true, ..self.get(number) });
    }

    fn put(&mut self, number: u8, register: Register) {
        if let Some(own) = self.registers.get_mut(usize::from(number)) {
            *own = register;
        }
    }
}
