//! The layouts of a kernel's structures, from its BTF or its DWARF.
//!
//! Look each [`Field`] up once and keep it: it reads memory without the [`Types`].

mod btf;
mod expression;
mod field;
mod term;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use kernray_model::LinkAddress;

use self::btf::Btf;
pub use self::expression::{Expression, Scope};
pub use self::field::{Field, printable};
pub use self::term::{Context, Term};
use crate::CodeImage;
use crate::dwarf::{Dwarf, DwarfTypes};

/// How many typedefs, array dimensions or anonymous members may nest. More make a loop.
const DEEPEST: usize = 32;
/// How many anonymous members are searched for one name.
const MOST_ANONYMOUS: usize = 256;

pub struct Types {
    source: Box<dyn Source>,
}

/// A format that describes types.
pub(crate) trait Source: Send + Sync {
    fn is_big_endian(&self) -> bool;
    /// The definition of a structure, union or class.
    fn tagged(&self, name: &str) -> Option<TypeId>;
    fn typedef(&self, name: &str) -> Option<TypeId>;
    fn enumerator(&self, name: &str) -> Option<i64>;
    fn variable(&self, name: &str) -> Option<Variable>;
    /// `None` for `void`, a function, or damage.
    fn describe(&self, id: TypeId) -> Option<Type>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TypeId(pub usize);

#[derive(Clone, Debug)]
pub(crate) enum Type {
    /// Also a character, a Boolean or an enumeration.
    Integer {
        size: u64,
        is_signed: bool,
    },
    Pointer {
        size: u64,
        target: Option<TypeId>,
    },
    /// `len` is 0 if it is not stated.
    Array {
        element: TypeId,
        len: u64,
    },
    /// Also a union or a class.
    Struct {
        name: String,
        size: u64,
        members: Arc<[Member]>,
    },
    /// A typedef or a qualifier.
    Alias(TypeId),
    /// A structure that is defined elsewhere.
    Declared(String),
}

#[derive(Clone, Debug)]
pub(crate) struct Member {
    /// Empty for an anonymous structure or union, and for a base class.
    pub name: String,
    pub id: TypeId,
    pub bit_offset: u64,
    /// 0 unless it is a bit field.
    pub bits: u64,
}

#[derive(Clone, Copy)]
pub(crate) struct Variable {
    pub id: TypeId,
    /// `None` if only a declaration was found.
    pub address: Option<LinkAddress>,
}

impl Types {
    /// `None` unless the bytes are BTF.
    pub fn from_btf(bytes: Vec<u8>) -> Option<Self> {
        Some(Self { source: Box::new(Btf::parse(bytes)?) })
    }

    /// From a file's BTF, which is far quicker to search, or else from its DWARF.
    pub fn of(image: &CodeImage) -> Option<Self> {
        let btf = image.elves().find_map(|elf| Self::from_btf(elf.data(elf.section(".BTF")?)?));
        btf.or_else(|| Self::from_dwarf(image))
    }

    /// DWARF also has the variables, and where they lie.
    pub fn from_dwarf(image: &CodeImage) -> Option<Self> {
        let dwarf = Dwarf::open(image.path(), image.elves().find(|elf| Dwarf::is_in(elf))?).ok()?;
        Some(Self { source: Box::new(DwarfTypes::new(dwarf)) })
    }

    /// `path` is a structure's name and then members, as in `module.mem[0].base`.
    pub fn field(&self, path: &str) -> Option<Field> {
        let mut steps = path.split(['.', '[']);
        let id = self.source.tagged(steps.next()?)?;
        let mut found = Member { name: String::new(), id, bit_offset: 0, bits: 0 };
        for step in steps {
            let inner = match (step.strip_suffix(']'), self.resolve(found.id)?) {
                (Some(index), Type::Array { element, .. }) => {
                    let offset = self.size(element)?.checked_mul(index.parse().ok()?)?;
                    Member { id: element, bit_offset: offset.checked_mul(8)?, ..found.clone() }
                }
                (None, Type::Struct { members, .. }) => self.member(&members, step)?,
                _ => return None,
            };
            found = Member { bit_offset: found.bit_offset.checked_add(inner.bit_offset)?, ..inner };
        }
        self.as_field(&found)
    }

    /// The size of a structure, by its name.
    pub fn size_of(&self, name: &str) -> Option<u64> {
        self.size(self.source.tagged(name)?)
    }

    /// The value of an enumerator.
    pub fn constant(&self, name: &str) -> Option<i64> {
        self.source.enumerator(name)
    }

    fn as_field(&self, member: &Member) -> Option<Field> {
        let is_big_endian = self.source.is_big_endian();
        Field::new(member.bit_offset, self.size(member.id)?, member.bits, is_big_endian)
    }

    /// What lies behind any aliases and declarations.
    fn resolve(&self, mut id: TypeId) -> Option<Type> {
        for _ in 0..DEEPEST {
            id = match self.source.describe(id)? {
                Type::Alias(target) => target,
                Type::Declared(name) => self.source.tagged(&name)?,
                other => return Some(other),
            };
        }
        None
    }

    fn size(&self, mut id: TypeId) -> Option<u64> {
        let mut count = 1u64;
        for _ in 0..DEEPEST {
            match self.resolve(id)? {
                Type::Array { element, len } => (id, count) = (element, count.checked_mul(len)?),
                Type::Integer { size, .. }
                | Type::Pointer { size, .. }
                | Type::Struct { size, .. } => {
                    return size.checked_mul(count);
                }
                Type::Alias(_) | Type::Declared(_) => break,
            }
        }
        None
    }

    /// Looks in anonymous members too, as C does.
    fn member(&self, members: &Arc<[Member]>, name: &str) -> Option<Member> {
        let (mut pending, mut budget) = (vec![(0u64, members.clone())], MOST_ANONYMOUS);
        while let Some((base, members)) = pending.pop() {
            if let Some(member) = members.iter().find(|it| it.name == name) {
                let bit_offset = base.checked_add(member.bit_offset)?;
                return Some(Member { bit_offset, ..member.clone() });
            }
            for member in members.iter().filter(|it| it.name.is_empty()) {
                budget = budget.checked_sub(1)?;
                if let Some(Type::Struct { members, .. }) = self.resolve(member.id) {
                    pending.push((base.checked_add(member.bit_offset)?, members));
                }
            }
        }
        None
    }
}
