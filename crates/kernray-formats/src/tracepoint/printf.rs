//! A print format as a list of conversions, each with its argument.

use kernray_model::Namer;

use super::expression::Expression;
use super::field::Int;
use super::pointer::Pointer;
use super::{Kernel, LONGEST_TEXT};

/// These bound the work for one payload.
const MOST_CONVERSIONS: usize = 128;
const WIDEST: u64 = 256;

#[derive(Debug)]
pub struct Printf {
    pub conversions: Vec<Conversion>,
    ending: Vec<u8>,
}

#[derive(Debug)]
pub struct Conversion {
    /// The plain text since the last conversion.
    pub before: Vec<u8>,
    pub kind: Kind,
    pub argument: Expression,
    flags: Vec<u8>,
    width: Option<Expression>,
    precision: Option<Expression>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// With its letter.
    Integer(Int, u8),
    Character,
    Text,
    Pointer(Pointer),
}

impl Printf {
    pub fn new(arguments: Vec<Expression>, word: u8) -> Option<Self> {
        let mut arguments = arguments.into_iter();
        let Expression::Text(format) = arguments.next()? else { return None };
        let mut rest = format.strip_suffix(b"\n").unwrap_or(&format);
        let (mut conversions, mut plain) = (Vec::new(), Vec::new());
        while let Some(&byte) = rest.split_off_first() {
            if byte != b'%' || eat(&mut rest, b'%') {
                // A sample takes one line.
                plain.push(if byte.is_ascii_whitespace() { b' ' } else { byte });
            } else {
                let before = std::mem::take(&mut plain);
                conversions.push(Conversion::parse(before, &mut rest, &mut arguments, word)?);
            }
        }
        (conversions.len() <= MOST_CONVERSIONS).then_some(Self { conversions, ending: plain })
    }

    /// `None` if an argument has no value. Some text may have been appended by then.
    pub fn print(
        &self,
        payload: &[u8],
        kernel: &Kernel,
        namer: Namer,
        out: &mut Vec<u8>,
    ) -> Option<()> {
        let limit = out.len() + LONGEST_TEXT;
        for conversion in &self.conversions {
            if out.len() >= limit {
                break;
            }
            out.extend_from_slice(&conversion.before);
            conversion.print(payload, kernel, namer, out)?;
        }
        out.extend_from_slice(&self.ending);
        Some(())
    }
}

impl Conversion {
    /// From what follows a percent sign.
    fn parse(
        before: Vec<u8>,
        rest: &mut &[u8],
        arguments: &mut impl Iterator<Item = Expression>,
        word: u8,
    ) -> Option<Self> {
        let flags = take_while(rest, |byte| b"-+ #0".contains(byte)).to_vec();
        let mut amount = |rest: &mut &[u8]| {
            if eat(rest, b'*') {
                return arguments.next();
            }
            let digits = str::from_utf8(take_while(rest, u8::is_ascii_digit)).ok()?;
            digits.parse().ok().map(Expression::Number)
        };
        let width = amount(rest);
        let precision = eat(rest, b'.').then(|| amount(rest).unwrap_or(Expression::Number(0)));
        let size = match take_while(rest, |byte| b"hlLqzZtj".contains(byte)) {
            b"" => 4,
            b"hh" => 1,
            b"h" => 2,
            b"l" | b"z" | b"Z" | b"t" => word,
            _ => 8,
        };
        let kind = match *rest.split_off_first()? {
            letter @ (b'd' | b'i') => Kind::Integer(Int { size, signed: true }, letter),
            letter @ (b'u' | b'x' | b'X' | b'o') => Kind::Integer(Int::unsigned(size), letter),
            b'c' => Kind::Character,
            b's' => Kind::Text,
            b'p' => Kind::Pointer(Pointer::of(take_while(rest, u8::is_ascii_alphanumeric))),
            _ => return None,
        };
        Some(Self { before, kind, argument: arguments.next()?, flags, width, precision })
    }

    fn has(&self, flag: u8) -> bool {
        self.flags.contains(&flag)
    }

    fn print(
        &self,
        payload: &[u8],
        kernel: &Kernel,
        namer: Namer,
        out: &mut Vec<u8>,
    ) -> Option<()> {
        let amount = |amount: &Option<Expression>| amount.as_ref()?.number(payload);
        let (given_width, precision) = (amount(&self.width), amount(&self.precision));
        let (start, mut width) = (out.len(), given_width.unwrap_or(0).min(WIDEST) as usize);
        match self.kind {
            Kind::Integer(int, letter) => {
                let number = int.wrap(self.argument.number(payload)?);
                let is_negative = int.signed && (number as i64) < 0;
                out.extend_from_slice(self.prefix(letter, number, is_negative));
                let digits = match precision {
                    Some(precision) => precision.min(WIDEST) as usize,
                    None if self.has(b'0') && !self.has(b'-') => {
                        width.saturating_sub(out.len() - start)
                    }
                    None => 1,
                };
                let magnitude = if is_negative { number.wrapping_neg() } else { number };
                match letter {
                    b'x' | b'X' => push_digits::<16>(out, magnitude, digits),
                    b'o' => push_digits::<8>(out, magnitude, digits),
                    _ => push_digits::<10>(out, magnitude, digits),
                }
                if letter == b'X' {
                    out[start..].make_ascii_uppercase();
                }
            }
            Kind::Character => {
                out.extend(Some(self.argument.number(payload)? as u8).filter(|&byte| byte != 0))
            }
            Kind::Text => {
                self.argument.text(payload, kernel, out)?;
                let most = precision.and_then(|most| usize::try_from(most).ok());
                out.truncate(start.saturating_add(most.unwrap_or(usize::MAX)));
            }
            Kind::Pointer(pointer) => {
                // For these the width tells how much there is to print.
                if let Pointer::Bytes(_) | Pointer::Bits { .. } = pointer {
                    width = 0;
                }
                pointer.print(&self.argument, given_width, payload, kernel, namer, out)?
            }
        }
        let padding = width.saturating_sub(out.len() - start);
        if padding > 0 {
            out.resize(out.len() + padding, b' ');
            out[start..].rotate_right(if self.has(b'-') { 0 } else { padding });
        }
        Some(())
    }

    fn prefix(&self, letter: u8, number: u64, is_negative: bool) -> &'static [u8] {
        match letter {
            _ if is_negative => b"-",
            b'd' | b'i' if self.has(b'+') => b"+",
            b'd' | b'i' if self.has(b' ') => b" ",
            b'x' | b'X' if number != 0 && self.has(b'#') => b"0x",
            b'o' if number != 0 && self.has(b'#') => b"0",
            _ => b"",
        }
    }
}

fn eat(rest: &mut &[u8], byte: u8) -> bool {
    rest.first() == Some(&byte) && rest.split_off_first().is_some()
}

fn take_while<'a>(rest: &mut &'a [u8], is_taken: impl Fn(&u8) -> bool) -> &'a [u8] {
    let taken;
    (taken, *rest) = rest.split_at(rest.iter().take_while(|byte| is_taken(byte)).count());
    taken
}

/// With zeros in front, up to `least` digits. Several times faster than `write!`.
pub fn push_digits<const BASE: u64>(out: &mut Vec<u8>, mut number: u64, least: usize) {
    let mut digits = [0; 22];
    let mut start = digits.len();
    while number > 0 || start == digits.len() {
        start -= 1;
        digits[start] = b"0123456789abcdef"[(number % BASE) as usize];
        number /= BASE;
    }
    out.resize(out.len() + least.saturating_sub(digits.len() - start), b'0');
    out.extend_from_slice(&digits[start..]);
}
