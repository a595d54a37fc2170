//! BTF, in which Linux describes its own types: a header, a sequence of types numbered from 1, and
//! their names.

use rustc_hash::FxHashMap;

use super::{Member, Source, Type, TypeId, Variable};

const MAGIC: u16 = 0xeb9f;
/// A type starts with three words: its name, its kind and count of items, and a size or a type.
const HEAD: usize = 12;
const LONGEST_NAME: usize = 512;

const INT: u8 = 1;
const POINTER: u8 = 2;
const ARRAY: u8 = 3;
const STRUCT: u8 = 4;
const UNION: u8 = 5;
const ENUM: u8 = 6;
const FORWARD: u8 = 7;
const TYPEDEF: u8 = 8;
const VOLATILE: u8 = 9;
const CONST: u8 = 10;
const RESTRICT: u8 = 11;
const FUNCTION: u8 = 12;
const PROTOTYPE: u8 = 13;
const VARIABLE: u8 = 14;
const SECTION: u8 = 15;
const FLOAT: u8 = 16;
const DECLARATION_TAG: u8 = 17;
const TYPE_TAG: u8 = 18;
const ENUM64: u8 = 19;

pub struct Btf {
    bytes: Vec<u8>,
    is_big_endian: bool,
    strings: usize,
    /// Where each type starts.
    starts: Vec<u32>,
    /// By name, the first of each.
    tagged: FxHashMap<Box<[u8]>, TypeId>,
    /// BTF leaves it out, but on Linux it is that of `long`.
    pointer_size: u64,
}

struct Head {
    start: usize,
    name: u32,
    kind: u8,
    items: usize,
    /// Its meaning depends on the kind.
    flag: bool,
    size_or_type: u32,
}

impl Head {
    /// The bytes that follow it once, and those of each item. `None` for a kind of a later version.
    fn tail(&self) -> Option<(usize, usize)> {
        Some(match self.kind {
            POINTER | FORWARD..=FUNCTION | FLOAT | TYPE_TAG => (0, 0),
            INT | VARIABLE | DECLARATION_TAG => (4, 0),
            ARRAY => (12, 0),
            ENUM | PROTOTYPE => (0, 8),
            STRUCT | UNION | SECTION | ENUM64 => (0, 12),
            _ => return None,
        })
    }

    /// Where each item starts.
    fn items(&self) -> impl Iterator<Item = usize> + use<> {
        let (first, size) = (self.start + HEAD, self.tail().unwrap_or_default().1);
        (0..self.items).map(move |index| first + index * size)
    }
}

impl Btf {
    /// Keeps the types before any that it cannot read.
    pub fn parse(bytes: Vec<u8>) -> Option<Self> {
        let magic = *bytes.first_chunk()?;
        let is_big_endian = u16::from_be_bytes(magic) == MAGIC;
        if !is_big_endian && u16::from_le_bytes(magic) != MAGIC {
            return None;
        }
        let (starts, tagged) = Default::default();
        let mut btf = Self { bytes, is_big_endian, strings: 0, starts, tagged, pointer_size: 8 };
        let [header, types, len, strings] = [4, 8, 12, 16].map(|at| btf.word(at));
        let start = header?.checked_add(types?)?;
        let end = (start.checked_add(len?)? as usize).min(btf.bytes.len());
        btf.strings = header?.checked_add(strings?)? as usize;
        let mut at = start as usize;
        while let Some(head) = btf.head_at(at)
            && let Some((once, each)) = head.tail()
            && let Some(next) = Some(at + HEAD + once + head.items * each).filter(|&it| it <= end)
        {
            btf.starts.push(at as u32);
            match head.kind {
                STRUCT | UNION if head.name != 0 => {
                    let (name, id) = (btf.name(head.name).into(), TypeId(btf.starts.len()));
                    btf.tagged.entry(name).or_insert(id);
                }
                INT if matches!(btf.name(head.name), b"long" | b"long int") => {
                    btf.pointer_size = head.size_or_type.into();
                }
                _ => {}
            }
            at = next;
        }
        (!btf.starts.is_empty()).then_some(btf)
    }

    fn word(&self, at: usize) -> Option<u32> {
        let bytes = *self.bytes.get(at..)?.first_chunk()?;
        Some(if self.is_big_endian { u32::from_be_bytes(bytes) } else { u32::from_le_bytes(bytes) })
    }

    fn head_at(&self, start: usize) -> Option<Head> {
        let (name, info) = (self.word(start)?, self.word(start + 4)?);
        let (kind, items, flag) = ((info >> 24 & 0x7f) as u8, info & 0xff_ffff, info >> 31 == 1);
        let size_or_type = self.word(start + 8)?;
        Some(Head { start, name, kind, items: items as usize, flag, size_or_type })
    }

    fn heads(&self) -> impl Iterator<Item = Head> {
        self.starts.iter().map_while(|&start| self.head_at(start as usize))
    }

    fn name(&self, offset: u32) -> &[u8] {
        let rest =
            self.bytes.get(self.strings.saturating_add(offset as usize)..).unwrap_or_default();
        &rest[..memchr::memchr(0, &rest[..rest.len().min(LONGEST_NAME)]).unwrap_or(0)]
    }

    fn text(&self, offset: u32) -> String {
        String::from_utf8_lossy(self.name(offset)).into()
    }

    fn find(&self, kind: u8, name: &str) -> Option<TypeId> {
        let found =
            self.heads().find(|it| it.kind == kind && self.name(it.name) == name.as_bytes());
        Some(TypeId(found?.size_or_type as usize))
    }

    fn member(&self, at: usize, has_bit_fields: bool) -> Option<Member> {
        let (name, id) = (self.text(self.word(at)?), TypeId(self.word(at + 4)? as usize));
        let place = u64::from(self.word(at + 8)?);
        let (bit_offset, bits) =
            if has_bit_fields { (place & 0xff_ffff, place >> 24) } else { (place, 0) };
        Some(Member { name, id, bit_offset, bits })
    }
}

impl Source for Btf {
    fn is_big_endian(&self) -> bool {
        self.is_big_endian
    }

    fn tagged(&self, name: &str) -> Option<TypeId> {
        self.tagged.get(name.as_bytes()).copied()
    }

    fn typedef(&self, name: &str) -> Option<TypeId> {
        self.find(TYPEDEF, name)
    }

    fn enumerator(&self, name: &str) -> Option<i64> {
        let is_it = |&at: &usize| self.word(at).is_some_and(|it| self.name(it) == name.as_bytes());
        let mut enums = self.heads().filter(|head| matches!(head.kind, ENUM | ENUM64));
        let (at, head) = enums.find_map(|head| Some((head.items().find(is_it)?, head)))?;
        let low = self.word(at + 4)?;
        Some(match head.kind {
            ENUM64 => i64::from(self.word(at + 8)?) << 32 | i64::from(low),
            _ if head.flag => (low as i32).into(),
            _ => low.into(),
        })
    }

    fn variable(&self, name: &str) -> Option<Variable> {
        Some(Variable { id: self.find(VARIABLE, name)?, address: None })
    }

    fn describe(&self, TypeId(id): TypeId) -> Option<Type> {
        let head = self.head_at(*self.starts.get(id.checked_sub(1)?)? as usize)?;
        let (size, target) = (head.size_or_type.into(), TypeId(head.size_or_type as usize));
        let tail = |index: usize| self.word(head.start + HEAD + 4 * index);
        Some(match head.kind {
            INT => Type::Integer { size, is_signed: tail(0)? >> 24 & 1 == 1 },
            ENUM | ENUM64 => Type::Integer { size, is_signed: head.flag },
            POINTER => Type::Pointer { size: self.pointer_size, target: Some(target) },
            ARRAY => Type::Array { element: TypeId(tail(0)? as usize), len: tail(2)?.into() },
            STRUCT | UNION => {
                let members = head.items().filter_map(|at| self.member(at, head.flag)).collect();
                Type::Struct { name: self.text(head.name), size, members }
            }
            FORWARD => Type::Declared(self.text(head.name)),
            TYPEDEF | VOLATILE | CONST | RESTRICT | TYPE_TAG => Type::Alias(target),
            _ => return None,
        })
    }
}
