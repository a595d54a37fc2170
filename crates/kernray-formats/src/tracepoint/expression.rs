//! The C expressions that are a print format's arguments, and their values for a payload.

use super::Kernel;
use super::field::{Field, Int};
use super::printf::push_digits;
use crate::perf::cursor::Endian;

#[derive(Debug)]
pub enum Expression {
    /// It needs the running kernel, or is beyond us. Evaluation fails if it gets here.
    Unknown,
    Number(u64),
    Text(Vec<u8>),
    Field(Field),
    /// Of an array, which a cast may have given elements of another type.
    Element(Field, Box<Self>, Int),
    /// An array's size in bytes.
    Length(Field),
    Cast(Int, Box<Self>),
    /// With the type that the operands are converted to.
    Binary(Operator, Int, Box<[Self; 2]>),
    Choice(Int, Box<[Self; 3]>),
    /// The name of a value.
    Symbolic(Box<Self>, Table),
    /// The names of a value's bits, and what stands between them.
    Flags(Box<Self>, Table, Vec<u8>),
    /// So many bytes of an array, and what stands between them.
    Hex(Field, Box<Self>, &'static str),
    /// So many elements of an array.
    Array(Field, Box<Self>, Int),
    /// An array of bits, and whether to list them.
    Mask(Field, bool),
}

pub type Table = Vec<(u64, Vec<u8>)>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    Or,
    And,
    BitOr,
    BitXor,
    BitAnd,
    Equal,
    Unequal,
    Less,
    Greater,
    AtMost,
    AtLeast,
    ShiftLeft,
    ShiftRight,
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

impl Operator {
    fn apply(self, int: Int, left: u64, right: u64) -> Option<u64> {
        let widen = |number| match int.wrap(number) {
            number if int.signed => i128::from(number as i64),
            number => i128::from(number),
        };
        let (a, b) = (widen(left), widen(right));
        let result = match self {
            Self::Or => (a != 0 || b != 0).into(),
            Self::And => (a != 0 && b != 0).into(),
            Self::BitOr => a | b,
            Self::BitXor => a ^ b,
            Self::BitAnd => a & b,
            Self::Equal => (a == b).into(),
            Self::Unequal => (a != b).into(),
            Self::Less => (a < b).into(),
            Self::Greater => (a > b).into(),
            Self::AtMost => (a <= b).into(),
            Self::AtLeast => (a >= b).into(),
            Self::ShiftLeft => a << (right % 64),
            Self::ShiftRight => a >> (right % 64),
            Self::Add => a + b,
            Self::Subtract => a - b,
            Self::Multiply => a.wrapping_mul(b),
            Self::Divide => a.checked_div(b)?,
            Self::Remainder => a.checked_rem(b)?,
        };
        Some(int.wrap(result as u64))
    }
}

impl Expression {
    pub fn number(&self, payload: &[u8]) -> Option<u64> {
        match self {
            Self::Number(number) => Some(*number),
            Self::Field(field) => field.number(payload),
            Self::Element(field, index, int) => {
                field.element(payload, index.number(payload)?, *int)
            }
            Self::Length(field) => Some(field.bytes(payload)?.len() as u64),
            Self::Cast(int, operand) => Some(int.wrap(operand.number(payload)?)),
            Self::Binary(operator, int, operands) => {
                match (operator, operands[0].number(payload)?) {
                    (Operator::And, 0) => Some(0),
                    (Operator::Or, 1..) => Some(1),
                    (_, left) => operator.apply(*int, left, operands[1].number(payload)?),
                }
            }
            Self::Choice(int, parts) => Some(int.wrap(branch(parts, payload)?.number(payload)?)),
            _ => None,
        }
    }

    /// What a pointer points to, if that is in the payload.
    pub fn bytes<'a>(&self, payload: &'a [u8]) -> Option<&'a [u8]> {
        let Self::Field(field) = self.chosen(payload)? else { return None };
        field.bytes(payload)
    }

    fn chosen(&self, payload: &[u8]) -> Option<&Self> {
        let Self::Choice(_, parts) = self else { return Some(self) };
        branch(parts, payload)?.chosen(payload)
    }

    /// Appends what `%s` prints.
    pub fn text(&self, payload: &[u8], kernel: &Kernel, out: &mut Vec<u8>) -> Option<()> {
        match self.chosen(payload)? {
            Self::Text(text) => out.extend(text),
            Self::Field(field) if field.is_array() => out.extend(field.text(payload)?),
            Self::Symbolic(value, table) => {
                let value = Int::unsigned(kernel.word).wrap(value.number(payload)?);
                match table.iter().find(|(known, _)| *known == value) {
                    Some((_, name)) => out.extend(name),
                    None => push_hex(out, value),
                }
            }
            Self::Flags(value, table, between) => {
                push_flags(out, value.number(payload)?, table, between)
            }
            Self::Hex(field, len, between) => {
                let bytes = field.bytes(payload)?.get(..len.number(payload)?.try_into().ok()?)?;
                push_bytes(out, bytes, between);
            }
            Self::Array(field, len, int) => push_array(
                out,
                (0..len.number(payload)?).map(|at| field.element(payload, at, *int)),
            )?,
            Self::Mask(field, as_list) => push_mask(out, field.bytes(payload)?, *as_list, kernel),
            pointer => {
                let address = pointer.number(payload)?;
                match kernel.strings.get(&address) {
                    Some(text) => out.extend(text),
                    None => push_digits::<16>(out, address, 1),
                }
            }
        }
        Some(())
    }

    /// The field that it is, but for casts.
    pub fn field(&self) -> Option<Field> {
        match self {
            Self::Field(field) => Some(*field),
            Self::Cast(_, operand) => operand.field(),
            _ => None,
        }
    }

    pub fn mentions(&self, field: Field) -> bool {
        self.field() == Some(field) || self.operands().iter().any(|it| it.mentions(field))
    }

    /// Whether it looks the field's value or bits up in a table of names.
    pub fn spells(&self, field: Field) -> bool {
        match self {
            Self::Symbolic(value, _) | Self::Flags(value, ..) => value.mentions(field),
            _ => self.operands().iter().any(|operand| operand.spells(field)),
        }
    }

    pub fn operands(&self) -> &[Self] {
        match self {
            Self::Binary(.., operands) => &operands[..],
            Self::Choice(_, operands) => &operands[..],
            Self::Element(_, only, _)
            | Self::Cast(_, only)
            | Self::Symbolic(only, _)
            | Self::Flags(only, ..)
            | Self::Hex(_, only, _)
            | Self::Array(_, only, _) => std::slice::from_ref(only),
            _ => &[],
        }
    }
}

fn branch<'a>([condition, yes, no]: &'a [Expression; 3], payload: &[u8]) -> Option<&'a Expression> {
    Some(if condition.number(payload)? != 0 { yes } else { no })
}

pub fn push_hex(out: &mut Vec<u8>, number: u64) {
    out.extend(b"0x");
    push_digits::<16>(out, number, 1);
}

pub fn push_bytes<'a>(out: &mut Vec<u8>, bytes: impl IntoIterator<Item = &'a u8>, between: &str) {
    for (index, &byte) in bytes.into_iter().enumerate() {
        out.extend(if index > 0 { between } else { "" }.bytes());
        push_digits::<16>(out, byte.into(), 2);
    }
}

/// `{0x1,0x2}`
pub fn push_array(out: &mut Vec<u8>, elements: impl Iterator<Item = Option<u64>>) -> Option<()> {
    out.push(b'{');
    for (index, element) in elements.enumerate() {
        out.extend((index > 0).then_some(b','));
        push_hex(out, element?);
    }
    out.push(b'}');
    Some(())
}

fn push_flags(out: &mut Vec<u8>, mut value: u64, table: &Table, between: &[u8]) {
    let mut before = &[][..];
    for (bits, name) in table {
        if *bits != 0 && value & bits == *bits {
            out.extend(std::mem::replace(&mut before, between));
            out.extend(name);
            value &= !bits;
        }
    }
    if value != 0 {
        out.extend(before);
        push_hex(out, value);
    }
}

/// An array of `long`s, as a list of its bits or in groups of eight digits.
pub fn push_mask(out: &mut Vec<u8>, longs: &[u8], as_list: bool, kernel: &Kernel) {
    let mut lowest_first = longs.to_vec();
    if kernel.endian == Endian::Big {
        lowest_first.chunks_mut(kernel.word.into()).for_each(<[u8]>::reverse);
    }
    if as_list {
        return push_ranges(out, &lowest_first);
    }
    for (index, group) in lowest_first.chunks(4).rev().enumerate() {
        out.extend((index > 0).then_some(b','));
        push_bytes(out, group.iter().rev(), "");
    }
}

/// `0-3,8`
fn push_ranges(out: &mut Vec<u8>, mask: &[u8]) {
    let bits: Vec<_> =
        (0..8 * mask.len()).filter(|bit| mask[bit / 8] >> (bit % 8) & 1 == 1).collect();
    for (index, run) in bits.chunk_by(|a, b| a + 1 == *b).enumerate() {
        out.extend((index > 0).then_some(b','));
        push_digits::<10>(out, run[0] as u64, 1);
        if let [_, .., last] = run {
            out.push(b'-');
            push_digits::<10>(out, *last as u64, 1);
        }
    }
}
