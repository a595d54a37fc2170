//! A C expression over a kernel's variables, such as `cpus[$cpu].proc->name`. It is compiled once
//! into a [`Term`], which needs no types and only reads.

use kernray_model::{Arch, LinkAddress};

use super::term::{Operator, Term};
use super::{Field, Member, Type, TypeId, Types, Variable};

/// It bounds the depth of the parser's recursion, and of the term.
const MOST_TOKENS: usize = 100;

/// Says what is wrong with the expression.
pub type Result<T> = std::result::Result<T, String>;

/// What an expression stands for.
#[derive(Clone, Debug)]
pub enum Expression {
    Number(Term),
    /// A pointer to anything but characters.
    Pointer(Term),
    /// The address of a string that ends with a NUL, or else after `len` bytes.
    Text {
        address: Term,
        len: Term,
    },
}

pub struct Scope<'a> {
    pub types: &'a Types,
    pub arch: Arch,
    /// For a variable that the types only declare.
    pub address_of: &'a dyn Fn(&str) -> Option<LinkAddress>,
}

impl Expression {
    pub fn compile(text: &str, scope: &Scope) -> Result<Self> {
        let tokens = tokens(text)?;
        let mut parser = Parser { rest: &tokens, scope };
        let operand = parser.masked()?;
        match parser.rest.first() {
            Some(token) => Err(format!("`{token}` is not expected there")),
            None => scope.finish(operand),
        }
    }
}

fn tokens(text: &str) -> Result<Vec<&str>> {
    let (mut rest, mut tokens) = (text.trim(), Vec::new());
    while let Some(first) = rest.chars().next() {
        let len = match rest.find(|it| !is_in_word(it)).unwrap_or(rest.len()) {
            0 if rest.starts_with("->") => 2,
            0 => first.len_utf8(),
            len => len,
        };
        tokens.push(&rest[..len]);
        rest = rest[len..].trim_start();
    }
    if tokens.len() > MOST_TOKENS { Err("it is too long".into()) } else { Ok(tokens) }
}

fn is_in_word(character: char) -> bool {
    character.is_alphanumeric() || "_$:".contains(character)
}

/// A described type, or `void`, behind as many pointers as casts and `&` have added.
#[derive(Clone, Copy)]
struct Pointee {
    id: Option<TypeId>,
    pointers: usize,
}

#[derive(Clone)]
enum Operand {
    Number(Term),
    Pointer(Term, Pointee),
    /// An object in memory: a field of what lies at the term's address.
    Place(Term, Field, Pointee),
}

/// Recursive descent, with C's precedence.
struct Parser<'a> {
    rest: &'a [&'a str],
    scope: &'a Scope<'a>,
}

impl<'a> Parser<'a> {
    fn next(&mut self) -> Result<&'a str> {
        self.rest.split_off_first().copied().ok_or_else(|| "it ends too early".into())
    }

    fn accept(&mut self, token: &str) -> bool {
        self.rest.first() == Some(&token) && self.next().is_ok()
    }

    fn enclosed(&mut self, closing: &str) -> Result<Operand> {
        let inner = self.masked()?;
        if self.accept(closing) { Ok(inner) } else { Err(format!("a `{closing}` is missing")) }
    }

    fn masked(&mut self) -> Result<Operand> {
        let (scope, mut left) = (self.scope, self.sum()?);
        while self.accept("&") {
            let mask = scope.number(self.sum()?)?;
            left = Operand::Number(scope.number(left)?.with(Operator::And, mask));
        }
        Ok(left)
    }

    fn sum(&mut self) -> Result<Operand> {
        let (scope, mut left) = (self.scope, self.unary()?);
        while let Some(&sign @ ("+" | "-")) = self.rest.first() {
            self.next()?;
            let operator = if sign == "+" { Operator::Add } else { Operator::Subtract };
            left = scope.add(left, operator, scope.number(self.unary()?)?)?;
        }
        Ok(left)
    }

    fn unary(&mut self) -> Result<Operand> {
        let scope = self.scope;
        if self.accept("*") {
            scope.dereference(self.unary()?)
        } else if self.accept("~") {
            Ok(Operand::Number(
                Term::Constant(!0).with(Operator::Subtract, scope.number(self.unary()?)?),
            ))
        } else if self.accept("&") {
            match self.unary()? {
                Operand::Place(base, field, of) => {
                    Ok(Operand::Pointer(base.plus(field.offset), of))
                }
                _ => Err("`&` needs a variable or a member".into()),
            }
        } else if let Some(pointee) = self.cast()? {
            Ok(Operand::Pointer(scope.number(self.unary()?)?, pointee))
        } else {
            self.postfix()
        }
    }

    /// Only to a pointer, which the tokens alone tell from an expression in parentheses.
    fn cast(&mut self) -> Result<Option<Pointee>> {
        let (is_tag, name, rest) = match self.rest {
            ["(", "struct" | "union" | "class", name, "*", rest @ ..] => (true, name, rest),
            ["(", name, "*", rest @ ..] if name.starts_with(is_in_word) => (false, name, rest),
            _ => return Ok(None),
        };
        let pointers = rest.iter().take_while(|&&token| token == "*").count();
        let [")", rest @ ..] = &rest[pointers..] else { return Err("a `)` is missing".into()) };
        let source = &self.scope.types.source;
        let typedef = (!is_tag).then(|| source.typedef(name)).flatten();
        let id =
            typedef.or_else(|| source.tagged(name)).ok_or(format!("there is no type `{name}`"))?;
        self.rest = rest;
        Ok(Some(Pointee { id: Some(id), pointers }))
    }

    fn postfix(&mut self) -> Result<Operand> {
        let (scope, mut operand) = (self.scope, self.primary()?);
        loop {
            operand = if self.accept(".") {
                scope.member(operand, self.next()?)?
            } else if self.accept("->") {
                scope.member(scope.dereference(operand)?, self.next()?)?
            } else if self.accept("[") {
                scope.element(operand, scope.number(self.enclosed("]")?)?)?
            } else {
                return Ok(operand);
            };
        }
    }

    fn primary(&mut self) -> Result<Operand> {
        let token = self.next()?;
        if token == "(" {
            self.enclosed(")")
        } else if let Some(name) = token.strip_prefix('$') {
            self.scope.register(name).map(Operand::Number)
        } else if token.starts_with(|it: char| it.is_ascii_digit()) {
            let number =
                token.strip_prefix("0x").map_or(token.parse(), |it| u64::from_str_radix(it, 16));
            Ok(Operand::Number(Term::Constant(number.or(Err(format!("`{token}` is no number")))?)))
        } else if token.starts_with(is_in_word) {
            self.scope.variable(token)
        } else {
            Err(format!("`{token}` is not expected there"))
        }
    }
}

impl Scope<'_> {
    fn register(&self, name: &str) -> Result<Term> {
        let (general, stack) = self.arch.cpu().map(|it| (it.general, it.roles.stack)).unzip();
        let number = general.unwrap_or_default().iter().position(|&it| it == name);
        match number.map(|it| it as u8).or(stack.filter(|_| name == "sp")) {
            _ if name == "cpu" => Ok(Term::Cpu),
            Some(number) => Ok(Term::Register(number)),
            None => {
                Err(format!("`${name}` is neither `$cpu` nor a general register of {}", self.arch))
            }
        }
    }

    fn variable(&self, name: &str) -> Result<Operand> {
        let Some(Variable { id, address }) = self.types.source.variable(name) else {
            let value =
                self.types.constant(name).ok_or(format!("there is no variable `{name}`"))?;
            return Ok(Operand::Number(Term::Constant(value as u64)));
        };
        let address = address.or_else(|| (self.address_of)(name));
        let address = address.ok_or(format!("`{name}` has no fixed address"))?;
        self.place(Term::Address(address), Pointee { id: Some(id), pointers: 0 })
    }

    fn resolve(&self, Pointee { id, pointers }: Pointee) -> Option<Type> {
        id.filter(|_| pointers == 0).and_then(|id| self.types.resolve(id))
    }

    fn size(&self, Pointee { id, pointers }: Pointee) -> Result<u64> {
        let size = if pointers > 0 {
            Some(u64::from(self.arch.bits / 8))
        } else {
            id.and_then(|id| self.types.size(id))
        };
        size.ok_or_else(|| {
            "a pointer's target is not described; cast it, as in `(struct task *)`".into()
        })
    }

    fn place(&self, address: Term, of: Pointee) -> Result<Operand> {
        let field = Field::whole(self.size(of)?, self.types.source.is_big_endian());
        Ok(Operand::Place(address, field, of))
    }

    /// Reads a place, or takes an array for a pointer to its first element.
    fn value(&self, operand: Operand) -> Result<Operand> {
        let Operand::Place(base, field, of) = operand else { return Ok(operand) };
        let to = |id| Pointee { id, pointers: 0 };
        Ok(match self.resolve(of) {
            _ if of.pointers > 0 => Operand::Pointer(
                base.load(field, false),
                Pointee { pointers: of.pointers - 1, ..of },
            ),
            Some(Type::Integer { is_signed, .. }) => Operand::Number(base.load(field, is_signed)),
            Some(Type::Pointer { target, .. }) => {
                Operand::Pointer(base.load(field, false), to(target))
            }
            Some(Type::Array { element, .. }) => {
                Operand::Pointer(base.plus(field.offset), to(Some(element)))
            }
            Some(Type::Struct { name, members, .. }) => {
                return Err(format!("`{name}` is a structure; choose one of {}", listed(&members)));
            }
            _ => return Err("a value is no number, pointer or array".into()),
        })
    }

    fn number(&self, operand: Operand) -> Result<Term> {
        let (Operand::Number(term) | Operand::Pointer(term, _) | Operand::Place(term, ..)) =
            self.value(operand)?;
        Ok(term)
    }

    fn add(&self, left: Operand, operator: Operator, right: Term) -> Result<Operand> {
        Ok(match self.value(left)? {
            Operand::Pointer(address, to) => {
                let distance = right.with(Operator::Multiply, Term::Constant(self.size(to)?));
                Operand::Pointer(address.with(operator, distance), to)
            }
            other => Operand::Number(self.number(other)?.with(operator, right)),
        })
    }

    fn dereference(&self, pointer: Operand) -> Result<Operand> {
        self.element(pointer, Term::Constant(0))
    }

    fn element(&self, array: Operand, mut index: Term) -> Result<Operand> {
        if let Operand::Place(_, _, of) = array
            && let Some(Type::Array { len: len @ 1.., .. }) = self.resolve(of)
        {
            index = index.with(Operator::IfBelow, Term::Constant(len));
        }
        let Operand::Pointer(start, to) = self.value(array)? else {
            return Err("a number is used as a pointer; cast it, as in `(struct task *)`".into());
        };
        let distance = index.with(Operator::Multiply, Term::Constant(self.size(to)?));
        self.place(Term::NotNull(start.into()).with(Operator::Add, distance), to)
    }

    fn member(&self, operand: Operand, member: &str) -> Result<Operand> {
        let not_a_structure =
            || format!("what comes before `{member}` is no structure; use `->` after a pointer");
        let Operand::Place(base, outer, of) = operand else { return Err(not_a_structure()) };
        let Some(Type::Struct { name, members, .. }) = self.resolve(of) else {
            return Err(not_a_structure());
        };
        let lacks = || format!("`{name}` has no member `{member}`, but {}", listed(&members));
        let found = self.types.member(&members, member).ok_or_else(lacks)?;
        let field = self.types.as_field(&found).ok_or(format!("`{member}` cannot be read"))?;
        Ok(Operand::Place(
            base.plus(outer.offset),
            field,
            Pointee { id: Some(found.id), pointers: 0 },
        ))
    }

    fn finish(&self, operand: Operand) -> Result<Expression> {
        let of = if let Operand::Place(_, _, of) = operand { self.resolve(of) } else { None };
        let len = match of {
            Some(Type::Struct { name, .. }) if name == "&str" => {
                let part = |name| self.number(self.member(operand.clone(), name)?);
                return Ok(Expression::Text { address: part("data_ptr")?, len: part("length")? });
            }
            Some(Type::Array { len: len @ 1.., .. }) => len,
            _ => u64::MAX,
        };
        Ok(match self.value(operand)? {
            Operand::Pointer(address, to) => match self.resolve(to) {
                Some(Type::Integer { size: 1, .. }) => {
                    Expression::Text { address, len: Term::Constant(len) }
                }
                _ => Expression::Pointer(address),
            },
            other => Expression::Number(self.number(other)?),
        })
    }
}

fn listed(members: &[Member]) -> String {
    const MOST: usize = 24;
    let names = members.iter().map(|it| &*it.name).filter(|name| !name.is_empty());
    let more = if names.clone().count() > MOST { " and more" } else { "" };
    names.take(MOST).collect::<Vec<_>>().join(", ") + more
}
