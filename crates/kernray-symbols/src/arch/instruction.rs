//! An instruction of any architecture, reduced to what it does to the stack frame.

#[derive(Default)]
pub struct Instruction {
    pub len: usize,
    pub effects: Vec<Effect>,
    pub flow: Flow,
    pub is_conditional: bool,
    /// How many of the following instructions Thumb's `it` puts under a condition.
    pub makes_conditional: u8,
}

/// Registers go by their DWARF numbers.
#[derive(Clone, Copy)]
pub enum Effect {
    Add {
        to: u8,
        from: u8,
        amount: i32,
    },
    Store {
        register: u8,
        base: u8,
        offset: i32,
    },
    Load {
        register: u8,
        base: u8,
        offset: i32,
    },
    Clobber(u8),
    /// A change of mode uncovers the interrupted code's own copy of a register.
    SwitchBank(u8),
}

/// Distances count from the instruction's first byte.
#[derive(Clone, Copy, Default)]
pub enum Flow {
    #[default]
    Next,
    /// `None` if the target is in a register or in memory.
    Call(Option<i32>),
    Branch(i32),
    Jump(i32),
    Indirect,
    Return,
    /// From an interrupt or an exception.
    TrapReturn,
    /// A breakpoint, or an undefined instruction.
    Stop,
}

/// A load or store of neighbouring words.
pub struct Transfer {
    pub is_load: bool,
    pub base: u8,
    /// Of the first word.
    pub offset: i32,
    /// What is added to the base afterwards.
    pub writeback: i32,
}

impl Transfer {
    /// ARM's addressing: the offset counts before or after the access, and may be written back.
    pub fn indexed(
        is_load: bool,
        base: u8,
        offset: i32,
        is_before: bool,
        is_written: bool,
    ) -> Self {
        let (offset, writeback) = (offset * i32::from(is_before), offset * i32::from(is_written));
        Self { is_load, base, offset, writeback }
    }
}

impl Instruction {
    pub fn of_len(len: usize) -> Self {
        Self { len, ..Self::default() }
    }

    /// Whether it runs under no condition. `pending` counts down what an `it` still covers.
    pub fn is_certain(&self, pending: &mut u8) -> bool {
        let is_covered = *pending > 0;
        *pending = self.makes_conditional.max(pending.saturating_sub(1));
        !is_covered && !self.is_conditional
    }

    pub fn add(&mut self, to: u8, from: u8, amount: i32) {
        self.effects.push(Effect::Add { to, from, amount });
    }

    pub fn clobber(&mut self, register: u8) {
        self.effects.push(Effect::Clobber(register));
    }

    pub fn transfer(&mut self, how: Transfer, registers: impl IntoIterator<Item = u8>, word: i32) {
        let Transfer { is_load, base, mut offset, writeback } = how;
        for register in registers {
            self.effects.push(match is_load {
                true => Effect::Load { register, base, offset },
                false => Effect::Store { register, base, offset },
            });
            offset = offset.wrapping_add(word);
        }
        if writeback != 0 {
            self.add(base, base, writeback);
        }
    }
}

/// The fields of an instruction word.
#[derive(Clone, Copy)]
pub struct Bits(pub u32);

impl Bits {
    pub fn halfword(code: &[u8]) -> Option<Self> {
        Some(Self(u16::from_le_bytes(*code.first_chunk()?).into()))
    }

    pub fn word(code: &[u8]) -> Option<Self> {
        Some(Self(u32::from_le_bytes(*code.first_chunk()?)))
    }

    pub fn matches(self, mask: u32, pattern: u32) -> bool {
        self.0 & mask == pattern
    }

    pub fn has(self, bit: u32) -> bool {
        self.0 >> bit & 1 == 1
    }

    pub fn field(self, lowest: u32, len: u32) -> i32 {
        (self.0 >> lowest & ((1 << len) - 1)).cast_signed()
    }

    pub fn register(self, lowest: u32, len: u32) -> u8 {
        self.field(lowest, len) as u8
    }

    /// Joins fields, each given as its lowest bit and its length, the most significant first.
    pub fn unsigned(self, fields: &[(u32, u32)]) -> i32 {
        fields.iter().fold(0, |value, &(lowest, len)| value << len | self.field(lowest, len))
    }

    pub fn signed(self, fields: &[(u32, u32)]) -> i32 {
        let unused = 32 - fields.iter().map(|(_, len)| len).sum::<u32>();
        self.unsigned(fields) << unused >> unused
    }
}
