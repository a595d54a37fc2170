//! Parses a print format's arguments. The kernel has expanded their macros, so they are mostly
//! constants, which are folded here and cost a payload nothing.

use super::expression::{Expression, Operator, Table};
use super::field::{Field, Int};
use super::token::{self, Token};

/// Together these bound the depth of every walk. The kernel's own formats need a quarter as much.
const MOST_NESTING: usize = 128;
const MOST_OPERATORS: usize = 512;

/// From the loosest binding to the tightest.
const OPERATORS: [&[(&str, Operator)]; 10] = {
    use Operator::*;
    [
        &[("||", Or)],
        &[("&&", And)],
        &[("|", BitOr)],
        &[("^", BitXor)],
        &[("&", BitAnd)],
        &[("==", Equal), ("!=", Unequal)],
        &[("<", Less), (">", Greater), ("<=", AtMost), (">=", AtLeast)],
        &[("<<", ShiftLeft), (">>", ShiftRight)],
        &[("+", Add), ("-", Subtract)],
        &[("*", Multiply), ("/", Divide), ("%", Remainder)],
    ]
};

/// An expression with its type, or that of an array's elements.
type Typed = (Expression, Int);

const UNKNOWN: Typed = (Expression::Unknown, Int::INT);

struct Parser<'a> {
    tokens: &'a [Token<'a>],
    fields: &'a [(String, Field)],
    /// The size of a `long`.
    word: u8,
    nesting: usize,
    operators: usize,
}

/// All that follows `print fmt:`, of which the first is the format string.
pub fn arguments(text: &str, fields: &[(String, Field)], word: u8) -> Option<Vec<Expression>> {
    let tokens = token::split(text)?;
    let mut parser = Parser { tokens: &tokens, fields, word, nesting: 0, operators: 0 };
    let mut arguments = vec![parser.expression()?.0];
    while parser.eat(",") {
        arguments.push(parser.expression()?.0);
    }
    parser.tokens.is_empty().then_some(arguments)
}

impl<'a> Parser<'a> {
    fn next(&mut self) -> Option<Token<'a>> {
        self.tokens.split_off_first().copied()
    }

    fn eat(&mut self, mark: &str) -> bool {
        self.tokens.first() == Some(&Token::Mark(mark)) && self.next().is_some()
    }

    fn expect(&mut self, mark: &str) -> Option<()> {
        self.eat(mark).then_some(())
    }

    /// Passes over all up to and including the parenthesis that closes the one before.
    fn skip(&mut self) -> Option<Typed> {
        let mut open = 1;
        while open > 0 {
            match self.next()? {
                Token::Mark("(") => open += 1,
                Token::Mark(")") => open -= 1,
                _ => {}
            }
        }
        Some(UNKNOWN)
    }

    fn nested(&mut self, parse: impl FnOnce(&mut Self) -> Option<Typed>) -> Option<Typed> {
        self.nesting = Some(self.nesting + 1).filter(|&nesting| nesting <= MOST_NESTING)?;
        let parsed = parse(self);
        self.nesting -= 1;
        parsed
    }

    fn fold(&mut self, expression: Expression, int: Int) -> Option<Typed> {
        let is_constant = |it: &Expression| matches!(it, Expression::Number(_));
        if expression.operands().iter().all(is_constant)
            && let Some(number) = expression.number(&[])
        {
            return Some((Expression::Number(number), int));
        }
        self.operators += 1;
        (self.operators <= MOST_OPERATORS).then_some((expression, int))
    }

    fn expression(&mut self) -> Option<Typed> {
        let condition = self.binary(0)?;
        if !self.eat("?") {
            return Some(condition);
        }
        let (yes, yes_int) = self.nested(Self::expression)?;
        self.expect(":")?;
        let (no, no_int) = self.nested(Self::expression)?;
        let int = yes_int.common(no_int);
        self.fold(Expression::Choice(int, Box::new([condition.0, yes, no])), int)
    }

    /// Takes the operators that bind at least as tightly as those of `least`.
    fn binary(&mut self, least: usize) -> Option<Typed> {
        let mut left = self.unary()?;
        while let Some(&Token::Mark(mark)) = self.tokens.first()
            && let Some((level, operator)) = (least..OPERATORS.len())
                .find_map(|level| Some((level, OPERATORS[level].iter().find(|it| it.0 == mark)?.1)))
        {
            self.next();
            let right = self.nested(|parser| parser.binary(level + 1))?;
            left = self.apply(operator, left, right)?;
        }
        Some(left)
    }

    fn apply(&mut self, operator: Operator, left: Typed, right: Typed) -> Option<Typed> {
        use Operator::*;
        let is_shift = matches!(operator, ShiftLeft | ShiftRight);
        let operands = left.1.common(if is_shift { Int::INT } else { right.1 });
        let is_test =
            matches!(operator, Or | And | Equal | Unequal | Less | Greater | AtMost | AtLeast);
        let expression = Expression::Binary(operator, operands, Box::new([left.0, right.0]));
        self.fold(expression, if is_test { Int::INT } else { operands })
    }

    fn unary(&mut self) -> Option<Typed> {
        let (constant, operator) = match self.next()? {
            Token::Mark("-") => (0, Operator::Subtract),
            Token::Mark("+") => (0, Operator::Add),
            Token::Mark("!") => (0, Operator::Equal),
            Token::Mark("~") => (u64::MAX, Operator::BitXor),
            // Only `%p` takes an address, and reads the field's bytes with or without one.
            Token::Mark("&") => return self.nested(Self::unary),
            Token::Mark("*") => return self.nested(Self::unary).map(|_| UNKNOWN),
            first => return self.nested(|parser| parser.postfix(first)),
        };
        let operand = self.nested(Self::unary)?;
        self.apply(operator, (Expression::Number(constant), Int::INT), operand)
    }

    fn postfix(&mut self, first: Token<'a>) -> Option<Typed> {
        let mut operand = self.primary(first)?;
        loop {
            if self.eat("[") {
                let index = Box::new(self.expression()?.0);
                self.expect("]")?;
                operand = match operand {
                    (Expression::Field(field), int) if field.is_array() => {
                        (Expression::Element(field, index, int), int)
                    }
                    _ => UNKNOWN,
                };
            } else if self.eat("->") || self.eat(".") {
                self.next()?;
                operand = UNKNOWN;
            } else {
                return Some(operand);
            }
        }
    }

    fn primary(&mut self, first: Token<'a>) -> Option<Typed> {
        match first {
            Token::Number(text) => number(text, self.word),
            Token::Character(text) => {
                Some((Expression::Number((*token::unescape(text).first()?).into()), Int::INT))
            }
            Token::String(text) => {
                let mut text = token::unescape(text);
                while let Some(Token::String(more)) = self.tokens.first() {
                    text.extend(token::unescape(more));
                    self.next();
                }
                Some((Expression::Text(text), Int::INT))
            }
            Token::Word("REC") => self.expect("->").and_then(|()| self.field()),
            Token::Word(function) if self.eat("(") => self.call(function),
            Token::Word("true") => Some((Expression::Number(1), Int::INT)),
            Token::Word("false") => Some((Expression::Number(0), Int::INT)),
            Token::Word(_) => Some(UNKNOWN),
            Token::Mark("(") => self.parenthesised(),
            Token::Mark(_) => None,
        }
    }

    fn field(&mut self) -> Option<Typed> {
        let Token::Word(name) = self.next()? else { return None };
        let &(_, field) = self.fields.iter().find(|(known, _)| known == name)?;
        Some((Expression::Field(field), field.int))
    }

    fn parenthesised(&mut self) -> Option<Typed> {
        match self.tokens {
            [Token::Mark("{"), ..] => return self.skip(),
            [Token::Word("REC"), Token::Mark(")"), Token::Mark("->"), rest @ ..] => {
                self.tokens = rest;
                return self.field();
            }
            [Token::Word("typeof" | "__typeof__"), ..] => {
                return self.skip().and_then(|_| self.unary());
            }
            _ => {}
        }
        if let Some((words, rest)) = self.type_name()
            && is_cast(&words, rest.first(), self.word)
        {
            self.tokens = rest;
            return self.cast(&words);
        }
        let inner = self.expression()?;
        self.expect(")").map(|()| inner)
    }

    /// The words and stars up to a closing parenthesis, and what follows it.
    fn type_name(&self) -> Option<(Vec<&'a str>, &'a [Token<'a>])> {
        let word = |token: &Token<'a>| match *token {
            Token::Word(word) | Token::Mark(word @ "*") => Some(word),
            _ => None,
        };
        let words: Vec<_> = self.tokens.iter().map_while(word).collect();
        let rest = self.tokens[words.len()..].strip_prefix(&[Token::Mark(")")])?;
        Some((words, rest))
    }

    fn cast(&mut self, words: &[&str]) -> Option<Typed> {
        // `mm_page_alloc` adds a frame's number to this variable. perf takes it for 0, and so
        // prints that number as the page.
        if let [Token::Word("vmemmap_base"), rest @ ..] = self.tokens {
            self.tokens = rest;
            return Some((Expression::Number(0), Int::unsigned(self.word)));
        }
        match (Int::named(words.iter().copied(), self.word), self.unary()?) {
            (_, (array @ Expression::Field(field), own)) if field.is_array() => {
                let pointee = words.strip_suffix(&["*"]).unwrap_or_default();
                let int = Int::named(pointee.iter().copied(), self.word);
                let is_indexed = self.tokens.starts_with(&[Token::Mark(")"), Token::Mark("[")]);
                Some(if is_indexed && int.is_none() {
                    UNKNOWN
                } else {
                    (array, int.unwrap_or(own))
                })
            }
            (Some(int), (operand, _)) if !matches!(operand, Expression::Text(_)) => {
                self.fold(Expression::Cast(int, Box::new(operand)), int)
            }
            (_, operand) => Some(operand),
        }
    }

    /// The opening parenthesis has been taken.
    fn call(&mut self, function: &str) -> Option<Typed> {
        let helper = function.strip_prefix("__").unwrap_or(function).replace("_rel_", "_");
        let text = |expression| (expression, Int::INT);
        let result = match helper.trim_end_matches("_u64") {
            "get_str" | "get_dynamic_array" | "get_sockaddr" | "print_untrusted_str" => {
                self.field()?
            }
            "get_dynamic_array_len" => {
                (Expression::Length(self.field()?.0.field()?), Int::unsigned(4))
            }
            name @ ("get_bitmask" | "get_cpumask") => {
                text(Expression::Mask(self.field()?.0.field()?, name == "get_cpumask"))
            }
            "print_symbolic" => {
                let value = Box::new(self.expression()?.0);
                text(Expression::Symbolic(value, self.table()?))
            }
            "print_flags" => {
                let (value, Expression::Text(between)) = (self.expression()?.0, self.another()?)
                else {
                    return None;
                };
                text(Expression::Flags(Box::new(value), self.table()?, between))
            }
            name @ ("print_hex" | "print_hex_str") => {
                let (field, len) = (self.expression()?.0.field()?, Box::new(self.another()?));
                text(Expression::Hex(field, len, if name == "print_hex" { " " } else { "" }))
            }
            "print_array" => {
                let (field, len) = (self.expression()?.0.field()?, Box::new(self.another()?));
                let Expression::Number(size @ (1 | 2 | 4 | 8)) = self.another()? else {
                    return None;
                };
                text(Expression::Array(field, len, Int::unsigned(size as u8)))
            }
            "builtin_expect" => (self.expression()?, self.another()?).0,
            "sizeof" => {
                let int = self.type_name().and_then(|(words, _)| Int::named(words, self.word));
                let size_t = Int::unsigned(self.word);
                let size = int.map(|int| (Expression::Number(int.size.into()), size_t));
                return self.skip().map(|unknown| size.unwrap_or(unknown));
            }
            _ => return self.skip(),
        };
        self.expect(")").map(|()| result)
    }

    fn another(&mut self) -> Option<Expression> {
        self.expect(",")?;
        Some(self.expression()?.0)
    }

    /// An entry whose value is the name of an `enum`'s member can match nothing, and is left out.
    fn table(&mut self) -> Option<Table> {
        let mut table = Vec::new();
        while self.eat(",") {
            self.expect("{")?;
            if self.eat("}") {
                continue;
            }
            if let (Expression::Number(value), Expression::Text(name)) =
                (self.expression()?.0, self.another()?)
            {
                table.push((Int::unsigned(self.word).wrap(value), name));
            }
            self.expect("}")?;
        }
        Some(table)
    }
}

/// A lone unknown word may be a typedef or a constant, and only what follows tells which.
fn is_cast(words: &[&str], next: Option<&Token>, word: u8) -> bool {
    match words {
        [] => false,
        [only] if Int::named([*only], word).is_none() => {
            next.is_some_and(|next| !matches!(next, Token::Mark(mark) if !"(~!".contains(mark)))
        }
        [.., "*"] => true,
        _ => !words.contains(&"*"),
    }
}

fn number(text: &str, word: u8) -> Option<Typed> {
    let text = text.to_ascii_lowercase();
    let (digits, suffix) = text.split_at(text.trim_end_matches(['u', 'l']).len());
    let (digits, radix) = match digits.as_bytes() {
        [b'0', b'x', ..] => (&digits[2..], 16),
        [b'0', b'b', ..] => (&digits[2..], 2),
        [b'0', ..] => (digits, 8),
        _ => (digits, 10),
    };
    let value = u64::from_str_radix(digits, radix).ok()?;
    // Its type is the first that holds it, of those that its suffix allows.
    let least = [4, word, 8][suffix.matches('l').count().min(2)];
    let types = [least, 8].map(|size| [true, false].map(|signed| Int { size, signed }));
    let is_allowed = |int: &Int| match int.signed {
        true => !suffix.contains('u') && value >> (8 * int.size - 1) == 0,
        false => (radix != 10 || suffix.contains('u')) && int.wrap(value) == value,
    };
    let int = types.into_iter().flatten().find(is_allowed).unwrap_or(Int::unsigned(8));
    Some((Expression::Number(value), int))
}
